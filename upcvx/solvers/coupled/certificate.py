"""The certificate of a program's point. docs/numerics.md, "Coupled parts", derives each number."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.hessian import Hessian, gram
from upcvx.solvers.certificates.certificate import Certificate
from upcvx.solvers.coupled.conditions import ActiveSet, Conditions
from upcvx.solvers.coupled.newton import Iterate
from upcvx.solvers.coupled.program import TINY
from upcvx.solvers.coupled.system import System

RELATIVE_SLACK = 100  # a weight's error relative to its size may be this many times tol
FAR = 1e-7  # rounding that moves the weights this far has met little curvature but the ridge
FLAT = 1e-17  # of the usual curvature; the ridge leaks less than this into a direction that has none
WEAK = 100  # times its noise: a multiplier this small may as well be 0
RADII = (1e-3, 1.0)  # of the boxes in which curvature is bounded from below; a near one keeps more of it
REACHES = 10.0 ** np.arange(-14, 0)
LOOSE_GAP = 1e-11  # above this, it pays to find how far each weight can really gain
LEAST_UNIT = 1e-3  # of the program's own, for an optimum at which every slope vanishes, such as an exact fit
MAX_MATRIX_BOUND = 600  # variables, since that bound takes a dense factorisation
FIRMEST = 1e4  # a constraint counts as at most this much curvature, or its rounding would hide the rest
# Fixed noise patterns, of coprime lengths so that no two variables share both.
PATTERNS = [np.random.default_rng(0).standard_normal(length) for length in (1019, 1021)]


def of_polished(iterate: Iterate, tol: float) -> Certificate:
    """At the kkt level if the conditions determine the weights, and otherwise at the gap level."""
    conditions = iterate.conditions
    program = conditions.program
    certificate = of_point(conditions, tol)
    firm = _without_weak(iterate)
    if firm is None:
        blur = _blur(conditions, iterate.chosen, iterate.system)
    else:
        blur = _blur(conditions, firm, conditions.system(firm))
    errors = abs(iterate.step[: program.items]) + blur
    weights = iterate.point.x[: program.items]
    size = program.total or (weights.max() if weights.max() > 2 * TINY else program.typical)
    error = max(errors.max(), certificate.violation) / size + EPS
    relative_error = (errors / np.maximum(weights, max(weights.mean(), size / program.items))).max() + EPS
    if error <= tol and relative_error <= RELATIVE_SLACK * tol:
        return replace(
            certificate, level="kkt", ok=True, error=error, relative_error=relative_error, unique=True
        )
    if certificate.unique is None and _is_flat(iterate):
        return replace(certificate, unique=False)
    return certificate


def of_point(conditions: Conditions, tol: float) -> Certificate:
    """At the gap level, which needs no Newton step. The gap is in the program's units."""
    program = conditions.program
    gap = Gap.at(conditions)
    violation = float(conditions.breaches().max(initial=0.0))
    bound = _proved_bound(conditions, gap)
    weights = conditions.point.x[: program.items]
    error = float(np.fmin(np.maximum(gap.total / gap.unit, violation / conditions.size), np.inf))
    return Certificate(
        level="gap",
        ok=error <= tol,
        error=error,
        error_bound=min(bound, program.total or np.inf),
        gap=gap.total,
        violation=violation,
        tol=tol,
        relative_error=bound / (weights.mean() or program.typical),
        unique=True if program.is_strictly_convex else None,
    )


def _without_weak(iterate: Iterate) -> ActiveSet | None:
    """The active set without whatever is held by no more than rounding; None if nothing is."""
    conditions, chosen = iterate.conditions, iterate.chosen
    upwards, downwards, _ = conditions.one_sided_slopes(chosen.active)
    faint = EPS * conditions.slope_unit(chosen.free)
    weakly_held = ~chosen.free & (np.minimum(upwards, downwards) <= WEAK * (conditions.slope_noise + faint))
    weak_rows = chosen.active & ~conditions.program.all_equal & (iterate.point.multipliers <= WEAK * faint)
    if not weakly_held.any() and not weak_rows.any():
        return None
    return ActiveSet(free=chosen.free | weakly_held, active=chosen.active & ~weak_rows)


