"""Learn a CVXPY model together with its weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from upcvx.base.errors import InputError, UpcvxError
from upcvx.base.inputs import Array, floats
from upcvx.learning.alternation import random_coefficients
from upcvx.learning.model import Model, WeightModel
from upcvx.learning.result import JointResult
from upcvx.learning.rounds import Rounds
from upcvx.paradigms import Paradigm, RootLoss, Unified
from upcvx.paradigms.base import require_paradigm

if TYPE_CHECKING:
    from upcvx.learning.xstep import XStep


def minimize(
    paradigm: Paradigm,
    losses: Any,
    regularizer: Any = None,
    constraints: Sequence[Any] | None = (),
    *,
    weight_model: WeightModel | None = None,
    x0: Mapping[Any, Any] | None = None,
    solver: str | None = None,
    n_starts: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    max_iter: int = 500,
    tol: float = 1e-9,
    callback: Callable[[JointResult], Any] | None = None,
    progress: bool = False,
) -> JointResult:
    """Minimise ``paradigm.value(losses) + regularizer`` over CVXPY variables, and set their values.

    Two cases are convex and get one conic solve, with ``is_global=True``: `RootLoss` with
    p >= 1/2, and `Unified` with q <= -1 when the multiplier of ``sum(a) = 1`` is not positive;
    both need squared norms as losses. All else is alternated from equal weights, and is local.
    ``result.x`` is the value of the only variable, or a dict of values by variable name.

    Args:
        paradigm: How losses become weights.
        losses: A list or dict of convex scalar expressions.
        regularizer: A convex scalar expression.
        constraints: DCP constraints on the variables.
        weight_model: Adds constraints to the weights: ``lambda problem: problem.bounds(upper=0.5)``.
        x0: ``{variable: value}``, whose losses give the first coefficients.
        solver: The solver of each fit. By default plain least squares are solved directly.
        n_starts: As in `alternate`, like all further arguments.

    >>> x = cp.Variable()
    >>> result = minimize(up.RootLoss(0.5), [cp.square(x - t) for t in (0, 1, 2, 3, 100)])
    >>> round(float(x.value), 6), result.is_global
    (2.0, True)
    """
    step, model = compile_model(paradigm, losses, regularizer, constraints, solver, weight_model)
    n = len(step.terms) - 1
    options: dict[str, Any] = {"max_iter": max_iter, "tol": tol, "progress": progress}
    if callback is not None:
        options["callback"] = lambda result: callback(_in_user_terms(step, result))
    starts = [(None, first) for first in [np.full(n, 1 / n), *random_coefficients(n, n_starts, seed)]]
    if x0 is not None:  # x0 may be infeasible, so it only sets the coefficients of a first fit
        starts[0] = (None, model.point(_stacked_start(step, x0)).coefficients)
    x = _solve_if_convex(step, model)
    result = None if x is None else _confirmed(model, x, options)
    if result is not None and _is_tight(paradigm, result.losses):
        return _in_user_terms(step, replace(result, is_global=result.converged))
    return _in_user_terms(
        step, model.best_of([*starts, (x, None)] if x is not None else starts, n_jobs, **options)
    )


def compile_model(
    paradigm: Paradigm,
    losses: Any,
    regularizer: Any,
    constraints: Any,
    solver: str | None = None,
    weight_model: WeightModel | None = None,
) -> tuple["XStep", Model]:
    from upcvx.learning.xstep import XStep
    from upcvx.solvers.conic.running import exclusive

    with exclusive():
        step = XStep(losses, regularizer, () if constraints is None else constraints, solver)
    penalty = step.penalty if step.has_regularizer else None
    return step, Model(require_paradigm(paradigm), step.fit, step.losses, penalty, weight_model)


def _stacked_start(step: "XStep", x0: Mapping[Any, Any]) -> Array:
    given = (
        {getattr(variable, "id", None): value for variable, value in x0.items()}
        if isinstance(x0, Mapping)
        else {}
    )
    for variable in step.variables:
        if variable.id not in given or np.shape(given[variable.id]) != variable.shape:
            raise InputError(
                f"x0 must map the variable {variable.name()} to a value of shape {variable.shape}."
            )
    return step.stacked([floats(given[variable.id], "x0") for variable in step.variables]).astype(float)


def _in_user_terms(step: "XStep", result: JointResult) -> JointResult:
    step.assign(result.x)
    values = step.split(result.x)
    named = {variable.name(): value for variable, value in zip(step.variables, values, strict=True)}
    return replace(result, x=values[0] if len(values) == 1 else named)


def _confirmed(model: Model, x: Array, options: dict[str, Any]) -> JointResult:
    """A conic answer stands if one more fit cannot improve it; otherwise rounds finish the job."""
    point = model.point(x)
    checked = model.refit(point)
    gain = (point.value - checked.value) / (abs(point.value) or 1.0)
    if gain > 1e-11:
        return model.best_of([(x, None)], None, **options)
    return model.result(
        Rounds(point, [point.value], 1, checked.change_from(point)[1] if gain > 0 else 0.0, True)
    )


def _solve_if_convex(step: "XStep", model: Model) -> Array | None:
    """The minimiser of the convex form of the joint problem, if it has one."""
    import cvxpy as cp

    from upcvx.solvers.conic.running import exclusive

    paradigm, n = model.paradigm, len(step.terms) - 1
    is_root = isinstance(paradigm, RootLoss) and paradigm.p >= 0.5
    is_inverse = isinstance(paradigm, Unified) and paradigm.q <= -1 and paradigm.lam > 0
    if model.weight_model is None and paradigm == RootLoss(1):
        return step.fit(np.ones(n), None)
    if (
        model.weight_model is not None
        or not (is_root or is_inverse)
        or any(found is None for found in step.pieces[:-1])
    ):
        return None
    units = np.where(step.sizes_at_zero > 0, step.sizes_at_zero, 1.0)[:-1]
    with exclusive():
        roots = [step.root(i, np.sqrt(unit)) for i, unit in enumerate(units)]
        objective, size, constraints = _convex_form(paradigm, roots, units)
        try:
            return step.solve(
                cp.Problem(cp.Minimize((objective + step.terms[-1]) / size), step.constraints + constraints)
            )
        except UpcvxError:  # rounds reach the same optimum, or raise the error that is due
            return step.fit(np.full(n, 1 / n), None)


def _convex_form(paradigm: Any, roots: list[Any], units: Array) -> tuple[Any, float, list[Any]]:
    """The value at losses ``units * norm(roots)**2``, its rough size, and the constraints it needs."""
    import cvxpy as cp

    if isinstance(paradigm, RootLoss):
        norms, sizes = cp.hstack([cp.norm2(root) for root in roots]), units**paradigm.p
        return (
            sizes @ (norms if paradigm.p == 0.5 else cp.power(norms, 2 * paradigm.p, approx=False)),
            sizes.sum(),
            [],
        )
    n, q = len(units), paradigm.q
    s = cp.Variable(n, nonneg=True)  # 1 / (n * a), with sum(a) = 1 relaxed to <= 1
    fit = sum(units[i] / n * cp.quad_over_lin(root, s[i]) for i, root in enumerate(roots))
    penalty = paradigm.lam * n**-q * cp.sum(s if q == -1 else cp.power(s, -q, approx=False))
    return fit + penalty, units.mean() + paradigm.lam * n ** (1 - q), [cp.sum(cp.inv_pos(s)) <= n]


def _is_tight(paradigm: Paradigm, losses: Array) -> bool:
    """Whether the convex form is the problem itself: for `Unified`, if lam is at least lam'."""
    if not isinstance(paradigm, Unified):
        return True
    with np.errstate(all="ignore"):
        return bool(paradigm.lower(losses).orthant_weights().sum() >= 1 - 1e-6)
