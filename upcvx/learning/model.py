"""Former names, until their importers have moved."""

from upcvx.learning.learner import Learner as Model
from upcvx.learning.point import Point
from upcvx.learning.weighing import WeightModel

__all__ = ["Model", "Point", "WeightModel"]
