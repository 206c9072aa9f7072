"""Inputs that several test modules draw from."""

import cvxpy as cp
import mpmath as mp
from hypothesis import strategies as st

import upcvx as up
from oracle import convex_lam

PARADIGMS = [
    up.Unified(1, 2),
    up.Unified(2, 1.4),
    up.Unified(3, 3.5),
    up.Unified(-1, 0.5),
    up.Unified(0.5, -1),
    up.Unified(0, 2),
    up.NormRegularization(2, 1.5),
    up.ExponentialDecay(2),
    up.ExponentialDecay(1.3),
    up.ExponentialDecay(1),
    up.RootLoss(0.5),
    up.RootLoss(0.8),
    up.RootLoss(1),
    up.LogLoss(),
    up.Entropy(0.7),
    up.LogBarrier(0.4),
    up.KSparse(2),
    up.KSparse(2, 3),
]
FIXED_OBJECTIVE = [paradigm for paradigm in PARADIGMS if not isinstance(paradigm, up.KSparse)]

exponents = st.one_of(
    st.floats(-6, 6).filter(lambda q: min(abs(q), abs(q - 1)) > 1e-6),
    st.sampled_from([2.0, 1.5, 1 + 1e-7, 1 - 1e-7, 1e-7, -1e-7, 12.0, -18.0]),
)
losses = st.lists(st.one_of(st.floats(1e-3, 10), st.integers(1, 4).map(float)), min_size=2, max_size=6)


@st.composite
def problems(draw):
    """Losses, lam and q, in any units."""
    q, unit = draw(exponents), 10.0 ** draw(st.integers(-8, 8))
    curvature = unit * 10 ** draw(st.floats(-4, 3))
    offset = draw(st.sampled_from([0, 0, -5, 1e6]))
    return [unit * (loss + offset) for loss in draw(losses)], convex_lam(curvature / abs(q * (q - 1)), q), q


# Smooth penalties: each in CVXPY, its slope written out for mpmath, and the end of its interval.
SMOOTH = {
    "entropy_ridge": (lambda a: -cp.entr(a) + 3 * cp.square(a), lambda a: mp.log(a) + 1 + 6 * a, mp.inf),
    "fermi_dirac": (lambda a: -cp.entr(a) - cp.entr(1 - a), lambda a: mp.log(a / (1 - a)), 1),
    "exponential": (lambda a: cp.exp(4 * a), lambda a: 4 * mp.exp(4 * a), mp.inf),
    "shifted_log": (lambda a: -cp.log(a + 0.1), lambda a: -1 / (a + 0.1), mp.inf),
    "huber_ridge": (
        lambda a: cp.huber(a - 0.1, 0.05) + cp.square(a),
        lambda a: 2 * min(max(a - 0.1, -0.05), 0.05) + 2 * a,
        mp.inf,
    ),
    "hellinger": (lambda a: a - 2 * cp.sqrt(a), lambda a: 1 - 1 / mp.sqrt(a), mp.inf),
    "flat_at_zero": (lambda a: a**10 + a**12, lambda a: 10 * a**9 + 12 * a**11, mp.inf),
    "circle": (lambda a: -cp.sqrt(1 - a**2), lambda a: a / mp.sqrt(1 - a**2), 1),
    "logistic": (lambda a: cp.logistic(10 * a - 2), lambda a: 10 / (1 + mp.exp(2 - 10 * a)), mp.inf),
    "xexp": (lambda a: cp.xexp(a) - cp.log1p(a), lambda a: (1 + a) * mp.exp(a) - 1 / (1 + a), mp.inf),
    "two_sided": (lambda a: cp.kl_div(a, 1 - a), lambda a: mp.log(a / (1 - a)) + a / (1 - a) - 1, 1),
    "cusp": (
        lambda a: cp.abs(a - 0.2) ** 1.5,
        lambda a: 1.5 * mp.sign(a - 0.2) * abs(a - 0.2) ** 0.5,
        mp.inf,
    ),
    "nested": (lambda a: cp.square(a + a**2) / 3, lambda a: 2 * (a + a**2) * (1 + 2 * a) / 3, mp.inf),
    "barrier": (lambda a: cp.inv_pos(a) + cp.rel_entr(0.3, a), lambda a: -1 / a**2 - 0.3 / a, mp.inf),
}


def built_backwards(name, weights, multiplier=0.0, prior=None):
    """Costs, to 40 digits, at which positive ``weights`` are optimal."""
    slope = SMOOTH[name][1]
    with mp.workdps(40):
        levels = [mp.mpf(a) / w for a, w in zip(weights, prior or [1] * len(weights), strict=True)]
        return [multiplier - slope(level) for level in levels]


def exact_pair(name, costs):
    """The two weights that sum to 1, by 40-digit bisection on the difference of their marginal costs."""
    slope = SMOOTH[name][1]
    with mp.workdps(40):
        low = mp.mpf(0)
        high = mp.mpf(1)
        for _ in range(100):
            middle = (low + high) / 2
            if slope(middle) - slope(1 - middle) < mp.mpf(costs[1]) - costs[0]:
                low = middle
            else:
                high = middle
        return [low, 1 - low]
