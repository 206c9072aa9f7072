import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest

import upcvx as up

NAMES = {"<b>x</b>": 1.0, "\x1b[2Jy": 2.0, "absent": np.inf}


def results():
    problem = up.WeightProblem(NAMES, up.Unified(-1, 0.5)).bounds(upper=0.6)
    return [
        problem.solve(),
        problem.solve_many([[1, 2, 3], [np.nan, 1, 1]], on_error="nan"),
        up.certify(problem, [1, 0, 0]),
        up.verify(problem),
        up.crosscheck(lambda f: f * np.nan, up.Unified()),
        up.classify(1, 0.5),
        up.weight_path(NAMES, 2),
        up.RootLoss().explain(),
        up.alternate(up.LogLoss(), lambda c, x: c[1], lambda x: {"a": 1 + x * x, "b": 2 + (1 - x) ** 2}, 0.5),
    ]


@pytest.mark.parametrize("result", results(), ids=lambda result: type(result).__name__)
def test_results_are_plain_data(result):
    text = json.dumps(result.to_dict(), allow_nan=False)
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert json.dumps(twin.to_dict()) == text
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(result, next(iter(vars(result))), None)
    assert "\x1b" not in str(result)
    assert "<b>x" not in result._repr_html_()


def test_names_stay_text():
    solution = up.WeightProblem(NAMES, up.Unified()).solve()
    assert "&lt;b&gt;x&lt;/b&gt;" in solution._repr_html_()
    assert r"\x1b[2Jy" in str(solution)


def test_long_tables_are_cut_when_printed():
    assert "940 more" in str(up.WeightProblem(np.arange(1000), up.Unified()).solve())
