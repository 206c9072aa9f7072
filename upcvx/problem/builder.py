"""The builder of weight problems."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, cast, overload

import numpy as np

from upcvx.base.containers import as_tuple
from upcvx.base.errors import InputError
from upcvx.base.frames import Labels, is_index, is_pandas, opened, taken
from upcvx.base.inputs import Array, check_distinct, check_shape, integer, number, vector
from upcvx.base.labels import Axis, is_integer, labels_of
from upcvx.canonical.form import Form
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.problem import categories as groups
from upcvx.problem import diagnosis, limits, lowering, many, named, solving
from upcvx.problem.data import NO_PENALTY, DomainName, Numbers, ProblemData, total_on
from upcvx.problem.limits import Sides
from upcvx.problem.parts import Part, Rows
from upcvx.problem.reader import Reader
from upcvx.problem.solution import Solution, Solutions
from upcvx.problem.spec import read_spec
from upcvx.solvers.answer import Request

if TYPE_CHECKING:
    import cvxpy as cp
    from scipy.sparse import sparray, spmatrix

    from upcvx.problem.variable import Weights

Table: TypeAlias = "Numbers | sparray | spmatrix"
Constraints: TypeAlias = "Callable[[Weights], cp.Constraint | Sequence[cp.Constraint]]"


class WeightProblem(ProblemData):
    """A weight problem. Each building step returns a new problem and leaves this one as it is.

    Args:
        losses: One per item. A dict or a pandas Series names the items. +inf marks an absent
            item, which gets weight 0 whatever its bounds.
        paradigm: How losses become weights. Without one there is no penalty.
        domain: "simplex", or "orthant" to leave the sum of the weights free.
        total: What the weights sum to on the simplex. The default is 1. Under a paradigm with no fixed
            penalty, it multiplies the weights and the value.
        names: Names for the items of a plain sequence.

    >>> problem = WeightProblem({"hog": 1, "lbp": 2, "gist": 4}, up.Unified(lam=1, q=2))
    >>> problem.bounds(upper=0.6).solve().weights
    array([0.6, 0.4, 0. ])
    """

    def __init__(
        self,
        losses: Numbers,
        paradigm: Paradigm | None = None,
        domain: DomainName = "simplex",
        *,
        total: float | None = None,
        names: Iterable[Hashable] | None = None,
    ) -> None:
        array, items = _read_losses(opened(losses), opened(names))
        paradigm = NO_PENALTY if paradigm is None else require_paradigm(paradigm)
        super().__init__(array, paradigm, domain, total_on(domain, total), items)
        self.checked()

    @classmethod
    def over(
        cls,
        items: int | Iterable[Hashable],
        paradigm: Paradigm | None = None,
        domain: DomainName = "simplex",
        *,
        total: float | None = None,
    ) -> Self:
        """A problem without losses, over some names or a number of items.

        >>> WeightProblem.over(["hog", "lbp"]).quadratic([[1, 0], [0, 3]]).solve().weights
        array([0.75, 0.25])
        """
        names = None if is_integer(items) else _labels(opened(items))
        size = integer(items, "The number of items") if names is None else len(names)
        check_shape((size,), -1, "items")
        return cls(np.zeros(size), paradigm, domain, total=total, names=names)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        """Build a problem from what a TOML or JSON spec file holds. No text is ever evaluated.

        >>> spec = {"losses": [1, 2, 4], "paradigm": {"lam": 1, "q": 2}, "bounds": {"upper": 0.6}}
        >>> WeightProblem.from_spec(spec).solve(solver="analytic").weights
        array([0.6, 0.4, 0. ])
        """
        arguments, calls = read_spec(spec)
        problem = cls(**arguments) if "losses" in arguments else cls.over(arguments.pop("names"), **arguments)
        for method, given in calls:
            problem = getattr(problem, method)(**given)
        return problem

    def bounds(self, lower: "Numbers | None" = None, upper: "Numbers | None" = None) -> Self:
        """Bound each weight, by a number, a vector or ``{name: value}``. Repeated bounds all hold.

        Weights are never negative, so one negative number as ``lower`` is refused. Negative entries of
        a vector, as in ``previous - 0.05``, count as 0.
        """
        problem = self
        for side, given in (("lower", lower), ("upper", upper)):
            if given is not None:
                reader = Reader(problem)
                name = problem._new_name(f"{side} bounds")
                problem = problem._with(limits.bound(name, given, reader, is_upper=side == "upper"), reader)
        return problem

    def group(
        self,
        items: Iterable[Hashable] | Hashable | slice,
        *,
        at_most: "Numbers | None" = None,
        at_least: "Numbers | None" = None,
        exactly: "Numbers | None" = None,
        name: str | None = None,
    ) -> Self:
        """Limit the total weight of ``items``, given as names, positions, a slice or a boolean mask."""
        reader = Reader(self)
        members = groups.members(items, reader)
        name = self._new_name(name or groups.group_name(members, reader.items))
        sides = Sides.of(name, at_least, at_most, exactly)
        return self._with(groups.group(name, members, reader.items, sides), reader)

    def group_by(
        self,
        categories: "Iterable[Hashable] | Mapping[Any, Hashable]",
        *,
        at_most: "Numbers | None" = None,
        at_least: "Numbers | None" = None,
        exactly: "Numbers | None" = None,
        name: str | None = None,
    ) -> Self:
        """Limit the total weight of each category, by one number or by ``{category: limit}``.

        ``categories`` has one for each item; in a frame of several columns, it is a row's tuple. A vector
        of limits follows their sorted order. A category that the limits leave out is free. They may name
        one that has no items, if they leave none out or a categorical column declares it.

        >>> problem = WeightProblem([1, 2, 4]).group_by(["oil", "oil", "tech"], at_most={"oil": 0.7})
        >>> problem.solve().weights
        array([0.7, 0. , 0.3])
        """
        reader = Reader(self)
        name = self._new_name(name or "group_by")
        sides = Sides.of(name, at_least, at_most, exactly)
        return self._with(groups.group_by(name, categories, reader, sides), reader)

    def linear(
        self,
        A: Table,
        *,
        at_most: "Numbers | None" = None,
        at_least: "Numbers | None" = None,
        exactly: "Numbers | None" = None,
        name: str | None = None,
    ) -> Self:
        """Limit ``A @ a``. ``A`` is a dense or sparse matrix, one row, or ``{name: coefficient}``."""
        reader = Reader(self)
        name = self._new_name(name or "linear")
        return self._with(limits.linear(name, A, reader, Sides.of(name, at_least, at_most, exactly)), reader)

    def across_rows(
        self,
        *,
        at_most: "Numbers | None" = None,
        at_least: "Numbers | None" = None,
        exactly: "Numbers | None" = None,
    ) -> Self:
        """Limit each item's weights, summed over the rows of `solve_many`.

        A limit is a number, a vector or ``{name: value}``; an item that it leaves out is free.
        Repeated limits all hold. A single problem is one row, so there they are bounds.

        >>> WeightProblem([1, 2, 4]).across_rows(at_most=0.6).solve().weights
        array([0.6, 0.4, 0. ])
        """
        reader = Reader(self)
        across = limits.across(Sides.of("across_rows", at_least, at_most, exactly), reader)
        return self.changed(across=across, items=reader.items, gaps=reader.gaps).checked()

    def prior(self, weights: "Numbers | Solution") -> Self:
        """Pull towards these weights in place of equal ones. They are normalised; 0 marks absence.

        A penalty ``phi(a)`` becomes ``w * phi(a / w)``, where w is the prior scaled to a mean of 1.
        """
        others = tuple(gap for gap in self.gaps if gap.name != "prior")
        reader = Reader(self.changed(gaps=others))
        prior = limits.prior(_weights_of(weights, self.items), reader)
        return self.changed(prior_weights=prior, items=reader.items, gaps=reader.gaps).checked()

    def least_squares(
        self, X: Table, y: Numbers, strength: Numbers = 1.0, *, name: str | None = None
    ) -> Self:
        """Add ``strength * |X @ a - y|^2``. ``X`` has a column for each item, and ``y`` may be one number."""
        reader = Reader(self)
        name = self._new_name(name or "least_squares")
        return self._with(named.least_squares(name, X, y, strength, reader), reader)

    def quadratic(self, Q: Table, strength: Numbers = 1.0, *, name: str | None = None) -> Self:
        """Add ``strength * a @ Q @ a`` to the objective. Only the symmetric part of ``Q`` counts.

        ``Q`` is positive semidefinite. On the simplex a dense one need be so only along the moves that
        keep the sum, as minus a matrix of distances is. Negative eigenvalues that rounding explains, as
        in float32 or with few decimals, are removed; any others raise `NonConvexError`.
        """
        reader = Reader(self)
        return self._with(named.quadratic(self._new_name(name or "quadratic"), Q, strength, reader), reader)

    def turnover(
        self,
        previous: "Numbers | Solution",
        cost: "Numbers | None" = None,
        *,
        at_most: "Numbers | None" = None,
        name: str | None = None,
    ) -> Self:
        """Add ``sum(cost * abs(a - previous))`` to the objective, or limit that sum without the cost.

        A holding that is absent, or no longer among the items, is sold: at no cost if ``cost`` has
        no entry for it. An item that ``previous`` leaves out starts from 0, if ``previous`` is a
        solution or gives the whole total to the other items.
        """
        if cost is None and at_most is None:
            raise InputError("turnover needs a cost, a limit at_most, or both.")
        reader = Reader(self)
        is_complete = isinstance(previous, Solution)
        distance, held = named.holdings(_weights_of(previous, self.items), reader, is_complete=is_complete)
        problem = self
        name = name or "turnover"
        if at_most is not None:
            problem = self._with(named.turnover_limit(self._new_name(name), distance, at_most), reader)
            name = f"{name} cost"
        if cost is None:
            return problem
        return problem._with(named.turnover_cost(self._new_name(name), distance, held, cost, reader), reader)

    def divergence(
        self,
        at_most: Numbers,
        kind: Literal["kl", "chi2"] = "kl",
        base: "Numbers | None" = None,
        *,
        name: str | None = None,
    ) -> Self:
        """Limit ``sum(a * log(a / base))``, or for "chi2", ``sum((a - base)**2 / base)``.

        The default ``base`` is the prior, or else equal weights, over the items that are present. On the
        simplex it is scaled to the total, so counts will do. An item whose base is 0 gets weight 0.
        """
        reader = Reader(self)
        name = self._new_name(name or "divergence")
        return self._with(named.divergence(name, at_most, kind, base, reader), reader)

    def effective_size(self, at_least: Numbers, *, name: str | None = None) -> Self:
        """Spread the weights, so that ``sum(a)**2 / sum(a**2) >= at_least``.

        On the orthant they may also all be 0.
        """
        part = named.effective_size(self._new_name(name or "effective_size"), at_least)
        if self.total is not None:
            return self._with(part)
        from upcvx.problem import expressions

        problem = self._with_variable()
        return problem._with(expressions.size_cone(part, problem.variable))

    def subject_to(
        self, constraints: "Constraints | Sequence[Constraints]", *, name: str | None = None
    ) -> Self:
        """Add what ``constraints(a)`` returns: a DCP constraint, or a list of them.

        ``a``, and a vector made from it, takes names and masks as indices, and aligns the labelled data
        that it meets. A slice counts positions. So does a lone integer on a vector made from ``a``,
        unless it is also a label; write ``[[2021]]`` for the label.
        """
        from upcvx.problem import expressions

        problem = self._with_variable()
        for function in constraints if isinstance(constraints, Sequence) else [constraints]:
            label = name or "The constraint in subject_to"
            written = expressions.call(function, problem.variable, problem.items, label, has_constraints=True)
            for constraint in written.made if isinstance(written.made, list | tuple) else [written.made]:
                label = problem._new_name(name or "subject_to constraint")
                part = expressions.constraint_part(constraint, written, label, limits.rows_left(problem))
                problem = problem.changed(items=written.notes.items)._with(part)
        return problem

    def penalize(
        self, penalty: "Callable[[Weights], cp.Expression | float]", *, name: str | None = None
    ) -> Self:
        """Add the convex scalar CVXPY expression ``penalty(a)`` to the objective."""
        from upcvx.problem import expressions

        problem = self._with_variable()
        name = self._new_name(name or "penalty")
        written = expressions.call(penalty, problem.variable, problem.items, name, has_constraints=False)
        part = expressions.penalty_part(written, name)
        return problem.changed(items=written.notes.items)._with(part)

    def to_form(self) -> Form:
        """The canonical form, which is all that the solvers read."""
        with np.errstate(all="ignore"):
            return lowering.lower(self).form

    def to_cvxpy(self, solver: str | None = None) -> "tuple[cp.Problem, cp.Expression]":
        """A DCP ``cvxpy.Problem``, and the expression of the weights in it.

        The objective is shifted and scaled for conditioning. Adding constraints is safe; add
        penalties through `penalize`. Name a ``solver`` without power cones, such as ECOS, to get
        second-order cones with a rounded exponent.
        """
        from upcvx.solvers import raw
        from upcvx.solvers.cvxpy_lock import exclusive

        with exclusive():
            form = self.to_form()
            diagnosis.screen(self, form)
            return raw.to_cvxpy(form, solver)

    @overload
    def solve(
        self,
        solver: None = None,
        fallback: bool = ...,
        tol: float = ...,
        *,
        start: "Solution | Numbers | None" = ...,
        time_limit: float | None = ...,
        progress: bool = ...,
    ) -> Solution: ...

    @overload  # so that a type checker takes unknown keywords only for a named solver
    def solve(
        self, solver: str | None, fallback: bool = ..., tol: float = ..., **options: Any
    ) -> Solution: ...

    def solve(
        self,
        solver: str | None = None,
        fallback: bool = True,
        tol: float = 1e-8,
        *,
        start: "Solution | Numbers | None" = None,
        time_limit: float | None = None,
        progress: bool = False,
        **solver_options: Any,
    ) -> Solution:
        """Return certified weights, or raise.

        Args:
            solver: Any solver that CVXPY has installed, or "analytic". The default is the analytic
                route, or Clarabel for a semidefinite part or a small problem with only linear limits.
            fallback: Whether other routes may step in if that one falls short.
            tol: The largest ``certificate.error`` that is accepted.
            start: The solution or the weights of a nearby problem. It saves time, and may choose
                among tied optima.
            time_limit: Seconds for all routes together.
            progress: Whether to report each iteration on standard error.
            **solver_options: Passed to the first solver, for this call only.

        Raises:
            InfeasibleError: The constraints conflict; it names them.
            UnboundedError: There is no minimiser.
            SolveError: No route could be certified in time; it carries the attempts and the best point.
        """
        request = Request(
            solver=solver,
            fallback=fallback,
            tol=number(tol, "tol", above=0),
            options=solver_options,
            watch=solving.watch(time_limit, progress),
        )
        return solving.solve(self, request, start)[0]

    def solve_many(
        self,
        loss_rows: "Numbers | None" = None,
        *,
        solver: str | None = None,
        tol: float = 1e-8,
        on_error: Literal["raise", "nan"] = "raise",
        n_jobs: int | None = None,
        time_limit: float | None = None,
        progress: bool = False,
    ) -> Solutions:
        """Solve and certify this model for each row of ``loss_rows``, in place of its own losses.

        To vary a prior, a limit or a part's data by row, give it to the builder with a leading axis:

        - Where a vector would have an entry for each item, one number for each row is a column.
        - Matrices are a 3-D array, a list of tables, or a dict of them by row, with a like dict for ``y``.
          The tables of ``X`` may differ in length, and ``Q`` may be what ``rolling().cov()`` gives.
        - Categories are a 2-D array, or a frame whose columns are the items.

        Args:
            loss_rows: Rows by items; labels are matched on both axes. Leave it out to keep the
                problem's own losses while its parts vary.
            solver: The solver to try first on each row. The default is the fastest that certifies.
            tol: As in `solve`.
            on_error: "raise", or "nan" to fill a bad row with NaN and list it in ``errors``.
            n_jobs: The number of joblib workers.
            time_limit: Seconds for all rows together.
            progress: Whether to show a progress bar on standard error.
        """
        request = Request(
            solver=solver, tol=number(tol, "tol", above=0), watch=solving.watch(time_limit, False)
        )
        return many.solve_many(self, opened(loss_rows), request, on_error, n_jobs, progress)

    def _with(self, part: Part, reader: Reader | None = None) -> Self:
        problem = self.changed(parts=(*self.parts, part))
        if reader is not None:
            problem = problem.changed(items=reader.items, gaps=reader.gaps)
            problem.check_gaps(self.losses[:, None])
        if isinstance(part, Rows):
            limits.check_rows(problem)
        return problem

    def _with_variable(self) -> Self:
        from upcvx.problem.variable import Weights

        return self if self.variable is not None else self.changed(variable=Weights(self.items.count))

    def _new_name(self, name: str) -> str:
        if not isinstance(name, str):
            raise InputError(f"The name of a part must be text, got {name!r}.")
        taken = {"sum", *(part.name for part in self.parts)}
        numbered = (f"{name} #{number}" for number in count(2))
        return next(other for other in numbered if other not in taken) if name in taken else name


def _read_losses(losses: Any, names: Any) -> tuple[Array, Axis]:
    """A copy of the losses, in the order of the items that ``names`` or else their own labels give."""
    array = vector(losses)
    items = own = Axis("item", len(array), labels_of(losses))
    if is_pandas(names) and is_pandas(losses):  # two columns of one table
        order = own.order(labels_of(names), "names")
        return _read_losses(array, names if order is None else taken(names, order))
    if names is not None:
        items = Axis("item", len(array), _labels(names))
    if items.labels is not None:
        check_distinct(items.labels)
        if len(items.labels) != len(array):
            raise InputError(f"There are {len(items.labels)} names for {len(array)} losses.")
    array = items.arranged(array, own.labels, "losses", None, copy=False)
    array.flags.writeable = False
    return array, items


def _weights_of(given: "Numbers | Solution", items: Axis) -> Numbers:
    if not isinstance(given, Solution):
        return given
    if given.names is None or given.item_axis.labels is items.labels:
        return given.weights
    return dict(zip(given.names, given.weights.tolist(), strict=True))


def _labels(names: Any) -> Labels:
    if isinstance(names, str | bytes | set | frozenset) or not isinstance(names, Iterable):
        raise InputError(f"The items need a list of names, or a count; got {names!r}.")
    return cast(Labels, names) if is_index(names) else as_tuple(names)
