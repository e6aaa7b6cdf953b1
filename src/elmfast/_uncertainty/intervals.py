"""How far a row is from the training rows, and how large an error to expect there."""

from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from elmfast._data.summary import Summary
from elmfast._ext.layers import Layer, distance_layer
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._solvers.base import Folds
from elmfast._stages.core import Dense, Stage, chain
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array

_RANGE_MARGIN = 0.25  # of an input's training range
_THINNEST_DIRECTION = 0.01  # a variance: sensors that track each other may part by a tenth of a deviation
_GROWTHS = 0.02 * 2.0 ** np.arange(8)
_MOST_SCORES = 1000


def landmark_count(n_inputs: int) -> int:
    return min(max((1 << 14) // n_inputs, 32), 512)


class Domain(Record):
    """The inputs' ranges, and some training rows. Distances are whitened, so a broken correlation is far too."""

    summary: Summary
    landmarks: Annotated[Array, "landmarks inputs"]  # raw rows

    def check(self, sizes: Sizes) -> None:
        require(len(self.summary.mean) == sizes["inputs"], "Domain.summary is of other inputs")
        require(0 < self.summary.weight < np.inf, "Domain.summary is of no rows")

    @cached_property
    def _whiten(self) -> Stage:
        scale = standard_scale(self.summary)
        count, n_inputs = self.landmarks.shape
        if count < 4 * n_inputs:
            return scale
        scaled = scale(self.landmarks)
        values, vectors = np.linalg.eigh(scaled.T @ scaled / count)
        return chain(scale, Dense(vectors / np.sqrt(np.abs(values) + _THINNEST_DIRECTION), np.zeros(n_inputs)))

    @cached_property
    def _layer(self) -> Layer:
        return distance_layer(self._whiten(self.landmarks))

    def squared_distances(self, X: Array) -> Array:
        """To the nearest landmark."""
        return np.maximum(-self._layer.largest(self._whiten(X)), 0)

    def held_out_distances(self, X: Array, allowed: Array | bool = True) -> Array:
        """The same for training rows: to the nearest of the allowed landmarks that is not the row itself."""
        distances = -self._layer.columns(self._whiten(X))
        return distances.min(axis=1, where=(distances > 1e-9) & allowed, initial=np.inf)

    @cached_property
    def reach(self) -> float:
        """The squared distance within which nearly every row like the training rows has a landmark."""
        # Rows that stand close together in the table may be near copies, which a new row will not have.
        positions = np.arange(len(self.landmarks))
        apart = np.abs(positions[:, None] - positions) > len(positions) // 64
        distances = np.sort(self.held_out_distances(self.landmarks, apart))
        typical = distances[np.isfinite(distances)]
        return max(0.25, 2 * typical[int(0.99 * (len(typical) - 1))] if len(typical) else 0)

    def contains(self, X: Array) -> Array:
        low, high = self.summary.low, self.summary.high
        margin = _RANGE_MARGIN * (high - low) + 1e-6 * np.abs(self.summary.mean) * ~self.summary.varies
        in_range = ((low - margin <= X) & (high + margin >= X)).all(axis=1)
        return in_range & (self.squared_distances(X) <= self.reach)


class Calibration(Record):
    """Conformal scores |residual|/spread, where the spread grows with the distance from the training rows."""

    scores: Annotated[Array, "scores outputs"]  # ascending
    n_residuals: int
    typical_distance: float  # squared
    growth: float
    target_deviation: Annotated[Array, "outputs"]

    def check(self, sizes: Sizes) -> None:
        require(self.n_residuals > 0 and self.typical_distance > 0 and 0 <= self.growth < np.inf, "unsound Calibration")

    def spread(self, squared_distances: Array) -> Array:
        return np.sqrt(1 + self.growth * np.maximum(squared_distances / self.typical_distance - 1, 0))

    def half_widths(self, domain: Domain, X: Array, coverage: float) -> Array:
        """(rows, targets)"""
        normal = ndtri((1 + coverage) / 2)
        level = coverage * (self.n_residuals + 1) / self.n_residuals
        score = self.scores[min(int(np.ceil(level * len(self.scores))), len(self.scores)) - 1]
        if level > 1:  # beyond the largest score, extend the tail as a normal one
            score = score * normal / ndtri(1 - 0.5 / (self.n_residuals + 1))
        distances = domain.squared_distances(X)
        # Outside the domain the residuals say nothing, and the doubt grows to the target's own spread.
        ignorance = np.clip(np.sqrt(distances / max(domain.reach, 4 * self.typical_distance)) - 1, 0, 1)
        return np.hypot(np.outer(self.spread(distances), score), np.outer(ignorance, normal * self.target_deviation))


def calibration_of(residuals: Array, squared_distances: Array, target_deviation: Array) -> Calibration:
    """From out-of-sample residuals, and their rows' distances from the rows that predicted them."""
    sizes, known = np.abs(residuals), np.isfinite(squared_distances)
    typical = max(float(np.median(squared_distances[known])), 1e-4) if known.any() else 1.0
    excess = np.maximum(np.where(known, squared_distances, 0) / typical - 1, 0)
    spreads = np.sqrt(1 + np.outer(excess, _GROWTHS))
    # The growth that is likeliest for Laplace errors.
    costs = np.log(sizes.T @ (1 / spreads) + 1e-300).mean(axis=0) + np.log(spreads).mean(axis=0)
    best = int(np.argmin(costs))
    scores = np.sort(sizes / spreads[:, best, None], axis=0)
    count = min(len(scores), _MOST_SCORES)
    kept = -(-np.arange(1, count + 1) * len(scores) // count) - 1
    return Calibration(scores[kept], len(scores), typical, float(_GROWTHS[best]), target_deviation)


def fold_distances(domain: Domain, landmark_rows: Array, X: Array, rows: Array, folds: Folds | None) -> Array:
    """Held-out distances of the training rows X, which stand at `rows`."""
    if folds is None:
        return domain.held_out_distances(X)
    distances = np.full(len(X), np.inf)
    for train, test in folds:
        tested = np.isin(rows, test)
        # Folds may be thinned, so a landmark takes the side of the nearest row that is in them.
        following = np.searchsorted(np.union1d(train, test), landmark_rows).clip(max=len(train) + len(test) - 1)
        allowed = np.isin(np.union1d(train, test)[following], train)
        distances[tested] = domain.held_out_distances(X[tested], allowed)
    return distances
