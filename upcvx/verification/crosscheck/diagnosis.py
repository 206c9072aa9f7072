"""What is wrong with a solver: a cause that explains its outputs, or else what was seen."""

from collections.abc import Callable, Sequence

import numpy as np

from upcvx.base.errors import UpcvxError
from upcvx.base.inputs import Array
from upcvx.verification import as_written
from upcvx.verification.crosscheck.assignment import Assignment
from upcvx.verification.crosscheck.slips import Solver, known_slips
from upcvx.verification.crosscheck.trials import Trial

REPLAYED_FAILURES = 10
REPLAYED_PASSES = 120  # as many as the families have
REPLAY_SLACK = 10  # tolerances, since a slip's replay rounds differently from the solver that has it
CLOSER = 10  # a slip must come this many times closer to a wrong output than the right one does
RANGE_SIGNALS = frozenset({"overflow", "underflow"})

# What all failures may have in common, from the most telling to the least.
PATTERNS: dict[str, Callable[[Array], bool]] = {
    "a single item": lambda losses: len(losses) == 1,
    "losses that are all equal": lambda losses: losses.min() == losses.max(),
    "a zero loss": lambda losses: not losses.all(),
    "a negative loss": lambda losses: losses.min() < 0,
    "tied losses": lambda losses: len(np.unique(losses)) < max(len(losses), 2),
    "losses out of order": lambda losses: bool((np.diff(losses) < 0).any()),
    "a loss below 0.001, where an epsilon would be felt": lambda losses: 0 <= losses.min() < 1e-3,
}


def diagnose(
    assignment: Assignment, failures: Sequence[Trial], passes: Sequence[Trial], example: Trial
) -> str:
    """A few sentences on the ``failures``, of which ``example`` is the simplest."""
    if all(trial.is_too_coarse and not trial.fault for trial in failures):
        return _too_few_digits(assignment, example)
    evidence = [trial for trial in failures if not trial.fault][:REPLAYED_FAILURES]
    if any(trial.got.any() for trial in evidence):  # too many slips can explain zeros alone
        for description, solver in known_slips(assignment, evidence):
            if all(_explains(solver, trial) for trial in [*evidence, *passes[:REPLAYED_PASSES]]):
                return description
    alike = [trial for trial in failures if bool(trial.fault) == bool(example.fault)]
    pattern = _pattern([example, *alike], passes)
    if example.fault or not example.got.any():
        return _breakdown(example, pattern)
    return _failed_condition(assignment, example) + pattern


def _explains(solver: Solver, trial: Trial) -> bool:
    """Whether ``solver``, which has a slip, gives the trial's output, be that right or wrong."""
    try:
        replayed = solver(trial.losses)
    except UpcvxError:
        return trial.ok
    distance = abs(replayed - trial.got).max()
    tolerance = REPLAY_SLACK * trial.tolerance
    if trial.ok:  # the replay need not cope with every edge case that the solver does
        return not distance > tolerance * max(trial.unit, trial.expected.max())
    size = max(trial.unit, abs(replayed).max())
    return bool(distance <= min(tolerance * size, abs(trial.got - trial.expected).max() / CLOSER))


def _pattern(failures: Sequence[Trial], passes: Sequence[Trial]) -> str:
    """A sentence on what every failure has, and some case that passed has not; or nothing."""
    for description, applies in PATTERNS.items():
        if all(applies(trial.losses) for trial in failures) and not all(applies(t.losses) for t in passes):
            return f" Each such case has {description}."
    return ""


def _too_few_digits(assignment: Assignment, example: Trial) -> str:
    decimals = int(np.ceil(-np.log10(example.tolerance * example.unit))) + 1
    total = example.output.values.sum()
    return (
        f"The {assignment.returns} show too few digits to be told from wrong ones: they sum to {total:.6g}, "
        f"and the largest should be {example.expected.max():.3g}. Write at least {decimals} decimals."
    )


def _breakdown(trial: Trial, pattern: str) -> str:
    """For a solver that raised, or gave no usable numbers."""
    event = f"The solver {trial.fault or 'returned only zeros'}"
    signals = " and ".join(sorted(trial.output.signals))
    if not pattern and trial.output.signals & RANGE_SIGNALS:
        return (
            f"{event}, most likely by overflow or underflow: NumPy signalled {signals}. Shift or scale by "
            "the smallest loss, or use logarithms."
        )
    return f"{event.rstrip('.')}.{pattern}" + (f" NumPy signalled {signals}." if signals else "")


def _failed_condition(assignment: Assignment, trial: Trial) -> str:
    """The optimality condition that the output breaks."""
    got = trial.got
    problem = assignment.problem(trial.losses)
    allowed = trial.tolerance * trial.unit
    if assignment.returns == "weights":
        breaches = as_written.breaches(problem, got)
        worst = max(breaches, key=breaches.__getitem__)
        if breaches[worst] > allowed:
            return f"Feasibility fails: its weights break {worst} by {breaches[worst]:.3g}."
    dropped = np.flatnonzero((got <= 0) & (trial.expected > allowed))
    item = abs(got - trial.expected).argmax()
    if trial.has_other_optima:
        condition = "Optimality fails: other weights give a lower objective"
    elif len(dropped):
        item = dropped[0]
        condition = "Complementary slackness fails: an item with weight 0 should have some"
    else:
        condition = "Stationarity fails: a small change of the weights lowers the objective"
    return (
        f"{condition}. Item {problem.items.key(item)} gets {got[item]:.6g}, where the optimum gives it "
        f"{trial.expected[item]:.6g}."
    )
