"""A skewed target is easier to fit as z = log((y - origin)/unit), where its noise is more even and its effects add.

The way back is y = origin + gain·unit·exp(z). The mean of exp(z) exceeds the exp of its mean, and the gain makes up for
that (Duan's smearing). Beyond the training range both ways go on as straight lines, so neither fails nor explodes.
A negative unit mirrors a target whose long tail points down.
"""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np

from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._stages.core import Scale, Stage, chain
from elmfast._types import Array

LOWER_SLOPE = 0.125


class Exponential(Stage):
    """exp(x) between 0 and `top`, and straight lines outside.

    The upper one has the slope of the range's middle: the steep tangent would blow up a small overshoot. The lower one
    is nearly level, since a skewed target's short end is a bound.
    """

    top: Annotated[float, "[0, 700)"]

    def __call__(self, X: Array) -> Array:
        within = np.minimum(np.maximum(X, 0), self.top)
        return np.exp(within) + np.exp(within / 2) * np.maximum(X - within, LOWER_SLOPE * (X - within))


class Warp(Record):
    origin: Annotated[float, "(-inf, inf)"]
    unit: Annotated[float, "(-inf, inf)"]  # the training targets begin one unit from the origin
    top: Annotated[float, "[0, 700)"]  # and end at this z
    gain: Annotated[float, "(0, inf)"] = 1.0

    def check(self, sizes: Sizes) -> None:
        require(self.unit, "Warp.unit is 0")

    def __call__(self, Y: Array) -> Array:
        units = (Y - self.origin) / self.unit
        within = np.clip(units, 1, np.exp(self.top))
        beyond = (units - within) / np.sqrt(within)
        return np.log(within) + np.minimum(beyond, beyond / LOWER_SLOPE)

    @cached_property
    def inverse(self) -> Stage:
        factor = np.array([self.gain * self.unit])
        return chain(Exponential(self.top), Scale(-self.origin / factor, factor))

    def residuals(self, Y: Array, warped_residuals: Array) -> Array:
        """In the target's own units."""
        return Y - self.inverse(self(Y) - warped_residuals)

    def keeping_the_mean(self, Y: Array, fitted: Array, weights: Array) -> "Warp":
        """With the gain at which these fitted values of z have the targets' mean."""
        wanted = np.average(Y[:, 0] - self.origin, weights=weights) / self.unit
        found = np.average(Exponential(self.top)(fitted[:, 0]), weights=weights)
        return replace(self, gain=float(wanted / found) if min(wanted, found) > 0 else 1.0)


def unwarped(model: Stage, warp: Warp | None) -> Stage:
    """From a model of the warped target to one in the target's own units."""
    return model if warp is None else chain(model, warp.inverse)
