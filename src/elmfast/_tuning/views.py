"""The ways in which a kernel may see the inputs, each as a space of kernels, and the way back to the user's terms."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis, usual_weight
from elmfast._ext.evidence import ABSOLUTES, MISMATCHES, PRODUCTS, SQUARES
from elmfast._stages.inputs import InputMap
from elmfast._tuning.kernel_choice import ROUGH_RATIOS, KernelChoice, KernelRequest, is_word, ranks_of
from elmfast._tuning.kernel_space import Freedom, KernelSpace
from elmfast._tuning.likelihood import Covariance, Part, snapped
from elmfast._tuning.squashing import Squashing
from elmfast._tuning.whitening import principal_axes, whitening_metrics
from elmfast._types import Array, Indices

MOST_WEIGHTS = 200  # more inputs than this, or than there are rows, share one weight
# The search starts smooth. These are at a unit total variance, and in units of the noise.
_START_GAMMA, _START_AMPLITUDE = 0.1, 10.0
_ROUGH_GAMMA, _ROUGH_AMPLITUDE = 0.5, 3.0
_RANK_DEVIATION = 12**-0.5
_COMPONENT_DOUBT = 0.5


class View(NamedTuple):
    space: KernelSpace
    inputs: Indices  # those that it sees
    axes: Array | None = None  # (numbers among them, components), if the smooth term sees those, and then the codes


class Views:
    """Of the rows X, under a request."""

    def __init__(self, diagnosis: Diagnosis, request: KernelRequest, given: InputMap, X: Array, live: Indices) -> None:
        self.diagnosis, self.request, self.given, self.X, self.live = diagnosis, request, given, X, live
        self.is_code = given.is_code
        # Without `standardize` the inputs have any size. A power of two near it is the same after rounding.
        self.units = np.exp2(
            np.round(np.log2(np.maximum(diagnosis.summary.deviation * diagnosis.scale.factor, 1e-200)))
        )
        self.scaled = np.ascontiguousarray(snapped(diagnosis.scale(X), self.units).T)
        self.learns_weights = is_word(request.variable_weights, "learned") and not given.n_directions

    @cached_property
    def columns(self) -> Array:
        """(inputs, rows), through the given transform, but not yet weighed."""
        columns = np.where(self.is_code[:, None], self.X.T, self.scaled) if self.is_code.any() else self.scaled
        if self.given.transform is not None:
            unweighted = replace(self.given, variable_weights=None, transform=self.given.transform[:4])
            columns = unweighted.smooth(self.X).T
        return np.ascontiguousarray(columns)

    def _variances(self, inputs: Indices) -> Array:
        """A flag counts as if it were set in half of the rows. A rare one would cut its few rows off from all others,
        and it may not even move among these."""
        columns, summary = self.columns[inputs], self.diagnosis.summary
        has_middle = ((columns > columns.min(axis=1)[:, None]) & (columns < columns.max(axis=1)[:, None])).any(axis=1)
        half_ranges = snapped((summary.high - summary.low) * self.diagnosis.scale.factor / 2, self.units)[inputs]
        return np.where(self.is_code[inputs], 1, np.where(has_middle, columns.var(axis=1), half_ranges**2))

    def _smooth(self, columns: Array, is_code: Array, metric: Array, variances: Array, tied: bool) -> Part:
        request = self.request
        size = _START_GAMMA / (metric @ variances) if request.gammas is None else request.gammas.min()
        shares = 1 / request.ratios if request.shares is None else request.shares / request.shares.sum()
        gaps = np.where(is_code, MISMATCHES, SQUARES)
        return Part(columns, gaps, size * metric, request.ratios, _START_AMPLITUDE * np.maximum(shares, 1e-12), tied)

    def _rough(self, inputs: Indices) -> Part:
        if not len(inputs):
            return Part(self.scaled[:0], inputs, np.empty(0))
        columns, is_code = self.columns[inputs], self.is_code[inputs]
        if not is_code.all():
            columns[~is_code] = snapped(ranks_of(self.diagnosis, inputs[~is_code])(self.X)).T
        metric = np.where(is_code, 1, 1 / _RANK_DEVIATION) * _ROUGH_GAMMA / len(inputs)
        return Part(
            columns, np.where(is_code, MISMATCHES, ABSOLUTES), metric, ROUGH_RATIOS, _ROUGH_AMPLITUDE / ROUGH_RATIOS
        )

    def _linear(self, inputs: Indices) -> Part:
        columns = self.scaled[inputs[~self.is_code[inputs] & (self.request.linear_weight != 0)]]
        weight = len(self.X) / (np.einsum("ki,ki->", columns, columns) or 1)
        return Part(columns, np.full(len(columns), PRODUCTS), np.full(len(columns), weight), tied=True)

    def plain(self, inputs: Indices) -> View:
        """These inputs as they are, or squashed."""
        request, given, columns, is_code = self.request, self.given, self.columns[inputs], self.is_code[inputs]
        are_few = len(inputs) < min(len(self.X), MOST_WEIGHTS + 1)
        squashes = are_few and is_word(request.transform, "learned", "squashed")
        squashing = Squashing.propose(columns, ~is_code) if squashes else Squashing.none()
        variances, each = self._variances(inputs), are_few and self.learns_weights
        variances[squashing.columns] = 1
        metric = np.ones(len(inputs)) if given.variable_weights is None else given.variable_weights[inputs] ** 2
        if each and request.gammas is None:
            metric = 1 / variances
        if given.n_directions:
            origins, columns = given.origins, np.ascontiguousarray(given.smooth(self.X).T)
            is_code, metric = origins >= 0, np.ones(len(origins))
            metric[is_code] = 1 if given.variable_weights is None else given.variable_weights[origins[is_code]] ** 2
            variances = np.where(is_code, 1, columns.var(axis=1))
        smooth = self._smooth(columns, is_code, metric, variances, tied=not each)
        rough = self._rough(inputs if are_few and not is_word(request.rough, "none") else inputs[:0])
        freedom = Freedom(each or request.gammas is None, request.shares is None)
        return View(KernelSpace(Covariance(smooth, rough, self._linear(inputs), squashing), freedom), inputs)

    def whitened(self) -> list[View]:
        """One for each floor, if the numbers are correlated enough for any."""
        request, codes, numbers = self.request, self.live[self.is_code[self.live]], self.live[~self.is_code[self.live]]
        if not (self.learns_weights and is_word(request.transform, "learned") and request.gammas is None):
            return []
        if len(numbers) < 2 or not isinstance(request.rough, str):
            return []
        deviations, axes = principal_axes(self.scaled[numbers].T)
        if not (metrics := whitening_metrics(deviations)):
            return []
        columns = np.concatenate([axes.T @ self.scaled[numbers], self.columns[codes]])
        is_code, ones = np.arange(len(columns)) >= len(deviations), np.ones(len(codes))
        others = self._rough(codes[:0]), self._linear(numbers), Squashing.none()
        variances, freedom = np.append(deviations**2, ones), Freedom(True, request.shares is None, _COMPONENT_DOUBT)
        parts = (self._smooth(columns, is_code, np.append(metric, ones), variances, False) for metric in metrics)
        return [View(KernelSpace(Covariance(smooth, *others), freedom), self.live, axes) for smooth in parts]

    def _input_map(self, view: View, kernel: Covariance) -> tuple[InputMap, float]:
        """With it, the widest gamma."""
        given, smooth, d = self.given, kernel.smooth, len(self.is_code)
        weights, transform = given.variable_weights, given.transform
        if smooth.tied:
            first = 1.0 if weights is None or given.n_directions else weights[view.inputs[0]]
            widest = smooth.metric[0] / first**2
        else:
            widest = smooth.metric.mean() if self.request.gammas is None else self.request.gammas.min()
            learned, weights = np.sqrt(smooth.metric / widest), np.zeros(d)
            if view.axes is None:
                weights[view.inputs] = learned
            else:
                is_code, n_directions = self.is_code[view.inputs], view.axes.shape[1]
                weights[view.inputs[~is_code]], weights[view.inputs[is_code]] = 1, learned[n_directions:]
                transform = np.zeros((4 + n_directions, d))
                transform[4:, view.inputs[~is_code]] = (view.axes * learned[:n_directions]).T
        if len(bent := kernel.squashing.columns):
            transform = np.zeros((4, d))
            transform[:, view.inputs[bent]] = kernel.squashing.apply(smooth.columns)[2]
        return replace(given, variable_weights=weights, transform=transform), widest

    def choice(self, view: View, kernel: Covariance, row_weights: Array | None) -> KernelChoice:
        """The likelihood counts each distinct row once, so the ridge grows with their weights."""
        request, (inputs, widest), amplitudes = self.request, self._input_map(view, kernel), kernel.smooth.amplitudes
        if request.shares is None:
            unit = 1 / (amplitudes.sum() + kernel.rough.amplitudes.sum())
        else:
            unit = request.shares.sum() / amplitudes.sum()
        if request.linear_weight is None:
            inputs = replace(inputs, linear_weight=float(kernel.linear.metric.max(initial=0) * unit))
        rough = None if isinstance(request.rough, str) else request.rough
        if rough is None and len(kernel.rough.gaps):
            rough = np.append(np.zeros(len(self.is_code)), kernel.rough.amplitudes * unit)
            rough[view.inputs] = kernel.rough.metric
        return KernelChoice(
            inputs,
            widest * request.ratios if request.gammas is None else request.gammas,
            amplitudes * unit if request.shares is None else request.shares,
            float(usual_weight(row_weights) * unit) if request.alpha is None else request.alpha,
        ).with_rough(self.diagnosis, rough)
