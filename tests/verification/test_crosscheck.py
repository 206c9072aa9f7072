import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, softmax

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
def test_sound_solvers_pass_over_many_seeds(solver):
    assert [seed for seed in range(40) if not up.crosscheck(solver, NR, seed=seed).ok] == []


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


def test_cases_that_get_no_verdict_are_listed():
    report = up.crosscheck(lambda f: f**-0.5, up.Unified(1, -1), domain="orthant")
    assert report.ok
    assert {skip.name for skip in report.skipped} == {"zeros"}
    assert "Not judged in zeros" in str(report)
    with pytest.raises(up.InputError, match="Row 1 of losses"):
        up.crosscheck(lambda f: f**-0.5, up.Unified(1, -1), domain="orthant", losses=[[1, 2], [0, 1]])
    with pytest.raises(AssertionError, match="Not judged in many_items"):
        assert_solves(by_sorting, up.WeightProblem([1, 2], NR), families=["ties", "many_items"])


def nan_at_ties(f):
    return by_sorting(f) * np.prod(np.diff(np.sort(f)) / np.diff(np.sort(f)))


@pytest.mark.parametrize(
    ("solver", "paradigm", "seen"),
    [
        (nan_at_ties, NR, "tied losses"),
        (lambda f: by_sorting(f) * (np.ptp(f) / np.ptp(f)), NR, "all equal"),
        (lambda f: inverse(f) if f.all() else np.full(len(f), 1 / len(f)), ED, "a zero loss"),
        (lambda f: inverse(np.where(f == 0, 1e-3, f)), ED, "a zero loss"),
        (lambda f: by_sorting(f) * (np.nan if len(f) == 5 else 1), NR, "returned NaN"),
    ],
)
def test_a_diagnosis_that_is_not_sure_says_what_it_saw(solver, paradigm, seen):
    diagnosis = up.crosscheck(solver, paradigm).diagnosis
    assert seen in diagnosis
    assert "overflow" not in diagnosis
    assert "epsilon" not in diagnosis


def test_zeros_alone_are_not_put_down_to_a_slip():
    assert "only zeros" in up.crosscheck(np.zeros_like, NR, domain="orthant").diagnosis


def test_a_slip_is_not_named_unless_it_explains_the_right_outputs_too():
    diagnosis = up.crosscheck(lambda f: by_sorting(2 * f if len(f) == 20 else f), NR).diagnosis
    assert "factor" not in diagnosis
    assert "factor" not in up.crosscheck_outputs([[1, 2]], [[0.7, 0.3]], NR).diagnosis


@pytest.mark.parametrize(("count", "decimals"), [(5, 2), (50, 3), (300, 4), (20_000, 6)])
def test_rounding_is_forgiven_only_while_the_digits_say_something(count, decimals):
    losses = np.linspace(0.1, 1, count)
    right = softmax(-losses / 2)

    def judged(weights, decimals):
        rounding = 0.5 * 10.0**-decimals
        return up.crosscheck_outputs(losses, weights.round(decimals), up.Entropy(2), rounding=rounding)

    assert judged(right, decimals).ok
    for shown in (0, decimals - 1, decimals):
        assert not judged(np.zeros(count), shown).ok
        assert not judged(np.full(count, 1 / count), shown).ok
    assert "too few digits" in judged(right, decimals - 1).diagnosis


def test_zeros_do_not_pass_for_one_of_many_optima():
    assert not up.crosscheck_outputs(np.ones(300), np.zeros(300), up.Unified(0), rounding=0.005).ok
    assert up.crosscheck_outputs([1, 1, 1, 2], [0.67, 0.34, 0, 0], up.Unified(0), rounding=0.005).ok
    assert not up.crosscheck_outputs([0, 0, 1], [0.5, 0.5, 0], up.RootLoss(1)).ok


def test_small_weights_are_judged_relative_to_their_size():
    losses = np.linspace(0, 1, 10_000)
    off = softmax(-losses * (1 + 1e-4))
    assert abs(off - softmax(-losses)).max() < 1e-8
    assert not up.crosscheck_outputs(losses, off, up.Entropy(1)).ok


