"""Weights inside PyTorch: a layer, and what a paradigm's calls do with a tensor.

The solves run on the CPU, through the same NumPy code as everywhere else in upcvx.
"""

from upcvx.base.errors import require

require("torch", "torch")

from upcvx.torch.functions import coefficients, value, weights  # noqa: E402
from upcvx.torch.layer import WeightLayer  # noqa: E402

__all__ = ["WeightLayer", "coefficients", "value", "weights"]
