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

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import stack_rows, thinned
from elmfast._ext.runtime import parallel_map
from elmfast._numbers import TINY
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solution, Solver
from elmfast._solvers.factor import row_squares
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


class _WideFit(NamedTuple):
    """The wide fit, and its values at the leaves' rows."""

    solution: FeatureSolution
    residuals: Array
    sketch: Array  # U
    leverage: Array
    errors: Array  # ρ
    deviation: Array


class _LeafFits(NamedTuple):
    """The leaves' fits before the gain: coefficients, and for each row a held-out prediction and its deviation."""

    coefficients: Array
    predicted: Array
    deviation: Array


@dataclass(frozen=True, eq=False)
class LocalSolution(Solution):
    gain: Array  # for each target
    parts: tuple[_WideFit, _LeafFits] | None = None  # unless it is rough

    def carried_on(self) -> Solution:
        """The finer solution keeps these held-out errors, which are then a little too large."""
        assert isinstance(self.solver, LocalSolver)
        if self.parts is None:
            return self
        (wide, fits), weights = self.parts, self.weights[self.solver.local]
        before, after = weights @ np.square([wide.errors, wide.errors - self.gain * fits.predicted])
        finer = self.solver.finer(float(np.sqrt(before / (after + TINY)).max()))
        return replace(finer.solve(self.weights), left_out=self.left_out) if finer else self


