"""How far an output is from the right one, and how far a sound solver's may be."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.errors import UnboundedError, UpcvxError
from upcvx.base.inputs import EPS, Array
from upcvx.verification.as_written import bounds_of
from upcvx.verification.closed_forms import is_strictly_penalised
from upcvx.verification.crosscheck.assignment import Assignment
from upcvx.verification.crosscheck.trials import Output, Trial, Unjudged, Verdict
from upcvx.verification.reference import Reference, has_tied_zeros
from upcvx.verification.units import error_units

OUTPUT_ROUNDINGS = 64  # what a sound solver may lose in sums and powers
LOSS_ROUNDINGS = 4  # by how much it may disturb the losses as it shifts and scales them
MULTIPLIER_ROUNDINGS = 16  # and the multiplier of the sum, if it searches for that without a shift
UNDETERMINED = 0.1  # where rounding moves a weight by this share of the largest, a pass would mean nothing
COARSEST_ROUNDING = 0.005  # of a unit, still forgiven: two decimals for up to 10 weights, three for 100
WIDEST_WEIGHT = 1e300  # beyond this and its inverse, floats overflow or lose digits
HANGS_ON_ROUNDING = Unjudged("the answer hangs on the last digits of the losses")


@dataclass(frozen=True, eq=False)
class Referee:
    assignment: Assignment
    tol: float
    precision: float = EPS  # of the solver's arithmetic
    least_unit: float = 0.0  # for losses so extreme that all the weights on an orthant vanish

    @property
    def allowed(self) -> float:
        """The error that passes on any losses."""
        return self.tol + OUTPUT_ROUNDINGS * self.precision

    def judge(self, outputs: Sequence[Output]) -> list[Verdict]:
        """A verdict on each output. Those of one length are solved as a batch."""
        by_length = defaultdict(list)
        for position, output in enumerate(outputs):
            by_length[len(output.losses)].append(position)
        verdicts: dict[int, Verdict] = {}
        for positions in by_length.values():
            batch = self._judge_batch([outputs[position] for position in positions])
            verdicts.update(zip(positions, batch, strict=True))
        return [verdicts[position] for position in range(len(outputs))]

    def _judge_batch(self, outputs: list[Output]) -> list[Verdict]:
        """Only an output that misses is worth the solves that might excuse it."""
        losses = np.array([output.losses for output in outputs])
        expected = self.assignment.answers(losses)
        if self.assignment.returns == "weights":
            units = np.maximum(error_units(expected, self.assignment.total), self.least_unit)
        else:
            units = error_units(expected, total=1.0)
        is_solvable = (units.max(axis=1) > 1 / WIDEST_WEIGHT) & (expected.max(axis=1) < WIDEST_WEIGHT)
        verdicts: list[Verdict] = []
        doubtful = []
        for row, output in enumerate(outputs):
            trial = self._trial(output, expected[row], units[row])
            verdicts.append(trial)
            if not is_solvable[row]:
                verdicts[row] = Unjudged(self._why_unsolvable(output.losses))
            elif trial.ok or output.fault:  # rounding excuses no exception or wrong shape
                continue
            elif reference := self._loose_reference(output.losses):
                verdicts[row] = self._by_objective(trial, units[row], reference)
            else:
                doubtful.append(row)
        noises = self._noise(losses[doubtful], expected[doubtful]) if doubtful else ()
        for row, noise in zip(doubtful, noises, strict=True):
            if noise > UNDETERMINED * max(expected[row].max(), units[row].min()):
                verdicts[row] = HANGS_ON_ROUNDING
            else:
                verdicts[row] = self._trial(outputs[row], expected[row], units[row], noise)
        return verdicts

    def _trial(self, output: Output, expected: Array, units: Array, noise: float = 0.0) -> Trial:
        """The verdict on the weights themselves, each of which may be off by ``noise`` as well."""
        got = self.assignment.comparable(output.values)
        rounding = self._rounding(output, expected)
        errors = abs(got - expected) / units
        tolerances = self.allowed + noise / units + np.fmin(rounding / units, COARSEST_ROUNDING)
        worst = (errors / tolerances).argmax()  # a NaN, if there is one
        is_finite = bool(np.isfinite(got[worst]))
        is_wrong = bool(errors[worst] > tolerances[worst])
        return Trial(
            output=output,
            expected=expected,
            got=got,
            error=float(errors[worst]) if is_finite else np.inf,
            tolerance=float(tolerances[worst]),
            unit=float(units[worst]),
            fault=output.fault or ("" if is_finite else "returned NaN or inf"),
            is_too_coarse=is_wrong and bool(np.all(errors <= self.allowed + (rounding + noise) / units)),
        )

    def _rounding(self, output: Output, expected: Array) -> Array | float:
        """That of the written values. Coefficients are divided by their sum, which was rounded too."""
        if self.assignment.returns == "weights":
            return output.rounding
        return np.nan_to_num(
            (output.rounding + expected * np.sum(output.rounding)) / abs(output.values).sum()
        )

    def _why_unsolvable(self, losses: Array) -> str:
        try:
            Reference.solve(self.assignment.problem(losses))
        except UnboundedError:
            return "the problem has no minimiser within the range of floats"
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
        """How far the top free weight moves if the sum's multiplier, as large as its loss, is rounded."""
        if self.assignment.total is None or not is_strictly_penalised(self.assignment.paradigm):
            return 0.0
        strength, penalty = self.assignment.paradigm.strength_and_penalty
        lower, upper = bounds_of(self.assignment.model)
        free = np.where((expected > lower) & (expected < upper), expected, 0.0)
        top = free.max(axis=1)
        top_losses = losses[np.arange(len(losses)), free.argmax(axis=1)]
        moves = MULTIPLIER_ROUNDINGS * self.precision * abs(top_losses) / (strength * penalty.curvature(top))
        return np.where(top > 0, np.nan_to_num(moves, posinf=0.0), 0.0)

    def _loose_reference(self, losses: Array) -> Reference | None:
        """The solution, if other weights may be as good."""
        if not self._may_have_other_optima(losses):
            return None
        try:
            reference = Reference.solve(self.assignment.problem(losses))
        except UpcvxError:  # the batch has an answer, and the output is judged by that
            return None
        return None if reference.pins_weights else reference

    def _may_have_other_optima(self, losses: Array) -> bool:
        model = self.assignment.model
        paradigm = model.paradigm
        if model.is_coupled or has_tied_zeros(paradigm.decay, losses):
            return True
        if is_strictly_penalised(paradigm) or paradigm.decay not in (None, np.inf):
            return False
        has_flat_stretches = paradigm.is_penalised and paradigm.strength_and_penalty[0] > 0
        has_ties = np.count_nonzero(losses == losses.min()) > 1
        return bool(has_flat_stretches or has_ties or model.parts or model.total is None)

    def _by_objective(self, trial: Trial, units: Array, reference: Reference) -> Verdict:
        """Rounding may move the weights to any other optimum, but the objective only a little."""
        losses = trial.losses[trial.losses < np.inf]
        noise = LOSS_ROUNDINGS * self.precision * abs(losses).max() / (np.ptp(losses) or np.inf)
        if noise > UNDETERMINED:
            return HANGS_ON_ROUNDING
        if trial.fault:
            return trial
        weights = trial.got
        if self.assignment.returns == "coefficients":  # each is a power of its weight, up to scale
            gamma = self.assignment.paradigm.parameters.get("gamma", 1.0)
            weights = np.sign(weights) * abs(weights) ** (1 / gamma)
            weights *= reference.weights.sum() / abs(weights).sum()
        forgiven = np.fmin(self._rounding(trial.output, trial.expected), COARSEST_ROUNDING * units)
        return replace(
            trial,
            error=reference.error(weights, self.allowed, forgiven),
            tolerance=self.allowed + noise + float((forgiven / units).max()),
            unit=reference.size,
            has_other_optima=True,
        )
