"""The builder of weight problems."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from upcvx.base.convexity import classify
from upcvx.base.errors import InputError
from upcvx.base.inputs import (
    Array,
    Names,
    check_losses,
    choice,
    distinct,
    floats,
    is_instance,
    item_names,
    number,
    vector,
)
from upcvx.base.labels import Axis
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.paradigms.unified import Penalized, Unified
from upcvx.problem import diagnosis, many, parts
from upcvx.problem import solving as chain
from upcvx.problem.lowering import Lowered, lower
from upcvx.problem.parts import Bound, Convex, Part, Rows
from upcvx.problem.solution import Solution, Solutions
from upcvx.solvers.answer import Request

MAX_ROWS = 5_000
MAX_ROW_ENTRIES = 100_000_000


@dataclass(frozen=True, eq=False, repr=False)
class WeightProblem:
    """A weight problem. Each building step returns a new problem and leaves this one as it is.

    Args:
        losses: One per item. A dict or a pandas Series names the items. +inf marks an absent
            item, which gets weight 0 whatever its bounds.
        paradigm: How losses become weights.
        domain: "simplex", or "orthant" to drop ``sum(a) = 1`` (Lemma 2).
        names: Names for the items of a plain sequence.

    >>> problem = WeightProblem({"hog": 1, "lbp": 2, "gist": 4}, up.Unified(lam=1, q=2))
    >>> problem.bounds(upper=0.6).solve().weights
    array([0.6, 0.4, 0. ])
    """

    losses: Any
    paradigm: Paradigm
    domain: str = "simplex"
    _: KW_ONLY
    names: Names | None = None
    parts: tuple[Part, ...] = field(default=())
    prior_weights: Array | None = None
    variable: Any = None  # what the CVXPY expressions among the parts are written in

    def __post_init__(self) -> None:
        paradigm, losses = require_paradigm(self.paradigm), vector(self.losses)
        check_losses(losses, paradigm if paradigm.needs_nonnegative else None)
        names = item_names(self.losses) if self.names is None else distinct(self.names)
        if names is not None and len(names) != len(losses):
            raise InputError(f"There are {len(names)} names for {len(losses)} losses.")
        if choice(self.domain, "domain", ("simplex", "orthant")) == "orthant" and not has_orthant(paradigm):
            raise InputError(
                f"The orthant needs Unified in the ED or pRL cell, got {paradigm}. With q > 1 every weight "
                "would be 0 there; for a named paradigm, use as_unified(losses)."
            )
        losses.flags.writeable = False
        vars(self).update(losses=losses, names=names)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it is immutable, and copies of compiled CVXPY variables crash its compiler

    def __repr__(self) -> str:
        pieces = [
            f"{len(self.losses)} items on the {self.domain}",
            repr(self.paradigm),
            *map(str, self.parts),
        ]
        return f"<WeightProblem: {'; '.join(pieces + ['a prior'] * (self.prior_weights is not None))}>"

    @property
    def items(self) -> Axis:
        return Axis("item", len(self.losses), self.names)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "WeightProblem":
        """Build a problem from what a TOML or JSON spec file holds. No text is ever evaluated.

        >>> spec = {"losses": [1, 2, 4], "paradigm": {"lam": 1, "q": 2}, "bounds": {"upper": 0.6}}
        >>> WeightProblem.from_spec(spec).solve(solver="analytic").weights
        array([0.6, 0.4, 0. ])
        """
        from upcvx.problem.spec import build

        return build(cls, spec)

    def bounds(self, lower: Any = None, upper: Any = None) -> Self:
        """Bound each weight, by a number, a vector or ``{name: value}``. Repeated bounds all hold."""
        problem = self
        for side, given, missing in (("lower", lower, 0.0), ("upper", upper, np.inf)):
            if given is not None:
                name = problem._new_name(f"{side} bounds")
                limits = parts.no_nan(self.items.align(given, side, missing), side)
                problem = problem._with(Bound(name, side == "upper", limits))
        return problem

    def group(
        self,
        items: Iterable[Hashable],
        *,
        at_most: Any = None,
        at_least: Any = None,
        exactly: Any = None,
        name: str | None = None,
    ) -> Self:
        """Limit the total weight of ``items``, given by name or position."""
        index = self.items
        members = [
            index.position(item)
            for item in (items if np.iterable(items) and not isinstance(items, str) else [items])
        ]
        if not members or len(set(members)) < len(members):
            raise InputError(f"A group needs one or more items, each once; got {items!r}.")
        listed = ", ".join([index.label(position) for position in members[:8]] + ["..."] * (len(members) > 8))
        row = np.bincount(members, minlength=index.count).astype(float)
        return self.linear(
            row, at_most=at_most, at_least=at_least, exactly=exactly, name=name or f"group({listed})"
        )

    def linear(
        self,
        A: Any,
        *,
        at_most: Any = None,
        at_least: Any = None,
        exactly: Any = None,
        name: str | None = None,
    ) -> Self:
        """Limit ``A @ a``. ``A`` is a matrix, one row, or ``{name: coefficient}``."""
        if is_instance(A, "scipy.sparse", "sparray", "spmatrix"):
            self._check_size(A.shape[0])
            A = A.toarray()
        matrix, limits = self.items.align(A, "A", 0.0), [at_least, at_most, exactly]
        if matrix.ndim == 1:  # so a vector of limits has one entry per row of losses
            limits = [
                x if x is None or np.size(x) == 1 else floats(x, "The limit")[..., None] for x in limits
            ]
        return self._with(parts.rows(self._new_name(name or "linear"), np.atleast_2d(matrix), *limits))

    def prior(self, weights: Any) -> Self:
        """Pull towards these weights in place of equal ones. They are normalised; 0 marks absence."""
        if not isinstance(self.paradigm, Penalized):
            raise InputError(f"{self.paradigm} takes no prior. Build the problem on as_unified(losses).")
        prior = self.items.align(weights, "prior")
        if not (np.isfinite(prior) & (prior >= 0)).all() or not prior.any(axis=-1).all():
            raise InputError("A prior needs finite entries >= 0, of which at least one is positive.")
        return replace(self, prior_weights=prior / prior.max(axis=-1, keepdims=True))

    def subject_to(
        self, constraints: Callable[[Any], Any] | Sequence[Callable[[Any], Any]], *, name: str | None = None
    ) -> Self:
        """Add what ``constraints(a)`` returns: a DCP constraint, or a list of them.

        ``a`` is a CVXPY variable that also takes item names as indices.
        """
        from upcvx.problem import expressions

        problem = self._with_variable()
        for function in constraints if isinstance(constraints, list | tuple) else [constraints]:
            made = expressions.call(function, problem.variable, name or "The constraint in subject_to")
            for constraint in made if isinstance(made, list | tuple) else [made]:
                label = problem._new_name(name or "subject_to constraint")
                problem = problem._with(expressions.constraint_part(constraint, problem.variable, label))
        return problem

    def penalize(self, penalty: Callable[[Any], Any], *, name: str | None = None) -> Self:
        """Add the convex scalar CVXPY expression ``penalty(a)`` to the objective."""
        from upcvx.problem import expressions

        problem, label = self._with_variable(), self._new_name(name or "penalty")
        made = expressions.call(penalty, problem.variable, label)
        return problem._with(
            Convex(label, expressions.convex_scalar(made, label), str(made), is_penalty=True)
        )

    def to_cvxpy(self, solver: str | None = None) -> tuple[Any, Any]:
        """A DCP ``cvxpy.Problem``, and the expression of the weights in it.

        The objective is shifted and scaled for conditioning. Adding constraints is safe; add
        penalties through `penalize`. Name a ``solver`` without power cones, such as ECOS, to get
        second-order cones with a rounded exponent.
        """
        from upcvx.solvers import raw
        from upcvx.solvers.conic import running as conic

        with conic.exclusive():
            form = self._lowered().form
            diagnosis.screen(self, form)
            return raw.to_cvxpy(form, solver)

    def solve(
        self, solver: str | None = None, fallback: bool = True, tol: float = 1e-8, **solver_options: Any
    ) -> Solution:
        """Return certified weights, or raise.

        Args:
            solver: Any solver that CVXPY has installed, or "analytic". The default is Clarabel,
                or the analytic route for more than 100 items under affine constraints.
            fallback: Whether other routes may step in if that one falls short.
            tol: The largest error of a weight, or scaled gap, that is accepted.
            **solver_options: Passed to the first solver, for this call only.

        Raises:
            InfeasibleError: The constraints conflict; it names them.
            UnboundedError: There is no minimiser.
            SolveError: No route could be certified; it carries the attempts.
        """
        with np.errstate(all="ignore"):
            return chain.solve(self, Request(solver, fallback, number(tol, "tol", above=0), solver_options))[
                0
            ]

    def solve_many(
        self,
        loss_rows: Any,
        *,
        solver: str | None = None,
        tol: float = 1e-8,
        on_error: str = "raise",
        n_jobs: int | None = None,
    ) -> Solutions:
        """Solve and certify this model for each row of ``loss_rows``, in place of its own losses.

        To vary a prior or a limit by row, give it to the builder with a leading axis.

        Args:
            loss_rows: Rows by items. The columns of a DataFrame or dict are matched by name.
            solver: The solver to try first on each row. The default is the fastest that certifies.
            tol: As in `solve`.
            on_error: "raise", or "nan" to fill a bad row with NaN and list it in ``errors``.
            n_jobs: The number of joblib workers.
        """
        losses = self.items.align(loss_rows, "loss_rows")
        if losses.ndim != 2 or not len(losses):
            raise InputError(
                f"loss_rows needs one or more rows of {len(self.losses)} losses, got shape {losses.shape}."
            )
        on_error = choice(on_error, "on_error", ("raise", "nan"))
        return many.solve_many(self, losses, solver, number(tol, "tol", above=0), on_error, n_jobs)

    def _lowered(self) -> Lowered:
        if self.prior_weights is not None and not (self.prior_weights * (self.losses < np.inf)).any():
            raise InputError("Every item is absent: each has an infinite loss or a zero prior.")
        return lower(self, self.losses[:, None])

    def _with(self, part: Part) -> Self:
        self._check_size(len(part.matrix) if isinstance(part, Rows) else 0)
        return self._changed(parts=(*self.parts, part))

    def _with_variable(self) -> Self:
        from upcvx.problem.expressions import Weights

        return self if self.variable is not None else self._changed(variable=Weights(self.items))

    def _changed(self, **fields: Any) -> Self:
        """Like ``dataclasses.replace``, without checking the losses again."""
        problem = object.__new__(type(self))
        vars(problem).update(vars(self), **fields)
        return problem

    def _new_name(self, name: str) -> str:
        taken = {"sum", *(part.name for part in self.parts)}
        candidates = (f"{name} #{count}" if count > 1 else name for count in range(1, len(taken) + 2))
        return next(candidate for candidate in candidates if candidate not in taken)

    def _row_count(self) -> int:
        return sum(len(part.matrix) for part in self.parts if isinstance(part, Rows))

    def _check_size(self, new_rows: int) -> None:
        count = self._row_count() + new_rows
        if count > MAX_ROWS or count * len(self.losses) > MAX_ROW_ENTRIES:
            raise InputError(
                f"{count:,} linear rows of {len(self.losses):,} items exceed the limit of {MAX_ROWS:,} "
                "rows and "
                f"{MAX_ROW_ENTRIES:,} entries. Limits on single weights belong in bounds()."
            )

    def _varying(self) -> list[Array]:
        """The priors and limits that have one entry per row of losses."""
        arrays = [
            self.prior_weights,
            *(value for part in self.parts for value in parts.limits_of(part).values()),
        ]
        return [array for array in arrays if array is not None and array.ndim == 2]

    def _rows(self, rows: int | slice) -> Self:
        """The model for some rows of a batch."""

        def cut(array: Any) -> Any:
            return array[rows] if array is not None and array.ndim == 2 else array

        cut_parts = [
            replace(part, **{name: cut(value) for name, value in parts.limits_of(part).items()})
            for part in self.parts
        ]
        return self._changed(parts=tuple(cut_parts), prior_weights=cut(self.prior_weights))


def has_orthant(paradigm: Paradigm) -> bool:
    """Whether Lemma 2 applies."""
    return isinstance(paradigm, Unified) and classify(paradigm.lam, paradigm.q).cell in ("ED", "pRL")
