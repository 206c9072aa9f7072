"""Weights inside PyTorch: a layer, and a function whose lam and q can be tensors."""

from upcvx.base.errors import require

require("torch", "torch")

from upcvx.torch.layer import WeightLayer  # noqa: E402
from upcvx.torch.tuned import unified_weights  # noqa: E402

__all__ = ["WeightLayer", "unified_weights"]
