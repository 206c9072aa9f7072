"""Lay a finished draft out in the arrays of a program, with a guess at each variable and its size."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from upcvx.base.containers import dense
from upcvx.base.inputs import EPS, Array
from upcvx.canonical.arrays import Matrix, Numbers, row_sizes
from upcvx.solvers.program.affine import Picks, Variables, triplets
from upcvx.solvers.program.domains import narrowed
from upcvx.solvers.program.draft import SLACK, Draft, Run, finite, shared_owners
from upcvx.solvers.program.program import FAR, OBJECTIVE, Curve, Program, RowTable, Semidefinite

DENSE_WORK = 4e6  # products in a dense factorisation that take no longer than the calls for a sparse one
DENSE_SHARE = 0.05  # of the entries nonzero; BLAS beats a sparse factorisation on a fuller matrix
CANCELLATION = 8 * EPS  # of the terms that are subtracted in a level
LEAST_DIVISOR = 0.03  # of the terms of the levels that it divides
SPREADING_ROUNDS = 4  # sizes reach a variable that lies this many rows away from the weights


@dataclass(frozen=True, eq=False)
class Place:
    """Where a limit went: its rows, each of which is one of its own over a gain."""

    rows: slice
    gains: Numbers

    @classmethod
    def of(cls, rows: Run, table: RowTable) -> "Place":
        first = rows.first if rows.picks is None else table.mixed + rows.first
        return cls(slice(first, first + len(rows.level)), 1.0 if rows.picks is None else rows.picks.gains)

    def multipliers(self, of_all_rows: Array) -> Array:
        return of_all_rows[..., self.rows] / self.gains


def laid_out(draft: Draft, typical: Numbers) -> Program:
    """``typical`` is a guess at the size of each weight."""
    runs = draft.mixed + draft.picked
    width = len(draft.lower)
    count = sum(len(rows.level) for rows in runs)
    shape = (max([len(rows.costs[0][0]) for rows in runs], default=0) or 1, count)
    signs, (lower, upper, rates) = np.ones(shape), np.zeros((3, *shape))
    offsets, common = np.zeros((2, count))
    owners, divisors = np.full((2, count), OBJECTIVE)
    is_limit, has_edge = np.zeros((2, count), dtype=bool)
    curves = list(draft.curves)
    first = 0
    for rows in runs:
        span = slice(first, first + len(rows.level))
        gains = 1.0 if rows.picks is None else rows.picks.gains
        offsets[span] = rows.level.offsets / gains
        common[span] = rows.common
        owners[span] = rows.owners
        is_limit[span] = rows.costs[0][0] is SLACK
        if rows.divisors is not None:
            divisors[span] = rows.divisors
        for sides, scales in rows.costs:
            for slot, side in enumerate(sides):
                signs[slot, span] = side.sign * np.sign(gains)
                lower[slot, span] = 0.0 if side.is_bounded else -np.inf
                upper[slot, span] = np.inf
                rates[slot, span] += side.rate * scales * np.abs(gains)
                if side.penalty is not None:
                    has_edge[span] = len(sides) == 1 and side.is_bounded and rows.divisors is None
                    at = slice(width + slot * count + span.start, width + slot * count + span.stop)
                    owned = shared_owners(rows.owners)
                    curves.append(
                        Curve(side.penalty, at, scales, np.abs(gains), 0.0, owned, rows.divisors, True)
                    )
        first = span.stop
    is_owned = owners != OBJECTIVE
    divided = np.flatnonzero(divisors >= 0)
    table = RowTable(
        matrix=_matrix(draft, width),
        picks=np.concatenate([np.zeros(0, dtype=int), *(r.picks.positions for r in draft.picked if r.picks)]),
        offsets=offsets.clip(-FAR, FAR),
        signs=signs,
        rates=rates * is_owned if is_owned.any() else None,
        owners=owners,
        is_limit=is_limit,
        divided=divided,
        divisors=divisors[divided],
        common=common,
    )
    costs = np.concatenate([np.zeros(width), (rates * ~is_owned).ravel()])
    for first, matrix in draft.objective.matrices():
        costs[first : first + matrix.shape[1]] += dense(matrix)[0]
    start, spans = _guessed(draft, table, typical)
    if has_edge.any():
        lower[0] += has_edge * _cancellation(table, spans[:width], draft)
    bounds = narrowed(np.append(draft.lower, lower), np.append(draft.upper, upper), None, None, curves)
    return Program(
        items=draft.items.size,
        total=draft.total,
        rows=table,
        part_costs=costs,
        constant=float(draft.objective.offsets[0]),
        part_curves=tuple(curves),
        forms=tuple(draft.forms),
        cones=tuple(Semidefinite(Place.of(rows, table).rows) for rows in draft.cones),
        start=start,
        spans=spans,
        **bounds,  # type: ignore[arg-type]
    )


def _matrix(draft: Draft, width: int) -> Matrix:
    """Dense or sparse, whichever makes the Newton system quicker."""
    height = sum(len(rows.level) for rows in draft.mixed)
    blocks = [
        (rows.first, len(rows.level), run, block)
        for rows in draft.mixed
        for run, block in rows.level.blocks.items()
        if isinstance(run, Variables)
    ]
    order = height + max([form.matrix.shape[0] for form in draft.forms], default=0)
    is_dense = order * width * min(order, width) <= DENSE_WORK
    if not is_dense:
        pieces = [block for *_, block in blocks] + [form.matrix for form in draft.forms]
        is_dense = sum(map(_nonzeros, pieces)) >= DENSE_SHARE * order * width
    if is_dense:
        matrix = np.zeros((height, width))
        for top, count, run, block in blocks:
            if isinstance(block, Picks):
                matrix[top + np.arange(count), run.first + block.positions] = block.gains
            else:
                matrix[top : top + count, run.first : run.first + run.size] = dense(block)
        return matrix
    entries = [(np.zeros(0, dtype=int), np.zeros(0, dtype=int), np.zeros(0))]
    for top, _, run, block in blocks:
        rows, columns, values = triplets(block)
        entries.append((top + rows, run.first + columns, values))
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return sp.csr_array((values, (rows, columns)), shape=(height, width))


def _cancellation(table: RowTable, spans: Array, draft: Draft) -> Array:
    """For each row, a level from which rounding cannot take it below 0, however the user evaluates it."""
    reach = spans.copy()
    reach[: draft.items.size] = draft.total or spans[: draft.items.size].sum()
    negative = table.magnitudes - table.matrix * (draft.lower >= 0)
    sizes = np.concatenate([row_sizes(negative * reach), np.zeros(len(table.picks))])
    return CANCELLATION * (sizes + np.maximum(-table.offsets, 0.0))


def _nonzeros(block: Picks | Matrix) -> int:
    if isinstance(block, Picks):
        return len(block.gains)
    return int(np.count_nonzero(block)) if isinstance(block, np.ndarray) else block.nnz


def _guessed(draft: Draft, table: RowTable, typical: Numbers) -> tuple[Array, Array]:
    """A start for the shared variables, and a size for all."""
    items = draft.items.size
    x = np.zeros(len(draft.lower))
    x[:items] = typical
    spans = x.copy()
    x = x.clip(draft.lower, draft.upper)
    offsets = np.where(abs(table.offsets) < FAR, abs(table.offsets), 0.0)
    if len(x) > items:
        owned = _settle(draft, table, x)
        spans[items:] = abs(x[items:])
        # A variable is as large as it must be to balance its rows.
        magnitudes = table.magnitudes[:, items:]
        squares = (magnitudes * magnitudes).sum(axis=0)
        is_open = np.ones(len(x) - items, dtype=bool)
        is_open[table.divisors - items] = False
        known = np.append(spans[:items], np.zeros(len(x) - items))
        for _ in range(SPREADING_ROUNDS):
            sizes = np.concatenate([table.magnitudes @ known, known[table.picks]]) + offsets
            sizes = sizes[: table.mixed] + np.where(owned != 0, abs(owned), _owned_kinks(table, sizes))
            known[items:] = np.maximum(spans[items:], is_open * np.nan_to_num(sizes @ magnitudes / squares))
            is_open &= known[items:] == 0
            spans[items:] = known[items:]
            if not is_open.any():
                break
    is_unsized = spans == 0
    is_unsized[table.divisors] = False
    spans[is_unsized] = np.mean(typical)
    sizes = np.concatenate([table.magnitudes @ spans, spans[table.picks]])
    sizes = np.where(sizes > 0, sizes, np.where(offsets > 0, offsets, 1.0))
    if len(table.divided):  # a norm may be 0 at the start, or 0 but for rounding
        np.maximum.at(spans, table.divisors, LEAST_DIVISOR * sizes[table.divided])
        sizes[table.divided] /= spans[table.divisors]
    return x, np.concatenate([spans, *[sizes] * len(table.signs)])


def _owned_kinks(table: RowTable, sizes: Array) -> Array:
    """What the kinks that each row owns would add to it, were their levels of these ``sizes``."""
    added = np.zeros(len(sizes))
    if table.rates is not None:
        np.add.at(added, table.owners, table.rates.max(axis=0) * sizes)
    return added[: table.mixed]


def _settle(draft: Draft, table: RowTable, x: Array) -> Array:
    """Fill in the variables after the weights, and give what each row then owns.

    One that came with no guess moves towards the value at which its rows are 0.
    """
    is_unknown = np.arange(len(x)) >= draft.items.size
    for run, _ in draft.guesses:
        is_unknown[run.first : run.first + run.size] = False
    owned = np.zeros(table.mixed)
    matrix = table.matrix[:, is_unknown]
    for rounds_left in reversed(range(SPREADING_ROUNDS if is_unknown.any() else 1)):
        draft.fill_in_guesses(x)
        for rows in draft.mixed:
            if rows.whole is not None:
                owned[rows.first : rows.first + len(rows.level)] = finite(
                    rows.whole.guess(x) - rows.level.guess(x)
                )
        if rounds_left:
            shares = finite((table.levels(x)[: table.mixed] + owned) / (matrix != 0).sum(axis=1))
            x[is_unknown] -= finite(shares @ matrix / (matrix * matrix).sum(axis=0))
            x[:] = x.clip(draft.lower, draft.upper)
    return owned
