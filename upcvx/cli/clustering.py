"""The commands on multi-view data: cluster and reproduce."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

import upcvx
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice
from upcvx.base.results import Result, Table
from upcvx.cli.common import force_option, json_option, paradigm_options, show
from upcvx.io.files import check_target, write_csv, written_whole

quiet_option = click.option("--quiet", is_flag=True, help="Show no progress bars.")


@dataclass(frozen=True, eq=False)
class Clustering(Result):
    names: list[str]
    weights: Array
    losses: Array
    labels: Array
    scores: dict[str, float]

    def table(self) -> Table:
        rows = [
            (name, f"{weight:.6f}", "dropped as noise" if loss == np.inf else loss)
            for name, weight, loss in zip(self.names, self.weights, self.losses, strict=True)
        ]
        notes = [
            f"cluster sizes {np.bincount(self.labels).tolist()}",
            *(
                f"{name.upper() if len(name) == 3 else name} {score:.4f}"
                for name, score in self.scores.items()
            ),
        ]
        return Table(f"{len(self.labels)} samples", ("view", "weight", "loss"), rows, notes)


def _scores(truth: Array, found: Array) -> dict[str, float]:
    from scipy.optimize import linear_sum_assignment
    from sklearn import metrics

    counts = metrics.cluster.contingency_matrix(truth, found)
    accuracy = counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth)
    return {
        "nmi": metrics.normalized_mutual_info_score(truth, found),
        "ari": metrics.adjusted_rand_score(truth, found),
        "accuracy": accuracy,
    }


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--clusters",
    type=click.IntRange(min=1),
    help="The number of clusters (default: as many as the labels have).",
)
@paradigm_options
@click.option("--max-weight", type=float, help="An upper bound on each view's weight.")
@click.option("--neighbors", type=int, help="The neighbours of each sample in the graphs.")
@click.option(
    "--view", "views", multiple=True, help="The key of a view, or of a cell of views; repeat for more."
)
@click.option("--labels", help="The key of the true labels, or a CSV file of them.")
@click.option(
    "--samples",
    type=click.Choice(["rows", "columns"]),
    help="Where the samples are, if the shapes leave it open.",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Of k-means (default 0).")
@click.option("--output", "-o", help="Save each sample's cluster to this CSV file.")
@click.option("--plot", help="Save a picture of the weights and the clusters (.png, .svg or .pdf).")
@force_option
@quiet_option
@json_option
def cluster(
    files: tuple[str, ...],
    clusters: int | None,
    paradigm: Any,
    max_weight: float | None,
    neighbors: int | None,
    seed: int,
    output: str | None,
    plot: str | None,
    force: bool,
    quiet: bool,
    as_json: bool,
    **layout: Any,
) -> None:
    """Cluster multi-view data. FILES are one .mat or .npz file, or one CSV file per view."""
    for target in filter(None, (output, plot)):
        check_target(target, [*files, layout["labels"] or files[0]], overwrite=force)
    if plot and output and Path(plot).resolve() == Path(output).resolve():
        raise InputError("--output and --plot name the same file.")
    pictures = (
        plot and choice(Path(plot).suffix.lower(), "kind of picture", (".png", ".svg", ".pdf")) and upcvx.plot
    )
    data = upcvx.io.load_views(files, **layout)
    if clusters is None and data.labels is None:
        raise InputError("There are no labels to count, so give --clusters.")
    k = clusters or len(np.unique(np.asarray(data.labels)))
    model = upcvx.models.MultiViewSpectralClustering(
        k,
        paradigm=paradigm,
        max_weight=max_weight,
        n_neighbors=neighbors,
        random_state=seed,
        progress=not quiet,
    )
    found = model.fit_predict(dict(zip(data.names, data.views, strict=True)))
    if output:
        write_csv(output, [["cluster"], *found[:, None].tolist()])
    if plot and pictures:
        figure, (left, right) = pictures.plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
        pictures.weights(model, names=data.names, ax=left)
        pictures.clusters(model, ax=right)
        with written_whole(plot) as scratch:
            figure.savefig(scratch)
    show(
        Clustering(
            data.names,
            model.weights_,
            model.losses_,
            found,
            {} if data.labels is None else _scores(data.labels, found),
        ),
        as_json,
    )


@click.command()
@click.argument("file")
@click.option(
    "--seeds", type=click.IntRange(min=1), default=20, help="The k-means seeds for the spread (default 20)."
)
@quiet_option
@json_option
def reproduce(file: str, seeds: int, quiet: bool, as_json: bool) -> None:
    """Compute the paper's Tables 2 and 3 from FILE, a copy of MSRC-v1 with five views."""
    data = upcvx.io.load_views(file)
    if data.labels is None or [view.shape[0] for view in data.views] != [210] * 5:
        raise InputError(f"{file} is not the paper's MSRC-v1, which has five views of 210 labelled samples.")
    from upcvx.models import paper

    show(paper.reproduce(data.views, data.labels, seeds=seeds, progress=not quiet), as_json)
