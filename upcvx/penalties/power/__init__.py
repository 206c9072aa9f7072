"""The paper's penalty: a power, or its limits the entropy and the log barrier."""

from upcvx.penalties.power.penalty import Power

__all__ = ["Power"]
