"""Natural units: how large a weight is, and how much each function's slopes vary."""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Block
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Function, Quadratic
from upcvx.canonical.hessian import Hessian
from upcvx.penalties.power import Power
from upcvx.solvers import affine
from upcvx.solvers.assembly.own import Own

COST_SHARE = 0.1  # solvers cope with a faint penalty better than with costs above ten units
RAY = 10.0 ** np.arange(-12, 13)  # the sizes of weight that are tried where no total sets one


def power_of_two(sizes: Array | float) -> Array:
    """The next one above each size. Scaling by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def own_variation(own: Own, centre: Array, movable: Array) -> float:
    """How much the paradigm's slopes vary. A median of the costs keeps outliers out of it."""
    costs = abs(own.costs[own.costs != 0])
    middle = (len(costs) - 1) // 2
    typical_cost = float(np.partition(costs, middle)[middle]) if len(costs) else 0.0
    if own.term is None or not movable.any():
        return typical_cost
    stiffness = (own.term.diagonal(centre) * centre)[movable]
    return max(float(stiffness.sum()) / len(stiffness), COST_SHARE * typical_cost)


def variation(function: Function, centre: Array, has_total: bool) -> float:
    """How much a function's slopes vary, from one weight to the next and as the weights move."""
    if not function.terms and not function.kinks and not np.any(function.linear):
        return 0.0
    n = len(centre)
    shares = centre / centre.sum()
    expansions = [term.expand(centre) for term in function.terms]
    gradient = sum((expansion.gradient for expansion in expansions), np.zeros(n)) + function.linear
    hessian = Hessian.sum([(expansion.hessian, 1.0) for expansion in expansions], (n,))
    if has_total:
        gradient -= gradient @ shares
    changes = abs(gradient) + (hessian.diagonal + hessian.coupled_diagonal()) * centre
    changes += sum(kink.scales for kink in function.kinks)
    mean = float(changes @ shares)
    if np.isfinite(mean):
        return mean
    # The centre lies outside a term's domain, so only the coefficients can tell.
    return sum(float(np.mean(term.scales)) for term in function.terms if not isinstance(term, Quadratic))


def typical_weight(form: Form, penalties: Function, blocks: list[Block]) -> float:
    objective, total = form.objective, form.domain.total
    if total is None:
        return _size_of_the_free_weights(form) or _best_on_the_ray(form, penalties, blocks)
    present = form.domain.upper[:, 0] > 0
    n = max(int(np.count_nonzero(present)), 1)
    is_plain = form.coupled is None and objective.log_prior is None and not len(form.rows)
    if not is_plain or form.is_linear or not isinstance(objective.penalty, Power) or objective.penalty.q <= 1:
        return total / n
    # The top weight cannot exceed what it would be if the k best items shared the total equally.
    r = objective.penalty.q - 1
    gaps = np.sort(objective.gaps[present, 0]) / np.asarray(objective.strength).item()
    powers = np.logaddexp(r * np.log(total / np.arange(1, n + 1)), np.log(r * gaps))
    return max(min(float(np.exp(powers.min() / r)), form.domain.upper.max(), total), total / n)


def _size_of_the_free_weights(form: Form) -> float | None:
    """With no total and no coupled part, the size of the weights that ignore the rows."""
    if form.coupled is not None or form.is_linear:
        return None
    sizes = affine.minimise(form, form.objective)
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    if not len(sizes):
        return None
    # Under a barrier the small weights cost as much as the large ones.
    is_barrier = form.objective.penalty.value(np.zeros(1))[0] == np.inf
    return float(np.exp(np.log(sizes).mean()) if is_barrier else sizes.max())


def _best_on_the_ray(form: Form, penalties: Function, blocks: list[Block]) -> float:
    """The size at which equal weights break the fewest limits, and then cost least; or else 1."""

    def weights_at(size: float) -> Array:
        return np.clip(size, form.domain.lower, form.domain.upper)

    def rank(size: float) -> tuple[int, float, float]:
        weights = weights_at(size)
        excesses = [(form.rows.times(weights) - form.rows.limits)[:, 0]]
        excesses += [block.excess(weights[:, 0]) for block in blocks]
        broken = sum(int(np.count_nonzero(~(excess <= 0))) for excess in excesses)
        value = form.objective.value(weights, penalties.value(weights[:, 0])).item()
        return broken, np.nan_to_num(value, nan=np.inf), abs(np.log(size))

    best = min(RAY, key=rank)
    return float(weights_at(best if RAY[0] < best < RAY[-1] else 1.0).mean()) or 1.0
