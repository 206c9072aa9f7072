"""Every argument that can carry labels or a mask is aligned, or refused with the labels that differ."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

import upcvx as up
from upcvx.models import (
    CalibratedMultiTaskRegressor,
    FuzzyCMeans,
    MultiGraphPropagation,
    MultiViewSpectralClustering,
    MultiViewSpectralEmbedding,
)

RNG = np.random.default_rng(0)
CLASSES = np.arange(45) % 3


def frame(names, features):
    signal = 3 * np.tile(np.eye(3), len(features) // 3)[CLASSES[: len(names)]]
    return pd.DataFrame(signal + RNG.normal(size=signal.shape), names, list(features))


NAMES = [f"s{i}" for i in range(45)]
VIEWS = {"u": frame(NAMES, "abc"), "v": frame(NAMES, [0, 1, 2])}
NEW = {"u": frame(range(20), "abc"), "v": frame(range(20), [0, 1, 2])}
WIDE = frame(NAMES, "abcdef")
KERNELS = {name: pd.DataFrame(rbf_kernel(view), NAMES, NAMES) for name, view in VIEWS.items()}
Y = pd.Series(np.where(np.arange(45) < 12, CLASSES, -1), NAMES)
NEW_Y = pd.Series(RNG.integers(3, size=20))
WEIGHTS = pd.Series(RNG.random(45), NAMES)
TASKS = {"p": frame(NAMES, "abc"), "q": frame(range(30), "abc")}
TARGETS = {name: X["a"] * len(X) + RNG.normal(size=len(X)) for name, X in TASKS.items()}
TASK_WEIGHTS = {name: y.abs() for name, y in TARGETS.items()}
COLUMNS = pd.DataFrame({"p": WIDE["a"] + WEIGHTS, "q": WIDE["b"] - 3 * WEIGHTS})


def clustering(views, new):
    model = MultiViewSpectralClustering(3, random_state=0).fit(views)
    weights = pd.Series(model.weights_, model.view_names_)
    first = next(iter(new.values()))
    return pd.Series(model.labels_, model.sample_names_), weights, pd.Series(model.predict(new), first.index)


def embedding(X, mask, new):
    model = MultiViewSpectralEmbedding(3, views={"u": ["a", "b", "c"], "v": mask}).fit(X)
    return pd.DataFrame(model.embedding_, X.index), pd.DataFrame(model.transform(new), new.index)


def propagation(views, y, new, new_y, weights, affinity="adaptive"):
    model = MultiGraphPropagation(affinity=affinity).fit(views, y)
    return pd.DataFrame(model.scores_, model.sample_names_), pd.Series(model.score(new, new_y, weights))


def given_graphs(views, y, new, new_y, weights):
    return propagation(views, y, new, new_y, weights, "precomputed")


def c_means(X, weights, init, new):
    seeded = FuzzyCMeans(4, random_state=0).fit(X, sample_weight=weights)
    started = FuzzyCMeans(3, init=init).fit(X)
    return (
        pd.DataFrame(seeded.predict_proba(new), new.index),
        pd.DataFrame(np.sort(started.transform(new)), new.index),
        pd.Series(seeded.score(new, sample_weight=weights)),
    )


def listed_tasks(X, y, new, new_y, weights):
    model = CalibratedMultiTaskRegressor().fit(X, y)
    coefficients = pd.DataFrame(model.coef_, model.task_names_, model.feature_names_in_)
    predicted = pd.Series(model.predict(new)["q"], new["q"].index)
    assert_array_equal(model.predict({"q": new["q"]})["q"], predicted)
    return coefficients, predicted, pd.Series(model.score(new, new_y, weights))


def shared_tasks(X, y, new, new_y, weights):
    model = CalibratedMultiTaskRegressor().fit(X, y)
    return pd.DataFrame(model.predict(new), new.index, model.task_names_), pd.Series(
        model.score(new, new_y, weights)
    )


JOBS = [
    (clustering, [VIEWS, NEW]),
    (embedding, [WIDE, pd.Series(np.arange(6) > 2, WIDE.columns), WIDE + 0.1]),
    (propagation, [VIEWS, Y, NEW, NEW_Y, NEW_Y + 1.0]),
    (propagation, [VIEWS, Y[Y >= 0].to_dict(), NEW, NEW_Y.to_dict(), (NEW_Y + 1.0).to_dict()]),
    (given_graphs, [KERNELS, Y, KERNELS, Y, WEIGHTS]),
    (c_means, [WIDE, WEIGHTS, WIDE[:3], WIDE + 0.1]),
    (listed_tasks, [TASKS, TARGETS, TASKS, TARGETS, TASK_WEIGHTS]),
    (shared_tasks, [WIDE, COLUMNS, WIDE + 0.1, COLUMNS, WEIGHTS]),
    (shared_tasks, [WIDE, dict(COLUMNS.items()), WIDE + 0.1, dict(COLUMNS.items()), WEIGHTS]),
]
each_job = pytest.mark.parametrize(("job", "arguments"), JOBS, ids=[job.__name__ for job, _ in JOBS])


def shuffled(value, rng):
    if isinstance(value, dict):
        keys = list(value)
        return {keys[i]: shuffled(value[keys[i]], rng) for i in rng.permutation(len(keys))}
    for axis in range(np.ndim(value)):
        value = value.take(rng.permutation(value.shape[axis]), axis=axis)
    return value


@each_job
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_shuffling_every_labelled_input_changes_nothing(job, arguments, seed):
    rng = np.random.default_rng(seed)
    for found, expected in zip(job(*(shuffled(a, rng) for a in arguments)), job(*arguments), strict=True):
        assert_allclose(found.reindex_like(expected), expected, atol=1e-6)


def misspelt(value):
    if isinstance(value, dict):
        last = list(value)[-1]
        return {"stray" if key == last else key: entry for key, entry in value.items()}
    return value.set_axis([*value.axes[-1][:-1], "stray"], axis=value.ndim - 1)


@each_job
def test_a_stray_label_in_any_later_argument_is_named(job, arguments):
    for position in range(1, len(arguments)):
        changed = [misspelt(value) if i == position else value for i, value in enumerate(arguments)]
        with pytest.raises(up.InputError, match="stray"):
            job(*changed)


def test_views_with_other_samples_or_no_order_to_follow():
    u, v = VIEWS.values()
    with pytest.raises(up.InputError, match="no entry for sample 's0'"):
        MultiViewSpectralClustering(3).fit([u, v[1:]])
    with pytest.raises(up.InputError, match="View 0 has no index"):
        MultiViewSpectralClustering(3).fit([u.to_numpy(), u, v[::-1]])


def test_masked_rows_are_missing_samples_and_masked_classes_are_unknown():
    u, v = (view.to_numpy() for view in VIEWS.values())
    gaps = np.broadcast_to((np.arange(45) % 7 == 0)[:, None], u.shape)
    expected = MultiGraphPropagation().fit([np.where(gaps, np.nan, u), v], Y.to_numpy())
    masked = np.ma.array(np.where(gaps, -999, u), mask=gaps)
    for views in ([masked, v], [list(masked), v], np.ma.stack([masked, v])):
        found = MultiGraphPropagation().fit(views, np.ma.array(CLASSES, mask=Y < 0))
        assert_array_equal(found.scores_, expected.scores_)


def test_other_masks_are_refused():
    X = WIDE.to_numpy()
    masked = np.ma.masked_greater(X, 2)
    for call in (
        lambda: FuzzyCMeans(2).fit(masked),
        lambda: FuzzyCMeans(2).fit(list(masked)),
        lambda: FuzzyCMeans(2).fit(X).predict(masked),
        lambda: FuzzyCMeans(2).fit(X, sample_weight=abs(masked[:, 0])),
        lambda: FuzzyCMeans(9, init=masked[:9]).fit(X),
        lambda: CalibratedMultiTaskRegressor().fit(X, masked),
        lambda: CalibratedMultiTaskRegressor().fit([X, masked], [X[:, 0]] * 2),
        lambda: CalibratedMultiTaskRegressor().fit([X, X], [X[:, 0], masked[:, 0]]),
        lambda: MultiViewSpectralEmbedding().fit([masked]),
    ):
        with pytest.raises(up.InputError, match="masked"):
            call()


def test_rows_given_as_series_are_aligned():
    rows = [row[::-1] for _, row in WIDE[:3].iterrows()]
    expected = FuzzyCMeans(3, init=WIDE[:3]).fit(WIDE).cluster_centers_
    assert_allclose(FuzzyCMeans(3, init=[WIDE.iloc[0], *rows[1:]]).fit(WIDE).cluster_centers_, expected)


@pytest.mark.parametrize("dtype", [str, object, "category", "string"])
def test_minus_one_as_text_is_unlabelled(dtype):
    assert list(MultiGraphPropagation().fit(VIEWS, Y.astype(str).astype(dtype)).classes_) == ["0", "1", "2"]


TEXTS = np.array(["ash", "elm", "oak"])[CLASSES[:12]].tolist()


@pytest.mark.parametrize(
    "y",
    [
        TEXTS + [""] * 33,
        np.array(TEXTS + [" "] * 33),
        TEXTS + [None] * 33,
        TEXTS + [np.nan] * 33,
        pd.Series(TEXTS + [None] * 33, NAMES, dtype="string"),
        pd.Series(TEXTS + [None] * 33, NAMES, dtype="category"),
        pl.Series(TEXTS + [None] * 33),
        pa.array(TEXTS + [None] * 33),
        Y.where(Y >= 0),
        Y.where(Y >= 0).astype("Int64"),
        [*CLASSES[:12], *[None] * 33],
    ],
)
def test_a_missing_class_is_unlabelled(y):
    assert_array_equal(
        MultiGraphPropagation().fit(VIEWS, y).scores_, MultiGraphPropagation().fit(VIEWS, Y).scores_
    )


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_the_columns_of_other_frames_are_matched(kind):
    def other(frame):
        return kind(frame.to_dict("list"))

    backwards = WIDE.iloc[:, ::-1]
    for model, X, y in (
        (FuzzyCMeans(3, random_state=0), WIDE, None),
        (MultiViewSpectralClustering(3, random_state=0), WIDE, None),
        (MultiGraphPropagation(views=[list("abc"), list("def")]), WIDE.assign(text="x"), Y.to_numpy()),
        (CalibratedMultiTaskRegressor(), WIDE, COLUMNS),
    ):
        expected = model.fit(X, y).predict(X)
        model.fit(other(X), other(y) if y is COLUMNS else y)
        assert list(model.feature_names_in_) == list(X)
        assert_allclose(model.predict(other(X.iloc[:, ::-1])), expected)
        with pytest.raises(up.InputError, match="stray"):
            model.predict(other(misspelt(X)))
    assert model.score(other(backwards), other(COLUMNS[["q", "p"]])) == pytest.approx(
        model.score(WIDE, COLUMNS)
    )
    listed = CalibratedMultiTaskRegressor().fit(
        {"p": other(WIDE), "q": other(backwards)}, other(COLUMNS[["q", "p"]])
    )
    assert_allclose(listed.coef_, model.coef_, atol=1e-6)
    views = MultiViewSpectralEmbedding().fit([other(WIDE), WIDE + 1])
    assert_allclose(views.transform([other(backwards), WIDE + 1]), views.embedding_)


def test_names_settle_the_symmetry_of_a_ring():
    ring = pd.DataFrame(np.roll(np.eye(45), 1, axis=0), NAMES, NAMES)
    found = []
    for graph in (ring, shuffled(ring, np.random.default_rng(0))):
        model = MultiViewSpectralClustering(3, affinity="precomputed", random_state=0).fit([graph])
        found.append(dict(zip(model.sample_names_, model.labels_, strict=True)))
    assert found[0] == found[1]


def test_column_groups_by_label_slice_and_number():
    expected = MultiViewSpectralEmbedding(views=[slice(0, 3), [-1]]).fit(WIDE).embedding_
    numbered = WIDE.set_axis([5, 4, 3, 2, 1, 0], axis=1)
    for X, views in ((WIDE.assign(text="x"), [slice("a", "c"), "f"]), (numbered, [[5, 4, 3], 0])):
        assert_array_equal(MultiViewSpectralEmbedding(views=views).fit(X).embedding_, expected)


def test_weights_in_a_column_or_end_to_end():
    X = WIDE.to_numpy()
    model = FuzzyCMeans(3, random_state=0).fit(X)
    assert model.score(X, sample_weight=np.ones((45, 1))) == pytest.approx(model.score(X))
    tasks = CalibratedMultiTaskRegressor().fit(TASKS, TARGETS)
    joined = pd.concat(TASK_WEIGHTS.values())
    for flat in (joined.to_numpy(), joined[::-1]):
        assert tasks.score(TASKS, TARGETS, flat) == pytest.approx(tasks.score(TASKS, TARGETS, TASK_WEIGHTS))


def test_scikit_learns_pandas_output():
    with sklearn.config_context(transform_output="pandas"):
        model = MultiViewSpectralClustering(3).fit(WIDE)
        assert model.transform(WIDE).index.equals(WIDE.index)
        assert model.fit_transform(list(VIEWS.values())).shape == (45, 3)
        assert FuzzyCMeans(3).fit(WIDE).predict_proba(WIDE).shape == (45, 3)
