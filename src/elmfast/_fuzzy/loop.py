"""The fuzzy loop: weighted ridge fits and memberships in turn, on given columns. Its state is each model's moments."""

from typing import NamedTuple

import numpy as np

from elmfast._ext.fuzzy import alternate, share_out, squared_errors, weighted_moments
from elmfast._types import Array

SQUARED = 0.0  # the bandwidth that stands for the squared loss
# Targets are scaled to a spread of 1, so a squared residual below this is rounding.
ROUNDING = 1e-16


class Solution(NamedTuple):
    coefficients: Array  # (models, targets, 1 + columns), the intercept first
    moments: Array  # (models, size, size): the lower triangle of Σw·u^m·vvᵀ for v = [1, z, y]
    objectives: list[float]  # one per step
    alpha: float
    bandwidth: float


class FuzzyLoop(NamedTuple):
    Z: Array
    Y: Array
    weights: Array | None
    fuzziness: float

    def moments(self, shares: Array) -> Array:
        """Where the loop starts from, given each row's weight in each model."""
        return weighted_moments(self.Z, self.Y, self.weights, shares)

    def run(self, moments: Array, alpha: float, bandwidth: float, max_iter: int, tol: float = 0.0) -> Solution:
        found = alternate(self.Z, self.Y, self.weights, moments, self.fuzziness, alpha, bandwidth, max_iter, tol)
        return Solution(*found, alpha, bandwidth)

    def errors(self, solution: Solution) -> Array:
        """(rows, models) squared residuals."""
        return squared_errors(self.Z, self.Y, solution.coefficients)

    def memberships(self, solution: Solution) -> tuple[Array, Array]:
        """(rows, models) memberships, and the square root of each row's cost: the residual that correntropy weighs."""
        memberships, costs = share_out(self.errors(solution), self.fuzziness)
        return memberships, np.sqrt(costs, out=costs)
