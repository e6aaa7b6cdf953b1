"""How far a row is from the training rows, and how large an error to expect there."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from elmfast._data.blocks import Block, united
from elmfast._data.embedding import with_fixed_points
from elmfast._data.summary import FAR, NEAR, Summary
from elmfast._ext.layers import Layer, distance_layer
from elmfast._invariants import require
from elmfast._numbers import LOOSE_TIE, TIE, TINY, TRACE
from elmfast._records import Record, Sizes
from elmfast._robust.regions import Regions, find_regions, independent_share
from elmfast._solvers.base import Folds
from elmfast._stages.codes import scale_beside_codes
from elmfast._stages.core import Bound, Dense, Stage, chain
from elmfast._types import Array, Indices
from elmfast._uncertainty.levels import GridInput

_THINNEST_DIRECTION = 0.01  # a variance: sensors that track each other may part by a tenth of a deviation
_GROWTHS = 0.02 * 2.0 ** np.arange(8)
_MOST_SCORES = 500
_FEWEST_IN_A_REGION = 20


def landmark_count(n_inputs: int) -> int:
    return min(max((1 << 14) // n_inputs, 32), 512)


class Domain(Record):
    """The inputs' ranges, and some training rows. Distances are whitened, so a broken correlation is far too."""

    summary: Summary
    landmarks: Annotated[Array, "landmarks inputs"]  # raw rows
    levels: Annotated[Indices, "inputs", "[0, 16e6)"] | None = None  # as in `Rows`, if any input holds codes

    def check(self, sizes: Sizes) -> None:
        require(len(self.summary.mean) == sizes["inputs"], "Domain.summary is of other inputs")

    @cached_property
    def _whiten(self) -> Callable[[Array], Array]:
        count, n_inputs = self.landmarks.shape
        levels = np.zeros(n_inputs, np.intp) if self.levels is None else self.levels
        stage: Stage = scale_beside_codes(self.summary, levels)
        if count >= 4 * n_inputs:
            scaled, turn = stage(self.landmarks)[:, levels == 0], np.eye(n_inputs)
            values, vectors = np.linalg.eigh(scaled.T @ scaled / count)
            turn[np.ix_(levels == 0, levels == 0)] = vectors / np.sqrt(np.abs(values) + _THINNEST_DIRECTION)
            stage = chain(stage, Dense(turn, np.zeros(n_inputs)))
        return with_fixed_points(levels, stage)

    @cached_property
    def _layer(self) -> Layer:
        return distance_layer(self._whiten(self.landmarks))

    def squared_distances(self, X: Array) -> Array:
        """To the nearest landmark."""
        return np.maximum(-self._layer.largest(self._whiten(X)), 0)

    def held_out_distances(self, X: Array, allowed: Array | bool = True) -> Array:
        """The same for training rows: to the nearest of the allowed landmarks that is not the row itself."""
        distances = -self._layer.columns(self._whiten(X))
        np.putmask(distances, ~((distances > TIE) & allowed), np.inf)
        return distances.min(axis=1)

    @cached_property
    def reach(self) -> float:
        """The squared distance within which nearly every row like the training rows has a landmark."""
        # Rows that stand close together in the table may be near copies, which a new row will not have.
        positions = np.arange(len(self.landmarks))
        apart = np.abs(positions[:, None] - positions) > len(positions) // 64
        distances = np.sort(self.held_out_distances(self.landmarks, apart))
        typical = distances[np.isfinite(distances)]
        return max(0.25, 2 * typical[int(0.99 * (len(typical) - 1))] if len(typical) else 0)

    @cached_property
    def bound(self) -> Bound:
        """It goes before a tuned model, so that no single cell can make a prediction explode."""
        summary = self.summary
        return Bound(*summary.widened(FAR), FAR * (summary.high - summary.low), summary.mean)

    def contains(self, X: Array) -> Array:
        (low, high), margin = self.summary.widened(NEAR), LOOSE_TIE * np.abs(self.summary.mean) * ~self.summary.varies
        in_range = ((low - margin <= X) & (high + margin >= X)).all(axis=1)
        return in_range & (self.squared_distances(X) <= self.reach)


