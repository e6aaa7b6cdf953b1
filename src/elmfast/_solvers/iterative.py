"""The exact solve of a kernel model without its n×n matrix, where that is estimated to be cheaper.

The system is the direct solver's. A ladder of preconditioners is tried, cheapest first, and an answer counts only
when its true float64 residual is small. Costs are in floating-point operations of a float64 matrix product.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._ext import linalg
from elmfast._memory import fits_in_memory, require_memory
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solver
from elmfast._solvers.conjugate import Operator, conjugate_gradients
from elmfast._solvers.costs import entry_cost, gradient_steps
from elmfast._solvers.factor import EPSILON, add_to_diagonal
from elmfast._solvers.kernel import kernel_model, weighted_gram
from elmfast._solvers.pivots import PivotedCholesky
from elmfast._solvers.preconditioners import LowRank, SingleCholesky, find_neighbors
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial
from elmfast._types import Array, Indices

# Errors of prediction, as shares of the target's deviation.
_ROUGH, _FINE, _FINEST = 1e-3, 4e-7, 1e-10
_FINEST_ROWS = 4096
# Bounds on the condition number: for a low-rank factor in float32, for a float32 Cholesky, and for iterating at all.
_SINGLE, _SINGLE_FACTOR, _DOUBLE = 3e6, 1e9, 1e14
_LEAST_REACH, _MOST_REACH = 100, 1e4  # by how much a round of float32 products must, and can, cut the residual
_NEIGHBOR_COST = 280  # for each byte of the low-rank factor
_FACTOR_BYTES, _LEAST_CAPACITY = 640e6, 256


class _Outlook(NamedTuple):
    """Estimated costs under a low-rank preconditioner."""

    step: float
    plain: float  # of all steps
    neighbor_setup: float
    with_neighbors: float  # of all steps

    @property
    def wants_neighbors(self) -> bool:
        return self.neighbor_setup + self.with_neighbors < self.plain


class IterativeSolver(Solver):
    """Hands over for good to `fallback()` when no preconditioner is likely to beat `fallback_cost`."""

    method = "conjugate gradients"

    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        alpha: float,
        fit_intercept: bool,
        fallback: Callable[[], Solver],
        fallback_cost: float,
        needs_held_out: bool = False,
    ) -> None:
        assert isinstance(basis.nodes, Radial)
        self.rows, self.basis, self.alpha, self.fit_intercept = rows, basis, alpha, fit_intercept
        self.nodes, self.fallback, self.fallback_cost = basis.nodes, fallback, fallback_cost
        self.needs_held_out = needs_held_out
        row_bytes = 8 * (_LEAST_CAPACITY + 128 + 4 * rows.n_inputs + 32 * rows.n_targets)
        require_memory(rows.n_rows * row_bytes, "Set n_centers below the number of rows")
        X, self.Y, _ = rows.load()
        self.links = None if basis.links is None else basis.links(X)
        self.prior = self.nodes.weights.sum() + (0 if self.links is None else np.square(self.links).sum(axis=1))
        self.successor: Solver | None = None
        self.pivots: PivotedCholesky | None = None
        self.low_rank: LowRank | None = None
        self.low_rank_failed = False
        self.coefficients = self.fitted = np.zeros(self.Y.T.shape)  # a and Ka, a row per target
        self.root = np.zeros(rows.n_rows)
        self.fine = _FINEST if rows.n_rows <= _FINEST_ROWS else _FINE

    @cached_property
    def _single_nodes(self) -> Radial:
        return replace(self.nodes, dtype="float32")

    @cached_property
    def _neighbors(self) -> Indices:
        return find_neighbors(self.nodes.centers, 0)

    def _kernel_times(self, vectors: Array, single: bool = False) -> Array:
        sizes = np.abs(vectors).max(axis=1, keepdims=True) + 1e-300
        nodes = self._single_nodes if single else self.nodes
        product = nodes.layer.apply_symmetric(nodes.centers, vectors / sizes) * sizes
        return product if self.links is None else product + vectors @ self.links @ self.links.T

    def _step_cost(self, single: bool, rank: float) -> float:
        """One product with K, and two with a factor of this rank, which wait for memory."""
        n, n_targets = self.Y.shape
        cost = n * n / 2 * entry_cost(self.nodes, 2 * n_targets) + n * rank * (60 * min(n_targets, 3) + 4 * n_targets)
        return cost / (2.2 if single else 1) + 1e4 * n * n_targets**0.5 + 1e7

    def _outlook(self, pivots: PivotedCholesky, shrinkage: float = 1) -> _Outlook:
        """If the largest eigenvalue that the pivots leave were to shrink by this factor."""
        n, rank = pivots.factor.shape
        largest_left = min(2 * pivots.last_gain, pivots.unexplained @ pivots.weights) * shrinkage
        step = self._step_cost(pivots.factor.dtype == np.float32, rank)
        plain = gradient_steps(1 + largest_left / self.alpha, self.fine) * step
        setup = 7e5 * n + _NEIGHBOR_COST * pivots.factor.nbytes + 2 * step * ("_neighbors" not in self.__dict__)
        # Neighbours help most where the spectrum falls slowly: that is the mark of a narrow scale.
        return _Outlook(step, plain, setup, plain * np.clip(pivots.decay / 4, 1 / 3, 0.9))

    def _grow_pivots(self, single: bool, budget: float) -> PivotedCholesky:
        """Add pivots until more would cost as much as they save, which is sooner when the spectrum falls slowly."""
        n, dtype = len(self.Y), np.dtype(np.float32 if single else np.float64)
        unit_cost = n * dtype.itemsize / 3  # of the factor and its Gram matrix, for each squared unit of rank
        capacity = max(
            1, min(n / 3, np.sqrt(budget / 2 / unit_cost), max(_FACTOR_BYTES / dtype.itemsize / n, _LEAST_CAPACITY))
        )
        pivots = PivotedCholesky(self.nodes, self.links, self.root**2, int(capacity), dtype, 0)
        for _ in progress(count(), "pivots"):
            if not pivots.grow():
                break
            now, spent = self._outlook(pivots), unit_cost * pivots.rank**2
            ahead = now.plain
            if now.wants_neighbors or self.needs_held_out:
                ahead, spent = (
                    now.with_neighbors,
                    spent * (1 + self.needs_held_out) + _NEIGHBOR_COST * pivots.factor.nbytes / 2,
                )
            if spent > np.clip(pivots.decay / 5, 0.1, 0.5) * ahead:
                break
            at_capacity = self._outlook(pivots, (len(pivots.pivots) / capacity) ** (1 + pivots.decay))
            if spent > budget / 50 and at_capacity.with_neighbors > budget / 2:
                break
        return pivots

    def _make_low_rank(self, with_neighbors: bool) -> LowRank:
        assert self.pivots is not None
        # Rows without weight keep a trace of it, too small to matter, by which their variance can be read.
        root = np.maximum(self.root, np.sqrt(1e-3 * self.alpha / (len(self.root) * np.mean(self.prior))))
        self.low_rank = LowRank(self.pivots, self._neighbors if with_neighbors else None, root, self.alpha)
        return self.low_rank

    def _low_rank_rung(self, single: bool, budget: float) -> Iterator[tuple[Operator, bool, float]]:
        if self.pivots is None or (self.pivots.factor.dtype == np.float32 and not single):
            self.pivots = None
            self.pivots = self._grow_pivots(single, budget)
        step, plain, setup, with_neighbors = outlook = self._outlook(self.pivots)
        # The estimate can be far too gloomy for narrow scales, so a trial that costs little is always made.
        if min(plain, setup + with_neighbors, 8 * (setup + 6 * step)) < budget:
            low_rank = self._make_low_rank(outlook.wants_neighbors or self.needs_held_out)
            # Each round in float32 ends with a product in float64, which only a long iteration pays for.
            if single or (self.reach > _LEAST_REACH and with_neighbors > 20 * step):
                yield low_rank, True, 0.7 * budget / step  # rounds restart, and so take more steps than foreseen
            if not single:
                yield low_rank, False, budget / step

    def _ladder(self, condition: float) -> Iterator[tuple[Operator, bool, float]]:
        """A preconditioner, whether to iterate in float32, and how many steps are worth taking."""
        n, single = len(self.Y), condition < _SINGLE
        factor_step = self._step_cost(single, n / 2)
        factor_cost = n**3 / 6 + (4 + condition / 2e8) * factor_step + 2 * self._step_cost(False, 0)
        factors = condition < _SINGLE_FACTOR and factor_cost < self.fallback_cost and fits_in_memory(4 * n * n)
        if condition < _DOUBLE and not self.low_rank_failed:
            yield from self._low_rank_rung(single, factor_cost if factors else self.fallback_cost)
            if single and not factors:
                yield from self._low_rank_rung(False, self.fallback_cost)
        self.low_rank_failed, self.pivots, self.low_rank = True, None, None
        if factors:
            scale = np.max(self.root**2 * self.prior)
            gram = weighted_gram(self.nodes, self.links, self.root / np.sqrt(scale), np.empty((n, n), np.float32))
            # The shift covers float32's rounding, which would otherwise break the factorisation.
            if linalg.cholesky(add_to_diagonal(gram, max(self.alpha / scale, 1e-7 * np.sqrt(n)))):
                yield SingleCholesky(gram), single, self.fallback_cost / factor_step

    def _balanced(self, vectors: Array) -> Array:
        """Without their part along S·1, which the intercept takes."""
        if not self.fit_intercept:
            return vectors
        return vectors - (vectors @ self.root / (self.root @ self.root))[:, None] * self.root

    def _constrained(self, precondition: Operator) -> Operator:
        """The inverse among the steps that keep Σa = 0."""
        if not self.fit_intercept:
            return precondition
        solved_ones = precondition(self.root[None])[0]
        solved_ones /= solved_ones @ self.root

        def constrained(vectors: Array) -> Array:
            solved = precondition(vectors)
            return solved - (solved @ self.root)[:, None] * solved_ones

        return constrained

    def _residual(self) -> Array:
        solved = np.divide(self.coefficients, self.root, out=np.zeros_like(self.targets), where=self.root > 0)
        return self._balanced((self.targets - self.fitted) * self.root - self.alpha * solved)

    def _move_to(self, coefficients: Array) -> None:
        self.coefficients = coefficients
        self.fitted = self._kernel_times(coefficients) if coefficients.any() else coefficients

    def _refine(self, preconditioner: Operator, single: bool, patience: float, tolerance: float) -> bool:
        """Rounds of conjugate gradients, each from the true residual, since their own drifts in float32."""
        precondition, root = self._constrained(preconditioner), self.root
        # A residual moves predictions by about itself over its row's √w, and by more as the ridge gets small.
        noise = self.alpha / np.mean(self.prior)
        row_sizes = np.maximum(root, min(np.sqrt(noise), root.max()))
        allowed = tolerance * min(1, 2 * (noise / np.mean(root**2)) ** 0.25) * self.deviation[:, None] * row_sizes

        def apply(vectors: Array) -> Array:
            return self._balanced(self._kernel_times(vectors * root, single) * root + self.alpha * vectors)

        def excess(residual: Array, _: Array | None = None) -> float:
            return float(np.abs(residual / allowed).max())

        residual, cold = self._residual(), self._balanced(self.targets * root)
        if self.coefficients.any() and not np.vdot(residual, precondition(residual)) < np.vdot(
            cold, precondition(cold)
        ):
            self._move_to(np.zeros_like(cold))
            residual = cold
        reach = np.clip(self.reach, _LEAST_REACH, _MOST_REACH) if single else np.inf
        for attempt in count():
            if (left := excess(residual)) <= 1:
                break
            rounds = max(1, np.ceil(np.log(left) / np.log(reach)))
            step = conjugate_gradients(apply, precondition, residual, excess, patience, 0.8 * left ** (1 - 1 / rounds))
            if step is None:
                return False
            self._move_to(self.coefficients + step * root)
            residual = self._residual()
            if attempt and not excess(residual) < max(1, left / 4):
                # A factorisation would leave as much as this.
                rounding = 16 * EPSILON * np.linalg.norm(self.coefficients * self.prior, axis=1, keepdims=True)
                return bool((np.abs(residual) <= allowed + rounding * row_sizes).all())
        return True

    def _iterate(self, weights: Array | None, tolerance: float) -> bool:
        previous, self.root = self.root, np.ones(len(self.Y)) if weights is None else np.sqrt(weights)
        self.condition = float(np.sum(self.root**2 * self.prior) / self.alpha)
        self.reach = float(2e7 * self.alpha / (np.linalg.norm(self.root**2) * self.nodes.weights.sum()))
        summary = Summary.of(self.Y, weights)
        self.offset = summary.mean * self.fit_intercept
        self.targets = np.subtract(self.Y.T, self.offset[:, None], order="C")
        self.deviation = np.where(summary.varies, summary.deviation, np.abs(summary.mean) + (summary.mean == 0))
        # Start from the last solution. A coefficient is proportional to its row's weight, so some must shrink.
        if (shrunk := 2 * self.root < previous).any():
            start = self.coefficients.copy()
            start[:, shrunk] *= np.square(self.root[shrunk] / previous[shrunk])
            if self.fit_intercept:
                start -= start.sum(axis=1, keepdims=True) * self.root**2 / summary.weight
            self._move_to(start)
        for rung in self._ladder(self.condition):
            if self._refine(*rung, tolerance):
                return True
            del rung
        return False

    def _solve_within(self, weights: Array | None, tolerance: float) -> None:
        self.weights = weights
        if self.successor is None and self._iterate(weights, tolerance):
            weights, kept = self.root**2, np.flatnonzero(self.root)
            self.intercept = self.offset + self.fit_intercept * (self.targets - self.fitted) @ weights / weights.sum()
            basis = replace(self.basis, nodes=replace(self.nodes, centers=self.nodes.centers[kept]))
            links = None if self.links is None else self.links[kept]
            self.model = kernel_model(basis, links, self.coefficients.T[kept], self.intercept)
            return
        self.successor = self.successor or self.fallback()
        (self.successor.approach if tolerance == _ROUGH else self.successor.solve)(weights)
        self.model, self.method = self.successor.model, self.successor.method

    def solve(self, weights: Array | None) -> None:
        self._solve_within(weights, self.fine)

    def approach(self, weights: Array | None) -> None:
        self._solve_within(weights, self.fine if self.fine == _FINEST else _ROUGH)

    def finish(self) -> None:
        if self.successor is not None:
            self.successor.finish()
            self.model = self.successor.model
        elif self.fine != _FINEST:
            self.solve(self.weights)

    def residuals(self) -> Array:
        return self.Y - self.intercept - self.fitted.T if self.successor is None else self.successor.residuals()

    def _leave_one_out(self) -> HeldOut:
        """The closed form, with the diagonal of the inverse taken from a preconditioner that has neighbours."""
        if self.successor is not None:
            return self.successor.held_out()
        if self.pivots is None:
            self.pivots = self._grow_pivots(self.condition < _SINGLE, self.fallback_cost)
        has_neighbors = self.low_rank is not None and self.low_rank.sparse is not None
        low_rank = self.low_rank if self.low_rank is not None and has_neighbors else self._make_low_rank(True)
        weights = low_rank.root**2
        slack = np.clip(self.alpha * low_rank.inverse_diagonal(), self.alpha / (self.alpha + weights * self.prior), 1)
        # Where a row is all but interpolated, its coefficient has more correct digits than its residual.
        from_coefficients = self.alpha * self.coefficients.T / weights[:, None]
        residuals = np.where(slack[:, None] < 0.5, from_coefficients, self.residuals()) / slack[:, None]
        return HeldOut(residuals, np.sqrt(1 + (1 / slack - 1) / weights * np.mean(self.root[self.root > 0] ** 2)))
