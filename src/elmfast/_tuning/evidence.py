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
from elmfast._types import Array

_LONGEST_STEP = 2.0  # in any log parameter
_LARGEST_AMPLITUDE = 1e8  # over the noise: beyond it, rounding shows in the predictions
_WORTH_A_STEP = 1.0  # in log likelihood: a smaller gain is within the parameters' own uncertainty
_MOST_STEPS = 25
_AS_GOOD = 0.02  # in log squared error


class Point(NamedTuple):
    space: KernelSpace
    parameters: Array
    score: Score  # of the likelihood alone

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
    def evidence(self) -> float:
        """Its logarithm, if the point is an optimum."""
        free, prior = self.space.directions, self.space.prior
        before, after = (np.linalg.slogdet(free.T @ each @ free)[1] for each in (prior, prior + self.score.information))
        return float(before - after) / 2 - self.cost


def _evaluate(likelihood: Likelihood, space: KernelSpace, parameters: Array) -> Point | None:
    score = likelihood.score(space.kernel(parameters))
    return None if score is None else Point(space, parameters, score)


def _step(point: Point, damping: float) -> tuple[Array, float]:
    """The step, and the gain to expect of it."""
    space = point.space
    gradient, curvature = point.score.gradient + space.prior @ point.parameters, point.score.information + space.prior
    room = space.room(point.parameters, _LARGEST_AMPLITUDE)
    free = space.directions[:, ~space.directions[(room < 1e-6) & (gradient < 0)].any(axis=0)]
    # Each direction is damped by its own slope, so that one flat direction does not shorten the others' steps.
    slopes = gradient @ free
    step = -free @ np.linalg.solve(free.T @ curvature @ free + np.diag(damping * np.abs(slopes)), slopes)
    step = np.minimum(step / max(1, np.abs(step).max() / _LONGEST_STEP), room)
    return step, float(-step @ (gradient + curvature @ step / 2))


def maximise(likelihood: Likelihood, space: KernelSpace, parameters: Array) -> Point | None:
    """None if the start's covariance is numerically singular."""
    if (point := _evaluate(likelihood, space, parameters)) is None:
        return None
    damping = 0.3
    for _ in progress(range(_MOST_STEPS), "tuning"):
        step, expected = _step(point, damping)
        if 0 <= expected < _WORTH_A_STEP:
            break
        trial = _evaluate(likelihood, space, point.parameters + step)
        gain = -1 if trial is None else point.cost - trial.cost
        damping = damping / 2 if gain > 0.6 * expected > 0 else max(4 * damping, 1) if gain <= 0 else damping
        if trial is not None and gain > 0:
            point = trial
    return point


def stiffen(likelihood: Likelihood, kernel: Covariance, held_out: HeldOut) -> Covariance:
    """Raise the ridge while the leave-one-out squared error falls, or while a narrow scale stands in for noise.

    A few near copies can talk the likelihood into almost no noise. That costs the other rows, and a row's
    weight, which only scales its noise, then has no effect.
    """

    def error(held_out: HeldOut) -> float:
        return float(np.log(np.square(held_out.residuals[likelihood.accepted]).sum(axis=0) + 1e-300).mean())

    lowest = error(held_out)
    for _ in range(8):
        stiffer = kernel.times(1 / 4)
        trial = likelihood.held_out(stiffer, of_rejected=False)
        slack = _AS_GOOD if np.median(np.compress(likelihood.accepted, held_out.deviation)) > 1.5 else 0
        if trial is None or error(trial) >= lowest + slack:
            break
        kernel, held_out, lowest = stiffer, trial, min(lowest, error(trial))
    return kernel
