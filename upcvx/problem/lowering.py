"""From a problem's data to the canonical form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical import rows as canonical
from upcvx.canonical.coupled import Coupled, Typed
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.problem import matrices
from upcvx.problem.data import ProblemData
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import COUPLED, Bound, Convex, Cost, NamedLimit, Rows, Setting
from upcvx.problem.varying import Varying, columns

FAR = 1e150  # stands in for an infinite limit on the orthant; its square is still a float


@dataclass(frozen=True, eq=False)
class Ban:
    """A row whose limit is the most that any weights reach, so that it holds some items at 0.

    A multiplier would get there only at infinity.
    """

    row: int
    problems: Array  # those in which it does so
    items: Array
    margins: Array  # how far the coefficient of each of them is from the extreme one


@dataclass(frozen=True, eq=False)
class OneSided:
    """The canonical rows. Each is ``factors`` times the user's row ``sources``, counted over all parts."""

    rows: canonical.Rows
    sources: Array
    factors: Array  # (rows, problems)
    bans: tuple[Ban, ...] = ()


@dataclass(frozen=True, eq=False)
class Lowered:
    """A form, with what leads back from it to the user's parts."""

    problem: ProblemData
    form: Form
    one_sided: OneSided
    setting: Setting | None  # if there are named limits
    limited: tuple[NamedLimit, ...]  # the parts behind ``form.coupled.limits``

    def __deepcopy__(self, memo: dict[int, object]) -> "Lowered":
        return self  # as for the problem


def lower(problem: ProblemData) -> Lowered:
    """Lower a single problem."""
    for values in problem.varying():
        raise InputError(
            f"{values.name} has {len(values.values)} rows, one per problem, which only solve_many allows."
        )
    return lower_columns(problem.alone(), problem.losses[:, None])


def lower_columns(problem: ProblemData, losses: Array) -> Lowered:
    """Lower ``problem`` at items-first ``losses``. With coupled parts, all columns have the same items."""
    present = problem.present(losses)
    is_complete = bool(present.all())
    if not is_complete and not present.any(axis=0).all():
        raise InputError("Every item is absent: each has an infinite loss or a zero prior.")
    if problem.gaps:
        for column in np.flatnonzero(~problem.has_data(losses)).tolist():
            problem.take(column).check_gaps(losses[:, [column]])
    objective = _objective(problem, losses if is_complete else np.where(present, losses, np.inf), present)

    linear = tuple(part for part in problem.parts if isinstance(part, Rows))
    one_sided = problem.remembered(
        "rows", (linear, problem.total, losses.shape), lambda: _one_sided(linear, problem.total, losses.shape)
    )
    floor, cap = _bounds(problem, losses.shape, one_sided.bans)
    if not is_complete:
        floor = np.where(present, floor, 0.0)
        cap = np.where(present, cap, 0.0)

    named = [part for part in problem.parts if isinstance(part, NamedLimit)]
    setting = None
    limited = []
    for part in named:
        setting = setting or Setting(total=problem.total, present=present[:, 0], prior=problem.prior_weights)
        if part.is_idle:
            continue
        if (support := part.support(setting)) is not None and not support.all():
            cap = np.where(support[:, None], cap, np.minimum(cap, 0.0))
        if (point := part.only_point(setting)) is None:
            limited.append(part)
        else:
            floor = np.maximum(floor, point[:, None])
            cap = np.minimum(cap, point[:, None])

    domain = Domain(
        lower=matrices.spread(floor, losses.shape),
        upper=matrices.spread(cap, losses.shape),
        total=problem.total,
    )
    form = Form(objective, domain, one_sided.rows, _coupled(problem, limited, setting))
    return Lowered(problem=problem, form=form, one_sided=one_sided, setting=setting, limited=tuple(limited))


def _objective(problem: ProblemData, losses: Array, present: Array) -> Objective:
    objective = problem.paradigm.lower(losses, problem.total)
    if problem.prior_weights is None:
        return objective
    # The prior enters with mean 1, so that an equal one changes nothing.
    levels = np.where(present, columns(problem.prior_weights), 0.0)
    levels *= present.sum(axis=0) / levels.sum(axis=0)
    return replace(objective, log_prior=np.log(levels, out=levels, where=present))


def _bounds(problem: ProblemData, shape: tuple[int, ...], bans: Sequence[Ban]) -> tuple[Array, Array]:
    """Floors and caps, in the smallest shapes that broadcast to (items, problems)."""
    floor = np.zeros((1, 1))
    cap = np.full((1, 1), np.inf)
    for part in problem.parts:
        if isinstance(part, Bound):
            limits = columns(part.limits)
            limits = limits[:1] if limits.strides[0] == 0 else limits
            if part.is_upper:
                cap = np.minimum(cap, limits)
            else:
                floor = np.maximum(floor, limits)
    if bans:
        banned = np.zeros(shape, dtype=bool)
        for ban in bans:
            banned[ban.items] |= ban.problems
        cap = np.where(banned, np.minimum(cap, 0.0), cap)
    return floor, cap


