"""Seeded weight problems whose answers are known without upcvx, and a referee.

    python tests/differential.py 0 5000     # a line for each seed that is not right, then the counts
    python tests/differential.py 17         # one seed, in full

Most cases are built backwards: draw the optimum, the subgradients and the multipliers, and then set the
losses so that the optimality conditions hold. The others get random losses and are compared with plain
CVXPY, or are infeasible or unbounded by construction.
"""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.linalg import null_space

import upcvx as up
from known_slopes import ATOMS, Atom, all_zero, positive

FAMILIES = {"built": 0.72, "tied": 0.04, "cvxpy": 0.18, "infeasible": 0.04, "unbounded": 0.02}
ROUNDING = 8 * np.finfo(float).eps  # of a built number, relative to the sizes of its terms
MOST_DOUBT = 1e-10  # of the total: an optimum that the rounding of its data moves further is drawn again
INDEPENDENT = 0.01  # the least singular value of the active rows; below it the feasible set is a sliver
WEIGHT_ERRORS = {"enclosure": 1e-8, "kkt": 1e-7, "gap": 1e-4}  # of the total: tol, an estimate, sqrt(tol)
VALUE_ERROR = 1e-6  # of the sizes of the terms; plain CVXPY is no better
BREACH = 1e-7  # of the sizes of a limit's terms
MOVE = 1e-6  # of the total: `certify` must reject an optimum that is moved this far
HUGE = 1e9  # the strength of a penalty that stands for a limit


@dataclass
class Term:
    """A convex function at the optimum. Vectors have an entry for each item, and a last for ``level``.

    The noises bound what rounding does to the gradient, the value and the kinks, in units of `ROUNDING`.
    """

    typed: Callable
    gradient: np.ndarray
    hessian: np.ndarray
    kinks: np.ndarray
    gradient_noise: np.ndarray
    value_noise: float
    kink_noise: np.ndarray


@dataclass
class Row:
    """An equation that holds at the optimum."""

    normal: np.ndarray
    noise: float
    is_kink: bool = False
    is_priced: bool = True


@dataclass
class Case:
    """A problem, with the same in plain CVXPY: ``costs`` and ``limits`` are functions of the weights.

    ``weights`` is the optimum if that is known, and ``doubt`` how far the rounding of the data may have moved
    it: inf if other weights are as good. ``size`` is the total, or on the orthant the largest weight.
    """

    family: str
    kinds: list
    problem: up.WeightProblem
    expected: type | None = None
    weights: np.ndarray | None = None
    doubt: float = np.inf
    size: float = 1.0
    value: float | None = None
    value_size: float = 1.0
    has_plain_value: bool = True
    costs: list = field(default_factory=list)
    limits: list = field(default_factory=list)  # (name, function, its most, the size of its terms)


