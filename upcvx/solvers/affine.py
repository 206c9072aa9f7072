"""Forms with no coupled parts: their analytic answer, and the certificate of any answer."""

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.solvers.analytic import dual, linear
from upcvx.solvers.answer import Answer
from upcvx.solvers.certificates.certificate import certify


def solve(form: Form, tol: float, start: Array | None = None, watch: Watch | None = None) -> Answer:
    """The analytic answer to a batch, certified or not. ``start`` is a guess at the rows' multipliers."""
    return judge(form, *dual.solve(form, start), tol)


def judge(form: Form, weights: Array, multipliers: Array, tol: float) -> Answer:
    """Near-optimal ``weights`` from anywhere, with their certificate."""
    return Answer(weights, multipliers, certify(form, weights, multipliers, tol))


def is_infeasible(form: Form) -> bool:
    """Whether the domain and the rows of a single problem contradict each other."""
    return linear.is_infeasible(form)
