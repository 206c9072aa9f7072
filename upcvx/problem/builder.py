"""The builder of weight problems."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.containers import UNLABELLED, Labels, as_tuple, depth, is_index, is_pandas
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_distinct, check_shape, integer, number, vector
from upcvx.base.labels import Axis, is_integer, labels_of
from upcvx.canonical.form import Form
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.problem import diagnosis, limits, lowering, many, named, sizes, solving
from upcvx.problem.categories import cells, group_by
from upcvx.problem.data import NO_PENALTY, ProblemData, total_on
from upcvx.problem.limits import Sides
from upcvx.problem.parts import Part, Rows
from upcvx.problem.solution import Solution, Solutions
from upcvx.problem.spec import read_spec
from upcvx.solvers.answer import Request

if TYPE_CHECKING:
    import cvxpy as cp
    from scipy.sparse import sparray, spmatrix

Numbers: TypeAlias = "ArrayLike | Mapping[Any, Any]"
Table: TypeAlias = "Numbers | sparray | spmatrix"
Constraints: TypeAlias = "Callable[[cp.Variable], cp.Constraint | Sequence[cp.Constraint]]"

NAMED_MEMBERS = 8  # items in the default name of a group


class WeightProblem(ProblemData):
    """A weight problem. Each building step returns a new problem and leaves this one as it is.

    Args:
        losses: One per item. A dict or a pandas Series names the items. +inf marks an absent
            item, which gets weight 0 whatever its bounds.
        paradigm: How losses become weights. Without one there is no penalty.
        domain: "simplex", or "orthant" to leave the sum of the weights free.
        total: What the weights sum to on the simplex. The default is 1.
        names: Names for the items of a plain sequence.

    >>> problem = WeightProblem({"hog": 1, "lbp": 2, "gist": 4}, up.Unified(lam=1, q=2))
    >>> problem.bounds(upper=0.6).solve().weights
    array([0.6, 0.4, 0. ])
    """

    def __init__(
        self,
        losses: Numbers,
        paradigm: Paradigm | None = None,
        domain: str = "simplex",
        *,
        total: float | None = None,
        names: Iterable[Hashable] | None = None,
        **fields: Any,
    ) -> None:
        """``fields`` are the rest of `ProblemData`, as ``dataclasses.replace`` passes them."""
        if fields and "items" not in fields:
            raise TypeError(f"WeightProblem got an unexpected keyword argument {next(iter(fields))!r}.")
        array, items = _read_losses(losses, names, fields.pop("items", None))
        super().__init__(
            losses=array,
            paradigm=NO_PENALTY if paradigm is None else require_paradigm(paradigm),
            domain=domain,
            total=total_on(domain, None if fields and domain == "orthant" else total),
            items=items,
            **fields,
        )
        self.checked()

    @classmethod
    def over(
        cls,
        items: int | Iterable[Hashable],
        paradigm: Paradigm | None = None,
        domain: str = "simplex",
        *,
        total: float | None = None,
    ) -> Self:
        """A problem without losses, over some names or a number of items.

        >>> WeightProblem.over(["hog", "lbp"]).quadratic([[1, 0], [0, 3]]).solve().weights
        array([0.75, 0.25])
        """
        names = None if is_integer(items) else _labels(items)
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
        """Bound each weight, by a number, a vector or ``{name: value}``. Repeated bounds all hold."""
        problem = self
        for side, given in (("lower", lower), ("upper", upper)):
            if given is not None:
                problem = problem._meeting(given, side)
                name = problem._new_name(f"{side} bounds")
                problem = problem._with(limits.bound(name, given, problem.items, is_upper=side == "upper"))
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
        is_mask = is_pandas(items) and getattr(items, "dtype", np.dtype(int)).kind == "b"
        problem = self._meeting(items, "The group") if is_mask else self
        members = problem.items.select(items, "The group")
        if not len(members):
            raise InputError("A group needs one or more items, but this one has none.")
        if (repeats := np.bincount(members)).max() > 1:
            raise InputError(
                f"A group needs each item once, but has {self.items.key(repeats.argmax())!r} twice."
            )
        shown = [problem.items.label(member) for member in members[:NAMED_MEMBERS]]
        more = ", ..." if len(members) > NAMED_MEMBERS else ""
        name = self._new_name(name or f"group({', '.join(shown)}{more})")
        sides = Sides(at_least=at_least, at_most=at_most, exactly=exactly)
        return problem._with(limits.group(name, members, problem.items, sides))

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

        ``categories`` has one for each item; in a frame of several columns, it is a row's tuple.
        A category that the limits leave out is free.

        >>> problem = WeightProblem([1, 2, 4]).group_by(["oil", "oil", "tech"], at_most={"oil": 0.7})
        >>> problem.solve().weights
        array([0.7, 0. , 0.3])
        """
        categories = cells(categories, self.items)
        problem = self._meeting(categories, "categories")
        sides = Sides(at_least=at_least, at_most=at_most, exactly=exactly)
        name = self._new_name(name or "group_by")
        return problem._with(group_by(name, categories, problem.items, sides, self.total))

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
        problem = self._meeting(A, "A")
        sides = Sides(at_least=at_least, at_most=at_most, exactly=exactly)
        return problem._with(limits.linear(self._new_name(name or "linear"), A, problem.items, sides))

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
        problem = self
        for given in (at_least, at_most, exactly):
            problem = problem._meeting(given, "The limit of across_rows")
        sides = Sides(at_least=at_least, at_most=at_most, exactly=exactly)
        return problem.changed(across=limits.across(sides, problem.items, self.across))

    def prior(self, weights: "Numbers | Solution") -> Self:
        """Pull towards these weights in place of equal ones. They are normalised; 0 marks absence."""
        weights = _weights_of(weights)
        problem = self._meeting(weights, "prior")
        return problem.changed(prior_weights=limits.prior(weights, problem.items)).checked()

    def least_squares(
        self, X: Table, y: Numbers, strength: Numbers = 1.0, *, name: str | None = None
    ) -> Self:
        """Add ``strength * |X @ a - y|^2`` to the objective. ``X`` has a column for each item."""
        problem = self._meeting(X, "X")
        name = self._new_name(name or "least_squares")
        return problem._with(named.least_squares(name, X, y, strength, problem.items))

    def quadratic(self, Q: Table, strength: Numbers = 1.0, *, name: str | None = None) -> Self:
        """Add ``strength * a @ Q @ a`` to the objective. ``Q`` is positive semidefinite, up to rounding."""
        problem = self._meeting(Q, "Q")
        return problem._with(named.quadratic(self._new_name(name or "quadratic"), Q, strength, problem.items))

    def turnover(
        self,
        previous: "Numbers | Solution",
        cost: "Numbers | None" = None,
        *,
        at_most: "Numbers | None" = None,
        name: str | None = None,
    ) -> Self:
        """Add ``sum(cost * abs(a - previous))`` to the objective, or limit that sum without the cost."""
        if cost is None and at_most is None:
            raise InputError("turnover needs a cost, a limit at_most, or both.")
        previous = _weights_of(previous)
        problem = self._meeting(previous, "previous")._meeting(cost if depth(cost) == 1 else None, "cost")
        centre = named.vector(previous, "previous", problem.items)
        name = name or "turnover"
        if at_most is not None:
            problem = problem._with(named.turnover_limit(problem._new_name(name), centre, at_most))
            name = f"{name} cost"
        if cost is not None:
            problem = problem._with(named.turnover_cost(problem._new_name(name), centre, cost, problem.items))
        return problem

    def divergence(
        self, at_most: Numbers, kind: str = "kl", base: "Numbers | None" = None, *, name: str | None = None
    ) -> Self:
        """Keep the weights near ``base``, scaled to their total. The default is the prior, or equal weights.

        ``kind`` is "kl" for ``sum(a * log(a / base))``, or "chi2" for ``sum((a - base)**2 / base)``.
        """
        problem = self._meeting(base, "base")
        name = self._new_name(name or "divergence")
        return problem._with(named.divergence(name, at_most, kind, base, problem.items))

    def effective_size(self, at_least: Numbers, *, name: str | None = None) -> Self:
        """Spread the weights, so that ``sum(a)**2 / sum(a**2) >= at_least``."""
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

        ``a`` is a CVXPY variable that takes item names as indices, and aligns the pandas objects it meets.
        """
        from upcvx.problem import expressions

        problem = self._with_variable()
        for function in constraints if isinstance(constraints, Sequence) else [constraints]:
            label = name or "The constraint in subject_to"
            written = expressions.call(function, problem.variable, problem.items, label)
            for constraint in written.made if isinstance(written.made, list | tuple) else [written.made]:
                label = problem._new_name(name or "subject_to constraint")
                part = expressions.constraint_part(constraint, written, label, sizes.rows_left(problem))
                problem = problem._with(part, items=written.notes.items)
        return problem

    def penalize(self, penalty: "Callable[[cp.Variable], cp.Expression]", *, name: str | None = None) -> Self:
        """Add the convex scalar CVXPY expression ``penalty(a)`` to the objective."""
        from upcvx.problem import expressions

        problem = self._with_variable()
        name = self._new_name(name or "penalty")
        written = expressions.call(penalty, problem.variable, problem.items, name)
        part = expressions.penalty_part(written, name)
        return problem._with(part, items=written.notes.items)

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
        from upcvx.solvers.conic import running

        with running.exclusive():
            form = self.to_form()
            diagnosis.screen(self, form)
            return raw.to_cvxpy(form, solver)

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
            solver: Any solver that CVXPY has installed, or "analytic". The default is Clarabel, or the
                analytic route for more than 100 items, for named parts, and from a ``start``.
            fallback: Whether other routes may step in if that one falls short.
            tol: The largest error of a weight, or scaled gap, that is accepted.
            start: The solution or the weights of a nearby problem. It only saves time.
            time_limit: Seconds for all routes together.
            progress: Whether to report each iteration on standard error.
            **solver_options: Passed to the first solver, for this call only.

        Raises:
            InfeasibleError: The constraints conflict; it names them.
            UnboundedError: There is no minimiser.
            SolveError: No route could be certified in time; it carries the attempts.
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
        on_error: str = "raise",
        n_jobs: int | None = None,
        time_limit: float | None = None,
        progress: bool = False,
    ) -> Solutions:
        """Solve and certify this model for each row of ``loss_rows``, in place of its own losses.

        To vary a prior, a limit or a part's data by row, give it to the builder with a leading axis.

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
        return many.solve_many(self, loss_rows, request, on_error, n_jobs, progress)

    def _meeting(self, given: object, name: str) -> Self:
        """This problem; if its items have no labels yet, with those of ``given``."""
        if self.items.labels is not None or isinstance(given, UNLABELLED):
            return self
        first = next(iter(given.values())) if isinstance(given, Mapping) and depth(given) == 3 else given
        items = self.items.adopting(labels_of(first), name)
        return self if items is self.items else self.changed(items=items)

    def _with(self, part: Part, **fields: Any) -> Self:
        problem = self.changed(parts=(*self.parts, part), **fields)
        if isinstance(part, Rows):
            sizes.check_rows(problem)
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


