"""Find the kernel that makes the rows most probable, by damped Newton steps on likelihood times prior.

Optima in different spaces are compared by their evidence: the probability of the rows averaged over the prior, in
Laplace's approximation (MacKay, Neural Computation, 1992). It charges a space for each parameter that the rows had
to settle, so a weight for each of many inputs does not win by fitting noise.
"""

from typing import NamedTuple

import numpy as np

from elmfast._numbers import TIE
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut
from elmfast._tuning.kernel_space import KernelSpace
from elmfast._tuning.likelihood import Likelihood, Score
from elmfast._types import Array, Indices

_LONGEST_STEP = 2.5  # in any log parameter
_FIRST_DAMPING = 0.15
_LARGEST_AMPLITUDE = 1e8  # over the noise: beyond it, rounding shows in the predictions
_WORTH_A_STEP = 1.0  # in log likelihood: a smaller gain is within the parameters' own uncertainty
_WORTH_PER_ROW = 1e-3  # and so is a gain of 0.1% in the error
_MOST_STEPS = 25
_STEPS_TO_CATCH_UP = 8


class Point(NamedTuple):
    space: KernelSpace
    parameters: Array
    score: Score  # of the likelihood alone
    patches: list[Indices]

    @property
    def held_out(self) -> HeldOut:
        return self.score.held_out

    @property
    def cost(self) -> float:
        return self.score.cost + float(self.parameters @ self.space.prior @ self.parameters) / 2

    @property
    def gradient(self) -> Array:
        return self.score.gradient + self.space.prior @ self.parameters

    @property
    def evidence(self) -> float:
        """Its logarithm, if the point is an optimum."""
        before, after = np.linalg.slogdet([self.space.prior, self.space.prior + self.score.information])[1]
        return float(before - after) / 2 - self.cost


def _evaluate(likelihood: Likelihood, space: KernelSpace, parameters: Array) -> Point | None:
    score = likelihood.score(space.covariance(parameters))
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
    """The step, and the gain to expect of it."""
    space, score = point.space, point.score
    # A weight that only the prior keeps from 0 costs in proportion to itself. The information misses that curvature.
    missed = np.clip(score.gradient, 0, np.abs(space.prior @ point.parameters))
    curvature, gradient = score.information + space.prior + np.diag(missed), point.gradient
    room, capped = reach.copy(), space.amplitudes
    room[capped] = np.clip((np.log(_LARGEST_AMPLITUDE / space.start) - point.parameters)[capped], TIE, reach[capped])
    # Each direction is damped by its own slope, so that one flat direction does not shorten the others' steps.
    step = _within_bounds(curvature + np.diag(damping * np.abs(gradient)), gradient, -reach, room)
    return step, float(-step @ (gradient + curvature @ step / 2))


def maximise(likelihood: Likelihood, space: KernelSpace, parameters: Array, rival: float = np.inf) -> Point | None:
    """None if the start's covariance is numerically singular. It gives up on a `rival` cost that is out of reach."""
    if (point := _evaluate(likelihood, space, parameters)) is None:
        return None
    reach, damping = np.full(len(parameters), _LONGEST_STEP), _FIRST_DAMPING
    for _ in progress(range(_MOST_STEPS), "tuning"):
        step, expected = _step(point, reach, damping)
        worth = max(_WORTH_A_STEP, _WORTH_PER_ROW * likelihood.freedom, (point.cost - rival) / _STEPS_TO_CATCH_UP)
        if 0 <= expected < worth:
            break
        if (trial := _evaluate(likelihood, space, point.parameters + step)) is None:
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
