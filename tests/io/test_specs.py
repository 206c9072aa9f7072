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
