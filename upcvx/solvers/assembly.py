"""From the form of a single problem to its program in natural units."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.means import power_of_log
from upcvx.canonical.coupled import Block, Coupled, Placement, Typed
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Centred, Function, Itemwise, Quadratic, Square
from upcvx.canonical.hessian import Hessian, row_sizes, stacked
from upcvx.penalties.power import Power
from upcvx.solvers import affine
from upcvx.solvers.coupled.program import TINY, Program

if TYPE_CHECKING:
    from upcvx.solvers.conic.typed import Translation

COST_SHARE = 0.1  # solvers cope with a faint penalty better than with huge costs, but not by more than this
RAY = 10.0 ** np.arange(-12, 13)  # the sizes of weight that are tried where no total sets one


@dataclass(frozen=True, eq=False)
class Assembly:
    """A program, with what it takes to read its answer in the form's terms."""

    program: Program
    unit: float  # of the form's objective, per unit of the program's
    own: Function  # the costs and the paradigm's penalty, in the program's units
    penalties: Function  # the coupled ones that are arrays, in the user's units
    placements: list[Placement | None]  # of each named limit, then of each typed constraint
    typed: Typed
    translation: "Translation | None"


def assemble(form: Form, *, unit: float | None = None) -> Assembly:
    coupled = form.coupled or Coupled()
    n = len(form.domain.lower)
    typed = coupled.typed if is_regular(form) else _with_own_penalty(form, coupled.typed)
    penalties = sum(coupled.penalties, Function())
    blocks: list[Block | None] = [Block.of(limit.function, limit.at_most, n) for limit in coupled.limits]
    translation = compiled = None
    if typed.variable is not None:
        from upcvx.solvers.conic.typed import translate

        translation = translate(typed)
        compiled = translation.compiled
        penalties += translation.penalty
        blocks += translation.blocks
    # Under a huge gamma the scale overflows; at this cap the paradigm is already invisible beside a penalty.
    penalty_scale = min(np.asarray(form.objective.penalty_scale).item(), 1 / TINY)
    scaled_penalties = penalties.scaled(penalty_scale)

    typical = _typical_weight(form, scaled_penalties, [block for block in blocks if block is not None])
    own = _own_objective(form, typical)
    functions = [own, scaled_penalties, *(block.curve for block in blocks if block and block.curve)]
    lower, upper, floor, ceiling = _bounds(form, functions)
    centre = np.minimum(np.maximum(typical, lower), upper)
    width = n if compiled is None else len(compiled.costs)
    costs = np.zeros(width)
    curvature = None
    if compiled is not None:
        costs += penalty_scale * compiled.costs
        curvature = None if compiled.curvature is None else Quadratic(compiled.curvature, penalty_scale)
    if unit is None:
        unit = _own_variation(own, centre, lower < upper) + _variation(scaled_penalties, centre, form)
        unit += abs(costs).max() + (
            2 * curvature.scale * curvature.matrix.max() * typical if curvature else 0
        )
        unit = float(_power_of_two(unit)) if 0 < unit < np.inf else 1.0
    objective = (own + scaled_penalties).scaled(1 / unit)
    costs /= unit
    costs[:n] += objective.linear

    rows = _RowList(form)
    placements = [None if block is None else rows.add(block, centre, form) for block in blocks]
    if compiled is not None:
        first = rows.count
        rows.add_as_they_are(
            compiled.rows, compiled.limits, np.arange(len(compiled.limits)) < compiled.equations
        )
        remaining = iter(compiled.placements)
        placements = [placed or _moved(next(remaining), first) for placed in placements]
    program = Program(
        items=n,
        costs=costs,
        objective=Function(objective.terms, objective.kinks),
        lower=np.append(lower, np.full(width - n, -np.inf)),
        upper=np.append(upper, np.full(width - n, np.inf)),
        rows=stacked(rows.matrices, width),
        equal=np.concatenate(rows.equal),
        limits=np.concatenate(rows.limits),
        typical=typical,
        total=form.domain.total,
        is_strictly_convex=bool(own.terms),
        curves=tuple(rows.curves),
        curvature=None if curvature is None else curvature.scaled(1 / unit),
        cones=None if compiled is None else compiled.cones,
        floor=floor,
        ceiling=ceiling,
    )
    return Assembly(program, unit, own.scaled(1 / unit), penalties, placements, typed, translation)


def is_regular(form: Form) -> bool:
    """Whether the paradigm's penalty, if there is one, is smooth and strictly convex."""
    return form.is_linear or form.objective.penalty.is_regular


