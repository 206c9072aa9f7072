"""The models that weigh one graph for each view."""

from upcvx.models.graph.propagation import MultiGraphPropagation
from upcvx.models.graph.spectral import MultiViewSpectralClustering, MultiViewSpectralEmbedding

__all__ = ["MultiGraphPropagation", "MultiViewSpectralClustering", "MultiViewSpectralEmbedding"]
