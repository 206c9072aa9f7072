"""Convex functions typed in CVXPY, each with a subgradient worked out by hand. No code is shared with upcvx.

An atom is made at a point ``r`` whose entries are of about ``size``. Its ``slope`` holds near ``r`` for as
long as ``kinks @ r`` stays as it is, and takes complex numbers, so that it can be differentiated exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

ATOMS = {}
INSIDE = 0.8  # a subgradient at a kink stays this far from its ends, so that rounding cannot release it


@dataclass
class Atom:
    typed: Callable
    slope: Callable
    kinks: np.ndarray | tuple = ()


def atom(points, *, is_unitless=False):
    """Register an atom with the way to draw its points. A unitless one needs entries near 1."""

    def register(make):
        ATOMS[make.__name__] = (make, points, is_unitless)
        return make

    return register


def spread(rng, count, kinks):
    return rng.choice([-1, 1], count) * rng.uniform(0.1, 1, count)


def positive(rng, count, kinks):
    return 10 ** rng.uniform(-1.5, 0, count)


def with_zeros(rng, count, kinks):
    return np.where(rng.permutation(count) < kinks, 0.0, spread(rng, count, kinks))


def all_zero(rng, count, kinks):
    return np.zeros(count)


def with_ties(rng, count, kinks):
    return with_zeros(rng, count, kinks + 1) + 0.25


def tied_on_top(rng, count, kinks):
    return 1 - abs(with_zeros(rng, count, kinks + 1))


def _signs(rng, r):
    """A subgradient of ``abs``, and the kinks."""
    return np.where(r == 0, rng.uniform(-INSIDE, INSIDE, len(r)), np.sign(r)), np.eye(len(r))[r == 0]


def _shared(rng, tied, amount):
    """``amount`` shared unevenly among the ``tied`` entries, at most 1 each, and the kinks that tie them."""
    mean = amount / tied.sum()
    noise = rng.uniform(-INSIDE, INSIDE, tied.sum()) * min(mean, 1 - mean) / 2
    shares = np.zeros(len(tied))
    shares[tied] = mean + noise - noise.mean()
    return shares, np.diff(np.eye(len(tied))[tied], axis=0)


def _tail(rng, r):
    """The weights of the largest entries, cut inside a tie if there is one, and how many they are."""
    values, counts = np.unique(r, return_counts=True)
    cut = values[counts.argmax()] if counts.max() > 1 else rng.choice(values[1:])
    taken = int(rng.integers(1, max(counts.max(), 2)))
    shares, kinks = _shared(rng, r == cut, taken)
    return shares + (r > cut), kinks, int((r > cut).sum()) + taken


def _softmax(r):
    return np.exp(r) / np.exp(r).sum()


def _factors(rng, r):
    return rng.uniform(0.3, 2, len(r))


@atom(with_zeros)
def norm1(rng, r, size):
    signs, kinks = _signs(rng, r)
    return Atom(cp.norm1, lambda r: signs, kinks)


@atom(with_zeros)
def weighted_abs(rng, r, size):
    (signs, kinks), costs = _signs(rng, r), _factors(rng, r)
    return Atom(lambda r: costs @ cp.abs(r), lambda r: costs * signs, kinks)


@atom(with_zeros)
def pos(rng, r, size):
    signs, kinks = _signs(rng, r)
    return Atom(lambda r: cp.sum(cp.pos(r)), lambda r: (signs + 1) / 2, kinks)


@atom(with_zeros)
def neg(rng, r, size):
    signs, kinks = _signs(rng, r)
    return Atom(lambda r: cp.mean(cp.neg(r)), lambda r: (signs - 1) / 2 / len(r), kinks)


@atom(with_zeros)
def pinball(rng, r, size):
    signs, kinks = _signs(rng, r)
    return Atom(lambda r: cp.sum(cp.maximum(0.9 * r, -0.1 * r)), lambda r: 0.4 + signs / 2, kinks)


@atom(with_zeros)
def trading_cost(rng, r, size):
    (signs, kinks), sides, impact = _signs(rng, r), np.sign(r), size**-0.5
    return Atom(
        lambda r: cp.sum(cp.abs(r) + impact * cp.abs(r) ** 1.5),
        lambda r: signs + 1.5 * impact * sides * (sides * r) ** 0.5,
        kinks,
    )


@atom(with_zeros)
def squared_norm1(rng, r, size):
    signs, kinks = _signs(rng, r)
    return Atom(lambda r: cp.square(cp.norm1(r)), lambda r: 2 * (signs @ r) * signs, kinks)


@atom(spread)
def dead_band(rng, r, size):
    signs = np.sign(r) * (abs(r) > 0.3 * size)
    return Atom(lambda r: cp.sum(cp.pos(cp.abs(r) - 0.3 * size)), lambda r: signs)


@atom(spread)
def sum_squares(rng, r, size):
    return Atom(cp.sum_squares, lambda r: 2 * r)


@atom(spread)
def weighted_squares(rng, r, size):
    variances = _factors(rng, r)
    return Atom(lambda r: cp.sum(cp.square(r) / variances), lambda r: 2 * r / variances)


@atom(spread)
def quad_form(rng, r, size):
    root = rng.normal(size=(len(r) + 2, len(r)))
    Q = root.T @ root
    return Atom(lambda r: cp.quad_form(r, Q), lambda r: 2 * Q @ r)


@atom(spread)
def semivariance(rng, r, size):
    below = r < 0
    return Atom(lambda r: cp.sum_squares(cp.neg(r)), lambda r: 2 * below * r)


@atom(spread)
def cubed_excess(rng, r, size):
    above = r > 0
    return Atom(lambda r: cp.sum(cp.pos(r) ** 3), lambda r: 3 * above * r**2)


@atom(spread)
def fourth_power(rng, r, size):
    return Atom(lambda r: cp.sum(r**4), lambda r: 4 * r**3)


@atom(spread)
def impact(rng, r, size):
    sides = np.sign(r)
    return Atom(lambda r: cp.sum(cp.abs(r) ** 1.5), lambda r: 1.5 * sides * (sides * r) ** 0.5)


@atom(spread)
def huber(rng, r, size):
    knee = 0.5 * size
    is_near, far = abs(r) < knee, knee * np.sign(r)
    return Atom(lambda r: cp.sum(cp.huber(r, knee)), lambda r: 2 * np.where(is_near, r, far))


@atom(spread, is_unitless=True)
def logistic(rng, r, size):
    return Atom(lambda r: cp.sum(cp.logistic(3 * r)), lambda r: 3 / (1 + np.exp(-3 * r)))


@atom(spread, is_unitless=True)
def exp(rng, r, size):
    return Atom(lambda r: cp.sum(cp.exp(r)), np.exp)


@atom(spread, is_unitless=True)
def log_sum_exp(rng, r, size):
    return Atom(lambda r: cp.log_sum_exp(3 * r), lambda r: 3 * _softmax(3 * r))


@atom(positive, is_unitless=True)
def xexp(rng, r, size):
    return Atom(lambda r: cp.sum(cp.xexp(cp.pos(r))), lambda r: (1 + r) * np.exp(r))


@atom(positive, is_unitless=True)
def log1p(rng, r, size):
    return Atom(lambda r: -cp.sum(cp.log1p(r)), lambda r: -1 / (1 + r))


@atom(positive)
def log(rng, r, size):
    shares = _factors(rng, r)
    return Atom(lambda r: -shares @ cp.log(r), lambda r: -shares / r)


@atom(positive)
def sqrt(rng, r, size):
    return Atom(lambda r: -cp.sum(cp.sqrt(r)), lambda r: -0.5 * r**-0.5)


@atom(positive)
def inv_pos(rng, r, size):
    return Atom(lambda r: cp.sum(cp.inv_pos(r)), lambda r: -(r**-2.0))


@atom(positive)
def power(rng, r, size):
    p = float(rng.choice([-2, -0.5, 1.25, 1.5, 2.5, 3]))
    return Atom(lambda r: cp.sum(r**p), lambda r: p * r ** (p - 1))


@atom(positive)
def entr(rng, r, size):
    return Atom(lambda r: -cp.sum(cp.entr(r)), lambda r: np.log(r) + 1)


@atom(positive)
def rel_entr(rng, r, size):
    base = size * _factors(rng, r)
    return Atom(lambda r: cp.sum(cp.rel_entr(r, base)), lambda r: np.log(r / base) + 1)


@atom(positive)
def kl_div(rng, r, size):
    base = r * _factors(rng, r)
    return Atom(lambda r: cp.sum(cp.kl_div(r, base)), lambda r: np.log(r / base))


@atom(positive)
def reverse_kl(rng, r, size):
    base = r * _factors(rng, r)
    return Atom(lambda r: cp.sum(cp.kl_div(base, r)), lambda r: 1 - base / r)


@atom(positive)
def logit_distance(rng, r, size):
    top = r * (1 + _factors(rng, r))
    return Atom(
        lambda r: cp.sum(cp.rel_entr(r, top / 2) + cp.rel_entr(top - r, top / 2)),
        lambda r: np.log(r / (top - r)),
    )


@atom(positive)
def risk_of_ruin(rng, r, size):
    return Atom(lambda r: cp.log_sum_exp(-2 * cp.log(r)), lambda r: -2 * r**-3.0 / (r**-2.0).sum())


@atom(positive)
def geo_mean(rng, r, size):
    return Atom(lambda r: -cp.geo_mean(r), lambda r: -np.exp(np.log(r).mean()) / r / len(r))


@atom(positive)
def harmonic_mean(rng, r, size):
    return Atom(lambda r: -cp.harmonic_mean(r), lambda r: -len(r) / (r * (1 / r).sum()) ** 2)


@atom(positive)
def quad_over_lin(rng, r, size):
    return Atom(
        lambda r: cp.quad_over_lin(r[1:], r[0]),
        lambda r: np.r_[-(r[1:] @ r[1:]) / r[0] ** 2, 2 * r[1:] / r[0]],
    )


@atom(spread)
def norm2(rng, r, size):
    return Atom(cp.norm, lambda r: r / (r @ r) ** 0.5)


@atom(all_zero)
def norm2_at_its_tip(rng, r, size):
    inside = spread(rng, len(r), 0)
    return Atom(cp.norm, lambda r: INSIDE * inside / np.linalg.norm(inside), np.eye(len(r)))


@atom(spread)
def group_norms(rng, r, size):
    half = len(r) // 2
    return Atom(
        lambda r: cp.norm(r[:half]) + cp.norm(r[half:]),
        lambda r: np.concatenate([part / (part @ part) ** 0.5 for part in (r[:half], r[half:])]),
    )


@atom(spread)
def norm3(rng, r, size):
    sides = np.sign(r)
    return Atom(lambda r: cp.norm(r, 3), lambda r: sides * r**2 / (sides @ r**3) ** (2 / 3))


@atom(spread)
def std(rng, r, size):
    return Atom(cp.std, lambda r: (r - r.mean()) / (len(r) * ((r - r.mean()) ** 2).sum()) ** 0.5)


@atom(tied_on_top)
def largest(rng, r, size):
    shares, kinks = _shared(rng, r == r.max(), 1)
    return Atom(cp.max if rng.random() < 0.5 else lambda r: -cp.min(-r), lambda r: shares, kinks)


@atom(tied_on_top)
def norm_inf(rng, r, size):
    shares, kinks = _shared(rng, abs(r) == abs(r).max(), 1)
    flips, signs = rng.choice([-1.0, 1.0], len(r)), np.sign(r)
    return Atom(lambda r: cp.norm_inf(cp.multiply(flips, r)), lambda r: signs * shares, kinks * signs)


@atom(tied_on_top)
def ptp(rng, r, size):
    (top, top_kinks), (bottom, bottom_kinks) = _shared(rng, r == r.max(), 1), _shared(rng, r == r.min(), 1)
    return Atom(cp.ptp, lambda r: top - bottom, np.vstack([top_kinks, bottom_kinks]))


@atom(with_ties)
def sum_largest(rng, r, size):
    shares, kinks, count = _tail(rng, r)
    return Atom(lambda r: cp.sum_largest(r, count), lambda r: shares, kinks)


@atom(with_ties)
def cvar(rng, r, size):
    shares, kinks, count = _tail(rng, r)
    beta = 1 - count / len(r)
    return Atom(lambda r: cp.cvar(r, beta), lambda r: shares / count, kinks)


@atom(positive)
def dotsort(rng, r, size):
    ladder = np.sort(_factors(rng, r))
    ranks = r.argsort().argsort()
    return Atom(lambda r: cp.dotsort(r, ladder), lambda r: ladder[ranks])


def _design(rng, r):
    """The information matrix of a few design points: typed, and in NumPy."""
    V = rng.normal(size=(len(r), min(len(r), 3)))
    return V, lambda r: V.T @ cp.diag(r) @ V, lambda r: (V.T * r) @ V


@atom(positive)
def log_det(rng, r, size):
    V, typed, matrix = _design(rng, r)
    return Atom(lambda r: -cp.log_det(typed(r)), lambda r: -np.diag(V @ np.linalg.solve(matrix(r), V.T)))


@atom(positive)
def matrix_frac(rng, r, size):
    V, typed, matrix = _design(rng, r)
    c = rng.normal(size=V.shape[1])
    return Atom(lambda r: cp.matrix_frac(c, typed(r)), lambda r: -((V @ np.linalg.solve(matrix(r), c)) ** 2))
