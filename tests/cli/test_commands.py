import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import upcvx as up
from oracle import CASES, DATA, needs_data
from upcvx.cli import main
from upcvx.cli.solving import JSON_LIMIT

MSRC = shlex.quote(str(CASES / "msrc_losses.csv"))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(command))
        out, err = capsys.readouterr()
        assert stop.value.code == status, out + err
        run.notes = err
        if status > 1:
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in command else out

    return run


def test_check(run):
    assert "Cell ED" in run("check --lam -1 --q 0.5")
    assert run("check --lam 1 --q 0.5 --json", 1)["suggestions"][0] == [-1, 0.5]


def test_the_main_job(run):
    lines = run(f"solve {MSRC} --lam 0.0958 --q -0.81").splitlines()
    assert lines[2].split()[1:6] == ["colour_moments", "hog", "gist", "lbp", "centrist"]
    assert lines[4].split()[1:6] == ["0.119310", "0.213992", "0.211852", "0.220721", "0.234125"]
    assert run(f"verify {MSRC} --gamma 2 --json")["ok"]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ("-1 0 2 --lam 1 --q 2", [0.75, 0.25, 0]),
        ("3 4 inf --gamma 2", [4 / 7, 3 / 7, 0]),
        ("1 9 --p 0.5 --solver scs", [0.75, 0.25]),
        ("1 2 4 --k 2", [0.6, 0.4, 0]),
        ("1 3 --log-loss", [0.75, 0.25]),
        ("0 8 --strength 3 --upper 0.7", [0.7, 0.3]),
        ("1 2 4 --lam 1 --total 2 --time-limit 60 --progress", [1.25, 0.75, 0]),
    ],
)
def test_solve_numbers(run, options, weights):
    assert_allclose(run(f"solve {options} --json")["weights"], weights, rtol=0, atol=1e-15)


def test_solve_a_spec_and_save(run):
    Path("p.toml").write_text('losses = {"=a" = 1, b = 2}\nparadigm = {lam = 1, q = 2}\n')
    assert run("solve p.toml -o w.csv --json")["names"] == ["=a", "b"]
    assert Path("w.csv").read_text() == "item,weight\n'=a,0.75\nb,0.25\n"
    assert run("solve p.toml --log-loss --json")["weights"] == pytest.approx([2 / 3, 1 / 3])
    assert "exists" in run("solve p.toml -o w.csv", 2)
    assert "is an input" in run("solve p.toml -o ./p.toml --force", 2)


