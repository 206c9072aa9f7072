"""Problems from declarative specs, such as TOML and JSON files hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from upcvx.base.containers import axes_of, depth
from upcvx.base.errors import InputError, unknown
from upcvx.base.labels import is_integer
from upcvx.base.results import FORMAT_VERSION
from upcvx.paradigms import BUILT_IN, PARAMETERS, Paradigm


@dataclass(frozen=True)
class Step:
    """A method of the builder, with the arguments that a spec must give it and those that it may."""

    method: str
    required: tuple[str, ...]
    optional: tuple[str, ...]


LIMITS = ("at_most", "at_least", "exactly", "name")
STEPS = {
    "bounds": Step("bounds", (), ("lower", "upper")),
    "groups": Step("group", ("items",), LIMITS),
    "linear": Step("linear", ("A",), LIMITS),
    "group_by": Step("group_by", ("categories",), LIMITS),
    "least_squares": Step("least_squares", ("X", "y"), ("strength", "name")),
    "quadratic": Step("quadratic", ("Q",), ("strength", "name")),
    "turnover": Step("turnover", ("previous",), ("cost", "at_most", "name")),
    "divergence": Step("divergence", ("at_most",), ("kind", "base", "name")),
    "effective_size": Step("effective_size", ("at_least",), ("name",)),
}
KEYS = ("losses", "names", "paradigm", "domain", "total", "prior", *STEPS, "format_version", *PARAMETERS)
CHOICES = ("domain", "kind")  # their values are our words and not the user's, so letter case is ignored
MATRICES = ("X", "Q")  # their columns name the items of a spec that has neither losses nor names


def _table(value: Any, where: str, keys: Sequence[str], required: Sequence[str] = ()) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{where} must be a table with keys from {', '.join(keys)}; got {value!r:.80}.")
    table = {}
    for key, entry in value.items():
        known = [name for name in keys if name.casefold() == str(key).strip().casefold()]
        if not known:
            raise unknown(f"key in {where}:", key, keys)
        if known[0] in table:
            raise InputError(f"{where} has the key {known[0]!r} twice.")
        is_word = known[0] in CHOICES and isinstance(entry, str)
        table[known[0]] = entry.strip().casefold() if is_word else entry
    for key in required:
        if key not in table:
            raise InputError(f"{where} needs the key {key!r}.")
    return table


def paradigm_from(spec: Any) -> Paradigm:
    """A paradigm from its name, its parameters, or both: ``{"name": "Unified", "lam": 1, "q": 2}``."""
    if isinstance(spec, Paradigm):
        return spec
    given = _table({"name": spec} if isinstance(spec, str) else spec, "paradigm", ("name", *PARAMETERS))
    name = given.pop("name", None)
    candidates = list(BUILT_IN)
    if name is not None:
        spelling = "".join(filter(str.isalpha, str(name))).casefold()
        candidates = [kind for kind in BUILT_IN if kind.__name__.casefold() == spelling]
        if not candidates:
            raise unknown("paradigm", name, [kind.__name__ for kind in BUILT_IN])
    for kind in candidates:
        if (given or name) and set(given) <= set(kind().parameters):
            return kind(**given)
    raise InputError(
        f"The parameters {', '.join(given) or '(none)'} describe no {name or 'paradigm'}. "
        "Give lam and q, or gamma, or p, or k (with q), or temperature, or strength."
    )


def tidied_spec(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with the keys checked and spelt as ours, and with a list of tables for each step."""
    spec = _table(mapping, "the spec", KEYS)
    for key, step in STEPS.items():
        given = spec.get(key, [])
        entries = given if isinstance(given, list | tuple) else [given]
        spec[key] = [_table(entry, key, step.required + step.optional, step.required) for entry in entries]
    return spec


def read_spec(mapping: Mapping[str, Any]) -> tuple[dict[str, Any], list[tuple[str, dict[str, Any]]]]:
    """The arguments of `WeightProblem`, and the methods to call on it in turn, with theirs."""
    spec = tidied_spec(mapping)
    if spec.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"The spec has format_version {spec['format_version']!r}; this upcvx reads {FORMAT_VERSION}."
        )
    spec["group_by"] = list(map(_by_category, spec["group_by"]))
    calls = [(step.method, entry) for key, step in STEPS.items() for entry in spec[key]]
    arguments = {key: spec[key] for key in ("losses", "names", "domain", "total") if key in spec}
    if "losses" not in spec and "names" not in spec:
        arguments["names"] = _columns([given for _, given in calls])
    elif not (depth(spec.get("names", [])) == 1 or ("losses" not in spec and is_integer(spec["names"]))):
        raise InputError(f"names must be a list, got {spec['names']!r}.")
    for group in spec["groups"]:
        _check_positions(group["items"], spec.get("names", ()))
    if "prior" in spec:
        calls.append(("prior", {"weights": spec["prior"]}))
    return arguments | {"paradigm": _paradigm(spec)}, calls


def _check_positions(members: Any, names: Any) -> None:
    """A file's names are text, so the number 2 is a position, though the user may mean the item "2"."""
    numbers = [str(member) for member in members if is_integer(member)] if isinstance(members, list) else []
    if numbers and isinstance(names, list | tuple) and (both := set(numbers).intersection(names)):
        number = min(both)
        raise InputError(f'{number} in a group could be a name or a position. Write the name: "{number}".')


def _by_category(given: dict[str, Any]) -> dict[str, Any]:
    """The keys of a file's tables are text, even where its categories are numbers."""
    categories = given["categories"]
    if not isinstance(categories, list | Mapping):
        return given
    values = categories.values() if isinstance(categories, Mapping) else categories
    spelt = {str(category): category for category in values if isinstance(category, int | float)}
    tables = {
        side: limits for side, limits in given.items() if side in LIMITS and isinstance(limits, Mapping)
    }
    return given | {
        side: {spelt.get(key, key): limit for key, limit in limits.items()} for side, limits in tables.items()
    }


def _paradigm(spec: Mapping[str, Any]) -> Paradigm | None:
    parameters = {key: spec[key] for key in PARAMETERS if key in spec}
    named = spec.get("paradigm")
    if named is None and not parameters:
        return None
    if isinstance(named, str):
        return paradigm_from({"name": named, **parameters})
    if parameters and named:
        raise InputError(f"Give {', '.join(parameters)} inside paradigm or beside it, not both.")
    return paradigm_from(parameters or named)


def _columns(calls: Sequence[Mapping[str, Any]]) -> Any:
    """The names or the number of the columns of the first matrix."""
    for matrix in (given[key] for given in calls for key in MATRICES if depth(given.get(key)) == 2):
        labels = axes_of(matrix)[-1]
        if labels is not None:
            return labels
        return matrix.shape[1] if hasattr(matrix, "shape") else len(matrix[0])
    raise InputError("the spec needs the key 'losses', or else 'names' for items that have no losses.")
