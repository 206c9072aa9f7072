"""A program while its parts are added. Every convex function arrives here as terms with sides."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix, Numbers, power_of_two
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.power import Power
from upcvx.solvers.program import centring
from upcvx.solvers.program.affine import Affine, Pending, Picks, Variables, constant, triplets
from upcvx.solvers.program.program import FAR, OBJECTIVE, Curve, QuadraticForm

Guess = Callable[[Array], Numbers]  # at the start of the variables that were made earlier


@dataclass(frozen=True)
class Side:
    """A variable p that adds ``sign * p`` to a level, at the cost ``rate * p + penalty(p)``.

    It is at least 0, unless it ``is_free`` or its penalty is defined on the whole line.
    """

    sign: float
    rate: float = 0.0
    penalty: Elementwise | None = None
    is_free: bool = False

    @property
    def is_bounded(self) -> bool:
        return not self.is_free and (self.penalty is None or self.penalty.interval[0] == 0)

    def cost(self, levels: Array) -> Array:
        """If this side took up all that it can of ``levels``."""
        amounts = np.maximum(self.sign * levels, 0.0) if self.is_bounded else self.sign * levels
        return self.rate * amounts + (0.0 if self.penalty is None else self.penalty.value(amounts))


SLACK = (Side(-1.0),)
FREE = (Side(1.0, is_free=True),)
Sides = tuple[Side, ...]


@dataclass(eq=False, slots=True)
class Run:
    """A run of rows. Those of picks are divided by their ``gains``."""

    level: Affine
    costs: list[tuple[Sides, Array]]  # each set of sides with its scales; their signs agree
    owners: Array
    divisors: Array | None = None
    common: Numbers = 0.0
    picks: Picks | None = None
    whole: Affine | None = None  # a limit's level with its terms, if it owns any
    first: int = 0  # among the picks, or among the other rows


@dataclass(eq=False)
class Draft:
    lower: Array  # of the variables so far, the weights first
    upper: Array
    total: float | None
    guesses: list[tuple[Variables, Guess]] = field(default_factory=list)
    mixed: list[Run] = field(default_factory=list)
    picked: list[Run] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    forms: list[QuadraticForm] = field(default_factory=list)
    cones: list[Run] = field(default_factory=list)  # the semidefinite ones
    objective: Affine = field(default_factory=lambda: constant(0.0))

    def __post_init__(self) -> None:
        self.items = Variables(0, len(self.lower))
        self.weights = Affine.of(self.items)

    def variables(
        self, count: int, guess: Guess | None = None, lower: Numbers = -np.inf, upper: Numbers = np.inf
    ) -> Affine:
        run = Variables(len(self.lower), count)
        self.lower = np.concatenate([self.lower, np.full(count, lower)])
        self.upper = np.concatenate([self.upper, np.full(count, upper)])
        if guess is not None:
            self.guesses.append((run, guess))
        return Affine.of(run)

    def minimise(self, value: Affine) -> None:
        """Add a convex scalar to the objective."""
        self.objective += self._placed(self._used_once(value), np.full(1, OBJECTIVE))

    def limit(self, level: Affine, sides: Sides = SLACK) -> Run:
        """Require a convex ``level <= 0``. With no sides, an affine one must be 0."""
        level = self._used_once(level)
        rows = Run(level, [(sides, np.zeros(len(level)))], np.full(len(level), OBJECTIVE))
        picks = level.picks
        if sides is SLACK and picks is not None and picks.gains.all():
            return self._append(self.picked, replace(rows, picks=picks))
        self._append(self.mixed, rows)
        rows.whole = None if level.is_settled else level
        rows.level = self._placed(level, rows.first + np.arange(len(level)))
        return rows

    def semidefinite(self, triangle: Affine) -> None:
        """Require the matrix with this scaled triangle to be positive semidefinite."""
        self.cones.append(self.limit(triangle, FREE))

    def guessed(self) -> Array:
        """The variables so far, at equal weights."""
        x = np.full(len(self.lower), (self.total or self.items.size) / self.items.size)
        self.fill_in_guesses(x)
        return x

    def fill_in_guesses(self, x: Array) -> None:
        for run, guess in self.guesses:
            x[run.first : run.first + run.size] = finite(guess(x))

    def above(self, value: Affine) -> Affine:
        """New variables that lie above a convex vector, which comes to the same where they are minimised."""
        bounds = self.variables(len(value), value.guess)
        self.limit(value - bounds)
        return bounds

    def copied(self, level: Affine, lower: float = -np.inf) -> Affine:
        """New variables that equal an affine vector."""
        copies = self.variables(len(level), level.guess, lower)
        self.limit(level - copies, sides=())
        return copies

    def term(self, level: Affine, *sides: Side, divisors: Affine | None = None) -> Affine:
        """For each entry, the least cost at which ``sides`` make up ``level``; or its perspective."""

        def place(scales: Array, owners: Array) -> Affine | None:
            return self.add_term(level, sides, scales, owners, divisors)

        def guess(x: Array) -> Array:
            t = 1.0 if divisors is None else divisors.guess(x)
            return t * _constant_costs(sides, level.guess(x) / t)

        return Affine.of(Pending(len(level), place, guess))

    def quadratic(self, matrix: Matrix, level: Affine) -> Affine:
        """``level @ matrix @ level``, for a symmetric positive semidefinite matrix."""
        picks = level.picks
        if picks is None or not Picks(picks.positions - picks.positions[0], picks.gains).is_identity(
            len(level)
        ):
            return self.quadratic(matrix, self.copied(level))
        at = slice(picks.positions[0], picks.positions[-1] + 1)

        def place(scales: Array, owners: Array) -> Affine | None:
            form = QuadraticForm(matrix, at, -level.offsets, float(scales[0]), int(owners[0]))
            form, left = centring.of_form(form, self.items, self.total)
            self.forms.append(form)
            return left

        return Affine.of(Pending(1, place, lambda x: np.full(1, level.guess(x) @ matrix @ level.guess(x))))

    def placed(self, value: Affine, scales: Array, owners: Array) -> Affine:
        """Hand the terms of ``scales * value`` to their owners. What is left of ``value`` is affine."""
        return self._placed(value * scales, owners) * (1 / scales)

    def _used_once(self, value: Affine) -> Affine:
        """A term has one owner, so where several entries share it, a variable takes its place."""
        if len(value) == 1 or value.is_settled:
            return value
        for symbol, block in value.blocks.items():
            if isinstance(symbol, Pending) and np.bincount(triplets(block)[1]).max(initial=0) > 1:
                (run,) = self.above(Affine.of(symbol)).blocks
                value = Affine({run if s is symbol else s: b for s, b in value.blocks.items()}, value.offsets)
        return value

    def _placed(self, value: Affine, owners: Array) -> Affine:
        """Hand the terms in each entry to its owner. What is left is affine."""
        left = Affine({s: b for s, b in value.blocks.items() if isinstance(s, Variables)}, value.offsets)
        for symbol, block in value.blocks.items():
            if isinstance(symbol, Pending):
                rows, columns, coefficients = triplets(block)
                scales = np.bincount(columns, coefficients, symbol.size)
                entries = np.zeros(symbol.size, dtype=int)
                entries[columns] = rows
                rest = symbol.place(scales, owners[entries]) if len(rows) else None
                if rest is not None:
                    left += (rest * scales).summed(entries, len(value))
        return left

    def add_term(
        self, level: Affine, sides: Sides, scales: Array, owners: Array, divisors: Affine | None
    ) -> Affine | None:
        """An entry that the bounds keep constant, or on one side of its kink, needs no row."""
        level = Affine(level.blocks, level.offsets.clip(-FAR, FAR))
        if divisors is not None:
            t = divisors.repeated(len(level)).picks
            assert t is not None
            self._add_rows(Run(level, [(sides, scales)], owners, t.positions), scales > 0)
            return None
        has_domain = len(sides) == 1 and sides[0].is_bounded
        is_open = (scales > 0) | has_domain
        left = None
        if (picks := level.picks) is not None:
            ends = picks.gains * np.array([self.lower[picks.positions], self.upper[picks.positions]])
            least, most = np.sort(np.where(picks.gains == 0, 0.0, ends), axis=0) + level.offsets
            is_fixed = least == most
        elif has_domain:
            level, left, is_fixed = self._near_one(level, sides[0])
            least = level.guess(np.where(self.lower == self.upper, self.lower, 0.0))
        else:
            is_fixed = np.zeros(len(level), dtype=bool)
        if is_fixed.any():
            values = np.where(is_fixed & (scales > 0), _constant_costs(sides, least), 0.0)
            left = constant(values) if left is None else left + values
            is_open &= ~is_fixed
        if picks is not None and len(sides) == 2:
            for side in sides:
                is_one_sided = is_open & ((least >= 0) if side.sign > 0 else (most <= 0))
                if is_one_sided.any():
                    along = level * (side.sign * is_one_sided)
                    left = along * side.rate if left is None else left + along * side.rate
                    if side.penalty is not None:
                        self._add_rows(
                            Run(along, [((Side(1.0, 0.0, side.penalty),), scales)], owners), is_one_sided
                        )
                    is_open &= ~is_one_sided
        self._add_rows(Run(level, [(sides, scales)], owners), is_open)
        return left

    def _near_one(self, level: Affine, side: Side) -> tuple[Affine, Affine | None, Array]:
        """A logarithm's levels scaled to about 1, so that its curvature is a float; and which cannot move."""
        sizes = np.zeros(len(level))
        for first, matrix in level.matrices():
            span = slice(first, first + matrix.shape[1])
            sizes += abs(matrix) @ (self.lower[span] < self.upper[span]).astype(float)
        if not isinstance(side.penalty, Power) or side.penalty.q != 0:
            return level, None, sizes == 0
        units = np.where(sizes > 0, power_of_two(sizes + abs(level.offsets)), 1.0)
        return level * (1 / units), constant(-np.log(units)), sizes == 0

    def _add_rows(self, rows: Run, kept: Array) -> None:
        ((sides, scales),) = rows.costs
        if not kept.all():
            if not kept.any():
                return
            scales = scales[kept]
            divisors = None if rows.divisors is None else rows.divisors[kept]
            rows = Run(rows.level.take(np.flatnonzero(kept)), [(sides, scales)], rows.owners[kept], divisors)
        picks = rows.level.picks if rows.divisors is None else None
        if picks is not None and len(sides) == 1 and np.bincount(picks.positions).max() == 1:
            assert sides[0].penalty is not None
            self.curves.append(
                Curve(
                    penalty=sides[0].penalty,
                    at=as_slice(picks.positions),
                    scales=scales,
                    gains=picks.gains,
                    offsets=rows.level.offsets,
                    owners=shared_owners(rows.owners),
                )
            )
            return
        rows.picks = picks if len(sides) == 2 else None
        if rows.picks is None and not (len(sides) == 1 and sides[0].is_bounded):  # a domain has its own level
            rows.level, rows.common = centring.of_level(rows.level, self.items, self.total)
        runs = self.mixed if rows.picks is None else self.picked
        twin = next((other for other in runs if _are_twins(other, rows)), None)
        if twin is None:
            self._append(runs, rows)
        else:  # two kinks at one place would leave their multipliers undetermined
            twin.costs += rows.costs

    @staticmethod
    def _append(runs: list[Run], rows: Run) -> Run:
        rows.first = runs[-1].first + len(runs[-1].level) if runs else 0
        runs.append(rows)
        return rows


