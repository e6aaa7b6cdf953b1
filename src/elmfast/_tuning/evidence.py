"""Find the kernel that makes the rows most probable, by damped Newton steps on likelihood times prior.

Optima in different spaces are compared by their evidence: the probability of the rows averaged over the prior, in
Laplace's approximation (MacKay, Neural Computation, 1992). It charges a space for each parameter that the rows had
to settle, so a weight for each of many inputs does not win by fitting noise.
"""

from typing import NamedTuple

import numpy as np

from elmfast._progress import progress
from elmfast._solvers.base import HeldOut
from elmfast._tuning.kernel_space import KernelSpace
from elmfast._tuning.likelihood import Covariance, Likelihood, Score
from elmfast._types import Array, Indices

_LONGEST_STEP = 2.5  # in any log parameter
_FIRST_DAMPING = 0.15
_LARGEST_AMPLITUDE = 1e8  # over the noise: beyond it, rounding shows in the predictions
_WORTH_A_STEP = 1.0  # in log likelihood: a smaller gain is within the parameters' own uncertainty
_WORTH_PER_ROW = 1e-3  # and so is a gain of 0.1% in the error
_MOST_STEPS = 25
_STEPS_TO_CATCH_UP = 8
_ABNORMAL_KURTOSIS = 15  # a normal distribution has 3
_LEVEL = 0.04  # in log squared error
_MOST_RAISES = 13  # fourfold each, which spans the largest amplitude


class Point(NamedTuple):
    space: KernelSpace
    parameters: Array
    score: Score  # of the likelihood alone
    patches: list[Indices]

    @property
    def kernel(self) -> Covariance:
        return self.space.kernel(self.parameters)

    @property
    def held_out(self) -> HeldOut:
        return self.score.held_out

    @property
    def cost(self) -> float:
        return self.score.cost + float(self.parameters @ self.space.prior @ self.parameters) / 2

    @property
    def gradient(self) -> Array:
        """Of the cost, along the free directions."""
        return (self.score.gradient + self.space.prior @ self.parameters) @ self.space.directions

    @property
    def evidence(self) -> float:
        """Its logarithm, if the point is an optimum."""
        precisions = self.space.prior, self.space.prior + self.score.information
        before, after = (np.linalg.slogdet(self.space.restricted(each))[1] for each in precisions)
        return float(before - after) / 2 - self.cost


def _evaluate(likelihood: Likelihood, space: KernelSpace, parameters: Array) -> Point | None:
    score = likelihood.score(space.kernel(parameters))
    return None if score is None else Point(space, parameters, score, likelihood.patches)


def _within_bounds(curvature: Array, gradient: Array, low: Array, high: Array) -> Array:
    """Nearly the lowest point of a quadratic in a box: what lies furthest outside is held at its bound, in turns."""
    step, held = np.zeros(len(gradient)), np.zeros(len(gradient), bool)
    for _ in range(6):
        rows = curvature[~held]
        step[~held] = -np.linalg.solve(rows[:, ~held], gradient[~held] + rows @ (step * held))
        excess = np.maximum(step / low, step / high)
        step = np.minimum(np.maximum(step, low), high)
        if excess.max() <= 1:
            break
        held |= excess > max(1, excess.max() / 2)
    return step


def _step(point: Point, reach: Array, damping: float) -> tuple[Array, float]:
    """Along the free directions, and the gain to expect of it."""
    space, score = point.space, point.score
    # A weight that only the prior keeps from 0 costs in proportion to itself. The information misses that curvature.
    missed = np.clip(score.gradient, 0, np.abs(space.prior @ point.parameters))
    curvature, gradient = space.restricted(score.information + space.prior + np.diag(missed)), point.gradient
    room = np.maximum(space.room(point.parameters, _LARGEST_AMPLITUDE), 1e-9)
    # Each direction is damped by its own slope, so that one flat direction does not shorten the others' steps.
    step = _within_bounds(curvature + np.diag(damping * np.abs(gradient)), gradient, -reach, np.minimum(reach, room))
    return step, float(-step @ (gradient + curvature @ step / 2))


def maximise(likelihood: Likelihood, space: KernelSpace, parameters: Array, rival: float = np.inf) -> Point | None:
    """None if the start's covariance is numerically singular. It gives up on a `rival` cost that is out of reach."""
    if (point := _evaluate(likelihood, space, parameters)) is None:
        return None
    reach, damping = np.full(space.directions.shape[1], _LONGEST_STEP), _FIRST_DAMPING
    for _ in progress(range(_MOST_STEPS), "tuning"):
        step, expected = _step(point, reach, damping)
        if (
            0
            <= expected
            < max(_WORTH_A_STEP, _WORTH_PER_ROW * likelihood.freedom, (point.cost - rival) / _STEPS_TO_CATCH_UP)
        ):
            break
        if (trial := _evaluate(likelihood, space, point.parameters + space.directions @ step)) is None:
            reach /= 2
            continue
        # A parameter that went well past its optimum takes shorter steps, or it would swing to and fro.
        overshot = trial.gradient * step > np.maximum(np.abs(point.gradient * step) / 2, _WORTH_A_STEP / 20)
        reach = np.clip(np.where(overshot, np.abs(step) / 2, 1.5 * reach), _LONGEST_STEP / 20, _LONGEST_STEP)
        gain = point.cost - trial.cost
        damping = damping / 2 if gain > 0.6 * expected > 0 else max(4 * damping, 1) if gain <= 0 else damping
        if gain > 0:
            point = trial
    return point


def stiffen(likelihood: Likelihood, kernel: Covariance, held_out: HeldOut, always: bool) -> Covariance:
    """Raise the ridge to where the leave-one-out squared error is least.

    Near copies, or a target that is exactly flat on most rows, can talk the likelihood into almost no noise, which
    costs the other rows. The errors are then far from normal, and level over decades of ridge before they fall.
    """

    def error(held_out: HeldOut) -> float:
        return float(np.log(np.square(held_out.residuals[likelihood.accepted]).sum(axis=0) + 1e-300).mean())

    squares = np.square(held_out.residuals.T / held_out.deviation).T[likelihood.accepted]
    is_abnormal = np.square(squares / (squares.mean(axis=0) + 1e-300)).mean() > _ABNORMAL_KURTOSIS
    if is_abnormal:  # pruning may have moved such errors
        held_out = likelihood.held_out(kernel, of_rejected=False) or held_out
    least, stiffer = error(held_out), kernel
    for _ in range(_MOST_RAISES if always or is_abnormal else 0):
        trial = likelihood.held_out(stiffer := stiffer.times(1 / 4), of_rejected=False)
        if trial is None or error(trial) >= least + _LEVEL * is_abnormal:
            break
        if error(trial) < least:
            kernel, least = stiffer, error(trial)
    return kernel
