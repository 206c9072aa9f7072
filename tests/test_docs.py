"""Every example in the README, the docs and the recipes runs, and prints what the page says."""

import contextlib
import doctest
import re
import shlex
from pathlib import Path

import pytest

from upcvx.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\S*)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ upcvx (.*)\n([^$]*)", re.MULTILINE)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if re.search("```(python|pycon|console)", page.read_text("utf-8"))
]


def check_session(text, names, page):
    session = doctest.DocTestParser().get_doctest(text, {}, page, None, 0)
    session.globs = names  # not a copy, so that all blocks of a page share one namespace
    runner = doctest.DocTestRunner(verbose=False, optionflags=FLAGS)
    report = []
    result = runner.run(session, out=report.append, clear_globs=False)
    assert not result.failed, "".join(report)


def check_commands(text, capsys):
    for command, expected in COMMAND.findall(text):
        with contextlib.suppress(SystemExit):
            main(shlex.split(command))
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(expected.strip(), printed.strip(), FLAGS), printed


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path, monkeypatch, capsys):
    if page == "docs/torch.md":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for file, language, text in BLOCK.findall((ROOT / page).read_text("utf-8")):
        if file:
            Path(file).write_text(text, "utf-8")
        elif language == "python":
            exec(text, names)
        elif language == "pycon":
            check_session(text, names, page)
        elif language == "console":
            check_commands(text, capsys)
