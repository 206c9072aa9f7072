import io
import sys
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import upcvx as up
from tests.io.corpus import AMBIGUOUS, BATCHES, FAULTY, NAMES, OTHERS, PROBLEMS, VALUES
from upcvx.io import files, lines, load_losses, load_table, saving, sheets, tables


@pytest.fixture(params=["as a short file", "as a long file"])
def read(request, saved, monkeypatch):
    """The first rows of a file are its sample, and pandas parses a file that has more."""

    def parsed_by_pandas(content, layout):
        sheet = sheets.parse_sheet(content, layout)
        body, separator = sheet.rows.args
        return replace(sheet, cells=sheets._frame(body, sheet.sample, separator, sheet.decimal))

    if "long" in request.param:
        monkeypatch.setattr(tables, "parse_sheet", parsed_by_pandas)
    return lambda text, **layout: load_losses(saved(text), **layout)


@pytest.mark.parametrize("text", BATCHES)
def test_a_batch(read, text):
    table = read(text)
    assert (table.values.tolist(), table.names) == (VALUES, NAMES)


@pytest.mark.parametrize(("text", "names"), PROBLEMS)
def test_one_problem(read, text, names):
    table = read(text)
    assert (table.values.tolist(), table.names) == (VALUES[:1], names)


@pytest.mark.parametrize(("text", "values"), OTHERS)
def test_numbers_that_could_be_mistaken(read, text, values):
    assert read(text).values.tolist() == values


@pytest.mark.parametrize(("text", "option", "readings"), AMBIGUOUS)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, text, option, readings):
    with pytest.raises(up.InputError, match="--" + option.replace("_", "-")):
        read(text)
    for setting, values in readings.items():
        assert read(text, **{option: setting}).values.tolist() == values


@pytest.mark.parametrize(("text", "cause"), FAULTY)
def test_what_is_wrong_is_named(read, text, cause):
    with pytest.raises(up.InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "cell", ["0.4ms", "4ms", "tensor(0.4)", "np.float64(0.4)", "4.0D-01", "2/5", "0.4 ± 0.1"]
)
@pytest.mark.parametrize("row", ["{},1,2", "1,{},2", "1,2,{}"])
def test_a_column_of_spoilt_numbers_is_neither_dropped_nor_labels(saved, cell, row):
    with pytest.raises(up.InputError, match="not a number"):
        load_losses(saved("a,b,c\n" + f"{row.format(cell)}\n" * 2))


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Losses\n\na,b\n1,2\n", "skipped line 1 ('Losses')"),
        ("a,b\n1,2\n# 3,4\n5,6\n", "skipped line 3"),
        ("run,a,b,c\nx,1,failed,2\ny,3,failed,4\n", "did not take 'b'"),
        ("a,b,c\nfailed,1,2\n", "did not take 'a'"),
        ("model,loss,accuracy\nx,1,0.5\ny,2,0.25\n", "did not take 'accuracy'"),
        ('loss\n0.9\n""\n0.5\n', "skipped line 3, which is empty"),
        ("model,k,a\nx,5,0.5\nx,3,1.5\n", "took column 'k' as numbers"),
        ("model,a,seed\nx,0.5,1\ny,1.5,1\n", "took column 'seed' as numbers"),
        ("3,4\n1,2\n", "--decimal comma"),
    ],
)
def test_what_is_skipped_or_doubtful_is_noted(saved, text, note):
    (found,) = load_losses(saved(text)).notes
    assert note in found


def test_a_clean_file_has_no_notes(saved):
    assert load_losses(saved(",run,a,b\n0,x,1,2\n1,y,3,4\n,,,\n\n")).notes == ()


@settings(max_examples=15)
@given(
    values=st.lists(st.lists(st.floats(-1e9, 1e9), min_size=3, max_size=3), min_size=2, max_size=6),
    marks=st.sampled_from([",.", ";,", "\t.", "\t,", "|.", ",,", " ."]),
    copies=st.sampled_from([1, 600]),
)
def test_what_pandas_writes_reads_back_with_every_digit(tmp_path_factory, values, marks, copies):
    values = values * copies
    labels = [f'run, "{row}"\nof a.b' for row in range(len(values))]
    path = tmp_path_factory.mktemp("csv") / "frame.csv"
    frame = pd.DataFrame(values, index=pd.Index(labels, name="case"), columns=NAMES)
    frame.to_csv(path, sep=marks[0], decimal=marks[1], float_format="%.17e", lineterminator="\n")
    table = load_table(path)
    assert (table.values.tolist(), table.names, table.labels) == (values, NAMES, tuple(labels))


@pytest.mark.parametrize("line", ["1;x", "1;2;3", "1;2.5", "1;", "1;1_0"])
def test_a_fault_far_down_is_found_by_its_line(saved, line):
    with pytest.raises(up.InputError, match="line 2003"):
        load_losses(saved("a;b\n;\n" + "0,5;1\n" * 2000 + line))


