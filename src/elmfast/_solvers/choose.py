"""Which solver a kernel model gets, and which rows are its centres."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._features.basis import Basis
from elmfast._features.inputs import InputMap
from elmfast._features.stages import Radial
from elmfast._solvers.base import Solver
from elmfast._solvers.features import FeatureSolver
from elmfast._solvers.kernel import KernelSolver
from elmfast._types import Array


class KernelProblem(NamedTuple):
    inputs: InputMap
    nodes_at: Callable[[Array], Radial]  # from centres, which have been through `inputs`
    alpha: float
    fit_intercept: bool
    n_centers: int | str | None  # the user's parameter; None is every row
    seed: int
    needs_held_out: bool  # whether leave-one-out residuals will be asked for
    reweighted: bool  # whether solves with other weights will follow the first


def _basis_on_all_rows(rows: Rows, problem: KernelProblem) -> Basis:
    stage = problem.inputs.stage
    return Basis(stage, problem.nodes_at(stage(rows.load().X)), problem.inputs.links)


def kernel_solver(rows: Rows, problem: KernelProblem) -> Solver:
    """The penalty is the kernel's norm."""
    return KernelSolver(rows, _basis_on_all_rows(rows, problem), problem.alpha, problem.fit_intercept)


def center_layer_solver(rows: Rows, problem: KernelProblem) -> FeatureSolver:
    """The centres make a hidden layer, and the penalty is the coefficients' norm."""
    counted = rows if rows.weights is None else type(rows).of(rows.take(np.flatnonzero(rows.weights)))
    return FeatureSolver(rows, _basis_on_all_rows(counted, problem), problem.alpha, problem.fit_intercept)
