"""The direct solve of a kernel model whose centres are its rows.

With S = √W it solves (SKS + alpha·I)·S⁻¹a = S(y - b) and Σa = 0, where no small weight is ever inverted.
"""

from dataclasses import replace

import numpy as np

from elmfast._data.rows import Rows, stack_rows
from elmfast._ext import linalg
from elmfast._memory import require_memory
from elmfast._solvers.base import HeldOut, Solver
from elmfast._solvers.factor import factor_ridged
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial, Stage
from elmfast._types import Array


def weighted_gram(nodes: Radial, links: Array | None, root: Array | None, out: Array) -> Array:
    """The lower triangle of SKS, in the precision of `out`."""
    nodes.layer.columns(nodes.centers, out, row_scale=root, column_scale=root, lower_only=True)
    if links is not None:
        linalg.syrk((links if root is None else links * root[:, None]).astype(out.dtype, copy=False), out)
    return out


def kernel_model(basis: Basis, links: Array | None, coefficients: Array, intercept: Array) -> Stage:
    """From one row of coefficients, and one of links, for each centre."""
    return basis.model(coefficients if links is None else np.vstack([coefficients, links.T @ coefficients]), intercept)


class KernelSolver(Solver):
    """`basis.nodes` has one centre per row, and `basis.links` adds a linear term to the kernel."""

    def __init__(self, rows: Rows, basis: Basis, alpha: float, fit_intercept: bool) -> None:
        assert isinstance(basis.nodes, Radial)
        self.rows, self.basis, self.alpha, self.fit_intercept = rows, basis, alpha, fit_intercept
        self.all_nodes = basis.nodes
        X, self.Y, _ = rows.load()
        self.links = None if basis.links is None else basis.links(X)
        self.buffer = np.empty(0)

    def _keep(self, weights: Array | None) -> None:
        """Leave out the rows of weight 0."""
        self.weights = weights
        self.kept: slice | Array = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
        self.root = np.ones(len(self.Y)) if weights is None else np.sqrt(weights[self.kept])
        whole = isinstance(self.kept, slice)
        self.nodes = self.all_nodes if whole else replace(self.all_nodes, centers=self.all_nodes.centers[self.kept])
        self.kept_links = None if self.links is None else self.links[self.kept]

    def _weighted_gram(self) -> Array:
        n = len(self.root)
        if self.buffer.size < n * n:
            require_memory(8 * n * n, "Set n_centers below the number of rows")
            self.release()
            self.buffer = np.empty(n * n)
        root = None if self.weights is None else self.root
        return weighted_gram(self.nodes, self.kept_links, root, self.buffer[: n * n].reshape(n, n))

    def release(self) -> None:
        """Free the n×n array. The model stays, and held-out residuals need a new solve."""
        self.buffer = np.empty(0)
        self.__dict__.pop("factor", None)

    def _solve_system(self, right_sides: Array) -> Array:
        """(SKS + alpha·I)⁻¹ applied to each row."""
        self.factor = factor_ridged(self._weighted_gram, self.alpha)
        return self.factor.solve(right_sides)

    def solve(self, weights: Array | None) -> None:
        self._keep(weights)
        Y, root = self.Y[self.kept], self.root
        intercept = np.zeros(Y.shape[1])
        if self.fit_intercept:
            intercept = root**2 @ Y / (root @ root)  # a first guess, which keeps the digits of a far-off target
            solved = self._solve_system(
                np.multiply(np.concatenate([(Y - intercept).T, np.ones((1, len(Y)))]), root, order="C")
            )
            self.solved_ones = solved[-1]
            correction = solved[:-1] @ root / (self.solved_ones @ root)
            self.solved = solved[:-1] - correction[:, None] * self.solved_ones
            intercept = intercept + correction
        else:
            self.solved = self._solve_system(np.multiply(Y.T, root, order="C"))
        basis = Basis(self.basis.inputs, self.nodes, self.basis.links)
        self.model = kernel_model(basis, self.kept_links, (self.solved * root).T, intercept)

    def _precision(self) -> Array:
        """The diagonal of the inverse system, with the intercept projected out."""
        precision = self.factor.inverse_diagonal()
        if self.fit_intercept:
            precision = np.maximum(precision - self.solved_ones**2 / (self.solved_ones @ self.root), 1e-14 * precision)
        return precision

    def _variance_at(self, dropped: Array) -> Array:
        """The posterior variance of f at rows that took no part, in units of the kernel."""
        cross = self.nodes.layer.columns(self.all_nodes.centers[dropped], column_scale=self.root)
        prior = np.full(len(dropped), self.nodes.weights.sum())
        if self.links is not None:
            linalg.matmul(self.links[dropped], (self.links[self.kept] * self.root[:, None]).T, cross)
            prior += np.square(self.links[dropped]).sum(axis=1)
        if self.fit_intercept:
            prior += (1 - cross @ self.solved_ones) ** 2 / (self.solved_ones @ self.root)
        whitened = self.factor.whiten(cross)
        return prior - np.einsum("ij,ij->i", whitened, whitened)

    def _leave_one_out(self) -> HeldOut:
        residuals, variance = np.empty_like(self.Y), np.empty(len(self.Y))
        precision = self._precision()
        residuals[self.kept] = (self.solved / (precision * self.root)).T
        variance[self.kept] = (1 / precision - self.alpha) / self.root**2
        if self.weights is not None and (dropped := np.flatnonzero(self.weights == 0)).size:
            residuals[dropped] = self.Y[dropped] - self.model(self.rows.take(dropped).X)
            variance[dropped] = stack_rows(lambda part: self._variance_at(dropped[part]), len(dropped), len(self.root))
        noise = max(self.alpha / np.mean(self.root**2), 1e-12 * self.nodes.weights.sum())
        return HeldOut(residuals, np.sqrt(1 + np.maximum(variance, 0) / noise))
