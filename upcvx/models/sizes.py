"""The sizes up to which a fit takes about two minutes and 6 GB."""

from dataclasses import dataclass

from upcvx.base.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SizeLimit:
    most: int
    of: str
    remedy: str

    def check(self, count: float) -> None:
        if count > self.most:
            raise InputError(f"{count:,.0f} {self.of} exceed the limit of {self.most:,}. {self.remedy}")


FIT_ON_SOME = "Fit on some of the samples, and use predict or transform for the rest."
USE_DASK = "Pass X as a Dask array, which has no limit."

GRAPH_SAMPLES = SizeLimit(most=500_000, of="samples", remedy=FIT_ON_SOME)
GRAPH_LINKS = SizeLimit(most=25_000_000, of="links (samples x views x neighbours)", remedy=FIT_ON_SOME)
GRAPH_SCORES = SizeLimit(
    most=10_000_000, of="scores (samples x clusters, components or classes)", remedy=FIT_ON_SOME
)
GRAPH_ENTRIES = SizeLimit(
    most=100_000_000,
    of="entries in the views",
    remedy="Reduce wide views with PCA, or keep only the largest affinities of each sample.",
)
GRAPH_PAIRS = SizeLimit(
    most=6_000_000_000,
    of="pairs of samples to compare exactly",
    remedy="Reduce sparse views with TruncatedSVD and leave exact_neighbors off, for an approximate search.",
)
CMEANS_ENTRIES = SizeLimit(most=200_000_000, of="entries in X", remedy=USE_DASK)
CMEANS_MEMBERSHIPS = SizeLimit(most=200_000_000, of="memberships (samples x clusters)", remedy=USE_DASK)
TASK_ENTRIES = SizeLimit(
    most=120_000_000,
    of="entries in X, y and the coefficients",
    remedy="Fit on fewer samples, features or tasks.",
)
