"""The paper's models as scikit-learn estimators. They need the ``models`` extra."""

from upcvx.base.errors import require

require("sklearn", "models")

from upcvx.models.cmeans import FuzzyCMeans  # noqa: E402
from upcvx.models.graph import (  # noqa: E402
    MultiGraphPropagation,
    MultiViewSpectralClustering,
    MultiViewSpectralEmbedding,
)
from upcvx.models.multitask import CalibratedMultiTaskRegressor  # noqa: E402

__all__ = [
    "CalibratedMultiTaskRegressor",
    "FuzzyCMeans",
    "MultiGraphPropagation",
    "MultiViewSpectralClustering",
    "MultiViewSpectralEmbedding",
]