def test_a_number_far_down_an_empty_column_is_not_lost(saved):
    with pytest.raises(up.InputError, match="column 2"):
        load_losses(saved("0.5,,1\n" * 2000 + "0.5,7,1\n"))


def test_a_code_far_down_keeps_its_zeros(saved):
    codes = [f"{code:04}" for code in range(2500, 0, -1)]
    assert load_losses(saved("zip,loss\n" + "".join(f"{code},1\n" for code in codes))).names == tuple(codes)


def test_only_the_columns_asked_for_must_be_numbers(saved):
    path = saved("no,band,income,design\n7,55+,10.5,1.5\n3,18-34,,2.5\n")
    table = load_table(path, columns=["design"])
    assert (table.values.tolist(), table.labels, table.notes) == ([[1.5], [2.5]], ("7", "3"), ())
    assert load_table(path, index=True, without=["band", "income"]).names == ("design",)
    assert load_table(saved("0.5,1.5,2.5\n"), columns=[2, 0]).values.tolist() == [[2.5, 0.5]]


@pytest.mark.parametrize("index", [["x", "y"], [7, 3], pd.to_datetime(["2024-01-04", "2024-01-05"])])
@pytest.mark.parametrize(("name", "method"), [("f.xlsx", "to_excel"), ("f.parquet", "to_parquet")])
def test_workbooks_and_parquet_give_what_csv_does(tmp_path, name, method, index):
    frame = pd.DataFrame(VALUES, index, NAMES)
    getattr(frame, method)(tmp_path / name)
    table = load_losses(tmp_path / name)
    assert (table.values.tolist(), table.names) == (VALUES, NAMES)
    assert table.labels == tuple(frame.index.astype(str))
    getattr(frame.where(frame > 0), method)(tmp_path / name)
    with pytest.raises(up.InputError, match="holds ''"):
        load_losses(tmp_path / name)


def test_a_workbook_of_several_sheets_with_titles(tmp_path):
    with pd.ExcelWriter(tmp_path / "f.xlsx") as book:
        for name, loss in (("old", 1.5), ("new", 2.5)):
            frame = pd.DataFrame({"store": [106, 7], "loss": [loss, 3]})
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
            book.sheets[name]["A1"] = "Losses, 2024"
    assert "read the sheet 'old'" in load_losses(tmp_path / "f.xlsx").notes[-1]
    table = load_losses(tmp_path / "f.xlsx", sheet="new")
    assert (table.values.tolist(), table.names) == ([[2.5, 3]], ("106", "7"))


@pytest.mark.parametrize(
    ("start", "engine"),
    [(b"PK\x03\x04", "openpyxl"), (b"\xd0\xcf\x11\xe0", "xlrd"), (b"PAR1\x15", "pyarrow")],
)
def test_a_missing_engine_is_named_with_its_command(tmp_path, monkeypatch, start, engine):
    monkeypatch.setitem(sys.modules, engine, None)
    (tmp_path / "f").write_bytes(start)
    with pytest.raises(up.MissingExtraError, match=f"pip install {engine}"):
        load_losses(tmp_path / "f")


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
        (b"PAR1\x15\x04", "Parquet"),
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


@pytest.mark.parametrize(
    ("module", "limit"), [(files, "MAX_TEXT_BYTES"), (lines, "MAX_COLUMNS"), (sheets, "MAX_CELLS")]
)
def test_size_limits(saved, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(up.InputError, match="the limit of"):
        load_losses(saved("1,2,3\n4,5,6"))


@pytest.mark.parametrize(
    ("text", "rounding"),
    [
        ("0.7500,0.2500", [5e-5, 5e-5]),
        ("0.91574,0.08426,1.2e-07", [5e-6, 5e-7, 5e-9]),
        ("1,0", [5e-3, 5e-3]),
        ("NaN,0.250", [5e-4, 5e-4]),
        ("0.000,0.000", [5e-4, 5e-4]),
    ],
)
def test_rounding_follows_the_digits_shown(saved, text, rounding):
    assert_allclose(load_losses(saved(text)).rounding()[0], rounding)


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2))
def test_written_numbers_keep_every_digit_and_names_stay_text(tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("csv") / "out.csv"
    saving.write_csv(path, ["row", "=1+1", "a,b"], np.array([numbers]), ["\x1b[31m;|"])
    table = load_losses(path)
    assert (table.values.tolist(), table.names, table.labels) == (
        [numbers],
        ("'=1+1", "a,b"),
        ("\\x1b[31m;|",),
    )


def test_a_failed_write_leaves_the_old_file(saved):
    path = saved("old")
    with pytest.raises(ZeroDivisionError):
        saving.write_csv(path, ["row", "a"], np.ones((2, 1)), (1 / x for x in (1, 0)))
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
