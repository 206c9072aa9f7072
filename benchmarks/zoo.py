"""Weight problems as people type them into CVXPY, on seeded data, beside CVXPY with its default solver.

Each function takes a size, and returns the number of items, the total (None for none), an objective, and
constraints. The time of either side includes building the expressions, and ours includes the certificate.
"""

import re
import time
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from scipy.special import softmax, xlogy

import upcvx as up
from benchmarks import timing

TIME_LIMIT = 20  # seconds
SHOWN = 3  # of the quickest and of the slowest problems
ZOO = {}


def case(build):
    ZOO[build.__name__] = build
    return build


def free(a):
    return []


def returns(days, assets=20):
    rng = np.random.default_rng(0)
    own = rng.standard_t(4, (days, assets)) * rng.uniform(0.5, 2, assets)
    return 0.008 * (rng.standard_t(4, (days, 1)) + own) + 5e-4


def factors(assets):
    rng = np.random.default_rng(1)
    exposures = 0.03 * rng.normal(size=(50, assets))
    exposures[0] = 0.16 * rng.normal(1, 0.3, assets)
    return (
        exposures,
        rng.uniform(0.15, 0.5, assets),
        rng.normal(0.05, 0.03, assets),
        rng.dirichlet(np.ones(assets)),
    )


def survey(size):
    rng = np.random.default_rng(2)
    design, codes = rng.lognormal(6, 0.4, size), rng.integers(6, size=(4, size))
    dummies = np.vstack([code == np.arange(6)[:, None] for code in codes]).astype(float)
    return design, dummies, dummies @ (design * np.exp(0.15 * (codes[0] - 2.5) - 0.1 * (codes[1] - 2.5)))


def forecasts(size, models=8):
    rng = np.random.default_rng(3)
    truth = rng.standard_t(5, size)
    return truth[:, None] + rng.standard_t(4, (size, models)) * np.linspace(0.5, 2, models), truth


@case
def volatility_cap(days=1000):
    R = returns(days)
    return 20, 1, lambda a: -R.mean(0) @ a, lambda a: [cp.quad_form(a, np.cov(R.T)) <= 0.013**2]


@case
def mean_and_two_norms(days=1000):
    R = returns(days)
    root = np.linalg.cholesky(np.cov(R.T)).T
    return (
        20,
        1,
        lambda a: -R.mean(0) @ a + 0.1 * cp.norm(root @ a) + 0.05 * cp.norm(cp.multiply(R.std(0), a)),
        free,
    )


@case
def cvar(days=8000):
    R = returns(days)
    return 20, 1, lambda a: cp.cvar(-R @ a, 0.95), free


@case
def cvar_with_own_variable(days=2000):
    R, level = returns(days, 200), cp.Variable()
    return 200, 1, lambda a: level + cp.sum(cp.pos(-R @ a - level)) / (days / 20), free


