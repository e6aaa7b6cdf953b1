"""The kernels to search among: one to start from, which of its numbers may move, and a prior on how far.

Each parameter is the natural logarithm of a factor on one of the start's numbers, and the prior is normal. An input's
log weight is the sum of a part that all inputs share and a part of its own, so that inputs about which the rows say
little keep a usual weight. Its weight in the rough term leans on that in the smooth term.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from elmfast._tuning.likelihood import Covariance
from elmfast._types import Array

# The prior's deviations.
_INPUT_DOUBT = 1.5  # of one input's weight about the shared one, and of a knee
_SCALE_DOUBT = 2.0  # of the shared weight
_AMPLITUDE_DOUBT = 4.0
_ROUGH_DOUBT = 1.0  # of a rough weight about what the smooth one suggests
ROWS_PER_WEIGHT = 10  # with fewer, the weights are held closer together


class Freedom(NamedTuple):
    metric: bool = True  # whether the smooth term's weights move
    shares: bool = True  # whether its amplitudes move apart, or only together
    doubt: float = _INPUT_DOUBT


class KernelSpace:
    """The parameters are in the order of `Patches.evaluate`."""

    def __init__(self, start: Covariance, freedom: Freedom) -> None:
        self.start, self.freedom = start, freedom
        smooth, rough, linear, squashing = start
        n_weights, n_knees = 1 if smooth.tied else len(smooth.gaps), len(squashing.columns)
        sizes = [n_weights + n_knees, len(smooth.ratios), len(rough.gaps), len(rough.ratios), len(linear.gaps) > 0]
        self.size = sum(sizes)
        front, self.shares, self.rough_weights, self.rough_shares, self.linear = np.split(
            np.arange(self.size), np.cumsum(sizes)[:-1]
        )
        self.knees = 1 + np.arange(n_knees) + (0 if smooth.tied else squashing.columns)
        self.weights = np.delete(front, self.knees)
        self.amplitudes = np.concatenate([self.shares, self.rough_shares, self.linear])

    def kernel(self, parameters: Array) -> Covariance:
        factors, (smooth, rough, linear, squashing) = np.exp(parameters), self.start
        return Covariance(
            smooth._replace(
                metric=smooth.metric * factors[self.weights], amplitudes=smooth.amplitudes * factors[self.shares]
            ),
            rough._replace(
                metric=rough.metric * factors[self.rough_weights],
                amplitudes=rough.amplitudes * factors[self.rough_shares],
            ),
            linear._replace(metric=linear.metric * factors[self.linear]),
            squashing._replace(knees=squashing.knees * factors[self.knees]),
        )

    @cached_property
    def prior(self) -> Array:
        """Its precision."""
        weights, rough, n_rows = self.weights, self.rough_weights, self.start.smooth.columns.shape[1]
        share = min(1, n_rows / (ROWS_PER_WEIGHT * max(len(weights), len(rough), len(self.knees))))
        own = share * self.freedom.doubt**2
        covariance = np.eye(self.size) * _AMPLITUDE_DOUBT**2
        covariance[self.knees, self.knees] = share * _INPUT_DOUBT**2
        covariance[weights[:, None], weights] = _SCALE_DOUBT**2 + own * np.eye(len(weights))
        if len(rough):
            # A rough weight multiplies |x - z|, and so goes with the square root of the smooth one.
            alone = own / 4 + share * _ROUGH_DOUBT**2
            covariance[rough[:, None], rough] = _SCALE_DOUBT**2 + alone * np.eye(len(rough))
        if len(rough) and not self.start.smooth.tied:
            covariance[rough, weights] = covariance[weights, rough] = own / 2
        return np.linalg.inv(covariance)

    @cached_property
    def directions(self) -> Array:
        """(parameters, free directions)"""
        directions = np.eye(self.size)
        fixed = [] if self.freedom.metric else [*self.weights]
        if not self.freedom.shares:
            directions[self.shares, self.shares[0]] = 1
            fixed += [*self.shares[1:]]
        return np.delete(directions, fixed, axis=1)

    def restricted(self, curvature: Array) -> Array:
        """To the free directions."""
        free = self.directions
        return curvature if free.shape[1] == self.size else free.T @ curvature @ free

    def room(self, parameters: Array, largest_amplitude: float) -> Array:
        """How far each free direction may rise."""
        smooth, rough, linear, _ = self.start
        starts = np.concatenate([smooth.amplitudes, rough.amplitudes, linear.metric[:1]])
        room = np.full(self.size, np.inf)
        room[self.amplitudes] = np.log(largest_amplitude / starts) - parameters[self.amplitudes]
        return room[self.directions.argmax(axis=0)]
