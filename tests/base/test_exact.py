import cvxpy as cp
import numpy as np
import pytest

from upcvx.base.exact import as_typed

POINT = np.array([0.2, 0.5, 3.0])
SHARES = np.array([0.0004, 0.3, 0.6996])


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda x: cp.pnorm(x, np.pi), np.linalg.norm(POINT, np.pi)),
        (lambda x: cp.geo_mean(x, SHARES), np.prod(POINT**SHARES)),
        (lambda x: cp.geo_mean(x, [0.0004, 0, 0.9996]), 0.2**0.0004 * 3**0.9996),
    ],
)
def test_exponents_are_those_typed(write, expected):
    x = cp.Variable(3, value=POINT)
    assert write(x).value != pytest.approx(expected, rel=1e-12)
    assert as_typed(write(x)).value == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(("q", "curvature"), [(1.0004, "CONVEX"), (0.9999, "CONCAVE"), (-0.0001, "CONVEX")])
def test_an_exponent_near_a_whole_number_keeps_its_curvature(q, curvature):
    assert as_typed(2 * cp.sum(cp.Variable(3) ** q)).curvature == curvature


def test_plain_exponents_are_left_alone():
    constraint = cp.norm2(cp.Variable(3) ** 2) <= 1
    assert as_typed(constraint) is constraint