class Draft:
    """A problem under construction, with its optimality conditions at ``point``."""

    def __init__(self, rng, total, unit, is_simplex, may_be_zero, prior):
        self.rng, self.total, self.unit, self.is_simplex, self.prior = rng, total, unit, is_simplex, prior
        self.count = n = len(prior)
        shares = rng.dirichlet(np.full(n, rng.choice([1.0, 5.0]))) + 0.02 / n
        shares *= prior / prior.max()
        if may_be_zero:
            shares[(rng.random(n) < rng.choice([0, 0.3, 0.6])) & (shares < shares.max())] = 0.0
        self.weights = total * shares / shares.sum()
        self.point = np.r_[self.weights, total * rng.normal() / n]
        self.level = cp.Variable(name="level")  # a variable of the user's own
        self.uses_level = False
        self.kinds, self.steps, self.costs, self.limits, self.rows = [], [], [], [], []
        self.gradient, self.noise = np.zeros(n + 1), np.zeros(n + 1)
        self.hessian = np.zeros((n + 1, n + 1))
        self.value_noise = 0.0
        if is_simplex:
            self.hold(np.ones(n), rng.normal())
            self.limits += [("sum", cp.sum, total, total), ("sum", lambda a: -cp.sum(a), -total, total)]
        for item in np.flatnonzero(self.weights == 0):
            self.hold(-np.eye(n)[item], self.price())

    def price(self):
        """A multiplier in units of the losses. A few are 0, where a limit is only just reached."""
        return 0.0 if self.rng.random() < 0.03 else 10 ** self.rng.uniform(-1.5, 0.5)

    def hold(self, normal, price):
        normal = np.r_[normal, 0.0] / abs(normal).max()
        self.gradient += price * self.unit * normal
        self.noise += abs(price * self.unit * normal)
        self.rows.append(Row(normal, abs(normal) @ abs(self.point), is_priced=price != 0))

    def term(self, atom, matrix, r, typed):
        """``atom`` of an affine map, which has this ``matrix`` and the value ``r`` at the optimum."""
        step = 1e-30 * max(abs(r).max(), abs(matrix).max() * self.total)
        curvature = np.array([np.imag(atom.slope(r + 1j * step * e)) / step for e in np.eye(len(r))])
        slope = atom.slope(r)
        kinks = np.reshape(atom.kinks, (-1, len(r)))
        sizes = 2 * abs(matrix) @ abs(self.point) + abs(r)
        return Term(
            typed=typed,
            gradient=slope @ matrix,
            hessian=matrix.T @ curvature @ matrix,
            kinks=kinks @ matrix,
            gradient_noise=(abs(slope) + abs(curvature) @ sizes) @ abs(matrix),
            value_noise=abs(slope) @ sizes,
            kink_noise=abs(kinks) @ sizes,
        )

    def term_of_weights(self, atom, offset=0.0):
        matrix = np.eye(self.count, self.count + 1)
        return self.term(atom, matrix, self.weights - offset, lambda a: atom.typed(a - offset))

    def value_of(self, function):
        self.level.value = self.point[-1]
        return float(function(cp.Constant(self.weights)).value)

    def strength_for(self, term):
        """A multiple of ``term`` that pulls about as hard as the losses."""
        slopes = abs(term.gradient[:-1][self.weights > 0])
        if not 0 < slopes.max() < np.inf:
            raise RedrawError
        return self.unit * 10 ** self.rng.uniform(-1.5, 1) / slopes.max()

    def add(self, term, strength):
        self.gradient += strength * term.gradient
        self.noise += strength * term.gradient_noise
        self.hessian += strength * term.hessian
        self.value_noise += strength * term.value_noise
        for normal, noise in zip(term.kinks, term.kink_noise, strict=True):
            self.rows.append(Row(normal, noise, is_kink=True, is_priced=strength != 0))

    def penalise(self, kind, term, step):
        """``step(problem, strength)`` adds the penalty."""
        strength = self.strength_for(term)
        self.add(term, strength)
        self.costs.append(lambda a: strength * term.typed(a))
        self.note(kind, lambda problem: step(problem, strength))

    def limit(self, kind, term, step):
        """``step(problem, most)`` adds the limit, which is reached or not."""
        strength, most = self.strength_for(term), self.value_of(term.typed)
        if self.rng.random() < 0.75:
            is_priced = self.price() != 0
            self.add(term, strength * is_priced)
            self.rows.append(Row(term.gradient, term.value_noise + abs(most), is_priced=is_priced))
        else:
            most += term.value_noise * 10 ** self.rng.uniform(-3, 0)
            kind = f"slack {kind}"
        self.limits.append((kind, term.typed, most, term.value_noise + abs(most)))
        self.note(f"{kind} limit", lambda problem: step(problem, most))

    def note(self, kind, step):
        self.kinds.append(kind)
        self.steps.append(step)

    def room(self):
        """How many more kinks the optimum can lie on."""
        return max(self.count + self.uses_level - len(self.rows), 0)

    def equations(self, rows):
        """Which variables no row pins by itself, and the other rows as a matrix, with their noise."""
        is_free = np.r_[np.ones(self.count, bool), self.uses_level]
        single = [np.count_nonzero(row.normal) == 1 for row in rows]
        for row in (row for row, is_single in zip(rows, single, strict=True) if is_single):
            is_free[row.normal != 0] = False
        others = [row for row, is_single in zip(rows, single, strict=True) if not is_single]
        others = [row for row in others if not row.is_kink or row.normal[is_free].any()]
        matrix = np.reshape([row.normal for row in others], (-1, self.count + 1))
        lengths = np.linalg.norm(matrix, axis=1)
        return is_free, matrix / lengths[:, None], np.array([row.noise for row in others]) / lengths

    def is_roomy(self):
        """Whether the active rows are independent, so that a point lies strictly inside the limits."""
        is_free, matrix, _ = self.equations(self.rows)
        is_free[:-1] &= self.weights > 1e-4 * self.total
        if len(matrix) > is_free.sum():
            return False
        return not len(matrix) or np.linalg.svd(matrix[:, is_free], compute_uv=False).min() > INDEPENDENT

    def doubt(self):
        """How far rounding in the data can move a weight, to first order; inf along a flat direction."""
        is_free, matrix, row_noise = self.equations([row for row in self.rows if row.is_priced])
        scales = (self.hessian.diagonal()[is_free] + self.unit / self.total) ** -0.5
        hessian = scales[:, None] * self.hessian[np.ix_(is_free, is_free)] * scales
        matrix = matrix[:, is_free] * scales
        along = null_space(matrix) if len(matrix) else np.eye(len(scales))
        reduced = along.T @ hessian @ along
        if np.linalg.eigvalsh(reduced).min(initial=1.0) < 1e-13:
            return np.inf
        response = along @ np.linalg.solve(reduced, along.T)
        to_rows = (np.eye(len(scales)) - response @ hessian) @ np.linalg.pinv(matrix)
        pinned = max((row.noise / abs(row.normal).max() for row in self.rows), default=0.0)
        moves = scales * (abs(response) @ (scales * self.noise[is_free]) + abs(to_rows) @ row_noise)
        return ROUNDING * max(moves.max(initial=0.0), pinned)


