"""How far an output is from the right one, and how far a sound solver's may be."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.errors import UpcvxError
from upcvx.base.inputs import EPS, Array
from upcvx.verification.closed_forms import is_strictly_penalised
from upcvx.verification.crosscheck.assignment import Assignment
from upcvx.verification.reference import Reference, has_tied_zeros
from upcvx.verification.sizes import error_units

OUTPUT_ROUNDINGS = 64  # what a sound solver may lose in sums and powers
LOSS_ROUNDINGS = 4  # by how much it may disturb the losses as it shifts and scales them
MULTIPLIER_ROUNDINGS = 16  # and the multiplier of the sum, if it searches for that without a shift
COARSEST_ROUNDING = 0.005  # of a unit: two decimals for up to 10 weights, three for 100, and so on
UNDETERMINED = 0.1  # where rounding moves a weight by this share of the largest, a pass would mean nothing
SMALLEST_WEIGHT = 1e-300  # beyond these, floats lose digits or overflow
LARGEST_WEIGHT = 1e300


@dataclass(frozen=True, eq=False)
class Output:
    """What a solver gave for some losses."""

    losses: Array
    values: Array | None
    fault: str = ""  # anything wrong other than the values
    signals: frozenset[str] = frozenset()  # NumPy's floating-point signals during the call
    rounding: Array | float = 0.0  # how far each value may have been rounded when it was written down


@dataclass(frozen=True, eq=False)
class Trial:
    """The verdict on an output. ``error`` and ``tolerance`` are in the ``unit`` of its worst item."""

    output: Output
    expected: Array
    got: Array | None
    error: float
    tolerance: float
    unit: float
    fault: str = ""
    is_too_coarse: bool = False  # it is right to its digits, but those are too few to tell
    has_other_optima: bool = False

    @property
    def losses(self) -> Array:
        return self.output.losses

    @property
    def ok(self) -> bool:
        return not self.fault and self.error <= self.tolerance


@dataclass(frozen=True, eq=False)
class Unjudged:
    """Losses on which no output can be called right or wrong."""

    losses: Array
    reason: str


@dataclass(frozen=True, eq=False)
class Referee:
    assignment: Assignment
    tol: float
    precision: float = EPS  # of the solver's arithmetic
    least_unit: float = 0.0  # for losses so extreme that all the weights on an orthant vanish

    def judge(self, outputs: Sequence[Output]) -> list[Trial | Unjudged]:
        """A verdict on each output. Those of one length are solved as a batch."""
        by_length = defaultdict(list)
        for position, output in enumerate(outputs):
            by_length[len(output.losses)].append(position)
        verdicts: dict[int, Trial | Unjudged] = {}
        for positions in by_length.values():
            batch = self._judge_batch([outputs[position] for position in positions])
            verdicts.update(zip(positions, batch, strict=True))
        return [verdicts[position] for position in range(len(outputs))]

    def _judge_batch(self, outputs: list[Output]) -> list[Trial | Unjudged]:
        losses = np.array([output.losses for output in outputs])
        values = np.empty_like(losses)
        rounding = np.empty_like(losses)
        for row, output in enumerate(outputs):
            values[row] = np.nan if output.values is None else output.values
            rounding[row] = output.rounding
        expected = self.assignment.answers(losses)
        got = self.assignment.comparable(values)
        misses = abs(got - expected)
        if self.assignment.returns == "weights":
            units = np.maximum(error_units(expected, self.assignment.total), self.least_unit)
        else:
            units = error_units(expected, total=1.0)
            rounding += expected * rounding.sum(axis=1, keepdims=True)  # their sum was rounded too
            rounding /= abs(values).sum(axis=1, keepdims=True)

        tol = self.tol + OUTPUT_ROUNDINGS * self.precision
        slack = np.fmin(rounding, COARSEST_ROUNDING * units)
        largest = expected.max(axis=1)
        is_solvable = (units.max(axis=1) > SMALLEST_WEIGHT) & (largest < LARGEST_WEIGHT)
        is_doubtful = is_solvable & ~(misses <= tol * units + slack).all(axis=1)
        noise = np.zeros(len(losses))
        if is_doubtful.any():
            noise[is_doubtful] = self._noise(losses[is_doubtful], expected[is_doubtful])
        slack += noise[:, None]
        is_undetermined = noise > UNDETERMINED * np.where(largest > 0, largest, units.max(axis=1))
        is_within_digits = misses <= tol * units + rounding + noise[:, None]
        is_finite = np.all(np.isfinite(got), axis=1)
        errors = np.where(is_finite[:, None], misses / units, np.inf)
        tolerances = tol + slack / units
        worst = (errors / tolerances).argmax(axis=1)

        verdicts: list[Trial | Unjudged] = []
        for row, (output, item) in enumerate(zip(outputs, worst, strict=True)):
            if not is_solvable[row]:
                verdicts.append(Unjudged(output.losses, self._why_unsolvable(output.losses)))
            elif is_undetermined[row]:
                verdicts.append(Unjudged(output.losses, "the answer hangs on the last digits of the losses"))
            else:
                trial = Trial(
                    output=output,
                    expected=expected[row],
                    got=None if output.values is None else got[row],
                    error=float(errors[row, item]),
                    tolerance=float(tolerances[row, item]),
                    unit=float(units[row, item]),
                    fault=output.fault or ("" if is_finite[row] else "returned NaN or inf"),
                    is_too_coarse=bool(is_within_digits[row].all()),
                )
                verdicts.append(self._among_optima(trial, tol, slack[row]))
        return verdicts

    def _why_unsolvable(self, losses: Array) -> str:
        try:
            Reference.solve(self.assignment.problem(losses))
        except UpcvxError as error:
            return f"upcvx has no answer ({type(error).__name__}: {error})"
        return "the weights are beyond the range of floats"

    def _noise(self, losses: Array, expected: Array) -> Array:
        """For each row, how far the rounding errors of a sound solver can move a weight."""
        # Equal losses stay equal, as rounding leaves them.
        ranks = np.array([np.unique(row, return_inverse=True)[1] for row in losses])
        alternating = np.where(ranks % 2, 1, -1)
        best_against_rest = np.where(ranks > 0, 1, -1)
        signs = np.array([alternating, -alternating, best_against_rest])
        disturbed = losses * (1 + LOSS_ROUNDINGS * self.precision * signs)
        nearby = self.assignment.answers(np.concatenate(disturbed)).reshape(disturbed.shape)
        sensitivity = np.nan_to_num(abs(nearby - expected)).max(axis=(0, 2))
        return 2 * sensitivity + self._multiplier_noise(losses, expected)

    def _multiplier_noise(self, losses: Array, expected: Array) -> Array | float:
        """How far the top weight moves when the multiplier of the sum, as large as its loss, is rounded."""
        if self.assignment.total is None or not is_strictly_penalised(self.assignment.paradigm):
            return 0.0
        strength, penalty = self.assignment.paradigm.strength_and_penalty
        top_losses = losses[np.arange(len(losses)), expected.argmax(axis=1)]
        curvatures = strength * penalty.curvature(expected.max(axis=1))
        return np.nan_to_num(MULTIPLIER_ROUNDINGS * self.precision * abs(top_losses) / curvatures, posinf=0.0)

    def _among_optima(self, trial: Trial, tol: float, slack: Array) -> Trial:
        """The trial again, by feasibility and the objective, if other weights may be optimal too."""
        if trial.error <= trial.tolerance or trial.got is None or not np.isfinite(trial.error):
            return trial
        if not self._may_have_other_optima(trial.losses):
            return trial
        reference = Reference.solve(self.assignment.problem(trial.losses))
        if reference.pins_weights:
            return trial
        error = reference.error(self._as_weights(trial.got), tol, slack)
        # Rounded weights miss the optimal objective by their rounding, in the same unit.
        tolerance = tol + float(slack.max()) / reference.size
        return replace(trial, error=error, tolerance=tolerance, has_other_optima=True)

    def _may_have_other_optima(self, losses: Array) -> bool:
        paradigm = self.assignment.paradigm
        if paradigm.decay is None:
            return not is_strictly_penalised(paradigm)
        return paradigm.decay == np.inf or has_tied_zeros(paradigm.decay, losses)

    def _as_weights(self, got: Array) -> Array:
        """Where several weights are optimal, the coefficients are the weights up to scale."""
        return got if self.assignment.returns == "weights" else got * (self.assignment.total or 1.0)
