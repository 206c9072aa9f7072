"""Shuffling a labelled input changes nothing, for every argument that can carry labels."""

import threading

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import upcvx as up

RNG = np.random.default_rng(0)
PARADIGM = up.Unified(1, 2)
NAMES = [pd.Index(list("dbaec")), pd.Index([3, 1, 2, 4, 9]), pd.date_range("2020", periods=5)]
DAYS = ["mon", "tue", "wed"]
VALUES = {
    "losses": [0.1, 0.5, 0.9, 0.3, 0.7],
    "shares": [0.05, 0.1, 0.4, 0.15, 0.3],
    "caps": [0.2, 0.3, 0.5, 0.25, 0.6],
    "sector": ["oil", "oil", "tech", "food", "tech"],
    "mask": [True, False, False, True, False],
}
TABLE = RNG.random((3, 5))
COVARIANCE = 3 * TABLE.T @ TABLE


class Data:
    """One set of inputs: bare arrays, or pandas objects with each axis in an order of its own."""

    def __init__(self, names, rng=None):
        self.names = names
        self.rng = rng
        vars(self).update({name: self.labelled(values, names) for name, values in VALUES.items()})

    def labelled(self, values, *axes):
        if self.rng is None:
            return np.array(values)
        orders = tuple(self.rng.permutation(len(axis)) for axis in axes)
        if len(axes) == 1:
            return pd.Series(values, axes[0]).iloc[orders[0]]
        return pd.DataFrame(values, *axes).iloc[orders]

    def daily(self, values):
        return self.labelled(values, DAYS)

    def table(self, values=TABLE):
        return self.labelled(values, DAYS, self.names)

    def square(self, values=COVARIANCE):
        return self.labelled(values, self.names, self.names)

    def as_dict(self, values):
        return values if self.rng is None else values.to_dict()

    def keyed(self, tables):
        return tables if self.rng is None else dict(reversed(list(zip(DAYS, tables, strict=True))))


REACHED = TABLE @ VALUES["shares"]
SINGLE = {
    "losses": lambda p, d: p.with_losses(d.losses),
    "bounds": lambda p, d: p.bounds(lower=d.shares / 2, upper=d.as_dict(d.caps)),
    "prior": lambda p, d: p.prior(d.shares),
    "mask": lambda p, d: p.group(d.mask, at_most=0.3),
    "group_by": lambda p, d: p.group_by(
        d.sector, exactly=d.labelled([0.1, 0.3, 0.6], ["food", "oil", "tech"])
    ),
    "group_by dict": lambda p, d: p.group_by(d.as_dict(d.sector), at_most=0.4),
    "linear": lambda p, d: p.linear(d.table(), exactly=d.daily(REACHED)),
    "linear sides": lambda p, d: p.linear(
        d.table(), at_least=d.daily(REACHED - 0.01), at_most=d.as_dict(d.daily(REACHED + 0.01))
    ),
    "linear list": lambda p, d: p.linear([d.shares, d.as_dict(d.caps)], at_least=[0.2, 0.4]),
    "least_squares": lambda p, d: p.least_squares(d.table(), d.daily(REACHED), 5),
    "least_squares dicts": lambda p, d: p.least_squares(d.as_dict(d.table()), d.as_dict(d.daily(REACHED))),
    "quadratic": lambda p, d: p.quadratic(d.square()),
    "turnover": lambda p, d: p.turnover(d.shares, cost=d.caps, at_most=0.5),
    "divergence": lambda p, d: p.divergence(0.05, base=d.shares),
    "a - last": lambda p, d: p.penalize(lambda a: cp.norm1(a - d.shares) / 4),
    "last - a": lambda p, d: p.penalize(lambda a: cp.sum_squares(d.shares - 2 * a + d.caps)),
    "series @ a": lambda p, d: p.penalize(lambda a: d.caps @ a + cp.square(a) @ d.shares),
    "frame @ a": lambda p, d: p.penalize(lambda a: cp.sum_squares(d.table() @ a - d.daily(REACHED))),
    "a @ frame": lambda p, d: p.subject_to(lambda a: d.daily(REACHED) >= (a - d.shares / 9) @ d.table().T),
    "abs(a) <= caps": lambda p, d: p.subject_to(lambda a: cp.abs(a) <= d.caps),
    "atoms": lambda p, d: p.penalize(lambda a: cp.sum(cp.multiply(d.caps, cp.rel_entr(a, d.shares)))),
    "quad_form": lambda p, d: p.penalize(lambda a: cp.quad_form(a - d.shares, d.square(), assume_PSD=True)),
    "a @ frame @ a": lambda p, d: p.penalize(lambda a: a @ d.square(COVARIANCE + np.eye(5)) @ a),
    "align": lambda p, d: p.penalize(lambda a: cp.quad_form(a, a.align(d.square())) + a.align(d.caps) @ a),
    "a[mask]": lambda p, d: p.subject_to(lambda a: cp.sum(a[d.mask]) <= 0.3),
    "a[names]": lambda p, d: p.subject_to(
        lambda a: a <= d.caps if d.rng is None else a[d.names[::-1]] <= d.caps
    ),
}
SHARES = TABLE / TABLE.sum(axis=1, keepdims=True)
SCALED = [factor * COVARIANCE for factor in (1, 0.1, 3)]
BATCH = {
    "bounds": lambda p, d: p.bounds(upper=d.table(SHARES + 0.05)),
    "prior": lambda p, d: p.prior(d.table()),
    "group": lambda p, d: p.group(d.mask, at_most=d.daily([0.1, 0.2, 0.3])),
    "group dict": lambda p, d: p.group(d.mask, at_most=d.as_dict(d.daily([0.1, 0.2, 0.3]))),
    "limits": lambda p, d: p.linear(d.table(), exactly=d.labelled(SHARES @ TABLE.T, DAYS, DAYS)),
    "matrix": lambda p, d: p.linear(d.keyed([d.table(k * TABLE) for k in (1, 1.05, 0.9)]), at_most=0.62),
    "targets": lambda p, d: p.least_squares(
        d.table(), d.labelled(TABLE[:, :3], DAYS, DAYS), d.daily([1, 2, 9])
    ),
    "covariances": lambda p, d: p.quadratic(d.keyed([d.square(matrix) for matrix in SCALED])),
    "turnover": lambda p, d: p.turnover(
        d.table(SHARES), d.table(TABLE / 9), at_most=d.daily([0.1, 0.2, 0.3])
    ),
    "divergence": lambda p, d: p.divergence(d.daily([0.01, 0.02, 0.03]), "chi2", d.table(SHARES)),
    "effective_size": lambda p, d: p.effective_size(d.daily([4.9, 4.5, 4.8])),
}
shuffled_data = st.builds(Data, st.sampled_from(NAMES), st.integers(0, 999).map(np.random.default_rng))


