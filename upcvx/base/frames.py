"""All that upcvx knows of data frames. Those of other libraries are opened as pandas's."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from upcvx.base.errors import InputError

Labels: TypeAlias = Sequence[Hashable]  # a tuple, or a pandas Index

NO_INDEX = "upcvx: no index"  # the name of the index of a frame that came without one
# Their objects need not wait for narwhals to load.
KNOWN_LIBRARIES = {"builtins", "cvxpy", "numpy", "pandas", "scipy", "torch", "upcvx", "xarray"}


def is_instance(value: object, module: str, *classes: str) -> bool:
    """``isinstance`` for a library that we do not want to import."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def is_pandas(values: object) -> bool:
    return is_instance(values, "pandas", "Series", "DataFrame")


def is_frame(values: object) -> bool:
    return is_instance(values, "pandas", "DataFrame")


def is_index(labels: object) -> bool:
    return is_instance(labels, "pandas", "Index")


def pandas_classes() -> tuple[type, ...]:
    """Series and DataFrame, if anyone can have made one."""
    pandas = sys.modules.get("pandas")
    return () if pandas is None else (pandas.Series, pandas.DataFrame)


@cache
def _is_foreign(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in KNOWN_LIBRARIES


def opened(values: Any) -> Any:
    """Any library's frame as pandas's, and a column without an index as an array. The rest is unchanged."""
    if not _is_foreign(type(values)):  # type: ignore[arg-type]
        return values
    if is_instance(values, "dask.dataframe", "Series", "DataFrame", "Index"):  # narwhals has no lazy Series
        return values.compute()
    if is_instance(values, "pyarrow", "Table", "RecordBatch") and values.schema.pandas_metadata:
        return values.to_pandas()  # which turns a column back into the index that it was
    if is_instance(values, "pyarrow", "Array", "RecordBatch"):  # narwhals knows only their chunked kinds
        pyarrow = sys.modules["pyarrow"]
        values = pyarrow.table(values) if hasattr(values, "schema") else pyarrow.chunked_array([values])
    import narwhals as nw

    try:
        table = nw.from_native(values, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"The columns of a table need distinct names. {error}") from None
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    if not isinstance(table, nw.DataFrame | nw.Series):
        return values
    if nw.maybe_get_index(table) is not None:
        return table.to_pandas()
    if isinstance(table, nw.Series):
        return table.to_numpy()
    import pandas as pd

    columns = {column.name: column.to_numpy() for column in table.iter_columns()}
    return pd.DataFrame(columns, pd.RangeIndex(len(table), name=NO_INDEX), copy=False)


def bare(values: Any) -> Any:
    """The array of any library's frame or column, and anything else unchanged."""
    values = opened(values)
    return values.to_numpy() if is_pandas(values) else values


def without_na(entries: NDArray[np.object_]) -> NDArray[np.object_]:
    """With NaN in place of pandas's own marks for a missing entry."""
    pandas = sys.modules.get("pandas")
    return entries if pandas is None else np.where(pandas.isna(entries), np.nan, entries)


def own_axes(values: Any) -> tuple[Labels | None, ...]:
    """The labels along each axis of a pandas object."""
    return tuple(None if axis.name == NO_INDEX else axis for axis in values.axes)


def square_labels(rows: Labels | None, columns: Labels | None) -> tuple[Labels | None, Labels | None]:
    """Those of a square matrix, of which an axis with none of its own is in the order of the other."""
    if rows is None or columns is None:
        return (columns, columns) if rows is None else (rows, rows)
    is_made_up = [is_instance(labels, "pandas", "RangeIndex") for labels in (rows, columns)]
    if not any(is_made_up) or set(rows) == set(columns):
        return rows, columns
    return (columns, columns) if is_made_up[0] else (rows, rows)


def in_levels_of(ours: Any, labels: Any) -> Any:
    """``labels``; if they have the named levels of our MultiIndex in another order, with those in ours."""
    if not all(is_instance(index, "pandas", "MultiIndex") for index in (ours, labels)):
        return labels
    names = list(ours.names)
    are_named_alike = set(labels.names) == set(names) and labels.nlevels == len(set(names) - {None})
    return labels.reorder_levels(names) if are_named_alike and list(labels.names) != names else labels


def index_of(labels: Labels | None) -> Any:
    """``labels`` as a pandas Index, in which a tuple is one label."""
    import pandas as pd

    return labels if labels is None or is_index(labels) else pd.Index(labels, tupleize_cols=False)


def pandas_of(values: NDArray[Any], *labels: Labels | None, name: Hashable = None) -> Any:
    """A copy of a vector as a Series, or of a matrix as a frame."""
    import pandas as pd

    indexes = map(index_of, labels)
    if values.ndim == 1:
        return pd.Series(values, *indexes, name=name, copy=True)
    return pd.DataFrame(values, *indexes, copy=True)


def stacked(values: NDArray[Any], rows: Labels | None, columns: Labels | None, name: Hashable) -> Any:
    """A matrix as a Series, indexed by row and column."""
    frame = pandas_of(values, rows, columns)
    index = sys.modules["pandas"].MultiIndex.from_product([axis.to_flat_index() for axis in frame.axes])
    return pandas_of(values.ravel(), index, name=name)


def taken(values: Any, positions: Any, axis: int = 0) -> Any:
    """Some rows, columns or labels. A frame, an Index, a tuple or a sparse matrix stays one."""
    values = opened(values)
    if isinstance(values, tuple):
        return tuple(values[position] for position in positions)
    if is_pandas(values):
        return values.take(positions, axis=axis)
    array = values if hasattr(values, "shape") else np.asarray(values)
    return array[positions] if axis == 0 else array[:, positions]


def end_to_end(pieces: Sequence[Any]) -> Labels:
    """Several lists of labels as one, of the kind of the first."""
    if is_index(pieces[0]):
        return pieces[0].append([index_of(piece) for piece in pieces[1:]])
    return tuple(label for piece in pieces for label in piece)


def missing(values: Any) -> NDArray[np.bool_]:
    """Which entries of a vector are None, NaN, null, masked or blank text."""
    import pandas as pd

    values = opened(values)
    column = pd.Series(values.tolist() if np.ma.isMaskedArray(values) else values)
    is_missing = column.isna().to_numpy()
    if column.dtype.kind != "O":
        return is_missing
    return is_missing | np.array([isinstance(entry, str) and not entry.strip() for entry in column], bool)


def column_of(frame: Any) -> Any:
    """One entry for each row: that of the only column, or else a tuple, which is missing if any part is."""
    if frame.shape[1] == 1:
        return frame.iloc[:, 0]
    tuples = np.fromiter(frame.itertuples(index=False, name=None), dtype=object)
    return pandas_of(tuples, frame.index, name=_Levels(frame.columns)).where(frame.notna().all(axis=1))


class _Levels(tuple[Hashable, ...]):
    """The name of a Series of tuples: the columns that they came from."""


def rows_of(frame: Any) -> Iterator[Any]:
    return (row for _, row in frame.iterrows())


def panels(values: Any) -> tuple[Iterator[Any], Labels] | None:
    """The tables and their labels, if ``values`` holds one under another as ``rolling().cov()`` does."""
    if not is_frame(values) or values.index.nlevels <= values.columns.nlevels:
        return None
    groups = values.groupby(level=0, sort=False, observed=True)
    return (table.droplevel(0) for _, table in groups), values.index.unique(level=0)


def factorized(values: Any) -> tuple[NDArray[np.intp], Labels] | None:
    """For a column of pandas, each entry's place among the sorted distinct ones, or -1; and those."""
    if not is_instance(values, "pandas", "Series", "Index", "Categorical"):
        return None
    pandas = sys.modules["pandas"]
    codes, found = pandas.factorize(values, sort=True)
    if isinstance(getattr(values, "name", None), _Levels) and len(found):
        return codes, pandas.MultiIndex.from_tuples(found, names=values.name)
    return codes, tuple(found.tolist())


def declared_categories(values: Any) -> Labels:
    """All that a categorical column may hold; none for any other."""
    return getattr(getattr(values, "dtype", None), "categories", ())
