"""The parts of a problem, as the builder records them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from upcvx.base.containers import SHOWN_LABELS
from upcvx.base.errors import NonConvexError
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis
from upcvx.canonical import functions
from upcvx.canonical.coupled import Limit
from upcvx.canonical.functions import Function
from upcvx.problem import matrices
from upcvx.problem.matrices import Matrix
from upcvx.problem.varying import PerProblem, entries

if TYPE_CHECKING:
    import cvxpy as cp

SHOWN_LETTERS = 120  # of a CVXPY expression in a message
# A share such as x / x.sum() has been through a few roundings of half an epsilon each.
FLOAT32_ROUNDING = 2 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class Gap:
    """The items for which the argument ``name`` has no data, and which must therefore stay absent."""

    name: str
    items: PerProblem  # a mask


@dataclass(frozen=True, eq=False)
class Bound:
    """A lower or an upper bound on each weight."""

    name: str
    is_upper: bool
    limits: PerProblem
    rounding: float = 0.0  # how far, relative to its size, a limit may be from the one that was meant

    @property
    def real_limits(self) -> Array:
        """The limits other than those that stand for none."""
        limits = entries(self.limits)
        return limits[limits != (np.inf if self.is_upper else 0.0)]

    def __str__(self) -> str:
        return f"{self.name} ({shown(np.unique(self.real_limits))})"


@dataclass(frozen=True, eq=False)
class Across:
    """``lower <= sum of an item's weights over the problems of a batch <= upper``, for each item."""

    lower: Array  # 0 where there is none
    upper: Array  # inf where there is none
    rounding: float = 0.0  # as in `Bound`

    def as_bounds(self) -> tuple[Bound, ...]:
        """What it means for a batch of one problem."""
        lower = Bound("across_rows at_least", is_upper=False, limits=self.lower, rounding=self.rounding)
        upper = Bound("across_rows at_most", is_upper=True, limits=self.upper, rounding=self.rounding)
        return tuple(bound for bound in (lower, upper) if len(bound.real_limits))

    def __str__(self) -> str:
        return f"across_rows ({describe_limits(np.where(self.lower > 0, self.lower, -np.inf), self.upper)})"


