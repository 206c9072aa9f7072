"""Multi-task regression, with a weight for each task."""

from upcvx.models.multitask.estimator import CalibratedMultiTaskRegressor

__all__ = ["CalibratedMultiTaskRegressor"]
