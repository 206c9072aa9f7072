"""The multi-task group lasso, solved on a growing set of features until the duality gap closes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from upcvx.base.errors import SolveError
from upcvx.base.inputs import Array
from upcvx.models.multitask.interior import minimise
from upcvx.models.multitask.scales import Scales
from upcvx.models.multitask.tasks import Regularizer, Tasks, each_times

MAX_GROWTHS = 25
FIRST_GROWTH = 16  # features; later growths double the set
ROUNDING = 1e-12  # of the objective at W = 0; a nearly exact fit cannot show a smaller gap
INNER_TOL = 0.1  # times tol, which leaves room for the pruning and for the features outside the set
SLACK_MARGINS = (-np.inf, 1e-3, 1e-1)  # how far below l1 a pruned feature's demand must be, in each try
SMALLEST_SIGMA = 1e-2  # of the mean, in a new feature's first eta; an exactly fitted task would make that 0
RESTART = 1e-3  # of its even share of the objective: where a scale that had sunk to 0 starts again


@dataclass(frozen=True, eq=False)
class LassoFit:
    """W (tasks by features), the objective after each growth, and the relative duality gap."""

    W: Array
    history: list[float]
    gap: float


@dataclass(frozen=True, eq=False)
class GroupLasso:
    """Minimise the residual norms, or ``coefficients @`` their squares, plus the regularizer."""

    tasks: Tasks
    regularizer: Regularizer
    coefficients: Array | None

    def primal(self, W: Array) -> float:
        squares = self.tasks.squares(W)
        misfit = np.sqrt(squares).sum() if self.coefficients is None else self.coefficients @ squares
        return float(misfit) + self.regularizer(W)

    def demands(self, theta: Array) -> Array:
        """How fast each feature would lower the misfit. It is used where that reaches l1."""
        return np.linalg.norm(self.tasks.correlations(theta), axis=0)

    def dual(self, theta: Array, demands: Array) -> float:
        """A lower bound on the optimum, from ``theta`` scaled back into the dual's domain."""
        squares = (theta * theta).sum(axis=1)
        excess = 1.0
        if self.coefficients is None:
            excess = max(excess, np.sqrt(squares.max()))
        if not self.regularizer.l2:
            excess = max(excess, demands.max() / self.regularizer.l1)
        bound = (theta * self.tasks.Y).sum() / excess
        if self.coefficients is not None:
            bound -= (squares / (4 * self.coefficients)).sum() / excess**2
        if self.regularizer.l2:
            beyond = np.maximum(demands / excess - self.regularizer.l1, 0.0)
            bound -= beyond @ beyond / (2 * self.regularizer.l2)
        return float(bound)


def solve(
    tasks: Tasks,
    regularizer: Regularizer,
    tol: float,
    coefficients: Array | None = None,
    start: Array | None = None,
) -> LassoFit:
    """Solve a `GroupLasso` to the relative duality gap ``tol``."""
    if coefficients is not None and (regularizer.l1 or regularizer.l2):
        # A task of no weight has nothing to fit.
        tasks = Tasks(X=tasks.X, Y=np.where(coefficients[:, None] > 0, tasks.Y, 0.0))
        coefficients = np.where(coefficients > 0, coefficients, 1.0)
    problem = GroupLasso(tasks=tasks, regularizer=regularizer, coefficients=coefficients)
    if regularizer.l1 == regularizer.l2 == 0:
        W = each_times(np.linalg.pinv(tasks.X), tasks.Y)
        return LassoFit(W=W, history=[problem.primal(W)], gap=0.0)
    best = np.zeros((tasks.count, tasks.n_features))
    if not tasks.Y.any():
        return LassoFit(W=best, history=[0.0], gap=0.0)

    rounding = ROUNDING * problem.primal(best)
    if start is not None:
        best = start
    history = [problem.primal(best)]
    bound = 0.0
    working = WorkingSet(problem, best)
    for _ in range(MAX_GROWTHS):
        working.grow()
        W, theta = working.solve(history[-1], INNER_TOL * tol)
        value = problem.primal(W)
        if value <= history[-1]:
            best = W
        history.append(min(value, history[-1]))
        bound = max(bound, problem.dual(theta, working.demands))
        gap = max(1 - bound / history[-1], 0.0)
        if gap <= tol + rounding / history[-1]:
            return LassoFit(W=best, history=history, gap=gap)
    raise SolveError(
        f"The duality gap stalled at {gap:.1e}, above tol={tol:g}. Loosen tol, or raise l1 or l2."
    )


