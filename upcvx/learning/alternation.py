"""Learn any model together with its weights."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, distinct, integer
from upcvx.learning.learner import Callback, Learner, Start, reporting
from upcvx.learning.point import Layout
from upcvx.learning.result import JointResult, X
from upcvx.learning.weighing import WeightModel
from upcvx.learning.worst_case import Adversary
from upcvx.paradigms import Paradigm
from upcvx.paradigms.base import require_paradigm
from upcvx.problem.data import NO_PENALTY

CONCENTRATION = 0.3  # of the Dirichlet law of random starts; sparse coefficients reach more basins
EVEN_PART = 1e-3  # of a random start is spread evenly, so that no item is left out of the first fit


def equal_coefficients(shape: tuple[int, ...]) -> Array:
    """Each row sums to 1."""
    return np.full(shape, 1 / shape[-1])


def random_coefficients(shape: tuple[int, ...], n_starts: int, seed: int) -> list[Array]:
    """Coefficients for the starts after the first. Each row sums to 1."""
    draws = (integer(n_starts, "n_starts") - 1, *shape[:-1])
    shares = np.random.default_rng(seed).dirichlet(np.full(shape[-1], CONCENTRATION), draws)
    return list((shares + EVEN_PART * equal_coefficients(shape)) / (1 + EVEN_PART))


def alternate(
    paradigm: Paradigm | None,
    fit: Callable[[Any, Any], X],
    losses: Callable[[Any], Any],
    x0: Any = None,
    *,
    worst_case: bool = False,
    n_losses: int | tuple[int, int] | None = None,
    names: Sequence[Hashable] | None = None,
    regularizer: Callable[[Any], float] | None = None,
    weight_model: WeightModel | None = None,
    starts: Sequence[Any] = (),
    n_starts: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    max_iter: int = 500,
    tol: float = 1e-9,
    callback: Callback | None = None,
    progress: bool = False,
) -> JointResult[X]:
    """Minimise ``paradigm.value(losses(x)) + regularizer(x)`` by refitting x to its coefficients.

    The answer is local, but for the worst case. A `ConvergenceWarning` says if the rounds run out,
    or if ``fit`` raises the objective; the run then stops at the round before.

    Args:
        paradigm: How losses become weights. None is no penalty, as in `WeightProblem`.
        fit: ``fit(coefficients, x)`` returns a model with a lower
            ``sum(coefficients * losses(x)) + regularizer(x)``. The coefficients are an array in the
            shape of the losses. They have their true scale if there is a regularizer or a matrix
            of losses. Otherwise, on the simplex, they sum to 1, so that a gamma of 1000 works.
        losses: ``losses(x)`` returns one loss per item; or a matrix with one weight problem in
            each row, whose values are summed. A loss of +inf leaves its item out.
        x0: The model to start from. Without it the first call is ``fit(equal, None)`` if
            ``n_losses`` or ``names`` is given, and otherwise ``fit(None, None)``.
        worst_case: Minimise the most of ``a @ losses(x) - penalty(a)`` over the weights a, so that
            larger losses get more weight. It needs a penalised paradigm or None, and finite losses.
            ``result.gap`` assumes that ``fit`` returns an exact minimiser, and closes if that is
            unique and the losses are convex.
        n_losses: The number of losses, or the shape of their matrix.
        names: The order of the items in the coefficients and the result. By default it is that of
            the first labelled losses, with which all later ones are aligned.
        regularizer: The penalty that ``fit`` adds to the weighted losses, as a function of x.
        weight_model: Adds constraints to the weights: ``lambda problem: problem.bounds(upper=0.5)``.
            For a matrix it gets the problem of the first row, and serves all through ``solve_many``.
            For the worst case that problem holds the negated losses.
        starts: Further models to start from. The best run is returned.
        n_starts: Adds ``n_starts - 1`` runs from random coefficients.
        seed: Of those coefficients.
        n_jobs: The number of joblib workers for the starts.
        max_iter: The most fits in one run.
        tol: Stop once a round moves no weight, and no share of the weighted loss, by more;
            for the worst case, once the gap is within this share of the weighted losses.
        callback: Gets the result so far after each fit; returning True stops the run.
        progress: Show a progress bar.

    >>> points = np.array([0.0, 1.0, 2.0, 3.0, 100.0])
    >>> result = alternate(up.RootLoss(0.5), lambda c, x: c @ points, lambda x: (points - x) ** 2, x0=50.0)
    >>> round(float(result.x), 6)  # the median
    2.0
    """
    optional = {"regularizer": regularizer, "weight_model": weight_model, "callback": callback}
    given = {name: function for name, function in optional.items() if function is not None}
    for name, function in {"fit": fit, "losses": losses, **given}.items():
        if not callable(function):
            raise InputError(f"{name} must be a function, got {function!r}.")
    paradigm = NO_PENALTY if paradigm is None else require_paradigm(paradigm)
    learner = (Adversary if worst_case else Learner)(
        paradigm=paradigm, fit=fit, losses=losses, regularizer=regularizer, weight_model=weight_model
    )
    order = None if names is None else distinct(list(names))
    if n_losses is None and order is not None:
        n_losses = len(order)
    models = list(starts) if x0 is None else [x0, *starts]
    runs = [Start(x=model) for model in models] or [Start(coefficients=_first_coefficients(n_losses))]
    if names is not None or len(runs) > 1 or n_starts != 1:  # all runs must see the items in one order
        layout = Layout.of(losses(learner.first_model(runs[0])), order)
        learner = replace(learner, layout=layout)
        runs += [Start(runs[0].x, shares) for shares in random_coefficients(layout.shape, n_starts, seed)]
    report = reporting(callback)
    return learner.best_of(runs, n_jobs, max_iter=max_iter, tol=tol, callback=report, progress=progress)


def _first_coefficients(n_losses: int | tuple[int, int] | None) -> Array | None:
    if n_losses is None:
        return None
    sizes = n_losses if isinstance(n_losses, tuple) and n_losses else (n_losses,)
    return equal_coefficients(tuple(integer(size, "n_losses") for size in sizes))