class _RowList:
    """The program's rows so far: the total, the form's rows, and then whatever is added."""

    def __init__(self, form: Form) -> None:
        self.matrices, self.limits, self.equal = [], [], []
        self.curves: list[tuple[int, Function]] = []
        self.count = 0
        if form.domain.total is not None:
            ones = np.ones((1, len(form.domain.lower)))
            self.add_as_they_are(ones, np.full(1, form.domain.total), np.ones(1, dtype=bool))
        matrix = form.rows.matrix
        self.add_as_they_are(
            matrix[..., 0] if matrix.ndim == 3 else matrix, form.rows.limits[:, 0], form.rows.equal
        )

    def add_as_they_are(self, matrix: Array, limits: Array, equal: Array) -> None:
        self.matrices.append(matrix)
        self.limits.append(limits)
        self.equal.append(equal)
        self.count += len(limits)

    def add(self, block: Block, centre: Array, form: Form) -> Placement:
        if block.curve is None:
            sizes = row_sizes(block.matrix)
        else:
            sizes = np.full(1, _variation(replace(block.curve, linear=block.matrix[0]), centre, form))
        sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, abs(block.limits))
        factors = 1 / _power_of_two(sizes)
        if block.curve is not None:
            self.curves.append((self.count, block.curve.scaled(factors[0])))
        placement = Placement(self.count + np.arange(len(factors)), block.rate * factors)
        limits = np.minimum(block.limits * factors, 1 / TINY)  # an infinite limit never binds
        self.add_as_they_are(block.matrix * factors[:, None], limits, np.full(len(factors), block.equal))
        return placement


def _power_of_two(sizes: Array | float) -> Array:
    """The next one above each size. Scaling by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def _moved(placement: Placement | None, first_row: int) -> Placement | None:
    return None if placement is None else replace(placement, rows=placement.rows + first_row)


def _with_own_penalty(form: Form, typed: Typed) -> Typed:
    """A penalty with kinks or flat stretches joins the typed parts, which CVXPY understands."""
    import cvxpy as cp

    objective = form.objective
    present = np.flatnonzero(objective.costs[:, 0] < np.inf)
    variable = cp.Variable(len(objective.costs)) if typed.variable is None else typed.variable
    prior = np.exp(objective.log_w[present, 0])
    weights = cp.Variable.__getitem__(variable, present)  # by position, whatever the items are called
    levels = objective.penalty.expression(cp.multiply(1 / prior, weights))
    penalty = (np.asarray(objective.strength).item() * prior) @ levels
    return Typed(variable, typed.constraints, (*typed.penalties, penalty))


def _own_objective(form: Form, typical: float) -> Function:
    """The costs and the paradigm's penalty, up to a constant. A weight that cannot move has neither."""
    objective = form.objective
    movable = form.domain.lower[:, 0] < form.domain.upper[:, 0]
    costs = objective.costs[:, 0]
    if form.domain.has_total:
        costs = costs - costs.min(where=movable, initial=np.inf)
    strength = np.asarray(objective.strength).item()
    if not strength or not objective.penalty.is_regular:
        return Function(linear=np.where(movable, costs, 0.0))
    penalty = objective.penalty
    log_prior = 0.0 if objective.log_prior is None else objective.log_prior[:, 0]
    if penalty == Power(2):
        penalty, scales, gains = Square(), strength * np.exp(-log_prior), 1.0
    elif isinstance(penalty, Power):
        # A power's prior moves into its scale, so the levels stay near 1 however lopsided it is.
        r, log_levels = penalty.q - 1, np.log(typical) - log_prior
        scales = np.exp(np.log(strength * typical) + r * log_levels)
        gains = 1 / typical
        if abs(r) < 0.5:
            penalty = Centred(penalty.q)
            costs = costs + strength * power_of_log(log_levels, r)
            if not form.domain.has_total:
                costs = costs - strength * penalty.tilt
    else:
        scales = strength * np.exp(log_prior)
        gains = np.exp(-log_prior)
    if movable.all():
        return Function((Itemwise(penalty, scales, gains),), linear=costs)
    inside = min(penalty.interval[1] / 2, 1.0)
    term = Itemwise(penalty, scales * movable, gains * movable, np.where(movable, 0.0, inside))
    return Function((term,), linear=np.where(movable, costs, 0.0))


def _bounds(form: Form, functions: list[Function]) -> tuple[Array, Array, Array | None, Array | None]:
    """The bounds, narrowed to where each separable term is defined; and the ends that are steep."""
    lower, upper = form.domain.lower[:, 0], form.domain.upper[:, 0]
    upper = np.where((upper > lower) & (upper >= (form.domain.total or np.inf)), np.inf, upper)
    floor = ceiling = None
    for term in (term for function in functions for term in function.terms if isinstance(term, Itemwise)):
        for end, side in zip(term.penalty.interval, (1.0, -1.0), strict=True):
            if abs(end) == np.inf:
                continue
            at = np.divide(end - term.offsets, term.gains)
            from_below = np.where(side * term.gains > 0, at, -np.inf)
            from_above = np.where(side * term.gains < 0, at, np.inf)
            if term.penalty.curvature(np.full(1, end))[0] < np.inf:
                lower, upper = np.maximum(lower, from_below), np.minimum(upper, from_above)
            else:
                floor = from_below if floor is None else np.maximum(floor, from_below)
                ceiling = from_above if ceiling is None else np.minimum(ceiling, from_above)
    if floor is None or ceiling is None:
        return lower, upper, None, None
    # Just inside a steep end the derivatives are finite, and no weight could tell the difference.
    upper = np.fmin(upper, ceiling - 4 * EPS * abs(ceiling))
    inside = floor + (4 * EPS * abs(floor) + TINY)
    return np.fmax(lower, inside), np.where(upper >= floor, np.fmax(upper, inside), upper), floor, ceiling


