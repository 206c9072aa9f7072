import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import upcvx as up
from upcvx.io import files, load_losses, load_spec

VALUES = [[0.5, 1.25, -3.0], [2.0, 0.1, 4.0]]
NAMES = ("café", "hog", "gist")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "café,hog,gist\n0.5,1.25,-3\n2,0.1,4\n",
        "\ufeffcafé;hog;gist\r\n0,5;1,25;-3\r\n2;0,1;4\r\n",
        "Losses, by view\nmade on 2 May\n\ncafé,hog,gist\n\n0.5,1.25,-3\n,,\n2,0.1,4\n\n",
        "Losses;;\nsep=;\ncafé;hog;gist;\n0.5;1.25;-3;\n2;0.1;4;\n",
        ",café,hog,gist\n0,0.5,1.25,-3\n1,2,0.1,4\n",
        '"","café","hog","gist"\n"1",0.5,1.25,-3\n"2",2,0.1,4\n',
        '"café" "hog" "gist"\n"1" 0.5 1.25 -3\n"2" 2 0.1 4\n',
        " cafe\u0301 \t hog\tgist\n 5E-1\t1.25 \t\u22123\n2\t.1\t+4",
        'run,café,hog,gist\nfirst,"0,5","1,25",-3\nsecond,2,"0,1",4\n',
        "café,hog,gist,notes\n0.5,1.25,-3,checked\n2,0.1,4,\n",
        "# café,hog,gist\n0.5,1.25,-3\n2,0.1,4\n",
    ],
)
def test_a_file_as_people_save_it(saved, text):
    table = load_losses(saved(text))
    assert (table.values.tolist(), table.names) == (VALUES, NAMES)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0.5\n1.25\n-3\n", None),
        ("loss\n0.5\n1.25\n-3\n", None),
        ("0.5 1.25  -3\n", None),
        ("café,0.5\nhog,1.25\ngist,-3\n", NAMES),
        ("Loss;Name\n0,5;café\n1,25;hog\n-3;gist\n", NAMES),
        (",0\ncafé,0.5\nhog,1.25\ngist,-3\n", NAMES),
        (",name,loss\n0,café,0.5\n1,hog,1.25\n2,gist,-3\n", NAMES),
        (",0,1,2\n0,0.5,1.25,-3\n", ("0", "1", "2")),
    ],
)
def test_one_problem(saved, text, names):
    table = load_losses(saved(text))
    assert (table.values.tolist(), table.names) == (VALUES[:1], names)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no numbers"),
        ("1,2\n3\n", "line 2 has 1 cells"),
        ("a,b\n1,2\n3\n", "line 3, column 2"),
        ("name,loss\na,n/a\nb,2\n", "'n/a'"),
        ("name,loss\na,\nb,2\n", "line 2, column 2"),
        ("name,loss\na,about 0.9\nb,2\n", "about"),
        ("a,b\n#DIV/0!,1\n2,3\n", "#DIV/0!"),
        ("a,b,c\n1,2\n", "3 names"),
        ("1,abc,3\n4,5,6\n", "line 1, column 2 holds 'abc'"),
        ("a,b,c\n1,,3\n", "column 2 holds ''"),
        ("a,b\nNA,1\nNA,2\n", "'NA'"),
        ("a,b\n5%,1\n7%,2\n", "'5%'"),
        ("a;b\n1.234;2,5\n", "mixes"),
        ("a\tb\n1,234\t2\n", "thousands"),
        ("loss\n0,5\n1,25\n", "decimal comma"),
        ("round,a,b\n1,0.5,1\n2,0.5,1\n3,0.5,1\n", "index"),
        ("0,1,2\n0.5,1,2\n", "header"),
        ("a,a\n1,2\n", "distinct"),
        ("a,1\nb,2\nTotal,3\n", "summary"),
        ("a,b\n1_0,2\n3,4\n", "'1_0'"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(saved, text, cause):
    with pytest.raises(up.InputError, match=cause):
        load_losses(saved(text))


def test_encodings_and_size(saved, monkeypatch):
    with pytest.raises(up.InputError, match="UTF-8"):
        load_losses(saved("café\n1\n", encoding="utf-16"))
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 3)
    with pytest.raises(up.InputError, match="limit"):
        load_losses(saved("1,2,3"))


@pytest.mark.parametrize(
    ("text", "rounding"),
    [("0.7500,0.2500", [5e-5, 5e-5]), ("0.91574,0.08426,1.2e-07", [5e-6, 5e-7, 5e-9]), ("1,0", [5e-3, 5e-3])],
)
def test_rounding_follows_the_digits_shown(saved, text, rounding):
    assert_allclose(load_losses(saved(text)).rounding()[0], rounding)


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2))
def test_written_numbers_keep_every_digit_and_names_stay_text(tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("csv") / "out.csv"
    files.write_csv(path, [["=1+1", "a,b"], numbers])
    table = load_losses(path)
    assert (table.values.tolist(), table.names) == ([numbers], ("'=1+1", "a,b"))


def test_a_failed_write_leaves_the_old_file(saved):
    path = saved("old")
    with pytest.raises(ZeroDivisionError):
        files.write_csv(path, ([1 / x] for x in (1, 0)))
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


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
