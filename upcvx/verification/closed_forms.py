"""The paper's closed form, and the paradigms that it and the checks apply to."""

from upcvx.base.inputs import Array
from upcvx.paradigms import Paradigm


def is_strictly_penalised(paradigm: Paradigm) -> bool:
    """Whether it has a smooth, strictly convex penalty, and so one optimum under any convex parts."""
    if not paradigm.is_penalised:
        return False
    strength, penalty = paradigm.strength_and_penalty
    return strength > 0 and penalty.is_regular


def in_lemma_2_cells(paradigm: Paradigm) -> bool:
    """Whether its penalty is ``lam * a**q`` with q < 1, and convex."""
    if paradigm.power is None:
        return False
    curvature, q = paradigm.power
    return curvature > 0 and q < 1 and q != 0


def lam_and_q(paradigm: Paradigm) -> tuple[float, float]:
    """Those of a penalty ``lam * a**q``."""
    curvature, q = paradigm.power  # type: ignore[misc]
    return paradigm.parameters.get("lam", curvature / (q * (q - 1))), q


def orthant_solution(losses: Array, lam: float, q: float) -> tuple[Array, float]:
    """Lemma 2: the weights and the value without ``sum(a) = 1``."""
    weights = (losses / abs(lam * q)) ** (1 / (q - 1))
    return weights, float((1 - 1 / q) * (weights * losses).sum())
