import numpy as np
import pytest
from scipy.optimize import brentq

import upcvx as up
from upcvx.testing import assert_solves

NR, ED = up.Unified(1, 2), up.ExponentialDecay(2)


def unit(values):
    return values / values.sum()


def by_sorting(f):
    v = -f / 2
    sums = np.cumsum(np.sort(v)[::-1]) - 1
    return np.maximum(v - (sums / np.arange(1, len(v) + 1, dtype=v.dtype)).max(), 0)


def by_root_finding(f, lam=1.0, q=2.0):
    def weights(nu):
        return np.maximum((nu - (f - f.min())) / (lam * q), 0) ** (1 / (q - 1))

    ends = sorted(lam * q * a ** (q - 1) for a in (0.5 / len(f), 2.0))
    return weights(brentq(lambda nu: weights(nu).sum() - 1, *ends, xtol=1e-300, rtol=1e-15))


def by_dropping(f):
    kept = np.ones(len(f), dtype=bool)
    while ((a := np.where(kept, 1 / kept.sum() - (f - f[kept].mean()) / 2, 0)) < 0).any():
        kept &= a > 0
    return a


def inverse(f, power=1.0):
    return unit((f == 0).astype(f.dtype) if f.min() == 0 else (f.min() / f) ** power)


def sorts_in_place(f):
    weights = by_sorting(f)
    f.sort()
    return weights


def assumes_sorted(f):
    return np.maximum(-f / 2 - ((np.cumsum(-f / 2) - 1) / np.arange(1, len(f) + 1)).max(), 0)


