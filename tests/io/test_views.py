import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import upcvx as up
from oracle import DATA, needs_data
from upcvx.io import load_views

A, B, Y = (
    np.random.default_rng(0).random((6, 3)),
    np.random.default_rng(1).random((6, 4)),
    np.array([1, 2, 1, 3, 2, 3]),
)


def cell(*entries):
    array = np.empty((1, len(entries)), dtype=object)
    for index, entry in enumerate(entries):
        array[0, index] = entry
    return array


def check(data, labels=Y):
    for view, expected in zip(data.views, (A, B), strict=True):
        assert_allclose(view.toarray() if sp.issparse(view) else view, expected)
    assert_array_equal(data.labels, labels)


@pytest.mark.parametrize(
    "content",
    [
        {"X": cell(A, B), "Y": Y[:, None]},
        {"data": cell(A.T, sp.csc_array(B.T)), "truelabel": cell(Y, Y)},
        {"x1": A, "x2": B.T, "GND": Y.astype(float), "k": 3},
        {"fea": cell(A, B).T, "gt": Y, "names": cell("a", "bb")},
        {"set": {"X": cell(A, B), "labels": Y}},
    ],
)
def test_matlab_layouts(tmp_path, content):
    savemat(tmp_path / "d.mat", content)
    check(load_views(tmp_path / "d.mat"))


def test_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "d.mat", "w", userblock_size=512) as file:
        for name, array in {"#refs#/a": A, "#refs#/b": B, "Y": Y[:, None].astype(float)}.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
        references = [[file["#refs#/a"].ref], [file["#refs#/b"].ref]]
        file.create_dataset("X", data=references, dtype=h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_(
            "cell"
        )
    with (tmp_path / "d.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    check(load_views(tmp_path / "d.mat"))


def test_npz_with_one_hot_labels(tmp_path):
    np.savez(tmp_path / "d.npz", a=A, b=B, y=np.eye(3)[Y - 1])
    check(load_views(tmp_path / "d.npz"), Y - 1)


def test_one_csv_per_view(tmp_path):
    for name, view in (("a", A), ("b", B)):
        np.savetxt(tmp_path / f"{name}.csv", view, delimiter=";")
    (tmp_path / "labels.csv").write_text("class\n" + "\n".join("xyz"[y - 1] for y in Y))
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for data in (
        load_views(paths, labels=tmp_path / "labels.csv"),
        load_views([*paths, tmp_path / "labels.csv"]),
    ):
        check(data, list("xyxzyz"))
        assert data.names == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "cause", "options"),
    [
        ({"X": cell(A, B), "Y": Y, "gt": Y[::-1]}, "labels=", {"labels": "Y"}),
        ({"X": cell(A, B), "Z": cell(A, A), "Y": Y}, "views=", {"views": ["X"]}),
        ({"a": A, "b": B, "extra": np.ones((2, 2)), "Y": Y}, "views=", {"views": ["a", "b"]}),
    ],
)
def test_an_ambiguous_layout_lists_what_it_found(tmp_path, content, cause, options):
    savemat(tmp_path / "d.mat", content)
    with pytest.raises(up.InputError, match=f"{cause}.*Found.*6x3"):
        load_views(tmp_path / "d.mat")
    check(load_views(tmp_path / "d.mat", **options))


def test_samples_in_rows_or_columns(tmp_path):
    np.savez(tmp_path / "d.npz", a=A, b=2 * A)
    with pytest.raises(up.InputError, match="samples="):
        load_views(tmp_path / "d.npz")
    assert load_views(tmp_path / "d.npz", samples="columns").views[0].shape == (3, 6)


def test_never_unpickles_and_names_damage(tmp_path):
    np.savez(tmp_path / "d.npz", X=cell(A, B))
    (tmp_path / "d.mat").write_text("not a MATLAB file" * 20)
    for name, cause in (("d.npz", "never unpickles"), ("d.mat", "Cannot read"), ("none.mat", "no file")):
        with pytest.raises(up.InputError, match=cause):
            load_views(tmp_path / name)


@needs_data
@pytest.mark.parametrize(
    ("name", "views", "samples", "classes"),
    [
        ("MSRCv1.mat", 5, 210, 7),
        ("MSRCV1_6view_v73.mat", 6, 210, 7),
        ("100Leaves.mat", 3, 1600, 100),
        ("3-sources.mat", 3, 169, 6),
        ("BBCSport.mat", 2, 544, 5),
        ("WebKB.mat", 3, 203, 4),
        ("mfeat.npz", 6, 2000, 10),
    ],
)
def test_real_files(name, views, samples, classes):
    data = load_views(DATA / name)
    assert ([view.shape[0] for view in data.views], len(set(data.labels))) == ([samples] * views, classes)
