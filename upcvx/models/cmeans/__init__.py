"""Fuzzy c-means under any paradigm."""

from upcvx.models.cmeans.centres import Centres
from upcvx.models.cmeans.estimator import FuzzyCMeans

__all__ = ["Centres", "FuzzyCMeans"]
