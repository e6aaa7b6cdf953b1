"""Groups of features with the prior of their gains, from which each member's design is put together."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from elmfast._ext.linalg import matmul
from elmfast._sensor.features import N_BIASES, Features
from elmfast._sensor.lags import Timing
from elmfast._sensor.relevance import MemberDesign
from elmfast._types import Array, Indices

_OF_GROUP = 3.0  # all of these are deviations of a log variance
_WITHIN_GROUP = 1.5  # within a group: of a sensor, of a lag, and of one lag of one sensor
_NEIGHBOURING_LAGS = 2.0


class Group(NamedTuple):
    columns: Indices  # among the features
    typical: Array | float
    prior: Array
    mixing: Array | None = None  # the gains belong to features[:, columns] @ mixing


def _related(sensors: Indices, lags: Indices, of_lag: float = _WITHIN_GROUP, of_both: float = _WITHIN_GROUP) -> Array:
    near = np.exp(-np.square(np.arange(lags.max() + 1) / _NEIGHBOURING_LAGS) / 2)[np.abs(lags - lags[:, None])]
    return (sensors == sensors[:, None]) * (_WITHIN_GROUP**2 + of_both**2 * near) + of_lag**2 * near


class Groups:
    """For features in the order of the compiled `FeatureMap`."""

    def __init__(self, features: Features, timing: Timing, n_sensors: int) -> None:
        self.features = features
        self.lags, self.sensors = np.divmod(features.taps, n_sensors)
        self.rows = timing.lags[self.lags] / timing.step + 1  # that each tap averages
        self.is_total = timing.has_batches & (self.lags + 1 == len(timing.lags))
        # A batch's total is as likely to matter as all of its sensor's other lags together.
        self.favour = np.log(len(timing.lags)) * self.is_total
        self.taps = 1 + np.arange(len(self.lags))
        sizes = [size for bank in features.banks for size in (N_BIASES * len(bank.sensors), 2 * len(bank.centers))]
        edges = np.cumsum([1 + len(self.taps) + 2 * len(features.periods), *sizes])
        columns = list(map(np.arange, edges[:-1], edges[1:]))
        # For each bank: the columns of its sigmoids, and those of its wide and then its narrow Gaussians.
        self.nodes = list(zip(columns[::2], columns[1::2], strict=True))

    def averages(self, learned: bool = True) -> Group:
        """Alike in their gains, they favour effects that fade smoothly with the lag."""
        return Group(self.taps, self.favour, _related(self.sensors, self.lags) * learned)

    def bins(self) -> Group:
        """The differences of neighbouring averages, among which a dead time stands out."""
        before = np.where((self.lags > 0) & ~self.is_total, np.roll(self.rows, 1), 0)
        mixing = (np.diag(self.rows) - np.diag(before[1:], 1)) / (self.rows - before)
        typical = np.where(self.is_total, self.favour, -0.2 * self.lags)
        return Group(self.taps, typical, _related(self.sensors, self.lags), mixing)

    def current(self) -> Group:
        now = self.taps[self.lags == 0]
        return Group(now, 0.0, np.eye(len(now)))

    def cycles(self) -> list[Group]:
        pairs = 1 + len(self.taps) + np.arange(2 * len(self.features.periods)).reshape(-1, 2)
        return [Group(pair, 0.0, np.full((2, 2), _OF_GROUP**2)) for pair in pairs]

    def sigmoids(self, number: int) -> Group:
        columns = self.nodes[number][0]
        biases, units = np.divmod(np.arange(len(columns)), len(columns) // N_BIASES)
        return Group(columns, 0.0, _related(units, biases, of_lag=0, of_both=1))

    def gaussians(self, number: int) -> list[Group]:
        """Mixed so that equal gains give the Gaussian process of that kernel, as in Nyström's method."""
        bank, scales = self.features.banks[number], np.split(self.nodes[number][1], 2)
        distances = np.square(bank.centers - bank.centers[:, None]) @ bank.metric
        groups = []
        for columns, sharpness in zip(scales, (1, 4), strict=True):
            values, vectors = np.linalg.eigh(np.exp(-sharpness * distances))
            mixing = vectors / np.sqrt(values + 1e-4) @ vectors.T
            groups.append(Group(columns, np.log(len(bank.sensors)) - 2, np.full(mixing.shape, _OF_GROUP**2), mixing))
        return groups


class MemberBasis:
    """A member's own columns: 1, and its groups, centred."""

    def __init__(self, features: Array, groups: list[Group]) -> None:
        self.groups, self.n_features = groups, features.shape[1]
        self.means = [features.mean(axis=0)[group.columns] for group in groups]
        typical = np.concatenate([np.full(len(group.columns), group.typical) for group in groups])
        prior = block_diag(*(group.prior for group in groups)) + _OF_GROUP**2
        self.design = MemberDesign(self.columns_for(features), typical, prior)

    def columns_for(self, features: Array) -> Array:
        columns = [features[:, :1]]
        for group, mean in zip(self.groups, self.means, strict=True):
            part = features.take(group.columns, axis=1) - mean
            columns.append(part if group.mixing is None else matmul(part, group.mixing))
        return np.hstack(columns)

    def on_features(self, gains: Array) -> Array:
        """Rows of gains on the member's columns, as gains on the features."""
        found, start = np.zeros((len(gains), self.n_features)), 1
        found[:, 0] = gains[:, 0]
        for group, mean in zip(self.groups, self.means, strict=True):
            part = gains[:, start : (start := start + len(group.columns))]
            found[:, group.columns] = part = part if group.mixing is None else part @ group.mixing.T
            found[:, 0] -= part @ mean
        return found
