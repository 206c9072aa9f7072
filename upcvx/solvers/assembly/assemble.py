"""Put a form's pieces together. Its rows are the total, the form's own, the limits, and the compiled ones."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Block, Coupled, Placement, Typed
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Function, Quadratic
from upcvx.canonical.hessian import Matrix, row_sizes, stacked
from upcvx.solvers.assembly import bounds, units
from upcvx.solvers.assembly.centring import Centring
from upcvx.solvers.assembly.own import Own, is_regular, with_own_penalty
from upcvx.solvers.coupled.program import TINY, Point, Program

if TYPE_CHECKING:
    from upcvx.solvers.conic.compiling import Compiled
    from upcvx.solvers.conic.typed import Translation


@dataclass(frozen=True, eq=False)
class Assembly:
    """A program, with what it takes to read its answer in the form's terms."""

    form: Form
    program: Program
    unit: float  # of the form's objective, per unit of the program's
    own: Own
    penalty_scale: float
    penalties: Centring  # the coupled ones that are arrays, in the user's units
    placements: list[Placement | None]  # of each named limit, then of each typed constraint
    centrings: list[Centring | None]  # of the curved ones among those
    typed: Typed
    translation: "Translation | None"

    @property
    def compiled(self) -> "Compiled | None":
        return None if self.translation is None else self.translation.compiled

    def lost_slope(self, point: Point) -> float:
        """What centring took from the Lagrangian's slope in every weight, in the form's units."""
        weights = point.x[: self.program.items]
        lost = self.penalty_scale * self.penalties.lost_slope(weights)
        for centring, placed in zip(self.centrings, self.placements, strict=True):
            if centring is not None and placed is not None:
                price = self.unit * point.multipliers[placed.rows[0]] * placed.factors[0]
                lost += price * centring.lost_slope(weights)
        return lost

    @property
    def form_rows(self) -> slice:
        first = int(self.form.domain.has_total)
        return slice(first, first + len(self.form.rows))


def assemble(form: Form, *, unit: float | None = None) -> Assembly:
    """By default the objective's ``unit`` is how much its slopes vary."""
    coupled = form.coupled or Coupled()
    n = len(form.domain.lower)
    typed = coupled.typed if is_regular(form) else with_own_penalty(form, coupled.typed)
    penalties = sum(coupled.penalties, Function())
    blocks: list[Block | None] = [Block.of(limit.function, limit.at_most, n) for limit in coupled.limits]
    translation = compiled = None
    if typed.variable is not None:
        from upcvx.solvers.conic.typed import translate

        translation = translate(typed)
        compiled = translation.compiled
        penalties += translation.penalty
        blocks += translation.blocks
    objective_centring = Centring.of(penalties, form.domain)
    penalties = objective_centring.centred
    centrings = [
        None if block is None or block.curve is None else Centring.of(block.curve, form.domain)
        for block in blocks
    ]
    blocks = [
        block.with_curve(c.centred) if block and c else block
        for block, c in zip(blocks, centrings, strict=True)
    ]
    read_blocks = [block for block in blocks if block is not None]

    typical = units.typical_weight(form, penalties, read_blocks)
    own = Own.of(form, typical)
    curves = [block.curve for block in read_blocks if block.curve is not None]
    lower, upper, steep = bounds.narrowed(form.domain, [own.function, penalties, *curves])
    centre = np.minimum(np.maximum(typical, lower), upper)
    # Under a huge gamma this overflows; at the cap the paradigm is already invisible beside a penalty.
    penalty_scale = min(np.asarray(form.objective.penalty_scale).item(), 1 / TINY)
    if unit is None:
        of_penalties = units.variation(
            penalties, objective_centring.without_outliers(centre), form.domain.has_total
        )
        of_penalties += 0.0 if compiled is None else compiled.variation(typical)
        unit = units.own_variation(own, centre, lower < upper) + penalty_scale * of_penalties
        if not 0 < unit < np.inf:
            unit = 1.0
        elif own.term is None or own.term.is_quadratic:  # any other penalty is rounded in any case
            unit = float(units.power_of_two(unit))
    objective = own.function.scaled(1 / unit) + penalties.scaled(penalty_scale / unit)

    rows = _RowList(form, centre)
    placements = [
        None if block is None else rows.add_scaled(block, centring)
        for block, centring in zip(blocks, centrings, strict=True)
    ]
    program = Program(
        items=n,
        costs=np.asarray(objective.linear),
        objective=Function(objective.terms, objective.kinks),
        lower=lower,
        upper=upper,
        rows=stacked(rows.matrices, n),
        equal=np.concatenate(rows.equal),
        limits=np.concatenate(rows.limits),
        typical=typical,
        total=form.domain.total,
        is_strictly_convex=own.term is not None,
        curves=tuple(rows.curves),
        steep=steep,
    )
    if compiled is not None:
        program = _with_compiled(program, compiled, penalty_scale / unit)
        moved = (placed and replace(placed, rows=placed.rows + rows.count) for placed in compiled.placements)
        placements = [placed or next(moved) for placed in placements]
    return Assembly(
        form=form,
        program=program,
        unit=unit,
        own=own,
        penalties=objective_centring,
        penalty_scale=penalty_scale,
        centrings=centrings,
        placements=placements,
        typed=typed,
        translation=translation,
    )


