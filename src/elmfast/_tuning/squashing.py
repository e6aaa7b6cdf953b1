"""Which inputs are skewed or heavy-tailed enough to squash, and where their squashing starts."""

from typing import NamedTuple

import numpy as np

from elmfast._ext.layers import squash
from elmfast._numbers import ROUNDING, TINY_ROOT
from elmfast._types import NO_INDICES, Array, Indices

_SKEWED = 0.5  # beyond the skewness's own sampling error
_HEAVY_TAILED = 6.0  # the kurtosis of a Laplace distribution


class Squashing(NamedTuple):
    columns: Indices
    locations: Array
    knees: Array  # to start from

    @classmethod
    def none(cls) -> "Squashing":
        return cls(NO_INDICES, np.empty(0), np.empty(0))

    @classmethod
    def propose(cls, columns: Array, is_number: Array) -> "Squashing":
        """A skewed input is squashed from its short end, like a logarithm; a two-tailed one from its median."""
        U = columns.T
        ordered = np.sort(U, axis=0)
        low, lower, median, upper, high = (ordered[round(share * (len(U) - 1))] for share in (0, 0.1, 0.5, 0.9, 1))
        centered = U - U.mean(axis=0)
        squares = centered**2
        variance = np.maximum(squares.mean(axis=0), TINY_ROOT)
        skewness, kurtosis = (squares * centered).mean(axis=0) / variance**1.5, (squares**2).mean(axis=0) / variance**2
        many_values = is_number & (np.count_nonzero(np.diff(ordered, axis=0), axis=0) > 1)
        chosen = many_values & ((np.abs(skewness) > _SKEWED + 2 * np.sqrt(6 / len(U))) | (kurtosis > _HEAVY_TAILED))
        short_end = np.where(skewness > 0, low, high)
        one_tailed = np.abs(short_end - median) < np.minimum((high - low) / 2.5, 3 * (upper - lower) + ROUNDING)
        locations = np.where(one_tailed, short_end, median)
        offsets = np.abs(U - locations)[:, chosen]
        # The geometric mean is the size of the bulk, whatever the tail holds.
        moved = offsets > 0
        knees = 2 * np.exp(np.log(offsets, out=np.zeros_like(offsets), where=moved).sum(axis=0) / moved.sum(axis=0))
        return cls(np.flatnonzero(chosen), locations[chosen], knees)

    def apply(self, columns: Array, knees: Array) -> tuple[Array, Array, Array]:
        """From (inputs, rows): the squashed inputs at unit deviation, their derivatives by the log knees, and their
        columns of an `InputMap`'s transform."""
        squashed, slope, moments = squash(columns, self.columns, self.locations, knees)
        return squashed, slope, np.vstack([self.locations, knees, moments])