def assert_keeps(released, found):
    """Every key of the ``released`` result is there with its value; errors may differ by rounding."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_keeps(value, found[key])
    elif isinstance(released, list):
        for value, entry in zip(released, found, strict=True):
            assert_keeps(value, entry)
    else:
        assert found == pytest.approx(released, abs=1e-10)


def test_the_released_spec_keeps_its_result(run):
    released = json.loads((CASES / "released" / "result_v1.json").read_text())
    assert_keeps(released, run(f"solve {shlex.quote(str(CASES / 'released' / 'spec_v1.toml'))} --json"))


def test_a_spec_takes_rows_of_losses_by_name(run):
    Path("p.toml").write_text("losses = {a = 1, b = 2}\nlam = 1\nbounds = {upper = {a = 0.6}}\n")
    Path("f.csv").write_text("Losses\ncase,B,A\nx,2,1\n=y,1,2\n")
    assert_allclose(run("solve p.toml f.csv --json")["weights"], [[0.6, 0.4], [0.25, 0.75]])
    assert run.notes == "note: f.csv: skipped line 1 ('Losses')\n"
    assert "\n=y " in run("solve f.csv p.toml -o w.csv")
    assert Path("w.csv").read_text().splitlines()[::2] == ["row,a,b", "'=y,0.25,0.75"]
    run("verify p.toml f.csv --weights w.csv")
    Path("f.csv").write_text("a,c\n1,2\n")
    assert "'c'" in run("solve p.toml f.csv", 2)


def test_a_table_that_a_spec_names_is_not_overwritten(run):
    Path("p.toml").write_text('losses = "f.csv"\nlam = 1\n')
    Path("f.csv").write_text("a,b\n1,2\n")
    assert "is an input" in run("solve p.toml -o f.csv --force", 2)


def test_json_has_a_lower_size_limit(run, monkeypatch):
    monkeypatch.setattr("upcvx.cli.solving.JSON_LIMIT", replace(JSON_LIMIT, losses=2))
    assert "Use --output" in run("solve 1 2 4 --lam 1 --json", 2)
    run("solve 1 2 4 --lam 1")


def test_layout_options(run):
    Path("f.csv").write_text("Rows 2\n0;1\n7;1,000\n8;2,000\n")
    found = run("solve f.csv --lam 1 --skip-lines 1 --header --index --decimal comma --json")
    assert (found["names"], found["weights"]) == (["7", "8"], [0.75, 0.25])


def test_a_total_reaches_the_verdict(run):
    Path("w.csv").write_text("1.25,0.75,0")
    run("verify 1 2 4 --lam 1 --total 2 --weights w.csv")
    run("verify 1 2 4 --lam 1 --weights w.csv", 1)


@pytest.mark.parametrize("losses", ["1 2 4", MSRC])
def test_a_time_limit(run, losses):
    assert "time_limit" in run(f"solve {losses} --lam 1 --q 3 --upper 0.4 --solver scs --time-limit 1e-9", 3)


@needs_data
def test_synthetic_california(run):
    sales = pd.read_csv(DATA / "california_prop99.csv", sep=";")
    sales.pivot(index="Year", columns="State", values="PacksPerCapita").loc[:1988].to_csv("sales.csv")
    Path("p.toml").write_text(
        """
        [least_squares]
        X = { file = "sales.csv", index = true, without = ["California"] }
        y = { file = "sales.csv", index = true, columns = ["California"] }
        """
    )
    found = run("solve p.toml --json")
    exact = {  # by non-negative least squares
        "Utah": 0.393908023,
        "Montana": 0.231839951,
        "Nevada": 0.204922583,
        "Connecticut": 0.109089625,
        "New Hampshire": 0.045429046,
        "Colorado": 0.014810772,
    }
    assert len(found["names"]) == 38
    assert_allclose(found["weights"], [exact.get(name, 0) for name in found["names"]], rtol=0, atol=1e-8)


def test_a_solver_in_another_language(run):
    run("families f.csv --gamma 3")
    losses = up.io.load_losses("f.csv").values
    np.savetxt("right.csv", up.ExponentialDecay(3).weights(losses), "%.4f", ",")
    np.savetxt("wrong.csv", up.ExponentialDecay(3).coefficients(losses), "%.5g", ",")
    assert "large_offset" in run("verify f.csv --gamma 3 --weights right.csv")
    assert "returns the coefficients" in run("verify f.csv --gamma 3 --weights wrong.csv", 1)
    run("verify f.csv --gamma 3 --weights wrong.csv --coefficients")


def test_weights_are_matched_by_name_and_judged_by_their_digits(run):
    Path("f.csv").write_text("a,b\n3,4\n")
    for text, status in (
        ("B,A\n0.43,0.57", 0),
        ("b,a\n0.4300,0.5700", 1),
        ("a,c\n0.57,0.43", 2),
        ("0.57,0.43,0", 2),
    ):
        Path("w.csv").write_text(text)
        run("verify f.csv --gamma 2 --weights w.csv", status)


def test_weights_of_zero_do_not_pass(run):
    np.savetxt("f.csv", np.linspace(0.1, 1, 300)[None], delimiter=",")
    Path("w.csv").write_text(",".join("0" * 300))
    run("verify f.csv --temperature 2 --weights w.csv", 1)


@pytest.mark.parametrize("command", ["cluster d.npz", "reproduce d.npz"])
def test_the_commands_on_views_name_their_extra(run, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert '".[models]"' in run(command, 2)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("solve 1 2", "Name a paradigm"),
        ("solve 1 nan --lam 1", "NaN"),
        ("solve 1 2 --lam 1 --q 0.5", "not convex"),
        ("solve 1 x --lam 1", "'x' is not a number"),
        ("solve 1 2 --lma 1", "Did you mean '--lam'"),
        ("solve none.csv --lam 1", "no file"),
        ("solve 1 2 --lam 1 --upper 0.1", "infeasible"),
        ("solve 1 2 --lam 1 --gamma 2", "describe no paradigm"),
        ("check --lam x --q 1", "not a valid"),
        ("slove", "slove"),
        ("solve . --lam 1", "Cannot read"),
        (f"solve {'x' * 300} --lam 1", "Cannot read"),
        (f"solve 1 2 --lam 1 -o {'x' * 300}", "Cannot write"),
        ("verify - --lam 1 --weights -", "not both"),
        ("cluster none.mat", "no file"),
    ],
)
def test_bad_input_takes_one_line(run, command, cause):
    (line,) = run(command, 2).splitlines()
    assert cause in line


def test_cluster(run):
    y = np.arange(60) % 2
    np.savez(
        "d.npz",
        labels=y,
        **{
            name: 9 * y[:, None] + np.random.default_rng(width).normal(size=(60, width))
            for name, width in (("$a", 2), ("b$", 3))
        },
    )
    assert run("cluster d.npz --json -o labels.csv --plot p.png")["scores"] == {
        "nmi": 1,
        "ari": 1,
        "accuracy": 1,
    }
    assert len(Path("labels.csv").read_text().split()) == 61
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert "is not the paper's" in run("reproduce d.npz", 2)


@needs_data
def test_reproduce(run):
    found = run(f"reproduce {shlex.quote(str(DATA / 'MSRCv1.mat'))} --seeds 1 --json")
    assert [len(found[key]) for key in ("lam_prime", "table2_nmi", "table3_nmi")] == [10, 10, 10]


SURVEY = [
    # respondent, age, sex, income, design
    (104, "18-34", 1, "", 1.5),
    (7, "55+", 1, "10", 0.5),
    (55, "18-34", 2, "NA", 3),
    (31, "55+", 2, "12.5", 1),
]
RAKE = """
paradigm = { temperature = 1 }
prior = { file = "FILE", index = true, columns = ["design"] }

