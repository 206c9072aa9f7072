"""Problems from declarative specs, such as TOML and JSON files hold."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from upcvx import paradigms
from upcvx.base.errors import InputError, unknown
from upcvx.base.results import FORMAT_VERSION
from upcvx.paradigms import Paradigm

if TYPE_CHECKING:
    from upcvx.problem.builder import WeightProblem

# Without a name, the first paradigm here that has all the given parameters is meant.
PARADIGMS: tuple[Any, ...] = (
    paradigms.Unified,
    paradigms.ExponentialDecay,
    paradigms.RootLoss,
    paradigms.KSparse,
    paradigms.Entropy,
    paradigms.LogBarrier,
    paradigms.NormRegularization,
    paradigms.LogLoss,
)
PARAMETERS = ("lam", "q", "gamma", "p", "k", "temperature", "strength")
LIMITS = ("at_most", "at_least", "exactly", "name")
KEYS = (
    "losses",
    "names",
    "paradigm",
    "domain",
    "bounds",
    "groups",
    "linear",
    "prior",
    "format_version",
    *PARAMETERS,
)


def _table(value: Any, where: str, keys: Sequence[str], required: str | None = None) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{where} must be a table with keys from {', '.join(keys)}; got {value!r}.")
    table = {}
    for key, entry in value.items():
        known = [name for name in keys if name.casefold() == str(key).strip().casefold()]
        if not known:
            raise unknown(f"key in {where}:", key, keys)
        if known[0] in table:
            raise InputError(f"{where} has the key {known[0]!r} twice.")
        table[known[0]] = entry
    if required and required not in table:
        raise InputError(f"{where} needs the key {required!r}.")
    return table


def paradigm_from(spec: Any) -> Paradigm:
    """A paradigm from its name, its parameters, or both: ``{"name": "Unified", "lam": 1, "q": 2}``."""
    if isinstance(spec, Paradigm):
        return spec
    given = _table({"name": spec} if isinstance(spec, str) else spec, "paradigm", ("name", *PARAMETERS))
    name, candidates = given.pop("name", None), list(PARADIGMS)
    if name is not None:
        spelling = "".join(filter(str.isalpha, str(name))).casefold()
        candidates = [kind for kind in PARADIGMS if kind.__name__.casefold() == spelling]
        if not candidates:
            raise unknown("paradigm", name, [kind.__name__ for kind in PARADIGMS])
    for kind in candidates:
        if (given or name) and set(given) <= {field.name for field in dataclasses.fields(kind)}:
            return kind(**given)
    raise InputError(
        f"The parameters {', '.join(given) or '(none)'} describe no {name or 'paradigm'}. "
        "Give lam and q, or gamma, or p, or k (with q), or temperature, or strength."
    )


def _entries(spec: Mapping[str, Any], key: str) -> list[Any]:
    entries = spec.get(key, [])
    return list(entries) if isinstance(entries, list | tuple) else [entries]


def build(kind: "type[WeightProblem]", mapping: Mapping[str, Any]) -> "WeightProblem":
    spec = _table(mapping, "the spec", KEYS, required="losses")
    if spec.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"The spec has format_version {spec['format_version']!r}; this upcvx reads {FORMAT_VERSION}."
        )
    parameters = {key: spec[key] for key in PARAMETERS if key in spec}
    named = spec.get("paradigm", {})
    if parameters and named and not isinstance(named, str):
        raise InputError(f"Give {', '.join(parameters)} inside paradigm or beside it, not both.")
    paradigm = paradigm_from({"name": named, **parameters} if isinstance(named, str) else named or parameters)
    if not isinstance(spec.get("names", []), list | tuple):
        raise InputError(f"names must be a list, got {spec['names']!r}.")
    problem = kind(spec["losses"], paradigm, spec.get("domain", "simplex"), names=spec.get("names"))
    problem = problem.bounds(**_table(spec.get("bounds", {}), "bounds", ("lower", "upper")))
    for entry in _entries(spec, "groups"):
        problem = problem.group(**_table(entry, "groups", ("items", *LIMITS), required="items"))
    for entry in _entries(spec, "linear"):
        problem = problem.linear(**_table(entry, "linear", ("A", *LIMITS), required="A"))
    return problem.prior(spec["prior"]) if "prior" in spec else problem
