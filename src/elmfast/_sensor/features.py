"""What the members see of the plant: averages over the lags, the time of day and week, and hidden nodes.

A bank of hidden nodes reads a few sensors, each through one filter over its lags, as units u of variance 1. Its
outputs are tanh(1.5·u + b) for three biases, and exp(-r²) and exp(-4r²), where r² = Σ metric·(u - c)² for each
centre c. The sigmoids bend one sensor's effect, and the Gaussians let sensors interact.
"""

from typing import Annotated

import numpy as np

from elmfast._ext.sensing import FeatureMap
from elmfast._numbers import ROUNDING, TRACE
from elmfast._records import Record
from elmfast._sensor.lags import Timing
from elmfast._sensor.times import DAY
from elmfast._types import Array, Indices

N_BIASES = 3
_MOST_UNITS = 24
_MOST_CENTERS = 48
_WIDE = 0.15  # the sum of the metric
_PERIODS = np.array([0.5, 1, 7]) * DAY


class Bank(Record):
    sensors: Annotated[Indices, "units"]
    filters: Annotated[Array, "units lags"]  # may stop short of the longest lag
    means: Annotated[Array, "units"]
    metric: Annotated[Array, "units"]
    centers: Annotated[Array, "centers units"]


class Features(Record):
    taps: Annotated[Indices, "taps"]  # positions in the (lags, sensors) averages, by sensor and then by lag
    periods: Annotated[Array, "periods?"]
    banks: tuple[Bank, ...] = ()

    @classmethod
    def averages(cls, timing: Timing, width: int) -> "Features":
        """All of them, in their own order."""
        return cls(np.arange(len(timing.lags) * (width + timing.has_batches)), np.empty(0))

    def at(self, times: Array, averages: Array) -> Array:
        """(times, features), from the (times, lags, sensors) averages."""
        return FeatureMap(self, *averages.shape[1:])(times, averages)


def periods_seen(times: Array) -> Array:
    return _PERIODS[times[-1] - times[0] > 4 * _PERIODS]


def choose_taps(n_lags: int, lags_per_sensor: Indices) -> Indices:
    """Each sensor's lags are spread evenly over the list, from the current reading on."""
    lags = [np.unique(np.linspace(0, n_lags - 1, count).round().astype(np.intp)) for count in lags_per_sensor]
    return np.concatenate([each * len(lags) + sensor for sensor, each in enumerate(lags)])


def make_bank(averages: Array, filters: Array, relevance: Array, rng: np.random.Generator) -> Bank:
    """Of the most relevant sensors. `averages` is (samples, lags, sensors), and `filters` is (sensors, lags)."""
    sensors = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_UNITS])
    units = np.einsum("iks,sk->is", averages[:, : filters.shape[1], sensors], filters[sensors])
    deviations = units.std(axis=0) + TRACE
    units /= deviations
    means, metric = units.mean(axis=0), relevance[sensors] + ROUNDING
    centers = units[rng.choice(len(units), min(_MOST_CENTERS, len(units) // 2), replace=False)] - means
    return Bank(sensors, filters[sensors] / deviations[:, None], means, _WIDE * metric / metric.sum(), centers)
