"""Certificates: what can be said about the error of a set of weights, whoever computed them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from upcvx.base.inputs import Array
from upcvx.base.results import Result
from upcvx.canonical.form import Form

RELATIVE_SLACK = 100  # times tol, for the relative error; up to 100 items the absolute one implies it
TELLING = 1000  # times the absolute error: a larger relative one means weights too small for that to say much

if TYPE_CHECKING:  # with these defaults, which Python itself has from 3.13 on, `Certificate` is one problem's
    import typing_extensions

    Figure = typing_extensions.TypeVar("Figure", default=float)
    Verdict = typing_extensions.TypeVar("Verdict", default=bool)
    Finding = typing_extensions.TypeVar("Finding", default=bool | None)
else:
    Figure, Verdict, Finding = map(TypeVar, ("Figure", "Verdict", "Finding"))


@dataclass(frozen=True, eq=False)
class Certificate(Result, Generic[Figure, Verdict, Finding]):
    """The evidence for a set of weights. For a batch, each number is an array with one per row.

    docs/numerics.md and docs/numerics-rows.md derive each figure.

    Attributes:
        level: What the verdict rests on: "enclosure", "kkt" or "gap".
        ok: Whether ``error`` is within ``tol``, and ``relative_error`` within 100 times that. At the
            gap level, the weights of a unique optimum must be proved to ``sqrt(tol)`` instead.
        error: The proved error of any weight (enclosure); that, or else its estimate by a Newton
            step (kkt); or the scaled duality gap (gap). It is relative to the total, or on the orthant
            to the largest weight. It is never below ``violation``, nor below the breach of a
            linear limit relative to that limit's own terms.
        error_bound: A proved bound on the error of any weight. Where nothing is proved it is the
            trivial one: the total, or inf on the orthant.
        gap: A bound on the objective minus the optimum, in the user's units.
        violation: The largest breach of a constraint.
        tol: The tolerance that was asked for.
        relative_error: The largest error of a weight over that weight, or over the mean weight if
            that is larger. It is proved wherever ``error`` is, and inf if nothing is known.
        unique: Whether there is only one optimum; None if that is not known.
    """

    level: str
    ok: Verdict
    error: Figure
    error_bound: Figure
    gap: Figure
    violation: Figure
    tol: float
    relative_error: Figure = np.inf  # type: ignore[assignment]
    unique: Finding = None  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return bool(np.asarray(self.ok).all())

    def row(self, index: int) -> "Certificate":
        """The certificate of one problem of a batch."""
        fields = vars(self).items()
        return Certificate(
            **{name: value.item(index) if isinstance(value, np.ndarray) else value for name, value in fields}
        )

    def summary(self, largest_weight: float = np.inf) -> str:
        """The level, the (worst) error, and how well that makes the weights known, in words.

        An ``error_bound`` that is not below the ``largest_weight`` is reported as none.
        """
        meaning = {"enclosure": "proved error", "kkt": "estimated error", "gap": "scaled duality gap"}
        error = _worst(self.error)
        bound = _worst(self.error_bound)
        words = f"{meaning[self.level]} {error:.1e} ({self.level})"
        relative = _worst(self.relative_error)
        if self.level != "gap" and np.inf > relative > TELLING * error > 0:
            words = f"{words}, or {relative:.1e} of a weight"
        if np.equal(np.asarray(self.unique), False).any():
            return f"{words}; other weights are as good"
        if self.level == "enclosure":
            return words
        if bound >= largest_weight > 0:
            return f"{words}; no bound on the weights is proved"
        return f"{words}; weights proved to within {bound:.1e}"


# The certificate of a batch.
Certificates: TypeAlias = Certificate[NDArray[np.float64], NDArray[np.bool_], NDArray[np.object_]]


def _worst(figure: object) -> float:
    """Over the rows that were solved."""
    return float(np.nanmax(np.asarray(figure), initial=0.0))


def level_of(form: Form) -> str:
    """The strongest kind of certificate that ``form`` allows."""
    if form.coupled is not None or form.is_linear:
        return "gap"
    return "kkt" if len(form.rows) else "enclosure"


def refuted(form: Form, weights: Array, tol: float) -> Certificates:
    """The certificate of any weights of a form that is known to have none."""
    unknown = np.full(weights.shape[1], np.inf)
    return conclude(
        form, weights, error=unknown, bound=unknown, gap=unknown, violation=form.violation(weights), tol=tol
    )


def with_violation(certificate: Certificates, form: Form, weights: Array) -> Certificates:
    """The ``certificate`` of a form with fewer rows, once it also answers for those of ``form``."""
    violation = form.violation(weights)
    error = np.maximum(certificate.error, np.fmin(violation / form.domain.size(weights), np.inf))
    return replace(
        certificate, ok=certificate.ok & (error <= certificate.tol), error=error, violation=violation
    )


def conclude(
    form: Form,
    weights: Array,
    error: Array,
    bound: Array,
    gap: Array,
    violation: Array,
    tol: float,
    *,
    relative_error: Array | None = None,
    unique: Array | None = None,
    level: str | None = None,
) -> Certificates:
    """Assemble a certificate. A NaN anywhere means that nothing is known.

    Without a ``relative_error`` the ``error`` is a gap, which fixes a unique optimum only to about its
    square root. So ``bound`` must prove that much.
    """
    domain = form.domain
    size = domain.size(weights)
    error = np.where(size < np.inf, np.fmin(np.maximum(error, violation / size), np.inf), np.inf)
    ok = error <= tol
    unique = np.full(len(ok), None) if unique is None else unique
    if relative_error is None:
        ok &= ~np.equal(unique, True) | (bound <= np.sqrt(tol) * size)
        relative_error = bound * len(weights) / domain.mass(weights)
    else:
        ok &= relative_error <= RELATIVE_SLACK * tol
    if domain.total is not None:
        trivial = np.maximum(weights.max(axis=0), domain.total - np.minimum(weights.min(axis=0), 0.0))
        bound = np.fmin(bound, trivial)
    return Certificate(
        level=level or level_of(form),
        ok=ok,
        error=error,
        error_bound=np.fmin(bound, np.inf),
        gap=np.fmin(gap, np.inf),
        violation=violation,
        tol=tol,
        relative_error=np.fmin(relative_error, np.inf),
        unique=unique,
    )
