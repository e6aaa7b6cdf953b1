"""The first member: linear in bins of the past, with drift. It finds the sensors' lags, and judges the lab values."""

from functools import cached_property

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, thinned
from elmfast._ext import linalg
from elmfast._ext.sensing import whiten
from elmfast._numbers import ROUNDING, TIE
from elmfast._sensor.designs import Groups, MemberBasis
from elmfast._sensor.drift import first_drift
from elmfast._sensor.features import Features, choose_taps
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import Timing
from elmfast._sensor.relevance import tune
from elmfast._solvers.factor import row_squares
from elmfast._types import Array, Indices

_MOST_TAPS = 480


class SensorPilot:
    def __init__(
        self, lab: Lab, averages: Array, timing: Timing, seed: int, taps: Indices | None = None, rounds: int = 4
    ) -> None:
        """`averages` is (samples, lags, sensors). `self.lab` is standardised by `center` and `spread`."""
        self.center, spread = float(lab.values.mean()), float(lab.values.std())
        self.spread = spread if spread > ROUNDING * abs(self.center) else 1.0
        self.lab = lab = lab._replace(values=(lab.values - self.center) / self.spread)
        self.averages, self.seed, (self.n_lags, self.n_sensors) = averages, seed, averages.shape[1:]
        self.features = Features(_screen_taps(lab, averages, timing, seed) if taps is None else taps, np.empty(0))
        self.groups = Groups(self.features, timing, self.n_sensors)
        self.basis = MemberBasis(self.features.at(lab.times, averages), [self.groups.bins()])
        self.start = first_drift(lab.times, timing.interval)
        self.tuned = tune(lab.clocks, self.basis.design, lab.values, self.start, seed, rounds)

    @property
    def misfit(self) -> float:
        """The negative log likelihood."""
        tuned, n = self.tuned, len(self.lab.times)
        deviations = whiten(self.lab.clocks, tuned.drift, np.zeros((n, 1)))[1]
        return float(
            n / 2 * np.log(tuned.noise) + np.log(deviations).sum() + np.log(tuned.factor.matrix.diagonal()).sum()
        )

    def whitened(self, columns: Array) -> Array:
        """Columns at the samples, with the drift taken out."""
        return whiten(self.lab.clocks, self.tuned.drift, np.ascontiguousarray(columns))[0]

    @cached_property
    def _design(self) -> Array:
        return self.whitened(self.basis.design.columns * self.tuned.scales)

    @cached_property
    def errors(self) -> Array:
        """Whitened."""
        return self.whitened(self.lab.values[:, None])[:, 0] - self._design @ self.tuned.mean

    def unexplained(self, columns: Array) -> Array:
        """Each column's sum of squares, beyond what the pilot's own columns and its drift explain."""
        tried = self.whitened(columns).T
        known = self.tuned.factor.whiten(linalg.matmul(tried, self._design))
        return np.maximum(row_squares(tried) - row_squares(known), TIE)

    def error_removed_by(self, columns: Array) -> Array:
        """By each of these columns if it joined the pilot's own: the sum of squares, in noise variances."""
        return (self.errors @ self.whitened(columns)) ** 2 / self.unexplained(columns) / self.tuned.noise

    @property
    def convincing(self) -> float:
        """So much error must a column remove to be beyond chance, and worth another pass over the rows."""
        return max(25, 0.05 * len(self.lab.times))

    def _by_sensor(self, on_bins: Array) -> Array:
        """Gains on the bins, as (sensors, lags) gains on the averages."""
        table = np.zeros((self.n_sensors, self.n_lags))
        table[self.groups.sensors, self.groups.lags] = self.basis.on_features(np.append(0, on_bins)[None])[0, 1:]
        return table

    @cached_property
    def gains(self) -> Array:
        return self._by_sensor(self.tuned.gains[1:])

    @property
    def filters(self) -> Array:
        """Each sensor's bins, weighed by how much they may matter."""
        variances, sensors = self.tuned.scales[1:] ** 2, self.groups.sensors
        return self._by_sensor(variances / np.bincount(sensors, variances)[sensors])

    @cached_property
    def relevance(self) -> Array:
        return np.einsum("iks,sk->is", self.averages, self.gains).std(axis=0)

    def variance_on(self, averages: Array) -> float:
        return float(np.einsum("iks,sk->i", averages, self.gains).var()) + TIE

    def unknown(self, averages: Array) -> Array:
        """For each lag, the variance of the error from taking the average up to it for all longer ones."""
        some = thinned(averages, GLIMPSE_ROWS)
        beyond = [np.einsum("iks,sk->i", some[:, k:] - some[:, k, None], self.gains[:, k:]) for k in range(self.n_lags)]
        return np.mean(np.square(beyond), axis=1)


def _screen_taps(lab: Lab, averages: Array, timing: Timing, seed: int) -> Indices:
    """If there are too many sensors to give each one every lag, a model on a few lags picks those that get all."""
    n_lags, n_sensors = averages.shape[1:]
    fewest = 1 + timing.has_batches  # the current reading, and a batch's total
    counts = np.full(n_sensors, np.clip(_MOST_TAPS // n_sensors, fewest, n_lags))
    if counts[0] < n_lags:
        relevance = SensorPilot(lab, averages, timing, seed, choose_taps(n_lags, counts), rounds=2).relevance
        counts = np.maximum(counts // 2, fewest)
        counts[np.argsort(-relevance, kind="stable")[: _MOST_TAPS // 2 // n_lags]] = n_lags
    return choose_taps(n_lags, counts)
