import numpy as np
import pytest
from numpy.testing import assert_allclose

import upcvx as up
from upcvx.io import load_spec


def test_specs(saved):
    toml = saved(
        '\ufeff[losses]\n" a " = 1\nb = 2\nc = inf\n[paradigm]\nlam = 1\n[bounds]\nupper = {a = 0.6}\n',
        "p.toml",
    )
    json = saved(
        '{"losses": {"a": 1, "b": 2, "c": "Infinity"}, "lam": 1, "bounds": {"upper": 0.6}}', "p.JSON"
    )
    for path in (toml, json):
        assert_allclose(load_spec(path).solve("analytic").weights, [0.6, 0.4, 0])
        assert np.isinf(load_spec(path).losses[2])
    for text, name, cause in (
        ("losses = [1,", "p.toml", "not valid TOML"),
        ('{"losses": {"a": 1, "a": 2}}', "p.json", "'a' appears 2 times"),
    ):
        with pytest.raises(up.InputError, match=cause):
            load_spec(saved(text, name))


def test_a_spec_s_tables_are_aligned_by_their_labels(saved):
    # X @ [0.25, 0.75] equals y, but only when the rows are paired by day.
    saved("day,b,a\nmon,4,0\ntue,0,8\nwed,1,1\n", "X.csv")
    saved("day,y\nWed,1\nMon,3\nTue,2\n", "y.csv")
    spec = saved('names = ["a", "b"]\nleast_squares = {X = "X.csv", y = "y.csv"}', "p.toml")
    assert_allclose(load_spec(spec).solve().weights, [0.25, 0.75])


def test_a_matrix_q_is_aligned_along_both_axes(saved):
    # The least variance of independent items has weights in proportion to 1 / variance.
    saved(",c,a,b\nb,0,0,2\nc,4,0,0\na,0,1,0\n", "Q.csv")
    for names, weights in (('names = ["a", "b", "c"]', [4, 2, 1]), ("", [1, 4, 2])):
        spec = saved(names + '\nquadratic = {Q = "Q.csv"}', "p.toml")
        assert_allclose(load_spec(spec).solve().weights, np.array(weights) / 7)


def test_losses_rows_limits_and_categories_from_files(saved):
    saved("item,loss\na,0\nb,0\nc,0\nd,0\n", "losses.csv")
    saved("row,B,a\nonly b,1,0\nonly a,0,1\n", "A.csv")
    saved("row,target\nonly a,0.1\nonly b,0.2\n", "targets.csv")
    saved("item,sector\nd,oil\nc,tech\nb,tech\na,oil\n", "sectors.csv")
    text = """
        losses = "losses.csv"
        lam = 1
        linear = {A = "A.csv", exactly = "targets.csv"}
        group_by = {categories = "sectors.csv", at_most = {tech = 0.45}}
    """
    solution = load_spec(saved(text, "p.toml")).solve()
    assert_allclose(solution.weights, [0.1, 0.2, 0.25, 0.45])
    assert [target.row for target in solution.targets[:2]] == ["only b", "only a"]


def test_one_table_of_people_gives_the_rows_and_the_categories(saved):
    saved("person,age,region\nann,20,1\nbob,40,1\ncy,50,2\n", "people.csv")
    text = """
        temperature = 1
        linear = {A = {file = "people.csv", columns = ["age"], transpose = true}, exactly = {age = 43}}
        group_by = {categories = {file = "people.csv", column = "region"}, exactly = {2 = 0.5}}
    """
    assert_allclose(load_spec(saved(text, "p.toml")).solve().weights, [0.1, 0.4, 0.5])


def test_a_header_is_not_taken_for_an_item_and_its_category(saved):
    saved("ticker,sector\na,oil\nb,oil\n", "sectors.csv")
    text = 'lam = 1\ngroup_by = {{categories = {{file = "sectors.csv"{}}}, at_most = 1}}'
    with pytest.raises(up.InputError, match="could be a header"):
        load_spec(saved(text.format(""), "p.toml"))
    assert load_spec(saved(text.format(", header = true"), "p.toml")).names == ("a", "b")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('"../outside.csv"', "its own folder"),
        ('"none.csv"', "no file"),
        ('"other.csv"', "'z'"),
        ('"years.csv"', "index = true"),
        ('{file = "other.csv", colums = ["a"]}', "colums"),
        ('{file = "other.csv", columns = ["aa"]}', "Did you mean 'a'"),
        ('{file = "other.csv", index = "no"}', "index must be"),
    ],
)
def test_a_table_that_a_spec_cannot_use(saved, value, cause):
    saved("a,z\n1,2\n", "other.csv")
    saved("year,a,b\n2020,1,2\n", "years.csv")
    with pytest.raises(up.InputError, match=cause):
        load_spec(saved(f"losses = {{a = 1, b = 2}}\nlam = 1\nprior = {value}", "p.toml"))


def test_the_number_of_a_store_is_not_taken_for_a_position(saved):
    saved("store,loss\n1,0\n2,0\n3,0\n", "f.csv")
    text = 'losses = "f.csv"\nlam = 1\ngroups = [{{items = [{}], exactly = 0.5}}]'
    with pytest.raises(up.InputError, match="a name or a position"):
        load_spec(saved(text.format("1"), "p.toml"))
    assert_allclose(load_spec(saved(text.format('"1"'), "p.toml")).solve().weights, [0.5, 0.25, 0.25])


def test_a_category_that_the_margins_leave_out_is_noted(saved):
    saved("name,age\na,old\nb,young\nc,unknown\n", "people.csv")
    saved("OLD,0.5\nyoung,0.25\n", "ages.csv")
    text = 'lam = 1\ngroup_by = {categories = {file = "people.csv", column = "age"}, exactly = "ages.csv"}'
    with pytest.warns(UserWarning, match="no 'unknown'"):
        problem = load_spec(saved(text, "p.toml"))
    assert_allclose(problem.solve().weights, [0.5, 0.25, 0.25])


def test_bounds_for_the_first_few_numbered_items(saved):
    saved("store,loss\n1,0\n2,0\n3,0\n", "f.csv")
    saved("id,upper\n1,0.1\n2,0.2\n", "upper.csv")
    spec = saved('losses = "f.csv"\nlam = 1\nbounds = {upper = "upper.csv"}', "p.toml")
    assert_allclose(load_spec(spec).solve().weights, [0.1, 0.2, 0.7])