WRONG = {
    "Lemma 2 normalised": (lambda f: inverse(f, 0.5), up.Unified(1, -1), "normalises Lemma 2"),
    "Lemma 2": (lambda f: f**-0.5, up.Unified(1, -1), "orthant"),
    "coefficients": (lambda f: inverse(f, 2.0), ED, "returns the coefficients"),
    "raw coefficients": (lambda f: 0.5 / np.sqrt(f), up.RootLoss(0.5), "returns the coefficients"),
    "1/gamma": (lambda f: inverse(f, 1 / 3), up.ExponentialDecay(3), "confuses gamma, p and q"),
    "q for p": (lambda f: by_root_finding(f, 0.5, 2.0), up.Unified(-0.5, 0.5), "gamma = 1/q"),
    "factor": (lambda f: by_sorting(2 * f), NR, "lam off by a factor of 0.5"),
    "factor q": (lambda f: by_root_finding(f, 1 / 1.5, 1.5), up.Unified(1, 1.5), "factor of 0.6667"),
    "clipped": (
        lambda f: unit(np.maximum(1 / len(f) - (f - f.mean()) / 2, 0)),
        NR,
        "clips negative weights once",
    ),
    "epsilon": (lambda f: unit(1 / (f + 1e-8)), ED, "epsilon of 1e-08"),
    "epsilon outside a root": (lambda f: unit(1 / (np.sqrt(f) + 1e-6)), up.RootLoss(0.5), "epsilon"),
    "overflow": (lambda f: unit(np.exp(-f)), up.Entropy(1), "overflow"),
    "zero": (lambda f: unit(1 / f), ED, "zero loss"),
    "sign": (lambda f: by_sorting(-f), NR, "sign"),
    "order": (lambda f: by_sorting(np.sort(f)), NR, "order of the items"),
    "assumes sorted": (assumes_sorted, NR, "Feasibility fails"),
    "softmax": (lambda f: up.Entropy(2).weights(f), NR, "Stationarity fails"),
    "argmin": (lambda f: np.eye(len(f))[f.argmin()], NR, "Complementary slackness fails"),
    "in place": (sorts_in_place, NR, "changed its input"),
    "shape": (lambda f: by_sorting(f)[None], NR, "returned shape"),
    "raises": (lambda f: by_sorting(f) + 0 * f[1], NR, "raised IndexError"),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", WRONG)
def test_wrong_solvers_are_caught_and_diagnosed(name, seed):
    solver, paradigm, diagnosis = WRONG[name]
    report = up.crosscheck(solver, paradigm, seed=seed)
    assert not report.ok
    assert diagnosis in report.diagnosis
    assert len(report.counterexample.losses) <= 3
    assert all(
        len(f"{loss:.15g}".split("e")[0].replace(".", "").strip("0")) <= 3
        for loss in report.counterexample.losses
    )
    exec(report.counterexample.code, {"np": np, "solver": paradigm.weights})
    with np.errstate(all="ignore"), pytest.raises((AssertionError, IndexError)):
        exec(report.counterexample.code, {"np": np, "solver": solver})


@pytest.mark.parametrize("solver", [by_sorting, by_root_finding, by_dropping])
def test_sound_solvers_pass_over_100_seeds(solver):
    assert [seed for seed in range(100) if not up.crosscheck(solver, NR, seed=seed).ok] == []


@pytest.mark.parametrize(
    ("solver", "paradigm", "options"),
    [
        (lambda f: by_sorting(f.astype(np.float32)), NR, {}),
        (lambda f: inverse(f.astype(np.float32)), ED, {}),
        (
            lambda f: up.ExponentialDecay(1.0001).weights(f.astype(np.float32)),
            up.ExponentialDecay(1.0001),
            {},
        ),
        (lambda f: by_root_finding(f, -1e-3, 0.3), up.Unified(-1e-3, 0.3), {}),
        (lambda f: by_root_finding(f, 50.0, 3.0), up.Unified(50, 3), {}),
        (lambda f: list(np.eye(len(f))[f.argmin()]), up.ExponentialDecay(1), {}),
        (lambda f: 1 / (2 * np.sqrt(f)), up.RootLoss(0.5), {"returns": "coefficients"}),
        (lambda f: f**-0.5, up.Unified(1, -1), {"domain": "orthant"}),
        (up.KSparse(3).weights, up.KSparse(3), {}),
    ],
)
def test_other_sound_solvers_pass(solver, paradigm, options):
    for seed in range(3):
        assert_solves(solver, paradigm, seed=seed, **options)


def test_a_template_with_bounds():
    def capped(f):
        def weights(nu):
            return np.clip((nu - (f - f.min())) / 2, 0, 0.4)

        return weights(
            brentq(lambda nu: weights(nu).sum() - 1, 0, np.ptp(f) + 2, xtol=1e-13, rtol=1e-15, maxiter=500)
        )

    template = up.WeightProblem([1, 2, 3, 4], NR).bounds(upper=0.4)
    assert up.crosscheck(capped, template).ok
    assert "ignores" in up.crosscheck(by_sorting, template).diagnosis
    assert "renormalises" in up.crosscheck(lambda f: unit(np.minimum(by_sorting(f), 0.4)), template).diagnosis


def test_families_and_own_losses():
    def wrong_at_seven(f):
        return by_sorting(f) * (7.0 not in f)

    report = up.crosscheck(wrong_at_seven, NR, families=["ties"], losses=[[1, 2], [3, 7, 9]])
    assert [(family.name, family.failures) for family in report.families] == [("ties", 0), ("your_losses", 1)]
    with pytest.raises(up.InputError, match="Did you mean 'ties'"):
        up.crosscheck(by_sorting, NR, families=["tie"])
    with pytest.raises(up.InputError, match="nothing to check"):
        up.crosscheck(by_sorting, NR, families=[])


def test_assert_solves_shows_the_report():
    with pytest.raises(AssertionError, match=r"(?s)Diagnosis.*np.array"):
        assert_solves(by_sorting, ED)


def test_a_labelled_row_that_cannot_be_judged_is_not_passed_over():
    losses, outputs = [[1, 2], [1e17, 1e17 + 16]], [[0.75, 0.25], [9, 9]]  # row 1 hangs on its last digit
    with pytest.raises(up.InputError, match="Row 1"):
        up.crosscheck_outputs(losses, outputs, up.Unified(1, 2), labels=["monday", "tuesday"])
