"""The certificate of a program's point. docs/numerics.md, "Coupled parts", derives each number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.hessian import Hessian, Numbers, diagonal_of, dot, gram
from upcvx.solvers.certificate import Certificate
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.newton import Iterate
from upcvx.solvers.coupled.program import TINY
from upcvx.solvers.coupled.system import ActiveSet, System

RELATIVE_SLACK = 100  # a weight's error relative to its size may be this many times tol
FAR = 1e-7  # rounding that moves the weights this far has met little curvature but the ridge
FLAT = 1e-17  # of the usual curvature; the ridge leaks less than this into a direction that has none
WEAK = 100  # times its noise: a multiplier this small may as well be 0
RADII = (1e-3, 1.0)  # of the boxes in which curvature is bounded from below; a near one keeps more of it
REACHES = 10.0 ** np.arange(-14, 0)
LOOSE_GAP = 1e-11  # above this, it pays to find how far each weight can really gain
LITTLE_GAIN = 10  # a gap that could shrink by no more than this factor is left as it is, if within tol
LEAST_UNIT = 1e-3  # of the program's own, for an optimum at which every slope vanishes, such as an exact fit
MAX_MATRIX_BOUND = 600  # variables, since that bound takes a dense factorisation
FIRMEST = 1e4  # a constraint counts as at most this much curvature, or its rounding would hide the rest
# Fixed noise patterns, of coprime lengths so that no two variables share both.
PATTERNS = [np.random.default_rng(length).standard_normal(length) for length in (1019, 1021)]


def of_polished(iterate: Iterate, tol: float) -> Certificate:
    """At the kkt level if the conditions determine the weights, and otherwise at the gap level."""
    conditions = iterate.conditions
    by_gap = of_point(conditions, tol)
    if (estimated := estimate(iterate, by_gap)).ok:
        return estimated
    if by_gap.unique is None and _is_flat(iterate):
        return replace(by_gap, unique=False)
    return by_gap


def estimate(iterate: Iterate, by_gap: Certificate) -> Certificate:
    """At the kkt level: the error is the last Newton step, and the step that rounding could cause."""
    conditions = iterate.conditions
    program = conditions.program
    firm = _without_weak(iterate)
    if firm is None:
        blur = _blur(conditions, iterate.chosen, iterate.system)
    else:
        blur = _blur(conditions, firm, conditions.system(firm))
    errors = abs(iterate.step[: program.items]) + blur
    weights = iterate.point.x[: program.items]
    size = program.total or np.where(weights.max(axis=0) > 2 * TINY, weights.max(axis=0), program.typical)
    error = np.maximum(errors.max(axis=0), by_gap.violation) / size + EPS
    mean = np.maximum(weights.sum(axis=0), size) / program.items
    relative_error = (errors / np.maximum(weights, mean)).max(axis=0) + EPS
    return Certificate(
        level="kkt",
        ok=(error <= by_gap.tol) & (relative_error <= RELATIVE_SLACK * by_gap.tol),
        error=error,
        error_bound=by_gap.error_bound,
        gap=by_gap.gap,
        violation=by_gap.violation,
        tol=by_gap.tol,
        relative_error=relative_error,
        unique=True,
    )


def of_point(conditions: Conditions, tol: float) -> Certificate:
    """At the gap level, which needs no Newton step. The gap is in the program's units."""
    program = conditions.program
    gap = Gap.at(conditions, tol)
    violation = conditions.breaches().max(axis=0, initial=0.0)
    bound = _proved_bound(conditions, gap)
    mean = conditions.point.x[: program.items].sum(axis=0) / program.items
    error = np.fmin(np.maximum(gap.total / gap.unit, violation / conditions.size), np.inf)
    return Certificate(
        level="gap",
        ok=error <= tol,
        error=error,
        error_bound=np.minimum(bound, program.total or np.inf),
        gap=gap.total,
        violation=violation,
        tol=tol,
        relative_error=bound / np.where(mean == 0, program.typical, mean),
        unique=True if program.is_strictly_convex else None,
    )


def _without_weak(iterate: Iterate) -> ActiveSet | None:
    """The active set without whatever is held by no more than rounding; None if nothing is."""
    conditions, chosen = iterate.conditions, iterate.chosen
    faint = EPS * conditions.slope_unit(chosen.free)
    is_weak = conditions.sides(chosen.active).least <= WEAK * (conditions.slope_noise + faint)
    firmly_active = conditions.program.all_equal | (iterate.point.multipliers > WEAK * faint)
    firm = ActiveSet(free=chosen.free | is_weak, active=chosen.active & firmly_active)
    return None if firm.key == chosen.key else firm