@pytest.mark.parametrize("argument", SINGLE)
@settings(max_examples=3)
@given(data=shuffled_data)
def test_shuffling_a_labelled_input_changes_nothing(argument, data):
    bare = up.WeightProblem(VALUES["losses"], PARADIGM)
    expected = SINGLE[argument](bare, Data(data.names)).solve("analytic").weights
    found = SINGLE[argument](up.WeightProblem(data.losses, PARADIGM), data).solve("analytic")
    assert_allclose(found.to_series()[data.names], expected, atol=1e-8)
    assert argument == "losses" or abs(expected - bare.solve("analytic").weights).max() > 1e-3


@pytest.mark.parametrize("argument", BATCH)
@settings(max_examples=2)
@given(data=shuffled_data)
def test_shuffling_the_rows_of_a_batch_changes_nothing(argument, data):
    expected = BATCH[argument](up.WeightProblem.over(5, PARADIGM), Data(data.names)).solve_many(TABLE)
    found = BATCH[argument](up.WeightProblem(data.losses, PARADIGM), data).solve_many(data.table())
    assert_allclose(found.to_frame().loc[DAYS, data.names], expected.weights, atol=1e-8)
    assert abs(expected.weights - PARADIGM.weights(TABLE)).max() > 1e-3


@pytest.mark.parametrize("first", ["prior", "linear", "quadratic", "a - last", "frame @ a", "align"])
def test_labels_that_arrive_later_name_the_items(first):
    def solved(data):
        problem = SINGLE[first](up.WeightProblem.over(5, PARADIGM), data)
        return problem.least_squares(data.table(), data.daily([0, 1, 0])).bounds(upper=data.caps).solve()

    found = solved(Data(NAMES[0], np.random.default_rng(1))).to_series()
    assert_allclose(found[NAMES[0]], solved(Data(NAMES[0])).weights, atol=1e-8)


def test_names_and_losses_from_one_table_stay_paired():
    table = pd.DataFrame({"name": list("abc"), "loss": [1.0, 2, 4]}, index=[7, 8, 9])
    assert up.WeightProblem(table.loss[::-1], PARADIGM, names=table.name).solve()["a"] == pytest.approx(0.75)
    assert up.WeightProblem({"b": 2, "a": 1}, names=["a", "b"]).losses.tolist() == [1, 2]