class LocalSolver(Solver):
    """The leaves hold the rows `local`. Each has `n_members`, of which at most `n_own` are its own.

    `finer` gives a costlier solver, if one is due where the leaves divide the wide fit's error by so much.
    """

    def __init__(
        self,
        wide: WideSolver,
        alpha: float,
        local: Indices,
        n_members: int,
        n_own: int,
        finer: Callable[[float], Solver | None] = lambda _: None,
    ) -> None:
        self.finer = finer
        self.wide, self.rows, self.alpha, self.local, self.X = wide, wide.rows, alpha, local, wide.rows.take(local).X
        centers = stack_rows(lambda which: wide.basis.inputs(self.X[which]), *self.X.shape)
        self.nodes = replace(wide.nodes, centers=centers)
        kernel, some = self.nodes.kernel, thinned(centers, n_members)
        left = wide.unexplained_among(some)
        eigenvalue = _typical_eigenvalue(left, len(local)) * self.rows.weights[local].mean()
        self.most_gain = min(_MOST_GAIN, _LEEWAY * eigenvalue / (eigenvalue + alpha))
        stretch = column_stretch(some, left, kernel)
        self.tree = grow_tree(centers, stretch, kernel.categories, -(-len(local) // n_own), n_members)

    def _fit_leaf(self, rows: Indices, targets: Array, weights: Array, first_own: int | None) -> Dual | None:
        if not (weights := weights[self.local[rows]]).any():
            return None
        return solve_directly(KernelMatrix(self.nodes.take(rows), None), targets, weights, self.alpha, False, first_own)

    def _solution(self, weights: Array, fit: FeatureSolution, coefficients: Array, gain: Array) -> LocalSolution:
        if not gain.any():
            return LocalSolution(self, weights, fit.model, None, fit.method, fit.n_centers, gain)
        leaves = Leaves(self.tree.splits, self.nodes, self.tree.members, coefficients * gain)
        model = self.wide.basis.model(fit.coefficients, fit.intercept, leaves)
        return LocalSolution(
            self, weights, model, None, "nystrom, leaves", int(np.count_nonzero(weights[self.local])), gain
        )

    def _solve_roughly(self, weights: Array, gain: Array) -> Solution:
        """With a known gain, and from at most half of each leaf's rows: the nearest that have weight."""
        fit, members = self.wide.solve(weights, rough=True), self.tree.members
        coefficients = np.zeros((*members.shape, len(gain)))
        if gain.any():
            residuals = fit.residuals[self.local]

            def fit_leaf(leaf: int) -> None:
                places = np.flatnonzero(weights[self.local[members[leaf]]])[-members.shape[1] // 2 :]
                if dual := self._fit_leaf(rows := members[leaf, places], residuals[rows], weights, None):
                    coefficients[leaf, places] = dual.coefficients

            parallel_map(fit_leaf, range(len(members)))
        return self._solution(weights, fit, coefficients, gain)

    def _fit_wide(self, weights: Array) -> _WideFit:
        fit = self.wide.solve(weights)
        residuals, sketch = fit.residuals[self.local], self.wide.sketch(fit.equations)
        U = stack_rows(lambda which: sketch(self.X[which]).astype(self.nodes.dtype), *self.X.shape)
        leverage = row_squares(U).astype(float) / U.shape[1]
        errors, deviation, _ = self.wide.left_out_by_sketch(
            residuals, leverage.copy(), fit.equations, weights, self.local
        )
        return _WideFit(fit, residuals, U, leverage, errors, np.asarray(deviation))

    def _fit_leaves(self, leaves: Indices, wide: _WideFit, weights: Array, out: _LeafFits) -> Indices:
        """Returns their own rows."""

        (_, residuals, U, leverage, errors, _), n_targets = wide, self.rows.n_targets

        def fit_leaf(leaf: int) -> Indices:
            rows, n_halo = self.tree.members[leaf], self.tree.n_halo[leaf]
            own, targets = rows[n_halo:], np.hstack([residuals[rows], U[rows]])
            out.coefficients[leaf] = out.predicted[own] = 0
            if (dual := self._fit_leaf(rows, targets, weights, n_halo)) and dual.left_out:
                Lr, LU = np.hsplit(targets[n_halo:] - dual.left_out.residuals, [n_targets])
                followed = (U[own] * LU).mean(axis=1) / (leverage[own] + TINY)  # (LH)ᵢᵢ over Hᵢᵢ
                out.coefficients[leaf, dual.kept] = dual.coefficients[:, :n_targets]
                out.predicted[own] = Lr + followed[:, None] * (errors[own] - residuals[own])
                out.deviation[own] = dual.left_out.deviation
            return own

        batches = progress(np.array_split(leaves, len(leaves) // _BATCH + 1), "leaves")
        return np.concatenate([leaves[:0], *(own for batch in batches for own in parallel_map(fit_leaf, batch))])

    def _fit_all_leaves(self, wide: _WideFit, weights: Array) -> _LeafFits:
        members, of_local = self.tree.members, weights[self.local]
        fits = _LeafFits(np.zeros((*members.shape, self.rows.n_targets)), 0 * wide.residuals, wide.deviation.copy())
        sizes = np.abs(wide.residuals) * (of_local > 0)[:, None]
        order = np.argsort(-(sizes / (sizes.mean(axis=0) + TINY)).max(axis=1)[members].mean(axis=1))
        tried = self._fit_leaves(order[:_BATCH], wide, weights, fits)
        if _gain(wide.errors[tried], fits.predicted[tried], of_local[tried], self.most_gain).any():
            self._fit_leaves(order[_BATCH:], wide, weights, fits)
        else:
            fits.predicted[:] = 0
        return fits

    def _can_stay(self, wide: _WideFit, weights: Array) -> bool:
        change = np.abs(weights - wide.solution.weights)
        pulls = (change[self.local] * wide.leverage)[:, None] * np.abs(wide.errors)
        few = np.count_nonzero(change[self.local]) == np.count_nonzero(change) <= len(self.tree.members)
        return bool(few and (pulls.max(axis=0) < _UNFELT * np.median(np.abs(wide.errors), axis=0)).all())

    def _fit(self, weights: Array, start: Solution | None) -> tuple[_WideFit, _LeafFits]:
        if not (isinstance(start, LocalSolution) and start.parts and self._can_stay(start.parts[0], weights)):
            return (wide := self._fit_wide(weights)), self._fit_all_leaves(wide, weights)
        wide, fits = start.parts
        if not fits.predicted.any():
            return wide, self._fit_all_leaves(wide, weights)
        touched = (weights != start.weights)[self.local][self.tree.members].any(axis=1)
        self._fit_leaves(np.flatnonzero(touched), wide, weights, fits := _LeafFits(*map(np.copy, fits)))
        return wide, fits

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        if rough and not leave_one_out and isinstance(start, LocalSolution):
            return self._solve_roughly(weights, start.gain)
        wide, fits = parts = self._fit(weights, start)
        gain = _gain(wide.errors, fits.predicted, weights[self.local], self.most_gain)
        solution = replace(self._solution(weights, wide.solution, fits.coefficients, gain), parts=parts)
        if not leave_one_out:
            return solution
        # Any rows beyond the leaves' are so many that their residuals pass for held-out ones.
        residuals = (wide.errors if len(self.local) == self.rows.n_rows else solution.residuals).copy()
        residuals[self.local], deviation = wide.errors - gain * fits.predicted, np.ones(len(residuals))
        deviation[self.local] = wide.deviation + min(gain.mean(), 1) * (fits.deviation - wide.deviation)
        return replace(solution, left_out=HeldOut(residuals, deviation))


def _typical_eigenvalue(sample: Array, n: int) -> float:
    """tr(E²)/tr(E) for a matrix E of n rows, from the part of it among some of them."""
    diagonal = np.square(sample.diagonal()).sum()
    return float((diagonal + (np.square(sample).sum() - diagonal) * n / len(sample)) / (sample.trace() + TINY))


def _gain(errors: Array, predicted: Array, weights: Array, most: float) -> Array:
    """For each target, the multiple of the predictions that is nearest to the errors, or 0 if it is of no use."""
    counted = weights > 0
    root = np.sqrt(weights[counted] / (weights.max() or 1))[:, None]
    errors, predicted = errors[counted] * root, predicted[counted] * root
    shared, size, total = np.sum([errors * predicted, predicted**2, errors**2], axis=1)
    gain = np.clip(shared / (size + TINY), 0, most)
    return gain * (gain * (2 * shared - gain * size) > _LEAST_USE * total)
