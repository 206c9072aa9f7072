import json

import mpmath as mp
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upcvx as up

finite = st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize(
    ("lam", "q", "cell"),
    [
        (1, 2, "NR"),
        (-1, 2, "non-convex"),
        (-1, 0.5, "ED"),
        (1, 0.5, "non-convex"),
        (1, -1, "pRL"),
        (-1, -1, "non-convex"),
        (0, 3, "linear"),
        (-2, 0, "linear"),
        (2, 1, "linear"),
        (1, 0.9999, "non-convex"),
        (-1e-300, -1e-300, "non-convex"),
    ],
)
def test_table_1(lam, q, cell):
    verdict = up.classify(lam, q)
    assert (verdict.cell, verdict.convex) == (cell, cell != "non-convex")


@given(finite, finite)
def test_verdict_is_the_sign_of_the_exact_curvature(lam, q):
    verdict = up.classify(lam, q)
    assert verdict.convex == (mp.mpf(lam) * q * (mp.mpf(q) - 1) >= 0)
    assert all(up.classify(*choice).cell in ("NR", "ED", "pRL") for choice in verdict.suggestions)
    json.dumps(verdict.to_dict(), allow_nan=False)


@pytest.mark.parametrize(("lam", "q"), [(1, 0.5), (-2, 3), (-1, -2), (1, 1 - 1e-12), (1, 1e-12)])
def test_witness_is_a_violated_chord(lam, q):
    witness = up.classify(lam, q).witness
    with mp.workdps(50):
        left, middle, right = (
            lam * sum(mp.mpf(a) ** q for a in point)
            for point in (witness.left, witness.midpoint, witness.right)
        )
        assert witness.excess == pytest.approx(float(middle - (left + right) / 2), rel=1e-9, abs=0)
    assert witness.excess > 0


def test_refuses_an_exponent_that_cvxpy_would_round_to_1():
    with pytest.raises(up.NonConvexError, match=r"lam=1.0, q=0.9999 is not convex.*lam < 0.*lam=-1"):
        up.Unified(1, 0.9999)


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), "1", None, True])
def test_parameters_must_be_finite_numbers(bad):
    with pytest.raises(up.InputError, match="lam must be a finite number"):
        up.classify(bad, 2)
