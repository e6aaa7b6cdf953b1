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

from elmfast._ext.evidence import ABSOLUTES, BENDS, MISMATCHES, Patches
from elmfast._solvers.base import HeldOut
from elmfast._tuning.squashing import Squashing
from elmfast._types import Array, Indices

# A rejected row gets its leave-one-out prediction by joining its patch with this much noise.
_REJECTED_NOISE = 1e12
# While the kernel's diagonal, in units of the noise, times a patch's rows is below this, float32 moves the cost by
# less than 1.
_FLOAT32_REACH = 5e6
_FLOAT32_ROWS = 256  # fewer take little time anyway
_GRID = 2.0**-24


def snapped(values: Array, unit: Array | float = 1.0) -> Array:
    """On a grid as fine as float32's. A change of units moves values in their last bits, and would otherwise change
    how float32 rounds them in some step of the search, and so the model in its sixth digit."""
    return np.rint(values / (_GRID * unit)) * (_GRID * unit)


class Part(NamedTuple):
    """A term of the kernel on the sample: Σ_r amplitudes[r]·exp(-ratios[r]·distance), or the plain sum of the gaps."""

    columns: Array  # (columns, rows)
    gaps: Indices  # each column's kind of gap
    metric: Array  # and its weight
    ratios: Array = np.empty(0)
    amplitudes: Array = np.empty(0)
    tied: bool = False  # whether the weights have one parameter between them

    def described(self) -> list[tuple[int, float, Array]]:
        return list(zip(self.gaps.tolist(), self.metric.tolist(), self.columns, strict=True))


class Covariance(NamedTuple):
    """A kernel in units of the noise. A part without columns is absent."""

    smooth: Part
    rough: Part
    linear: Part
    squashing: Squashing  # of some of the smooth part's columns

    @property
    def diagonal(self) -> float:
        """About; exactly so for standardised inputs."""
        return float(self.smooth.amplitudes.sum() + self.rough.amplitudes.sum() + self.linear.metric.sum())

    def times(self, factor: float) -> "Covariance":
        smooth, rough = (part._replace(amplitudes=part.amplitudes * factor) for part in self[:2])
        return Covariance(smooth, rough, self.linear._replace(metric=self.linear.metric * factor), self.squashing)

    def terms(self) -> list[Any]:
        """For `Patches.evaluate`."""
        terms = [(part.described(), part.ratios, part.amplitudes, part.tied) for part in self[:3] if len(part.gaps)]
        if len(bent := self.squashing.columns):
            columns, (squashed, bends, _) = terms[0][0], self.squashing.apply(self.smooth.columns)
            for k in reversed(range(len(bent))):
                gap, weight, _ = columns[bent[k]]
                columns[bent[k] : bent[k] + 1] = (gap, weight, squashed[k]), (BENDS, weight, bends[k])
        return terms

    def coordinates(self) -> Array:
        """(rows, columns), scaled by how fast the kernel falls along each. A category's levels fall in two halves."""
        scaled = []
        for columns, ratios, amplitudes, _ in self.terms():
            for gap, weight, values in columns if len(ratios) else ():
                root = 1 if gap == ABSOLUTES else 1 / 2
                steepness = weight**root * (amplitudes @ ratios**root)
                scaled += [steepness * (values % 2 if gap == MISMATCHES else values)] * (gap != BENDS)
        return np.column_stack(scaled)


class Score(NamedTuple):
    cost: float
    gradient: Array
    information: Array
    duals: Array  # (targets, rows): a, for targets in units of their noise
    held_out: HeldOut  # of the accepted rows only


class Likelihood:
    """Of the accepted rows of Y. The targets share the kernel, and each has its own noise level."""

    def __init__(self, Y: Array, accepted: Array, patches: list[Indices], fit_intercept: bool) -> None:
        self.accepted, self.patches, self.fit_intercept = accepted, patches, fit_intercept
        self.centered = Y - Y[accepted].mean(axis=0) * fit_intercept
        self.spread = np.abs(self.centered[accepted]).max(axis=0)
        self.spread[self.spread == 0] = 1
        self.targets = np.ascontiguousarray(np.where(accepted, snapped(self.centered / self.spread).T, 0))
        self.noise = np.where(accepted, 1.0, _REJECTED_NOISE)
        counted = [rows for patch in patches if len(rows := patch[accepted[patch]])]
        self.counted = Patches(counted)
        self.freedom = max(1, sum(map(len, counted)) - len(counted) * fit_intercept)

    def _sums(self, kernel: Covariance, leave_one_out: bool, differentiate: bool) -> tuple[Array, ...] | None:
        arguments = kernel.terms(), self.targets, self.noise, self.fit_intercept, leave_one_out, differentiate
        in_float32 = len(self.noise) > _FLOAT32_ROWS and kernel.diagonal * len(self.patches[0]) < _FLOAT32_REACH
        sums = self.counted.evaluate(*arguments, np.float32) if in_float32 else None
        return sums or self.counted.evaluate(*arguments, np.float64)

    def _cost(self, traces: Array, products: Array) -> tuple[float, Array]:
        noise = np.maximum(products[:, 0, 0] / self.freedom, 1e-30)
        return float(self.freedom * np.log(noise).sum() + len(noise) * traces[0]) / 2, noise

    def cost(self, kernel: Covariance) -> float:
        """A third of the work of `score`."""
        sums = self._sums(kernel, leave_one_out=False, differentiate=False)
        return np.inf if sums is None else self._cost(*sums[:2])[0]

    def score(self, kernel: Covariance) -> Score | None:
        """None if the covariance is numerically singular."""
        if (sums := self._sums(kernel, leave_one_out=True, differentiate=True)) is None:
            return None
        traces, products, duals, precision = sums
        cost, noise = self._cost(traces, products)
        products /= noise[:, None, None]
        slopes = products[:, 0, 1:]
        gradient = (len(noise) * traces[1:] - slopes.sum(axis=0)) / 2
        information = (products[:, 1:, 1:].sum(axis=0) - slopes.T @ slopes / self.freedom) / 2
        return Score(cost, gradient, information, duals / np.sqrt(noise)[:, None], self._held_out(duals, precision))

    def _held_out(self, duals: Array, precision: Array) -> HeldOut:
        variance = 1 / np.maximum(precision, 1e-6 / _REJECTED_NOISE)
        predictions = (self.targets - duals * variance).T * self.spread
        return HeldOut(self.centered - predictions, np.sqrt(1 + np.maximum(variance - self.noise, 0)))

    def held_out(self, kernel: Covariance, of_rejected: bool = True) -> HeldOut | None:
        """Leave-one-out residuals."""
        if of_rejected:
            arguments = self.targets, self.noise, self.fit_intercept, True, False, np.float64
            sums: tuple[Array, ...] | None = Patches(self.patches).evaluate(kernel.terms(), *arguments)
        else:
            sums = self._sums(kernel, leave_one_out=True, differentiate=False)
        return None if sums is None else self._held_out(*sums[2:])
