"""A kernel model of many rows, solved only as well as its noise matters, in a time that is linear in the rows.

Wide scales have low rank, so a few centres fitted to all rows carry them. What that fit leaves is local. So the rows
are cut into leaves, and each leaf fits the residuals r of its own and the nearest other rows, exactly, with the same
kernel. A leaf has few rows and also fits some noise, so its fit is multiplied by a gain, which leave-one-out chooses.
The exact solve would shrink what the centres leave by about λ/(λ + alpha), where λ is its typical eigenvalue. The gain
is at most a few times that. Else it would undo a ridge that folds have raised, since leave-one-out flatters a record.

Both fits are linear: say H and L, where L leaves each row's own target out. Without row i, the wide fit's residuals
would be r + Hᵢρᵢ, where Hᵢ is H's column and ρᵢ is the row's own leave-one-out residual. So the leaves would predict
(Lr)ᵢ + (LH)ᵢᵢρᵢ there. A few random columns U with UUᵀW ≈ H, fitted beside r, give the diagonal of LH.

The leaves with the largest residuals go first, in growing rounds. Once those so far gain nothing, the wide fit is the
model. When only a few weights change, and too little to move the wide fit, only the leaves that hold those rows are
solved again.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from math import ceil, log
from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import row_slices, thinned
from elmfast._data.rows import Rows
from elmfast._ext.layers import LeafSolver, rescale
from elmfast._numbers import TINY
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solution, Solver
from elmfast._solvers.factor import row_squares
from elmfast._solvers.features import SKETCH, FeatureSolution
from elmfast._solvers.tree import column_stretch, grow_tree
from elmfast._solvers.wide import WideSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Chain
from elmfast._stages.leaves import Leaves
from elmfast._types import Array, Indices

_MOST_GAIN, _LEEWAY = 1.5, 3
_LEAST_USE = 0.005  # the share of the squared error that the leaves must remove, to be kept
_UNFELT = 0.1  # of the noise: how far a change of weights may be due to move the wide fit, for it to stay
_FIRST_ROUND = 16  # leaves
_SURVEYED_ROWS = 768
_MOST_BYTES = 1 << 29  # for the leaves that are being solved at one time


class _WideFit(NamedTuple):
    """The wide fit, and its values at the leaves' rows."""

    solution: FeatureSolution
    targets: Array  # r beside U
    residuals: Array
    leverage: Array
    errors: Array  # ρ
    deviation: Array


