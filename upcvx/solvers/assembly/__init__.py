"""From the form of a single problem to its program in natural units."""

from upcvx.solvers.assembly.assemble import Assembly, assemble
from upcvx.solvers.assembly.own import is_regular

__all__ = ["Assembly", "assemble", "is_regular"]