def _blur(conditions: Conditions, chosen: ActiveSet, system: System) -> Array:
    """How far typical rounding errors in the conditions move each weight."""
    n = conditions.program.items
    first, second = _noise_moves(conditions, chosen, system)
    return np.maximum(abs(first[:n]), abs(second[:n]))


def _noise_moves(conditions: Conditions, chosen: ActiveSet, system: System) -> Iterator[Array]:
    """The variables' moves, for each pattern of noise."""
    width = conditions.program.width
    of_slopes = conditions.slope_sizes + conditions.slope_unit(chosen.free)
    sizes = EPS / 2 * np.concatenate([of_slopes, conditions.excess_sizes])
    for pattern in PATTERNS:
        repeated = pattern if len(pattern) >= len(sizes) else np.tile(pattern, len(sizes) // len(pattern) + 1)
        noise = (sizes.T * repeated[: len(sizes)]).T
        yield system.solve(noise[:width], noise[width:])[0]


def _is_flat(iterate: Iterate) -> bool:
    """Whether noise moves the weights far, in a direction along which no term bends at all."""
    conditions = iterate.conditions
    hessian = conditions.hessian
    assert hessian.diagonal is not None
    move = next(_noise_moves(conditions, iterate.chosen, iterate.system))
    if abs(move[: conditions.program.items]).max() <= FAR * conditions.size:
        return False
    bend = hessian.diagonal @ move**2
    for matrix, weights in conditions.factors():
        bend += np.sum(weights * (matrix @ move[: matrix.shape[1]]) ** 2)
    reference = hessian.coupled_diagonal() + conditions.slope_unit(iterate.chosen.free) / conditions.size
    return bool(bend <= FLAT * (reference @ move**2))


@dataclass(frozen=True, eq=False)
class Gap:
    """A bound on the objective minus the optimum, from the Lagrangian's slopes."""

    total: Numbers
    first_order: Numbers  # the same bound with no use of curvature
    unit: Numbers  # how much the objective varies
    margins: Array  # the least rate at which the Lagrangian rises as each variable moves; 0 if it may fall
    reaches: Numbers  # within which each weight's own slope turns; 0 where that was not used
    slack: Array  # the most by which each row can miss its limit

    @classmethod
    def at(cls, conditions: Conditions, tol: float) -> "Gap":
        program, point = conditions.program, conditions.point
        n = program.items
        sides = conditions.sides(program.all_equal | (point.multipliers > 0))
        roundoff = conditions.worst_roundoff
        noise = roundoff * conditions.slope_sizes
        rises = sides.least - noise
        pulls = np.maximum(-rises, 0.0)
        slack = abs(conditions.excess) + roundoff * conditions.excess_sizes
        apart_from_weights = 2 * dot(abs(point.multipliers), slack)
        if program.width > n:  # auxiliary variables are taken to move by no more than their size
            apart_from_weights += dot(pulls[n:], conditions.size + abs(point.x[n:]))
        first_order = apart_from_weights + _most_gained(conditions, pulls[:n])
        unit = conditions.size * np.minimum(np.maximum(conditions.slope_unit(~sides.held), LEAST_UNIT), 1.0)
        reaches: Numbers = 0.0
        total = first_order
        # With many items the rows' rounding is as large as the weights' share, and no reach lessens that.
        enough = np.maximum(LOOSE_GAP * unit, np.minimum(LITTLE_GAIN * apart_from_weights, tol * unit))
        if np.count_nonzero(is_loose := first_order > enough):
            up_pulls = (noise - sides.upwards)[:n]
            down_pulls = (noise - sides.downwards)[:n]
            reaches = np.where(is_loose, _reaches(conditions, up_pulls, down_pulls), 0.0)
            unturned = _most_gained(conditions, np.where(reaches > 0, 0.0, pulls[:n]))
            total = apart_from_weights + unturned + dot(pulls[:n], reaches)
        return cls(
            total=total,
            first_order=first_order,
            unit=unit,
            margins=np.maximum(rises, 0.0),
            reaches=reaches,
            slack=slack,
        )


def _most_gained(conditions: Conditions, pulls: Array) -> Array:
    """The most that the weights can gain at these rates. With no total, each moves by at most their size."""
    gained = pulls.sum(axis=0)
    if conditions.program.total is not None:
        gained = np.minimum(gained, 2 * pulls.max(axis=0))
    return gained * conditions.size


def _reaches(conditions: Conditions, up_pulls: Array, down_pulls: Array) -> Array:
    """For each weight, a distance within which its own terms' slope outgrows its pull; 0 if none."""
    program, terms = conditions.program, conditions.itemwise_terms()
    weights = conditions.point.x[: program.items]
    lower, upper = program.lower[: program.items], program.upper[: program.items]

    def own_slopes(at: Array) -> Array:
        return sum((price * term.gradient(at) for term, price in terms), np.zeros(at.shape))

    here = own_slopes(weights)
    reaches = np.zeros(weights.shape)
    for reach in np.multiply.outer(REACHES, conditions.size) if terms else ():
        pending = (np.maximum(up_pulls, down_pulls) > 0) & (reaches == 0)
        if not pending.any():
            break
        above = (weights + reach >= upper) | (own_slopes(weights + reach) - here > 2 * up_pulls)
        below = (weights - reach <= lower) | (here - own_slopes(weights - reach) > 2 * down_pulls)
        np.copyto(reaches, reach, where=pending & above & below)
    return reaches


def _proved_bound(conditions: Conditions, gap: Gap) -> Numbers:
    """How far the optimum can lie from the point, given how fast the Lagrangian grows around it."""
    n, size = conditions.program.items, conditions.size
    proved: Numbers = np.inf
    for radius in RADII:
        least = _least_hessian(conditions, radius * size)
        assert least.diagonal is not None
        alone = np.fmin(np.sqrt(2 * gap.total / least.diagonal[:n]), gap.total / gap.margins[:n])
        bound = (gap.reaches + alone).max(axis=0)
        is_inside = bound < radius * size
        if np.count_nonzero(~is_inside) and conditions.program.width <= MAX_MATRIX_BOUND:
            bound = np.where(is_inside, bound, _matrix_bound(conditions, gap, least))
        proved = np.minimum(proved, np.where(bound < radius * size, bound + EPS * size, np.inf))
        if not np.count_nonzero(proved == np.inf):
            break
    return proved


def _least_hessian(conditions: Conditions, radius: Numbers) -> Hessian:
    program, point = conditions.program, conditions.point
    n = program.items
    low = np.maximum(point.x[:n] - radius, program.lower[:n])
    high = np.minimum(point.x[:n] + radius, program.upper[:n])
    pieces = [(term.least_hessian(low, high), price) for term, price in conditions.priced_terms()]
    if program.curvature is not None:
        pieces.append((program.curvature.least_hessian(low, high), 1.0))
    return Hessian.sum(pieces, point.x.shape)


def _matrix_bound(conditions: Conditions, gap: Gap, least: Hessian) -> Array:
    """The bound from the coupled curvature, and from the multipliers that pin the active constraints."""
    program = conditions.program
    multipliers = np.where(program.all_equal, np.inf, conditions.point.multipliers)
    # Only a linear row's slack is linear in the move.
    multipliers[[row for row, _ in program.curves]] = 0.0
    multipliers[len(program.limits) :] = 0.0
    level = gap.first_order
    firmest = FIRMEST / conditions.size
    of_rows = np.minimum(multipliers**2 / level, firmest) / 2
    growth = least.to_dense() / 2 + gram(conditions.jacobian, of_rows)
    diagonal = diagonal_of(growth)
    diagonal += np.minimum(gap.margins**2 / level, firmest)
    diagonal *= 1 - program.width * conditions.worst_roundoff  # covers the rounding of its factorisation
    squares = growth.reshape(-1, program.width, program.width)
    compliance = np.reshape(
        [_largest_of_inverse(square, program.items) for square in squares], growth.shape[:-2]
    )
    return np.sqrt((level + 2 * dot(of_rows, gap.slack**2)) * compliance)


def _largest_of_inverse(matrix: Array, count: int) -> float:
    """Among the first ``count`` entries of its diagonal; inf unless ``matrix`` is positive definite."""
    factor, failed = dpotrf(matrix, lower=True, clean=True)
    if failed:
        return np.inf
    inverse = dtrtri(factor, lower=True)[0][:, :count]
    return np.einsum("ij,ij->j", inverse, inverse).max()
