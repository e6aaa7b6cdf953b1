"""A kernel model of many rows, solved only as well as its noise matters, in a time that is linear in the rows.

Wide scales have low rank, so a few centres fitted to all rows carry them. What that fit leaves is local. So the rows
are cut into leaves, and each leaf fits the residuals r of its own and the nearest other rows, exactly, with the same
kernel. A leaf has few rows and also fits some noise, so its fit is multiplied by a gain, which leave-one-out chooses.
The exact solve would shrink what the centres leave by about λ/(λ + alpha), where λ is its typical eigenvalue. The gain
is at most a few times that. Else it would undo a ridge that folds have raised, since leave-one-out flatters a record.

Both fits are linear: say H and L, where L leaves each row's own target out. Without row i, the wide fit's residuals
would be r + Hᵢρᵢ, where Hᵢ is H's column and ρᵢ is the row's own leave-one-out residual. So the leaves would predict
(Lr)ᵢ + (LH)ᵢᵢρᵢ there. A few random columns U with UUᵀW ≈ H, fitted beside r, give the diagonal of LH.

The leaves with the largest residuals go first. If even they gain nothing, the wide fit is the model. When only a few
weights change, and too little to move the wide fit, only the leaves that hold those rows are solved again.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import evenly, stack_rows
from elmfast._ext.runtime import parallel_map
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solution, Solver, residuals_of
from elmfast._solvers.features import FeatureSolution
from elmfast._solvers.kernel import Dual, KernelMatrix, solve_directly
from elmfast._solvers.tree import column_stretch, grow_tree
from elmfast._solvers.wide import WideSolver
from elmfast._stages.leaves import Leaves
from elmfast._types import Array, Indices

_MOST_GAIN, _LEEWAY = 1.5, 3
_LEAST_USE = 0.002  # the share of the squared error that the leaves must remove, to be kept
_UNFELT = 0.1  # of the noise: how far a change of weights may be due to move the wide fit, for it to stay
_BATCH = 16  # leaves


class _Wide(NamedTuple):
    """The wide fit, and its values at the leaves' rows."""

    fit: FeatureSolution
    R: Array
    U: Array
    leverage: Array  # by the sketch U
    errors: Array  # ρ
    deviation: Array


class _Fits(NamedTuple):
    """The leaves' fits before the gain: coefficients, and for each row a held-out prediction and its deviation."""

    coefficients: Array
    predicted: Array
    deviation: Array


@dataclass(frozen=True, eq=False)
class LocalSolution(Solution):
    gain: Array  # for each target
    parts: tuple[_Wide, _Fits] | None = None  # unless it is rough

    @property
    def n_centers(self) -> int:
        assert isinstance(self.solver, LocalSolver)
        counted = len(self.solver.local) if self.weights is None else np.count_nonzero(self.weights[self.solver.local])
        return int(counted) if self.gain.any() else self.solver.wide.nodes.n_nodes