def _blur(conditions: Conditions, chosen: ActiveSet, system: System) -> Array:
    """How far typical rounding errors in the conditions move each weight."""
    moves = abs(_noise_moves(conditions, chosen, system)[: conditions.program.items])
    return np.maximum(moves[:, 0], moves[:, 1])


def _noise_moves(conditions: Conditions, chosen: ActiveSet, system: System) -> Array:
    """The variables' moves, in a column for each pattern of noise."""
    sizes = conditions.slope_sizes[chosen.free] + conditions.slope_unit(chosen.free)
    sizes = np.append(sizes, conditions.excess_sizes[chosen.active])
    noise = np.array([np.resize(pattern, len(sizes)) for pattern in PATTERNS]).T * (EPS / 2 * sizes)[:, None]
    count = np.count_nonzero(chosen.free)
    moves = np.zeros((len(chosen.free), len(PATTERNS)))
    moves[chosen.free] = system.solve(noise[:count], noise[count:])[0]
    return moves


def _is_flat(iterate: Iterate) -> bool:
    """Whether noise moves the weights far, in a direction along which no term bends at all."""
    conditions = iterate.conditions
    hessian = conditions.hessian
    assert hessian.diagonal is not None
    move = _noise_moves(conditions, iterate.chosen, iterate.system)[:, 0]
    if abs(move[: conditions.program.items]).max() <= FAR * conditions.size:
        return False
    bend = hessian.diagonal @ move**2
    bend += sum(weights @ (matrix @ move[: matrix.shape[1]]) ** 2 for matrix, weights in hessian.factors)
    reference = hessian.coupled_diagonal() + conditions.slope_unit(iterate.chosen.free) / conditions.size
    return bool(bend <= FLAT * (reference @ move**2))


@dataclass(frozen=True, eq=False)
class Gap:
    """A bound on the objective minus the optimum, from the Lagrangian's slopes."""

    total: float
    first_order: float  # the same bound with no use of curvature
    unit: float  # how much the objective varies
    margins: Array  # the least rate at which the Lagrangian rises as each variable moves; 0 if it may fall
    reaches: Array  # within which each weight's own slope turns; 0 where that was not used

    @classmethod
    def at(cls, conditions: Conditions) -> "Gap":
        program, point = conditions.program, conditions.point
        n = program.items
        upwards, downwards, held = conditions.one_sided_slopes(point.multipliers > 0)
        noise = conditions.worst_roundoff * conditions.slope_sizes
        rises = np.minimum(upwards, downwards) - noise
        pulls = np.maximum(-rises, 0.0)
        slack = abs(conditions.excess) + conditions.worst_roundoff * conditions.excess_sizes
        priced_slack = 2 * float(abs(point.multipliers) @ slack)
        # Auxiliary variables, and weights with no total, are taken to move by no more than their size.
        unbounded = float(pulls[n:] @ (conditions.size + abs(point.x[n:])))
        first_order = priced_slack + unbounded + _most_gained(conditions, pulls[:n])
        unit = conditions.size * min(max(conditions.slope_unit(~held), LEAST_UNIT), 1.0)
        reaches = np.zeros(n)
        total = first_order
        if first_order > LOOSE_GAP * unit:
            reaches = _reaches(conditions, (noise - upwards)[:n], (noise - downwards)[:n])
            unturned = _most_gained(conditions, np.where(reaches > 0, 0.0, pulls[:n]))
            total = priced_slack + unbounded + unturned + float(pulls[:n] @ reaches)
        return cls(total, first_order, unit, np.maximum(rises, 0.0), reaches)