class WorkingSet:
    """The scales of all features and tasks. The set is the features with eta > 0.

    No feature ever leaves it, or it could cycle.
    """

    def __init__(self, problem: GroupLasso, W: Array) -> None:
        tasks = problem.tasks
        self.problem = problem
        self.eta = np.linalg.norm(W, axis=0) if problem.regularizer.l1 else np.ones(tasks.n_features)
        self.sigma = np.sqrt(tasks.squares(W)) if problem.coefficients is None else 0.5 / problem.coefficients
        self.demands = problem.demands(
            tasks.residuals(W) / np.where(self.sigma > 0, self.sigma, 1.0)[:, None]
        )

    def grow(self) -> None:
        """Add the features in most demand, each at the eta of a step in it alone."""
        l1 = self.problem.regularizer.l1
        wanted = np.flatnonzero((self.eta == 0) & (self.demands > l1))
        room = max(FIRST_GROWTH, np.count_nonzero(self.eta))
        wanted = wanted[np.argsort(-self.demands[wanted])[:room]]
        sigma = np.maximum(self.sigma, SMALLEST_SIGMA * self.sigma.mean())
        curvatures = (self.problem.tasks.X[:, :, wanted] ** 2).sum(axis=1) / sigma[:, None]
        self.eta[wanted] = (self.demands[wanted] - l1) / curvatures.mean(axis=0)

    def solve(self, objective: float, tol: float) -> tuple[Array, Array]:
        """Minimise over the set, given about how large the ``objective`` is. Returns W and the dual point."""
        tasks = self.problem.tasks
        regularizer = self.problem.regularizer
        used = np.flatnonzero(self.eta)
        counts = [len(used), tasks.count]
        free = np.repeat([regularizer.l1 > 0, self.problem.coefficients is None], counts)
        prices = np.repeat([regularizer.l1 or 1.0, 1.0], counts)
        lowest = np.where(free, RESTART * objective / len(free) / prices, 0.0)
        values = np.maximum(np.concatenate([self.eta[used], self.sigma]), lowest)
        small, to_own_rows = _restricted(tasks, used)
        scales, unused = minimise(Scales(tasks=small, regularizer=regularizer, values=values), free, tol)
        self.eta[used] = scales.eta
        self.sigma = scales.sigma

        W = np.zeros((tasks.count, tasks.n_features))
        W[:, used] = _pruned(replace(self.problem, tasks=small), scales, unused, tol)
        theta = to_own_rows(scales.theta)
        self.demands = self.problem.demands(theta)
        return W, theta


def _pruned(problem: GroupLasso, scales: Scales, unused: Array, tol: float) -> Array:
    """W with exact zeros for the features that seem ``unused``, as far as that costs no more than ``tol``.

    In a nearly exact fit, features that serve to fit the faint noise seem unused but are not.
    """
    allowed = problem.primal(scales.W) * (1 + tol)
    ratios = scales.ratios[: len(unused)]
    for margin in SLACK_MARGINS:
        eta = np.where(unused & (ratios <= 1 - margin), 0.0, scales.eta)
        W = replace(scales, values=np.concatenate([eta, scales.sigma])).W
        if problem.primal(W) <= allowed:
            return W
    return scales.W


def _restricted(tasks: Tasks, used: Array) -> tuple[Tasks, Callable[[Array], Array]]:
    """The tasks on some features, in as few rows as those span, and the map back to their own rows."""
    X = tasks.X[:, :, used]
    if len(used) + 1 >= X.shape[1]:
        return Tasks(X=X, Y=tasks.Y), lambda theta: theta
    if not tasks.are_shared:
        bases, small = np.linalg.qr(np.concatenate([X, tasks.Y[:, :, None]], axis=2))
        return Tasks(X=small[:, :, :-1], Y=small[:, :, -1]), partial(each_times, bases)

    # One basis serves all tasks. The last row stands for what each target has outside it.
    rotation, small = np.linalg.qr(X[0], mode="complete")
    inside, outside = np.hsplit(tasks.Y @ rotation, [len(used)])
    lengths = np.linalg.norm(outside, axis=1, keepdims=True)
    directions = outside / np.where(lengths > 0, lengths, 1.0)
    restricted = Tasks(X=small[None, : len(used) + 1], Y=np.hstack([inside, lengths]))
    return restricted, lambda theta: np.hstack([theta[:, :-1], theta[:, -1:] * directions]) @ rotation.T
