"""Certificates: what can be said about the error of a set of weights, whoever computed them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.results import Result
from upcvx.canonical.form import Form

RELATIVE_SLACK = 100  # times tol, for the relative error; up to 100 items the absolute one implies it
TELLING = 1000  # times the absolute error: a larger relative one means weights too small for that to say much

# A plain value for one problem and an array for a batch. A union would make every caller narrow it.
Figure: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Certificate(Result):
    """The evidence for a set of weights. For a batch, each number is an array with one per row.

    docs/numerics.md derives each figure.

    Attributes:
        level: What the verdict rests on: "enclosure", "kkt" or "gap".
        ok: Whether ``error`` is within ``tol``, and, except at the gap level, ``relative_error``
            within 100 times that.
        error: The proved error of any weight (enclosure); that, or else its estimate by a Newton
            step (kkt); or the scaled duality gap (gap). It is never below ``violation``. It is
            relative to the total, or on the orthant to the largest weight.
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
    ok: Figure
    error: Figure
    error_bound: Figure
    gap: Figure
    violation: Figure
    tol: float
    relative_error: Figure = np.inf
    unique: Figure = None

    def __bool__(self) -> bool:
        return bool(np.all(self.ok))

    def row(self, index: int) -> "Certificate":
        """The certificate of one problem of a batch."""
        fields = vars(self).items()
        return Certificate(
            **{name: value.item(index) if isinstance(value, np.ndarray) else value for name, value in fields}
        )

    def summary(self) -> str:
        """The level and the (worst) error, in words."""
        meaning = {"enclosure": "proved error", "kkt": "estimated error", "gap": "scaled duality gap"}
        words = f"{meaning[self.level]} {np.nanmax(self.error, initial=0.0):.1e} ({self.level})"
        relative = np.nanmax(self.relative_error, initial=0.0)
        if self.level != "gap" and np.inf > relative > TELLING * np.nanmax(self.error, initial=0.0) > 0:
            words = f"{words}, or {relative:.1e} of a weight"
        if np.any(np.equal(self.unique, False)):
            return f"{words}; other weights are as good"
        return words


def level_of(form: Form) -> str:
    """The strongest kind of certificate that ``form`` allows."""
    if form.coupled is not None or form.is_linear:
        return "gap"
    return "kkt" if len(form.rows) else "enclosure"


def refuted(form: Form, weights: Array, tol: float) -> Certificate:
    """The certificate of any weights of a form that is known to have none."""
    unknown = np.full(weights.shape[1], np.inf)
    return conclude(
        form, weights, error=unknown, bound=unknown, gap=unknown, violation=form.violation(weights), tol=tol
    )


def joined(certificates: Sequence[Certificate]) -> Certificate:
    """The certificate of a batch, from those of its parts."""
    figures = {
        name: np.concatenate([np.broadcast_to(getattr(part, name), part.ok.shape) for part in certificates])
        for name in vars(certificates[0]).keys() - {"level", "tol"}
    }
    return Certificate(level=certificates[0].level, tol=certificates[0].tol, **figures)


def with_violation(certificate: Certificate, form: Form, weights: Array) -> Certificate:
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
) -> Certificate:
    """Assemble a certificate. A NaN anywhere means that nothing is known.

    Without a ``relative_error``, the one that ``bound`` proves is reported, and not judged.
    """
    domain = form.domain
    size = domain.size(weights)
    error = np.where(size < np.inf, np.fmin(np.maximum(error, violation / size), np.inf), np.inf)
    ok = error <= tol
    if relative_error is None:
        relative_error = bound * len(weights) / domain.mass(weights)
    else:
        ok &= relative_error <= RELATIVE_SLACK * tol
    if domain.total is not None:
        trivial = np.maximum(weights.max(axis=0), domain.total - np.minimum(weights.min(axis=0), 0.0))
        bound = np.fmin(bound, trivial)
    return Certificate(
        level=level_of(form),
        ok=ok,
        error=error,
        error_bound=np.fmin(bound, np.inf),
        gap=np.fmin(gap, np.inf),
        violation=violation,
        tol=tol,
        relative_error=np.fmin(relative_error, np.inf),
        unique=unique,
    )
