"""The kernels to search among, each as a vector of parameters, and the way from such a vector to the user's terms.

In units of the noise, a kernel on the sample is the sum of three terms:

    smooth   Σ_r amplitude_r·exp(-ratio_r·Σ_k weight_k·(x_k - z_k)²), on the inputs, some of them squashed at a knee
    rough    Σ_r amplitude_r·exp(-ratio_r·Σ_k weight_k·|x_k - z_k|), on the inputs' ranks
    linear   amplitude·Σ_k x_k·z_k

Each parameter is the natural logarithm of a factor on one of those numbers, so the vector 0 is the start and -∞ drops a
term. The prior is normal. An input's log weight is the sum of a part that all inputs share and a part of its own, so
that inputs about which the rows say little keep a usual weight. What the user has fixed gets a very narrow prior.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._ext.evidence import ABSOLUTES, BENDS, MISMATCHES, PRODUCTS, SQUARES
from elmfast._numbers import ROUNDING
from elmfast._stages.inputs import SQUASHING_ROWS, InputMap
from elmfast._tuning.kernel_choice import ROUGH_RATIOS, KernelChoice, KernelRequest, given_inputs, is_word, ranks_of
from elmfast._tuning.likelihood import Covariance, snapped
from elmfast._tuning.squashing import Squashing
from elmfast._types import Array, Indices

MOST_WEIGHTS = 200  # more inputs than this, or than there are rows, share one weight
ROWS_PER_WEIGHT = 10  # with fewer, the weights are held closer together
# The search starts smooth. These are at a unit total variance.
_START_GAMMA, _START_AMPLITUDE = 0.1, 10.0
_ROUGH_GAMMA, _ROUGH_AMPLITUDE = 0.5, 3.0
_RANK_DEVIATION = 1 / np.sqrt(12)
# The prior's variances: of an amplitude, of the part that weights share, and of an input's or a component's own part.
_OF_AMPLITUDE, _OF_SCALE, _OF_INPUT, _OF_COMPONENT = 16.0, 4.0, 2.25, 0.25
_FIXED = 1e-4


class SampledInputs:
    """The rows of a search as (columns, rows), through as much of the input map as the user has given."""

    def __init__(self, diagnosis: Diagnosis, request: KernelRequest, X: Array) -> None:
        self.diagnosis, self.request, self.X = diagnosis, request, X
        self.given = given = given_inputs(diagnosis, request)
        self.learns_weights = is_word(request.variable_weights, "learned") and not given.n_directions
        # The weights come after a squashing, so they stay in the metric. But directions are taken of weighed inputs.
        unweighed = given if given.n_directions else replace(given, variable_weights=None)
        self.columns, is_input = snapped(unweighed.smooth(X).T), given.origins >= 0
        self.scaled = self.columns if given.transform is None else snapped(diagnosis.scale(X).T)
        self.is_code = is_input & given.is_code[given.origins]
        self.metric = np.where(is_input, given.weights[given.origins] ** 2, 1)
        # A flag counts as if it were set in half of the rows. A rare one would cut its few rows off from all others,
        # and it may not even move in the sample.
        low, high = self.columns.min(axis=1, keepdims=True), self.columns.max(axis=1, keepdims=True)
        is_flag = is_input & ((self.columns == low) | (self.columns == high)).all(axis=1)
        ranges = snapped((diagnosis.summary.high - diagnosis.summary.low) * diagnosis.scale.factor)[given.origins]
        self.variances = np.where(self.is_code, 1, np.where(is_flag, np.square(ranges / 2), self.columns.var(axis=1)))


class KernelSpace:
    """The kernels on some of the inputs. With `axes` and a `metric`, the smooth term sees the numbers along those axes.

    The parameters are in the order of `Patches.evaluate`. `weights`, `knees` and so on hold their places.
    """

    def __init__(
        self, seen: SampledInputs, inputs: Indices, axes: Array | None = None, metric: Array | None = None
    ) -> None:
        self.seen, self.inputs, self.axes, request, is_code = (
            seen,
            inputs,
            axes,
            seen.request,
            seen.given.is_code[inputs],
        )
        are_few = axes is None and len(inputs) < min(len(seen.X), MOST_WEIGHTS + 1)
        self.is_tied = axes is None and not (are_few and seen.learns_weights)
        own = slice(None) if seen.given.n_directions else inputs
        self.columns, self.is_code, self.metric, variances = (
            each[own] for each in (seen.columns, seen.is_code, seen.metric, seen.variances)
        )
        squashes = are_few and is_word(request.transform, "learned", "squashed")
        self.squashing = Squashing.propose(self.columns, ~is_code) if squashes else Squashing.none()
        if squashes:
            variances[self.squashing.columns] = 1
        if axes is not None and metric is not None:
            self.columns = np.concatenate([axes.T @ self.columns[~is_code], self.columns[is_code]])
            self.is_code = np.arange(len(self.columns)) >= len(metric)
            self.metric = np.append(metric, np.ones(is_code.sum()))
            variances = np.where(self.is_code, 1, self.columns.var(axis=1))
        elif not self.is_tied and request.gammas is None:
            self.metric = 1 / variances

        self.ranks = seen.X.T[inputs if are_few and not is_word(request.rough, "none") else inputs[:0]]
        self.ranking = ranks_of(seen.diagnosis, inputs[~is_code]) if len(self.ranks) and not is_code.all() else None
        if self.ranking:
            self.ranks[~is_code] = snapped(self.ranking(seen.X).T)
        self.lines = seen.scaled[inputs[~is_code & (request.linear_weight != 0)]]

        shares = 1 / request.ratios if request.shares is None else request.shares / request.shares.sum()
        gamma = _START_GAMMA / (self.metric @ variances) if request.gammas is None else request.gammas.min()
        starts = (
            np.full((1 if self.is_tied else len(self.metric)) + len(self.squashing.columns), gamma),
            _START_AMPLITUDE * np.maximum(shares, ROUNDING),
            np.where(is_code, 1, 1 / _RANK_DEVIATION)[: len(self.ranks)] * _ROUGH_GAMMA / len(inputs),
            (_ROUGH_AMPLITUDE / ROUGH_RATIOS)[: len(ROUGH_RATIOS) * len(self.ranks)],
            [len(seen.X) / (np.vdot(self.lines, self.lines) or 1)][: len(self.lines)],
        )
        self.start = np.concatenate(starts)
        places = np.split(np.arange(len(self.start)), np.cumsum(list(map(len, starts[:-1]))))
        front, self.shares, self.rough_weights, self.rough_shares, self.linear = places
        self.knees = 1 + np.arange(len(self.squashing.columns)) + self.squashing.columns * (not self.is_tied)
        self.weights, self.amplitudes = np.delete(front, self.knees), np.r_[self.shares, self.rough_shares, self.linear]
        self.start[self.knees] = self.squashing.knees

    @cached_property
    def prior(self) -> Array:
        """Its precision."""
        request, covariance = self.seen.request, np.eye(len(self.start)) * _OF_AMPLITUDE
        n_weights = max(len(self.weights), len(self.rough_weights), len(self.knees))
        room = min(1, len(self.seen.X) / (ROWS_PER_WEIGHT * n_weights))

        def tie(places: Indices, shared: float, own: float) -> None:
            covariance[np.ix_(places, places)] = shared + own * np.eye(len(places))

        tie(self.knees, 0, room * _OF_INPUT)
        tie(self.rough_weights, _OF_SCALE, room * (1 + _OF_INPUT / 4))
        tie(self.weights, _OF_SCALE, room * (_OF_INPUT if self.axes is None else _OF_COMPONENT))
        if len(rough := self.rough_weights) and not self.is_tied:
            # A rough weight multiplies |x - z|, and so leans on the square root of the smooth one.
            covariance[rough, self.weights] = covariance[self.weights, rough] = room * _OF_INPUT / 2
        if self.is_tied and request.gammas is not None:
            tie(self.weights, 0, _FIXED)
        if request.shares is not None:
            tie(self.shares, _OF_AMPLITUDE, _FIXED)
        return np.linalg.inv(covariance)

    def values(self, parameters: Array) -> Array:
        return self.start * np.exp(parameters)

    def stiffer(self, parameters: Array, factor: float) -> Array:
        """The same kernel under a noise that is this many times as large."""
        return parameters - np.log(factor) * np.isin(np.arange(len(parameters)), self.amplitudes)

    def covariance(self, parameters: Array) -> Covariance:
        values = self.values(parameters)
        gaps = np.where(self.is_code, MISMATCHES, SQUARES).tolist()
        smooth = list(zip(gaps, (self.metric * values[self.weights]).tolist(), self.columns, strict=True))
        if len(self.knees):
            squashed, bends, _ = self.squashing.apply(self.columns, values[self.knees])
            for k, column in reversed(list(enumerate(self.squashing.columns))):
                gap, weight, _ = smooth[column]
                smooth[column : column + 1] = (gap, weight, squashed[k]), (BENDS, weight, bends[k])
        terms = [(smooth, self.seen.request.ratios, values[self.shares], self.is_tied)]
        if values[self.rough_shares].any():
            gaps = np.where(self.seen.given.is_code[self.inputs], MISMATCHES, ABSOLUTES).tolist()
            rough = list(zip(gaps, values[self.rough_weights].tolist(), self.ranks, strict=True))
            terms.append((rough, ROUGH_RATIOS, values[self.rough_shares], False))
        if slope := values[self.linear].sum():
            terms.append(([(PRODUCTS, slope, column) for column in self.lines], values[:0], values[:0], True))
        return Covariance(terms, values[self.amplitudes].sum() + slope * len(self.lines))

    def _input_map(self, values: Array) -> tuple[InputMap, float]:
        """With it, the widest gamma."""
        given, gammas, metric = self.seen.given, self.seen.request.gammas, self.metric * values[self.weights]
        weights, transform, n_inputs = given.variable_weights, given.transform, len(given.is_code)
        widest = values[0] if self.is_tied else metric.mean() if gammas is None else gammas.min()
        if not self.is_tied:
            learned, weights = np.sqrt(metric / widest), np.zeros(n_inputs)
            if self.axes is None:
                weights[self.inputs] = learned
            else:
                is_code, n_directions = given.is_code[self.inputs], self.axes.shape[1]
                weights[self.inputs[~is_code]], weights[self.inputs[is_code]] = 1, learned[n_directions:]
                transform = np.zeros((SQUASHING_ROWS + n_directions, n_inputs))
                transform[SQUASHING_ROWS:, self.inputs[~is_code]] = (self.axes * learned[:n_directions]).T
        if len(self.knees):
            transform = np.zeros((SQUASHING_ROWS, n_inputs))
            *_, entries = self.squashing.apply(self.columns, values[self.knees])
            transform[:, self.inputs[self.squashing.columns]] = entries
        return replace(given, variable_weights=weights, transform=transform), widest

    def choice(self, parameters: Array, row_weight: float) -> KernelChoice:
        """The likelihood counts each distinct row once, so the ridge grows with the usual row's weight."""
        request, values = self.seen.request, self.values(parameters)
        (inputs, widest), shares, rough_shares = self._input_map(values), values[self.shares], values[self.rough_shares]
        unit = (
            1 / (shares.sum() + rough_shares.sum()) if request.shares is None else request.shares.sum() / shares.sum()
        )
        if request.linear_weight is None:
            inputs = replace(inputs, linear_weight=float(values[self.linear].sum() * unit))
        rough = None if isinstance(request.rough, str) else request.rough
        if rough is None and rough_shares.any():
            rough = np.append(np.zeros(len(inputs.is_code)), rough_shares * unit)
            rough[self.inputs] = values[self.rough_weights]
        return KernelChoice(
            inputs,
            widest * request.ratios if request.gammas is None else request.gammas,
            shares * unit if request.shares is None else request.shares,
            float(row_weight * unit) if request.alpha is None else request.alpha,
        ).with_rough(self.seen.diagnosis, rough, self.ranking)
