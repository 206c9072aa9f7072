"""A user's type checker accepts every example in the docs, and finds slips in what it is given."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mypy")

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?<!-->\n)```(python|pycon)\n(.*?)```", re.DOTALL)
SLIPS = [
    "up.WeightProblem([1, 2], totl=3)",
    'up.WeightProblem([1, 2], domain="orthnat")',
    'problem.with_domain("box")',
    'problem.divergence(0.1, kind="KL")',
    "problem.solve(time_limt=3)",
    'problem.solve_many([[1, 2]], on_error="skip")',
    "problem.solve().certificate.ok.upper()",
    "problem.penalize(lambda a: a.allign([1, 2]))",
]


def code_of(page):
    """The examples of a page, each on the line that it has there."""
    text = page.read_text("utf-8")
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        for number, line in enumerate(block[2].splitlines(), text.count("\n", 0, block.start(2))):
            if block[1] == "python":
                lines[number] = line
            elif line.startswith((">>> ", "... ")):
                lines[number] = line[4:]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        name = re.sub(r"\W", "_", page.relative_to(ROOT).as_posix())
        (folder / f"{name}.py").write_text(code_of(page), "utf-8")
    slips = ["import upcvx as up", "problem: up.WeightProblem", *SLIPS]
    (folder / "slips.py").write_text("\n".join(slips), "utf-8")
    options = [
        "--config-file=",
        "--ignore-missing-imports",
        "--follow-imports=silent",
        "--cache-dir=.mypy_cache/examples",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, folder], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stdout + done.stderr
    return re.findall(r"(\w+)\.py:(\d+): error: (.*)", done.stdout)


def test_the_examples_pass(errors):
    found = [":".join(error) for error in errors if error[0] != "slips"]
    assert not found, "\n".join(found)


def test_each_slip_is_found(errors):
    assert {int(line) for file, line, _ in errors if file == "slips"} == set(range(3, 3 + len(SLIPS)))
