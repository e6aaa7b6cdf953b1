"""Choose the kernel that makes the rows most probable, by damped Newton steps on their marginal likelihood."""

from functools import partial
from typing import NamedTuple

import numpy as np

from elmfast._ext.runtime import parallel_map
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut
from elmfast._tuning.likelihood import Covariance, Terms, patch_terms
from elmfast._tuning.squashing import Squashing
from elmfast._types import Array

_LONGEST_STEP = 2.0  # in any log parameter
_LARGEST_AMPLITUDE = 1e8  # over the noise: beyond it, rounding shows in the predictions
_WORTH_A_STEP = 1.0  # in log likelihood: a smaller gain is within the parameters' own uncertainty
_MOST_STEPS = 25
_AS_GOOD = 0.02  # in log squared error
# The prior's deviations, in natural logarithms.
_INPUT_DOUBT = 1.5  # of one input's metric about the mean, and of a knee
_SCALE_DOUBT = 2.0
_AMPLITUDE_DOUBT = 4.0


class Family(NamedTuple):
    """The kernels to search among."""

    ratios: Array  # of the scales to each other, ascending
    shares: Array | None  # the scales' weights, if they are fixed
    metric: Array  # each input's squared weight times the widest gamma: fixed, or the shape to start from
    metric_freedom: str  # "each", "size" or "none"
    squashing: Squashing  # the knees to learn
    linear: bool
    fit_intercept: bool


class Point(NamedTuple):
    parameters: Array
    cost: float
    gradient: Array
    curvature: Array
    held_out: HeldOut


class Kernel(NamedTuple):
    """In units of the noise, so its ridge is 1."""

    metric: Array
    ratios: Array
    amplitudes: Array
    linear: float
    squashing: Squashing


