"""Inputs that several test modules draw from."""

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