@dataclass(frozen=True, eq=False)
class Rows:
    """``at_least <= matrix @ a <= at_most``, with infinite limits where there are none.

    The matrix is kept as the solvers want it, so that a large one is in memory once.
    """

    name: str
    rows: Axis
    scaled: Matrix  # each row times its factor
    factors: PerProblem  # powers of two, which bring the entries to size 1 without rounding them
    lowest: PerProblem  # the least entry of each scaled row
    highest: PerProblem
    at_least: PerProblem
    at_most: PerProblem
    rounding: float = 0.0  # as in `Bound`

    @property
    def matrix(self) -> Matrix:
        """The rows as they were given, dense or CSR."""
        return matrices.scale_rows(self.scaled.copy(), 1 / self.factors)

    @property
    def is_single(self) -> bool:
        """Whether it is one row that needs no name but the part's."""
        return self.rows.count == 1 and self.rows.labels is None

    def reached(self, weights: Array) -> Array:
        return self.scaled @ weights / self.factors

    def only(self, chosen: Array) -> "Rows":
        """Some of the rows, under the labels or positions that they have here."""
        labels = None if self.is_single else tuple(map(self.rows.key, chosen))
        by_row = ("factors", "lowest", "highest", "at_least", "at_most")
        fields = {field: getattr(self, field)[chosen] for field in by_row}
        scaled = self.scaled if len(chosen) == self.rows.count else self.scaled[chosen]
        return replace(self, rows=Axis(self.rows.kind, len(chosen), labels), scaled=scaled, **fields)

    def row_name(self, row: int) -> str:
        return self.name if self.is_single else f"{self.name}[{self.rows.key(row)!r}]"

    def __str__(self) -> str:
        return f"{self.name} ({describe_limits(entries(self.at_least), entries(self.at_most))})"


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """``|matrix @ a - target|^2``."""

    matrix: Matrix
    target: Array

    def times(self, strength: float) -> Function:
        return functions.least_squares(self.matrix, self.target, strength)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``a @ matrix @ a + sum(a) * (tilt @ a)``. Only a Q that is convex for a fixed sum alone has a tilt."""

    matrix: Matrix  # positive semidefinite
    tilt: Array | None = None

    def times(self, strength: float) -> Function:
        """Without the tilt."""
        return functions.quadratic(self.matrix, strength)


@dataclass(frozen=True, eq=False)
class Distance:
    """``sum(abs(a - previous)) + sum(sold)``. A strength may be one for each item, and then for each sale."""

    previous: Array
    sold: Array  # the holdings that are not among the items

    def times(self, strength: float | Array) -> Function:
        count = len(self.previous)
        if isinstance(strength, np.ndarray):
            return replace(
                functions.distance(self.previous, strength[:count]),
                constant=float(strength[count:] @ self.sold),
            )
        return replace(functions.distance(self.previous, strength), constant=strength * self.sold.sum())


@dataclass(frozen=True, eq=False)
class Cost:
    """A named ``term`` of the objective, times ``strength``."""

    name: str
    term: PerProblem  # `LeastSquares`, `Quadratic` or `Distance`
    strength: PerProblem

    def function(self, total: float | None) -> Function:
        """The cost, wherever the weights sum to ``total``."""
        if self._tilt is None:
            return self._untilted
        if total is None:
            raise NonConvexError(
                f"The Q of {self.name} is convex only for a fixed sum, so not on the orthant."
            )
        return replace(self._untilted, linear=self.strength * total * self._tilt)

    def rise_with_strength(self, weights: Array) -> float:
        return float(replace(self, strength=1.0).function(weights.sum()).value(weights))

    def rise_with_total(self, weights: Array) -> float:
        """How far `function` rises at these weights for each unit by which ``total`` does."""
        return 0.0 if self._tilt is None else float(self.strength * self._tilt @ weights)

    @property
    def _tilt(self) -> Array | None:
        return self.term.tilt if isinstance(self.term, Quadratic) else None

    @cached_property
    def _untilted(self) -> Function:
        return self.term.times(self.strength)  # one object, on which solvers keep their work

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Setting:
    """What a named limit needs to know of its problem."""

    total: float | None
    present: Array  # for each item
    prior: Array | None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Setting)
            and self.total == other.total
            and self.prior is other.prior
            and np.array_equal(self.present, other.present)
        )

    @property
    def reference(self) -> Array:
        """The prior, or else equal weights, on the items that are present. On the orthant its mean is 1."""
        shares = self.present.astype(float) if self.prior is None else np.where(self.present, self.prior, 0.0)
        return shares * ((self.total or self.present.sum()) / shares.sum())


@dataclass(frozen=True, eq=False)
class NamedLimit(ABC):
    """A limit, of size ``level``, on a convex function of the weights."""

    name: str
    level: PerProblem

    @abstractmethod
    def limit(self, setting: Setting) -> Limit: ...

    @abstractmethod
    def only_point(self, setting: Setting) -> Array | None:
        """The weights, if the limit leaves no others. No finite multiplier would reach them."""

    @property
    def is_idle(self) -> bool:
        return self.level == np.inf

    def support(self, setting: Setting) -> Array | None:
        """The items whose weight may be positive, if that is not all of them."""
        return None

    def measure(self, value: float, setting: Setting) -> float:
        """A value of the limit's function, in the terms of ``level``."""
        return float(value)

    def rise_with_level(self, setting: Setting) -> float:
        """How far the `Limit` loosens for each unit by which ``level`` rises."""
        return 1.0

    def rise_with_total(self, weights: Array, setting: Setting) -> float:
        """The same for the total of the weights."""
        return 0.0

    @property
    def sides(self) -> tuple[Any, Any]:
        """The least and the most that `measure` may be."""
        return -np.inf, self.level

    def __str__(self) -> str:
        return f"{self.name} ({describe_limits(*map(entries, self.sides))})"


@dataclass(frozen=True, eq=False)
class Turnover(NamedLimit):
    """``distance <= level``."""

    distance: PerProblem  # a `Distance`

    @property
    def previous(self) -> Array:
        return self.distance.previous

    def limit(self, setting: Setting) -> Limit:
        return Limit(self.distance.times(1.0), float(self.level))

    def only_point(self, setting: Setting) -> Array | None:
        if self.level != self.distance.sold.sum():
            return None
        total = setting.total
        return self.previous if total is None else scaled_to(total, self.previous, FLOAT32_ROUNDING)


DIVERGENCES: dict[str, Callable[[Array], Function]] = {
    "kl": functions.relative_entropy,
    "chi2": functions.chi_square,
}


