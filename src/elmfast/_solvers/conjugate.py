"""Iterate where that is cheaper, and else factorise.

Conjugate gradients (Hestenes and Stiefel) solve Ax = b from products with A alone. A preconditioner is a cheap stand-in
for A⁻¹, and the closer it is, the fewer steps they take. The first few steps show the rate, so an attempt that would
cost more than a factorisation is given up early. Several right sides are solved at once: each is a row.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from elmfast._numbers import TINY
from elmfast._progress import progress
from elmfast._solvers.base import Solution, Solver
from elmfast._types import Array

Operator = Callable[[Array], Array]

ROUGH = 1e-3  # the error of a rough solve, as a share of the target's deviation
_TRIAL_STEPS = 5  # fewer say little about the rate


class IterativeSolver(Solver):
    fallback: Callable[[], Solver]

    @abstractmethod
    def _attempts(
        self, weights: Array, start: Solution | None, rough: bool, leave_one_out: bool
    ) -> Iterator[Solution | None]:
        """One for each preconditioner that is worth trying, cheapest first. None where it was too slow."""

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        solution = next(filter(None, self._attempts(weights, start, rough, leave_one_out)), None)
        return solution or self.fallback().solve(weights, start, rough=rough, leave_one_out=leave_one_out)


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
    most_steps: float,
    goal: float = 1.0,
) -> Array | None:
    """The step that brings `excess(residual, rᵀP⁻¹r)` down to `goal`.

    None as soon as the rate so far shows that bringing it down to 1 takes over `most_steps` more steps.
    """
    step, preconditioned = np.zeros_like(residual), precondition(residual)
    direction, energy = preconditioned, _dots(residual, preconditioned)
    first_energy, least_share = energy, 1.0
    if excess(residual, energy) <= goal:
        return step
    for done in progress(count(1), "conjugate gradients"):
        image = apply(direction)
        length = _ratio(energy, _dots(direction, image))
        step += length * direction
        residual = residual - length * image
        previous, preconditioned = preconditioned, precondition(residual)
        last_energy, energy = energy, _dots(residual, preconditioned)
        left = excess(residual, energy)
        if left <= goal:
            return step
        least_share = min(least_share, np.abs(_ratio(energy, first_energy)).max())
        rate = -np.log(least_share + TINY) / (2 * done)
        if (
            not np.isfinite(left)
            or done > 2 * most_steps
            or (done >= _TRIAL_STEPS and np.log(left) > rate * most_steps)
        ):
            break
        # Polak and Ribière's form bears a preconditioner that rounds to float32.
        direction = preconditioned + _ratio(energy - _dots(residual, previous), last_energy) * direction
    return None
