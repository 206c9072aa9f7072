"""Cross-check a solver that someone else wrote."""

from upcvx.verification.crosscheck.checking import crosscheck, crosscheck_outputs
from upcvx.verification.crosscheck.families import loss_families
from upcvx.verification.crosscheck.results import CrosscheckReport

__all__ = ["CrosscheckReport", "crosscheck", "crosscheck_outputs", "loss_families"]
