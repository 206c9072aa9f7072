"""Multi-view data sets from MATLAB, NumPy and CSV files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from upcvx.base.containers import listed
from upcvx.base.errors import InputError, unknown
from upcvx.base.inputs import Array, choice
from upcvx.io.arrays import ARRAY_SUFFIXES, Matrix, load_arrays
from upcvx.io.cells import Labels
from upcvx.io.classes import CLASS_NAME, as_classes, is_class_file, load_classes
from upcvx.io.files import PathLike
from upcvx.io.matching import BY_POSITION, aligned
from upcvx.io.sheets import Layout
from upcvx.io.tables import NumberTable, load_table

MAX_LISTED_ARRAYS = 24  # in a message
IN_CELL = re.compile(r"(.*?)\[\d+\]")


@dataclass(frozen=True, eq=False)
class Views:
    """A multi-view data set.

    Attributes:
        views: Matrices of samples by features.
        labels: The true class of each sample, if the files give it.
        names: The names of the views.
        notes: What was skipped, and each reading that was open to doubt.
        sample_names: The names of the samples, if a table gives them.
    """

    views: list[Matrix]
    labels: Array | None
    names: list[str]
    notes: tuple[str, ...] = ()
    sample_names: Labels | None = None


def load_views(
    path: PathLike | Sequence[PathLike],
    *,
    views: Sequence[str] | None = None,
    labels: PathLike | None = None,
    samples: str | None = None,
    by_position: bool = False,
    **layout: Unpack[Layout],
) -> Views:
    """Read a ``.mat`` (any version) or ``.npz`` file, or a table for each view.

    Args:
        path: The file or files. Nothing is unpickled.
        views: The keys that hold views, or cells of views. The default is every matrix.
        labels: The key of the labels, or a file with one column of them.
        samples: "rows" or "columns". The default is rows in CSV files, and else whichever the shapes allow.
        by_position: Whether to ignore the labels by which the samples of CSV files are paired.
        **layout: As in `load_table`, for each CSV view.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(entry) for entry in path]
    if not paths:
        raise InputError("Give one or more files.")
    if samples is not None:
        choice(samples, "value of samples", ("rows", "columns"))
    key = None if labels is None else str(labels)
    arrays, tables = _read(paths, key, samples, layout)
    if samples is None and any(table.values.ndim == 2 for table in tables.values()):
        samples = "rows"
    known: list[Labels] = []
    sample_names = None
    for name, table in tables.items():
        if known and not by_position:
            table = aligned(table, known, "sample", name, BY_POSITION)
        known += [labels for labels in table.row_keys if labels not in known]
        sample_names = sample_names or table.labels
        arrays[name] = table.values.T if samples == "columns" else table.values
    notes = [f"{name}: {note}" for name, table in tables.items() for note in table.notes]
    try:
        classes, class_keys = _find_classes(arrays, key)
        others = {name: array for name, array in arrays.items() if name not in class_keys}
        names = _find_views(others, views)
        oriented = _oriented([arrays[name] for name in names], classes, samples)
    except InputError as error:
        shapes = [f"{name} {'x'.join(map(str, array.shape))}" for name, array in arrays.items()]
        found = ", ".join(shapes[:MAX_LISTED_ARRAYS]) or "nothing"
        raise InputError(f"{error} Found in {', '.join(map(str, paths))}: {found}.") from None
    if not views and (unused := [name for name in others if name not in names]):
        notes.append(f"did not take {listed(unused)} as views")
    return Views(views=oriented, labels=classes, names=names, notes=tuple(notes), sample_names=sample_names)


