"""A second solve for least squares whose singular values lie far apart.

Series of very different sizes that share a trend are such data. Their Gram matrix squares that range, and
the small directions, which decide the weights, drown in its rounding. So each large direction gets an
auxiliary variable, whose curvature then stands alone on the diagonal.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.functions import Function, Mixed, Quadratic, Square
from upcvx.canonical.hessian import stacked
from upcvx.solvers.answer import Answer
from upcvx.solvers.assembly import Assembly, assemble
from upcvx.solvers.coupled.program import Program
from upcvx.solvers.general.answers import weight_change

STIFF = 100.0  # times the singular values in play; a smaller range costs the Gram matrix four digits at most
MAX_ENTRIES = 20_000_000  # of the matrices, which are decomposed as dense ones


def relaxed(assembly: Assembly, weights: Array) -> Assembly | None:
    """The same problem with its stiff directions set apart, if it has any near ``weights``."""
    program = assembly.program
    if not 0 < sum(term.matrix.size for term in _fits(program)) <= MAX_ENTRIES:
        return None
    matrix, offsets = _joined(program)
    left, values, directions = np.linalg.svd(matrix, full_matrices=False)
    offsets = offsets @ left
    is_real = values > EPS * max(matrix.shape) * values[0]
    misfit = np.linalg.norm((values * (directions @ weights) + offsets)[is_real]) / program.size(weights)
    in_play = max(misfit, values[is_real].min(initial=np.inf))
    is_stiff = values > STIFF * in_play
    if not is_stiff.any():
        return None

    shrink = min(in_play**2 * program.typical + abs(program.costs).max(), 1.0)
    assembly = assemble(assembly.form, unit=assembly.unit * shrink)
    is_soft = is_real & ~is_stiff
    soft = Mixed(Square(), 1 / shrink, values[is_soft, None] * directions[is_soft], offsets[is_soft])
    program = assembly.program
    others = tuple(term for term in program.objective.terms if term not in _fits(program))
    program = replace(program, objective=Function((*others, soft), program.objective.kinks))
    lifted = _with_squared_variables(
        program,
        directions=directions[is_stiff],
        offsets=offsets[is_stiff] / values[is_stiff],
        scales=values[is_stiff] ** 2 / (2 * shrink),
    )
    return replace(assembly, program=lifted)


def with_rounded_data(answer: Answer, assembly: Assembly) -> Answer:
    """The answer of a relaxed problem, judged against the data of ``assembly`` before they were rotated."""
    assert answer.optimum is not None
    weights, verdict = answer.weights[:, 0], answer.certificate
    size = float(assembly.program.size(weights))
    matrix, offsets = _joined(assembly.program)
    residuals = matrix @ weights + offsets
    # A decomposition is exact for data within a few roundings of the largest singular value.
    rounding = EPS * (np.linalg.norm(matrix) * size + np.linalg.norm(offsets))
    reach = max(matrix.shape) * rounding
    hidden = 2 * reach * (np.linalg.norm(residuals) + reach)
    verdict = replace(
        verdict,
        error_bound=np.full(1, assembly.program.total or np.inf),
        gap=verdict.gap + hidden * assembly.unit * assembly.form.objective.gain,
    )
    if not answer.optimum.is_determined:
        return replace(answer, certificate=verdict)
    rng = np.random.default_rng(0)
    of_residuals = rng.standard_normal(len(offsets)) @ matrix / len(offsets) ** 0.5
    of_matrix = rng.standard_normal(len(weights)) * np.linalg.norm(residuals) / size / len(weights) ** 0.5
    noise = rounding * assembly.unit * (of_residuals + of_matrix)
    blur = abs(weight_change(answer.optimum, noise[:, None])).max() / size
    if blur <= verdict.tol:
        relative_error = verdict.relative_error + blur * len(weights)
        verdict = replace(verdict, error=verdict.error + blur, relative_error=relative_error)
        return replace(answer, certificate=verdict)
    error = verdict.error + hidden / size
    verdict = replace(verdict, level="gap", error=error, relative_error=np.full(1, np.inf))
    return replace(answer, certificate=verdict, optimum=replace(answer.optimum, is_determined=False))


def _fits(program: Program) -> list[Mixed]:
    mixed = (term for term in program.objective.terms if isinstance(term, Mixed))
    return [term for term in mixed if term.is_quadratic and isinstance(term.matrix, np.ndarray)]


def _joined(program: Program) -> tuple[Array, Array]:
    """The dense fits as one, ``|matrix @ a + offsets|^2 / 2``."""
    rooted = [(np.sqrt(np.broadcast_to(term.scales, len(term.matrix))), term) for term in _fits(program)]
    matrix = np.vstack([roots[:, None] * term.matrix for roots, term in rooted])
    return matrix, np.concatenate([roots * term.offsets for roots, term in rooted])


def _with_squared_variables(program: Program, directions: Array, offsets: Array, scales: Array) -> Program:
    """With ``y = directions @ a + offsets`` as further variables, and ``scales @ y**2`` in the objective."""
    count = len(scales)
    links = np.zeros((count, program.width + count))
    links[:, : program.items] = directions
    links[:, program.width :] = -np.eye(count)
    old = sp.csr_array((program.width, program.width))
    if program.curvature is not None:
        old = program.curvature.matrix * program.curvature.scale
    cones = program.cones
    if cones is not None:
        cones = replace(
            cones, matrix=sp.hstack([cones.matrix, sp.csr_array((len(cones.offset), count))], "csr")
        )
    return replace(
        program,
        costs=np.append(program.costs, np.zeros(count)),
        lower=np.append(program.lower, np.full(count, -np.inf)),
        upper=np.append(program.upper, np.full(count, np.inf)),
        rows=stacked([program.rows, links], links.shape[1]),
        equal=np.append(program.equal, np.ones(count, dtype=bool)),
        limits=np.append(program.limits, -offsets),
        curvature=Quadratic(sp.block_diag([old, sp.diags_array(scales)], format="csr")),
        cones=cones,
    )
