"""Spec files in TOML or JSON."""

import json
import tomllib
from pathlib import Path
from typing import Any

from upcvx.base.errors import InputError
from upcvx.base.inputs import distinct
from upcvx.io.files import PathLike, read_text
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.problem.spec import PARAMETERS


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    distinct([key for key, _ in pairs])
    return dict(pairs)


def _tidied(value: Any) -> Any:
    """Text without padding, and with infinities, which JSON cannot spell, as numbers."""
    if isinstance(value, dict):
        return _without_repeats([(key.strip(), _tidied(entry)) for key, entry in value.items()])
    if isinstance(value, list):
        return [_tidied(entry) for entry in value]
    if isinstance(value, str):
        return float(value) if value in ("Infinity", "-Infinity") else value.strip()
    return value


def load_spec(path: PathLike, paradigm: Paradigm | None = None) -> WeightProblem:
    """The problem in a ``.toml`` or ``.json`` file. A ``paradigm`` takes the place of the file's own."""
    text, is_json = read_text(path), Path(path).suffix.lower() == ".json"
    try:
        spec = _tidied(
            json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    if paradigm is not None and isinstance(spec, dict):
        spec = {
            key: value for key, value in spec.items() if key.casefold() not in ("paradigm", *PARAMETERS)
        } | {"paradigm": paradigm}
    return WeightProblem.from_spec(spec)
