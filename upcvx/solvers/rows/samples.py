"""Parts of a form: one problem of a batch, or a large problem in miniature with nearly its multipliers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form

SAMPLED_FROM = 20_000  # items; a smaller problem costs little more than its sample


def is_large(form: Form) -> bool:
    items, problems = form.objective.costs.shape
    return problems == 1 and items >= SAMPLED_FROM


def singles(form: Form) -> Iterator[Form]:
    """Each problem of a batch on its own."""
    problems = form.objective.costs.shape[1]
    for problem in range(problems):
        yield form if problems == 1 else form.take(np.array([problem]))


def sample_of(items: int, size: int) -> Array:
    """One item from each of ``size`` equal runs, so that sorted and periodic data are both well covered."""
    edges = np.arange(size + 1) * items // size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def miniature(form: Form, size: int) -> Form:
    """``form`` on a sample of its items, with the total and the limits cut in proportion."""
    items = sample_of(len(form.objective.costs), size)
    share = size / len(form.objective.costs)
    total = None if form.domain.total is None else form.domain.total * share
    return replace(
        form,
        objective=form.objective.take_items(items),
        domain=form.domain.take_items(items, total),
        rows=form.rows.take_items(items, form.rows.limits * share),
    )