[[group_by]]
categories = { file = "FILE", column = "age" }
exactly = "ages.csv"

[[group_by]]
categories = { file = "FILE", column = "sex" }
exactly = "sexes.csv"
"""


@pytest.mark.parametrize("ids", [[104, 7, 55, 31], [1, 2, 3, 4]])
@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("s.csv", lambda frame: frame.to_csv("s.csv", index=False)),
        ("s.csv", lambda frame: frame.to_csv("s.csv")),
        ("s.csv", lambda frame: frame.to_csv("s.csv", index=False, sep=";", decimal=",")),
        ("s.xlsx", lambda frame: frame.to_excel("s.xlsx", index=False)),
        ("s.parquet", lambda frame: frame.to_parquet("s.parquet")),
    ],
)
def test_a_survey_goes_from_file_to_file(run, file, save, ids):
    frame = pd.DataFrame(SURVEY, columns=["respondent", "age", "sex", "income", "design"])
    save(frame.assign(respondent=ids, email=list("pqrs")))
    Path("ages.csv").write_text("55+,0.6\n18-34,0.4\n")
    Path("sexes.csv").write_text("sex,share\n2,0.75\n1,0.25\n")
    Path("p.toml").write_text(RAKE.replace("FILE", file))
    run("solve p.toml -o w.csv")
    assert run.notes == ""
    saved = pd.read_csv("w.csv")
    assert saved["item"].tolist() == ids
    # The design weights are a product of one factor for age and one for sex, so the raked ones are too.
    assert_allclose(saved["weight"], [0.4 * 0.25, 0.6 * 0.25, 0.4 * 0.75, 0.6 * 0.75])
    run("verify p.toml --weights w.csv")


@pytest.mark.parametrize("gap", ["NA", "", "NaN", "#N/A"])
def test_a_missing_category_is_refused_by_its_line(run, gap):
    Path("s.csv").write_text(f"no,age,sex,design\n1,old,m,1\n2,{gap},f,2\n3,young,f,1\n")
    Path("p.toml").write_text(RAKE.replace("FILE", "s.csv"))
    assert "line 3, column 2" in run("solve p.toml", 2)


@pytest.mark.parametrize(
    "names",
    [["a", "b", "mean"], ["3", "1", "2"], ["-1", "@x", "NA"], ["a;b", "c;d", 'e"|'], ["0.1", "1", "10"]],
)
def test_saved_weights_open_again(run, names):
    pd.Series([1, 2, 1.5], pd.Index(names, name="item"), name="loss").to_csv("f.csv", quoting=2)
    run("solve f.csv --lam 1 -o w.csv --no-totals")
    run("verify f.csv --lam 1 --weights w.csv --no-totals")
    Path("p.toml").write_text('prior = {file = "w.csv", totals = false}\ntemperature = 1e9')
    assert_allclose(run("solve p.toml f.csv --no-totals --json")["weights"], np.array([7, 1, 4]) / 12)


def test_weights_saved_as_one_wide_row_still_open(run):
    Path("f.csv").write_text("name,loss\nweight,1\nheight,2\n")
    Path("w.csv").write_text("height,weight\n0.25,0.75\n")
    run("verify f.csv --lam 1 --weights w.csv")
    Path("w.csv").write_text("item 0,item 1\n0.75,0.25\n")
    run("verify 1 2 --lam 1 --weights w.csv")


def test_a_weight_that_is_nan_is_a_mismatch(run):
    Path("w.csv").write_text("view,weight\na,NaN\nb,0.25\n")
    run("verify 1 2 --lam 1 --weights w.csv", 1)


def test_clusters_are_saved_under_the_names_of_the_samples(run):
    rng = np.random.default_rng(0)
    classes = pd.Series(np.arange(40) % 2, pd.Index(rng.permutation(900)[:40], name="patient"))
    view = pd.DataFrame(rng.integers(3, size=(40, 3)), classes.index).add(9 * classes, axis=0).add_prefix("x")
    view.to_csv("u.csv")
    view.sort_index().to_csv("v.csv")
    assert "--index" in run("cluster u.csv v.csv --clusters 2", 2)
    run("cluster u.csv v.csv --clusters 2 --index -o found.csv")
    found = pd.read_csv("found.csv", index_col=0)["cluster"]
    assert found.index.tolist() == classes.index.tolist()
    assert abs(found.corr(classes)) == pytest.approx(1)
    assert run("cluster v.csv --index --labels found.csv --json")["scores"]["accuracy"] == 1
