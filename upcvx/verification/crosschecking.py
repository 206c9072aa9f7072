"""The former place of these names."""

from upcvx.verification.crosscheck import CrosscheckReport, crosscheck, crosscheck_outputs

__all__ = ["CrosscheckReport", "crosscheck", "crosscheck_outputs"]
