"""The linear programs of a form."""

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.solvers.analytic import feasibility

bounds_conflict = feasibility.bounds_conflict


def escaping_items(form: Form) -> Array:
    return feasibility.escaping_items(form, Watch())
