"""Seeded problems whose answers are known without upcvx. tests/differential.py runs any number of them."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import differential
import upcvx as up
from known_slopes import ATOMS

BLOCK = 40  # seeds of one test
MOST_ERRORS = 2  # of a block: an error breaks no promise, but must be rare


@pytest.mark.parametrize("first", range(0, 320, BLOCK))
def test_no_answer_is_wrong_and_errors_are_rare(first):
    outcomes = {seed: differential.referee(differential.case(seed)) for seed in range(first, first + BLOCK)}
    wrong = {seed: each.words for seed, each in outcomes.items() if each.verdict not in ("right", "error")}
    errors = {seed: each.words for seed, each in outcomes.items() if each.verdict == "error"}
    assert not wrong
    assert len(errors) <= MOST_ERRORS, errors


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


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1916, id="a tie inside a curved limit"),
        pytest.param(2007, id="a tie on a semidefinite face"),
        pytest.param(1975, id="an exponential of a kink that starts at 0"),
        pytest.param(1425, id="a far kink beside a semidefinite cone"),
        pytest.param(11514, id="a tie in which the total has no price"),
    ],
)
def test_a_rare_kind_is_answered(seed):
    outcome = differential.referee(differential.case(seed))
    assert outcome.verdict == "right", outcome.words
