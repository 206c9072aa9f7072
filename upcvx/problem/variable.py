"""The CVXPY variable that users' functions receive, and the record of what they write with it.

CVXPY turns a pandas operand into a bare array, and turns ``f(a) >= g(a)`` round, before anyone can
look; and pandas does not let CVXPY handle ``frame @ a`` at all. Neither library has a hook for
this. So while a user's function runs, and no longer, a few of their methods are wrapped. The
wrappers act only in that thread, and only on labelled operands and indices, apart from noting a
``>=``, float32 data and a semidefinite matrix.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import cvxpy as cp
import numpy as np

from upcvx.base.containers import axes_of, is_mask
from upcvx.base.cvxpy_internals import GeoMean, QuadForm, Wrap, index, moved, renumber
from upcvx.base.errors import InputError
from upcvx.base.frames import opened, pandas_classes, square_labels
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, is_integer, labels_of
from upcvx.problem import operands
from upcvx.problem.operands import Notes
from upcvx.problem.semidefinite import is_plainly_semidefinite

ABOVE_PANDAS = 10_000  # pandas leaves an operator to an operand whose priority exceeds a frame's 4,000


_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)
_wrapping = threading.RLock()


class Weights(cp.Variable):
    """The weights. Inside a user's function it takes labels as indices, and aligns data with itself."""

    def __init__(self, count: int) -> None:
        super().__init__(count, name="a")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        renumber(self)

    def __iter__(self) -> Iterator[cp.Expression]:
        return (index(self, position) for position in range(self.size))

    def align(self, values: Any) -> Array:
        """``values`` as an array, with each axis that the items label put in their order."""
        notes = _notes.get()
        if notes is None:
            raise InputError("a.align works inside the function given to subject_to or penalize.")
        name = "The argument of a.align"
        values = opened(values)
        array = floats(values, name).astype(float)
        axes = axes_of(values)
        if axes and axes[-1] is not None:
            notes.items = notes.items.adopting(axes[-1], name)
        ours = [axis for axis, labels in enumerate(axes) if notes.items.is_matched_by(labels)]
        for axis in ours or range(len(axes))[-1:]:
            order = notes.items.order(axes[axis], name)
            array = array if order is None else array.take(order, axis)
        return array


def _is_positional(key: Any) -> bool:
    """Slices, and whatever adds an axis, count positions, as in NumPy."""
    entries = key if isinstance(key, tuple) else (key,)
    is_structure = [entry is None or entry is Ellipsis or isinstance(entry, slice) for entry in entries]
    return not entries or any(is_structure) or (isinstance(key, np.ndarray) and key.ndim > 1)


@contextmanager
def taking_notes(weights: cp.Variable, items: Axis, *, has_constraints: bool) -> Iterator[Notes]:
    notes = Notes(weights=weights, items=items)
    with _wrapping, ExitStack() as undo:
        undo.callback(_notes.reset, _notes.set(notes))
        if has_constraints:  # this one costs as much as all the others
            _wrap(undo, cp.Expression, "__ge__", _noting_direction)
        _wrap(undo, cp.Expression, "__getitem__", _selecting)
        _wrap(undo, cp.Constant, "__init__", _noting_operand)
        _wrap(undo, QuadForm, "__init__", _squaring)
        _wrap(undo, GeoMean, "__init__", _refusing_labels)
        for container in pandas_classes():
            _wrap(undo, container, "dot", _multiplying)
        if pandas_classes() and "__pandas_priority__" not in vars(cp.Expression):
            cp.Expression.__pandas_priority__ = ABOVE_PANDAS
            undo.callback(delattr, cp.Expression, "__pandas_priority__")
        yield notes