def _most_gained(conditions: Conditions, pulls: Array) -> float:
    """The most that moving the weights can gain at these rates."""
    gained = pulls.sum() if conditions.program.total is None else min(pulls.sum(), 2 * pulls.max())
    return float(gained) * conditions.size


def _reaches(conditions: Conditions, up_pulls: Array, down_pulls: Array) -> Array:
    """For each weight, a distance within which its own terms' slope outgrows its pull; 0 if none."""
    program, terms = conditions.program, conditions.itemwise_terms()
    weights = conditions.point.x[: program.items]
    lower, upper = program.lower[: program.items], program.upper[: program.items]

    def own_slopes(at: Array) -> Array:
        return sum((price * term.gradient(at) for term, price in terms), np.zeros(len(at)))

    here = own_slopes(weights)
    reaches = np.zeros(len(weights))
    for reach in REACHES * conditions.size if terms else ():
        pending = (np.maximum(up_pulls, down_pulls) > 0) & (reaches == 0)
        if not pending.any():
            break
        above = (weights + reach >= upper) | (own_slopes(weights + reach) - here > 2 * up_pulls)
        below = (weights - reach <= lower) | (here - own_slopes(weights - reach) > 2 * down_pulls)
        reaches[pending & above & below] = reach
    return reaches


def _proved_bound(conditions: Conditions, gap: Gap) -> float:
    """How far the optimum can lie from the point, given how fast the Lagrangian grows around it."""
    n = conditions.program.items
    for radius in RADII:
        least = _least_hessian(conditions, radius * conditions.size)
        assert least.diagonal is not None
        alone = np.fmin(np.sqrt(2 * gap.total / least.diagonal[:n]), gap.total / gap.margins[:n])
        bound = float((gap.reaches + alone).max())
        if not bound < radius * conditions.size and conditions.program.width <= MAX_MATRIX_BOUND:
            bound = _matrix_bound(conditions, gap, least)
        if bound < radius * conditions.size:
            return bound + EPS * conditions.size
    return np.inf


def _least_hessian(conditions: Conditions, radius: float) -> Hessian:
    program, point = conditions.program, conditions.point
    n = program.items
    low = np.maximum(point.x[:n] - radius, program.lower[:n])
    high = np.minimum(point.x[:n] + radius, program.upper[:n])
    pieces = [(term.least_hessian(low, high), price) for term, price in conditions.priced_terms()]
    if program.curvature is not None:
        pieces.append((program.curvature.least_hessian(low, high), 1.0))
    return Hessian.sum(pieces, program.width)


def _matrix_bound(conditions: Conditions, gap: Gap, least: Hessian) -> float:
    """The bound from the coupled curvature, and from the multipliers that pin the active constraints."""
    program = conditions.program
    multipliers = np.where(program.all_equal, np.inf, conditions.point.multipliers)
    # Only a linear row's slack is linear in the move.
    multipliers[[row for row, _ in program.curves]] = 0.0
    multipliers[len(program.limits) :] = 0.0
    level = gap.first_order
    firmest = FIRMEST / conditions.size
    of_rows = np.minimum(multipliers**2 / level, firmest) / 2
    slack = abs(conditions.excess) + conditions.worst_roundoff * conditions.excess_sizes
    growth = least.to_dense() / 2 + gram(conditions.jacobian, of_rows)
    diagonal = np.einsum("ii->i", growth)
    diagonal += np.minimum(gap.margins**2 / level, firmest)
    diagonal *= 1 - program.width * conditions.worst_roundoff  # covers the rounding of its factorisation
    factor, failed = dpotrf(growth, lower=True, clean=True)
    if failed:
        return np.inf
    inverse = dtrtri(factor, lower=True)[0][:, : program.items]
    return float(np.sqrt((level + 2 * of_rows @ slack**2) * np.einsum("ij,ij->j", inverse, inverse).max()))
