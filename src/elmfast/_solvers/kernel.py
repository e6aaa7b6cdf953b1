"""The direct solve of a kernel model whose centres are its rows.

The model is f(x) = Σ aᵢk(x, xᵢ) + b. With S = √W it solves (SKS + alpha·I)·S⁻¹a = S(y - b) and Σa = 0 by Cholesky, so
no small weight is ever inverted. A row's residual is alpha·aᵢ/wᵢ. Its slack, one minus its weighted leverage, is alpha
times its entry on the diagonal of the inverse (Rasmussen and Williams, Gaussian Processes for Machine Learning, 5.4.2).
"""

import numpy as np

from elmfast._data.rows import Rows, stack_rows
from elmfast._ext import linalg
from elmfast._memory import require_memory
from elmfast._solvers.base import HeldOut, Solution, Solver, left_out
from elmfast._solvers.factor import Factor, factor_ridged
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial, Stage
from elmfast._types import Array, Indices


class KernelMatrix:
    """K among some rows: the kernel of `nodes`, which are centred on them, plus the products of their `links`."""

    def __init__(self, nodes: Radial, links: Array | None) -> None:
        self.nodes, self.links = nodes, links

    @classmethod
    def of(cls, basis: Basis, X: Array) -> "KernelMatrix":
        assert isinstance(basis.nodes, Radial)
        return cls(basis.nodes, None if basis.links is None else basis.links(X))

    def take(self, rows: Indices) -> "KernelMatrix":
        """Indices ascend."""
        if len(rows) == self.nodes.n_nodes:
            return self
        nodes = self.nodes.take(rows)
        return KernelMatrix(nodes, None if self.links is None else self.links[rows])

    def diagonal(self) -> Array:
        curved = np.full(self.nodes.n_nodes, self.nodes.kernel.diagonal)
        return curved if self.links is None else curved + np.square(self.links).sum(axis=1)

    def weighted(self, root: Array | None, out: Array) -> Array:
        """The lower triangle of SKS, in the precision of `out`."""
        self.nodes.layer.columns(self.nodes.centers, out, row_scale=root, column_scale=root, lower_only=True)
        if self.links is not None:
            linalg.syrk((self.links if root is None else self.links * root[:, None]).astype(out.dtype, copy=False), out)
        return out

    def between(self, other: "KernelMatrix") -> Array:
        """A row for each of the other's rows."""
        cross = self.nodes.layer.columns(other.nodes.centers)
        return cross if self.links is None or other.links is None else linalg.matmul(other.links, self.links.T, cross)

    def times(self, vectors: Array) -> Array:
        """Kv for each row v, without building K."""
        sizes = np.abs(vectors).max(axis=1, keepdims=True) + 1e-300  # float32 has a short range
        product = self.nodes.layer.apply_symmetric(self.nodes.centers, vectors / sizes) * sizes
        return product if self.links is None else product + vectors @ self.links @ self.links.T

    def model(self, basis: Basis, coefficients: Array, intercept: Array) -> Stage:
        """From (rows, targets) coefficients."""
        if self.links is not None:
            coefficients = np.vstack([coefficients, self.links.T @ coefficients])
        return Basis(basis.inputs, self.nodes, basis.links).model(coefficients, intercept)


class KernelSolver(Solver):
    """`basis.nodes` has one centre per row, and `basis.links` adds a linear term to the kernel."""

    def __init__(self, rows: Rows, basis: Basis, alpha: float, fit_intercept: bool) -> None:
        self.rows, self.basis, self.alpha, self.fit_intercept = rows, basis, alpha, fit_intercept
        self.X, self.Y, _ = rows.load()
        self.matrix = KernelMatrix.of(basis, self.X)

    def solve(
        self, weights: Array | None, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        kept = np.arange(len(self.Y)) if weights is None else np.flatnonzero(weights)
        matrix, Y, n = self.matrix.take(kept), self.Y[kept], len(kept)
        root = np.ones(n) if weights is None else np.sqrt(weights[kept])
        require_memory(8 * n * n, "Set n_centers below the number of rows")
        square = np.empty((n, n))
        factor = factor_ridged(lambda: matrix.weighted(None if weights is None else root, square), self.alpha)
        if self.fit_intercept:
            intercept = root**2 @ Y / (root @ root)  # a first guess, which keeps the digits of a far-off target
            solved = factor.solve(np.multiply(np.concatenate([(Y - intercept).T, np.ones((1, n))]), root, order="C"))
            solved_ones = solved[-1]
            correction = solved[:-1] @ root / (solved_ones @ root)
            solved, intercept = solved[:-1] - correction[:, None] * solved_ones, intercept + correction
        else:
            solved, solved_ones = factor.solve(np.multiply(Y.T, root, order="C")), None
            intercept = np.zeros(Y.shape[1])
        model = matrix.model(self.basis, (solved * root).T, intercept)
        held_out = self._left_out(weights, kept, model, factor, solved, solved_ones) if leave_one_out else None
        return Solution(self, weights, model, held_out, "direct", False)

    def _left_out(
        self, weights: Array | None, kept: Indices, model: Stage, factor: Factor, solved: Array, ones: Array | None
    ) -> HeldOut:
        """`solved` and `ones` are the inverse times S(y - b), and times S·1 if there is an intercept."""
        matrix, n = self.matrix.take(kept), len(self.Y)
        root = np.ones(n) if weights is None else np.sqrt(weights[kept])
        inverse = factor.inverse_diagonal()
        if ones is not None:
            inverse = np.maximum(inverse - ones**2 / (ones @ root), 1e-14 * inverse)
        # Residual and slack both vanish with the ridge, and a trace of one keeps their ratio.
        ridge = max(self.alpha, 1e-12 * float(np.mean(root**2 * matrix.diagonal())))
        residuals, leverage, slack = np.empty_like(self.Y), np.empty(n), np.ones(n)
        residuals[kept], slack[kept] = ridge * (solved / root).T, ridge * inverse
        leverage[kept] = (1 - self.alpha * inverse) / root**2

        def variance_at(rows: Indices) -> Array:
            others = self.matrix.take(rows)
            cross, prior = matrix.between(others) * root, others.diagonal()
            if ones is not None:
                prior += (1 - cross @ ones) ** 2 / (ones @ root)
            whitened = factor.whiten(cross)
            return prior - np.einsum("ij,ij->i", whitened, whitened)

        if weights is not None and (dropped := np.flatnonzero(weights == 0)).size:
            residuals[dropped] = self.Y[dropped] - model(self.X[dropped])
            leverage[dropped] = stack_rows(lambda part: variance_at(dropped[part]), len(dropped), len(kept)) / ridge
        return left_out(residuals, leverage, weights, slack)
