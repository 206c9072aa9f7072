"""The former place of this name."""

from upcvx.verification.crosscheck import loss_families

__all__ = ["loss_families"]
