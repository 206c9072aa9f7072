"""Frames and columns of each library mean what the same ones of pandas mean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from upcvx import InputError
from upcvx.base import frames
from upcvx.base.containers import depth
from upcvx.base.inputs import floats
from upcvx.base.labels import Axis, labelled, labels_of, like

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
dd = pytest.importorskip("dask.dataframe")

COLUMNS = {"c": [3.0, 6.0], "a": [1.0, 4.0], "b": [2.0, 5.0]}
ITEMS = Axis("item", 3, ("a", "b", "c"))
TABLES = [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch, lambda c: dd.from_pandas(pd.DataFrame(c), 2)]
VECTORS = [pl.Series, pa.array, lambda v: pa.chunked_array([v]), lambda v: dd.from_pandas(pd.Series(v), 2)]


@pytest.mark.parametrize("kind", TABLES)
def test_columns_are_aligned_by_name(kind):
    table = kind(COLUMNS)
    assert depth(table) == 2
    assert_array_equal(ITEMS.align(table, "x"), [[1, 2, 3], [4, 5, 6]])
    assert list(labels_of(frames.taken(table, [2, 0], axis=1))) == ["b", "c"]


def test_a_table_without_an_index_has_no_row_labels():
    assert labels_of(frames.taken(pl.DataFrame(COLUMNS), [1, 0]), 0) is None


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors_are_numbers_masks_and_keys(kind):
    assert_array_equal(floats(kind([1.0, None, 3.0]), "x"), [1, np.nan, 3])
    assert ITEMS.select(kind([True, False, True]), "x").tolist() == [0, 2]
    assert ITEMS.select(kind(["c", "a"]), "x").tolist() == [2, 0]
    assert frames.missing(kind(["x", None, " "])).tolist() == [False, True, True]


@pytest.mark.parametrize("kind", [*VECTORS[:3], lambda marks: pd.Series(marks, dtype="boolean")])
def test_a_mask_with_a_gap_is_refused(kind):
    with pytest.raises(InputError, match="neither True nor False for item 'b'"):
        ITEMS.select(kind([True, None, True]), "x")


def test_the_index_of_a_dask_series_is_its_labels():
    series = dd.from_pandas(pd.Series({"c": 3, "a": 1, "b": 2}), 1, sort=False)
    assert_array_equal(ITEMS.align(series, "x"), [1, 2, 3])


@pytest.mark.parametrize("kind", [pd.Series, dict, lambda marks: pl.Series(list(marks.values()))])
def test_zeros_and_ones_are_not_read_as_positions(kind):
    with pytest.raises(InputError, match="mask"):
        ITEMS.select(kind({"a": 0, "b": 1, "c": 1}), "x")
    assert ITEMS.select(np.triu_indices(3, 1)[0], "x").tolist() == [0, 0, 1]
    assert ITEMS.select(pd.Series([0, 1, 1, 0]), "x").tolist() == [0, 1, 1, 0]


def test_results_go_back_in_the_kind_that_came():
    values = np.array([1.0, 2, 3])
    assert like({"b": 0}, values, ITEMS) == labelled(values, ITEMS).to_dict() == {"a": 1, "b": 2, "c": 3}
    assert like(pd.Series(0, [7, 8, 9]), values, Axis("item", 3)).to_dict() == {7: 1, 8: 2, 9: 3}
    assert like([0, 0, 0], values, ITEMS) is values
    assert frames.stacked(np.array([values, -values]), None, ITEMS.labels, "weight")[1, "b"] == -2


def test_a_table_made_from_pandas_keeps_its_index():
    assert list(labels_of(pa.Table.from_pandas(pd.DataFrame(COLUMNS, ["u", "v"])), 0)) == ["u", "v"]
