"""Conjugate gradients on the normal equations of explicit columns H, one fused pass over the rows for each step."""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, Rows
from elmfast._ext import linalg
from elmfast._solvers.conjugate import Operator, conjugate_gradients
from elmfast._solvers.statistics import Statistics
from elmfast._stages.basis import Basis
from elmfast._types import Array


def _gradient_of(basis: Basis, coefficients: Array, intercept: Array, with_targets: bool, block: Block) -> Array:
    """[H, 1]ᵀW(Hβ + b - y), a row per target."""
    layer, n_nodes = basis.nodes.layer, basis.nodes.n_nodes
    errors = np.subtract(intercept, block.Y if with_targets else np.zeros_like(block.Y), order="C")
    links = np.empty((len(errors), 0)) if basis.links is None else basis.links(block.X)
    if links.size:
        errors += links @ coefficients[n_nodes:]
    weights = None if block.weights is None else np.ascontiguousarray(block.weights)
    of_nodes = layer.back_project(
        basis.inputs(block.X), layer.pack_coefficients(coefficients[:n_nodes]), errors, weights
    )
    return np.hstack([of_nodes, errors.T @ links, errors.sum(axis=0)[:, None]])


class Approximation(NamedTuple):
    """The normal equations of a sample of the rows, or of the rows under other weights."""

    solve: Operator  # the inverse of their centred, ridged matrix. It may overwrite its argument
    mean: Array  # of the columns
    weight: float
    deviation: Array  # of the targets

    @classmethod
    def of(cls, solve: Operator, mean: Array, statistics: Statistics) -> "Approximation":
        p = len(mean)
        deviation = np.sqrt(np.abs(statistics.scatter.diagonal()[p:]) / statistics.weight)
        return cls(solve, mean, statistics.weight, deviation + 1e-4 * np.abs(statistics.mean[p:]) + 1e-100)


class NormalEquations(NamedTuple):
    """Of Σ wᵢ‖yᵢ - hᵢβ - b‖² + alpha·‖Lᵀβ‖², where L is `penalty`, or I."""

    rows: Rows
    basis: Basis
    alpha: float
    fit_intercept: bool
    penalty: Array | None = None

    def _gradient(self, unknowns: Array, with_targets: bool = False) -> Array:
        """Each row of unknowns is one target's coefficients, then its intercept."""
        pulled = np.ascontiguousarray(unknowns[:, :-1])
        of_block = partial(_gradient_of, self.basis, pulled.T, unknowns[:, -1], with_targets)
        gradient: Array = self.rows.map_merge(of_block, add)
        if self.penalty is not None:
            pulled = linalg.matmul(linalg.matmul(pulled, self.penalty), self.penalty.T)
        gradient[:, :-1] += self.alpha * pulled
        return gradient

    def refine(
        self, coefficients: Array, intercept: Array, near: Approximation, tolerance: float, patience: float
    ) -> tuple[Array, Array] | None:
        """Until the fitted values' mean error is `tolerance` of the target's deviation. None if that is too slow."""

        def precondition(residual: Array) -> Array:
            total = residual[:, -1:] * self.fit_intercept
            solved = near.solve(residual[:, :-1] - total * near.mean)
            return np.hstack([solved, (total / near.weight - solved @ near.mean[:, None]) * self.fit_intercept])

        def excess(_: Array, energy: Array) -> float:
            return float(np.max(np.sqrt(np.abs(energy[:, 0]) / near.weight) / near.deviation) / tolerance)

        unknowns = np.column_stack([coefficients.T, intercept])
        step = conjugate_gradients(self._gradient, precondition, -self._gradient(unknowns, True), excess, patience)
        return None if step is None else (coefficients + step[:, :-1].T, intercept + step[:, -1])