NAMED = up.WeightProblem(pd.Series(VALUES["losses"], NAMES[0]), PARADIGM)
DATA = Data(NAMES[0], np.random.default_rng(2))
STRANGER = DATA.shares.rename({"a": "z"})


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: NAMED.turnover(STRANGER, 0.1), "Unknown item 'z'"),
        (lambda: NAMED.turnover(DATA.shares.drop("a"), 0.1), "no entry for item 'a'"),
        (lambda: NAMED.linear(DATA.table(), at_most={"mon": 1, "tue": 1}), "no entry for row 'wed'"),
        (lambda: NAMED.least_squares(DATA.table(), pd.Series(1, ["mon", "tue", "sun"])), "observation 'sun'"),
        (lambda: NAMED.group_by(DATA.sector, at_most={"oli": 0.3}), "Did you mean 'oil'"),
        (lambda: NAMED.group_by(DATA.sector.replace("food", None), at_most=0.6), "'e' has no category"),
        (lambda: NAMED.group(["a"], at_most=pd.Series(1, list("xyz"))).solve_many(DATA.table()), "'x'"),
        (lambda: NAMED.bounds(upper=np.ma.masked_equal([1, 1, 1, 0, 1], 0)), "masked"),
        (lambda: NAMED.subject_to(lambda a: a <= np.ma.masked_equal([1, 1, 1, 0, 1], 0)), "masked"),
        (lambda: NAMED.least_squares(np.eye(5), DATA.shares), "another order"),
        (lambda: NAMED.linear(np.eye(5), at_most=DATA.caps), "another order"),
        (lambda: NAMED.penalize(lambda a: cp.norm1(a - STRANGER)), "Unknown item 'z'"),
        (lambda: NAMED.penalize(lambda a: cp.norm1(cp.cumsum(a) - DATA.shares)), "a.align"),
        (lambda: NAMED.penalize(lambda a: cp.norm1(cp.diag(DATA.shares) @ a)), "a.align"),
        (lambda: NAMED.penalize(lambda a: -cp.geo_mean(a, DATA.shares)), "a.align"),
    ],
)
def test_what_cannot_be_aligned_is_refused(build, cause):
    with pytest.raises(up.InputError, match=cause):
        build()


def test_weights_stay_in_the_order_in_which_they_were_picked():
    rising = NAMED.subject_to(lambda a: a[1:] >= a[:-1]).solve().weights
    assert_allclose(rising, 0.2, atol=1e-9)


@pytest.mark.parametrize("key", [1, np.int64(1), [1], np.array([1]), pd.Index([1])])
def test_an_integer_index_is_a_label_where_labels_are_integers(key):
    problem = up.WeightProblem(pd.Series([0.1, 0.5, 0.9], [1, 2, 3]), PARADIGM)
    problem = problem.subject_to(lambda a: [a[key] <= 0.1, cp.geo_mean(a) >= 0.01])
    assert problem.solve()[1] == pytest.approx(0.1)


def test_cvxpy_and_pandas_are_as_they_were_afterwards_and_in_other_threads():
    owners = (cp.Expression, cp.Constant, pd.Series, pd.DataFrame)
    before = [dict(vars(owner)) for owner in owners]
    seen = []

    def fails(a):
        other = threading.Thread(target=lambda: seen.append(str(a[1])))
        other.start()
        other.join()
        raise ValueError(str(a[1]))

    with pytest.raises(up.InputError, match=r"a\[0\]"):
        up.WeightProblem({1: 0.0, 2: 0.0}).penalize(fails)
    assert seen == ["a[1]"]
    assert [dict(vars(owner)) for owner in owners] == before


@pytest.mark.parametrize(
    "penalty",
    [
        lambda a, X, y, shares: cp.sum(cp.abs(a - shares)[shares < 0.2]),
        lambda a, X, y, shares: cp.sum((2 * a)[list(shares.index[shares < 0.2])]),
        lambda a, X, y, shares: cp.sum_squares((X @ a - y)[y > 0]),
        lambda a, X, y, shares: cp.sum_squares(cp.sum(cp.multiply(X, a), axis=1) - y),
        lambda a, X, y, shares: cp.sum_squares(cp.reshape(X @ a, (3,), order="C") - y),
        lambda a, X, y, shares: cp.norm1(a - cp.Parameter(value=2.0) * shares),
    ],
)
@pytest.mark.parametrize("names", NAMES)
def test_labels_follow_a_vector_made_from_the_weights(names, penalty):
    X = pd.DataFrame(TABLE, DAYS, names)
    y = pd.Series([0.9, -0.2, -0.4], DAYS)
    shares = pd.Series(VALUES["shares"], names)
    problem = up.WeightProblem(pd.Series(VALUES["losses"], names), PARADIGM)
    in_order = problem.penalize(lambda a: penalty(a, X, y, shares))
    shuffled = problem.penalize(lambda a: penalty(a, X.iloc[[1, 2, 0], ::-1], y[::-1], shares[::-1]))
    assert_allclose(shuffled.solve().weights, in_order.solve().weights, atol=1e-9)


