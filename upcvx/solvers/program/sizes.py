"""A guess at how large the weights are. It gives a solver its start and its units, and decides nothing."""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Numbers
from upcvx.canonical.form import Form
from upcvx.penalties.power import Power
from upcvx.solvers.program.draft import Draft
from upcvx.solvers.program.program import FAR

LEAST_PRIOR = 1e-12  # of the mean; a solver gets to a smaller weight more easily than back from it


def hints(form: Form) -> tuple[Numbers, float]:
    """What `of_weights` takes from the paradigm: the prior, and with no total the weights' own size."""
    when_free = _size_when_free(form) if form.domain.total is None else 0.0
    if form.objective.log_prior is None:
        return 1.0, when_free
    prior = np.exp(form.objective.log_prior).mean(axis=1)
    return np.maximum(prior / prior.mean(), LEAST_PRIOR), when_free


def of_weights(form: Form, draft: Draft) -> tuple[float, Numbers]:
    """A typical size, and each weight's multiple of it."""
    spread, when_free = hints(form)
    total = form.domain.total
    if total is None:
        if form.coupled is None and when_free:
            return when_free, spread
        return _size_in_the_data(draft) or when_free or 1.0, spread
    objective = form.objective
    present = form.domain.upper[:, 0] > 0
    n = max(int(np.count_nonzero(present)), 1)
    is_plain = form.coupled is None and objective.log_prior is None and not len(form.rows)
    if not is_plain or form.is_linear or not isinstance(objective.penalty, Power) or objective.penalty.q <= 1:
        return total / n, spread
    # The top weight cannot exceed what it would be if the k best items shared the total equally.
    r = objective.penalty.q - 1
    gaps = np.sort(objective.gaps[present, 0]) / np.asarray(objective.strength).item()
    powers = np.logaddexp(r * np.log(total / np.arange(1, n + 1)), np.log(r * gaps))
    return max(min(float(np.exp(powers.min() / r)), form.domain.upper.max(), total), total / n), spread


def _size_when_free(form: Form) -> float:
    """That of the weights under the paradigm and the bounds alone; 0 if they have none."""
    if form.is_linear or not form.objective.penalty.is_regular:
        return 0.0
    sizes = _telling(form.objective.penalty.minimise(form.objective.over(form.domain)))
    if not len(sizes):
        return 0.0
    # Under a barrier the small weights cost as much as the large ones.
    is_barrier = form.objective.penalty.value(np.zeros(1))[0] == np.inf
    return float(np.exp(np.log(sizes).mean()) if is_barrier else sizes.max())


def _size_in_the_data(draft: Draft) -> float:
    """The median size at which equal weights meet a bound, or balance an offset; 0 if there is none."""
    items = draft.items.size
    found = [draft.lower[:items], draft.upper[:items]]
    for rows in draft.mixed + draft.picked:
        for first, matrix in rows.level.matrices():
            if first == 0:
                found.append(abs(rows.level.offsets) / abs(matrix).sum(axis=1))
    for curve in draft.curves:
        is_entropy = isinstance(curve.penalty, Power) and curve.penalty.q == 1
        found.append(abs(np.where(curve.offsets, curve.offsets, is_entropy) / curve.gains))
    found += [np.abs(np.ravel(form.centre)) for form in draft.forms]
    sizes = _telling(np.concatenate(found))
    return float(np.median(sizes)) if len(sizes) else 0.0


def _telling(sizes: Array) -> Array:
    return sizes[(sizes > 0) & (sizes < FAR**0.5)]
