"""Seeded families of losses, each aimed at a kind of fault."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice, integer
from upcvx.paradigms import Paradigm
from upcvx.paradigms.base import require_paradigm
from upcvx.paradigms.unified import Penalized

CASES = 12  # of each family


def natural_unit(paradigm: Paradigm, n: int) -> float:
    """A spread of ``n`` losses at which the weights are neither equal nor all on one item."""
    m, q = paradigm.power if isinstance(paradigm, Penalized) else (0.0, 1.0)
    return m / max(1.0, abs(q - 1)) * min(n, 4) ** float(np.clip(1 - q, -2, 2)) or 1.0


class _Maker:
    """Losses are sorted except in the unsorted family, so that a fault shows where it belongs."""

    def __init__(self, paradigm: Paradigm, rng: np.random.Generator) -> None:
        self.paradigm, self.rng = paradigm, rng

    def ordinary(self, n: int, case: int) -> Array:
        unit = (1.0, 0.3, 1.0, 3.0)[case % 4] * (natural_unit(self.paradigm, n) if case % 4 else 1.0)
        return unit * np.sort(self.rng.uniform(0.1, 3, n))

    def unsorted(self, n: int, case: int) -> Array:
        losses = self.ordinary(n, case)
        return self.rng.permutation(losses) if case % 3 else losses[::-1].copy()

    def ties(self, n: int, case: int) -> Array:
        losses = self.ordinary(n, case)
        first = int(self.rng.integers(n)) if case % 2 else 0
        losses[first : first + (n if case == 0 else 2)] = losses[first]
        return losses

    def zeros(self, n: int, case: int) -> Array:
        losses = self.ordinary(n, case)
        losses[: (1, 1, 2, n)[case % 4]] = 0.0
        return losses

    def tiny_units(self, n: int, case: int) -> Array:
        return self.ordinary(n, case) * 10.0 ** -(4 + case * 8 // (CASES - 1))

    def huge_units(self, n: int, case: int) -> Array:
        reach = 5 if isinstance(self.paradigm, Penalized) else 9
        return self.ordinary(n, case) * 10.0 ** (3 + case * reach // (CASES - 1))

    def large_offset(self, n: int, case: int) -> Array:
        losses = self.ordinary(n, case)
        return losses + 10.0 ** (3 + case // 2 + np.round(np.log10(losses.max())))

    def support_edge(self, n: int, case: int) -> Array:
        """Built backwards from weights of which the last is about to vanish, or just has."""
        small = 10.0 ** -(1 + case % 3)
        weights = np.sort(self.rng.dirichlet(np.full(n, 3.0)))[::-1]
        weights[-1] *= small
        weights /= weights.sum()
        m, q = self.paradigm.power if isinstance(self.paradigm, Penalized) else (0.0, 1.0)
        if not m or q <= 1:
            return natural_unit(self.paradigm, n) * 0.1 / weights
        losses = m / (q - 1) * (1 - weights ** (q - 1))
        losses[-1] += m / (q - 1) * small * (case % 4 == 3)
        return losses


FAMILIES: dict[str, tuple[Callable[[_Maker, int, int], Array], tuple[int, ...]]] = {
    "ordinary": (_Maker.ordinary, (2, 3, 5, 8, 20)),
    "unsorted": (_Maker.unsorted, (2, 3, 5, 8, 20)),
    "ties": (_Maker.ties, (3, 4, 8)),
    "zeros": (_Maker.zeros, (2, 3, 5)),
    "one_item": (_Maker.ordinary, (1,)),
    "many_items": (_Maker.ordinary, (200, 300, 500)),
    "tiny_units": (_Maker.tiny_units, (2, 3, 5)),
    "huge_units": (_Maker.huge_units, (2, 3, 5)),
    "large_offset": (_Maker.large_offset, (2, 3, 5)),
    "support_edge": (_Maker.support_edge, (2, 3, 3, 5, 8)),
}


def loss_families(
    paradigm: Paradigm, seed: int = 0, families: Sequence[str] | None = None, n_items: int | None = None
) -> dict[str, list[Array]]:
    """The loss vectors that `crosscheck` uses, by family.

    With ``n_items`` every vector has that length, and the families of other lengths are left out.
    """
    paradigm, seed = require_paradigm(paradigm), integer(seed, "seed", least=0)
    asked = [families] if isinstance(families, str) else FAMILIES if families is None else families
    names = [
        choice(str(name).replace(" ", "_").replace("-", "_"), "family", list(FAMILIES)) for name in asked
    ]
    if n_items is not None and integer(n_items, "n_items") > 100_000:
        raise InputError(f"The families take up to 100,000 items, got {n_items:,}.")
    fewest: Any = getattr(paradigm, "k", 1)
    made = {}
    for name in names:
        make, sizes = FAMILIES[name]
        if name in ("one_item", "many_items") and (n_items or sizes[0] < fewest):
            continue
        maker = _Maker(paradigm, np.random.default_rng([seed, list(FAMILIES).index(name)]))
        made[name] = [
            make(maker, n_items or sizes[case % len(sizes)] + fewest - 1, case) for case in range(CASES)
        ]
    return made