@dataclass(frozen=True, eq=False)
class Divergence(NamedLimit):
    """The divergence from ``base``, scaled to the total, or else from the reference, is at most ``level``."""

    kind: str
    base: PerProblem

    def limit(self, setting: Setting) -> Limit:
        base = self._base(setting)
        return Limit(DIVERGENCES[self.kind](base), float(self.level))

    def only_point(self, setting: Setting) -> Array | None:
        can_be_negative = self.kind == "kl" and setting.total is None
        return self._base(setting) if self.level == 0 and not can_be_negative else None

    def support(self, setting: Setting) -> Array | None:
        return None if self.base is None else self.base > 0

    def rise_with_total(self, weights: Array, setting: Setting) -> float:
        if setting.total is None:
            return 0.0
        if self.kind == "kl":
            return 1.0
        return float(self.limit(setting).function.value(weights)) / setting.total

    def _base(self, setting: Setting) -> Array:
        if self.base is None:
            return setting.reference
        return self.base if setting.total is None else scaled_to(setting.total, self.base, np.inf)


@dataclass(frozen=True, eq=False)
class EffectiveSize(NamedLimit):
    """``sum(a)**2 / sum(a**2) >= level``, where the sum is the fixed total."""

    def limit(self, setting: Setting) -> Limit:
        squares = functions.least_squares(None, np.zeros(len(setting.present)))
        return Limit(squares, float(self._square(setting) / self.level))

    def only_point(self, setting: Setting) -> Array | None:
        equal = Setting(total=setting.total, present=setting.present, prior=None)
        return equal.reference if self.level == setting.present.sum() else None

    def measure(self, value: float, setting: Setting) -> float:
        return float(self._square(setting) / value)

    def rise_with_level(self, setting: Setting) -> float:
        return -self._square(setting) / self.level**2

    def rise_with_total(self, weights: Array, setting: Setting) -> float:
        return 2 * self._square(setting) ** 0.5 / self.level

    @property
    def sides(self) -> tuple[Any, Any]:
        return self.level, np.inf

    def _square(self, setting: Setting) -> float:
        assert setting.total is not None  # on the orthant it is a `SizeCone`
        return setting.total**2


@dataclass(frozen=True, eq=False)
class Convex:
    """A CVXPY constraint or penalty on the problem's own variable."""

    name: str
    expression: "cp.Expression | cp.Constraint"
    is_penalty: bool = False
    limit_is_lower: bool = False  # its limit is the lesser side, as in ``f(a) >= 1``

    @cached_property
    def parameters(self) -> "list[cp.Parameter]":
        return self.expression.parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        from upcvx.base.cvxpy_internals import renumber

        vars(self).update(state)
        renumber(self.expression)

    def __str__(self) -> str:
        return f"{self.name} ({str(self.expression)[:SHOWN_LETTERS]})"


@dataclass(frozen=True, eq=False, kw_only=True)
class SizeCone(Convex):
    """`EffectiveSize` where the sum is free: ``sqrt(level) * norm(a) <= sum(a)``."""

    level: float

    def rise_with_level(self, weights: Array) -> float:
        """How far the constraint loosens for each unit by which ``level`` rises."""
        return -float(np.linalg.norm(weights)) / (2 * self.level**0.5)

    def __str__(self) -> str:
        return f"{self.name} (at least {self.level:g})"


Part: TypeAlias = Bound | Rows | Cost | NamedLimit | Convex
COUPLED = (Cost, NamedLimit, Convex)


def scaled_to(total: float, shares: Array, within: float) -> Array:
    """``shares`` made to sum to ``total``, wherever they miss it by no more than the fraction ``within``."""
    ratios = shares.sum(axis=-1, keepdims=True) / total
    return shares / np.where(abs(ratios - 1) <= within, ratios, 1.0)


def describe_limits(at_least: Array, at_most: Array) -> str:
    if np.array_equal(at_least, at_most):
        return f"exactly {shown(at_most)}"
    sides = {"at least": at_least, "at most": at_most}
    return ", ".join(f"{side} {shown(limits)}" for side, limits in sides.items() if np.isfinite(limits).any())


def shown(values: Array, digits: int = 10) -> str:
    more = ", ..." if values.size > SHOWN_LABELS else ""
    return ", ".join(f"{value:.{digits}g}" for value in values.flat[:SHOWN_LABELS]) + more
