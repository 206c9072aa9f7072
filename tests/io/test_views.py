import sys

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import upcvx as up
from oracle import DATA, needs_data
from upcvx.io import load_views

A = np.random.default_rng(0).random((6, 3))
B = np.random.default_rng(1).random((6, 4))
Y = np.array([1, 2, 1, 3, 2, 3])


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


def save_7_3(path, arrays, cell_of=()):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
        if cell_of:
            references = file.create_dataset(
                "X", data=[[file[name].ref] for name in cell_of], dtype=h5py.ref_dtype
            )
            references.attrs["MATLAB_class"] = np.bytes_("cell")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def test_matlab_7_3(tmp_path):
    arrays = {"#refs#/a": A, "#refs#/b": B, "Y": Y[:, None].astype(float)}
    check(load_views(save_7_3(tmp_path / "d.mat", arrays, ["#refs#/a", "#refs#/b"])))


def test_matlab_7_3_views_come_in_the_order_of_their_names(tmp_path):
    arrays = {f"X{count}": np.ones((20, count + 1)) for count in range(1, 13)}
    assert load_views(save_7_3(tmp_path / "d.mat", arrays)).names == list(arrays)


def test_only_matlab_7_3_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymatreader", None)
    with pytest.raises(up.MissingExtraError, match=r"\[models\]"):
        load_views(save_7_3(tmp_path / "d.mat", {"a": A, "b": B}))
    savemat(tmp_path / "d.mat", {"X": cell(A, B), "Y": Y})
    check(load_views(tmp_path / "d.mat"))


def test_one_npy_per_view(tmp_path):
    for name, array in {"a": A, "b": B, "classes of 2024": Y}.items():
        np.save(tmp_path / f"{name}.npy", array)
    check(load_views([tmp_path / "a.npy", tmp_path / "b.npy"], labels=tmp_path / "classes of 2024.npy"))


@pytest.mark.parametrize(
    "text",
    [
        "1\n2\n1\n3\n2\n3\n",
        "1 2 1 3 2 3",
        "class,id,remark\n" + "".join(f"{y},s{row},ok\n" for row, y in enumerate(Y)),
        "".join(f"{y},s{row}\n" for row, y in enumerate(Y)),
        "0\n1.0\n2.0\n1.0\n3.0\n2.0\n3.0\n",
        "Survey\n\nspecies\n1\n2\n1\n3\n2\n3\n",
        '"x"\n"1" 1\n"2" 2\n"3" 1\n"4" 3\n"5" 2\n"6" 3\n',
    ],
)
def test_label_files(tmp_path, saved, text):
    np.savetxt(tmp_path / "x.csv", A)
    np.savetxt(tmp_path / "y.csv", B)  # a view, for all its name
    check(load_views([tmp_path / "x.csv", tmp_path / "y.csv"], labels=saved(text)))


def test_a_class_spelt_in_two_ways_is_refused(tmp_path, saved):
    np.savetxt(tmp_path / "a.csv", A)
    with pytest.raises(up.InputError, match="'cat' and 'Cat' could be one class"):
        load_views(tmp_path / "a.csv", labels=saved("cat\ndog\nCat\ndog\ncat\ndog\n"))


def test_a_missing_label_is_no_class(tmp_path, saved):
    np.savez(tmp_path / "d.npz", a=A, y=np.where(Y == 3, np.nan, Y))
    np.savetxt(tmp_path / "a.csv", A)
    with pytest.raises(up.InputError, match="missing"):
        load_views(tmp_path / "d.npz")
    with pytest.raises(up.InputError, match=r"line 3, .*missing"):
        load_views(tmp_path / "a.csv", labels=saved("cat\ndog\nNA\ndog\ncat\ndog\n"))


def test_arrays_that_are_not_used_are_noted(tmp_path):
    savemat(tmp_path / "d.mat", {"X": cell(A, B), "Y": Y, "extra": A})
    assert load_views(tmp_path / "d.mat").notes == ("did not take 'extra' as views",)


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
