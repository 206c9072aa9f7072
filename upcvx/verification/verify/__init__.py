"""Each solver's raw output beside closed forms that come from the user's own inputs."""

from upcvx.verification.verify.checking import verify

__all__ = ["verify"]
