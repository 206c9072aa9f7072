"""The analytic weights under a prior and bounds."""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.solvers.analytic.greedy import cheapest_weights


def bounded_weights(form: Form, objective: Objective) -> Array:
    problem = objective.over(form.domain)
    return objective.penalty.minimise(problem) if np.any(objective.strength) else cheapest_weights(problem)