def _one_sided(parts: Sequence[Rows], total: float | None, shape: tuple[int, ...]) -> OneSided:
    if not parts:
        return _no_rows(*shape)
    problems = shape[1]

    def gathered(field: str) -> Array:
        blocks = [columns(getattr(part, field)) for part in parts]
        return np.concatenate([matrices.spread(block, (len(block), problems)) for block in blocks])

    factors = gathered("factors")
    low = gathered("at_least") * factors
    high = gathered("at_most") * factors
    equal = ((low == high) & (high < np.inf)).all(axis=1)
    above = np.flatnonzero((high < np.inf).any(axis=1))
    below = np.flatnonzero((low > -np.inf).any(axis=1) & ~equal)
    sources = np.concatenate([above, below])
    signs = np.repeat([1.0, -1.0], [len(above), len(below)])

    matrix = _stacked(parts, problems)
    if len(below) or len(above) < len(equal):
        matrix = matrix[sources]
        matrices.scale_rows(np.moveaxis(matrix, -1, 0) if matrix.ndim == 3 else matrix, signs)
    reach = FAR if total is None else 2 * total  # no row gets this far
    limits = np.clip(np.concatenate([high[above], -low[below]]), -reach, reach)
    rows = canonical.Rows(matrix=matrix, equal=equal[sources], limits=limits)

    lowest = gathered("lowest")
    highest = gathered("highest")
    least = np.concatenate([lowest[above], -highest[below]])
    bans = _bans(rows, least, highest[sources], total)
    return OneSided(rows=rows, sources=sources, factors=factors[sources] * signs[:, None], bans=bans)


@lru_cache(maxsize=16)
def _no_rows(items: int, problems: int) -> OneSided:
    empty = np.zeros((0, problems))
    rows = canonical.Rows(matrix=np.zeros((0, items)), equal=np.zeros(0, dtype=bool), limits=empty)
    return OneSided(rows=rows, sources=np.zeros(0, dtype=int), factors=empty)


def _stacked(parts: Sequence[Rows], problems: int) -> Matrix:
    if not any(isinstance(part.scaled, Varying) for part in parts):
        return matrices.stack([part.scaled for part in parts])
    blocks = []
    for part in parts:
        if isinstance(part.scaled, Varying):
            blocks.append(np.moveaxis(part.scaled.values, 0, -1))
        else:
            blocks.append(matrices.spread(dense(part.scaled)[..., None], (*part.scaled.shape, problems)))
    return np.concatenate(blocks)


def _bans(rows: canonical.Rows, least: Array, greatest: Array, total: float | None) -> tuple[Ban, ...]:
    """The rows that are limited to their ``least`` entry, or are equal to their ``greatest``."""
    if total is None:  # a row of one sign reaches 0, and any other has no extreme
        least = np.where(least >= 0, 0.0, np.nan)
        greatest = np.where(greatest <= 0, 0.0, np.nan)
    bans = []
    for extremes, applies in ((least, True), (greatest, rows.equal[:, None])):
        is_tight = applies & (rows.limits == extremes * (total or 1.0))
        for row in np.flatnonzero(is_tight.any(axis=1)).tolist():
            if rows.matrix.ndim == 2:
                bans.append(
                    Ban(row, is_tight[row], *matrices.differences(rows.matrix, row, extremes[row, 0]))
                )
                continue
            for problem in np.flatnonzero(is_tight[row]):
                held = matrices.differences(rows.matrix[..., problem], row, extremes[row, problem])
                bans.append(Ban(row, np.arange(is_tight.shape[1]) == problem, *held))
    return tuple(bans)


def _coupled(problem: ProblemData, limited: Sequence[NamedLimit], setting: Setting | None) -> Coupled | None:
    """The same object for as long as the parts stay the same, because solvers keep their work on it."""
    parts = tuple(part for part in problem.parts if isinstance(part, COUPLED))
    if not parts:
        return None

    typed = tuple(part for part in parts if isinstance(part, Convex))
    for part in typed:
        matrices.check_values(part.parameters, part.name)

    def make() -> Coupled | None:
        penalties = tuple(
            part.function(problem.total)
            for part in parts
            if isinstance(part, Cost) and np.count_nonzero(part.strength)
        )
        if not (typed or penalties or limited):
            return None
        return Coupled(
            penalties=penalties,
            limits=tuple(part.limit(setting) for part in limited if setting),
            typed=problem.remembered("typed", typed, lambda: _typed(problem, typed)),
        )

    return problem.remembered("coupled", (parts, setting, problem.total), make)


def _typed(problem: ProblemData, parts: Sequence[Convex]) -> Typed:
    return Typed(
        variable=problem.variable if parts else None,
        constraints=tuple(part.expression for part in parts if not part.is_penalty),
        penalties=tuple(part.expression for part in parts if part.is_penalty),
    )