class RedrawError(Exception):
    """The draw gave no problem worth solving."""


def _affine_map(draft, is_unitless, may_use_level):
    """Its name, its matrix, and how a user types it."""
    rng, n = draft.rng, draft.count
    kind = str(rng.choice(["a", "some of a", "diff", "X @ a", "X @ a"] if n > 3 else ["a", "X @ a"]))
    if kind == "X @ a":
        rows = int(rng.choice([2, n // 2 + 2, 2 * n]))
        X = rng.uniform(0.1, 1, (rows, n)) if rng.random() < 0.3 else rng.normal(size=(rows, n))
        X /= draft.total if is_unitless else 1.0
        if may_use_level and not is_unitless and rng.random() < 0.25:
            draft.uses_level = True
            return "X @ a - level", np.c_[X, -np.ones(rows)], lambda a: X @ a - draft.level
        return kind, np.c_[X, np.zeros(rows)], lambda a: X @ a
    some = np.sort(rng.permutation(n)[: max(2, n // 2)])
    plain, typed = {
        "a": (np.eye(n, n + 1), lambda a: a),
        "some of a": (np.eye(n, n + 1)[some], lambda a: a[some]),
        "diff": (np.diff(np.eye(n, n + 1), axis=0), cp.diff),
    }[kind]
    if is_unitless:
        return kind, plain * (n / draft.total), lambda a: typed(a) * (n / draft.total)
    return kind, plain, typed


def _typed_term(draft, may_use_level):
    """Its name, the `Term`, and its outer and inner function."""
    rng = draft.rng
    name = str(rng.choice(list(ATOMS)))
    make, points, is_unitless = ATOMS[name]
    kind, matrix, linear = _affine_map(draft, is_unitless, may_use_level)
    r = matrix @ draft.point
    size = 1.0 if is_unitless else abs(r).mean()
    if size == 0:
        raise RedrawError
    needs_offset = points is all_zero or (points is positive and r.min() < 1e-4 * size) or not r.all()
    if needs_offset or rng.random() < 0.7:
        kinks = min(draft.room() if rng.random() < 0.5 else rng.integers(draft.room() + 1), len(r) - 2)
        image, r = r, size * points(rng, len(r), kinks)
        offset = image - r
        kind, inner = f"{kind} - b", lambda a: linear(a) - offset
    else:
        inner = linear
    atom = make(rng, r, size)
    return f"{name}({kind})", draft.term(atom, matrix, r, lambda a: atom.typed(inner(a))), atom.typed, inner


def typed_penalty(draft, may_use_level):
    kind, term, outer, inner = _typed_term(draft, may_use_level)
    style = draft.rng.choice(["", " by its epigraph", " of a copy"], p=[0.86, 0.07, 0.07])

    def step(problem, strength):
        if style == " by its epigraph":
            top = cp.Variable()
            return problem.penalize(lambda a: strength * top).subject_to(lambda a: term.typed(a) <= top)
        if style == " of a copy":
            copy = cp.Variable(inner(cp.Constant(draft.weights)).shape)
            return problem.penalize(lambda a: strength * outer(copy)).subject_to(lambda a: copy == inner(a))
        return problem.penalize(lambda a: strength * term.typed(a))

    draft.penalise(kind + style, term, step)


def typed_limit(draft, may_use_level):
    kind, term, _, _ = _typed_term(draft, may_use_level)
    draft.limit(kind, term, lambda problem, most: problem.subject_to(lambda a: term.typed(a) <= most))


def least_squares(draft):
    rng, n = draft.rng, draft.count
    X = rng.normal(size=(rng.choice([n // 2 + 1, 3 * n]), n)) + rng.choice([0, 10])
    y = X @ draft.weights + rng.choice([0.01, 1]) * draft.total * rng.normal(size=len(X))
    matrix, r = np.c_[X, np.zeros(len(X))], X @ draft.weights - y
    term = draft.term(Atom(None, lambda r: 2 * r), matrix, r, lambda a: cp.sum_squares(X @ a - y))
    draft.penalise("least_squares", term, lambda problem, strength: problem.least_squares(X, y, strength))


def quadratic(draft):
    root = draft.rng.integers(-9, 10, (draft.rng.choice([2, 2 * draft.count]), draft.count))
    Q = root.T @ root / 64  # exact, so that a singular one is semidefinite as stored
    term = draft.term_of_weights(Atom(lambda a: cp.sum_squares(root @ a) / 64, lambda a: 2 * Q @ a))
    draft.penalise("quadratic", term, lambda problem, strength: problem.quadratic(Q, strength))


def _turnover(draft):
    other = draft.total * draft.rng.dirichlet(np.ones(draft.count))
    previous = np.where(draft.rng.random(draft.count) < 0.4, draft.weights, other)
    atom = ATOMS["norm1"][0](draft.rng, draft.weights - previous, draft.total)
    return previous, draft.term_of_weights(atom, previous)


def turnover_cost(draft):
    previous, term = _turnover(draft)
    draft.penalise("turnover", term, lambda problem, cost: problem.turnover(previous, cost))


def turnover_limit(draft):
    previous, term = _turnover(draft)
    draft.limit("turnover", term, lambda problem, most: problem.turnover(previous, at_most=most))


def divergence(draft):
    if not draft.weights.all():
        raise RedrawError
    base = draft.weights * draft.rng.lognormal(0, 0.7, draft.count)
    base *= draft.total / base.sum()
    kind = "kl" if draft.is_simplex and draft.rng.random() < 0.6 else "chi2"
    atom = {
        "kl": Atom(lambda a: cp.sum(cp.rel_entr(a, base)), lambda a: np.log(a / base) + 1),
        "chi2": Atom(lambda a: cp.sum(cp.square(a - base) / base), lambda a: 2 * (a - base) / base),
    }[kind]
    draft.limit(kind, draft.term_of_weights(atom), lambda problem, most: problem.divergence(most, kind, base))


def effective_size(draft):
    if not draft.is_simplex:
        raise RedrawError
    term = draft.term_of_weights(Atom(cp.sum_squares, lambda a: 2 * a))
    draft.limit("effective_size", term, lambda problem, most: problem.effective_size(draft.total**2 / most))


def bounds(draft):
    rng, weights = draft.rng, draft.weights
    lower = np.where(rng.random(draft.count) < 0.5, 0.0, weights * rng.uniform(0.3, 0.9, draft.count))
    upper = weights + draft.total * rng.uniform(0.02, 1, draft.count)
    for item in np.flatnonzero((rng.random(draft.count) < 0.25) & (weights > 0)):
        side, sign = (lower, -1) if rng.random() < 0.4 else (upper, 1)
        side[item] = weights[item]
        draft.hold(sign * np.eye(draft.count)[item], draft.price())
    draft.limits.append(("bounds", lambda a: cp.max(cp.maximum(lower - a, a - upper)), 0.0, draft.total))
    if rng.random() < 0.5:
        draft.note("bounds", lambda problem: problem.bounds(lower, upper))
    else:
        draft.note("typed bounds", lambda problem: problem.subject_to(lambda a: [a >= lower, a <= upper]))


def linear_rows(draft):
    rng, n = draft.rng, draft.count
    kind = str(rng.choice(["group", "linear", "typed row"]))
    members = rng.permutation(n) < max(2, n // 2)
    row = members.astype(float) if kind == "group" else rng.normal(size=n) * 10 ** rng.uniform(-3, 3)
    side = str(rng.choice(["at_most", "at_least", "exactly"]))
    sign, size = -1 if side == "at_least" else 1, abs(row).max() * draft.total
    limit = row @ draft.weights
    if side != "exactly" and rng.random() < 0.3:
        limit += sign * size * 10 ** rng.uniform(-4, 0)
    else:
        draft.hold(sign * row, draft.price())
    for each in (1, -1) if side == "exactly" else (sign,):
        draft.limits.append((kind, lambda a, each=each: each * row @ a, each * limit, size))
    typed = {
        "at_most": lambda a: row @ a <= limit,
        "at_least": lambda a: row @ a >= limit,
        "exactly": lambda a: row @ a == limit,
    }[side]
    step = {
        "group": lambda problem: problem.group(members, **{side: limit}),
        "linear": lambda problem: problem.linear(row, **{side: limit}),
        "typed row": lambda problem: problem.subject_to(typed),
    }[kind]
    draft.note(f"{kind} {side}", step)


def edge_of_a_domain(draft):
    """A power whose base is 0 at the optimum, where its domain acts as a bound."""
    item = int(draft.rng.choice(np.flatnonzero(draft.weights)))
    floor, strength = draft.weights[item], draft.unit / draft.total**0.5
    draft.hold(-np.eye(draft.count)[item], 10 ** draft.rng.uniform(-1, 0))
    draft.costs.append(lambda a: strength * (a[item] - floor) ** 1.5)
    draft.note("edge of a power's domain", partial(up.WeightProblem.penalize, penalty=draft.costs[-1]))


def huge_penalty(draft):
    """A soft limit that is idle, that is reached exactly, or whose caps stand for none."""
    rng, total = draft.rng, draft.total
    row, strength = rng.normal(size=draft.count), HUGE * draft.unit
    reached = row @ draft.weights
    slack = reached + total * 10 ** rng.uniform(-3, -0.5)
    caps = np.where(rng.random(draft.count) < 0.5, draft.weights + 0.1 * total, HUGE * total)
    kind, cost = [
        ("idle 1e9 pos", lambda a: strength * cp.pos(row @ a - slack)),
        ("idle 1e9 pos**2", lambda a: strength / total * cp.square(cp.pos(row @ a - slack))),
        ("idle caps of 1e9", lambda a: draft.unit * cp.sum(cp.pos(a - caps))),
        ("reached 1e9 pos", lambda a: strength * cp.pos(row @ a - reached)),
    ][rng.integers(4)]
    if kind.startswith("reached"):
        draft.hold(row, 10 ** rng.uniform(-1, 0))
        draft.value_noise += 2 * ROUNDING / VALUE_ERROR * strength * abs(row) @ draft.weights
    draft.costs.append(cost)
    draft.note(kind, lambda problem: problem.penalize(cost))


PARADIGMS = {
    None: 0.3,
    "Unified q > 1": 0.25,
    "Unified q < 1": 0.1,
    "NormRegularization": 0.05,
    "Entropy": 0.1,
    "LogBarrier": 0.06,
    "Custom": 0.08,
    "ExponentialDecay": 0.06,
}
SPARSE = (None, "Unified q > 1", "NormRegularization")
WITHOUT_A_FIXED_PENALTY = (up.RootLoss(0.5), up.RootLoss(0.25), up.LogLoss(), up.KSparse(2))


def _penalty(rng, name, mean):
    """The paradigm as a function of its strength, and its penalty on each weight."""
    if name == "Entropy":
        return up.Entropy, Atom(lambda x: -cp.entr(x), lambda x: np.log(x) + 1)
    if name == "LogBarrier":
        return up.LogBarrier, Atom(lambda x: -cp.log(x), lambda x: -1 / x)
    if name == "Custom":
        atom = [
            Atom(lambda x: cp.square(x) / mean - cp.entr(x), lambda x: 2 * x / mean + np.log(x) + 1),
            Atom(lambda x: cp.logistic(x / mean), lambda x: 1 / (1 + np.exp(-x / mean)) / mean),
            Atom(lambda x: x**3 / mean**2.5 - cp.sqrt(x), lambda x: 3 * x**2 / mean**2.5 - 0.5 * x**-0.5),
        ][rng.integers(3)]
        return lambda strength: up.Custom(lambda x: strength * atom.typed(x)), atom
    steep = [2.0, 2.0, 1.5, 3.0, 6.0, rng.uniform(1.1, 4)]
    q = float(rng.choice([0.5, -1.0, rng.uniform(0.1, 0.9), -rng.uniform(0.1, 3)] if "<" in name else steep))
    sign, kind = -1 if 0 < q < 1 else 1, up.NormRegularization if name[0] == "N" else up.Unified
    atom = Atom(lambda x: sign * cp.power(x, q, approx=False), lambda x: sign * q * x ** (q - 1))
    return lambda strength: kind(sign * strength, q), atom


def _add_paradigm(draft, name):
    """Add a fixed penalty, pulled towards the prior."""
    make, atom = _penalty(draft.rng, name, draft.total / draft.count)
    scales = draft.count * draft.prior / draft.prior.sum()
    pulled = Atom(lambda a: scales @ atom.typed(a / scales), lambda a: atom.slope(a / scales))
    term = draft.term_of_weights(pulled)
    strength = draft.strength_for(term)
    draft.add(term, strength)
    draft.costs.append(lambda a: strength * term.typed(a))
    return make(strength)


def _add_parts(draft, family, limits_only):
    rng, may_use_level = draft.rng, family != "tied" and not limits_only
    for part, chance in ((bounds, 0.25), (linear_rows, 0.3), (linear_rows, 0.1)):
        if rng.random() < chance:
            part(draft)
    limits = {partial(typed_limit, may_use_level=may_use_level): 24}
    limits |= {turnover_limit: 3, divergence: 4, effective_size: 3}
    penalties = {partial(typed_penalty, may_use_level=may_use_level): 50}
    penalties |= {least_squares: 5, quadratic: 5, turnover_cost: 4, edge_of_a_domain: 1}
    parts = limits if limits_only else limits | penalties
    chances = np.array(list(parts.values()))
    for index in rng.choice(len(parts), rng.choice([1, 1, 2, 2, 3]), p=chances / chances.sum()):
        list(parts)[index](draft)
    if draft.uses_level:
        rate = -draft.gradient[-1]
        draft.costs.append(lambda a: rate * draft.level)
        draft.steps.append(lambda problem: problem.penalize(lambda a: rate * draft.level))


def _losses(draft, name, paradigm, family):
    """The paradigm, the losses, and the costs that they add."""
    rng, n = draft.rng, draft.count
    losses = -draft.gradient[:-1]
    if family == "cvxpy":
        losses = [rng.uniform(0.1, 1, n), rng.uniform(0.1, 3, n), rng.integers(1, 4, n) / 3][rng.integers(3)]
    if name == "ExponentialDecay":
        gamma = float(rng.choice([1.5, 2, 3]))
        if family != "cvxpy":
            slopes = losses - losses.min() + draft.unit * rng.uniform(0.3, 2)  # the sum's price is free
            losses = slopes / (gamma * draft.weights ** (gamma - 1))
            draft.noise[:-1] += slopes
            draft.hessian += np.diag(np.r_[(gamma - 1) * slopes / draft.weights, 0.0])
        draft.costs.append(lambda a: losses @ a**gamma)
        return up.ExponentialDecay(gamma), losses
    if name in WITHOUT_A_FIXED_PENALTY:
        losses = rng.uniform(0.1, 1, n)
        alike = name.as_unified(losses)
        if isinstance(alike, up.LogBarrier):
            draft.costs.append(lambda a: -alike.strength * cp.sum(cp.log(a)))
        else:
            draft.costs.append(lambda a: alike.lam * cp.sum(cp.power(a, alike.q, approx=False)))
        paradigm = name
    if family == "built" and not draft.weights.all() and rng.random() < 0.1:
        losses[draft.weights.argmin()] += 1e11 * draft.unit
        draft.kinds.append("a loss of 1e11")
    draft.costs.append(lambda a: losses @ a)
    return paradigm, losses


def _contradict(draft):
    """Add a limit below the value at the point, and a row that keeps the function above its tangent."""
    kind, term, _, _ = _typed_term(draft, may_use_level=False)
    row = term.gradient[:-1] * draft.strength_for(term) / draft.unit
    most = draft.value_of(term.typed) - term.value_noise * 10 ** draft.rng.uniform(-4, -1)
    draft.note(f"{kind} limit", lambda problem: problem.subject_to(lambda a: term.typed(a) <= most))
    draft.note("its tangent", lambda problem: problem.linear(row, at_least=row @ draft.weights))


def _draw(rng, family, name, total, unit, is_simplex, least_prior):
    n = int(np.exp(rng.uniform(np.log(3), np.log(25))))
    prior = np.ones(n)
    if least_prior < 1:
        prior = np.where(rng.permutation(n) < max(1, n // 4), least_prior, rng.uniform(0.3, 1, n))
    draft = Draft(rng, total, unit, is_simplex, name in SPARSE, prior)
    has_penalty = name in PARADIGMS and name not in (None, "ExponentialDecay")
    paradigm = _add_paradigm(draft, name) if has_penalty else None
    _add_parts(draft, family, limits_only=name not in PARADIGMS)
    if family == "built" and rng.random() < 0.15:
        huge_penalty(draft)
    if family == "infeasible":
        _contradict(draft)
    paradigm, losses = _losses(draft, name, paradigm, family)
    if not (np.isfinite(draft.hessian).all() and draft.is_roomy()):
        raise RedrawError
    doubt = draft.doubt()
    if not (doubt == np.inf if family == "tied" else doubt <= MOST_DOUBT * total):
        raise RedrawError

    problem = up.WeightProblem(
        losses, paradigm, **({"total": total} if is_simplex else {"domain": "orthant"})
    )
    setting = [
        repr(paradigm),
        f"n={n}",
        f"{'total' if is_simplex else 'orthant'} {total:.1e}",
        f"unit {unit:.1e}",
    ]
    if least_prior < 1:
        problem = problem.prior(prior)
        setting.append(f"prior {least_prior:.0e}")
    for step in draft.steps:
        problem = step(problem)
    made = Case(family, setting + draft.kinds, problem, costs=draft.costs, limits=draft.limits)
    values = [draft.value_of(cost) for cost in draft.costs]
    made.size = total if is_simplex else draft.weights.max()
    made.value_size = sum(map(abs, values)) + draft.value_noise + unit * total
    made.has_plain_value = name in PARADIGMS
    if family == "infeasible":
        made.expected = up.InfeasibleError
    elif family == "cvxpy":
        made.value = by_cvxpy(made, n)
    else:
        made.weights, made.doubt, made.value = draft.weights, doubt, sum(values)
    draft.level.value = None
    return made


def _unbounded(rng, unit):
    """The objective falls along a ray: at a fixed rate, or ever more slowly."""
    n = int(rng.integers(2, 10))
    X, y, losses = rng.normal(size=(2 * n, n)), rng.normal(size=2 * n), rng.uniform(0.1, 1, n)
    slow = {"log": cp.log, "sqrt": cp.sqrt}
    steady = {"norm1": cp.norm1, "norm2": cp.norm, "max": cp.max, "pos": lambda r: cp.sum(cp.pos(r))}
    kind = str(rng.choice([*slow, *steady]))
    if kind in slow:
        losses[0] = 0.0
        problem = up.WeightProblem(unit * losses, domain="orthant")
        problem = problem.penalize(lambda a: -unit * cp.sum(slow[kind](a)))
    else:
        ray = rng.dirichlet(np.ones(n))
        losses -= losses @ ray + steady[kind](X @ ray).value + 10 ** rng.uniform(-3, 0)
        problem = up.WeightProblem(unit * losses, domain="orthant")
        problem = problem.penalize(lambda a: unit * steady[kind](X @ a - y))
    return Case("unbounded", [f"n={n}", f"unit {unit:.1e}", kind], problem, expected=up.UnboundedError)


def case(seed):
    """The same `Case` for the same seed."""
    rng = np.random.default_rng(seed)
    family = str(rng.choice(list(FAMILIES), p=list(FAMILIES.values())))
    is_tame = family == "cvxpy"  # plain CVXPY is a fair referee only in units near 1
    total = 1.0 if is_tame or rng.random() < 0.5 else 10 ** rng.uniform(-6, 12)
    unit = 1.0 if is_tame or rng.random() < 0.6 else 10 ** rng.uniform(-6, 6)
    if family == "unbounded":
        return _unbounded(rng, unit)
    name = (
        None if family == "tied" else list(PARADIGMS)[rng.choice(len(PARADIGMS), p=list(PARADIGMS.values()))]
    )
    least_prior, is_simplex = 1.0, True
    if is_tame and rng.random() < 0.2:
        name = WITHOUT_A_FIXED_PENALTY[rng.integers(len(WITHOUT_A_FIXED_PENALTY))]
    elif name != "ExponentialDecay":
        is_simplex = family in ("cvxpy", "tied") or rng.random() < 0.8
        if name is not None and rng.random() < 0.3:
            least_prior = 10 ** rng.uniform(-1 if is_tame else -9, 0)
    while True:
        try:
            with np.errstate(all="ignore"):
                return _draw(rng, family, name, total, unit, is_simplex, least_prior)
        except RedrawError:
            continue


def by_cvxpy(made, count):
    """The least value that plain CVXPY finds, or None if it is not sure of it."""
    a = cp.Variable(count, nonneg=True)
    limits = [function(a) <= most for _, function, most, _ in made.limits]
    plain = cp.Problem(cp.Minimize(sum(cost(a) for cost in made.costs)), limits)
    with warnings.catch_warnings(action="ignore"):
        try:
            plain.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
        except cp.SolverError:
            return None
    for variable in plain.variables():
        variable.value = None
    return plain.solution.opt_val if plain.status == cp.OPTIMAL else None


def faults(made, solution):
    """Each way in which ``solution`` is wrong, in words."""
    a, level = cp.Constant(solution.weights), solution.certificate.level
    if not (solution.weights >= 0).all():
        yield f"a weight is {solution.weights.min():.1e}"
    if made.doubt < np.inf:
        error = abs(solution.weights - made.weights).max()
        if error > WEIGHT_ERRORS[level] * made.size + made.doubt:
            yield f"a weight is off by {error / made.size:.1e} of the total"
        if solution.unique is False:
            yield "a unique optimum is called not unique"
    for name, function, most, size in made.limits:
        if not (breach := (_evaluated(function(a)) - most) / size) <= BREACH:
            yield f"{name} is broken by {breach:.1e} of its size"
    values = [_evaluated(cost(a)) for cost in made.costs]
    value, allowed = sum(values), VALUE_ERROR * (made.value_size + sum(map(abs, values)))
    if made.value is not None and not value <= made.value + allowed:
        yield f"the objective is {value:.9g}, and the optimum {made.value:.9g}"
    if made.has_plain_value and not abs(solution.value - value) <= allowed:
        yield f"value is {solution.value:.9g}, and the objective {value:.9g}"


def _evaluated(expression):
    """NaN outside its domain, and where a variable of the user's was given no value."""
    with np.errstate(all="ignore"):
        value = expression.value
    return np.nan if value is None else float(value)


def accepts_a_moved_optimum(made, solution):
    """Whether `certify` passes the weights once `MOVE` of the total has gone from the largest to the next."""
    moved = solution.weights.copy()
    moved[np.argsort(moved)[-2:]] += MOVE * made.size * np.array([1, -1])
    return up.certify(made.problem, moved).ok


@dataclass
class Outcome:
    verdict: str  # "right", "wrong", "understated" or "error"
    words: str = ""
    solution: up.Solution | None = None


def referee(made, with_certify=True):
    """Solve the case, and say whether upcvx kept its promise."""
    try:
        solution = made.problem.solve()
    except (up.InfeasibleError, up.UnboundedError) as error:
        return Outcome("right") if type(error) is made.expected else Outcome("wrong", repr(error))
    except up.UpcvxError as error:
        return Outcome("error", repr(error))
    if made.expected is not None:
        return Outcome("wrong", f"no {made.expected.__name__}", solution)
    if found := list(faults(made, solution)):
        return Outcome("wrong", "; ".join(found), solution)
    certificate = solution.certificate
    if made.doubt < np.inf:
        error = abs(solution.weights - made.weights).max()
        if error > certificate.error_bound + made.doubt:
            words = f"error_bound is {certificate.error_bound:.1e}, and the error {error:.1e}"
            return Outcome("understated", words, solution)
        if with_certify and certificate.level == "kkt" and accepts_a_moved_optimum(made, solution):
            return Outcome("wrong", "certify passes a moved optimum", solution)
    return Outcome("right", solution=solution)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    parser.add_argument("--no-certify", action="store_true", help="skip the moved optimum, a second solve")
    given = parser.parse_args()
    if given.stop is None:
        made = case(given.first)
        outcome = referee(made)
        print(made.family, *made.kinds, f"optimum {made.weights}, doubt {made.doubt:.1e}", sep="\n")
        print(outcome.verdict, outcome.words, outcome.solution, sep="\n")
        print(*(outcome.solution.attempts if outcome.solution else ()), sep="\n")
        return
    verdicts, levels, bounds_proved = Counter(right=0, wrong=0, understated=0, error=0), Counter(), []
    for seed in range(given.first, given.stop):
        made = case(seed)
        try:
            outcome = referee(made, not given.no_certify)
        except Exception as error:  # one crash must not end a long run
            outcome = Outcome("crash", repr(error))
        verdicts[outcome.verdict] += 1
        level = outcome.solution.certificate.level if outcome.solution else "-"
        levels[level] += 1
        if outcome.solution and made.doubt < np.inf:
            bounds_proved.append(outcome.solution.certificate.error_bound / made.size)
        if outcome.verdict != "right":
            print(seed, outcome.verdict, level, made.family, made.kinds, outcome.words[:160], flush=True)
    print(dict(verdicts), "levels", dict(levels), f"in {time.process_time():.0f} s")
    print(f"error_bound is under 1e-10 of the total for {np.mean(np.less(bounds_proved, 1e-10)):.1%}")


if __name__ == "__main__":
    main()