FRAME = pd.DataFrame([[1, 2, 4], [3, 2.5, 2]], index=["mon", "tue"], columns=list("abc"))
WEIGHTS = pd.DataFrame([by_sorting(row) for row in FRAME.to_numpy()], FRAME.index, FRAME.columns)


@pytest.mark.parametrize("order", ["abc", "cab", "bac"])
@pytest.mark.parametrize("model", [NR, up.WeightProblem(FRAME.iloc[0], NR).bounds(upper={"c": 0.6})], ids=str)
def test_labelled_tables_are_aligned(order, model):
    losses = FRAME[list(order)]
    turned = WEIGHTS.iloc[::-1, ::-1]
    records = WEIGHTS.iloc[:, ::-1].to_dict("records")
    for outputs in (turned, records, WEIGHTS.to_dict("list"), WEIGHTS[list(order)].to_numpy()):
        assert up.crosscheck_outputs(losses, outputs, model).ok
    assert not up.crosscheck_outputs(losses, WEIGHTS.set_axis(["tue", "mon"]), model).ok
    assert not up.crosscheck_outputs(losses, WEIGHTS.set_axis(list("cba"), axis=1), model).ok
    coarse = pd.DataFrame([[0, 0.005, 0.005], [0.005, 0.005, 0.005]], FRAME.index, FRAME.columns)
    for rounding in (coarse, coarse.iloc[::-1, ::-1].to_numpy()):
        assert up.crosscheck_outputs(
            losses, turned + 0.9 * coarse.iloc[::-1, ::-1], model, rounding=rounding
        ).ok
    labels = pd.Series({"tue": "late", "mon": "early"})
    report = up.crosscheck_outputs(losses, turned.mul([1, 2], axis=0), model, labels=labels)
    assert [(family.name, family.ok) for family in report.families] == [("early", False), ("late", True)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outputs": WEIGHTS.rename(columns={"c": "d"})}, "'d'"),
        ({"outputs": WEIGHTS.rename(index={"tue": "wed"})}, "'wed'"),
        ({"labels": ["one"]}, "each of the 2 rows"),
        ({"rounding": -1}, "at least 0"),
        ({"rounding": [1, 2]}, "shape"),
        ({"losses": FRAME * np.nan}, "NaN"),
    ],
)
def test_tables_that_do_not_match_are_refused(options, cause):
    with pytest.raises(up.InputError, match=cause):
        up.crosscheck_outputs(**{"losses": FRAME, "outputs": WEIGHTS, "paradigm": NR} | options)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_solver_may_return_its_weights_by_name(kind):
    template = up.WeightProblem(FRAME.iloc[0], NR)

    def named(names):
        return lambda f: kind(dict(zip(names, by_sorting(f)[::-1], strict=True)))

    assert up.crosscheck(named("cba"), template, losses=FRAME[list("bca")]).ok
    assert not up.crosscheck(named("abc"), template).ok
    assert "'d'" in up.crosscheck(named("dba"), template).diagnosis


def box(penalty, count=6):
    return up.WeightProblem(np.ones(count), penalty and up.Custom(penalty), "orthant").bounds(upper=1)


@pytest.mark.parametrize("age", [1e-6, 0.7, 1e5])
@pytest.mark.parametrize(
    ("penalty", "solver"),
    [
        (lambda a, age: -age * a, lambda f, age: 1.0 * (f < age)),
        (lambda a, age: age * (a**2 / 2 - a), lambda f, age: np.maximum(1 - f / age, 0)),
        (lambda a, age: -age * (cp.entr(a) + a), lambda f, age: np.exp(-f / age)),
        (lambda a, age: -age * (cp.entr(a) + cp.entr(1 - a)), lambda f, age: expit(-f / age)),
    ],
    ids=["hard", "linear", "exponential", "logistic"],
)
def test_self_paced_solvers(penalty, solver, age):
    template = box(lambda a: penalty(a, age))
    report = up.crosscheck(lambda f: solver(f, age), template)
    assert report.ok, report
    assert not report.skipped
    few = ["ordinary", "support_edge"]
    assert not up.crosscheck(lambda f: solver(f, 1.02 * age), template, families=few).ok
    assert not up.crosscheck(np.zeros_like, template, families=few).ok