def finite(values: Numbers) -> Array:
    """With 0 for what is undefined, or stands for an infinity."""
    return np.where(np.abs(values) < FAR / 2, values, 0.0)


def as_slice(positions: Array) -> Array | slice:
    """A slice if the positions are a run, since that takes no copies."""
    is_run = len(positions) and not np.count_nonzero(positions[1:] - positions[:-1] != 1)
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


def shared_owners(owners: Array) -> Array | None:
    """As a `Curve` holds them."""
    if owners[0] == OBJECTIVE:
        return None
    return owners if np.count_nonzero(owners != owners[0]) else owners[:1]


def _constant_costs(sides: Sides, levels: Array) -> Array:
    """The cost of fixed levels, which is infinite outside the domain."""
    if len(sides) == 3:  # Huber's function, whose first side takes what lies within the threshold
        inner = levels.clip(-sides[1].rate, sides[1].rate)
        return sides[0].cost(inner) + _constant_costs(sides[1:], levels - inner)
    if len(sides) == 2:
        return sides[0].cost(levels) + sides[1].cost(levels)
    return np.where(sides[0].is_bounded & (levels < 0), np.inf, sides[0].cost(levels))


def _are_twins(first: Run, second: Run) -> bool:
    are_kinks = all(len(run.costs[0][0]) == 2 and run.divisors is None for run in (first, second))
    return are_kinks and np.array_equal(first.owners, second.owners) and first.level.equals(second.level)
