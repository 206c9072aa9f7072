"""What the penalised paradigms and `KSparse` share."""

from abc import abstractmethod

from upcvx.base.arrays import namespace
from upcvx.base.inputs import Array
from upcvx.paradigms.base import Paradigm


class DirectlyWeighted(Paradigm):
    """A paradigm whose weights multiply the losses as they are, and so are also its coefficients."""

    needs_nonnegative = False
    has_weight_variable = True

    @abstractmethod
    def _penalty_at(self, losses: Array, weights: Array) -> Array:
        """What the value adds to ``sum(weights * losses)``."""

    def coefficients_and_value(self, losses: Array) -> tuple[Array, Array]:
        xp = namespace(losses)
        weights = self.solve_columns(losses)
        cost = xp.sum(weights * xp.where(losses < xp.inf, losses, 0.0), axis=0)
        return weights, cost + self._penalty_at(losses, weights)

    def coefficients_of_columns(self, losses: Array) -> Array:
        return self.solve_columns(losses)

    def shares_of_columns(self, losses: Array) -> Array:
        return self.solve_columns(losses)

    def coefficients_at(self, weights: Array) -> Array:
        return weights

    def shares_at(self, weights: Array) -> Array:
        return weights

    def coefficients_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        return self.weights_gradient(losses, weights, direction)

    def shares_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        return self.weights_gradient(losses, weights, direction)
