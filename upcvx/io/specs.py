"""Spec files in TOML or JSON."""

import json
import tomllib
import unicodedata
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from upcvx.base.errors import InputError
from upcvx.base.inputs import distinct
from upcvx.io.files import PathLike, read_bytes, reading, to_text
from upcvx.io.spec_tables import SpecTables
from upcvx.io.tables import NumberTable
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.problem.spec import PARAMETERS, tidied_spec

INFINITIES = ("Infinity", "-Infinity")  # as JSON spells them


@dataclass(frozen=True, eq=False)
class Spec:
    """A spec's ``problem``, its rows of ``losses``, and the table ``files`` that it names, with ``notes``."""

    problem: WeightProblem
    losses: NumberTable
    files: list[PathLike]
    notes: list[str]


def load_spec(path: PathLike, paradigm: Paradigm | None = None) -> WeightProblem:
    """The problem in a ``.toml`` or ``.json`` file. A ``paradigm`` takes the place of the file's own.

    What `load_table` would put into its notes about a table that the spec names is a warning here.
    """
    spec = read_spec(path, paradigm)
    if len(spec.losses.values) > 1:
        raise InputError(f"{path} names {len(spec.losses.values):,} rows of losses, but a problem has one.")
    for note in spec.notes:
        warnings.warn(note, stacklevel=2)
    return spec.problem


def read_spec(
    path: PathLike, paradigm: Paradigm | None = None, *, losses: NumberTable | None = None, **settings: object
) -> Spec:
    """A spec, with any ``paradigm``, ``losses`` and other ``settings`` in place of its own."""
    with reading(path):
        content = _parse(to_text(read_bytes(path)), is_json=Path(path).suffix.lower() == ".json")
    replaced = set(settings)
    if paradigm is not None:
        replaced |= {"paradigm", *PARAMETERS}
        settings["paradigm"] = paradigm
    content = {key: value for key, value in tidied_spec(content).items() if key not in replaced} | settings
    tables = SpecTables(Path(path).parent, content)
    rows = tables.fill_losses(losses)
    tables.fill_parts()
    problem = WeightProblem.from_spec(content)
    names = None if problem.names is None else tuple(map(str, problem.names))
    keys = (names,) if names else ()
    return Spec(
        problem=problem,
        losses=replace(rows or NumberTable(problem.losses[None]), names=names, column_keys=keys),
        files=tables.files,
        notes=tables.notes,
    )


def _parse(text: str, *, is_json: bool) -> Any:
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
        return _tidied(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid {'JSON' if is_json else 'TOML'}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    distinct([key for key, _ in pairs])
    return dict(pairs)


def _tidied(value: Any) -> Any:
    """Text without padding and with each accent spelt one way, and infinities as numbers."""
    if isinstance(value, dict):
        return _without_repeats([(_tidy_text(key), _tidied(entry)) for key, entry in value.items()])
    if isinstance(value, list):
        return [_tidied(entry) for entry in value]
    if isinstance(value, str):
        return float(value) if value in INFINITIES else _tidy_text(value)
    return value


def _tidy_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())  # an escape such as \u0301 shows only after parsing