def test_losses_go_negative_where_the_weights_need_that():
    assert up.crosscheck(lambda f: 1.0 * (f < 0), box(None)).ok
    assert not up.crosscheck(np.zeros_like, box(None)).ok
    assert up.crosscheck(lambda f: np.clip(-f / 2, 0, 1), box(cp.square)).ok
    assert "ignores" in up.crosscheck(lambda f: np.maximum(-f / 2, 0), box(cp.square)).diagnosis
    assert up.crosscheck(lambda f: np.maximum(-f / 2, 0), NR, domain="orthant").ok
    assert not up.crosscheck(lambda f: np.clip(-f / 2, 0, 1), NR, domain="orthant").ok


@pytest.mark.parametrize("strength", [1e-5, 1.0, 1e5])
def test_a_custom_penalty_with_a_total(strength):
    def solver(f, strength=strength):
        f = (f - np.sort(f)[1]) / strength
        return expit(brentq(lambda nu: expit(nu - f).sum() - 1.5, -50, 50, xtol=1e-14) - f)

    binary = up.Custom(lambda a: -strength * (cp.entr(a) + cp.entr(1 - a)))
    template = up.WeightProblem.over(5, binary, total=1.5)
    assert_solves(solver, template)
    assert "factor of 1.01" in up.crosscheck(lambda f: solver(f, 1.01 * strength), template).diagnosis


def test_the_k_smallest_losses_with_no_paradigm():
    template = up.WeightProblem(np.arange(6), total=2).bounds(upper=1)
    assert_solves(lambda f: 1.0 * (f.argsort().argsort() < 2), template)
    assert not up.crosscheck(lambda f: 2.0 * (f.argsort().argsort() < 1), template).ok


def test_a_limit_that_seldom_binds_is_pressed():
    template = up.WeightProblem(np.arange(60.0), up.Entropy(1))
    for limited in (template.bounds(upper={31: 0.9}), template.group([30, 31], at_most=0.9)):
        report = up.crosscheck(lambda f: softmax(-f), limited)
        assert [family.name for family in report.families if not family.ok] == ["binding_limits"]


@pytest.mark.parametrize("paradigm", [NR, None], ids=str)
def test_a_solver_off_by_1e_4_under_a_penalty_fails(paradigm):
    centre = np.array([0.4, 0.3, 0.2, 0.1])
    template = up.WeightProblem([1, 2, 3, 4], paradigm).least_squares(np.eye(4), centre, strength=3)
    curvature = 3 if paradigm is None else 4

    def solver(f):
        return by_sorting((f - f.min() - 6 * centre) / curvature)

    assert_solves(solver, template)
    assert not up.crosscheck(lambda f: 0.9999 * solver(f) + 0.0001 / 4, template).ok


def test_a_solver_that_is_wrong_only_among_many_optima_fails():
    template = up.WeightProblem([1, 2, 3, 4]).effective_size(at_least=2)

    def solver(f):
        return np.eye(4)[0] if np.ptp(f) == 0 else template.with_losses(f).solve("analytic").weights

    report = up.crosscheck(solver, template, families=["ties"])
    assert (report.ok, report.skipped) == (False, ())
    assert "break effective_size" in report.diagnosis


def test_a_counterexample_keeps_enough_items_for_the_paradigm():
    assert len(up.crosscheck(np.zeros_like, up.KSparse(3)).counterexample.losses) == 3


@pytest.mark.parametrize("penalty", [lambda a: -cp.log(0.5 - a), lambda a: -cp.log(a - 0.1)])
def test_the_number_of_items_suits_the_penalty(penalty):
    paradigm = up.Custom(penalty)
    report = up.crosscheck(paradigm.weights, paradigm)
    assert (report.ok, report.skipped) == (True, ())


