import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import upcvx as up
from upcvx.io import body, cells, files, load_losses, load_table

VALUES = [[0.5, 1.25, -3.0], [2.0, 0.1, 4.0]]
NAMES = ("café", "hog", "gist")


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
        "# café hog gist\n0.5 1.25 -3\n# 7 7 7\n2 0.1 4\n",
        '"café" "hog" "gist"\n"7" 0.5 1.25 -3\n"3" 2 0.1 4\n',
        "café,hog,gist\r0.5,1.25,-3\r2,0.1,4\r",
        ",Unnamed: 0,café,hog,gist\n0,4,0.5,1.25,-3\n1,9,2,0.1,4\n",
        "café,hog,gist,id,day\n0.5,1.25,-3,12,02.01.2024\n2,0.1,4,7,03.01.2024\n",
        ",,\n,café,hog,gist\n,0.5,1.25,-3\n,2,0.1,4\n",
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
        ("name,0.5\nid,1.25\nage,-3\n", ("name", "id", "age")),
        ("Ridge(0.1),0.5\nRidge(0.5),1.25\nRidge(1.0),-3\n", ("Ridge(0.1)", "Ridge(0.5)", "Ridge(1.0)")),
        ("café,0.5\nhog,1.25\ngist,-3\n", NAMES),
        ("Loss;Name\n0,5;café\n1,25;hog\n-3;gist\n", NAMES),
        (",0\ncafé,0.5\nhog,1.25\ngist,-3\n", NAMES),
        (",name,loss\n0,café,0.5\n1,hog,1.25\n2,gist,-3\n", NAMES),
        (",0,1,2\n0,0.5,1.25,-3\n", ("0", "1", "2")),
        ("0,1,2\n0.5,1.25,-3.0\n", ("0", "1", "2")),
        (",2019,2020,2021\n0,0.5,1.25,-3\n", ("2019", "2020", "2021")),
        (",0\n0,0.5\n1,1.25\n2,-3\n", None),
        ("view,loss\n# edges,0.5\n# nodes,1.25\ngist,-3\n", ("# edges", "# nodes", "gist")),
        ("gpt-3.5,0.5\nnone,1.25\n7B,-3\n", ("gpt-3.5", "none", "7B")),
        ("# name: f\n# rows: 1\n# columns: 3\n 0.5 1.25 -3\n", None),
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
        ("1,2.5\n3\n", "line 2 has 1 cells"),
        ("a,b\n1,2\n3,4,5\n", "line 3 has 3 cells"),
        ("a,b\nfailed,failed\n1,2\n", "both be the header"),
        ("0.9ms\n0.4\n", "'0.9ms'"),
        ("a,b,c\n1,00:04,2\n1,00:05,2\n", "'00:04'"),
        ("a,b,Total\n1,2,3\n2,2,4\n", "sums up the others"),
        ("a,b,Mean\n1,2,1.5\n2,2,2\n", "sums up the others"),
        ("My losses\n1 2 4\n", "one name short"),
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
        ("a,a\n1,2\n", "distinct"),
        ("a,1\nb,2\nTotal,3\n", "summary"),
        ("a,b\n1_0,2\n3,4\n", "'1_0'"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(saved, text, cause):
    with pytest.raises(up.InputError, match=cause):
        load_losses(saved(text))


@pytest.mark.parametrize(
    "cell", ["0.4ms", "4ms", "tensor(0.4)", "np.float64(0.4)", "4.0D-01", "2/5", "0.4 ± 0.1"]
)
@pytest.mark.parametrize("row", ["{},1,2", "1,{},2", "1,2,{}"])
def test_a_column_of_spoilt_numbers_is_neither_dropped_nor_labels(saved, cell, row):
    with pytest.raises(up.InputError, match="not a number"):
        load_losses(saved("a,b,c\n" + f"{row.format(cell)}\n" * 2))


@pytest.mark.parametrize(
    ("text", "option", "readings"),
    [
        ("0\n0.9\n0.4\n", "header", {True: [[0.9, 0.4]], False: [[0, 0.9, 0.4]]}),
        ("0,1,2\n3,4,5\n", "header", {True: [[3, 4, 5]], False: [[0, 1, 2], [3, 4, 5]]}),
        ("Title\n2019 2020 2021\n1 2 4\n", "header", {True: [[1, 2, 4]]}),
        ("101,307\n0.5,0.25\n", "header", {True: [[0.5, 0.25]], False: [[101, 307], [0.5, 0.25]]}),
        ("view,0\nhog,0.5\nlbp,2\n", "header", {True: [[0.5, 2]], False: [[0, 0.5, 2]]}),
        ("n,a\n10,0.5\n20,1\n30,2\n", "index", {True: [[0.5, 1, 2]], False: [[10, 0.5], [20, 1], [30, 2]]}),
        ("epoch,a,b\n7,1,2\n3,4,5\n", "index", {True: [[1, 2], [4, 5]], False: [[7, 1, 2], [3, 4, 5]]}),
        ("a b\n7 0.5 1\n3 2 4\n", "index", {True: [[0.5, 1], [2, 4]]}),
        ("model,loss\n7B,1\n13B,2\n", "index", {True: [[1, 2]]}),
        ("a,1\nmean,2\n", "index", {True: [[1, 2]]}),
        ("12,5\n3,25\n", "decimal", {"comma": [[12.5, 3.25]], "point": [[12, 5], [3, 25]]}),
        ("loss\n0,5\n1\n", "decimal", {"comma": [[0.5, 1]]}),
        ("a;b\n1.234;2\n", "decimal", {"point": [[1.234, 2]]}),
        ("Rows,1\n\na,b\n0.5,1\n", "skip_lines", {1: [[0.5, 1]]}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(saved, text, option, readings):
    with pytest.raises(up.InputError, match="--" + option.replace("_", "-")):
        load_losses(saved(text))
    for setting, values in readings.items():
        assert load_losses(saved(text), **{option: setting}).values.tolist() == values


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Losses\n\na,b\n1,2\n", "skipped line 1 ('Losses')"),
        ("a,b\n1,2\n# 3,4\n5,6\n", "skipped line 3"),
        ("run,a,b,c\nx,1,failed,2\ny,3,failed,4\n", "did not take column 'b'"),
        ("a,b,c\nfailed,1,2\n", "did not take column 'a'"),
        ("0,1,2\n0.5,1.0,2.0\n", "as the header"),
        (",2,3\n4,5,6\n7,8,9\n", "as the header"),
        ("a,b,c\n1,failed,2\n3,failed,4\n", "did not take column 'b'"),
        ('loss\n0.9\n""\n0.5\n', "skipped line 3, which is empty"),
        ("5,2,9\n0.5,1.5,2.5\n", "as numbers; pass --header"),
        ("a,b\n5,0.5\n2,1.5\n", "as numbers; pass --index"),
    ],
)
def test_what_is_skipped_or_doubtful_is_noted(saved, text, note):
    (found,) = load_losses(saved(text)).notes
    assert note in found


def test_a_clean_file_has_no_notes(saved):
    assert load_losses(saved(",run,a,b\n0,x,1,2\n1,y,3,4\n,,,\n\n")).notes == ()


@given(
    values=st.lists(st.lists(st.floats(-1e9, 1e9), min_size=3, max_size=3), min_size=2, max_size=6),
    marks=st.sampled_from([",.", ";,", "\t.", "\t,", "|.", ",,", " ."]),
    block=st.sampled_from([1, 40, 1000]),
)
def test_what_pandas_writes_reads_back_in_blocks_of_any_size(tmp_path_factory, values, marks, block):
    labels = [f'run, "{row}"\nof a.b' for row in range(len(values))]
    path = tmp_path_factory.mktemp("csv") / "frame.csv"
    frame = pd.DataFrame(values, index=pd.Index(labels, name="case"), columns=NAMES)
    frame.to_csv(path, sep=marks[0], decimal=marks[1], float_format="%.17e", lineterminator="\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(body, "BLOCK_CHARACTERS", block)
        table = load_table(path)
    assert (table.values.tolist(), table.names, table.labels) == (values, NAMES, tuple(labels))


@pytest.mark.parametrize(
    ("line", "cause"), [("1;x", "column 2 holds 'x'"), ("1;2;3", "has 3 cells"), ("1;2.5", "mixes")]
)
def test_a_fault_far_down_is_found_by_its_line(saved, monkeypatch, line, cause):
    monkeypatch.setattr(body, "BLOCK_CHARACTERS", 1000)
    with pytest.raises(up.InputError, match=f"line 2003,? .*{cause}"):
        load_losses(saved("a;b\n;\n" + "0,5;1\n" * 2000 + line))


def test_a_number_far_down_an_empty_column_is_not_lost(saved):
    with pytest.raises(up.InputError, match="line 2001 holds '7' in the empty column 2"):
        load_losses(saved("0.5,,1\n" * 2000 + "0.5,7,1\n"))


@given(st.text(st.characters(categories=["Ll", "Lo", "So", "Sc"]), min_size=1, max_size=5))
def test_valid_utf_8_is_never_taken_for_another_encoding(text):
    assert files.to_text(f"{text},1".encode()) == unicodedata.normalize("NFC", f"{text},1")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excel_s_encodings(saved, encoding):
    assert load_losses(saved("café\tGröße €\r\n1\t2\r\n", encoding=encoding)).names == ("café", "Größe €")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"\xd0\xcf\x11\xe0\xa1", "workbook"),
        (b"a\x81\n1", "encoding"),
        (b"1\0,\x002\0", "NUL"),
    ],
)
def test_a_workbook_is_told_from_a_bad_encoding(tmp_path, content, cause):
    (tmp_path / "f.csv").write_bytes(content)
    with pytest.raises(up.InputError, match=f"f.csv: .*{cause}"):
        load_losses(tmp_path / "f.csv")


