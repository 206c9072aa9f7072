"""Every example in the README and the docs runs, and prints what the page says."""

import contextlib
import doctest
import re
import shlex
from pathlib import Path

import pytest

from upcvx.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search("```(pycon|console)", page.read_text("utf-8"))
]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for file, language, text in BLOCK.findall(page.read_text("utf-8")):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
            assert (
                not doctest.DocTestRunner(verbose=False, optionflags=FLAGS)
                .run(test, clear_globs=False)
                .failed
            )
            names = test.globs
        for command, expected in re.findall(r"^\$ upcvx (.*)\n([^$]*)", text, re.MULTILINE):
            with contextlib.suppress(SystemExit):
                main(shlex.split(command))
            printed = capsys.readouterr().out
            assert doctest.OutputChecker().check_output(expected.strip(), printed.strip(), FLAGS), printed
