"""The named arrays in MATLAB and NumPy files. Nothing is unpickled."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from upcvx.base.errors import require
from upcvx.base.inputs import Array
from upcvx.io.files import check_size, check_unzipped_size, parsing, reading

if TYPE_CHECKING:
    from scipy.sparse import sparray

Matrix: TypeAlias = "Array | sparray"

MAX_ARRAY_BYTES = 4_000_000_000
ARRAY_SUFFIXES = (".mat", ".npz", ".npy")


def load_arrays(path: Path) -> dict[str, Matrix]:
    """Each vector and matrix in a file, those in cells and structs under names such as ``X[0]``."""
    with reading(path), parsing(f"{path.suffix} file"):
        check_size(path.stat().st_size, MAX_ARRAY_BYTES)
        return _read_mat(path) if path.suffix.lower() == ".mat" else _read_numpy(path)


def _read_numpy(path: Path) -> dict[str, Matrix]:
    check_unzipped_size(path, MAX_ARRAY_BYTES)
    with open(path, "rb") as file:
        content = np.load(file, allow_pickle=False)
        arrays = {path.stem: content} if isinstance(content, np.ndarray) else content
        return _variables({name: np.squeeze(array) for name, array in arrays.items()})


def _read_mat(path: Path) -> dict[str, Matrix]:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] < 2:
        return _variables(loadmat(path, simplify_cells=True, spmatrix=False))
    # Version 7.3 is HDF5, whose reader has an order that differs between processes.
    arrays = _variables(require("pymatreader", "models").read_mat(str(path)))
    return {name: arrays[name] for name in sorted(arrays, key=_natural_order)}


def _variables(content: Mapping[str, object]) -> dict[str, Matrix]:
    names = [name for name in content if not name.startswith(("__", "#"))]
    return dict(pair for name in names for pair in _flattened(name, content[name]))


def _natural_order(name: str) -> list[str | int]:
    """X2 comes before X10."""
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
