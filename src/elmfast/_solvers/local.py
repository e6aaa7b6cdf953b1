"""A kernel model of many rows, solved only as well as its noise matters, in a time that is linear in the rows.

Wide scales have low rank, so a few centres fitted to all rows carry them. What that fit leaves is local. So the rows
are cut into leaves, and each leaf fits the residuals r of its own and the nearest other rows, exactly, with the same
kernel. A leaf has few rows and also fits some noise, so its fit is multiplied by a gain, which leave-one-out chooses.

Both fits are linear: say H and L, where L leaves each row's own target out. Without row i, the wide fit's residuals
would be r + Hᵢρᵢ, where Hᵢ is H's column and ρᵢ is the row's own leave-one-out residual. So the leaves would predict
(Lr)ᵢ + (LH)ᵢᵢρᵢ there. A few random columns U with UUᵀW ≈ H, fitted beside r, give the diagonal of LH.

The leaves with the largest residuals go first. If even they gain nothing, the wide fit is the model.
"""

from dataclasses import dataclass, replace

import numpy as np

from elmfast._data.rows import stack_rows
from elmfast._ext.runtime import parallel_map
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solution, Solver, residuals_of
from elmfast._solvers.features import FeatureSolution
from elmfast._solvers.kernel import Dual, KernelMatrix, solve_directly
from elmfast._solvers.tree import grow_tree
from elmfast._solvers.wide import WideSolver
from elmfast._stages.leaves import Leaves
from elmfast._types import Array, Indices

_MOST_GAIN = 1.5
_LEAST_USE = 0.002  # the share of the squared error that the leaves must remove, to be kept
_BATCH = 16  # leaves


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

    def _fit_leaf(self, rows: Indices, targets: Array, weights: Array | None, first_own: int | None) -> Dual | None:
        if weights is not None and not (weights := weights[rows]).any():
            return None
        return solve_directly(KernelMatrix(self.nodes.take(rows), None), targets, weights, self.alpha, False, first_own)

    def _solution(self, fit: FeatureSolution, coefficients: Array, gain: Array, rough: bool) -> LocalSolution:
        if not gain.any():
            return LocalSolution(self, fit.weights, fit.model, None, fit.method, rough, gain)
        leaves = Leaves(self.tree.splits, self.nodes, self.tree.members, coefficients * gain)
        model = self.wide.basis.model(fit.coefficients, fit.intercept, leaves)
        return LocalSolution(self, fit.weights, model, None, "nystrom, leaves", rough, gain)

    def _solve_roughly(self, weights: Array | None, gain: Array) -> Solution:
        """With a known gain, and from each leaf's own rows alone."""
        fit, (_, members, n_halo) = self.wide.solve(weights, rough=True), self.tree
        coefficients = np.zeros((*members.shape, len(gain)))
        if gain.any():
            R, weights = fit.residuals[self.local], None if weights is None else weights[self.local]

            def fit_leaf(leaf: int) -> None:
                if dual := self._fit_leaf(own := members[leaf, n_halo[leaf] :], R[own], weights, None):
                    coefficients[leaf, n_halo[leaf] + dual.kept] = dual.coefficients

            parallel_map(fit_leaf, range(len(members)))
        return self._solution(fit, coefficients, gain, True)

    def solve(
        self, weights: Array | None, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        if rough and not leave_one_out and isinstance(start, LocalSolution):
            return self._solve_roughly(weights, start.gain)
        fit, local, (_, members, n_halo) = self.wide.solve(weights), self.local, self.tree
        R, weights, sketch = (
            fit.residuals[local],
            None if weights is None else weights[local],
            self.wide.sketch(fit.equations),
        )
        U = stack_rows(lambda which: sketch(self.X[which]).astype(self.nodes.dtype), *self.X.shape)
        squares, n_targets = np.einsum("ij,ij->i", U, U, dtype=np.float64), R.shape[1]
        errors, deviation, _ = self.wide.left_out_by_sketch(R, squares / U.shape[1], fit.equations, weights, local)
        coefficients, predicted, local_deviation = (
            np.zeros((*members.shape, n_targets)),
            np.zeros_like(R),
            np.ones(len(R)),
        )

        def fit_leaf(leaf: int) -> Indices:
            rows, own = members[leaf], members[leaf, n_halo[leaf] :]
            targets = np.hstack([R[rows], U[rows]])
            if (dual := self._fit_leaf(rows, targets, weights, n_halo[leaf])) and dual.left_out:
                coefficients[leaf, dual.kept] = dual.coefficients[:, :n_targets]
                LR, LU = np.hsplit(targets[n_halo[leaf] :] - dual.left_out.residuals, [n_targets])
                followed = np.einsum("ij,ij->i", U[own], LU) / (squares[own] + 1e-300)  # (LH)ᵢᵢ over Hᵢᵢ
                predicted[own] = LR + followed[:, None] * (errors[own] - R[own])
                local_deviation[own] = dual.left_out.deviation
            return own

        sizes = np.abs(R if weights is None else R * (weights > 0)[:, None])
        order = np.argsort(-(sizes / (sizes.mean(axis=0) + 1e-300)).max(axis=1)[members].mean(axis=1))
        for first in progress(range(0, len(order), _BATCH), "leaves"):
            tried = np.concatenate(parallel_map(fit_leaf, order[first : first + _BATCH]))
            if (
                not first
                and not _gain(errors[tried], predicted[tried], None if weights is None else weights[tried]).any()
            ):
                predicted[:] = 0
                break
        solution = self._solution(fit, coefficients, gain := _gain(errors, predicted, weights), False)
        if not leave_one_out:
            return solution
        # Any rows beyond the leaves' are so many that their residuals pass for held-out ones.
        residuals = np.empty_like(R) if len(R) == self.rows.n_rows else residuals_of(solution.model, self.rows)
        residuals[local], deviations = errors - gain * predicted, np.ones(len(residuals))
        deviations[local] = deviation + min(gain.mean(), 1) * (local_deviation - deviation)
        return replace(solution, left_out=HeldOut(residuals, deviations))


def _gain(errors: Array, predicted: Array, weights: Array | None) -> Array:
    """For each target, the multiple of the predictions that is nearest to the errors, or 0 if it is of no use."""
    counted: slice | Array = slice(None) if weights is None else weights > 0
    root = 1.0 if weights is None else np.sqrt(weights[counted] / (weights.max() or 1))[:, None]
    errors, predicted = errors[counted] * root, predicted[counted] * root
    shared, size, total = ((a * b).sum(axis=0) for a, b in ((errors, predicted), (predicted,) * 2, (errors,) * 2))
    gain = np.clip(shared / (size + 1e-300), 0, _MOST_GAIN)
    return gain * (gain * shared > _LEAST_USE * total)