def _wrap(undo: ExitStack, owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    if name not in vars(owner):
        raise moved(f"{owner.__name__}.{name}")
    method = vars(owner)[name]

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        notes = _notes.get()  # None in any other thread
        return method(*args, **kwargs) if notes is None else wrapper(notes, method, *args, **kwargs)

    setattr(owner, name, wrapped)
    undo.callback(setattr, owner, name, method)


def _noting_direction(notes: Notes, method: Callable[..., Any], left: Any, right: Any) -> cp.Constraint:
    constraint = method(left, right)
    notes.at_least.add(id(constraint))
    notes.kept.append(constraint)
    return constraint


def _selecting(
    notes: Notes, method: Callable[..., Any], expression: cp.Expression, key: Any
) -> cp.Expression:
    """Labels and labelled masks pick from a vector by the labels that its entries have."""
    axis = None if expression.ndim != 1 or _is_positional(key) else operands.axis_of(expression, notes)
    if axis is None:
        entries = key if isinstance(key, tuple) else (key,)
        for entry, count in zip(entries, expression.shape, strict=False):
            Axis("entry", count).refuse_dummies(entry, "The index")
        for entry in entries:
            if is_mask(opened(entry)):
                operands.refuse_if_shuffled(labels_of(entry), notes)
        return method(expression, tuple(map(opened, key)) if isinstance(key, tuple) else opened(key))
    if is_integer(key) and expression is not notes.weights:
        # Python's own loops over an expression ask for positions, from 0 up.
        if key == 0 and not axis.has(key):
            notes.counted.add(id(expression))
        if id(expression) not in notes.counted and axis.has(key) and axis.position(key) != key:
            raise InputError(
                f"The index {key} could be a label or a position. Write [[{key}]] for the label, "
                "a slice for the position, and cp.sum in place of a loop."
            )
        return method(expression, key)
    if axis is notes.items and is_mask(opened(key)):
        axis = notes.items = axis.adopting(labels_of(key), "The index")
    positions = axis.select(key, "The index")
    is_several = np.iterable(key) and not isinstance(key, str | tuple)
    return method(expression, positions if is_several or len(positions) != 1 else int(positions[0]))


def _noting_operand(
    notes: Notes, method: Callable[..., None], constant: cp.Constant, value: Any, *args: Any, **kwargs: Any
) -> None:
    value = opened(value)
    axes = axes_of(value)
    if any(labels is not None for labels in axes):
        notes.labels[id(constant)] = axes
        notes.kept.append(constant)
    if id(constant) in notes.labels or np.ma.isMaskedArray(value):
        value = floats(value, "An operand")
    if getattr(value, "dtype", None) == np.float32:
        notes.float32.add(id(constant))
        notes.kept.append(constant)
    method(constant, value, *args, **kwargs)


def _squaring(notes: Notes, method: Callable[..., None], form: QuadForm, x: Any, P: Any) -> None:
    """CVXPY tests for symmetry at once, so a frame's rows must be in the order of its columns by then.

    A matrix that we find semidefinite is marked so, which spares it that test and CVXPY's slower ones.
    """
    matrix = P.args[0] if isinstance(P, Wrap) else P
    if id(matrix) in notes.labels and P.ndim == 2:
        rows, columns = notes.labels[id(matrix)] = square_labels(*notes.labels[id(matrix)])
        axis = Axis("label", P.shape[1], columns)
        if axis.is_matched_by(rows) and (order := axis.order(rows, "The matrix")) is not None:
            matrix = cp.Constant(P.value[order])
            notes.labels[id(matrix)] = (columns, columns)
            notes.kept.append(matrix)
            P = P.copy([matrix]) if isinstance(P, Wrap) else matrix
    is_marked = isinstance(P, cp.Constant) and is_plainly_semidefinite(P.value)
    method(form, x, cp.psd_wrap(P) if is_marked else P)


def _refusing_labels(
    notes: Notes, method: Callable[..., None], mean: GeoMean, x: Any, p: Any = None, *args: Any, **kwargs: Any
) -> None:
    """These weights never become a constant, so they cannot be aligned afterwards."""
    if notes.items.is_shuffled_in(labels_of(p)):
        raise InputError(
            "The weights of geo_mean are in another order than the items. Pass a.align(weights)."
        )
    method(mean, x, p, *args, **kwargs)


def _multiplying(notes: Notes, method: Callable[..., Any], left: Any, right: Any) -> Any:
    return cp.Constant(left) @ right if isinstance(right, cp.Expression) else method(left, right)
