"""Seeded families of losses, each aimed at a kind of fault."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice, integer
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.problem.data import DomainName
from upcvx.verification.closed_forms import is_strictly_penalised
from upcvx.verification.crosscheck import scales
from upcvx.verification.crosscheck.assignment import Assignment

CASES = 12  # of each family
MAX_ITEMS = 100_000
MAX_PRESSED_LIMITS = 48  # each costs a solve; beyond this many, they are drawn at random
PRESSURE = 100  # times the spread of ordinary losses, which outweighs the steep penalties too
BINDING_LIMITS = "binding_limits"


@dataclass(frozen=True)
class Drawer:
    """Draws losses. They are sorted unless the order is the point, so that a fault shows where it belongs."""

    assignment: Assignment
    rng: np.random.Generator

    @cached_property
    def knots(self) -> Array:
        return scales.orthant_knots(self.assignment)

    def ordinary(self, count: int, case: int) -> Array:
        if self.assignment.total is None:
            places = np.sort(self.rng.uniform(0, len(self.knots) - 1, count))
            return np.interp(places, np.arange(len(self.knots)), self.knots)
        natural = scales.simplex_unit(self.assignment, count)
        units = (scales.template_unit(self.assignment), 0.3 * natural, natural, 3 * natural)
        return units[case % 4] * np.sort(self.rng.uniform(0.1, 3, count))

    def unsorted(self, count: int, case: int) -> Array:
        losses = self.ordinary(count, case)
        return self.rng.permutation(losses) if case % 3 else losses[::-1].copy()

    def ties(self, count: int, case: int) -> Array:
        losses = self.ordinary(count, case)
        first = int(self.rng.integers(count)) if case % 2 else 0
        length = count if case == 0 else 2
        losses[first : first + length] = losses[first]
        return losses

    def zeros(self, count: int, case: int) -> Array:
        losses = self.ordinary(count, case)
        losses[: (1, 1, 2, count)[case % 4]] = 0.0
        return losses

    def negative(self, count: int, case: int) -> Array:
        losses = self.unsorted(count, case) if case % 2 else self.ordinary(count, case)
        return losses - (losses.mean(), 1.5 * losses.max(), 1000 * losses.max())[case % 3]

    def tiny_units(self, count: int, case: int) -> Array:
        return self.ordinary(count, case) / _decades(4, 12, case)

    def huge_units(self, count: int, case: int) -> Array:
        # Against a fixed penalty, larger losses would leave too few digits for it.
        most = 8 if self.assignment.paradigm.is_penalised else 12
        losses = self.ordinary(count, case)
        if self.assignment.total is None and scales.orthant_cap(self.assignment) == np.inf:
            losses = np.sort(abs(losses))  # a hugely negative one would leave no minimiser
        return losses * _decades(3, most, case)

    def large_offset(self, count: int, case: int) -> Array:
        losses = self.ordinary(count, case)
        return losses + 10.0 ** (3 + case // 2 + np.round(np.log10(abs(losses).max())))

    def support_edge(self, count: int, case: int) -> Array:
        """Losses at which one weight is about to reach a bound, or just has."""
        nearness = 10.0 ** -(1 + case % 3)
        if self.assignment.total is None:
            return self._near_a_threshold(count, case, nearness)
        shares = np.sort(self.rng.dirichlet(np.full(count, 3.0)))[::-1]
        shares[-1] *= nearness
        shares /= shares.sum()
        if is_strictly_penalised(self.assignment.paradigm):
            losses = scales.thresholds(
                self.assignment.paradigm, np.append(self.assignment.total * shares, [0.0, 1.0])
            )
            if np.isfinite(losses).all():
                *inside, at_zero, at_one = losses - losses.min()
                if case % 4 == 3:
                    inside[-1] += nearness * (at_zero - at_one)
                return np.array(inside)
        return scales.simplex_unit(self.assignment, count) * 0.1 / shares

    def _near_a_threshold(self, count: int, case: int, nearness: float) -> Array:
        losses = self.ordinary(count, case)
        edge = self.knots[-2] if case < CASES // 2 else self.knots[1]
        sign = 1 if case % 2 else -1
        near = edge + sign * nearness * (abs(edge) or self.knots[-1] - self.knots[0])
        losses[-1] = np.clip(near, self.knots[0], self.knots[-1])
        return np.sort(losses)

    def binding_limits(self) -> list[Array]:
        """Losses that press the weights against each bound and row of a template."""
        drawn = []
        for pressure in self._pressures():
            ordinary = self.ordinary(len(pressure), case=2)
            losses = np.empty_like(ordinary)
            losses[np.argsort(-pressure)] = ordinary
            if self.assignment.total is not None:
                losses += PRESSURE * np.ptp(ordinary) * (pressure.max() - pressure)
            drawn.append(losses)
        return drawn

    def _pressures(self) -> Iterator[Array]:
        """For each limit, a direction in which the weights break it. Equal bounds count as one."""
        form = self.assignment.model.to_form()
        count = len(form.domain.lower)
        for sign, bounds in ((1, form.domain.upper[:, 0]), (-1, form.domain.lower[:, 0])):
            values, items = np.unique(bounds, return_index=True)
            for item in self._some(items[(values > 0) & (values < np.inf)]):
                yield sign * np.eye(1, count, item)[0]
        for row in self._some(np.arange(len(form.rows))):
            yield form.rows.costs(np.eye(len(form.rows), 1, -row))[:, 0]

    def _some(self, positions: Array) -> Array:
        return self.rng.permutation(positions)[:MAX_PRESSED_LIMITS]


def _decades(least: int, most: int, case: int) -> float:
    """A power of ten that runs from the ``least`` to the ``most`` over the cases."""
    return 10.0 ** (least + case * (most - least) // (CASES - 1))


# How each is drawn, and for how many items.
FAMILIES: dict[str, tuple[Callable[[Drawer, int, int], Array], tuple[int, ...]]] = {
    "ordinary": (Drawer.ordinary, (2, 3, 5, 8, 20)),
    "unsorted": (Drawer.unsorted, (2, 3, 5, 8, 20)),
    "ties": (Drawer.ties, (3, 4, 8)),
    "zeros": (Drawer.zeros, (2, 3, 5)),
    "one_item": (Drawer.ordinary, (1,)),
    "many_items": (Drawer.ordinary, (200, 300, 500)),
    "tiny_units": (Drawer.tiny_units, (2, 3, 5)),
    "huge_units": (Drawer.huge_units, (2, 3, 5)),
    "large_offset": (Drawer.large_offset, (2, 3, 5)),
    "support_edge": (Drawer.support_edge, (2, 3, 3, 5, 8)),
    "negative": (Drawer.negative, (2, 3, 5, 8)),
}
FAMILY_NAMES = (*FAMILIES, BINDING_LIMITS)


def loss_families(
    paradigm: Paradigm | WeightProblem,
    seed: int = 0,
    families: Sequence[str] | None = None,
    n_items: int | None = None,
    *,
    domain: DomainName | None = None,
) -> dict[str, list[Array]]:
    """The loss vectors that `crosscheck` uses, by family.

    With ``n_items`` or a `WeightProblem` every vector has one length, and the families of other
    lengths are left out. The most is 100,000 items.

    >>> [len(losses) for losses in loss_families(up.Unified(), families=["ties"])["ties"][:3]]
    [3, 4, 8]
    """
    drawn = draw_families(Assignment.of(paradigm, domain=domain), seed, families, n_items)
    return {name: cases for name, cases in drawn.items() if cases}


def draw_families(
    assignment: Assignment, seed: int, families: Sequence[str] | None, n_items: int | None = None
) -> dict[str, list[Array]]:
    """The cases of each family asked for. One that does not apply to the assignment has none."""
    seed = integer(seed, "seed", least=0)
    names = _family_names(families)
    if assignment.is_template:
        if n_items not in (None, assignment.model.items.count):
            raise InputError(f"n_items={n_items}, but the template has {assignment.model.items.count} items.")
        n_items = assignment.model.items.count
    if names and n_items is not None and integer(n_items, "n_items") > MAX_ITEMS:
        raise InputError(
            f"The families take up to {MAX_ITEMS:,} items, got {n_items:,}. Use certify for one large "
            "problem, or families=[] for your own losses alone."
        )
    is_absent = assignment.model.losses == np.inf  # a template may have no data for such an item
    with np.errstate(all="ignore"):
        drawn = {name: _draw(assignment, name, seed, n_items) for name in names}
    return {name: [np.where(is_absent, np.inf, row) for row in cases] for name, cases in drawn.items()}


def _family_names(families: Sequence[str] | None) -> list[str]:
    if families is None:
        return list(FAMILY_NAMES)
    asked = [families] if isinstance(families, str) else families
    return [choice(str(name).replace(" ", "_").replace("-", "_"), "family", FAMILY_NAMES) for name in asked]


def _draw(assignment: Assignment, name: str, seed: int, n_items: int | None) -> list[Array]:
    drawer = Drawer(assignment, np.random.default_rng([seed, FAMILY_NAMES.index(name)]))
    if name == BINDING_LIMITS:
        return drawer.binding_limits() if assignment.is_template else []
    if name == "negative" and (assignment.paradigm.needs_nonnegative or assignment.total is None):
        return []  # on the orthant, the ordinary losses are negative where the penalty needs that
    draw, counts = FAMILIES[name]
    fewest, most = _possible_counts(assignment)
    has_its_counts = n_items is None and fewest <= min(counts) and max(counts) <= most
    if name in ("one_item", "many_items") and not has_its_counts:
        return []
    sizes = [n_items or int(min(count + fewest - 1, most)) for count in counts]
    return [draw(drawer, sizes[case % len(sizes)], case) for case in range(CASES)]


def _possible_counts(assignment: Assignment) -> tuple[int, float]:
    """The fewest and the most items that the paradigm has weights for."""
    paradigm = assignment.paradigm
    if not paradigm.is_penalised or assignment.total is None:
        return int(paradigm.parameters.get("k", 1)), np.inf
    low, high = paradigm.strength_and_penalty[1].interval
    fewest = int(1 / high) + 1 if high < 1 else 1
    most = np.ceil(1 / low) - 1 if low > 0 else np.inf
    return fewest, max(most, 1)
