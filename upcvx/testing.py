"""Helpers for your own test suite."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from upcvx.base.inputs import Array
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.verification.crosscheck import crosscheck


def assert_solves(
    solver: Callable[[Array], ArrayLike], paradigm: Paradigm | WeightProblem, **options: Any
) -> None:
    """Raise ``AssertionError``, with the whole report, unless `crosscheck` passes ``solver``.

    The ``options`` are those of `crosscheck`. Nobody reads the report of a test that passes, so a
    family on which no case could be judged raises too if you asked for it by name.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    report = crosscheck(solver, paradigm, **options)
    unjudged = {skip.name for skip in report.skipped} - {family.name for family in report.families}
    if not report.ok or (unjudged and options.get("families") is not None):
        raise AssertionError(str(report))
