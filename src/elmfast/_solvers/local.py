"""A kernel model of many rows, solved only as well as its noise matters, in a time that is linear in the rows.

Wide scales have low rank, so a few centres fitted to all rows carry them. What that fit leaves is local. So the rows
are cut into leaves, and each leaf fits the residuals r of its own and the nearest other rows, exactly, with the same
kernel. A leaf has few rows and also fits some noise, so its fit is multiplied by a gain, which leave-one-out chooses.

Both fits are linear: say H and L, where L leaves each row's own target out. Without row i, the wide fit's residuals
would be r + Hᵢρᵢ, where Hᵢ is H's column and ρᵢ is the row's own leave-one-out residual. So the leaves would predict
(Lr)ᵢ + (LH)ᵢᵢρᵢ there. A few random columns U with UUᵀW ≈ H, fitted beside r, give the diagonal of LH.
"""

from dataclasses import dataclass, replace

import numpy as np

from elmfast._data.rows import stack_rows
from elmfast._ext.runtime import parallel_map
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solution, Solver, residuals_of
from elmfast._solvers.features import FeatureSolution
from elmfast._solvers.kernel import KernelMatrix, solve_directly
from elmfast._solvers.tree import grow_tree
from elmfast._solvers.wide import WideSolver
from elmfast._stages.leaves import Leaves
from elmfast._types import Array, Indices

_MOST_GAIN = 1.5
_LEAST_USE = 0.002  # the share of the squared error that the leaves must remove, to be kept
_BATCH = 64  # leaves, between two steps of the progress bar


@dataclass(frozen=True, eq=False)
class LocalSolution(Solution):
    gain: Array  # for each target

    @property
    def n_centers(self) -> int:
        assert isinstance(self.solver, LocalSolver)
        counted = len(self.solver.local) if self.weights is None else np.count_nonzero(self.weights[self.solver.local])
        return int(counted) if self.gain.any() else self.solver.wide.nodes.n_nodes


class LocalSolver(Solver):
    """The leaves hold the rows `local`. Each has `n_members`, of which about half are its own."""

    def __init__(self, wide: WideSolver, alpha: float, local: Indices, n_members: int) -> None:
        self.wide, self.rows, self.alpha, self.local, self.X = wide, wide.rows, alpha, local, wide.rows.take(local).X
        centers = stack_rows(lambda which: wide.basis.inputs(self.X[which]), *self.X.shape)
        self.nodes = replace(wide.nodes, centers=centers)
        self.tree = grow_tree(centers, self.nodes.kernel, -(-2 * len(local) // n_members), n_members)

    def _fit_leaves(self, R: Array, U: Array | None, weights: Array | None) -> tuple[Array, Array, Array, Array]:
        """The coefficients for R; then for each row LR, (LH)ᵢᵢ over Hᵢᵢ, and its deviation.

        Without U there are only coefficients, and rough ones, from each leaf's own rows.
        """
        members, (n, n_targets) = self.tree.members, R.shape
        coefficients = np.zeros((*members.shape, n_targets))
        predicted, echo, deviation = np.zeros_like(R), np.zeros(n), np.ones(n)

        def fit(leaf: int) -> None:
            n_halo = members.shape[1] - self.tree.n_own[leaf]
            first, own = n_halo if U is None else 0, members[leaf, n_halo:]
            rows = members[leaf, first:]
            its_weights = None if weights is None else weights[rows]
            if its_weights is not None and not its_weights.any():
                return
            matrix, targets = (
                KernelMatrix(self.nodes.take(rows), None),
                R[rows] if U is None else np.c_[R[rows], U[rows]],
            )
            dual = solve_directly(matrix, targets, its_weights, self.alpha, False, None if U is None else n_halo)
            coefficients[leaf, first + dual.kept] = dual.coefficients[:, :n_targets]
            if dual.left_out is not None:
                fitted, u = targets[n_halo:] - dual.left_out.residuals, targets[n_halo:, n_targets:]
                predicted[own], deviation[own] = fitted[:, :n_targets], dual.left_out.deviation
                echo[own] = np.einsum("ij,ij->i", u, fitted[:, n_targets:]) / (np.einsum("ij,ij->i", u, u) + 1e-300)

        for start in progress(range(0, len(members), _BATCH), "leaves"):
            parallel_map(fit, range(start, min(start + _BATCH, len(members))))
        return coefficients, predicted, echo, deviation

    def _solution(self, fit: FeatureSolution, coefficients: Array | None, gain: Array, rough: bool) -> LocalSolution:
        if coefficients is None or not gain.any():
            return LocalSolution(self, fit.weights, fit.model, None, fit.method, rough, gain)
        leaves = Leaves(self.tree.splits, self.nodes, self.tree.members, coefficients * gain)
        model = self.wide.basis.model(fit.coefficients, fit.intercept, leaves)
        return LocalSolution(self, fit.weights, model, None, "nystrom, leaves", rough, gain)

    def solve(
        self, weights: Array | None, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        wide, local, of_local = self.wide, self.local, None if weights is None else weights[self.local]
        if rough and not leave_one_out and isinstance(start, LocalSolution):
            fit = wide.solve(weights, rough=True)
            found = self._fit_leaves(fit.residuals[local], None, of_local)[0] if start.gain.any() else None
            return self._solution(fit, found, start.gain, True)
        fit = wide.solve(weights)
        R, sketch = fit.residuals[local], wide.sketch(fit.equations)
        U = stack_rows(lambda which: sketch(self.X[which]).astype(self.nodes.dtype), *self.X.shape)
        leverage = np.einsum("ij,ij->i", U, U, dtype=np.float64) / U.shape[1]
        before = wide.left_out_by_sketch(R, leverage, fit.equations, of_local, local)
        coefficients, predicted, echo, deviation = self._fit_leaves(R, U, of_local)
        predicted += echo[:, None] * (before.residuals - R)
        solution = self._solution(fit, coefficients, _gain(before.residuals, predicted, of_local), False)
        if not leave_one_out:
            return solution
        # Any rows beyond the leaves' are so many that their residuals pass for held-out ones.
        errors = np.empty_like(R) if len(R) == self.rows.n_rows else residuals_of(solution.model, self.rows)
        errors[local], sizes = before.residuals - solution.gain * predicted, np.ones(len(errors))
        sizes[local] = before.deviation + min(solution.gain.mean(), 1) * (deviation - before.deviation)
        return replace(solution, left_out=HeldOut(errors, sizes))


def _gain(errors: Array, predicted: Array, weights: Array | None) -> Array:
    """For each target, the multiple of the predictions that is nearest to the errors, or 0 if it is of no use."""
    counted: slice | Array = slice(None) if weights is None else weights > 0
    root = 1.0 if weights is None else np.sqrt(weights[counted] / weights.max())[:, None]
    errors, predicted = errors[counted] * root, predicted[counted] * root
    shared, size, total = ((a * b).sum(axis=0) for a, b in ((errors, predicted), (predicted,) * 2, (errors,) * 2))
    gain = np.clip(shared / (size + 1e-300), 0, _MOST_GAIN)
    return gain * (gain * shared > _LEAST_USE * total)