def _read(
    paths: list[Path], key: str | None, samples: str | None, layout: Layout
) -> tuple[dict[str, Matrix], dict[str, NumberTable]]:
    """The arrays of the binary files, and the tables of the others with their samples in rows.

    ``key`` names the classes: an array, one of ``paths``, or a further file.
    """
    arrays: dict[str, Matrix] = {}
    tables: dict[str, NumberTable] = {}
    class_files: dict[str, Path] = {}

    def unique(name: str, path: Path) -> str:
        return f"{path}:{name}" if name in arrays or name in tables or name in class_files else name

    for path in paths:
        if key is not None and path == Path(key):
            continue
        if path.suffix.lower() in ARRAY_SUFFIXES:
            arrays |= {unique(name, path): array for name, array in load_arrays(path).items()}
        elif path.stem == key or is_class_file(path):
            class_files[unique(path.stem, path)] = path
        else:
            table = load_table(path, **layout)
            tables[unique(path.stem, path)] = table.transposed() if samples == "columns" else table
    if key is not None and Path(key).suffix and not _named(key, arrays):
        if Path(key).suffix.lower() in ARRAY_SUFFIXES:
            arrays |= {f"{key}.{name}": array for name, array in load_arrays(Path(key)).items()}
        else:
            class_files[key] = Path(key)
    count = next((len(table.values) for table in tables.values()), 0)
    return arrays, tables | {name: load_classes(path, count) for name, path in class_files.items()}


def _named(key: str, arrays: dict[str, Matrix]) -> list[str]:
    """The array ``key``, or those in the cell or struct ``key``."""
    return [name for name in arrays if name == key or name.startswith((f"{key}[", f"{key}."))]


def _under(key: str, arrays: dict[str, Matrix]) -> list[str]:
    names = _named(key, arrays)
    if not names:
        raise unknown("key", key, arrays)
    return names


def _find_classes(arrays: dict[str, Matrix], key: str | None) -> tuple[Array | None, list[str]]:
    """The true classes, and the keys that hold them."""
    usual = [name for name in arrays if CLASS_NAME.fullmatch(name.split(".")[-1])]
    keys = _under(key, arrays) if key else usual
    found = {name: classes for name in keys if (classes := as_classes(arrays[name])) is not None}
    if not found:
        if key:
            raise InputError(f"{key} does not hold one label per sample.")
        return None, []
    first, *others = found.values()
    if first.dtype.kind == "f" and np.isnan(first).any():
        raise InputError(f"Some labels in {listed(found)} are missing.")
    if not all(np.array_equal(first, other) for other in others):
        raise InputError(f"The labels could be any of {listed(found)}. Choose one with labels= (--labels).")
    return first, list(found)


def _find_views(arrays: dict[str, Matrix], keys: Sequence[str] | None) -> list[str]:
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}
    if keys:
        return [name for key in ([keys] if isinstance(keys, str) else keys) for name in _under(key, numeric)]
    names = [name for name, array in numeric.items() if array.ndim == 2]
    if not names:
        raise InputError("There is no matrix to use as a view.")
    cells = list(dict.fromkeys(cell.group(1) for name in names if (cell := IN_CELL.match(name))))
    if len(cells) > 1:
        raise InputError(f"The views could be in {' or '.join(cells)}. Choose with views= (--view).")
    return _under(cells[0], numeric) if cells else names  # a cell of views stands alone


def _oriented(matrices: list[Matrix], classes: Array | None, samples: str | None) -> list[Matrix]:
    """The matrices with their samples in rows."""
    axes = {None: slice(None), "rows": slice(1), "columns": slice(-1, None)}[samples]
    sizes = set.intersection(*(set(matrix.shape[axes]) for matrix in matrices))
    if classes is not None:
        sizes &= {len(classes)}
    if not sizes:
        raise InputError(
            "The views and labels share no number of samples. Choose with views= (--view), labels= "
            "(--labels) and samples= (--samples)."
        )
    if len(sizes) > 1:
        raise InputError("Samples could be in rows or in columns. Say which with samples= (--samples).")
    (count,) = sizes
    lengths = {matrix.shape[0] for matrix in matrices if len(set(matrix.shape)) == 2}
    in_columns = samples == "columns" if samples else bool(lengths) and count not in lengths  # for squares
    turned = [matrix.T if in_columns or matrix.shape[0] != count else matrix for matrix in matrices]
    return [matrix[:, None] if matrix.ndim == 1 else matrix for matrix in turned]
