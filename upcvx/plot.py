"""Pictures, with Matplotlib. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from upcvx import paradigms
from upcvx.base.batch import Batch
from upcvx.base.convexity import classify
from upcvx.base.errors import InputError, require
from upcvx.base.inputs import Array, floats, item_names, vector
from upcvx.base.results import printable
from upcvx.paradigms import Paradigm, WeightPath
from upcvx.penalties.custom.verdict import UNIT_INTERVAL, classify_penalty, numeric
from upcvx.problem.builder import WeightProblem
from upcvx.problem.solution import Solution
from upcvx.solvers import routes
from upcvx.solvers.rows import uncoupled
from upcvx.verification.crosscheck import CrosscheckReport
from upcvx.verification.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from sklearn.base import BaseEstimator

plt = require("matplotlib.pyplot", "plot")

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREY = "#e6e6e6"
CELL_COLOURS = {"NR": "#a6cee3", "ED": "#b2df8a", "pRL": "#fdd49e", "non-convex": GREY}
MAX_LABELS = 30  # bars that can each be named
MAX_COLOURS = 10  # that Matplotlib's cycle tells apart
CURVE_POINTS = 401
CORNERS = np.array([[0.0, 1.0, 0.5], [0.0, 0.0, np.sqrt(0.75)]])  # of the simplex, on the page
FEASIBLE = 1e-9  # a breach of a limit that is only rounding
SMALLEST_ERROR = 1e-18  # where the axis of errors starts
LARGEST_ERROR = 10.0  # where it ends, and where a missing error is drawn


def convexity(
    lam: float | Paradigm | Callable[[Any], Any] | None = None,
    q: float | None = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """The plane of lam and q, with a choice marked: two numbers, or a `Unified`.

    Any other penalty has no place in that plane, and is drawn by `penalty`.
    """
    if isinstance(lam, Paradigm) and lam.parameters.keys() == {"lam", "q"}:
        return convexity(**lam.parameters, ax=ax)
    if isinstance(lam, Paradigm) or callable(lam):
        return penalty(lam, ax=ax)
    if lam is None and q is None:
        ax = _cells(_axes(ax), widest_lam=1.0, q=0.0)
        ax.set_title("Where the weight problem is convex")
        return ax
    verdict = classify(lam, q)  # type: ignore[arg-type]
    ax = _cells(_axes(ax), widest_lam=1.5 * abs(verdict.lam) or 1.0, q=verdict.q)
    style = {"marker": "o", "color": "black"} if verdict.convex else {"marker": "X", "color": ORANGE}
    ax.plot(verdict.lam, verdict.q, markersize=10, **style)  # type: ignore[arg-type]
    ax.set_title(verdict.table().title)
    return ax


def penalty(
    penalty: Paradigm | Callable[[Any], Any],
    interval: tuple[float, float] = UNIT_INTERVAL,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """A penalty and a chord: the one that refutes its convexity, if there is one.

    It takes a penalised paradigm, or a function as `classify_penalty` does.
    """
    function = _term_of(penalty) if isinstance(penalty, Paradigm) else penalty
    verdict = classify_penalty(function, interval)
    evaluate = numeric(function)
    witness = verdict.witness
    levels = np.linspace(*verdict.interval, CURVE_POINTS)
    if witness is not None:  # its chord may be far shorter than a step
        levels = np.union1d(levels, np.linspace(witness.left, witness.right, CURVE_POINTS))
    values = evaluate(levels)
    finite = np.isfinite(values)
    ax = _axes(ax)
    ax.plot(levels, np.where(finite, values, np.nan), color=BLUE, label="penalty")
    if witness is None:
        ends = np.quantile(levels[finite], [0.1, 0.9])
        ax.plot(ends, evaluate(ends), "o-", color="black", label="a chord")
    else:
        ends = np.array([witness.left, witness.right])
        ax.plot(ends, evaluate(ends), "o-", color=ORANGE, label="a chord below it")
        on_chord = evaluate(ends).mean()
        ax.vlines(witness.midpoint, on_chord, on_chord + witness.excess, colors=ORANGE, linestyles=":")
    ax.legend()
    ax.set(xlabel="weight", ylabel="penalty", title=verdict.table().title)
    return ax


def weight_path(path: WeightPath | Batch, q: float | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Each weight against lam, with the breakpoints dotted. It takes a `WeightPath`, or losses and q."""
    if not isinstance(path, WeightPath):
        path = paradigms.weight_path(path, 2.0 if q is None else q)
    ax = _axes(ax)
    lines = ax.plot(abs(path.lams), path.weights)
    ax.vlines(path.breakpoints, 0, 1, colors="grey", linestyles=":", linewidth=1)
    if len(lines) <= MAX_COLOURS:
        ax.legend(lines, _literal(path.names or range(len(lines))))
    ax.set(
        xscale="log",
        xlabel="-lam" if 0 < path.q < 1 else "lam",
        ylabel="weight",
        title=f"Weight path at q = {path.q:g}",
    )
    return ax


