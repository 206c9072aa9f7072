"""Rows that would only swell the system, which are many where they outnumber the items."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form

MANY = 100  # rows; fewer cost a system too little to be worth setting aside
SLACK = 1e-6  # of the mass: an interior-point method leaves a row that binds much nearer its limit
IMPLIED = 1e-12  # of the longest row: what is left of a row and its limits beyond the others is rounding


def without_idle_prices(form: Form, weights: Array, multipliers: Array) -> Array:
    """``multipliers`` without the traces that an interior-point method leaves on all the slack rows."""
    if np.count_nonzero(multipliers, axis=0).max() <= max(MANY, len(weights)):
        return multipliers
    is_slack = form.rows.limits - form.rows.times(weights) > SLACK * form.domain.mass(weights)
    return np.where(is_slack & ~form.rows.equal[:, None], 0.0, multipliers)


def without_implied(form: Form) -> tuple[Form, Array | slice]:
    """``form`` without surplus equalities, and the rows that it keeps."""
    rows = form.rows
    equalities = np.flatnonzero(rows.equal)
    if len(equalities) <= max(MANY, len(form.objective.costs)) or rows.matrix.ndim == 3:
        return form, slice(None)
    from scipy.linalg import qr

    # With its limits beside it, a row that contradicts the others is independent of them, and stays.
    limits = rows.limits[equalities] / (form.domain.total or abs(rows.limits[equalities]).max() or 1.0)
    columns = np.hstack([rows.take_rows(equalities).as_array(), limits]).T
    triangle, order = qr(columns, mode="r", pivoting=True)
    lengths = abs(triangle.diagonal())
    implied = equalities[order[np.count_nonzero(lengths > IMPLIED * lengths[0]) :]]
    kept = np.setdiff1d(np.arange(len(rows)), implied)
    return replace(form, rows=rows.take_rows(kept)), kept
