"""How far an output is from the right one, and how far a sound solver's may be."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.errors import UnboundedError, UpcvxError
from upcvx.base.inputs import EPS, Array
from upcvx.verification.closed_forms import bounds_of, is_strictly_penalised
from upcvx.verification.crosscheck.assignment import Assignment
from upcvx.verification.crosscheck.trials import Batch, Output, Trial, Unjudged
from upcvx.verification.reference import Reference, has_tied_zeros
from upcvx.verification.units import error_units

OUTPUT_ROUNDINGS = 64  # what a sound solver may lose in sums and powers
LOSS_ROUNDINGS = 4  # by how much it may disturb the losses as it shifts and scales them
MULTIPLIER_ROUNDINGS = 16  # and the multiplier of the sum, if it searches for that without a shift
UNDETERMINED = 0.1  # where rounding moves a weight by this share of the largest, a pass would mean nothing
HANGS_ON_ROUNDING = "the answer hangs on the last digits of the losses"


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
        """Compare all at once. Only an output that misses is worth the solves that might excuse it."""
        batch = self._compared(outputs)
        verdicts: dict[int, Trial | Unjudged] = {}
        for row in np.flatnonzero(~batch.is_solvable).tolist():
            verdicts[row] = Unjudged(outputs[row].losses, self._why_unsolvable(outputs[row].losses))
        is_close = np.all(batch.misses <= self.allowed * batch.units + batch.forgiven, axis=1)
        doubtful = []
        for row in np.flatnonzero(batch.is_solvable & ~is_close).tolist():
            reference = self._loose_reference(outputs[row].losses)
            if reference is None:
                doubtful.append(row)
            else:
                verdicts[row] = self._by_objective(batch, row, reference)

        noise = np.zeros(len(outputs))
        if doubtful:
            noise[doubtful] = self._noise(batch.losses[doubtful], batch.expected[doubtful])
        largest = np.maximum(batch.expected.max(axis=1), batch.units.min(axis=1))
        for row in np.flatnonzero(noise > UNDETERMINED * largest).tolist():
            if not outputs[row].fault:  # rounding excuses wrong numbers, but no exception or wrong shape
                verdicts[row] = Unjudged(outputs[row].losses, HANGS_ON_ROUNDING)
        return [
            verdicts.get(row) or batch.trial(row, self.allowed, noise[row]) for row in range(len(outputs))
        ]

    def _compared(self, outputs: list[Output]) -> Batch:
        losses = np.array([output.losses for output in outputs])
        values = np.empty_like(losses)
        rounding = np.empty_like(losses)
        for row, output in enumerate(outputs):
            values[row] = np.nan if output.values is None else output.values
            rounding[row] = output.rounding
        expected = self.assignment.answers(losses)
        if self.assignment.returns == "weights":
            units = np.maximum(error_units(expected, self.assignment.total), self.least_unit)
        else:
            units = error_units(expected, total=1.0)
            rounding += expected * rounding.sum(axis=1, keepdims=True)  # their sum was rounded too
            rounding = np.nan_to_num(rounding / abs(values).sum(axis=1, keepdims=True))
        return Batch(
            outputs=outputs,
            losses=losses,
            expected=expected,
            got=self.assignment.comparable(values),
            units=units,
            rounding=rounding,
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

    def _by_objective(self, batch: Batch, row: int, reference: Reference) -> Trial | Unjudged:
        """Rounding may move the weights to any other optimum, but the objective only a little."""
        trial = batch.trial(row, self.allowed, noise=0.0)
        losses = trial.losses[trial.losses < np.inf]
        noise = LOSS_ROUNDINGS * self.precision * abs(losses).max() / (np.ptp(losses) or np.inf)
        if noise > UNDETERMINED and not trial.output.fault:
            return Unjudged(trial.losses, HANGS_ON_ROUNDING)
        if trial.error == np.inf:
            return trial
        weights = batch.got[row]
        if self.assignment.returns == "coefficients":
            weights = self._weights_behind(weights, reference)
        forgiven = batch.forgiven[row]
        return replace(
            trial,
            error=reference.error(weights, self.allowed, forgiven),
            tolerance=self.allowed + noise + float((forgiven / batch.units[row]).max()),
            unit=reference.size,
            has_other_optima=True,
        )

    def _weights_behind(self, shares: Array, reference: Reference) -> Array:
        """The weights whose coefficients are ``shares``, up to scale."""
        gamma = self.assignment.paradigm.parameters.get("gamma", 1.0)
        weights = np.sign(shares) * abs(shares) ** (1 / gamma)
        return weights * reference.weights.sum() / abs(weights).sum()
