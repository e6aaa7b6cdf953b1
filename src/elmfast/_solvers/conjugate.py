"""Preconditioned conjugate gradients, for several right sides at once: each is a row."""

from collections.abc import Callable
from itertools import count

import numpy as np

from elmfast._progress import progress
from elmfast._types import Array

Operator = Callable[[Array], Array]

# The first steps say little about the rate.
_TRIAL_STEPS = 5


def _dots(A: Array, B: Array) -> Array:
    return np.einsum("ij,ij->i", A, B)[:, None]


def _ratio(top: Array, bottom: Array) -> Array:
    """0 for a right side that is solved exactly."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom != 0)


def conjugate_gradients(
    apply: Operator,
    precondition: Operator,
    residual: Array,
    excess: Callable[[Array, Array], float],
    patience: float,
    headroom: float = 1.0,
) -> Array | None:
    """The step that brings `excess(residual, rᵀP⁻¹r)` down to `headroom`.

    None as soon as the rate so far shows that bringing it down to 1 takes over `patience` more steps.
    """
    step, preconditioned = np.zeros_like(residual), precondition(residual)
    direction, energy = preconditioned, _dots(residual, preconditioned)
    first_energy, least_share = energy, 1.0
    if excess(residual, energy) <= headroom:
        return step
    for done in progress(count(1), "conjugate gradients"):
        image = apply(direction)
        length = _ratio(energy, _dots(direction, image))
        step += length * direction
        residual = residual - length * image
        previous, preconditioned = preconditioned, precondition(residual)
        last_energy, energy = energy, _dots(residual, preconditioned)
        left = excess(residual, energy)
        if left <= headroom:
            return step
        least_share = min(least_share, np.abs(_ratio(energy, first_energy)).max())
        rate = -np.log(least_share + 1e-300) / (2 * done)
        if not np.isfinite(left) or done > 2 * patience or (done >= _TRIAL_STEPS and np.log(left) > rate * patience):
            break
        # Polak and Ribière's form bears a preconditioner that rounds to float32.
        direction = preconditioned + _ratio(energy - _dots(residual, previous), last_energy) * direction
    return None
