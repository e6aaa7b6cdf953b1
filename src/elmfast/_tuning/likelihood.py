"""How probable the targets are under a Gaussian process with a given kernel, and which way to move that kernel.

In units of the noise, the rows of a patch have the covariance A = K + I. With P = A⁻¹ (less its part along the
intercept) and a = Py, the cost is half of log det A + n·log(yᵀPy / n): the negated log of the restricted likelihood,
at the best noise level. For a parameter with derivative Ȧ, the gradient needs tr(PȦ) and aᵀȦa. The "average
information" (Ȧa)ᵀP(Ȧ'a) of Gilmour, Thompson and Cullis (Biometrics, 1995) stands in for the Hessian at almost no
further cost. Leaving row i out gives the residual aᵢ/Pᵢᵢ, with variance 1/Pᵢᵢ.

The patches are taken to be independent, so all these terms add up over them.
"""

from typing import Any, NamedTuple

import numpy as np

from elmfast._ext.evidence import Patches
from elmfast._numbers import EPSILON, EPSILON_32, LOOSE_TIE
from elmfast._solvers.base import HeldOut
from elmfast._types import Array, Indices

# A rejected row gets its leave-one-out prediction by joining its patch with this much noise.
REJECTED_NOISE = 1e12
# While the kernel's diagonal, in units of the noise, times a patch's rows is below this, float32 moves the cost by
# less than 1.
_FLOAT32_REACH = 5e6
_FLOAT32_ROWS = 256  # fewer take little time anyway


def snapped(columns: Array) -> Array:
    """(columns, rows) on a grid that is about as fine as float32's.

    A change of units moves values in their last bits. That would change how float32 rounds them in some step of the
    search, and so the model in its sixth digit.
    """
    deviations = columns.std(axis=-1, keepdims=True)
    grid = EPSILON_32 / 2 * np.exp2(np.round(np.log2(np.where(deviations, deviations, 1))))
    return np.multiply(np.rint(columns / grid), grid, order="C")


class Covariance(NamedTuple):
    """A kernel on the sample, in units of the noise, as the compiled code takes it."""

    terms: list[Any]
    diagonal: float  # about


class Score(NamedTuple):
    cost: float
    gradient: Array
    information: Array
    held_out: HeldOut  # of the accepted rows only


class Likelihood:
    """Of the accepted rows of Y. The targets share the kernel, and each has its own noise level."""

    def __init__(self, Y: Array, accepted: Array, patches: list[Indices], fit_intercept: bool) -> None:
        self.accepted, self.patches, self.fit_intercept = accepted, patches, fit_intercept
        self.centered = Y - Y[accepted].mean(axis=0) * fit_intercept
        self.spread = np.abs(self.centered[accepted]).max(axis=0)
        self.spread[self.spread == 0] = 1
        self.targets = snapped(np.where(accepted, (self.centered / self.spread).T, 0))
        self.noise = np.where(accepted, 1.0, REJECTED_NOISE)
        counted = [rows for patch in patches if len(rows := patch[accepted[patch]])]
        self.counted = Patches(counted)
        self.freedom = max(1, sum(map(len, counted)) - len(counted) * fit_intercept)

    def _sums(
        self, kernel: Covariance, targets: Array, noise: Array, leave_one_out: bool, differentiate: bool
    ) -> tuple[Array, ...] | None:
        arguments = kernel.terms, targets, noise, self.fit_intercept, leave_one_out, differentiate
        in_float32 = len(self.noise) > _FLOAT32_ROWS and kernel.diagonal * len(self.patches[0]) < _FLOAT32_REACH
        sums = self.counted.evaluate(*arguments, np.float32) if in_float32 else None
        return sums or self.counted.evaluate(*arguments, np.float64)

    def _cost(self, traces: Array, products: Array) -> tuple[float, Array]:
        noise = np.maximum(products[:, 0, 0] / self.freedom, EPSILON**2)
        return float(self.freedom * np.log(noise).sum() + len(noise) * traces[0]) / 2, noise

    def cost(self, kernel: Covariance, is_near: bool = False) -> float:
        """A third of the work of `score`. `is_near` says that the kernel differs little from the last one scored."""
        sums = self._sums(kernel, self.targets, self.noise, False, False)
        return np.inf if sums is None else self._cost(*sums[:2])[0]

    def score(self, kernel: Covariance) -> Score | None:
        """None if the covariance is numerically singular."""
        if (sums := self._sums(kernel, self.targets, self.noise, True, True)) is None:
            return None
        traces, products, duals, precision = sums
        cost, noise = self._cost(traces, products)
        products /= noise[:, None, None]
        slopes = products[:, 0, 1:]
        gradient = (len(noise) * traces[1:] - slopes.sum(axis=0)) / 2
        information = (products[:, 1:, 1:].sum(axis=0) - slopes.T @ slopes / self.freedom) / 2
        return Score(cost, gradient, information, self._held_out(duals, precision))

    def _held_out(self, duals: Array, precision: Array) -> HeldOut:
        variance = 1 / np.maximum(precision, LOOSE_TIE / REJECTED_NOISE)
        predictions = (self.targets - duals * variance).T * self.spread
        return HeldOut(self.centered - predictions, np.sqrt(1 + np.maximum(variance - self.noise, 0)))

    def held_out(self, kernel: Covariance, of_rejected: bool = True) -> HeldOut | None:
        """Leave-one-out residuals."""
        if of_rejected:
            arguments = self.targets, self.noise, self.fit_intercept, True, False, np.float64
            sums: tuple[Array, ...] | None = Patches(self.patches).evaluate(kernel.terms, *arguments)
        else:
            sums = self._sums(kernel, self.targets, self.noise, True, False)
        return None if sums is None else self._held_out(*sums[2:])
