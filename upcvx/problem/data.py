"""A weight problem's data, which the builder writes and everything else reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.errors import InputError
from upcvx.base.frames import opened
from upcvx.base.inputs import Array, Names, check_losses, choice, number
from upcvx.base.labels import Axis, labels_of
from upcvx.base.results import printable
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.paradigms.unified import Unified
from upcvx.problem import varying
from upcvx.problem.parts import COUPLED, Across, EffectiveSize, Gap, Part
from upcvx.problem.varying import Chosen, PerProblem, Varying

if TYPE_CHECKING:
    import cvxpy as cp

T = TypeVar("T")
Numbers: TypeAlias = ArrayLike | Mapping[Any, Any]
DomainName: TypeAlias = Literal["simplex", "orthant"]

NO_PENALTY = Unified(lam=0.0)


@dataclass(frozen=True, eq=False, repr=False)
class ProblemData:
    """What a weight problem consists of. It never changes; each method returns another."""

    losses: Array
    paradigm: Paradigm
    domain: DomainName
    total: float | None  # of the weights; None on the orthant
    items: Axis
    parts: tuple[Part, ...] = ()
    prior_weights: PerProblem = None  # its largest entry is 1
    variable: "cp.Variable | None" = None  # what the CVXPY expressions among the parts are written in
    across: Across | None = None  # limits that tie the problems of a batch together
    gaps: tuple[Gap, ...] = ()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # it is immutable, and copies of compiled CVXPY variables crash its compiler

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_memo"}

    def __repr__(self) -> str:
        total = "" if self.total in (None, 1) else f" with total {self.total:g}"
        paradigm = "no penalty" if self.paradigm == NO_PENALTY else repr(self.paradigm)
        pieces = [f"{self.items.count} items on the {self.domain}{total}", paradigm, *map(str, self.parts)]
        if self.prior_weights is not None:
            pieces.append("a prior")
        if self.across is not None:
            pieces.append(str(self.across))
        return printable(f"<{type(self).__name__}: {'; '.join(pieces)}>")

    @property
    def names(self) -> Names | None:
        """The items' names, if they have any."""
        return self.items.names

    @property
    def is_coupled(self) -> bool:
        """Whether it has parts other than bounds and linear rows."""
        return any(isinstance(part, COUPLED) for part in self.parts)

    def with_losses(self, losses: Numbers) -> Self:
        """The same problem for other losses of the same items."""
        losses = opened(losses)
        items = self.items.adopting(labels_of(losses), "losses")
        array = items.align(losses, "losses")
        if array.ndim != 1:
            raise InputError(f"losses must be one-dimensional here, got shape {array.shape}.")
        array.flags.writeable = False
        return self.changed(losses=array, items=items).checked()

    def with_paradigm(self, paradigm: Paradigm | None) -> Self:
        """The same losses, domain, prior and parts under another paradigm."""
        return self.changed(paradigm=NO_PENALTY if paradigm is None else require_paradigm(paradigm)).checked()

    def with_domain(self, domain: DomainName = "simplex", total: float | None = None) -> Self:
        """The same problem on another domain."""
        return self.changed(domain=domain, total=total_on(domain, total)).checked()

    def checked(self) -> Self:
        """This problem, if its losses, paradigm, domain and parts go together."""
        paradigm = self.paradigm
        check_losses(self.losses, paradigm if paradigm.needs_nonnegative else None)
        remedy = "Build the problem on as_unified(losses)."
        if self.total is None and not paradigm.is_penalised:
            raise InputError(f"The orthant needs a fixed penalty, which {paradigm} does not have. {remedy}")
        if self.prior_weights is not None and not paradigm.is_penalised:
            raise InputError(f"{paradigm} takes no prior. {remedy}")
        if self.total is None and any(isinstance(part, EffectiveSize) for part in self.parts):
            raise InputError("This effective_size is for a fixed total. Add it after choosing the orthant.")
        self.check_gaps(self.losses[:, None])
        return self

    def check_gaps(self, losses: Array) -> None:
        """Refuse items-first ``losses`` that make an item present for which there are no data."""
        for gap in self.gaps:
            if isinstance(gap.items, Varying):  # it waits for its own row of losses
                continue
            if (lacking := gap.items & self.present(losses).any(axis=1)).any():
                raise InputError(
                    f"{gap.name} has no entry for {self.items.listed(lacking)}, or one that is NaN or not "
                    "finite. Only an absent item needs none: give it a loss of +inf first."
                )

    def has_data(self, losses: Array) -> Array:
        """For each column of ``losses``, whether all the items that are present have their data."""
        has_data = np.ones(losses.shape[1], dtype=bool)
        for gap in self.gaps:
            has_data &= ~(varying.columns(gap.items) & self.present(losses)).any(axis=0)
        return has_data

    def changed(self, **fields: Any) -> Self:
        """Like ``dataclasses.replace``, with no checks. Only the same parts share what was `remembered`."""
        problem = object.__new__(type(self))
        vars(problem).update(vars(self), _memo={} if "parts" in fields else self._shared_memo(), **fields)
        return problem

    def remembered(self, slot: str, key: object, make: Callable[[], T]) -> T:
        """``make()``, or its last result for an equal ``key``. Solvers keep their work on such objects."""
        memo = self._shared_memo()
        last = memo.get(slot)
        if last is None or last[0] != key:
            last = memo[slot] = (key, make())
        return last[1]

    def alone(self) -> Self:
        """This problem as a batch of one, whose limits across rows are bounds."""
        if self.across is None:
            return self
        return self.changed(across=None)._with_same_work(self.parts + self.across.as_bounds())

    def varying(self) -> list[Varying]:
        """The data that have one value for each problem of a batch."""
        records = (self, *self.parts, *self.gaps)
        return [value for record in records for value in varying.held_by(record).values()]

    def along(self, problems: Axis) -> Self:
        """This problem with what varies put in the order of ``problems``."""
        return self._mapped(lambda values: values.along(problems))

    def take(self, chosen: Chosen) -> Self:
        """The model for one problem of a batch, or for several."""
        return self._mapped(lambda values: values.take(chosen))

    def present(self, losses: Array) -> Array:
        """Which of the items-first ``losses`` belong to items that can have weight."""
        is_finite = losses < np.inf
        if self.prior_weights is None:
            return is_finite
        return is_finite & (varying.columns(self.prior_weights) > 0)

    def _mapped(self, change: Callable[[Varying], Any]) -> Self:
        own = {name: change(values) for name, values in varying.held_by(self).items()}
        problem = self.changed(**own, gaps=tuple(varying.mapped(gap, change) for gap in self.gaps))
        return problem._with_same_work(tuple(varying.mapped(part, change) for part in self.parts))

    def _with_same_work(self, parts: tuple[Part, ...]) -> Self:
        """With other ``parts``, among which most are ours, so that what was `remembered` is kept."""
        problem = self.changed()
        vars(problem)["parts"] = parts
        return problem

    def _shared_memo(self) -> dict[str, Any]:
        return vars(self).setdefault("_memo", {})


def total_on(domain: str, total: float | None) -> float | None:
    """What the weights sum to on ``domain``."""
    if choice(domain, "domain", ("simplex", "orthant")) == "simplex":
        return 1.0 if total is None else number(total, "total", above=0)
    if total is not None:
        raise InputError(f"The orthant has no total, but total={total!r} was given. Leave one of them out.")
    return None
