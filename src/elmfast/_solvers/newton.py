"""Newton's method for a smooth cost with a positive curvature, such as a logistic regression's."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from elmfast._ext import linalg
from elmfast._numbers import ROUNDING
from elmfast._solvers.factor import Cholesky
from elmfast._types import Array

_MOST_STEPS = 40
Derivatives: TypeAlias = tuple[float, Array, Array]  # the cost, its gradient and the lower triangle of its curvature


def newton(derivatives: Callable[[Array], Derivatives], point: Array, enough: float) -> tuple[Array, float, Array]:
    """Until a step would gain less than `enough`. Also gives the cost there, and the Cholesky factor of its curvature.

    A step that does not go downhill is shortened. The cost is infinite if the curvature is singular.
    """
    cost, gradient, curvature = derivatives(point)
    for steps_left in reversed(range(_MOST_STEPS)):
        if not linalg.cholesky(curvature):
            return point, np.inf, np.eye(len(point))
        step = -Cholesky(curvature).solve(gradient[None].copy())[0]
        if not (steps_left and -gradient @ step > 2 * enough):
            break
        while (trial := derivatives(point + step))[0] > cost + ROUNDING:
            step /= 4
        point, (cost, gradient, curvature) = point + step, trial
    return point, cost, curvature