def _read_losses(losses: Any, names: Any, items: Axis | None) -> tuple[Array, Axis]:
    """A copy of the losses, in the order of the items that ``names``, ``items`` or their own labels give."""
    array = vector(losses)
    labels = labels_of(losses)
    if names is not None:
        if is_pandas(names) and is_pandas(losses):  # two columns of one table
            order = Axis("item", len(array), labels).order(names.index, "names")
            names = names if order is None else names.iloc[order]
            labels = None
        items = Axis("item", len(array), _labels(names))
    elif items is None or (items.labels is None and labels is not None):
        items = Axis("item", len(array), labels)
    if items.labels is not None:
        check_distinct(items.labels)
    size = items.count if items.labels is None else len(items.labels)
    if size != len(array):
        raise InputError(f"There are {size} {'items' if names is None else 'names'} for {len(array)} losses.")
    order = items.order(labels, "losses")
    array = array if order is None else array[order]
    array.flags.writeable = False
    return array, items


def _weights_of(given: "Numbers | Solution") -> Numbers:
    if not isinstance(given, Solution):
        return given
    return given.weights if given.names is None else dict(zip(given.names, given.weights, strict=True))


def _labels(names: Any) -> Labels:
    if isinstance(names, str | bytes | set | frozenset) or not isinstance(names, Iterable):
        raise InputError(f"The items need a list of names, or a count; got {names!r}.")
    return cast(Labels, names) if is_index(names) else as_tuple(names)