def _halves(scores: Array, dependent: bool) -> Array:
    """The sizes of the lower and the upper half of signed scores.

    Both are drawn towards the sizes of all the scores, unless many independent rows show that errors lean to one side.
    """
    n = len(scores)
    n_independent = n * (independent_share(np.sign(scores[:, 0])) if dependent else 1)
    lopsidedness = n_independent / (n_independent + 100)
    count = min(-(-n // 2), _MOST_SCORES)
    shares, ordered, sizes = np.arange(1, count + 1) / count, np.sort(scores, axis=0), np.sort(np.abs(scores), axis=0)
    outwards = np.ceil((1 + shares) / 2 * n - TIE).astype(np.intp) - 1
    sides = np.stack([-ordered[::-1][outwards], ordered[outwards]])
    return np.maximum(
        lopsidedness * sides + (1 - lopsidedness) * sizes[np.ceil(shares * n - TIE).astype(np.intp) - 1], 0
    )


def _noise_levels(noise: tuple[Regions, ...], X: Array, predictions: Array) -> Array:
    if not noise:
        return np.ones_like(predictions)
    return np.column_stack([regions(np.column_stack([X, y])) for regions, y in zip(noise, predictions.T, strict=True)])


class Calibration(Record):
    """Conformal scores: held-out residuals, each over the size to expect at its row.

    That size is the noise of the row's region, and grows with the distance from the training rows. The scores' lower
    and upper quantiles then bound a new row's residual (Lei and others, 2018, "locally weighted" conformal intervals).
    """

    scores: Annotated[Array, "2 scores outputs"]  # the sizes below and above the prediction, ascending
    n_residuals: Annotated[int, "(0, inf)"]  # on each side
    typical_distance: Annotated[float, "(0, inf)"]  # squared
    growth: Annotated[float, "[0, inf)"]
    target_deviation: Annotated[Array, "outputs"]
    noise: tuple[Regions, ...] = ()  # one for each target, of [x, prediction]; or none, if the noise is even
    never_negative: Annotated[Array, "outputs", np.bool_] | None = None
    settings: tuple[GridInput, ...] = ()

    def check(self, sizes: Sizes) -> None:
        require(len(self.noise) in (0, sizes["outputs"]), "Calibration.noise is of other targets")

    def bounds(self, domain: Domain, X: Array, predictions: Array, coverage: float) -> Array:
        """(rows, lower and upper, targets)"""
        normal, count = ndtri((1 + coverage) / 2), self.scores.shape[1]
        level = coverage * (self.n_residuals + 1) / self.n_residuals
        scores = self.scores[:, min(int(np.ceil(level * count)), count) - 1]
        if level > 1:  # beyond the largest score, extend the tail as a normal one
            scores = scores * max(1, normal / ndtri(1 - 0.5 / (self.n_residuals + 1)))
        distances = domain.squared_distances(X)
        spread = np.sqrt(1 + self.growth * np.maximum(distances / self.typical_distance - 1, 0))
        expected = spread[:, None] * _noise_levels(self.noise, X, predictions)
        # Outside the domain the residuals say nothing, and the error to expect grows to the target's own spread.
        ignorance = np.clip(np.sqrt(distances / max(domain.reach, 4 * self.typical_distance)) - 1, 0, 1)
        unseen = sum((each.variance(X) for each in self.settings), np.outer(ignorance, self.target_deviation) ** 2)
        widths = np.hypot(expected[:, None] * scores, normal * np.sqrt(unseen)[:, None])
        both = predictions[:, None] + widths * [[-1], [1]]
        if self.never_negative is not None:
            # A prediction just below 0 stays inside its interval.
            least = np.stack([predictions.clip(-self.target_deviation / 20, 0), np.zeros_like(predictions)], axis=1)
            np.maximum(both, least, out=both, where=self.never_negative)
        return both

    def for_the_future(self) -> "Calibration":
        """A region that was quiet in the past drifts like any other, so it gets no narrower interval than the usual."""
        return replace(self, noise=tuple(replace(each, values=np.maximum(each.values, 1)) for each in self.noise))

    def followed(self, X: Array, Y: Array, residuals: Array) -> "Calibration":
        """With the scores of a stream's recent rows. How they vary from row to row stays as `fit` found it."""
        scores = _halves(residuals / _noise_levels(self.noise, X, Y - residuals), dependent=True)
        never_negative = None if self.never_negative is None else self.never_negative & (Y.min(axis=0) >= 0)
        return replace(self, scores=scores, n_residuals=-(-len(X) // 2), never_negative=never_negative)


def _mean_size(sizes: Array) -> float:
    return np.minimum(sizes, np.sort(sizes)[int(0.97 * (len(sizes) - 1))]).mean()


def _noise_regions(X: Array, predictions: Array, sizes: Array, dependent: bool) -> Regions:
    """In units of the mean size. Rounding hides that a flat model's prediction falls as the left-out value rises."""
    step, middle = np.median(sizes) / 2 or 1.0, np.median(predictions)
    features = np.column_stack([X, middle + step * np.round((predictions - middle) / step)])
    regions = find_regions(features, sizes, _mean_size, _FEWEST_IN_A_REGION, dependent)
    return replace(regions, values=np.maximum(regions.values / (_mean_size(sizes) or 1), TRACE))


def spread_costs(sizes: Array, spreads: Array) -> Array:
    """For each column of spreads, a row's negative log likelihood if Laplace errors of these sizes grow with it."""
    return np.log(sizes.T @ (1 / spreads) + TINY).mean(axis=0) + np.log(spreads).mean(axis=0)


def calibration_of(
    block: Block, residuals: Array, squared_distances: Array, dependent: bool, settings: tuple[GridInput, ...]
) -> Calibration:
    """From the block's held-out residuals, and its rows' distances from the rows that predicted them.

    `dependent` says that neighbouring rows may err alike.
    """
    sizes, known = np.abs(residuals), np.isfinite(squared_distances)
    typical = max(float(np.median(squared_distances[known])), 1e-4) if known.any() else 1.0
    excess = np.maximum(np.where(known, squared_distances, 0) / typical - 1, 0)
    spreads = np.sqrt(1 + np.outer(excess, _GROWTHS))
    best = int(np.argmin(spread_costs(sizes, spreads)))
    scores, X, predictions = residuals / spreads[:, best, None], block.X, block.Y - residuals
    noise = tuple(
        _noise_regions(X, y, np.abs(each), dependent) for y, each in zip(predictions.T, scores.T, strict=True)
    )
    noise = noise if any(len(regions.values) > 1 for regions in noise) else ()
    halves, count = _halves(scores / _noise_levels(noise, X, predictions), dependent), -(-len(X) // 2)
    deviation, never_negative = block.Y.std(axis=0), block.Y.min(axis=0) >= 0
    return Calibration(halves, count, typical, float(_GROWTHS[best]), deviation, noise, never_negative, settings)


def fold_distances(domain: Domain, landmark_rows: Array, X: Array, rows: Array, folds: Folds) -> Array:
    """Held-out distances of the training rows X, which stand at `rows`."""
    if not folds:
        distances = domain.squared_distances(X)
        if len(landmarks := np.flatnonzero(distances <= TIE)):
            distances[landmarks] = domain.held_out_distances(X[landmarks])
        return distances
    distances = np.full(len(X), np.inf)
    for train, test in folds:
        tested = np.isin(rows, test)
        # Folds may be thinned, so a landmark takes the side of the nearest row that is in them.
        both = united(train, test)
        allowed = np.isin(both.take(np.searchsorted(both, landmark_rows), mode="clip"), train)
        distances[tested] = domain.held_out_distances(X[tested], allowed)
    return distances
