"""From the words of a command to a problem and its rows of losses."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

import upcvx
from upcvx.base.errors import InputError, unknown
from upcvx.cli.options import required
from upcvx.cli.output import say_notes
from upcvx.io.files import STANDARD_INPUT, PathLike

if TYPE_CHECKING:  # the rest loads on first use, so that `check` starts quickly
    from upcvx import Paradigm, WeightProblem
    from upcvx.io import NumberTable
    from upcvx.io.sheets import Layout

SPEC_SUFFIXES = (".toml", ".json")
NEGATIVE_NUMBERS = {"ignore_unknown_options": True}  # so that -1 is a loss, not an option


@dataclass(frozen=True)
class SizeLimit:
    """The most ``rows``, and ``losses`` in all, that a command takes, set by its memory or its time."""

    rows: int
    losses: int
    advice: str


@dataclass(frozen=True, eq=False)
class Job:
    """A ``problem``, the rows of ``losses`` to put into it, and the ``files`` that they came from."""

    problem: WeightProblem
    losses: NumberTable
    files: list[PathLike]

    @property
    def is_batch(self) -> bool:
        return len(self.losses.values) > 1

    def check_size(self, limit: SizeLimit) -> None:
        rows, items = self.losses.values.shape
        if rows > limit.rows or rows * items > limit.losses:
            raise InputError(
                f"{rows:,} rows of {items:,} losses exceed the limit of {limit.rows:,} rows and "
                f"{limit.losses:,} losses. {limit.advice}"
            )


def load_job(words: tuple[str, ...], paradigm: Paradigm | None, layout: Layout, **settings: Any) -> Job:
    """``words`` are numbers or a table of them, a spec, or both. ``settings`` are keys of a spec."""
    _refuse_options(words)
    specs = [word for word in words if Path(word).suffix.lower() in SPEC_SUFFIXES]
    others = [word for word in words if word not in specs]
    if len(specs) > 1:
        raise InputError(f"Give one spec, not {' and '.join(specs)}.")
    settings = {key: value for key, value in settings.items() if value is not None}
    files: list[PathLike] = list(words)
    if not specs:
        losses = _losses(others, layout)
        problem = upcvx.WeightProblem(
            losses.model_losses(), required(paradigm), names=losses.names, **settings
        )
        return Job(problem=problem, losses=losses, files=files)
    if layout and not others:
        raise InputError('A spec gives the layout of its own tables, as in { file = "x.csv", index = true }.')
    from upcvx.io.specs import read_spec

    spec = read_spec(specs[0], paradigm, losses=_losses(others, layout) if others else None, **settings)
    say_notes(spec.notes)
    return Job(problem=spec.problem, losses=spec.losses, files=files + spec.files)


def _refuse_options(words: tuple[str, ...]) -> None:
    """Click lets unknown options through, for the sake of negative numbers."""
    for word in words:
        if word.startswith("-") and word != STANDARD_INPUT and not _is_float(word):
            options = [
                one for one in click.get_current_context().command.params if isinstance(one, click.Option)
            ]
            raise unknown("option", word, [name for one in options for name in one.opts + one.secondary_opts])


def _is_float(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _losses(words: list[str], layout: Layout) -> NumberTable:
    texts = [word for word in words if not _is_float(word)]
    if not texts:
        return upcvx.io.NumberTable(np.array([words], dtype=float))
    if len(words) > 1:
        raise InputError(f"{texts[0]!r} is not a number. Give numbers separated by spaces, or one file.")
    table = upcvx.io.load_losses(words[0], **layout)
    say_notes(table.notes, words[0])
    return table
