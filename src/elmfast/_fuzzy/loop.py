"""Fuzzy c-regression (Hathaway and Bezdek, 1993) on given columns.

Let Eᵢₖ be row k's squared residual under model i, and uᵢₖ its membership there. The loop lowers Σ wₖ·uᵢₖ^m·Eᵢₖ, plus a
ridge, by two steps in turn: a ridge fit for each model with the weights w·u^m, and then uᵢₖ ∝ Eᵢₖ^(-1/(m-1)). Under
correntropy each row's weight also fades with its cost Σᵢ uᵢₖ^m·Eᵢₖ. The loop's whole state is each model's moments.
"""

from typing import NamedTuple

import numpy as np

from elmfast._ext.fuzzy import alternate, share_out, squared_errors, weighted_moments
from elmfast._robust.correntropy import gaussian_weights
from elmfast._types import Array

SQUARED = 0.0  # the bandwidth that stands for the squared loss
# Targets are scaled to a spread of 1, so a residual below this is rounding.
LEAST_RESIDUAL = 1e-7
TOLERANCE = 1e-3  # of the objective, wherever the models are only compared


class Models(NamedTuple):
    coefficients: Array  # (models, targets, 1 + columns), the intercept first
    moments: Array  # (models, size, size): the lower triangle of Σw·u^m·vvᵀ for v = [1, z, y]
    objectives: list[float]  # one per step
    alpha: float
    bandwidth: float


class Sharing(NamedTuple):
    memberships: Array  # (rows, models)
    sizes: Array  # the square root of each row's cost: the residual that correntropy weighs
    trust: Array | bool  # correntropy's weights

    @classmethod
    def of(cls, errors: Array, fuzziness: float, bandwidth: float = SQUARED) -> "Sharing":
        """Overwrites the (rows, models) squared residuals."""
        memberships, costs = share_out(errors, fuzziness)
        sizes = np.sqrt(costs, out=costs)
        return cls(memberships, sizes, bandwidth == SQUARED or gaussian_weights(sizes, bandwidth))

    def shares(self, fuzziness: float) -> Array:
        """Each row's weight in each model's next fit."""
        return self.memberships**fuzziness * np.reshape(self.trust, (-1, 1))


class FuzzyLoop(NamedTuple):
    Z: Array
    Y: Array
    weights: Array | None  # None is all 1
    fuzziness: float

    def moments(self, shares: Array) -> Array:
        """Where the loop starts from, given each row's weight in each model."""
        return weighted_moments(self.Z, self.Y, self.weights, shares)

    def run(self, moments: Array, alpha: float, bandwidth: float, max_iter: int, tol: float = 0.0) -> Models:
        if tol and len(moments) == 1 and bandwidth == SQUARED:
            max_iter = 1  # nothing is shared out
        found = alternate(self.Z, self.Y, self.weights, moments, self.fuzziness, alpha, bandwidth, max_iter, tol)
        return Models(*found, alpha, bandwidth)

    def errors(self, models: Models) -> Array:
        """(rows, models) squared residuals."""
        return squared_errors(self.Z, self.Y, models.coefficients)

    def sharing(self, models: Models) -> Sharing:
        return Sharing.of(self.errors(models), self.fuzziness, models.bandwidth)
