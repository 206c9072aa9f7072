"""Problems large enough to start from a sample, against methods that know their structure."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import brentq, linprog

import upcvx as up
from upcvx.base.jobs import Watch
from upcvx.solvers.rows import uncoupled

N = 40_000
LOSSES = np.random.default_rng(0).normal(size=N)


def survey():
    rng = np.random.default_rng(1)
    answers = rng.integers(20, size=(3, N))
    rows = answers + 20 * np.arange(3)[:, None]
    dummies = sp.csr_array((np.ones(3 * N), (rows.ravel(), np.tile(np.arange(N), 3))))
    return answers, dummies, rng.dirichlet(np.full(20, 10.0), 3)


def test_raking_with_dependent_dummies_is_proved():
    answers, dummies, shares = survey()
    fitted = np.full(N, 1 / N)
    for _ in range(20):
        for answer, share in zip(answers, shares, strict=True):
            fitted *= (share / np.bincount(answer, fitted))[answer]
    solution = up.WeightProblem.over(N, up.Entropy()).linear(dummies, exactly=shares.ravel()).solve()
    assert_allclose(solution.weights, fitted, rtol=1e-11)
    assert solution.certificate.error_bound < 1e-9 / N
    assert "of a weight" in solution.certificate.summary()


@pytest.mark.parametrize("miss", [1e-2, 1e-5])
def test_margins_that_disagree_are_refuted_in_few_steps(miss, capsys):
    _, dummies, shares = survey()
    shares[0] *= 1 + miss
    form = up.WeightProblem.over(N, up.Entropy()).linear(dummies, exactly=shares.ravel()).to_form()
    with np.errstate(all="ignore"):
        assert not uncoupled.solve(form, 1e-8, watch=Watch(progress=True)).certificate
        assert uncoupled.conflict(form).shortfall > 0
    assert len(capsys.readouterr().err.splitlines()) < 30


@pytest.mark.parametrize(
    ("paradigm", "response"),
    [
        (up.Entropy(1), np.exp),
        (up.Unified(N / 2, 2), lambda slope: np.maximum(slope, 0) / N),
        (up.Unified(N**2 / 3, 3), lambda slope: np.sqrt(np.maximum(slope, 0)) / N),
        (up.Unified(1e-3, 2), lambda slope: np.maximum(slope, 0) / 2e-3),
    ],
    ids=["entropy", "q = 2", "q = 3", "nearly linear"],
)
def test_caps_match_a_scalar_root(paradigm, response):
    cap = 1.5 / N
    root = brentq(lambda nu: np.minimum(response(nu - LOSSES), cap).sum() - 1, -30, 30, xtol=1e-15)
    solution = up.WeightProblem(LOSSES, paradigm).bounds(upper=cap).solve()
    assert_allclose(solution.weights, np.minimum(response(root - LOSSES), cap), atol=1e-7 / N, rtol=0)
    assert solution.certificate.relative_error < 1e-6


def test_a_group_that_the_sample_misses():
    solution = up.WeightProblem(LOSSES, up.Entropy()).group([5, 6], at_least=0.3).solve()
    expected = np.exp(-LOSSES)
    inside = np.isin(np.arange(N), [5, 6])
    expected *= np.where(inside, 0.3 / expected[inside].sum(), 0.7 / expected[~inside].sum())
    assert_allclose(solution.weights, expected, rtol=1e-11)


def test_groups_that_each_lean_on_a_few_tiny_losses():
    losses = abs(LOSSES) ** 2
    sectors = np.arange(N) % 6
    solution = (
        up.WeightProblem(losses, up.Unified(1e-12, -1))
        .group_by(sectors, exactly=1 / 6)
        .solve("analytic", fallback=False)
    )
    for sector in range(6):  # each is a simplex of its own, in other units
        expected = up.Unified(36e-12, -1).weights(losses[sectors == sector]) / 6
        assert_allclose(solution.weights[sectors == sector], expected, rtol=1e-8)


def test_an_error_that_is_small_only_in_absolute_terms_is_rejected():
    problem = up.WeightProblem.over(N, up.Entropy())
    weights = np.full((N, 1), 1 / N)
    weights[7] *= 1 - 1e-5
    with np.errstate(all="ignore"):
        verdict = uncoupled.judge(problem.to_form(), weights, np.zeros((0, 1)), 1e-8).certificate.row(0)
    assert verdict.error < 1e-8
    assert verdict.relative_error >= 1e-5
    assert not verdict.ok


def test_a_large_box():
    solution = up.WeightProblem(LOSSES, up.Unified(1, 2), "orthant").bounds(upper=1).solve()
    assert_allclose(solution.weights, np.clip(-LOSSES / 2, 0, 1), rtol=1e-15)


@pytest.mark.parametrize("losses", [LOSSES, np.sort(LOSSES)], ids=["shuffled", "sorted"])
def test_cvar_takes_the_smallest_losses(losses):
    solution = up.WeightProblem(losses).bounds(upper=20 / N).solve()
    assert np.array_equal(np.flatnonzero(solution.weights), np.sort(np.argsort(losses)[: N // 20]))
    assert solution.certificate.unique is True
    assert solution.certificate.relative_error < 1e-9


def test_sifting_matches_one_linear_program():
    n = 6000
    rng = np.random.default_rng(2)
    matrix = np.vstack([rng.normal(size=n), -1.0 * (np.arange(n) % 1000 == 7)])
    limits = np.array([-0.3, -0.01])
    problem = up.WeightProblem(LOSSES[:n]).bounds(upper=20 / n)
    solution = problem.linear(matrix, at_most=limits).solve()
    whole = linprog(
        LOSSES[:n], matrix, limits, np.ones((1, n)), [1], (0, 20 / n), options={"presolve": False}
    )
    assert_allclose(solution.weights, whole.x, atol=1e-10)
    assert solution.certificate.unique is True
    with pytest.raises(up.InfeasibleError):
        problem.linear(matrix, at_most=[-3, -0.01]).solve()


def test_sifting_takes_in_the_items_that_its_sample_misjudged():
    n = 6000
    heavy_tailed = np.random.default_rng(0).standard_cauchy((2, n))
    limits = np.array([-2.0, -2.0])
    problem = up.WeightProblem(LOSSES[:n]).bounds(upper=3 / n).linear(heavy_tailed, at_most=limits)
    whole = linprog(
        LOSSES[:n], heavy_tailed, limits, np.ones((1, n)), [1], (0, 3 / n), options={"presolve": False}
    )
    assert_allclose(problem.solve("analytic", fallback=False).weights, whole.x, atol=1e-10)


def test_balancing_needs_no_copy_of_its_rows():
    covariates = np.random.default_rng(3).normal(size=(30, N))
    form = up.WeightProblem.over(N, up.Entropy()).linear(covariates, exactly=0.05).to_form()
    tracemalloc.start()
    with np.errstate(all="ignore"):
        answer = uncoupled.solve(form, 1e-8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answer.certificate.relative_error < 1e-9
    assert peak < covariates.nbytes