def test_a_huge_loss_at_its_cap_earns_no_tolerance():
    template = up.WeightProblem([-1e13, 1, 1.2], NR).bounds(upper=0.5)
    assert up.crosscheck_outputs(template.losses, [0.5, 0.3, 0.2], template).ok
    assert not up.crosscheck_outputs(template.losses, [0.5, 0.301, 0.199], template).ok


def test_rounding_excuses_wrong_numbers_but_no_exception():
    losses = [1e17, 1e17 + 16]
    with pytest.raises(up.InputError, match="last digits"):
        up.crosscheck(np.zeros_like, NR, families=[], losses=losses)
    assert "raised IndexError" in up.crosscheck(lambda f: f[2], NR, families=[], losses=losses).diagnosis


def test_rounded_coefficients_pass_at_any_scale():
    # At losses 3 and 4 they are in the ratio 16 to 9, so 0.355 goes with 0.1997.
    def judged(coefficients, rounding):
        return up.crosscheck_outputs([3, 4], coefficients, ED, returns="coefficients", rounding=rounding).ok

    assert judged([0.355, 0.2], 0.0005)
    assert judged([35.5, 20.0], 0.05)
    assert not judged([0.355, 0.2], 0.0)
    assert not judged([0.355, 0.202], 0.0005)


def test_coefficients_are_judged_by_their_weights_among_many_optima():
    template = up.WeightProblem([0, 0, 1], ED).bounds(upper=0.7)

    def judged(weights):
        return up.crosscheck_outputs([0, 0, 1], np.square(weights), template, returns="coefficients").ok

    assert judged([0.65, 0.35, 0])
    assert not judged([0.75, 0.25, 0])


@pytest.mark.parametrize(("kind", "divergence"), [("kl", 0.36806), ("chi2", 0.64)])
def test_a_broken_divergence_is_named(kind, divergence):
    for level, verdict in ((0.99 * divergence, "Feasibility"), (1.01 * divergence, "Stationarity")):
        template = up.WeightProblem([1, 2]).divergence(at_most=level, kind=kind)
        assert verdict in up.crosscheck_outputs([1, 2], [0.9, 0.1], template).diagnosis


@pytest.mark.parametrize("spoil", [abs, lambda f: np.maximum(f, 0)], ids=["abs", "clipped"])
@pytest.mark.parametrize("model", [NR, up.WeightProblem([1, 2, 4], NR), up.WeightProblem([1, 2, 4])], ids=str)
def test_a_solver_that_is_wrong_only_on_negative_losses_fails(spoil, model):
    solver = by_sorting if getattr(model, "paradigm", NR) == NR else lambda f: np.eye(len(f))[f.argmin()]
    report = up.crosscheck(lambda f: solver(spoil(f)), model)
    assert [family.name for family in report.families if not family.ok] == ["negative"]
    assert "a negative loss" in report.diagnosis


def test_a_nan_that_was_written_down_is_a_finding():
    report = up.crosscheck_outputs([1, 2], [np.nan, 0.25], NR, rounding=[np.nan, 0.005])
    assert "returned NaN" in report.diagnosis
    with pytest.raises(up.InputError, match="at least 0"):
        up.crosscheck_outputs([1, 2], [0.75, 0.25], NR, rounding=[np.nan, 0.005])


def test_limits_across_rows_are_bounds_on_each_case():
    template = up.WeightProblem([1, 2, 3, 4], NR)
    capped = template.bounds(upper=0.4)
    assert_solves(
        lambda f: capped.with_losses(f).solve("analytic").weights, template.across_rows(at_most=0.4)
    )


def test_an_item_that_is_absent_from_a_template_stays_so():
    template = up.WeightProblem({"a": 1, "b": 2, "gone": np.inf}, NR).least_squares({"a": 1, "b": -1}, 0, 0.5)

    def solver(f):  # on two items, that fit is a further sum(a**2) less a constant
        return np.append(by_sorting(f[:2] / 2), 0)

    report = up.crosscheck(solver, template)
    assert (report.ok, report.skipped) == (True, ())
    assert not up.crosscheck(lambda f: solver(2 * f), template).ok
