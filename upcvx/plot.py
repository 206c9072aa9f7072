"""Pictures, with Matplotlib. Each function draws on ``ax``, or on a new figure, and returns it."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from upcvx import paradigms
from upcvx.base.convexity import classify
from upcvx.base.errors import InputError, require
from upcvx.base.inputs import floats, item_names, vector
from upcvx.base.results import printable
from upcvx.problem.builder import WeightProblem
from upcvx.solvers import routes
from upcvx.verification.crosschecking import CrosscheckReport
from upcvx.verification.report import Report

plt = require("matplotlib.pyplot", "plot")

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#e6e6e6"
CELL_COLOURS = {"NR": "#a6cee3", "ED": "#b2df8a", "pRL": "#fdd49e", "non-convex": GREY}
MAX_LABELS = 30


def _axes(ax: Any) -> Any:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _literal(names: Iterable[object]) -> list[str]:
    """Names that Matplotlib will not read as formulas."""
    return [printable(name).replace("$", r"\$") for name in names]


def convexity(lam: Any = None, q: float | None = None, *, ax: Any = None) -> Any:
    """The (lam, q) plane of Table 1, with a choice marked: two numbers, or a `Unified`."""
    if isinstance(lam, paradigms.Unified):
        lam, q = lam.lam, lam.q
    verdict = None if lam is None and q is None else classify(lam, q)  # type: ignore[arg-type]
    ax = _axes(ax)
    reach = 1.0 if verdict is None else 1.5 * abs(verdict.lam) or 1.0
    marked = 0.0 if verdict is None else verdict.q
    edges = (min(-1.5, 1.2 * marked), 0.0, 1.0, max(2.5, 1.2 * marked))
    for low, high in pairwise(edges):
        for side in (-reach, reach):
            cell = classify(side, (low + high) / 2).cell
            ax.fill_between(
                [0, side], low, high, facecolor=CELL_COLOURS[cell], edgecolor="white", linewidth=2
            )
            ax.text(
                0.95 * side,
                high - 0.03 * (edges[-1] - edges[0]),
                cell,
                ha="left" if side < 0 else "right",
                va="top",
            )
    if verdict is not None:
        ax.plot(
            verdict.lam,
            verdict.q,
            "o" if verdict.convex else "X",
            color="black" if verdict.convex else ORANGE,
            markersize=10,
        )
    ax.locator_params(axis="x", nbins=5)
    title = "Where the weight problem is convex" if verdict is None else verdict.table().title
    ax.set(xlabel="lam", ylabel="q", xlim=(-reach, reach), ylim=(edges[0], edges[-1]), title=title)
    return ax


def weight_path(path: Any, q: float | None = None, *, ax: Any = None) -> Any:
    """Each weight against lam, with the breakpoints dotted. It takes a `WeightPath`, or losses and q."""
    if not isinstance(path, paradigms.WeightPath):
        path = paradigms.weight_path(path, 2.0 if q is None else q)
    ax, names = _axes(ax), path.names or range(path.weights.shape[1])
    lines = ax.plot(abs(path.lams), path.weights)
    ax.vlines(path.breakpoints, 0, 1, colors="grey", linestyles=":", linewidth=1)
    if len(lines) <= 10:
        ax.legend(lines, _literal(names))
    ax.set(
        xscale="log",
        xlabel="-lam" if 0 < path.q < 1 else "lam",
        ylabel="weight",
        title=f"Weight path at q = {path.q:g}",
    )
    return ax


def weights(solution: Any, *, names: Iterable[object] | None = None, ax: Any = None) -> Any:
    """A bar for each weight of a solution, a fitted estimator, a dict or a sequence."""
    given = getattr(solution, "weights", getattr(solution, "weights_", solution))
    values, ax = vector(given, "weights"), _axes(ax)
    labels = list(names or getattr(solution, "names", None) or item_names(given) or range(len(values)))
    if len(values) <= MAX_LABELS:
        ax.bar_label(
            ax.barh(range(len(values)), values, color=BLUE, tick_label=_literal(labels)),
            fmt="%.3f",
            padding=3,
        )
    else:
        ax.stairs(values, np.arange(len(values) + 1) - 0.5, orientation="horizontal", fill=True, color=BLUE)
    ax.set(xlabel="weight", xlim=(0, 1.15 * values.max()), ylim=(len(values) - 0.4, -0.6), title="Weights")
    return ax


def simplex(problem: WeightProblem, *, ax: Any = None) -> Any:
    """The objective of a three-item problem over its simplex, with the optimum. Grey is infeasible."""
    if (
        not isinstance(problem, WeightProblem)
        or len(problem.losses) != 3
        or problem.domain != "simplex"
        or np.isinf(problem.losses).any()
    ):
        raise InputError(
            "plot.simplex takes a WeightProblem on the simplex with exactly three items present."
        )
    from matplotlib.tri import Triangulation

    optimum, steps = problem.solve("analytic").weights, 24 if problem.variable is not None else 120
    grid = np.array([(i, j, steps - i - j) for i in range(steps + 1) for j in range(steps + 1 - i)]).T
    grid = (grid + 0.02) / (steps + 0.06)  # off the edges, where a penalty may be infinite
    values, corners = _objective_on(problem, grid), np.array([[0.0, 1.0, 0.5], [0.0, 0.0, np.sqrt(0.75)]])
    ax, mesh = _axes(ax), Triangulation(*corners @ grid)
    mesh.set_mask(np.isnan(values)[mesh.triangles].any(axis=1))
    ax.fill(*corners, facecolor=GREY, edgecolor="black", linewidth=0.8)
    if (
        len(mesh.get_masked_triangles())
        and len(levels := np.unique(np.nanquantile(values, np.linspace(0, 1, 13)))) > 1
    ):
        filled = ax.tricontourf(
            mesh,
            np.nan_to_num(values, nan=levels[-1]),
            levels=levels,
            colors=plt.get_cmap("Blues_r")(np.linspace(0, 0.9, len(levels) - 1)),
        )
        ax.figure.colorbar(filled, ax=ax, label="objective", shrink=0.8, format="%.4g")
    ax.plot(*corners @ optimum, "*", color=ORANGE, markeredgecolor="white", markersize=16, clip_on=False)
    for name, (x, y) in zip(_literal(problem.names or range(3)), corners.T, strict=True):
        ax.text(x, y + (0.06 if y else -0.06), name, ha="center", va="center")
    ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 1), title=str(problem.paradigm))
    ax.set_axis_off()
    return ax


def _objective_on(problem: WeightProblem, grid: Any) -> Any:
    """The objective at each column of ``grid``; NaN where that is infeasible."""
    with np.errstate(all="ignore"):
        form = problem._lowered().form
        penalties, breaches = np.zeros((2, grid.shape[1]))
        if form.coupled is not None:
            penalties, breaches = np.array([routes.evaluate(form, column[:, None]) for column in grid.T]).T
        return np.where(
            np.maximum(form.violation(grid), breaches) < 1e-9, form.objective.value(grid, penalties), np.nan
        )


def errors(report: Report | CrosscheckReport, *, ax: Any = None) -> Any:
    """Each error of a `verify` or `crosscheck` report beside its tolerance."""
    if not isinstance(report, Report | CrosscheckReport):
        raise InputError(
            f"plot.errors takes the report of verify or crosscheck, got {type(report).__name__}."
        )
    rows: Any = report.checks if isinstance(report, Report) else report.families
    labels = [f"{row.name}, {row.solver}" if isinstance(report, Report) else row.name for row in rows]
    ax, sizes = _axes(ax), np.nan_to_num(floats([row.error for row in rows], "errors"), nan=10.0, posinf=10.0)
    colours = [BLUE if row.ok else ORANGE for row in rows]
    bars = ax.barh(
        range(len(rows)),
        np.clip(sizes, 1e-17, 10) - 1e-18,
        left=1e-18,
        color=colours,
        tick_label=_literal(labels),
    )
    ax.bar_label(
        bars,
        ["" if np.isfinite(row.error) else "no valid output" for row in rows],
        padding=-85,
        color="white",
    )
    ax.plot([row.tolerance for row in rows], range(len(rows)), "k|", markersize=14, markeredgewidth=2)
    ax.set(
        xscale="log",
        xlim=(1e-18, 10),
        ylim=(len(rows) - 0.4, -0.6),
        xlabel="error (black marks are tolerances)",
        title="Passed" if report.ok else "Failed",
    )
    return ax


def clusters(model: Any, *, ax: Any = None) -> Any:
    """The samples of a fitted spectral clustering, on the two main axes of their embedding."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    ax, padded = _axes(ax), np.pad(normalize(model.embedding_), ((0, 0), (0, 1)))
    ax.scatter(
        *PCA(2).fit_transform(padded).T,
        c=model.labels_,
        cmap="tab10" if model.n_clusters <= 10 else "turbo",
        s=8,
    )
    ax.set(xticks=[], yticks=[], title="Clusters in the embedding")
    return ax