def weights(
    solution: "Solution | BaseEstimator | Batch",
    *,
    names: Iterable[Hashable] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A bar for each weight of a solution, a fitted estimator, a dict or a sequence.

    ``names`` are the captions of the bars, in order. If they are the weights' own labels, each bar
    keeps its own.
    """
    given = getattr(solution, "weights", getattr(solution, "weights_", solution))
    values = vector(given, "weights")
    own_names = (getattr(solution, name, None) for name in ("names", "view_names_", "task_names_"))
    labels = list(item_names(given) or next(filter(None, own_names), ()))
    captions = labels if names is None else list(names)
    if names is not None and len(captions) != len(values):
        raise InputError(f"There are {len(values)} weights, but {len(captions)} names.")
    if set(captions) == set(labels):
        captions = labels or list(range(len(values)))
    ax = _axes(ax)
    if len(values) <= MAX_LABELS:
        bars = ax.barh(range(len(values)), values, color=BLUE, tick_label=_literal(captions))
        ax.bar_label(bars, fmt="%.3f", padding=3)
    else:
        ax.stairs(values, np.arange(len(values) + 1) - 0.5, orientation="horizontal", fill=True, color=BLUE)
    ax.set(xlabel="weight", xlim=(0, 1.15 * values.max() or 1), ylim=_top_down(len(values)), title="Weights")
    return ax


def simplex(problem: WeightProblem, *, ax: "Axes | None" = None) -> "Axes":
    """The objective of a three-item problem over its simplex, with the optimum. Grey is infeasible."""
    from matplotlib.tri import Triangulation

    has_three = isinstance(problem, WeightProblem) and len(problem.losses) == 3
    if not has_three or problem.total is None or np.isinf(problem.losses).any():
        raise InputError("plot.simplex takes a WeightProblem with a total and exactly three items present.")
    optimum = problem.solve().weights / problem.total
    grid = _simplex_grid(steps=24 if problem.is_coupled else 120)  # coupled parts are slow to evaluate
    values = _objective_on(problem, problem.total * grid)
    mesh = Triangulation(*CORNERS @ grid)
    mesh.set_mask(np.isnan(values)[mesh.triangles].any(axis=1))

    ax = _axes(ax)
    ax.fill(*CORNERS, facecolor=GREY, edgecolor="black", linewidth=0.8)
    if len(mesh.get_masked_triangles()):
        levels = np.unique(np.nanquantile(values, np.linspace(0, 1, 13)))
        if len(levels) > 1:
            colours = plt.get_cmap("Blues_r")(np.linspace(0, 0.9, len(levels) - 1))
            filled = ax.tricontourf(
                mesh, np.nan_to_num(values, nan=levels[-1]), levels=levels, colors=colours
            )
            ax.figure.colorbar(filled, ax=ax, label="objective", shrink=0.8, format="%.4g")
    ax.plot(*CORNERS @ optimum, "*", color=ORANGE, markeredgecolor="white", markersize=16, clip_on=False)
    for name, (x, y) in zip(_literal(problem.names or range(3)), CORNERS.T, strict=True):
        ax.text(x, y + (0.06 if y else -0.06), name, ha="center", va="center")
    ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 1), title=_literal([problem.paradigm])[0])
    ax.set_axis_off()
    return ax


def errors(report: Report | CrosscheckReport, *, ax: "Axes | None" = None) -> "Axes":
    """Each error of a `verify` or `crosscheck` report beside its tolerance."""
    rows: tuple[Any, ...]
    if isinstance(report, Report):
        rows = report.checks
        labels = [f"{row.name}, {row.solver}" for row in rows]
    elif isinstance(report, CrosscheckReport):
        rows = report.families
        labels = [row.name for row in rows]
    else:
        raise InputError(
            f"plot.errors takes the report of verify or crosscheck, got {type(report).__name__}."
        )
    sizes = floats([row.error for row in rows], "errors")
    ends = np.nan_to_num(sizes, nan=LARGEST_ERROR).clip(10 * SMALLEST_ERROR, LARGEST_ERROR)
    ax = _axes(ax)
    bars = ax.barh(
        range(len(rows)),
        ends - SMALLEST_ERROR,
        left=SMALLEST_ERROR,
        color=[BLUE if row.ok else ORANGE for row in rows],
        tick_label=_literal(labels),
    )
    ax.bar_label(bars, np.where(np.isfinite(sizes), "", "no valid output"), padding=-85, color="white")
    ax.plot([row.tolerance for row in rows], range(len(rows)), "k|", markersize=14, markeredgewidth=2)
    ax.set(
        xscale="log",
        xlim=(SMALLEST_ERROR, LARGEST_ERROR),
        ylim=_top_down(len(rows)),
        xlabel="error (black marks are tolerances)",
        title="Passed" if report.ok else "Failed",
    )
    return ax


def clusters(model: "BaseEstimator", *, ax: "Axes | None" = None) -> "Axes":
    """The samples of a fitted spectral clustering, on the two main axes of their embedding."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    padded = np.pad(normalize(model.embedding_), ((0, 0), (0, 1)))  # one cluster has a single column
    ax = _axes(ax)
    colours = "tab10" if model.n_clusters <= MAX_COLOURS else "turbo"
    across, up = np.asarray(PCA(2).fit_transform(padded)).T
    ax.scatter(across, up, c=model.labels_, cmap=colours, s=8)
    ax.set(xticks=[], yticks=[], title="Clusters in the embedding")
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _literal(names: Iterable[object]) -> list[str]:
    """Names that Matplotlib will not read as formulas."""
    return [printable(name).replace("$", r"\$") for name in names]


def _top_down(bars: int) -> tuple[float, float]:
    return bars - 0.4, -0.6


def _cells(ax: "Axes", widest_lam: float, q: float) -> "Axes":
    """The six cells of the plane, wide enough to show ``q``."""
    edges = (min(-1.5, 1.2 * q), 0.0, 1.0, max(2.5, 1.2 * q))
    margin = 0.03 * (edges[-1] - edges[0])
    for low, high in pairwise(edges):
        for lam, alignment in ((-widest_lam, "left"), (widest_lam, "right")):
            cell = classify(lam, (low + high) / 2).cell
            ax.fill_between([0, lam], low, high, facecolor=CELL_COLOURS[cell], edgecolor="white", linewidth=2)
            ax.text(0.95 * lam, high - margin, cell, ha=alignment, va="top")
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="lam", ylabel="q", xlim=(-widest_lam, widest_lam), ylim=(edges[0], edges[-1]))
    return ax


def _term_of(paradigm: Paradigm) -> Callable[[Any], Any]:
    """The penalty on one weight."""
    strength, phi = paradigm.strength_and_penalty
    return lambda weight: strength * phi.expression(weight)


def _simplex_grid(steps: int) -> Array:
    counts = np.array([(i, j, steps - i - j) for i in range(steps + 1) for j in range(steps + 1 - i)]).T
    return (counts + 0.02) / (steps + 0.06)  # off the edges, where a penalty may be infinite


def _objective_on(problem: WeightProblem, grid: Array) -> Array:
    """The objective at each column of ``grid``; NaN where that is infeasible."""
    with np.errstate(all="ignore"):
        form = uncoupled.confined(problem.to_form())
        penalties = np.zeros(grid.shape[1])
        breaches = form.violation(grid)
        if form.coupled is not None:
            penalties, coupled, _ = np.array([routes.evaluate(form, column[:, None]) for column in grid.T]).T
            breaches = np.maximum(breaches, coupled)
        values = form.objective.value(grid, penalties)
    return np.where((breaches < FEASIBLE) & np.isfinite(values), values, np.nan)
