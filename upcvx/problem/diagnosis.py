"""Why a problem has no answer, in terms of the user's own parts."""

from collections.abc import Iterator, Sequence

import numpy as np

from upcvx.base.containers import SHOWN_LABELS, listed
from upcvx.base.errors import InfeasibleError, UnboundedError
from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.problem.data import ProblemData
from upcvx.problem.lowering import Lowered, lower
from upcvx.problem.parts import Cost, Part, Rows, describe_limits
from upcvx.problem.shortfall import Shortfall, shortfall
from upcvx.solvers import routes
from upcvx.solvers.rows import uncoupled

# A conflict is narrowed down by trials, each about as costly as a solve, so a large problem gets few.
TRIAL_ENTRIES = 2_000_000  # summed over all trials
LEAST_TRIALS = 4
MOST_TRIALS = 300


def screen(problem: ProblemData, form: Form) -> None:
    """Raise for the faults that show without a solve."""
    if uncoupled.bounds_conflict(form).item():
        raise _infeasible(lower(problem), Watch())
    if form.domain.has_total or form.coupled is not None:
        return
    escaping = uncoupled.escaping_items(form)
    if len(escaping):
        _rule_out_conflicts(lower(problem), Watch())
        items = listed(map(problem.items.key, escaping))
        raise UnboundedError(
            f"There is no minimiser on the orthant: a zero or negative loss lets the weight of item {items} "
            "grow for ever. Use larger losses, an upper bound, or a total."
        )


def rule_out(lowered: Lowered, watch: Watch) -> None:
    """After a failed solve, raise if the problem itself is to blame."""
    _rule_out_conflicts(lowered, watch)
    if routes.is_unbounded(lowered.form, watch):
        raise UnboundedError(
            "The objective falls without limit. Bound the weights or the penalties' own variables."
        )


def _rule_out_conflicts(lowered: Lowered, watch: Watch) -> None:
    form = lowered.form
    proof = uncoupled.conflict(form, watch)
    if proof is not None:
        raise _infeasible(lowered, watch, proof)
    if form.coupled is not None and routes.is_infeasible(form, watch):
        raise _infeasible(lowered, watch)


class _Search:
    """Drop what a conflict does not need, for as long as the trials last."""

    def __init__(self, lowered: Lowered, parts: list[Part], watch: Watch) -> None:
        self.watch = watch
        self.problem = lowered.problem
        self.parts = parts
        linear = [part for part in parts if isinstance(part, Rows)]
        rows = sum(part.rows.count for part in linear)
        entries = self.problem.items.count + sum(part.scaled.size for part in linear) + rows**2
        self.trials = min(max(TRIAL_ENTRIES // entries, LEAST_TRIALS), MOST_TRIALS)

    def drop_parts(self) -> None:
        for part in self.parts:
            self._try([other for other in self.parts if other is not part])

    def drop_rows(self) -> None:
        """In halves, then in quarters, and so on: a conflict seldom needs many of a part's rows."""
        for index, part in enumerate(self.parts):
            if not isinstance(part, Rows):
                continue
            kept = np.arange(part.rows.count)
            size = len(kept)
            while size > 1 and self.trials:
                size = (size + 1) // 2
                for block in np.split(kept, range(size, len(kept), size)):
                    rest = np.setdiff1d(kept, block)
                    if self.trials and len(rest) and self._try(_with(self.parts, index, part.only(rest))):
                        kept = rest

    def _try(self, parts: list[Part]) -> bool:
        if self.watch.remaining <= 0:
            self.trials = 0
        if not self.trials:
            return False
        form = lower(self.problem.changed(parts=tuple(parts))).form
        is_plain = form.coupled is None and not len(form.rows)
        if not is_plain:
            self.trials -= 1
        conflicts = (
            uncoupled.bounds_conflict(form).item() if is_plain else routes.is_infeasible(form, self.watch)
        )
        if conflicts:
            self.parts = parts
        return conflicts


def _with(parts: list[Part], index: int, part: Part) -> list[Part]:
    return [*parts[:index], part, *parts[index + 1 :]]


def _infeasible(lowered: Lowered, watch: Watch, proof: uncoupled.Conflict | None = None) -> InfeasibleError:
    problem = lowered.problem
    parts: list[Part] = [part for part in problem.parts if not isinstance(part, Cost)]
    if proof is not None or uncoupled.bounds_conflict(lowered.form).item():
        parts = list(_involved(lowered, parts, None if proof is None else proof.multipliers))
    search = _Search(lowered, parts, watch)
    search.drop_parts()
    search.drop_rows()
    missed = shortfall(problem.changed(parts=tuple(search.parts))) if watch.remaining > 0 else None
    rows = {part.name: part.rows.names for part in search.parts if isinstance(part, Rows) and part.rows.names}
    return InfeasibleError(
        _message(lowered, search.parts, missed),
        parts=[part.name for part in search.parts],
        rows=rows,
        shortfall=None if missed is None else missed.size,
    )


def _involved(lowered: Lowered, parts: Sequence[Part], multipliers: Array | None) -> Iterator[Part]:
    """The parts without the rows that neither enter a proof of infeasibility nor hold items at 0."""
    one_sided = lowered.one_sided
    used = one_sided.sources[[ban.row for ban in one_sided.bans]]
    if multipliers is not None:
        used = np.concatenate([used, one_sided.sources[multipliers != 0]])
    first = 0
    for part in parts:
        if not isinstance(part, Rows):
            yield part
            continue
        chosen = np.intersect1d(used - first, np.arange(part.rows.count))
        first += part.rows.count
        if len(chosen):
            yield part.only(chosen)


def _message(lowered: Lowered, parts: Sequence[Part], missed: Shortfall | None) -> str:
    problem = lowered.problem
    domain = "weights >= 0" if problem.total is None else f"weights >= 0 that sum to {problem.total:.15g}"
    if lowered.form.objective.penalty.interval[1] < np.inf:
        domain += ", where the penalty is defined,"
    demands = f"satisfy {' together with '.join(map(_describe, parts))}" if parts else "exist"
    sentences = [f"The constraints are infeasible: no {domain} {demands}."]
    if missed is not None:
        sentences.append(missed.sentence)
    absent = np.count_nonzero(lowered.form.objective.costs == np.inf)
    if absent:
        sentences.append(f"Absent items ({absent}) have weight 0.")
    return " ".join(sentences)


def _describe(part: Part) -> str:
    if not isinstance(part, Rows):
        return str(part)
    rows = [
        f"{part.row_name(row)} ({describe_limits(part.at_least[row], part.at_most[row])})"
        for row in range(min(part.rows.count, SHOWN_LABELS))
    ]
    more = part.rows.count - len(rows)
    return ", ".join(rows) + (f" and {more:,} more rows" if more else "")
