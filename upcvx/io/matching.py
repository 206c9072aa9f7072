"""Pairing the rows or columns of two files by their labels."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from upcvx.base.containers import listed
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis
from upcvx.io.cells import Labels, counts, has_repeats
from upcvx.io.files import PathLike, read_bytes, reading
from upcvx.io.lines import AmbiguousLayoutError
from upcvx.io.saving import as_cell
from upcvx.io.sheets import Layout, parse_sheet
from upcvx.io.tables import NumberTable, as_problems, to_table

BY_POSITION = " To ignore the labels, pass --by-position."


def respelt(labels: Labels, known: Labels) -> Labels:
    """``labels``, each spelt as in ``known`` if it differs only by case or by how we would save it."""
    if (exact := set(known)).issuperset(labels):
        return labels
    by_key = {as_cell(name).casefold(): name for name in known}
    return tuple(name if name in exact else by_key.get(as_cell(name).casefold(), name) for name in labels)


def order_of(
    ours: Sequence[Labels], theirs: Sequence[Labels], kind: str, name: str, *, partial: bool = False
) -> Array | None:
    """Where each of our things stands in the file ``name``, as `Axis.order` says; None pairs by position.

    Labels that only count, as V1, V2 and 0, 1 do, stand for positions unless the other file shares them.
    """
    if len(ours) == 1 and ours[0] in theirs[:1]:
        return None
    for mine, other in product(sorted(ours, key=has_repeats), theirs):
        if len(mine) == len(other) and counts(mine) and counts(other):
            continue
        spelt = respelt(other, mine)
        if not set(mine).isdisjoint(spelt):
            return Axis(kind, len(mine), mine).order(spelt, name, partial=partial)
    for labels in filter(_identifies, theirs):
        if any(map(_identifies, ours)):
            raise InputError(f"{name} has the {kind}s {listed(labels)}, not {listed(ours[0])}.")
        if counts(sorted(labels, key=lambda label: (len(label), label))):
            raise InputError(f"{name} has its {kind}s in the order {listed(labels)}, with none to match.")
    return None


def _identifies(labels: Labels) -> bool:
    return not counts(labels) and not has_repeats(labels)


def aligned(
    table: NumberTable, ours: Sequence[Labels], kind: str, name: str, advice: str = ""
) -> NumberTable:
    """``table`` with its rows in the order of our labels for them."""
    try:
        order = order_of(ours, table.row_keys, kind, name)
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
    return table if order is None else table.take(order)


def load_weights(path: PathLike, losses: NumberTable, *, by_position: bool = False) -> NumberTable:
    """Read one weight for each of ``losses``, and put the rows and columns in their order."""
    with reading(path):
        weights = _shaped(read_bytes(path), *losses.values.shape)
    if by_position:
        return weights
    if len(losses.values) > 1:
        weights = aligned(weights, losses.row_keys, "row", str(path), BY_POSITION)
    return aligned(weights.transposed(), losses.column_keys, "item", str(path), BY_POSITION).transposed()


def _shaped(content: bytes, rows: int, items: int) -> NumberTable:
    """The table in ``content``. Where its layout is ambiguous, its known shape settles it."""
    heading = "weight" if rows == 1 else None
    with suppress(AmbiguousLayoutError):
        return as_problems(to_table(parse_sheet(content, {}), {}, heading))
    both = (False, True)
    for header, index, decimal, totals in product(both, both, ("point", "comma"), both):
        layout = Layout(header=header, index=index, decimal=decimal, totals=totals)
        with suppress(InputError):
            table = as_problems(to_table(parse_sheet(content, layout), layout, heading))
            if table.values.shape == (rows, items):
                return table
    raise InputError(f"it does not hold {rows:,} rows of {items:,} numbers, as the losses do.")