def test_npy_files_and_standard_input(tmp_path, monkeypatch):
    path = tmp_path / "f.npy"
    for array in (VALUES, VALUES[0]):
        np.save(path, array)
        assert load_losses(path).values.tolist() == np.atleast_2d(array).tolist()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert load_losses("-").values.tolist() == VALUES[:1]
    np.save(path, np.array([{}]))
    with pytest.raises(up.InputError, match="never unpickles"):
        load_losses(path)


@pytest.mark.parametrize(("module", "limit"), [(files, "MAX_TEXT_BYTES"), (cells, "MAX_COLUMNS")])
def test_size_limits(saved, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(up.InputError, match="the limit of"):
        load_losses(saved("1,2,3"))


@pytest.mark.parametrize(
    ("text", "rounding"),
    [
        ("0.7500,0.2500", [5e-5, 5e-5]),
        ("0.91574,0.08426,1.2e-07", [5e-6, 5e-7, 5e-9]),
        ("1,0", [5e-3, 5e-3]),
        ("0.000,0.000", [5e-4, 5e-4]),
    ],
)
def test_rounding_follows_the_digits_shown(saved, text, rounding):
    assert_allclose(load_losses(saved(text)).rounding()[0], rounding)


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2))
def test_written_numbers_keep_every_digit_and_names_stay_text(tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("csv") / "out.csv"
    files.write_csv(path, ["=1+1", "a,b"], [numbers], ["\x1b[31m"])
    table = load_losses(path)
    assert (table.values.tolist(), table.names, table.labels) == ([numbers], ("'=1+1", "a,b"), ("\\x1b[31m",))


def test_a_failed_write_leaves_the_old_file(saved):
    path = saved("old")
    with pytest.raises(ZeroDivisionError):
        files.write_csv(path, ["a"], ([1 / x] for x in (1, 0)))
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_second_level_of_an_index_is_no_loss_unless_the_user_is_told(saved):
    frame = pd.DataFrame(VALUES, pd.MultiIndex.from_tuples([("x", 5), ("x", 3)]), NAMES)
    table = load_losses(saved(frame.to_csv()))
    assert (table.values.tolist(), table.names) == (VALUES, NAMES)
    for levels in (["run", "k"], ["model", "seed"]):
        (note,) = load_losses(saved(frame.rename_axis(levels).to_csv())).notes
        assert f"took column {levels[1]!r}" in note