class _LeafFits(NamedTuple):
    """The leaves' fits before the gain, as `LeafSolver` writes them."""

    coefficients: Array
    held_out: Array

    def predicted(self, wide: _WideFit, rows: Indices | slice = slice(None)) -> Array:
        """Each row's residual, as the leaves would predict it if no fit had seen that row."""
        followed = self.held_out[rows, -2] / (wide.leverage[rows] + TINY)  # (LH)ᵢᵢ over Hᵢᵢ
        return self.held_out[rows, :-2] + followed[:, None] * (wide.errors[rows] - wide.residuals[rows])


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
        before, after = weights @ np.square([wide.errors, wide.errors - self.gain * fits.predicted(wide)])
        finer = self.solver.finer(self.solver, float(np.sqrt(before / (after + TINY)).max()))
        start = self if isinstance(finer, LocalSolver) else None  # larger leaves keep the wide fit
        return replace(finer.solve(self.weights, start), left_out=self.left_out) if finer else self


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
        finer: Callable[["LocalSolver", float], Solver | None],
    ) -> None:
        self.finer, self.basis = finer, wide.basis
        self.wide, self.rows, self.alpha = wide, wide.rows, alpha
        self.local = slice(None) if len(local) == self.rows.n_rows else local
        self.X, self.Y, weights = wide.rows.take(self.local)
        centers = _stacked(lambda which: wide.basis.inputs(self.X[which]), len(local), wide.nodes.centers.shape[1])
        self.nodes = replace(wide.nodes, centers=centers)
        left = wide.unexplained_among(some := thinned(centers, _SURVEYED_ROWS))
        eigenvalue = _typical_eigenvalue(left, len(local)) * weights.mean()
        self.most_gain = min(_MOST_GAIN, _LEEWAY * eigenvalue / (eigenvalue + alpha))
        self.stretch = column_stretch(some, left, self.nodes.kernel)
        if len(local) == self.rows.n_rows and self.basis.links is None:
            # The leaves keep every row as the kernel sees it, so the wide fit's passes need not map the rows again.
            self.X, self.wide = centers, copy(wide)
            self.wide.rows, self.wide.basis = Rows(centers, self.Y, weights), Basis(Chain(), wide.nodes)
        self._cut(n_members, n_own)

    def _cut(self, n_members: int, n_own: int) -> None:
        nodes, n_leaves = self.nodes, -(-len(self.X) // n_own)
        self.tree = tree = grow_tree(nodes.centers, self.stretch, nodes.kernel.categories, n_leaves, n_members)
        self.leaves = LeafSolver(nodes, tree.members, tree.n_halo, self.rows.n_targets + SKETCH, _MOST_BYTES)

    def resized(self, n_members: int, n_own: int) -> "LocalSolver":
        (other := copy(self))._cut(n_members, n_own)
        return other

    def _noise(self, weights: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return self.alpha / weights[self.local]

    def _solution(self, weights: Array, fit: FeatureSolution, coefficients: Array, gain: Array) -> LocalSolution:
        leaves = Leaves(self.tree.splits, self.nodes, self.tree.members, coefficients * gain) if gain.any() else None
        model = self.basis.model(fit.coefficients, fit.intercept, leaves)
        if leaves is None:
            return LocalSolution(self, weights, model, None, fit.method, fit.n_centers, gain)
        return LocalSolution(
            self, weights, model, None, "nystrom, leaves", int(np.count_nonzero(weights[self.local])), gain
        )

    def _solve_roughly(self, weights: Array, gain: Array) -> Solution:
        """With a known gain, and from at most half of each leaf's rows: the nearest that have weight."""
        fit, members = self.wide.solve(weights, rough=True), self.tree.members
        coefficients = np.zeros((*members.shape, len(gain)))
        if gain.any():
            self.leaves.solve(np.arange(len(members)), fit.residuals[self.local], self._noise(weights), coefficients)
        return self._solution(weights, fit, coefficients, gain)

    def _fit_wide(self, weights: Array) -> _WideFit:
        fit, n_targets = self.wide.solve(weights), self.rows.n_targets
        directions, intercepts = self.wide.sketch(fit.equations)
        model = self.wide.basis.model(np.hstack([-fit.coefficients, directions]), np.append(-fit.intercept, intercepts))

        def targets_at(which: slice) -> Array:
            (both := model(self.X[which]))[:, :n_targets] += self.Y[which]
            return both

        targets = _stacked(targets_at, len(self.X), n_targets + SKETCH, self.nodes.dtype)
        residuals, U = targets[:, :n_targets].astype(float), targets[:, n_targets:]
        leverage = row_squares(U).astype(float) / SKETCH
        errors, deviation, _ = self.wide.left_out_by_sketch(
            residuals, leverage.copy(), fit.equations, weights, self.local
        )
        return _WideFit(fit, targets, residuals, leverage, errors, np.asarray(deviation))

    def _fit_all_leaves(self, wide: _WideFit, weights: Array) -> _LeafFits:
        (_, members, n_halo), of_local, (n, n_targets) = self.tree, weights[self.local], wide.errors.shape
        fits = _LeafFits(np.zeros((*members.shape, n_targets)), np.zeros((n, n_targets + 2)))
        sizes, noise = np.abs(wide.residuals) * (of_local > 0)[:, None], self._noise(weights)
        order = np.argsort(-(sizes / (sizes.mean(axis=0) + TINY)).max(axis=1).take(members).mean(axis=1))
        first, *later = np.split(order, [_FIRST_ROUND * 4**k for k in range(ceil(log(len(order) / _FIRST_ROUND, 4)))])
        self.leaves.solve(tried := first, wide.targets, noise, *fits)
        for leaves in progress(later, "leaves"):
            own = members[tried][np.arange(members.shape[1]) >= n_halo[tried, None]]
            if not _gain(wide.errors[own], fits.predicted(wide, own), of_local[own], self.most_gain).any():
                fits.held_out[own] = 0
                break
            self.leaves.solve(leaves, wide.targets, noise, *fits)
            tried = np.append(tried, leaves)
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
        if start.solver is not self or not fits.held_out.any():
            return wide, self._fit_all_leaves(wide, weights)
        touched = (weights != start.weights)[self.local][self.tree.members].any(axis=1)
        fits = _LeafFits(*map(np.copy, fits))
        self.leaves.solve(np.flatnonzero(touched), wide.targets, self._noise(weights), *fits)
        return wide, fits

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        if rough and not leave_one_out and isinstance(start, LocalSolution):
            return self._solve_roughly(weights, start.gain)
        wide, fits = parts = self._fit(weights, start)
        gain = _gain(wide.errors, predicted := fits.predicted(wide), of_local := weights[self.local], self.most_gain)
        solution = replace(self._solution(weights, wide.solution, fits.coefficients, gain), parts=parts)
        if not leave_one_out:
            return solution
        # Any rows beyond the leaves' are so many that their residuals pass for held-out ones.
        residuals = (wide.errors if len(self.X) == self.rows.n_rows else solution.residuals).copy()
        residuals[self.local], deviation = wide.errors - gain * predicted, np.ones(len(residuals))
        own = np.sqrt(1 + fits.held_out[:, -1] * (of_local.sum() / np.count_nonzero(of_local) / self.alpha))
        deviation[self.local] = wide.deviation + min(gain.mean(), 1) * (own - wide.deviation)
        return replace(solution, left_out=HeldOut(residuals, deviation))


def _stacked(function: Callable[[slice], Array], n_rows: int, width: int, dtype: str = "float64") -> Array:
    """All threads write the rows, since the first touch of so much memory takes longer than the copy."""
    table = np.empty((n_rows, width), dtype)
    for which in row_slices(n_rows, width):
        rescale(function(which), out=table[which])
    return table


def _typical_eigenvalue(sample: Array, n: int) -> float:
    """tr(E²)/tr(E) for a matrix E of n rows, from the part of it among some of them."""
    diagonal = np.square(sample.diagonal()).sum()
    return float((diagonal + (np.square(sample).sum() - diagonal) * n / len(sample)) / (sample.trace() + TINY))


def _gain(errors: Array, predicted: Array, weights: Array, most: float) -> Array:
    """For each target, the multiple of the predictions that is nearest to the errors, or 0 if it is of no use."""
    errors, shares = np.where(weights[:, None] > 0, errors, 0), weights / (weights.max() or 1)
    pairs = (predicted, predicted), (predicted, errors), (errors, errors)
    size, shared, total = (np.einsum("i,it,it->t", shares, *pair) for pair in pairs)
    gain = np.clip(shared / (size + TINY), 0, most)
    return gain * (gain * (2 * shared - gain * size) > _LEAST_USE * total)