@pytest.mark.parametrize(
    ("penalty", "cause"),
    [
        (lambda a, X, y: cp.sum_squares(cp.cumsum(X @ a) - y), "different orders"),
        (lambda a, X, y: cp.sum(cp.cumsum(X @ a)[y > 0]), "different orders"),
        (lambda a, X, y: (2 * a)[3], "a label or a position"),
    ],
)
def test_what_a_derived_vector_cannot_align_is_refused(penalty, cause):
    X = pd.DataFrame(TABLE, DAYS, NAMES[1])
    y = pd.Series([0.9, -0.2, -0.4], DAYS)[::-1]
    with pytest.raises(up.InputError, match=cause):
        up.WeightProblem.over(NAMES[1]).penalize(lambda a: penalty(a, X, y))


def test_the_levels_of_an_index_are_matched_by_name():
    cells = pd.MultiIndex.from_product([[1, 2], [1, 2]], names=["age", "region"])
    shares = pd.Series([0.1, 0.2, 0.3, 0.4], cells)
    people = cells.to_frame(index=False)
    for turned in (shares.swaplevel(), shares.swaplevel().sort_index()):
        for problem in (
            up.WeightProblem.over(cells).turnover(turned, at_most=0),
            up.WeightProblem.over(cells).penalize(lambda a, turned=turned: cp.sum_squares(a - turned)),
            up.WeightProblem.over(4).group_by(people, exactly=turned),
        ):
            assert_allclose(problem.solve().weights, shares, atol=1e-9)


def test_slices_and_loops_count_positions_among_integer_labels():
    problem = up.WeightProblem({1: 0.0, 2: 0.0, 3: 0.0}).penalize(lambda a: sum(cp.square(a)))
    assert_allclose(problem.group(slice(0, 2), at_most=0.5).solve().weights, [0.25, 0.25, 0.5], atol=1e-9)


@pytest.mark.parametrize(
    ("module", "maker"), [("polars", "DataFrame"), ("pyarrow", "table"), ("dask.dataframe", None)]
)
@pytest.mark.parametrize(
    "argument", ["linear", "least_squares", "quadratic", "typed", "group_by", "mask", "many"]
)
def test_frames_of_other_libraries_mean_the_same(argument, module, maker):
    library = pytest.importorskip(module)

    def foreign(frame):
        return getattr(library, maker)(frame.to_dict("list")) if maker else library.from_pandas(frame, 1)

    X = pd.DataFrame(TABLE, columns=NAMES[0]).iloc[:, ::-1]
    people = pd.DataFrame({"sector": VALUES["sector"], "mask": VALUES["mask"]})
    solve = {
        "linear": lambda kind: NAMED.linear(kind(X), exactly=REACHED).solve(),
        "least_squares": lambda kind: NAMED.least_squares(kind(X), REACHED, 9).solve(),
        "quadratic": lambda kind: NAMED.quadratic(kind(X.cov().reset_index(drop=True)), 9).solve(),
        "typed": lambda kind: NAMED.penalize(
            lambda a: 9 * cp.sum_squares(a @ cp.Constant(kind(X)).T)
        ).solve(),
        "group_by": lambda kind: NAMED.group_by(kind(people), at_most={("oil", True): 0.1}).solve(),
        "mask": lambda kind: NAMED.subject_to(lambda a: cp.sum(a[kind(people)["mask"]]) <= 0.3).solve(),
        "many": lambda kind: NAMED.solve_many(kind(X)),
    }[argument]
    assert_allclose(solve(foreign).weights, solve(pd.DataFrame).weights, atol=1e-12)
    assert abs(solve(foreign).weights - NAMED.solve().weights).max() > 1e-3


@pytest.mark.parametrize("vector", [lambda a: a, cp.cumsum])
def test_a_column_of_zeros_and_ones_is_no_index(vector):
    with pytest.raises(up.InputError, match="mask"):
        NAMED.subject_to(lambda a: cp.sum(vector(a)[DATA.mask.astype(int)]) <= 0.2)


def test_a_name_cannot_steer_a_terminal():
    problem = up.WeightProblem({"\x1b[2J": 1, "b": 2}).group(["\x1b[2J"], at_most=0.3)
    with pytest.raises(up.InfeasibleError) as caught:
        problem.bounds(lower=0.4).solve()
    assert "\\x1b[2J" in repr(problem)
    assert "\x1b" not in repr(problem) + str(caught.value)


@pytest.mark.parametrize("assume_PSD", [False, True])
def test_the_bare_rows_of_a_square_frame_follow_its_columns(assume_PSD):
    Q = pd.DataFrame(np.diag([3.0, 1]), columns=["b", "a"])
    problem = up.WeightProblem.over(["a", "b"]).penalize(lambda a: cp.quad_form(a, Q, assume_PSD))
    assert_allclose(problem.solve().weights, [0.75, 0.25])
