"""The direct solve of a kernel model whose centres are its rows.

The model is f(x) = Σ aᵢk(x, xᵢ) + b. With S = √W it solves (SKS + alpha·I)·S⁻¹a = S(y - b) and Σa = 0 by Cholesky, so
no small weight is ever inverted. A row's residual is alpha·aᵢ/wᵢ. Its slack, one minus its weighted leverage, is alpha
times its entry on the diagonal of the inverse (Rasmussen and Williams, Gaussian Processes for Machine Learning, 5.4.2).
"""

from functools import partial

import numpy as np

from elmfast._data.blocks import row_slices, unless_even
from elmfast._data.rows import Rows
from elmfast._ext import linalg
from elmfast._memory import require_memory
from elmfast._numbers import ROUNDING
from elmfast._solvers.base import HeldOut, Solution, Solver, left_out
from elmfast._solvers.factor import Factor, SingleCholesky, add_to_diagonal, at_unit_size, factor_ridged, row_squares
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
        return KernelMatrix(self.nodes.take(rows), None if self.links is None else self.links[rows])

    def diagonal(self) -> Array:
        curved = np.full(self.nodes.n_nodes, self.nodes.kernel.diagonal)
        return curved if self.links is None else curved + row_squares(self.links)

    def weighted(self, root: Array, out: Array) -> Array:
        """The lower triangle of SKS, in the precision of `out`."""
        scale = unless_even(root)
        self.nodes.layer.columns(self.nodes.centers, out, row_scale=scale, column_scale=scale, lower_only=True)
        if self.links is not None:
            linalg.syrk((self.links * root[:, None]).astype(out.dtype, copy=False), out)
        return out

    def single_factor(self, root: Array, alpha: float, least_ridge: float = 0.0) -> SingleCholesky | None:
        """Of SKS + alpha·I, in float32. `least_ridge` is a share of the largest entry."""
        n, scale = len(root), np.max(root**2 * self.diagonal()) + alpha
        lower = self.weighted(root / np.sqrt(scale), np.empty((n, n), np.float32))
        factored = linalg.cholesky(add_to_diagonal(lower, max(alpha / scale, least_ridge)))
        return SingleCholesky(lower, scale) if factored else None

    def factor(self, root: Array, alpha: float) -> Factor:
        """Of SKS + alpha·I, in the precision of the nodes if that is enough."""
        n = self.nodes.n_nodes
        require_memory(n * n, "Set n_centers below the number of rows")
        if self.nodes.dtype == "float32" and (single := self.single_factor(root, alpha)):
            return single
        square = np.empty((n, n))
        return factor_ridged(lambda: self.weighted(root, square), alpha)

    def between(self, other: "KernelMatrix") -> Array:
        """A row for each of the other's rows."""
        cross = self.nodes.layer.columns(other.nodes.centers)
        return cross if self.links is None or other.links is None else linalg.matmul(other.links, self.links.T, cross)

    def times(self, vectors: Array) -> Array:
        """Kv for each row v, without building K."""
        product = at_unit_size(partial(self.nodes.layer.apply_symmetric, self.nodes.centers), vectors, np.float64)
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
        X, self.Y, _ = rows.load()
        self.matrix = KernelMatrix.of(basis, X)

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        kept, Y = np.flatnonzero(weights), self.Y
        among_kept, root = self.matrix.take(kept), np.sqrt(weights[kept])
        factor, ones = among_kept.factor(root, self.alpha), None
        if self.fit_intercept:
            intercept = root**2 @ Y[kept] / (root @ root)  # a first guess, which keeps the digits of a far-off target
            solved = factor.solve(
                np.multiply(np.vstack([(Y[kept] - intercept).T, np.ones(len(kept))]), root, order="C")
            )
            solved, ones = solved[:-1], solved[-1]
            correction = solved @ root / (ones @ root)
            solved, intercept = solved - correction[:, None] * ones, intercept + correction
        else:
            solved, intercept = factor.solve(np.multiply(Y[kept].T, root, order="C")), np.zeros(Y.shape[1])
        held_out = self._left_out(among_kept, factor, weights, solved, ones, intercept) if leave_one_out else None
        model = among_kept.model(self.basis, (solved * root).T, intercept)
        return Solution(self, weights, model, held_out, "direct", len(kept))

    def _left_out(
        self,
        among_kept: KernelMatrix,
        factor: Factor,
        weights: Array,
        solved: Array,
        ones: Array | None,
        intercept: Array,
    ) -> HeldOut:
        """`solved` is S⁻¹a, and `ones` is the same for a target of 1, if there is an intercept."""
        kept, dropped, Y = np.flatnonzero(weights), np.flatnonzero(weights == 0), self.Y
        root, inverse = np.sqrt(weights[kept]), factor.inverse_diagonal()
        if ones is not None:
            inverse = np.maximum(inverse - ones**2 / (ones @ root), ROUNDING * inverse)
        # Residual and slack both vanish with the ridge, and a trace of one keeps their ratio.
        ridge = max(self.alpha, ROUNDING * float(np.mean(root**2 * among_kept.diagonal())))
        residuals, leverage, slack = np.zeros_like(Y), np.zeros(len(Y)), np.ones(len(Y))
        residuals[kept], slack[kept] = ridge * (solved / root).T, ridge * inverse
        leverage[kept] = (1 - self.alpha * inverse) / root**2
        # A row without weight has no entry in the inverse. Its leverage is the variance of the fit there.
        for which in row_slices(len(dropped), len(kept)) if len(dropped) else ():
            others = self.matrix.take(rows := dropped[which])
            cross, variance = among_kept.between(others) * root, others.diagonal()
            residuals[rows] = Y[rows] - intercept - linalg.matmul(cross, solved.T)
            if ones is not None:
                variance += (1 - cross @ ones) ** 2 / (ones @ root)
            leverage[rows] = (variance - row_squares(factor.whiten(cross))) / ridge
        return left_out(residuals, leverage, weights, slack)