def _own_variation(own: Function, centre: Array, movable: Array) -> float:
    """How much the paradigm's slopes vary. A median of the costs keeps outliers out of it."""
    costs = abs(own.linear[movable])
    costs = costs[costs > 0]
    typical_cost = np.partition(costs, (len(costs) - 1) // 2)[(len(costs) - 1) // 2] if len(costs) else 0.0
    if not own.terms or not movable.any():
        return float(typical_cost)
    stiffness = (own.terms[0].diagonal(centre) * centre)[movable]
    return max(float(stiffness.sum()) / len(stiffness), COST_SHARE * float(typical_cost))


def _variation(function: Function, centre: Array, form: Form) -> float:
    """How much a function's slopes vary, from one weight to the next and as the weights move."""
    n = len(centre)
    if not function.terms and not function.kinks and not np.any(function.linear):
        return 0.0
    expansions = [term.expand(centre) for term in function.terms]
    gradient = sum((expansion.gradient for expansion in expansions), np.zeros(n)) + function.linear
    hessian = Hessian.sum([(expansion.hessian, 1.0) for expansion in expansions], n)
    if form.domain.has_total:
        gradient -= gradient @ centre / centre.sum()
    changes = abs(gradient) + (hessian.diagonal + hessian.coupled_diagonal()) * centre
    changes += sum(kink.scales for kink in function.kinks)
    variation = float(changes @ centre / centre.sum())
    if np.isfinite(variation):
        return variation
    # Equal weights lie outside a term's domain, so only its coefficients can tell.
    return sum(float(np.mean(term.scales)) for term in function.terms if not isinstance(term, Quadratic))


def _typical_weight(form: Form, penalties: Function, blocks: list[Block]) -> float:
    objective, total = form.objective, form.domain.total
    present = form.domain.upper[:, 0] > 0
    n = max(np.count_nonzero(present), 1)
    if total is None:
        return _best_on_the_ray(form, penalties, blocks)
    is_plain = form.coupled is None and objective.log_prior is None and not len(form.rows)
    if not is_plain or form.is_linear or not isinstance(objective.penalty, Power) or objective.penalty.q <= 1:
        return total / n
    # The top weight cannot exceed what it would be if the k best items shared the total equally.
    r = objective.penalty.q - 1
    gaps = np.sort(objective.gaps[present, 0]) / np.asarray(objective.strength).item()
    powers = np.logaddexp(r * np.log(total / np.arange(1, n + 1)), np.log(r * gaps))
    return max(min(float(np.exp(powers.min() / r)), form.domain.upper.max(), total), total / n)


def _best_on_the_ray(form: Form, penalties: Function, blocks: list[Block]) -> float:
    """With no total: the size at which equal weights break the fewest limits, and then cost least."""
    lower, upper = form.domain.lower, form.domain.upper
    if form.coupled is None and not form.is_linear:
        sizes = affine.minimise(form, form.objective)
        sizes = sizes[(sizes > 0) & (sizes < np.inf)]
        if len(sizes):
            steep = not np.isfinite(form.objective.penalty.value(np.zeros(1))[0])
            return float(np.exp(np.log(sizes).mean()) if steep else sizes.max())
    ranks = []
    for size in RAY:
        weights = np.clip(size, lower, upper)
        excesses = [(form.rows.times(weights) - form.rows.limits)[:, 0]]
        for block in blocks:
            curved = 0.0 if block.curve is None else block.curve.value(weights[:, 0])
            excesses.append(block.matrix @ weights[:, 0] + curved - block.limits)
        broken = sum(np.count_nonzero(~(excess <= 0)) for excess in excesses)
        value = form.objective.value(weights, penalties.value(weights[:, 0])).item()
        ranks.append((broken, np.nan_to_num(value, nan=np.inf), abs(np.log(size)), float(weights.mean())))
    best = min(range(len(RAY)), key=ranks.__getitem__)
    is_inner = 0 < best < len(RAY) - 1 and ranks[best][-1] > 0
    return ranks[best][-1] if is_inner else float(np.clip(1.0, lower, upper).mean()) or 1.0
