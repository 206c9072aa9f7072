"""Multi-view data sets from MATLAB, NumPy and CSV files."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike as OsPath
from pathlib import Path
from typing import Any

import numpy as np

from upcvx.base.errors import InputError, unknown
from upcvx.base.inputs import Array, choice, is_instance
from upcvx.io.cells import separator_of, split
from upcvx.io.files import PathLike, existing, read_text
from upcvx.io.tables import load_table

MAX_BYTES = 4_000_000_000
LABEL_NAMES = re.compile(
    r"(y|gt|gnd|truth|ground_?truth|(true_?|class_?)?labels?|class(es|id)?|targets?|y_?true)(\[\d+\])?",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Views:
    """``views`` are samples-by-features matrices with ``names``; ``labels`` may be None."""

    views: list[Any]
    labels: Array | None
    names: list[str]


def load_views(
    path: PathLike | Sequence[PathLike],
    *,
    views: Sequence[str] | None = None,
    labels: PathLike | None = None,
    samples: str | None = None,
) -> Views:
    """Read a ``.mat`` (any version) or ``.npz`` file, or one CSV file per view. Nothing is unpickled.

    Args:
        path: The file, or the CSV files.
        views: The keys that hold views, or cells of views. The default is every matrix.
        labels: The key of the labels, or a CSV file with one column of them.
        samples: "rows" or "columns". The default is whichever the shapes allow.
    """
    paths = [Path(path)] if isinstance(path, str | OsPath) else [Path(entry) for entry in path]
    arrays = {}
    for source in paths:
        for name, array in _read(source):
            arrays[name if name not in arrays else f"{source}:{name}"] = array
    found = (
        ", ".join(f"{name} {'x'.join(map(str, array.shape))}" for name, array in list(arrays.items())[:24])
        or "nothing"
    )
    try:
        from_file = labels is not None and Path(labels).suffix != "" and str(labels) not in arrays
        classes, label_keys = (
            (_label_file(Path(str(labels))), []) if from_file else _find_labels(arrays, labels)
        )
        chosen = _find_views({name: array for name, array in arrays.items() if name not in label_keys}, views)
        matrices = _oriented(
            list(chosen.values()), classes, samples or ("rows" if _is_text(paths[0]) else None)
        )
    except InputError as error:
        raise InputError(f"{error} Found in {', '.join(map(str, paths))}: {found}.") from None
    return Views(matrices, classes, list(chosen))


def _is_text(path: Path) -> bool:
    return path.suffix.lower() not in (".mat", ".npz")


def _read(path: Path) -> Iterator[tuple[str, Any]]:
    if _is_text(path):
        yield path.stem, _label_file(path) if LABEL_NAMES.fullmatch(path.stem) else load_table(path).values
        return
    existing(path, MAX_BYTES)
    try:
        content = _read_npz(path) if path.suffix.lower() == ".npz" else _read_mat(path)
    except InputError:
        raise
    except Exception as error:  # the readers raise many kinds on a damaged file
        raise InputError(f"Cannot read {path}: {error}") from None
    for name, value in content.items():
        if not name.startswith(("__", "#")):
            yield from _flattened(name, value)


def _read_npz(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_BYTES:
            raise InputError(
                f"{path} unpacks to {size / 1e6:,.0f} MB; the limit is {MAX_BYTES / 1e6:,.0f} MB."
            )
    with np.load(path, allow_pickle=False) as arrays:
        try:
            return {name: np.squeeze(array) for name, array in arrays.items()}
        except ValueError as error:
            raise InputError(
                f"Cannot read {path} ({error}). upcvx never unpickles; save each view under its own key."
            ) from None


def _read_mat(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] < 2:
        return loadmat(path, simplify_cells=True, spmatrix=False)
    from pymatreader import read_mat  # version 7.3 is HDF5

    return read_mat(str(path))


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays inside cells and structs. A cell of strings is one array."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, dict):
        for key, entry in value.items():
            yield from _flattened(f"{name}.{key}", entry)
    elif isinstance(value, list) and all(np.isscalar(entry) for entry in value):
        yield name, np.array(value)
    elif isinstance(value, list):
        for index, entry in enumerate(value):
            yield from _flattened(f"{name}[{index}]", entry)
    elif np.ndim(value) in (1, 2):
        yield name, value


def _under(key: str, arrays: dict[str, Any]) -> list[str]:
    names = [name for name in arrays if name == key or name.startswith((f"{key}[", f"{key}."))]
    if not names:
        raise unknown("key", key, arrays)
    return names


def _label_file(path: Path) -> Array:
    """The last column. Its first cell is a header if it has a usual name or is the only text."""
    text = read_text(path)
    separator = separator_of(text)
    rows = [row.cells for row in split(text, "," if separator == " " else separator)]
    cells = rows[0] if len(rows) == 1 else [row[-1] for row in rows]
    numeric = all(re.fullmatch(r"-?\d+(\.0*)?(e\+\d+)?", cell) for cell in cells[1:])
    if cells and (
        LABEL_NAMES.fullmatch(cells[0])
        or cells[0] in ("x", "cluster")
        or not rows[0][0]
        or (numeric and cells[0][0].isalpha())
    ):
        cells = cells[1:]
    return np.array(cells, dtype=float).astype(int) if numeric and cells else np.array(cells)


def _find_labels(arrays: dict[str, Any], key: Any) -> tuple[Array | None, list[str]]:
    keys = (
        _under(str(key), arrays)
        if key
        else [name for name in arrays if LABEL_NAMES.fullmatch(name.split(".")[-1])]
    )
    as_labels = {name: classes for name in keys if (classes := _as_labels(arrays[name])) is not None}
    if key and not as_labels:
        raise InputError(f"{key} does not hold one label per sample.")
    candidates = list(as_labels.values())
    if any(not np.array_equal(candidates[0], other) for other in candidates[1:]):
        raise InputError(
            f"The labels could be any of {', '.join(list(as_labels)[:6])}. Choose one with labels= "
            "(--labels)."
        )
    return (candidates[0] if candidates else None), list(as_labels)


def _as_labels(array: Any) -> Array | None:
    """A vector of classes, from a vector or a one-hot matrix."""
    if is_instance(array, "scipy.sparse", "sparray", "spmatrix"):
        array = array.toarray() if min(array.shape) <= 1000 else np.zeros((2, 2))
    array = np.squeeze(array)
    if array.ndim == 1:
        return array.astype(int) if array.dtype.kind in "fub" and (array == array.round()).all() else array
    for axis in (1, 0) if array.ndim == 2 and np.isin(array, (-1, 0, 1)).all() else ():
        if ((array == 1).sum(axis=axis) == 1).all():
            return array.argmax(axis=axis)
    return None


def _find_views(arrays: dict[str, Any], keys: Sequence[str] | None) -> dict[str, Any]:
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}
    if keys:
        names = [name for key in ([keys] if isinstance(keys, str) else keys) for name in _under(key, numeric)]
    else:
        names = [name for name, array in numeric.items() if array.ndim == 2]
        cells = list(dict.fromkeys(name.split("[")[0] for name in names if "[" in name))
        if len(cells) > 1:
            raise InputError(f"The views could be in {' or '.join(cells)}. Choose with views= (--view).")
        names = _under(cells[0], numeric) if cells else names  # a cell of views stands alone
    if not names:
        raise InputError("There is no matrix to use as a view.")
    return {name: numeric[name] for name in names}


def _oriented(matrices: list[Any], labels: Array | None, samples: str | None) -> list[Any]:
    """The matrices with their samples in rows."""
    if samples is not None:
        flip = choice(samples, "value of samples", ("rows", "columns")) == "columns"
        counts = {matrix.shape[-1 if flip else 0] for matrix in matrices} | (
            set() if labels is None else {len(labels)}
        )
        if len(counts) > 1:
            raise InputError(
                f"With samples in {samples}, the views and labels differ in length: {sorted(counts)}."
            )
    else:
        counts = set.intersection(*(set(matrix.shape) for matrix in matrices))
        counts &= counts if labels is None else {len(labels)}
        if not counts:
            raise InputError(
                "The views and labels share no number of samples. Choose with views= (--view) and "
                "labels= (--labels)."
            )
        if len(counts) > 1:
            raise InputError("Samples could be in rows or in columns. Say which with samples= (--samples).")
        # A square view follows the others.
        sides = {
            matrix.shape[0] not in counts
            for matrix in matrices
            if matrix.ndim == 2 and len(set(matrix.shape)) == 2
        }
        flip = sides == {True}
    (n,) = counts
    return [
        m.reshape(n, 1) if m.ndim == 1 else m.T if m.shape[1] == n and (flip or m.shape[0] != n) else m
        for m in matrices
    ]
