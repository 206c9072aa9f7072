"""Seeded problems whose answers are known without upcvx. tests/differential.py runs any number of them."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import differential
import upcvx as up
from known_slopes import ATOMS

BLOCK = 40  # seeds of one test


@pytest.mark.parametrize("first", range(0, 320, BLOCK))
def test_no_answer_is_wrong(first):
    outcomes = {seed: differential.referee(differential.case(seed)) for seed in range(first, first + BLOCK)}
    wrong = {seed: each.words for seed, each in outcomes.items() if each.verdict not in ("right", "error")}
    assert not wrong


@pytest.mark.parametrize("name", ATOMS)
def test_each_known_slope_is_a_subgradient(name):
    make, points, _ = ATOMS[name]
    rng = np.random.default_rng(0)
    for kinks in (0, 2):
        r = points(rng, 5, kinks)
        atom = make(rng, r, 1.0)
        step = 1e-5 * rng.normal(size=5)
        here, ahead, behind = (atom.typed(cp.Constant(x)).value for x in (r, r + step, r - step))
        assert here - behind - 1e-12 <= atom.slope(r) @ step <= ahead - here + 1e-12


def test_the_referee_notices_a_wrong_answer_and_certify_passes_the_right_one():
    cases = [made for made in map(differential.case, range(12)) if made.family == "built"]
    assert cases
    for made in cases:
        solution = made.problem.solve()
        moved = solution.weights.copy()
        moved[moved.argmax()] -= 1e-3 * made.size
        assert any(differential.faults(made, replace(solution, weights=moved)))
        assert any(differential.faults(made, replace(solution, value=solution.value + made.value_size)))
        assert up.certify(made.problem, made.weights).ok
