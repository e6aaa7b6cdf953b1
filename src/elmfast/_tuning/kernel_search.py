"""Settle a kernel's scales, weights, ridge and input map. Every model that tunes a scale starts from here."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, TableRows
from elmfast._diagnosis.diagnosis import Diagnosis, Sample, usual_weight
from elmfast._solvers.kernel import KernelSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial
from elmfast._stages.inputs import InputMap, correlation_weights
from elmfast._tuning.evidence import Evidence, Family, Point
from elmfast._tuning.patches import MOST_PATCHES, PATCH_ROWS, split_into_patches
from elmfast._tuning.squashing import Squashing
from elmfast._types import Array, Indices

_RATIOS = np.array([1.0, 8.0, 64.0, 512.0])  # powers of two: one exp serves them all
_START_GAMMA = 0.1  # at a unit total variance: a smooth start
_MOST_TARGETS = 4


class KernelRequest(NamedTuple):
    """None, or a word, leaves the choice to the data."""

    gammas: Array | None = None
    shares: Array | None = None
    variable_weights: Array | str = "learned"  # or "correlation", or "none"
    transform: Array | str = "learned"  # or "none"
    linear_weight: float | None = None
    alpha: float | None = None
    fit_intercept: bool = True

    @property
    def learns_inputs(self) -> bool:
        return _is(self.variable_weights, "learned") or _is(self.transform, "learned")


class KernelChoice(NamedTuple):
    inputs: InputMap
    gammas: Array
    shares: Array
    alpha: float

    def solver(self, block: Block, fit_intercept: bool) -> KernelSolver:
        stage = self.inputs.stage
        basis = Basis(stage, Radial(stage(block.X), self.gammas, self.shares), self.inputs.links)
        return KernelSolver(TableRows.of(block), basis, self.alpha, fit_intercept)


def given_inputs(diagnosis: Diagnosis, request: KernelRequest) -> InputMap:
    """The input map, with nothing in the place of what is still to be learned."""
    weights = request.variable_weights
    if _is(weights, "correlation"):
        weights = correlation_weights(diagnosis.rows.with_weights(diagnosis.weights))
    transform = None if isinstance(request.transform, str) else request.transform
    return InputMap(
        diagnosis.scale, None if isinstance(weights, str) else weights, transform, request.linear_weight or 0.0
    )


def _is(value: Array | str, word: str) -> bool:
    return isinstance(value, str) and value == word


def _main_targets(Y: Array, accepted: Array) -> Array:
    """Many targets are tuned on their leading principal components."""
    if Y.shape[1] <= _MOST_TARGETS:
        return Y
    counted = Y[accepted]
    scaled = (Y - counted.mean(axis=0)) / np.where(np.ptp(counted, axis=0) > 0, counted.std(axis=0), np.inf)
    values, vectors = np.linalg.eigh(scaled[accepted].T @ scaled[accepted])
    leading = slice(-min(_MOST_TARGETS, max(1, int(np.sum(values > 1e-9 * values[-1])))), None)
    return scaled @ vectors[:, leading]


class Search:
    """Translates a request into a family of kernels on the live inputs, and the best of them back."""

    def __init__(self, diagnosis: Diagnosis, request: KernelRequest, sample: Sample, live: Indices) -> None:
        self.diagnosis, self.request, self.live = diagnosis, request, live
        self.inputs = given_inputs(diagnosis, request)
        self.is_dense = len(sample.indices) > MOST_PATCHES * PATCH_ROWS // 2
        weights = (
            np.ones(diagnosis.rows.n_inputs) if self.inputs.variable_weights is None else self.inputs.variable_weights
        )
        unweighted = replace(self.inputs, variable_weights=None).stage(sample.block.X)[:, self.live]
        patches = split_into_patches(unweighted / unweighted.std(axis=0))
        covered = np.concatenate(patches)
        # The patches may miss the few rows in which an input moves, and then say nothing about it.
        moves = np.ptp(unweighted[covered], axis=0) > 0
        self.live, unweighted = live[moves], unweighted[:, moves]
        self.patches = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, patches)]))]
        self.sample, self.curved = sample.take(covered), np.ascontiguousarray(unweighted[covered])
        self.straight = np.ascontiguousarray(diagnosis.scale(self.sample.block.X)[:, self.live])
        self.family = self._family(weights[self.live] ** 2)

    def _family(self, metric: Array) -> Family:
        request, (n, d) = self.request, self.curved.shape
        squashing = Squashing.propose(self.curved) if _is(request.transform, "learned") and n > d else Squashing.none()
        variances = self.curved.var(axis=0)
        variances[squashing.columns] = 1
        # With fewer rows than inputs, a weight for each would only fit the noise.
        learns_each = _is(request.variable_weights, "learned") and n > d
        if learns_each:
            metric = 1 / variances
        if request.gammas is None:
            ratios = _RATIOS if request.shares is None else _RATIOS[1] ** np.arange(len(request.shares))
            metric, freedom = metric * _START_GAMMA / (metric @ variances), "size"
        else:
            ratios = request.gammas / request.gammas.min()
            metric, freedom = request.gammas.min() * (np.ones(d) if learns_each else metric), "none"
        shares = None if request.shares is None else np.maximum(request.shares / request.shares.sum(), 1e-12)
        linear, freedom = request.linear_weight != 0, "each" if learns_each else freedom
        return Family(ratios, shares, metric, freedom, squashing, linear, request.fit_intercept)

    def evidence(self, accepted: Array) -> Evidence:
        targets = _main_targets(self.sample.block.Y, accepted)
        return Evidence(self.curved, self.straight, targets, self.patches, self.family)

    def maximise(self, accepted: Array, start: Point | None = None) -> Point:
        """The best kernel for the accepted rows of `self.sample`. The others get held-out residuals too."""
        return self.evidence(accepted).maximise(accepted, None if start is None else start.parameters)

    def choice(self, point: Point, accepted: Array) -> KernelChoice:
        """In the user's terms. The likelihood counts each distinct row once, so the ridge grows with their weights."""
        evidence = self.evidence(accepted)
        if self.is_dense or not accepted.all():
            point = evidence.stiffen(point, accepted)
        kernel, weight = evidence.kernel(point.parameters), usual_weight(self.sample.block.weights)
        request, inputs, d = self.request, self.inputs, self.diagnosis.rows.n_inputs
        if self.family.metric_freedom == "each":
            widest = kernel.metric.mean() if request.gammas is None else request.gammas.min()
            weights = np.zeros(d)
            weights[self.live] = np.sqrt(kernel.metric / widest)
            inputs = replace(inputs, variable_weights=weights)
        else:
            given = 1.0 if inputs.variable_weights is None else inputs.variable_weights[self.live[0]]
            widest = kernel.metric[0] / given**2
        if len(kernel.squashing.columns):
            transform = np.zeros((4, d))
            transform[:, self.live] = kernel.squashing.apply(self.curved)[2]
            inputs = replace(inputs, transform=transform)
        shares = kernel.amplitudes / kernel.amplitudes.sum() if request.shares is None else request.shares
        unit = shares.sum() / kernel.amplitudes.sum()
        if request.linear_weight is None:
            inputs = replace(inputs, linear_weight=float(kernel.linear * unit))
        gammas = widest * kernel.ratios if request.gammas is None else request.gammas
        return KernelChoice(inputs, gammas, shares, float(weight * unit) if request.alpha is None else request.alpha)


def fallback_choice(diagnosis: Diagnosis, request: KernelRequest) -> KernelChoice:
    """For a request with nothing left open, or rows too few or too alike to learn from."""
    gammas = np.array([1 / diagnosis.rows.n_inputs]) if request.gammas is None else request.gammas
    if request.gammas is None and request.shares is not None:
        gammas = gammas * _RATIOS[1] ** np.arange(len(request.shares))
    shares = np.full(len(gammas), 1 / len(gammas)) if request.shares is None else request.shares
    return KernelChoice(
        given_inputs(diagnosis, request), gammas, shares, 1.0 if request.alpha is None else request.alpha
    )


def open_search(diagnosis: Diagnosis, request: KernelRequest, sample: Sample) -> Search | None:
    """None if the rows are too few or too alike to learn from."""
    if len(sample.indices) < 3:
        return None
    used = 1 if isinstance(request.variable_weights, str) else request.variable_weights
    live = np.flatnonzero(np.ptp(sample.block.X, axis=0) * diagnosis.summary.varies * used)
    return Search(diagnosis, request, sample, live) if len(live) else None
