"""Which method a model on kernel centres gets, and which rows are its centres.

Each choice is between a factorisation and an iteration, by their estimated costs. The iteration is told what the
factorisation is worth, and falls back on it rather than spend more.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._memory import fits_in_memory
from elmfast._numbers import FLOAT_BYTES
from elmfast._solvers.base import Solver
from elmfast._solvers.costs import entry_cost
from elmfast._solvers.features import FeatureSolver
from elmfast._solvers.iterative import KernelIteration
from elmfast._solvers.kernel import KernelSolver
from elmfast._solvers.local import LocalSolver
from elmfast._solvers.normal import NormalSolver
from elmfast._solvers.nystrom import Centers, NystromSolver, SampledNystromSolver, choose_centers
from elmfast._solvers.wide import WideSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial
from elmfast._stages.inputs import InputMap
from elmfast._types import Array, Indices

# What n_centers="auto" affords: rows for the exact solve, rows for its factorisation, and centres beyond those.
EXACT_ROWS, FACTORED_ROWS, AUTO_CENTERS = 50_000, 20_000, 3_000
# The same for a hidden layer: the rows that are all centres, and the centres that many rows still get.
_FULL_LAYER_ROWS, _FEWEST_CENTERS = 5_000, 1_000
# Up to here the closed form of leave-one-out is worth its n³, and an iteration goes as far as a factorisation would.
_FEW_ROWS = 4_096
_FINEST, _FINE = 1e-10, 4e-7  # errors of prediction, as shares of the target's deviation
_FEWEST_STEPS = 16  # a factorisation that is worth fewer steps than this is made at once
_MOST_STEPS = 300  # before "auto" gives up the exact solve

# n_centers="fast": rows that are solved in float64, and exactly; beyond those, the wide centres and a leaf's members.
DOUBLE_ROWS, DIRECT_ROWS, WIDE_CENTERS, LEAF_MEMBERS = 1_024, 2_048, 512, 768
# Where the leaves matter much, the solve carries on: to the exact one on so many rows, or else to larger leaves, for so
# many rows times members squared.
_LEAF_GROWTH, _CARRIED_ROWS, _CARRIED_WORK = 10, 10_000, 5e10
LOCAL_CELLS = 2**25  # the leaves keep at most this many numbers of their rows
_SINGLE_NOISE = 3e-4  # the least noise, as a share of the kernel's diagonal, that hides the rounding of float32
_SINGLE_RANGE = 1e10  # and how far targets and weights may then be from 1, either way
_NEGLIGIBLE = 1e-3  # of the noise: a part of the kernel that is not worth more centres


class KernelProblem(NamedTuple):
    inputs: InputMap
    nodes_at: Callable[[Array], Radial]  # from centres, which have been through `inputs`
    alpha: float
    fit_intercept: bool
    n_centers: int | str | None  # the user's parameter; None is every row
    seed: int
    needs_held_out: bool  # whether leave-one-out residuals will be asked for


def _basis_on(X: Array, problem: KernelProblem) -> Basis:
    stage = problem.inputs.stage
    return Basis(stage, problem.nodes_at(stage(X)), problem.inputs.links)


def _draw_rows(rows: Rows, count: int, seed: int) -> Indices:
    """At most `count` of the rows that have weight, ascending."""
    counted = rows.counted
    return counted if count >= len(counted) else np.sort(np.random.default_rng(seed).choice(counted, count, False))


def _centers(rows: Rows, problem: KernelProblem, count: int, negligible: float = 0.0) -> Centers:
    candidates = _draw_rows(rows, count + max(count // 2, 500), problem.seed)
    return choose_centers(
        rows, _basis_on(rows.take(candidates).X, problem), candidates, count, problem.seed, negligible
    )


def _nystrom_solver(rows: Rows, problem: KernelProblem, n_centers: int) -> Solver:
    direct = NystromSolver(rows, _centers(rows, problem, n_centers), problem.alpha, problem.fit_intercept)
    n, p = rows.n_rows, direct.n_columns
    steps_per_row = 2 * p / (n * entry_cost(direct.nodes, 2 * rows.n_targets))
    # A larger sample costs more to sum, and leaves fewer steps.
    steps = {
        times * p: (times + 3) * p * steps_per_row + 4 + 22 / np.log(times) for times in (6 << k for k in range(5))
    }
    size, direct_steps = min(steps, key=steps.__getitem__), n * steps_per_row + 1
    return SampledNystromSolver(direct, direct_steps, steps[size], size) if steps[size] < direct_steps else direct


def _exact_solver(rows: Rows, problem: KernelProblem) -> Solver:
    block, n = rows.load(), len(rows.counted)
    rows = rows if isinstance(rows, Rows) else Rows.of(block)
    basis = _basis_on(block.X, problem)
    assert isinstance(basis.nodes, Radial)
    direct = partial(KernelSolver, rows, basis, problem.alpha, problem.fit_intercept)
    product_cost = rows.n_rows**2 / 2 * entry_cost(basis.nodes, 2 * rows.n_targets)
    direct_cost = n**3 / 3 * (1 + problem.needs_held_out) + 2 * n * n * rows.n_targets
    if direct_cost < _FEWEST_STEPS * product_cost or (problem.needs_held_out and n <= _FEW_ROWS):
        return direct()
    fallback: Callable[[], Solver] = direct
    fallback_cost = direct_cost + product_cost
    if (
        isinstance(problem.n_centers, str)
        and n > AUTO_CENTERS
        and (n > FACTORED_ROWS or not fits_in_memory(FLOAT_BYTES * n * n))
    ):
        fallback, fallback_cost = partial(_nystrom_solver, rows, problem, AUTO_CENTERS), _MOST_STEPS * product_cost
    if problem.alpha == 0:
        return fallback()
    tolerance = _FINEST if rows.n_rows <= _FEW_ROWS else _FINE
    return KernelIteration(rows, basis, problem.alpha, problem.fit_intercept, tolerance, fallback, fallback_cost)


def _fast_solver(rows: Rows, problem: KernelProblem) -> Solver:
    """Only as exact as the noise makes worth while. Like the exact solve, it is the same on every run."""
    n, nodes_at, exact, problem = len(rows.counted), problem.nodes_at, problem, problem._replace(seed=0)
    weight = rows.weights.sum() / n
    noise, one = problem.alpha / weight, nodes_at(problem.inputs.stage(rows.take(slice(1)).X))
    sizes = np.append(np.ptp(rows.targets(), axis=0), [weight, one.kernel.diagonal])
    if noise > _SINGLE_NOISE * one.kernel.diagonal and 1 / _SINGLE_RANGE < sizes.min() <= sizes.max() < _SINGLE_RANGE:
        problem = problem._replace(nodes_at=lambda centers: replace(nodes_at(centers), dtype="float32"))
    if n <= DIRECT_ROWS:
        block = rows.load()
        return KernelSolver(Rows.of(block), _basis_on(block.X, problem), problem.alpha, problem.fit_intercept)
    centers = _centers(rows, problem, WIDE_CENTERS, _NEGLIGIBLE * noise)
    wide = WideSolver(rows, centers, problem.alpha, weight, problem.fit_intercept)
    if centers.unexplained <= _NEGLIGIBLE * noise:
        return wide
    row_cells = one.centers.shape[1] + 4 * rows.n_targets  # a row has coefficients in up to four leaves
    local = _draw_rows(rows, max(LOCAL_CELLS // row_cells, DIRECT_ROWS), problem.seed)
    # A wider halo is more accurate and costs only time, of which a small table has more to spare.
    n_own = int(np.clip(2.25 * np.sqrt(n), LEAF_MEMBERS / 4, LEAF_MEMBERS / 2))

    def finer(first: LocalSolver, improvement: float) -> Solver | None:
        """The more the leaves have gained, the more they lose at their borders, and so the larger they must be."""
        if (growth := round(1 + _LEAF_GROWTH * (improvement - 1))) < 2:
            return None
        if n <= min(2 * growth * LEAF_MEMBERS, _CARRIED_ROWS):
            return _exact_solver(rows, exact._replace(needs_held_out=False, n_centers=None))
        growth = min(growth, int(min(np.sqrt(_CARRIED_WORK / n), len(local) / 2) / LEAF_MEMBERS))
        return first.resized(growth * LEAF_MEMBERS, growth * n_own) if growth > 1 else None

    return LocalSolver(wide, problem.alpha, local, LEAF_MEMBERS, n_own, finer)


def kernel_solver(rows: Rows, problem: KernelProblem) -> Solver:
    """The penalty is the kernel's norm."""
    n, wanted = len(rows.counted), problem.n_centers
    if wanted == "fast" and n > DOUBLE_ROWS and problem.alpha > 0:
        return _fast_solver(rows, problem)
    if isinstance(wanted, str):
        wanted = None if n <= EXACT_ROWS else AUTO_CENTERS
    return _exact_solver(rows, problem) if wanted is None or wanted >= n else _nystrom_solver(rows, problem, wanted)


def center_layer_solver(rows: Rows, problem: KernelProblem) -> FeatureSolver | NormalSolver:
    """The centres make a hidden layer, and the penalty is the coefficients' norm."""
    n, wanted = len(rows.counted), problem.n_centers
    if isinstance(wanted, str):
        # Fewer centres on more rows keep n·m² at what the largest full layer costs, down to a floor.
        wanted = max(int(np.sqrt(_FULL_LAYER_ROWS**3 / n)), _FEWEST_CENTERS)
    chosen = _draw_rows(rows, wanted or n, problem.seed)
    basis = _basis_on(rows.take(chosen).X, problem)
    assert isinstance(basis.nodes, Radial)
    direct = FeatureSolver(rows, basis, problem.alpha, problem.fit_intercept)
    n, p = rows.n_rows, direct.n_columns
    steps = (n * p * p + p**3 / 3) / (n * p * entry_cost(basis.nodes, 2 * rows.n_targets) + 60 * p * p + 1e7)
    return NormalSolver(direct, steps, steps) if steps > _FEWEST_STEPS else direct
