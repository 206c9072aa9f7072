"""Reference answers in high precision, which share no code with the package."""

import json
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

CASES = Path(__file__).parent / "cases"
DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the data sets are not in ../shared/data")


def cases(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]


def exact_weights(losses, lam, q, prior=None, lower=0.0, upper=1.0):
    """Bisect the multiplier of ``sum(a) = 1``, with enough digits for the steepest weight."""
    n, digits = len(losses), int(60 + 22 * abs(q))
    lower, upper = np.broadcast_to(lower, n).tolist(), np.broadcast_to(upper, n).tolist()
    with mp.workdps(digits):
        f, lam, q = [mp.mpf(float(loss)) for loss in losses], mp.mpf(lam), mp.mpf(q)
        prior = [mp.mpf(float(share)) for share in (np.ones(n) if prior is None else prior)]
        scales = [n * share / sum(prior) for share in prior]

        def weights(nu):
            bases = [(nu - loss) / (lam * q) for loss in f]
            free = [
                w * x ** (1 / (q - 1)) if x > 0 else (0 if q > 1 else 2)
                for w, x in zip(scales, bases, strict=True)
            ]
            return [min(max(a, low), high) for a, low, high in zip(free, lower, upper, strict=True)]

        reach = abs(lam * q) * max((x / w) ** (q - 1) for w in scales for x in (2, mp.mpf("1e-15")))
        low, high = min(f) - reach, max(f) + reach
        for _ in range(int(3.4 * digits)):
            middle = (low + high) / 2
            low, high = (middle, high) if sum(weights(middle)) < 1 else (low, middle)
        return weights(high)


def exact_under_rows(losses, lam, q, matrix, limits, equal, guess, lower=0.0, upper=np.inf):
    """Newton's method on the rows and bounds that hold at ``guess``, with 120 digits.

    The rows are ``matrix @ a <= limits``, with equality where ``equal``, and the total is one of them.
    Returns the weights once every optimality condition is checked, or None at a degenerate vertex.
    """
    lower, upper = np.broadcast_to(lower, len(losses)), np.broadcast_to(upper, len(losses))
    free = np.flatnonzero((guess > lower) & (guess < upper)).tolist()
    tight = np.flatnonzero(equal | (matrix @ guess > limits - 1e-12)).tolist()
    if not free or np.linalg.matrix_rank(matrix[tight][:, free]) < len(tight):
        return None
    with mp.workdps(120):
        A, a, lam, q = mp.matrix(matrix.tolist()), mp.matrix(guess.tolist()), mp.mpf(lam), mp.mpf(q)
        system = mp.zeros(len(free) + len(tight))
        for j, row in enumerate(tight, len(free)):
            for i, item in enumerate(free):
                system[i, j] = system[j, i] = A[row, item]
        for _ in range(7):
            slopes = [float(loss) + lam * q * x ** (q - 1) for loss, x in zip(losses, a, strict=True)]
            slacks = mp.matrix(limits.tolist()) - A * a
            for i, item in enumerate(free):
                system[i, i] = lam * q * (q - 1) * a[item] ** (q - 2)
            solution = mp.lu_solve(system, [-slopes[item] for item in free] + [slacks[row] for row in tight])
            for i, item in enumerate(free):
                a[item] += solution[i]
        prices = dict(zip(tight, solution[len(free) :], strict=True))
        assert max(map(abs, solution[: len(free)])) < 1e-40
        assert min(slacks) > -1e-40
        assert all(equal[row] or price >= 0 for row, price in prices.items())
        for item, slope in enumerate(slopes):
            reduced = slope + sum(price * A[row, item] for row, price in prices.items())
            assert lower[item] <= a[item] <= upper[item]
            assert item in free or (reduced >= 0 if a[item] == lower[item] else reduced <= 0)
        return list(a)


def error(weights, exact):
    """The largest difference, with no rounding of its own."""
    with mp.workdps(60):
        return float(max(abs(mp.mpf(float(a)) - b) for a, b in zip(weights, exact, strict=True)))


def objective(weights, losses, lam, q):
    with mp.workdps(60):
        return sum(mp.mpf(a) * float(f) + lam * mp.mpf(a) ** q for a, f in zip(weights, losses, strict=True))


def convex_lam(size, q):
    return -size if 0 < q < 1 else size


def sources(seed=0, features=3, noise=(0.1, 0.2, 0.4, 3.0)):
    """Regression data from several sources that share their coefficients."""
    rng = np.random.default_rng(seed)
    w = rng.normal(size=features)
    return [(X := rng.normal(size=(25, features)), X @ w + level * rng.normal(size=25)) for level in noise]
