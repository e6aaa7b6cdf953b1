"""How probable the labels are under a Gaussian process with a given kernel, and which way to move that kernel.

Each class has a latent value f at each row, and the row is of that class with the probability Φ(f). Expectation
propagation (EP; Rasmussen and Williams, Gaussian Processes for Machine Learning, 3.6 and 5.5.2) puts a "site" in the
place of each label: a measurement of f, with a noise of its own, that moves the row's leave-one-out belief as the label
does. A row deep inside its class gets almost infinite noise, so only the borders between classes shape the kernel.

Once the sites have settled, the labels' likelihood has the same gradient as that of the sites, which is a regression's.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from elmfast._numbers import ROUNDING
from elmfast._solvers.base import HeldOut
from elmfast._tuning.likelihood import Covariance, Likelihood, Score
from elmfast._types import Array, Indices

_SURE = 4.0  # deviations: a larger margin would leave a site too faint for float32
_FIRST_VARIANCE = 3.0
_DAMPING = 0.8  # all sites move at once, and would overshoot together
# Fixed sites overstate the curvature: they would give way to a new kernel.
_FIRMNESS = 0.6


class Sites(NamedTuple):
    """Each is (classes, rows)."""

    precision: Array
    pull: Array  # the precision times the measurement

    @classmethod
    def matching(cls, labels: Array, mean: Array, variance: Array) -> "Sites":
        """For ±1 labels, from each row's belief without its own."""
        deviation = np.sqrt(1 + variance)
        margin = np.clip(labels * mean / deviation, -_SURE, _SURE)
        hazard = np.exp(-(margin**2) / 2 - log_ndtr(margin)) / np.sqrt(2 * np.pi)
        shrink = hazard * (margin + hazard)
        precision = shrink / (1 + variance * (1 - shrink))
        return cls(precision, precision * (mean + labels * deviation / (margin + hazard)))

    @classmethod
    def first(cls, labels: Array) -> "Sites":
        return cls.matching(labels, np.zeros(labels.shape), np.full(labels.shape, _FIRST_VARIANCE))

    def copy(self) -> "Sites":
        return Sites(self.precision.copy(), self.pull.copy())


class ClassLikelihood(Likelihood):
    """Of ±1 labels Y, each class against the rest. Each `score` leaves the `sites` ready for the next."""

    def __init__(self, Y: Array, accepted: Array, patches: list[Indices], fit_intercept: bool, sites: Sites) -> None:
        super().__init__(Y, accepted, patches, fit_intercept)
        self.Y, self.sites, self.rows = Y, sites, np.flatnonzero(accepted)

    def _sweep(self, kernel: Covariance, sites: Sites, differentiate: bool) -> Score | None:
        """Score the sites, and move them."""
        rows, measured, noise = self.rows, sites.pull / sites.precision, 1 / sites.precision
        sums = [self._sums(kernel, y[None], each, True, differentiate) for y, each in zip(measured, noise, strict=True)]
        if not all(sums):
            return None
        traces, products, duals, precision = (np.array(each) for each in zip(*sums, strict=True))
        traces, products, duals = traces.sum(axis=0), products.sum(axis=(0, 1)), duals[:, 0]

        # A row that is alone in its patch with the intercept knows nothing.
        labels, total = self.Y[rows].T, 1 / np.maximum(precision[:, rows], ROUNDING)
        errors, variance = duals[:, rows] * total, np.maximum(total - noise[:, rows], 0)
        mean = measured[:, rows] - errors
        margin = labels * mean / np.sqrt(1 + variance)
        # Each site's leave-one-out probability gives way to its label's.
        cost = (traces[0] + products[0, 0] - np.sum(np.log(total) + errors**2 / total)) / 2 - log_ndtr(margin).sum()
        residuals = np.zeros(self.Y.shape)
        residuals[rows] = (2 * labels * ndtr(-margin)).T

        wanted = Sites.matching(labels, mean, variance)
        for old, new in zip(sites, wanted, strict=True):
            old[:, rows] += _DAMPING * (new - old[:, rows])
        gradient, information = (traces[1:] - products[0, 1:]) / 2, _FIRMNESS * products[1:, 1:] / 2
        return Score(float(cost), gradient, information, HeldOut(residuals))

    def cost(self, kernel: Covariance, is_near: bool = False) -> float:
        """The cost is level in settled sites, so for a near kernel they need not give way first."""
        sites = self.sites.copy()
        score = (is_near or self._sweep(kernel, sites, False)) and self._sweep(kernel, sites, False)
        return score.cost if score else np.inf

    def score(self, kernel: Covariance) -> Score | None:
        """A first sweep lets the sites give way to the new kernel."""
        return self._sweep(kernel, self.sites, False) and self._sweep(kernel, self.sites, True)