class Evidence:
    """`curved` feeds the Gaussians, `straight` the linear term. The noise level is profiled out per target."""

    def __init__(self, curved: Array, straight: Array, Y: Array, patches: list[slice], family: Family) -> None:
        self.curved, self.straight, self.Y, self.patches, self.family = curved, straight, Y, patches, family
        n_metric = curved.shape[1] if family.metric_freedom == "each" else 1
        sizes = [n_metric, len(family.squashing.columns), len(family.ratios), family.linear]
        self.metric, self.knees, self.amplitudes, self.linear = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self.start = np.zeros(sum(sizes))
        self.start[self.amplitudes] = np.log(
            10 / family.ratios * family.ratios[0] if family.shares is None else 10 * family.shares
        )
        self.start[self.linear] = -np.log(np.square(straight).mean(axis=0).sum() or 1)
        self.prior = self._prior()
        self.directions = self._free_directions()

    def _prior(self) -> Array:
        """The precision of a weak normal prior about the start. It pulls the inputs' weights to their mean."""
        prior = np.eye(len(self.start)) / _AMPLITUDE_DOUBT**2
        n, d = len(self.Y), len(self.metric)
        pull = max(1, 10 * d / n) / _INPUT_DOUBT**2
        prior[:d, :d] = pull * (np.eye(d) - 1 / d) + 1 / (d * _SCALE_DOUBT) ** 2
        prior[self.knees, self.knees] = max(1, 10 * len(self.knees) / n) / _INPUT_DOUBT**2
        return prior

    def _free_directions(self) -> Array:
        """(parameters, directions)"""
        directions = np.eye(len(self.start))
        fixed = [*self.metric] if self.family.metric_freedom == "none" else []
        if self.family.shares is not None:
            directions[self.amplitudes, self.amplitudes[0]] = 1
            fixed += [*self.amplitudes[1:]]
        return np.delete(directions, fixed, axis=1)

    def kernel(self, parameters: Array) -> Kernel:
        values, family = np.exp(parameters), self.family
        squashing = family.squashing._replace(knees=family.squashing.knees * values[self.knees])
        metric = family.metric * values[self.metric]
        return Kernel(metric, family.ratios, values[self.amplitudes], values[self.linear].sum(), squashing)

    def _covariance(self, kernel: Kernel) -> Covariance:
        weights, bent = np.sqrt(kernel.metric), kernel.squashing.columns
        curved, bends = self.curved * weights, self.curved[:, :0]
        if len(bent):
            squashed, bends, _ = kernel.squashing.apply(self.curved)
            curved[:, bent], bends = squashed * weights[bent], bends * weights[bent]
        straight, each = self.straight if self.family.linear else None, self.family.metric_freedom == "each"
        return Covariance(curved, straight, kernel.ratios, kernel.amplitudes, kernel.linear, bent, bends, each)

    def evaluate(self, parameters: Array, accepted: Array) -> Point | None:
        counted = self.Y[accepted]
        center = counted.mean(axis=0) * self.family.fit_intercept
        spread = np.abs(counted - center).max(axis=0)
        spread[spread == 0] = 1
        Y = np.where(accepted[:, None], (self.Y - center) / spread, 0)
        of_patch = partial(
            patch_terms, self._covariance(self.kernel(parameters)), Y, accepted, self.family.fit_intercept
        )
        patches = [terms for terms in parallel_map(of_patch, self.patches) if terms is not None]
        if len(patches) < len(self.patches):
            return None
        total = Terms.joined(patches)
        freedom, n_targets = max(1, len(counted) - len(patches) * self.family.fit_intercept), Y.shape[1]
        noise = np.maximum(total.misfit / freedom, 1e-30)
        slopes = total.slopes / noise[:, None]
        offset = parameters - self.start
        cost = freedom * np.log(noise).sum() + n_targets * total.log_determinant + offset @ self.prior @ offset
        gradient = (n_targets * total.traces - slopes.sum(axis=0)) / 2 + self.prior @ offset
        information = np.tensordot(1 / noise, total.information, 1) - slopes.T @ slopes / freedom
        held_out = HeldOut(self.Y - center - total.predictions * spread, np.sqrt(total.variance))
        return Point(parameters, cost / 2, gradient, information / 2 + self.prior, held_out)

    def _step(self, point: Point, damping: float) -> Array:
        """Each direction is damped by its own slope, so that one flat direction does not shorten the others' steps."""
        room = np.full(len(self.start), np.inf)
        capped = np.concatenate([self.amplitudes, self.linear])
        room[capped] = np.log(_LARGEST_AMPLITUDE) - point.parameters[capped]
        blocked = (room < 1e-6) & (point.gradient < 0)
        free = self.directions[:, ~self.directions[blocked].any(axis=0)]
        gradient, curvature = free.T @ point.gradient, free.T @ point.curvature @ free
        curvature += np.diag(damping * np.abs(gradient))
        step = -free @ np.linalg.solve(curvature, gradient)
        step /= max(1, np.abs(step).max() / _LONGEST_STEP)
        return np.minimum(step, room)

    def stiffen(self, point: Point, accepted: Array) -> Point:
        """Raise the ridge while the leave-one-out squared error falls, or while a narrow scale stands in for noise.

        A few near copies can talk the likelihood into almost no noise. That costs the other rows, and a row's
        weight, which only scales its noise, then has no effect.
        """

        def error(point: Point) -> float:
            return float(np.log(np.square(point.held_out.residuals[accepted]).sum(axis=0) + 1e-300).mean())

        step = np.zeros(len(self.start))
        step[self.amplitudes] = step[self.linear] = -np.log(4)
        lowest = error(point)
        for _ in range(8):
            trial = self.evaluate(point.parameters + step, accepted)
            slack = _AS_GOOD if np.median(point.held_out.deviation) > 1.5 else 0
            if trial is None or error(trial) >= lowest + slack:
                break
            point, lowest = trial, min(lowest, error(trial))
        return point

    def maximise(self, accepted: Array, parameters: Array | None = None) -> Point:
        point = self.evaluate(self.start if parameters is None else parameters, accepted)
        if point is None:
            raise ValueError("The inputs are too large to tune on: leave standardize=True.")
        damping = 0.3
        for _ in progress(range(_MOST_STEPS), "tuning"):
            step = self._step(point, damping)
            expected = -step @ (point.gradient + point.curvature @ step / 2)
            if 0 <= expected < _WORTH_A_STEP:
                break
            trial = self.evaluate(point.parameters + step, accepted)
            gain = -1 if trial is None else point.cost - trial.cost
            damping = damping / 2 if gain > 0.6 * expected > 0 else max(4 * damping, 1) if gain <= 0 else damping
            if trial is not None and gain > 0:
                point = trial
        return point