class LocalSolver(Solver):
    """The leaves hold the rows `local`. Each has `n_members`, of which at most `n_own` are its own."""

    def __init__(self, wide: WideSolver, alpha: float, local: Indices, n_members: int, n_own: int) -> None:
        self.wide, self.rows, self.alpha, self.local, self.X = wide, wide.rows, alpha, local, wide.rows.take(local).X
        centers = stack_rows(lambda which: wide.basis.inputs(self.X[which]), *self.X.shape)
        self.nodes = replace(wide.nodes, centers=centers)
        kernel, some = self.nodes.kernel, centers[evenly(len(local), n_members)]
        left = wide.unexplained_among(some)
        total_weight = self._each(self.rows.weights)[local].sum()
        eigenvalue = _typical_eigenvalue(left, len(local)) * total_weight / len(local)
        self.most_gain = min(_MOST_GAIN, _LEEWAY * eigenvalue / (eigenvalue + alpha))
        stretch = column_stretch(some, left, kernel)
        self.tree = grow_tree(centers, stretch, kernel.categories, -(-len(local) // n_own), n_members)

    def _fit_leaf(self, rows: Indices, targets: Array, weights: Array, first_own: int | None) -> Dual | None:
        if not (weights := weights[self.local[rows]]).any():
            return None
        return solve_directly(KernelMatrix(self.nodes.take(rows), None), targets, weights, self.alpha, False, first_own)

    def _solution(self, weights: Array | None, fit: FeatureSolution, coefficients: Array, gain: Array) -> LocalSolution:
        if not gain.any():
            return LocalSolution(self, weights, fit.model, None, fit.method, False, gain)
        leaves = Leaves(self.tree.splits, self.nodes, self.tree.members, coefficients * gain)
        model = self.wide.basis.model(fit.coefficients, fit.intercept, leaves)
        return LocalSolution(self, weights, model, None, "nystrom, leaves", False, gain)

    def _solve_roughly(self, weights: Array | None, gain: Array) -> Solution:
        """With a known gain, and from at most half of each leaf's rows: the nearest that have weight."""
        fit, members = self.wide.solve(weights, rough=True), self.tree.members
        coefficients = np.zeros((*members.shape, len(gain)))
        if gain.any():
            R, each = fit.residuals[self.local], self._each(weights)

            def fit_leaf(leaf: int) -> None:
                places = np.flatnonzero(each[self.local[members[leaf]]])[-members.shape[1] // 2 :]
                if dual := self._fit_leaf(rows := members[leaf, places], R[rows], each, None):
                    coefficients[leaf, places] = dual.coefficients

            parallel_map(fit_leaf, range(len(members)))
        return replace(self._solution(weights, fit, coefficients, gain), rough=True)

    def _each(self, weights: Array | None) -> Array:
        return np.ones(self.rows.n_rows) if weights is None else weights

    def _fit_wide(self, weights: Array | None) -> _Wide:
        fit = self.wide.solve(weights)
        R, sketch = fit.residuals[self.local], self.wide.sketch(fit.equations)
        U = stack_rows(lambda which: sketch(self.X[which]).astype(self.nodes.dtype), *self.X.shape)
        leverage, of_local = np.einsum("ij,ij->i", U, U, dtype=np.float64) / U.shape[1], self._each(weights)[self.local]
        held_out = self.wide.left_out_by_sketch(R, leverage.copy(), fit.equations, of_local, self.local)
        return _Wide(fit, R, U, leverage, held_out.residuals, np.asarray(held_out.deviation))

    def _fit_leaves(self, leaves: Indices, wide: _Wide, weights: Array, out: _Fits) -> Indices:
        """Returns their own rows."""
        (_, R, U, leverage, errors, _), n_targets = wide, wide.R.shape[1]

        def fit_leaf(leaf: int) -> Indices:
            rows, n_halo = self.tree.members[leaf], self.tree.n_halo[leaf]
            own, targets = rows[n_halo:], np.hstack([R[rows], U[rows]])
            out.coefficients[leaf] = out.predicted[own] = 0
            if (dual := self._fit_leaf(rows, targets, weights, n_halo)) and dual.left_out:
                LR, LU = np.hsplit(targets[n_halo:] - dual.left_out.residuals, [n_targets])
                followed = (U[own] * LU).mean(axis=1) / (leverage[own] + 1e-300)  # (LH)ᵢᵢ over Hᵢᵢ
                out.coefficients[leaf, dual.kept] = dual.coefficients[:, :n_targets]
                out.predicted[own] = LR + followed[:, None] * (errors[own] - R[own])
                out.deviation[own] = dual.left_out.deviation
            return own

        batches = progress(np.array_split(leaves, len(leaves) // _BATCH + 1), "leaves")
        return np.concatenate([leaves[:0], *(own for batch in batches for own in parallel_map(fit_leaf, batch))])

    def _fit_all_leaves(self, wide: _Wide, each: Array) -> _Fits:
        members = self.tree.members
        blank = _Fits(np.zeros((*members.shape, self.rows.n_targets)), np.zeros_like(wide.R), wide.deviation.copy())
        fits, sizes = _Fits(*map(np.copy, blank)), np.abs(wide.R) * (each[self.local] > 0)[:, None]
        order = np.argsort(-(sizes / (sizes.mean(axis=0) + 1e-300)).max(axis=1)[members].mean(axis=1))
        tried = self._fit_leaves(order[:_BATCH], wide, each, fits)
        if not _gain(wide.errors[tried], fits.predicted[tried], each[self.local[tried]], self.most_gain).any():
            return blank
        self._fit_leaves(order[_BATCH:], wide, each, fits)
        return fits

    def _can_stay(self, wide: _Wide, each: Array) -> bool:
        change = np.abs(each - self._each(wide.fit.weights))
        pulls = (change[self.local] * wide.leverage)[:, None] * np.abs(wide.errors)
        few = np.count_nonzero(change[self.local]) == np.count_nonzero(change) <= len(self.tree.members)
        return bool(few and (pulls.max(axis=0) < _UNFELT * np.median(np.abs(wide.errors), axis=0)).all())

    def _fit(self, weights: Array | None, start: Solution | None) -> tuple[_Wide, _Fits]:
        each = self._each(weights)
        if not (isinstance(start, LocalSolution) and start.parts and self._can_stay(start.parts[0], each)):
            return (wide := self._fit_wide(weights)), self._fit_all_leaves(wide, each)
        wide, fits = start.parts
        if not fits.predicted.any():
            return wide, self._fit_all_leaves(wide, each)
        touched = (each != self._each(start.weights))[self.local][self.tree.members].any(axis=1)
        self._fit_leaves(np.flatnonzero(touched), wide, each, fits := _Fits(*map(np.copy, fits)))
        return wide, fits

    def solve(
        self, weights: Array | None, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        if rough and not leave_one_out and isinstance(start, LocalSolution):
            return self._solve_roughly(weights, start.gain)
        wide, fits = parts = self._fit(weights, start)
        gain = _gain(wide.errors, fits.predicted, self._each(weights)[self.local], self.most_gain)
        solution = replace(self._solution(weights, wide.fit, fits.coefficients, gain), parts=parts)
        if not leave_one_out:
            return solution
        # Any rows beyond the leaves' are so many that their residuals pass for held-out ones.
        residuals = (
            np.empty_like(wide.R) if len(wide.R) == self.rows.n_rows else residuals_of(solution.model, self.rows)
        )
        residuals[self.local], deviation = wide.errors - gain * fits.predicted, np.ones(len(residuals))
        deviation[self.local] = wide.deviation + min(gain.mean(), 1) * (fits.deviation - wide.deviation)
        return replace(solution, left_out=HeldOut(residuals, deviation))


def _typical_eigenvalue(sample: Array, n: int) -> float:
    """tr(E²)/tr(E) for a matrix E of n rows, from the part of it among some of them."""
    diagonal = np.square(sample.diagonal()).sum()
    return float((diagonal + (np.square(sample).sum() - diagonal) * n / len(sample)) / max(sample.trace(), 1e-300))


def _gain(errors: Array, predicted: Array, weights: Array, most: float) -> Array:
    """For each target, the multiple of the predictions that is nearest to the errors, or 0 if it is of no use."""
    counted = weights > 0
    root = np.sqrt(weights[counted] / (weights.max() or 1))[:, None]
    errors, predicted = errors[counted] * root, predicted[counted] * root
    shared, size, total = ((a * b).sum(axis=0) for a, b in ((errors, predicted), (predicted,) * 2, (errors,) * 2))
    gain = np.clip(shared / (size + 1e-300), 0, most)
    return gain * (gain * (2 * shared - gain * size) > _LEAST_USE * total)
