"""What the solvers may ask of a penalty."""

from upcvx.penalties.elementwise import Elementwise


class Penalty(Elementwise):
    """A convex function phi of one level, with the operations on weights that follow from it."""
