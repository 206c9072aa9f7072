"""Learn any model together with its weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, integer
from upcvx.learning.model import Model, WeightModel
from upcvx.learning.result import JointResult
from upcvx.paradigms import Paradigm
from upcvx.paradigms.base import require_paradigm


def random_coefficients(n: int, n_starts: int, seed: int) -> list[Array]:
    """Coefficients for the starts after the first; sparse ones reach more basins."""
    shares = np.random.default_rng(seed).dirichlet(np.full(n, 0.3), integer(n_starts, "n_starts") - 1)
    return list((shares + 1e-3 / n) / (1 + 1e-3))


def alternate(
    paradigm: Paradigm,
    fit: Callable[[Any, Any], Any],
    losses: Callable[[Any], Any],
    x0: Any = None,
    *,
    n_losses: int | None = None,
    regularizer: Callable[[Any], float] | None = None,
    weight_model: WeightModel | None = None,
    starts: Sequence[Any] = (),
    n_starts: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    max_iter: int = 500,
    tol: float = 1e-9,
    callback: Callable[[JointResult], Any] | None = None,
    progress: bool = False,
) -> JointResult:
    """Minimise ``paradigm.value(losses(x)) + regularizer(x)`` by refitting x to its coefficients.

    The answer is local. A `ConvergenceWarning` says if the rounds run out or ``fit`` raises the
    objective.

    Args:
        paradigm: How losses become weights.
        fit: ``fit(coefficients, x)`` returns a model with a lower
            ``coefficients @ losses(x) + regularizer(x)``. The coefficients have their true scale
            if there is a regularizer, and otherwise sum to 1.
        losses: ``losses(x)`` returns one loss per item.
        x0: The model to start from. Without it the first call is ``fit(equal, None)`` if
            ``n_losses`` is given, and otherwise ``fit(None, None)``.
        n_losses: The number of losses.
        regularizer: The penalty that ``fit`` adds to the weighted losses, as a function of x.
        weight_model: Adds constraints to the weights: ``lambda problem: problem.bounds(upper=0.5)``.
        starts: Further models to start from. The best run is returned.
        n_starts: Adds ``n_starts - 1`` runs from random coefficients.
        seed: Of those coefficients.
        n_jobs: The number of joblib workers for the starts.
        max_iter: The most fits in one run.
        tol: Stop once a round moves no weight, and no share of the weighted loss, by more.
        callback: Gets the result so far after each fit; returning True stops the run.
        progress: Show a progress bar.

    >>> points = np.array([0.0, 1.0, 2.0, 3.0, 100.0])
    >>> result = alternate(up.RootLoss(0.5), lambda c, x: c @ points, lambda x: (points - x) ** 2, x0=50.0)
    >>> round(float(result.x), 6)  # the median
    2.0
    """
    for name, function in {
        "fit": fit,
        "losses": losses,
        "regularizer": regularizer or fit,
        "weight_model": weight_model or fit,
    }.items():
        if not callable(function):
            raise InputError(f"{name} must be a function, got {function!r}.")
    model = Model(require_paradigm(paradigm), fit, losses, regularizer, weight_model)
    runs: list[tuple[Any, Array | None]] = [
        (start, None) for start in ([] if x0 is None else [x0]) + list(starts)
    ]
    if not runs:
        runs = [(None, None if n_losses is None else np.full(integer(n_losses, "n_losses"), 1 / n_losses))]
    if n_starts != 1:
        x = runs[0][0]
        n = n_losses or len(losses(model._first_fit(None, None) if x is None else x))
        runs += [(x, coefficients) for coefficients in random_coefficients(n, n_starts, seed)]
    return model.best_of(runs, n_jobs, max_iter=max_iter, tol=tol, callback=callback, progress=progress)