@case
def cvar_limit(days=1000):
    R = returns(days)
    return (
        20,
        1,
        lambda a: -R.mean(0) @ a,
        lambda a: [cp.sum_largest(-R @ a, days // 20) / (days // 20) <= 0.028],
    )


@case
def semivariance_cap(days=1000):
    R = returns(days)
    return 20, 1, lambda a: -R.mean(0) @ a, lambda a: [cp.sum_squares(cp.neg(R @ a)) / days <= 0.15**2 / 252]


@case
def worst_day(days=1000):
    R = returns(days)
    return 20, 1, lambda a: cp.max(-R @ a), free


@case
def entropic_risk(days=1000):
    R = returns(days)
    return 20, 1, lambda a: cp.log_sum_exp(-20 * R @ a), free


@case
def spectral_risk(days=100):
    R = returns(days)
    return 20, 1, lambda a: cp.dotsort(-R @ a, np.linspace(1, 0, days) ** 4), free


@case
def ulcer_index(days=1000):
    wealth, peak = returns(days).cumsum(0), cp.Variable(days)
    return (
        20,
        1,
        lambda a: cp.norm(peak - wealth @ a),
        lambda a: [peak >= wealth @ a, cp.diff(peak) >= 0, peak >= 0],
    )


@case
def trading_costs(days=1000):
    R = returns(days)

    def cost(a):
        trades = cp.abs(a - 0.05)
        return -R.mean(0) @ a + 3 * cp.quad_form(a, np.cov(R.T)) + cp.sum(2e-4 * trades + 2e-3 * trades**1.5)

    return 20, 1, cost, free


@case
def factor_risk_with_caps(n=3000):
    F, own, alpha, _ = factors(n)
    return (
        n,
        1,
        lambda a: -alpha @ a + 5 * (cp.sum_squares(F @ a) + own**2 @ cp.square(a)),
        lambda a: [a <= 0.02],
    )


@case
def tracking_with_impact(n=2000):
    F, own, alpha, index = factors(n)

    def tracking(a):
        return [cp.norm(cp.hstack([F @ (a - index), cp.multiply(own, a - index)])) <= 0.02]

    return n, 1, lambda a: -alpha @ a + 0.1 * cp.sum(cp.abs(a - index) ** 1.5), tracking


@case
def kelly_with_a_risk_limit(outcomes=100):
    rng = np.random.default_rng(4)
    odds = rng.dirichlet(np.ones(outcomes))
    payoffs = rng.choice([0.2, 0.9, 1.1, 1.3, 2], (outcomes, 20), p=[0.03, 0.4, 0.35, 0.19, 0.03])
    payoffs[:, -1] = 1
    return (
        20,
        1,
        lambda a: -odds @ cp.log(payoffs @ a),
        lambda a: [cp.log_sum_exp(np.log(odds) - 6 * cp.log(payoffs @ a)) <= 0],
    )


@case
def channel_capacity(outputs=200):
    channel = np.exp(-((np.linspace(-8, 8, outputs)[:, None] - np.linspace(-3, 3, 101)) ** 2) / 2)
    channel /= channel.sum(0)
    return 101, 1, lambda a: -xlogy(channel, channel).sum(0) @ a - cp.sum(cp.entr(channel @ a)), free


@case
def d_optimal_design(n=501):
    V = np.vander(np.linspace(-1, 1, n), 4)
    return n, 1, lambda a: -cp.log_det(V.T @ cp.diag(a) @ V), free


@case
def mixture_on_a_grid(samples=500):
    rng = np.random.default_rng(5)
    x = rng.choice([0, 0, 0, 3.0], samples) + rng.normal(size=samples)
    densities = np.exp(-((x[:, None] - np.linspace(x.min(), x.max(), 100)) ** 2) / 2)
    return 100, 1, lambda a: -cp.mean(cp.log(densities @ a)), free


@case
def smooth_density(n=200):
    counts = np.histogram(returns(8000)[:, 0].clip(-0.1, 0.1), n)[0]
    seen = counts > 0
    return n, 1, lambda a: -counts[seen] @ cp.log(a[seen]) + 2000 * cp.norm1(cp.diff(a, 2)), free


@case
def quantile_blend(samples=2000):
    X, y = forecasts(samples)
    return 8, 1, lambda a: cp.sum(cp.maximum(0.9 * (y - X @ a), -0.1 * (y - X @ a))), free


@case
def huber_blend(samples=2000):
    X, y = forecasts(samples)
    return 8, 1, lambda a: cp.sum(cp.huber(X @ a - y, 0.5)), free


@case
def logistic_blend(samples=3000):
    X, y = forecasts(samples, 10)
    return 10, 1, lambda a: cp.sum(cp.logistic(-cp.multiply(np.sign(y), X @ a))), free


@case
def control_with_an_intercept(n=50):
    rng = np.random.default_rng(6)
    donors, level = 100 + 20 * rng.normal(size=n) + 3 * rng.normal(size=(20, n)).cumsum(0), cp.Variable()
    treated = donors[:, :4].mean(1) + 30 + rng.normal(size=20)
    return n, 1, lambda a: cp.sum_squares(level + donors @ a - treated) + 50 * cp.sum_squares(a), free


@case
def balance_within_a_band(n=16_000):
    Z = np.random.default_rng(7).normal(size=(8, n)) + 0.3
    return n, 1, cp.sum_squares, lambda a: [cp.abs(Z @ a) <= 0.02]


@case
def kernel_mean_matching(n=800):
    rng = np.random.default_rng(8)
    source, target = rng.normal(size=(n, 8)), rng.normal(0.5, 1, (200, 8))
    K, k = np.exp(-0.1 * cdist(source, source) ** 2), np.exp(-0.1 * cdist(source, target) ** 2).mean(1)
    return n, 1, lambda a: cp.quad_form(a, cp.psd_wrap(K)) - 2 * k @ a, lambda a: [a <= 0.05]


@case
def ridge_calibration(n=6000):
    design, A, totals = survey(n)

    def distance(a):
        return cp.sum(cp.square(a - design) / design) + 100 * cp.sum(cp.square(A @ a - totals) / totals)

    return n, None, distance, lambda a: [a >= 0.7 * design, a <= 1.4 * design]


@case
def l1_calibration(n=6000):
    design, A, totals = survey(n)
    return (
        n,
        None,
        lambda a: cp.sum(cp.kl_div(a, design)) + 2 * cp.norm1(A @ a - totals),
        lambda a: [a <= 1.4 * design],
    )


@case
def mean_variance(n=60):
    R = returns(500, n)
    return n, 1, lambda a: -R.mean(0) @ a + 4 * cp.quad_form(a, np.cov(R.T)), lambda a: [a <= 4 / n]


@case
def risk_parity(n=100):
    covariance = 252 * np.cov(returns(3 * n, n).T)
    return n, None, lambda a: cp.quad_form(a, covariance) / 2 - cp.sum(cp.log(a)) / n, free


@case
def largest_sharpe_ratio(n=40):
    R = returns(750, n)
    means, covariance = 252 * R.mean(0), 252 * np.cov(R.T)
    return n, None, lambda a: cp.quad_form(a, covariance), lambda a: [means @ a == 1, a <= 0.15 * cp.sum(a)]


@case
def mean_absolute_deviation(days=1500):
    R = returns(days, 50)
    means = R.mean(0)
    floor = np.quantile(means, 0.7)
    return 50, 1, lambda a: cp.mean(cp.abs((R - means) @ a)), lambda a: [means @ a >= floor]


@case
def drawdown_limit(days=500):
    R = returns(days, 15)
    wealth, peak = R.cumsum(0), cp.Variable(days, nonneg=True)
    equal = wealth.mean(1)
    deepest = (np.maximum.accumulate(equal.clip(0)) - equal).max()

    def limits(a):
        return [peak >= wealth @ a, peak[1:] >= peak[:-1], cp.max(peak - wealth @ a) <= 0.9 * deepest]

    return 15, 1, lambda a: -252 * R.mean(0) @ a, limits


@case
def rebalancing_in_dollars(n=300):
    F, own, alpha, index = factors(n)
    fund, sectors = 1e6, np.arange(n) % 10 == np.arange(10)[:, None]
    held = fund * index

    def utility(a):
        risk = cp.sum_squares(F @ a) + cp.sum_squares(cp.multiply(own, a))
        return -alpha @ a + 2 / fund * risk + 0.002 * cp.norm1(a - held)

    def limits(a):
        return [cp.norm1(a - held) <= 0.3 * fund, cp.abs(sectors @ (a - held)) <= 0.02 * fund]

    return n, fund, utility, limits


@case
def concentration_limit(n=500):
    F, own, alpha, _ = factors(n)

    def utility(a):
        return -alpha @ a + cp.sum_squares(F @ a) + own**2 @ a**2

    return n, 1, utility, lambda a: [cp.sum_largest(a, 10) <= 0.25]


@case
def worst_of_three_regimes(n=30):
    R = 16 * returns(900, n)
    regimes = [np.cov(part.T) for part in np.split(R, 3)]
    return n, 1, lambda a: -R.mean(0) @ a + 2 * cp.maximum(*(cp.quad_form(a, Q) for Q in regimes)), free


@case
def growth_optimal(days=2500):
    R = returns(days, 30)
    return 30, 1, lambda a: -252 * cp.mean(cp.log1p(R @ a)), lambda a: [a <= 0.25]


@case
def entropy_pooling(scenarios=10_000):
    R = 100 * returns(scenarios, 5).clip(-0.05, 0.05)

    def views(a):
        return [R[:, 0] @ a == 0.2, (R[:, 1] - R[:, 2]) @ a >= 0.1, R[:, 3] ** 2 @ a <= 0.9 * R[:, 3].var()]

    return scenarios, 1, lambda a: cp.sum(cp.rel_entr(a, 1 / scenarios)), views


@case
def empirical_likelihood(n=1500):
    Z = np.random.default_rng(9).normal(size=(4, n)) + 0.05
    return n, 1, lambda a: -cp.mean(cp.log(n * a)), lambda a: [Z @ a == 0]


@case
def logit_calibration(n=2000):
    design, A, totals = survey(n)

    def distance(a):
        return cp.sum(cp.rel_entr(a - design / 4, 0.75 * design) + cp.rel_entr(3 * design - a, 2 * design))

    return n, None, distance, lambda a: [A @ a == totals]


@case
def residual_balancing(n=600):
    rng = np.random.default_rng(10)
    X, treated = rng.normal(size=(150, n)), rng.normal(0.2, 0.1, 150)
    return (
        n,
        1,
        lambda a: cp.sum_squares(a) + cp.norm_inf(X @ a - treated) ** 2,
        lambda a: [a <= n ** (-2 / 3)],
    )


@case
def hellinger_ball(n=1000):
    losses = np.random.default_rng(11).lognormal(size=n)
    return n, 1, lambda a: -losses @ a, lambda a: [cp.sum(cp.sqrt(a / n)) >= 0.98]


@case
def total_variation_ball(n=5000):
    losses = np.random.default_rng(12).lognormal(size=n)
    return n, 1, lambda a: -losses @ a, lambda a: [cp.norm1(a - 1 / n) <= 0.2, a <= 10 / n]


@case
def boosting_with_a_hinge(samples=1000):
    rng = np.random.default_rng(13)
    margins = np.where(rng.random((samples, 60)) < rng.beta(4, 2.5, (samples, 1)), 1.0, -1.0)
    return 60, 1, lambda a: cp.mean(cp.pos(0.2 - margins @ a)) + 0.05 * cp.sum_squares(a), free


@case
def stacking_classifiers(samples=4000):
    rng = np.random.default_rng(14)
    scores = rng.normal(size=(samples, 1, 5)) + rng.normal(size=(samples, 12, 5)) * rng.uniform(
        0.5, 2, (12, 1)
    )
    scores[:, :, 0] += rng.uniform(1.5, 2.5, 12)
    of_the_truth = softmax(scores, axis=2)[:, :, 0]
    return 12, 1, lambda a: -cp.sum(cp.log(of_the_truth @ a)) - cp.sum(cp.entr(a)), free


@case
def minimax_blend(samples=600):
    X, y = forecasts(samples, 15)
    parts = list(zip(np.array_split(X, 6), np.array_split(y, 6), strict=True))
    return 15, 1, lambda a: cp.max(cp.hstack([cp.norm(X @ a - y) for X, y in parts])), free


@case
def group_lasso_blend(samples=400):
    X, y = forecasts(samples, 40)
    families = np.arange(40).reshape(5, 8).T

    def cost(a):
        return cp.sum_squares(X @ a - y) / samples + 0.2 * sum(cp.norm(a[family]) for family in families)

    return 40, 1, cost, free


@case
def spectral_unmixing(bands=200):
    rng = np.random.default_rng(15)
    spectra = 0.5 + 0.02 * rng.normal(size=(bands, 12)).cumsum(0)
    pixel = spectra[:, :3] @ [0.6, 0.3, 0.1] + 0.01 * rng.normal(size=bands)
    return 12, 1, lambda a: cp.norm(spectra @ a - pixel), free


@case
def poisson_deblurring(n=400):
    rng = np.random.default_rng(16)
    blur = sp.diags_array([0.1, 0.2, 0.4, 0.2, 0.1], offsets=range(-2, 3), shape=(n, n), format="csr")
    counts = 1 + rng.poisson(blur @ np.repeat(rng.uniform(5, 60, n // 20), 20))
    return n, None, lambda a: cp.sum(cp.kl_div(counts, blur @ a + 1)) + 0.1 * cp.tv(a), free


@case
def falling_density(n=300):
    counts = np.histogram(np.random.default_rng(17).exponential(size=20 * n), n, (0, 4))[0]
    return n, 1, lambda a: cp.sum_squares(n * (a - counts / counts.sum())), lambda a: [cp.diff(a) <= 0]


@case
def water_filling(n=256):
    rng = np.random.default_rng(18)
    gains, leaks = rng.exponential(2, n), rng.exponential(1, (3, n))
    return n, n, lambda a: -cp.sum(cp.log(1 + cp.multiply(gains, a))), lambda a: [leaks @ a <= 0.8 * n]


@case
def fair_rates(n=400):
    rng = np.random.default_rng(19)
    links = n // 2
    routes = sp.csr_array(
        (np.ones(4 * n), (rng.integers(links, size=4 * n), np.arange(4 * n) // 4)), (links, n)
    )
    capacity = rng.uniform(5, 20, links)
    return n, None, lambda a: cp.sum(cp.inv_pos(a)), lambda a: [routes @ a <= capacity]


@case
def advertising_budget(n=25):
    rng = np.random.default_rng(20)
    reach = rng.exponential(1, (8 * n, n)) * (rng.random((8 * n, n)) < 0.3)
    audience = rng.lognormal(size=8 * n)
    return n, 5, lambda a: audience @ cp.exp(-reach @ a), lambda a: [a <= 0.5]


@case
def e_optimal_design(n=80):
    V = np.random.default_rng(21).normal(size=(n, 5))
    return n, 1, lambda a: -cp.lambda_min(V.T @ cp.diag(a) @ V), free


def by_upcvx(n, total, objective, constraints):
    """The value, and the level of its certificate."""
    domain = {"domain": "orthant"} if total is None else {"total": total}
    problem = up.WeightProblem.over(n, **domain).penalize(objective)
    try:
        solution = (problem if constraints is free else problem.subject_to(constraints)).solve(
            time_limit=TIME_LIMIT
        )
    except up.UpcvxError as error:
        return np.nan, type(error).__name__
    return solution.value, solution.certificate.level


def by_cvxpy(n, total, objective, constraints):
    """The value, and the solver that CVXPY chose."""
    a = cp.Variable(n, nonneg=True)
    problem = cp.Problem(cp.Minimize(objective(a)), constraints(a) + ([cp.sum(a) == total] if total else []))
    try:
        return problem.solve(), problem.solver_stats.solver_name
    except cp.SolverError:
        return np.nan, "SolverError"


def _raced(name):
    """How many times as fast we are, or 0 if we gave no answer, and the problem's row."""
    parts = ZOO[name]()
    contenders = {"ours": partial(by_upcvx, *parts), "theirs": partial(by_cvxpy, *parts)}
    with warnings.catch_warnings(action="ignore"):
        times, results = timing.race(contenders, time.process_time)
    (value, level), (their_value, solver) = results.values()
    ratio = times["theirs"] / times["ours"] if np.isfinite(value) else 0.0
    row = {
        "problem": name.replace("_", " "),
        "items": f"{parts[0]:,}",
        "upcvx": timing.duration(times["ours"]),
        "CVXPY": timing.duration(times["theirs"]),
        "ratio": timing.times_as_fast(ratio),
        "our level": level,
        "its solver": solver,
        "its value less ours, relative": f"{(their_value - value) / abs(value):.0e}",
    }
    return ratio, timing.shown(row)


def rows(data, only):
    """The quickest, the median and the slowest. Every problem is reported as progress."""
    raced = sorted((_raced(name) for name in ZOO if re.search(only, name)), key=lambda pair: -pair[0])
    ratios, ranked = zip(*raced, strict=True)
    yield from ranked[:SHOWN]
    yield {"problem": f"median of {len(ratios)}", "ratio": timing.times_as_fast(np.median(ratios))}
    yield from ranked[SHOWN:][-SHOWN:]


def _job(name, size):
    return partial(by_upcvx, *ZOO[name](size))


GROWN = (
    "cvar_limit",
    "semivariance_cap",
    "ulcer_index",
    "tracking_with_impact",
    "logit_calibration",
)


def growth(data, only):
    """A few problems at their size and at ten times that, or all whose name matches ``only``."""
    names = ZOO if only else GROWN
    return timing.growth({name: (partial(_job, name), ZOO[name].__defaults__[0]) for name in names})(
        data, only
    )
