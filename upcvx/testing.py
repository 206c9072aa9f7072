"""Helpers for your own test suite."""

from collections.abc import Callable
from typing import Any

from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.verification.crosschecking import crosscheck


def assert_solves(solver: Callable[[Any], Any], paradigm: Paradigm | WeightProblem, **options: Any) -> None:
    """Raise ``AssertionError``, with the whole report, unless `crosscheck` passes ``solver``."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = crosscheck(solver, paradigm, **options)
    if not report.ok:
        raise AssertionError(str(report))
