"""Align the labelled operands of a CVXPY expression, by following labels up from its leaves."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from upcvx.base import cvxpy_internals as atoms
from upcvx.base.containers import listed
from upcvx.base.errors import InputError
from upcvx.base.exact import with_arguments
from upcvx.base.frames import Labels, taken
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis

ENTRYWISE = (
    atoms.Elementwise,
    atoms.AddExpression,
    atoms.NegExpression,
    atoms.multiply,
    atoms.DivExpression,
    atoms.Wrap,
    atoms.broadcast_to,
    cp.constraints.Inequality,
    cp.constraints.Equality,
)
BROADCASTS = (atoms.Promote, atoms.broadcast_to)

Place: TypeAlias = tuple[int, int]  # an argument, and one of its axes


@dataclass(eq=False)
class Notes:
    """What one function did. Objects are noted by id, and kept alive so that no id is used twice."""

    weights: cp.Variable
    items: Axis
    labels: dict[int, tuple[Labels | None, ...]] = field(default_factory=dict)  # of constants
    vectors: dict[int, Axis | None] = field(default_factory=dict)  # the axes of those that were indexed
    float32: set[int] = field(default_factory=set)  # constants that had that precision
    counted: set[int] = field(default_factory=set)  # vectors whose entries were asked for by position
    at_least: set[int] = field(default_factory=set)  # constraints written with >=
    kept: list[object] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Labelled:
    """An expression, and along each of its axes the labels, if they are known."""

    node: Any
    axes: tuple[Axis | None, ...]


def aligned(node: Any, notes: Notes) -> Labelled:
    """``node`` with each labelled operand in the order of what it meets."""
    if not notes.labels and (notes.items.labels is None or node.size == 1):
        return Labelled(node, (None,) * len(node.shape))
    # Labels that are the first to arrive name the items, and then the weights have them everywhere.
    items = notes.items
    found = _visit(node, notes)
    return found if notes.items is items else _visit(node, notes)


def axis_of(vector: cp.Expression, notes: Notes) -> Axis | None:
    """The order that the entries of ``vector`` will have once it is aligned, if that is known."""
    if vector is notes.weights:
        return notes.items
    if id(vector) not in notes.vectors:
        _visit(vector, notes)  # it may name the items
        notes.vectors[id(vector)] = _visit(vector, notes).axes[0]
        notes.kept.append(vector)
    return notes.vectors[id(vector)]


def _visit(node: Any, notes: Notes) -> Labelled:
    if node is notes.weights:
        return Labelled(node, (notes.items,))
    if id(node) in notes.labels:
        own = zip(node.shape, notes.labels[id(node)], strict=True)
        return Labelled(node, tuple(Axis("label", count, labels) for count, labels in own))
    arguments = [_visit(argument, notes) for argument in node.args]
    axes: tuple[Axis | None, ...] = (None,) * len(node.shape)
    if isinstance(node, ENTRYWISE):
        axes = tuple(
            _meet(arguments, _places_along(arguments, node.shape, axis), notes)
            for axis in range(-len(node.shape), 0)
        )
    elif isinstance(node, atoms.MulExpression) and all(argument.ndim <= 2 for argument in node.args):
        _meet(arguments, [(0, -1), (1, 0)], notes)
        outer = arguments[0].axes[:-1] + arguments[1].axes[1:]
        axes = outer if len(outer) == len(axes) else axes
    elif isinstance(node, atoms.QuadForm):
        _meet(arguments, [(0, 0), (1, 0), (1, 1)], notes)
    elif isinstance(node, atoms.transpose) and node.ndim == 2:
        axes = arguments[0].axes[::-1]
    elif isinstance(node, atoms.index | atoms.special_index) and node.ndim == node.args[0].ndim == 1:
        axes = (_picked(arguments[0].axes[0], node.numeric([np.arange(node.args[0].size)])),)
    elif isinstance(node, atoms.reshape) and node.shape == node.args[0].shape:
        axes = arguments[0].axes
    elif _reduces_matrix(node):
        axes = (arguments[0].axes[1 - node.axis % 2],)
    elif len(arguments) > 1 or node.size > 1:
        for argument in arguments:
            for axis in argument.axes if argument.node.is_constant() else ():
                refuse_if_shuffled(None if axis is None else axis.labels, notes)
    return Labelled(with_arguments(node, [argument.node for argument in arguments]), axes)


def _reduces_matrix(node: Any) -> bool:
    """Whether it makes one entry of each row, or of each column."""
    has_axis = isinstance(getattr(node, "axis", None), int)
    return has_axis and node.ndim == 1 and len(node.args) == 1 and node.args[0].ndim == 2


def _places_along(arguments: list[Labelled], shape: tuple[int, ...], axis: int) -> list[Place]:
    """The arguments that are not broadcast along ``axis``."""
    nodes = [argument.node for argument in arguments]
    shapes = [node.args[0].shape if isinstance(node, BROADCASTS) else node.shape for node in nodes]
    return [(at, axis) for at, own in enumerate(shapes) if len(own) >= -axis and own[axis] == shape[axis]]


def _meet(arguments: list[Labelled], places: list[Place], notes: Notes) -> Axis | None:
    """Put the axes at ``places`` in one order, which is returned. The weights lead, and data follow."""

    def rank(place: Place) -> tuple[bool, bool]:
        argument = arguments[place[0]]
        return argument.node.is_constant(), getattr(argument.axes[place[1]], "kind", None) != "item"

    places = sorted(places, key=rank)
    known = [(at, axis) for at, axis in places if arguments[at].axes[axis] is not None]
    if not known:
        return None
    lead = arguments[known[0][0]].axes[known[0][1]]
    assert lead is not None
    if known[0] != places[0] and arguments[known[0][0]].node.is_constant():
        refuse_if_shuffled(lead.labels, notes)
    for at, axis in known[1:]:
        own = arguments[at].axes[axis]
        assert own is not None
        if own.kind == "item":  # weights stay as the user picked them, as in a[1:] - a[:-1]
            continue
        if lead is notes.items:
            lead = notes.items = lead.adopting(own.labels, "An operand")
        order = lead.order(own.labels, "An operand")
        if order is not None:
            arguments[at] = _reordered(arguments[at], axis, order, lead)
    return lead


def _reordered(argument: Labelled, axis: int, order: Array, lead: Axis) -> Labelled:
    node = argument.node
    axes = list(argument.axes)
    axes[axis] = lead
    if isinstance(node, atoms.Wrap):
        inner = _reordered(Labelled(node.args[0], argument.axes), axis, order, lead)
        return Labelled(node.copy([inner.node]), tuple(axes))
    if node.is_constant() and not node.parameters():
        return Labelled(cp.Constant(np.take(node.value, order, axis)), tuple(axes))
    key = [slice(None)] * node.ndim
    key[axis] = order  # type: ignore[call-overload]
    return Labelled(atoms.special_index(node, tuple(key)), tuple(axes))


def _picked(axis: Axis | None, positions: Array) -> Axis | None:
    if axis is None or axis.labels is None:
        return None
    places = np.ravel(positions).astype(int)
    return Axis(axis.kind, len(places), taken(axis.labels, places))


def refuse_if_shuffled(labels: Labels | None, notes: Notes) -> None:
    """``labels`` are about to be read by position, so nothing else may have them in another order."""
    if labels is None:
        return
    if notes.items.is_shuffled_in(labels):
        raise InputError(
            "An operand has the items in another order, and meets an expression whose own order is "
            "not known. Pass a.align(operand) to put it in the order of the items."
        )
    own = Axis("label", len(labels), labels)
    others = (other for axes in notes.labels.values() for other in axes)
    if not notes.items.is_matched_by(labels) and any(map(own.is_shuffled_in, others)):
        raise InputError(
            f"Two operands have the labels {listed(labels)} in different orders, and one meets an "
            "expression whose own order is not known. Put them in one order."
        )
