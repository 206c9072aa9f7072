import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from upcvx import InputError
from upcvx.base.inputs import floats
from upcvx.base.labels import Axis, labels_of

ROW = pd.Series({"a": 1.0, "b": 2.0, "c": 3.0})
MASKED = np.ma.array([1.0, -999, 3], mask=[0, 1, 0])


@pytest.mark.parametrize("kind", [pd.Series, dict])
def test_nested_entries_follow_the_first(kind):
    first, second = kind(ROW), kind(10 * ROW[::-1])
    assert_array_equal(floats([first, second], "x"), [[1, 2, 3], [10, 20, 30]])
    assert_array_equal(floats([[first], [second]], "x"), [[[1, 2, 3]], [[10, 20, 30]]])
    assert_array_equal(floats({"u": first, "v": second}, "x"), [[1, 10], [2, 20], [3, 30]])
    assert tuple(labels_of([first, second])) == tuple(labels_of({"u": first}, 0)) == ("a", "b", "c")


def test_nested_frames_align_on_both_axes():
    frame = pd.DataFrame([ROW, 2 * ROW], index=["u", "v"])
    assert_array_equal(floats([frame, frame.iloc[::-1, ::-1]], "x"), [frame, frame])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([ROW, ROW.rename({"c": "d"})], "only some have 'c', 'd'"),
        ([ROW, ROW[::-1], [1, 2, 3]], "label all of them"),
        ([ROW, ROW.rename({"c": "a"})], "repeat"),
        ([[1, 2, 3], MASKED], "masked"),
        ([[[1, 2, 3]], [MASKED]], "masked"),
        ({"a": MASKED}, "masked"),
    ],
)
def test_entries_that_cannot_be_aligned_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        floats(values, "x")


@pytest.mark.parametrize("labels", [(3, 1, 2), pd.Index([3, 1, 2]), pd.Index([3.0, 1.0, 2.0])])
@pytest.mark.parametrize("key", [1, np.int8(1), [1], (1,), {1}, np.array([1]), np.array(1), pd.Index([1])])
def test_an_integer_is_a_label_where_labels_are_numbers(labels, key):
    assert Axis("item", 3, labels).select(key, "x").tolist() == [1]
    assert Axis("item", 3, labels[::-1]).select(key, "x").tolist() == [1]
    assert Axis("item", 3, (1, 2, 3)).select(key, "x").tolist() == [0]
    assert Axis("item", 3, ("a", "b", "c")).select(key, "x").tolist() == [1]
    with pytest.raises(InputError, match="Unknown item 0"):
        Axis("item", 3, labels).select([0], "x")


@pytest.mark.parametrize(
    "mask", [[False, True, True], ROW.to_numpy() > 1, ROW[::-1] > 1, (ROW[::-1] > 1).to_dict()]
)
def test_masks_select(mask):
    assert Axis("item", 3, ROW.index).select(mask, "x").tolist() == [1, 2]


@pytest.mark.parametrize("labels", [None, ("a", "b", "c")])
def test_a_shuffled_default_index_is_refused(labels):
    axis = Axis("item", 3, labels)
    assert_array_equal(axis.align(pd.Series([1, 2, 3]), "x"), [1, 2, 3])
    with pytest.raises(InputError, match="positions or names"):
        axis.align(pd.Series([1, 2, 3])[::-1], "x")


def test_partial_rows_are_each_filled():
    axis = pickle.loads(pickle.dumps(Axis("item", 3, ROW.index)))
    assert_array_equal(axis.align([{"c": 1}, ROW[:1], {}], "x", 0.0), [[0, 0, 1], [1, 0, 0], [0, 0, 0]])
