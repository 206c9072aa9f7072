import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upcvx as up
from upcvx.io import load_losses, load_views, load_weights

LOSSES = "case,a,b\nx,1,2\ny,3,4\n"
WEIGHTS = [[0.1, 0.9], [0.3, 0.7]]


@pytest.mark.parametrize(
    ("losses", "weights"),
    [
        (LOSSES, "case,B,A\nY,0.7,0.3\nX,0.9,0.1\n"),
        (LOSSES, "0.1,0.9\n0.3,0.7\n"),
        (LOSSES, '"","V1","V2"\n"1",0.1,0.9\n"2",0.3,0.7\n'),
        (LOSSES, "0,1\n0.1,0.9\n0.3,0.7\n"),
        ("f1,f2\n1,2\n3,4\n", "f2,f1\n0.9,0.1\n0.7,0.3\n"),
        ("=a,b\n1,2\n3,4\n", "b,'=a\n0.9,0.1\n0.7,0.3\n"),
        (",case,a,b\n0,x,1,2\n1,y,3,4\n", ",a,b\n1,0.3,0.7\n0,0.1,0.9\n"),
        (",a,b\n1,1,2\n0,3,4\n", ",a,b\n0,0.3,0.7\n1,0.1,0.9\n"),
    ],
)
def test_weights_follow_the_labels_of_the_losses(saved, losses, weights):
    table = load_weights(saved(weights, "w.csv"), load_losses(saved(losses)))
    assert table.values.tolist() == WEIGHTS


@pytest.mark.parametrize(
    ("losses", "weights", "cause"),
    [
        (LOSSES, "case,a,b\nx,0.1,0.9\nz,0.3,0.7\n", "'z'"),
        (LOSSES, "left,right\n0.1,0.9\n0.3,0.7\n", "'left', 'right', not 'a', 'b'"),
        ("a,b\n1,2\n3,4\n", ",a,b\n1,0.1,0.9\n0,0.3,0.7\n", "in the order '1', '0'"),
    ],
)
def test_labels_that_differ_are_refused(saved, losses, weights, cause):
    table = load_losses(saved(losses))
    with pytest.raises(up.InputError, match=f"{cause}.*--by-position"):
        load_weights(saved(weights, "w.csv"), table)
    assert load_weights(saved(weights, "w.csv"), table, by_position=True).values.tolist() == WEIGHTS


def test_the_shape_of_the_losses_tells_a_first_weight_of_zero_from_a_header(saved):
    weights = saved("0\n0.25\n0.75\n", "w.csv")
    assert load_weights(weights, load_losses(saved("3,2,1"))).values.tolist() == [[0, 0.25, 0.75]]
    assert load_weights(weights, load_losses(saved("2,1"))).values.tolist() == [[0.25, 0.75]]


@given(
    orders=st.tuples(*[st.permutations(range(4))] * 3),
    index=st.sampled_from([None, list("pqrs"), [7, 3, 9, 5]]),
)
def test_shuffling_csv_views_changes_nothing(tmp_path_factory, orders, index):
    folder = tmp_path_factory.mktemp("views")
    frame = pd.DataFrame(
        {"u": [0.5, 1.5, 2.5, 3.5], "v": [5.5, 6.5, 7.5, 8.5], "label": list("ABAC")}, index=index
    )
    paths = [folder / f"{name}.csv" for name in ("u", "v", "labels")]
    for column, order, path in zip(frame, orders, paths, strict=True):
        frame[[column]].iloc[order].to_csv(path)
    data = load_views(paths)
    found = zip(data.views[0][:, 0], data.views[1][:, 0], data.labels, strict=True)
    assert list(found) == list(frame.iloc[orders[0]].itertuples(index=False, name=None))


def test_views_of_other_samples_are_refused(saved):
    paths = [saved("id,u\np,1\nq,2\n", "u.csv"), saved("id,v\np,1\nr,2\n", "v.csv")]
    with pytest.raises(up.InputError, match=r"v does not match the samples.*'r'"):
        load_views(paths)
    assert load_views(paths, by_position=True).names == ["u", "v"]
