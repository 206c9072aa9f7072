"""The named arrays in MATLAB and NumPy files. Nothing is unpickled."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from upcvx.base.errors import InputError, UpcvxError, require
from upcvx.base.inputs import Array
from upcvx.io.files import check_size, reading

if TYPE_CHECKING:
    from scipy.sparse import sparray

Matrix: TypeAlias = "Array | sparray"

MAX_ARRAY_BYTES = 4_000_000_000
ARRAY_SUFFIXES = (".mat", ".npz", ".npy")


def load_arrays(path: Path) -> dict[str, Matrix]:
    """Each vector and matrix in a file, those in cells and structs under names such as ``X[0]``."""
    readers = {".mat": _read_mat, ".npz": _read_npz, ".npy": _read_npy}
    with reading(path):
        check_size(path.stat().st_size, MAX_ARRAY_BYTES)
        try:
            content = readers[path.suffix.lower()](path)
        except UpcvxError:
            raise
        except Exception as error:  # the readers raise many kinds on a damaged file
            advice = (
                " upcvx never unpickles; save each view under its own key." if "pickle" in str(error) else ""
            )
            raise InputError(f"{str(error).rstrip('.')}.{advice}") from None
    variables = {name: value for name, value in content.items() if not name.startswith(("__", "#"))}
    return {name: array for key, value in variables.items() for name, array in _flattened(key, value)}


def _read_npy(path: Path) -> Mapping[str, object]:
    return {path.stem: np.squeeze(np.load(path, allow_pickle=False))}


def _read_npz(path: Path) -> Mapping[str, object]:
    with zipfile.ZipFile(path) as archive:
        check_size(sum(entry.file_size for entry in archive.infolist()), MAX_ARRAY_BYTES)
    with np.load(path, allow_pickle=False) as arrays:
        return {name: np.squeeze(array) for name, array in arrays.items()}


def _read_mat(path: Path) -> Mapping[str, object]:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] < 2:
        return loadmat(path, simplify_cells=True, spmatrix=False)
    reader = require("pymatreader", "models")  # version 7.3 is HDF5
    return _sorted_by_name(reader.read_mat(str(path)))  # type: ignore[return-value]


def _sorted_by_name(value: object) -> object:
    """``value`` with its keys in order, X2 before X10. The reader's own order differs between processes."""
    if isinstance(value, dict):
        return {key: _sorted_by_name(value[key]) for key in sorted(value, key=_natural_order)}
    if isinstance(value, list):
        return [_sorted_by_name(entry) for entry in value]
    return value


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _flattened(name: str, value: object) -> Iterator[tuple[str, Matrix]]:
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
    elif getattr(value, "ndim", 0) in (1, 2):
        yield name, value
