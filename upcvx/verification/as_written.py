"""A problem's limits as the user wrote them. The lowering is what is checked, so none of it is used."""

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.problem.builder import WeightProblem
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import Bound, Convex, Distance, Divergence, EffectiveSize, Rows, Turnover
from upcvx.solvers import routes


def present_items(problem: WeightProblem) -> Array:
    present = problem.losses < np.inf
    return present if problem.prior_weights is None else present & (problem.prior_weights > 0)


def bounds_of(problem: WeightProblem) -> tuple[Array, Array]:
    """The tightest lower and upper bound on each weight. Both are 0 for an absent item."""
    lower = np.zeros(problem.items.count)
    upper = np.full(problem.items.count, np.inf)
    for part in problem.parts:
        if isinstance(part, Bound) and part.is_upper:
            upper = np.minimum(upper, part.limits)
        elif isinstance(part, Bound):
            lower = np.maximum(lower, part.limits)
    present = present_items(problem)
    return np.where(present, lower, 0.0), np.where(present, upper, 0.0)


def row_sizes(matrix: Matrix) -> Array:
    """The largest coefficient of each row, or 1 for a row of zeros."""
    sizes = dense(abs(matrix).max(axis=1)).ravel()
    return np.where(sizes > 0, sizes, 1.0)


def base_of(problem: WeightProblem, part: Divergence) -> Array:
    """The weights from which a divergence is measured."""
    if part.base is not None:
        return part.base if problem.total is None else part.base * (problem.total / part.base.sum())
    present = present_items(problem)
    shares = np.where(present, 1.0 if problem.prior_weights is None else problem.prior_weights, 0.0)
    return shares / shares.sum() * (problem.total or present.sum())


def trades(distance: Distance, weights: Array) -> Array:
    """The size of each, and then of the sales of what has left."""
    return np.append(abs(weights - distance.previous), distance.sold)


def breaches(problem: WeightProblem, weights: Array) -> dict[str, float]:
    """How far ``weights`` break each limit, in units of weight."""
    lower, upper = bounds_of(problem)
    found = {
        "weights >= 0": -weights.min(),
        "the bounds": np.maximum(lower - weights, weights - upper).max(),
    }
    if problem.total is not None:
        found[f"sum(a) = {problem.total:g}"] = abs(weights.sum() - problem.total)
    inside = np.maximum(weights, 0.0)
    for part in problem.parts:
        if isinstance(part, Rows):
            matrix = part.matrix
            reached = matrix @ weights
            excess = np.maximum(part.at_least - reached, reached - part.at_most)
            found[str(part)] = (excess / row_sizes(matrix)).max()
        elif isinstance(part, Turnover):
            found[str(part)] = trades(part.distance, weights).sum() - part.level
        elif isinstance(part, EffectiveSize):
            found[str(part)] = np.linalg.norm(weights) - weights.sum() / np.sqrt(part.level)
        elif isinstance(part, Divergence):
            found[str(part)] = _divergence_breach(part, base_of(problem, part), inside)
    if any(isinstance(part, Convex) and not part.is_penalty for part in problem.parts):
        found["a convex constraint"] = routes.evaluate(problem.to_form(), inside[:, None])[1]
    return {name: float(np.maximum(breach, 0.0)) for name, breach in found.items()}


def _divergence_breach(part: Divergence, base: Array, weights: Array) -> float:
    """The excess of the divergence over its steepest slope, or any weight where the base has none."""
    stray = weights[base == 0].max(initial=0.0)
    weights = weights[base > 0]
    base = base[base > 0]
    if part.kind == "kl":
        logs = np.log(np.where(weights > 0, weights / base, 1.0))
        excess = weights @ logs - part.level
        slopes = logs + 1
    else:
        excess = np.sum((weights - base) ** 2 / base) - part.level
        slopes = 2 * (weights - base) / base
    return max(stray, excess / abs(slopes).max() if excess > 0 else 0.0)