def _with_compiled(program: Program, compiled: "Compiled", scale: float) -> Program:
    added = len(compiled.costs) - program.items
    return replace(
        program,
        costs=np.append(program.costs, np.zeros(added)) + scale * compiled.costs,
        lower=np.append(program.lower, np.full(added, -np.inf)),
        upper=np.append(program.upper, np.full(added, np.inf)),
        rows=stacked([program.rows, compiled.rows], len(compiled.costs)),
        equal=np.append(program.equal, np.arange(len(compiled.limits)) < compiled.equations),
        limits=np.append(program.limits, compiled.limits),
        curvature=None if compiled.curvature is None else Quadratic(compiled.curvature, scale),
        cones=compiled.cones,
    )


class _RowList:
    """The program's rows so far."""

    def __init__(self, form: Form, centre: Array) -> None:
        self.centre = centre
        self.has_total = form.domain.has_total
        self.matrices: list[Matrix] = []
        self.limits: list[Array] = []
        self.equal: list[Array] = []
        self.curves: list[tuple[int, Function]] = []
        self.count = 0
        if self.has_total:
            self._add(np.ones((1, len(centre))), np.full(1, form.domain.total), np.ones(1, dtype=bool))
        matrix = form.rows.matrix
        self._add(matrix[..., 0] if matrix.ndim == 3 else matrix, form.rows.limits[:, 0], form.rows.equal)

    def _add(self, matrix: Matrix, limits: Array, equal: Array) -> None:
        self.matrices.append(matrix)
        self.limits.append(limits)
        self.equal.append(equal)
        self.count += len(limits)

    def add_scaled(self, block: Block, centring: Centring | None) -> Placement:
        """Add a block with each row in the unit in which its slopes are near 1."""
        if block.curve is None or centring is None:
            sizes = row_sizes(block.matrix)
        else:
            whole = replace(block.curve, linear=block.matrix[0])
            sizes = np.full(1, units.variation(whole, centring.without_outliers(self.centre), self.has_total))
        factors = 1 / units.power_of_two(np.where((sizes > 0) & (sizes < np.inf), sizes, abs(block.limits)))
        if block.curve is not None:
            self.curves.append((self.count, block.curve.scaled(factors[0])))
        placement = Placement(rows=self.count + np.arange(len(factors)), factors=factors, rate=block.rate)
        limits = np.minimum(block.limits * factors, 1 / TINY)  # an infinite limit never binds
        self._add(block.matrix * factors[:, None], limits, np.full(len(factors), block.equal))
        return placement
