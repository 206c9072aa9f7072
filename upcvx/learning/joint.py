"""Learn a CVXPY model together with its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from upcvx.base.inputs import Array
from upcvx.learning.alternation import equal_coefficients, random_coefficients
from upcvx.learning.learner import Callback, Learner, Settings, Start, reporting
from upcvx.learning.result import JointResult
from upcvx.learning.rounds import Rounds
from upcvx.learning.weighing import WeightModel
from upcvx.paradigms import Paradigm
from upcvx.problem.data import NO_PENALTY

if TYPE_CHECKING:
    import cvxpy as cp

    CvxpyLosses: TypeAlias = Sequence[cp.Expression] | Mapping[Any, cp.Expression] | cp.Expression

CONFIRMED = 1e-11  # a relative gain below this is within the tolerances of the conic solve


def minimize(
    paradigm: Paradigm | None,
    losses: "CvxpyLosses",
    regularizer: "cp.Expression | None" = None,
    constraints: "Sequence[cp.Constraint] | None" = (),
    *,
    worst_case: bool = False,
    weight_model: WeightModel | None = None,
    x0: "Mapping[Any, ArrayLike] | ArrayLike | None" = None,
    solver: str | None = None,
    n_starts: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    max_iter: int = 500,
    tol: float = 1e-9,
    callback: Callback | None = None,
    progress: bool = False,
) -> JointResult[Any]:
    """Minimise ``paradigm.value(losses) + regularizer`` over CVXPY variables, and set their values.

    These cases are convex, and get one conic solve and ``is_global=True``: the worst case;
    ``RootLoss(1)``; and, without a ``weight_model`` and for squared norms as losses, `RootLoss` with
    p >= 1/2, and `Unified` with q <= -1 when the multiplier of ``sum(a) = 1`` is not positive.
    All else is alternated from equal weights, and is local.

    ``result.x`` is the value of the only variable, or a dict of values by variable name. Variables
    that share a name appear as "w" and "w #2", in the order they were made.

    Args:
        paradigm: How losses become weights. None is no penalty, as in `WeightProblem`.
        losses: A convex vector expression, or a list or dict of convex scalar ones. Variables may
            have any attribute but ``integer`` and ``boolean``. ``partial_optimize`` is refused.
        regularizer: A convex scalar expression.
        constraints: DCP constraints on the variables.
        worst_case: As in `alternate`. A gap within 1e-6 of the weighted losses, or 1e-7 for plain least
            squares, counts as closed whatever ``tol`` is, and starts play no part.
        weight_model: Adds constraints to the weights: ``lambda problem: problem.bounds(upper=0.5)``.
        x0: ``{variable: value}``, or an earlier ``result.x``. Its losses give the first coefficients.
        solver: The solver of each fit. By default plain least squares are solved directly.
        n_starts: As in `alternate`, like all further arguments.

    >>> x = cp.Variable()
    >>> result = minimize(up.RootLoss(0.5), [cp.square(x - t) for t in (0, 1, 2, 3, 100)])
    >>> round(float(x.value), 6), result.is_global
    (2.0, True)
    """
    from upcvx.learning.convex import forms
    from upcvx.learning.convex.model import CvxpyModel

    model = CvxpyModel(losses, regularizer, constraints, solver)
    paradigm = NO_PENALTY if paradigm is None else paradigm
    learner = model.learner(paradigm, weight_model)
    report = reporting(callback, model.unknowns.publish)
    settings = Settings(max_iter=max_iter, tol=tol, callback=report, progress=progress)

    first = equal_coefficients((model.count,))
    if x0 is not None:  # it may be infeasible, so it only sets the coefficients of a first fit
        start = learner.point(model.unknowns.read(x0))
        first = first if start.is_final else start.coefficients
    others = random_coefficients((model.count,), n_starts, seed)
    starts = [Start(coefficients=coefficients) for coefficients in (first, *others)]

    if worst_case:
        from upcvx.learning.convex.duality import against_the_worst

        result = against_the_worst(model, learner, settings)
    elif weight_model is not None or (x := forms.minimizer(model, paradigm)) is None:
        result = learner.best_of(starts, n_jobs, **settings)
    else:
        result = _confirmed(learner, x, settings)
        if forms.is_exact(paradigm, result.losses):
            result = replace(result, is_global=result.converged)
        else:
            result = learner.best_of([*starts, Start(x)], n_jobs, **settings)
    model.check(result.x, result.losses)
    return replace(result, x=model.unknowns.publish(result.x))


def _confirmed(learner: Learner, x: Array, settings: Settings) -> JointResult[Any]:
    """A conic answer stands if one more fit cannot improve it; otherwise rounds finish the job."""
    point = learner.point(x)
    checked = learner.refit(point)
    gain = (point.value - checked.value) / (abs(point.value) or 1.0)
    if gain > CONFIRMED:
        return learner.best_of([Start(x)], None, **settings)
    movement = checked.change_from(point)[1] if gain > 0 else 0.0
    return JointResult.of(Rounds(point, [point.value], n_iter=1, movement=movement, converged=True))
