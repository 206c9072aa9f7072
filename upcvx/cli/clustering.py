"""The commands on multi-view data: cluster and reproduce."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

import upcvx
from upcvx.base.errors import InputError, require
from upcvx.base.inputs import Array, choice
from upcvx.base.results import Result, Table
from upcvx.cli.options import (
    by_position_option,
    force_option,
    json_option,
    layout_options,
    paradigm_options,
    quiet_option,
)
from upcvx.cli.output import say_notes, show
from upcvx.io.saving import check_target, write_csv, written_whole

if TYPE_CHECKING:
    from upcvx import Paradigm
    from upcvx.io.sheets import Layout
    from upcvx.models import MultiViewSpectralClustering

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
SCORE_TITLES = {"nmi": "NMI", "ari": "ARI", "accuracy": "accuracy"}
MAX_SEED = 2**32 - 1  # scikit-learn's
MSRC_SIZES = [210] * 5


@dataclass(frozen=True, eq=False)
class Clustering(Result):
    """Each view's weight and loss, each sample's cluster, and the scores against any true labels."""

    names: list[str]
    weights: Array
    losses: Array
    labels: Array
    scores: dict[str, float]
    dropped: list[str]

    def table(self) -> Table:
        rows = [
            (name, f"{weight:.6f}", "dropped" if name in self.dropped else loss)
            for name, weight, loss in zip(self.names, self.weights, self.losses, strict=True)
        ]
        notes = [f"cluster sizes {np.bincount(self.labels).tolist()}"]
        notes += [f"{SCORE_TITLES[name]} {score:.4f}" for name, score in self.scores.items()]
        return Table(
            title=f"{len(self.labels)} samples", header=("view", "weight", "loss"), rows=rows, notes=notes
        )


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--clusters", type=click.IntRange(min=1), help="How many (default: as many as the labels have)."
)
@paradigm_options
@click.option("--max-weight", type=float, help="An upper bound on each view's weight.")
@click.option("--neighbors", type=int, help="The neighbours of each sample in the graphs.")
@click.option("--view", "views", multiple=True, help="The key of a view or a cell of views; repeat for more.")
@click.option("--labels", help="The key of the true labels, or a file of them.")
@click.option("--samples", type=click.Choice(["rows", "columns"]), help="Where the samples are.")
@by_position_option
@layout_options
@click.option("--seed", type=click.IntRange(0, MAX_SEED), default=0, help="Of k-means (default 0).")
@click.option("--output", "-o", help="Save each sample's cluster to this CSV file.")
@click.option("--plot", help="Save a picture of the weights and the clusters (.png, .svg or .pdf).")
@force_option
@quiet_option
@json_option
def cluster(
    files: tuple[str, ...],
    clusters: int | None,
    paradigm: Paradigm | None,
    max_weight: float | None,
    neighbors: int | None,
    views: tuple[str, ...],
    labels: str | None,
    samples: str | None,
    by_position: bool,
    layout: Layout,
    seed: int,
    output: str | None,
    plot: str | None,
    force: bool,
    quiet: bool,
    as_json: bool,
) -> None:
    """Cluster multi-view data. FILES are one .mat or .npz file, or a table for each view."""
    inputs = files if labels is None else (*files, labels)
    for target in filter(None, (output, plot)):
        check_target(target, inputs, overwrite=force)
    if plot:
        _check_picture(plot, output)
    require("sklearn", "models")
    data = upcvx.io.load_views(
        files, views=views, labels=labels, samples=samples, by_position=by_position, **layout
    )
    say_notes(data.notes)
    if clusters is None:
        if data.labels is None:
            raise InputError("There are no labels to count, so give --clusters.")
        clusters = len(np.unique(data.labels))
    model = upcvx.models.MultiViewSpectralClustering(
        clusters,
        paradigm=paradigm,
        max_weight=max_weight,
        n_neighbors=neighbors,
        random_state=seed,
        progress=not quiet,
    )
    found = model.fit_predict(dict(zip(data.names, data.views, strict=True)))
    if output:
        write_csv(output, ["name", "cluster"], found[:, None], data.sample_names)
    if plot:
        _save_picture(plot, model, data.names)
    result = Clustering(
        names=data.names,
        weights=model.weights_,
        losses=model.losses_,
        labels=found,
        scores={} if data.labels is None else _scores(data.labels, found),
        dropped=list(map(str, model.dropped_views_)),
    )
    show(result, as_json)


def _check_picture(path: str, output: str | None) -> None:
    """Refuse a picture that could not be saved, before any work is done."""
    if output and Path(path).resolve() == Path(output).resolve():
        raise InputError("--output and --plot name the same file.")
    choice(Path(path).suffix.lower(), "kind of picture", PICTURE_SUFFIXES)
    require("matplotlib", "plot")


def _save_picture(path: str, model: MultiViewSpectralClustering, names: list[str]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    upcvx.plot.weights(model, names=names, ax=left)
    upcvx.plot.clusters(model, ax=right)
    with written_whole(path) as scratch:
        figure.savefig(scratch)


def _scores(truth: Array, found: Array) -> dict[str, float]:
    from scipy.optimize import linear_sum_assignment
    from sklearn import metrics

    classes = np.unique(truth, return_inverse=True)[1]
    counts = metrics.cluster.contingency_matrix(classes, found)
    best_pairing = linear_sum_assignment(counts, maximize=True)
    return {
        "nmi": metrics.normalized_mutual_info_score(classes, found),
        "ari": metrics.adjusted_rand_score(classes, found),
        "accuracy": counts[best_pairing].sum() / len(classes),
    }


@click.command()
@click.argument("file")
@click.option("--seeds", type=click.IntRange(min=1), default=20, help="The seeds of k-means (default 20).")
@quiet_option
@json_option
def reproduce(file: str, seeds: int, quiet: bool, as_json: bool) -> None:
    """Compute the paper's Tables 2 and 3 from FILE, a copy of MSRC-v1 with five views."""
    require("sklearn", "models")
    from upcvx.models import paper

    data = upcvx.io.load_views(file)
    if data.labels is None or [view.shape[0] for view in data.views] != MSRC_SIZES:
        raise InputError(f"{file} is not the paper's MSRC-v1, which has five views of 210 labelled samples.")
    show(paper.reproduce(data.views, data.labels, seeds=seeds, progress=not quiet), as_json)
