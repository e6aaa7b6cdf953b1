"""The scale, width and ridge of a classifier's hidden layer, by held-out log loss.

Squared error is a poor guide where classes are many: nearly all of it is then the part that no layer explains, and a
model that hardly moves its scores wins, though only their order counts.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from elmfast._data.rows import TableRows, evenly
from elmfast._diagnosis.diagnosis import Diagnosis, usual_weight
from elmfast._solvers.base import left_out, out_of_fold
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._tuning.class_search import walk
from elmfast._uncertainty.probabilities import held_out_log_loss

_SEARCH_ROWS, _TESTED_ROWS = 8192, 1024
_TESTED_CLASSES = 64
_START_ALPHA, _ALPHA_STEP = 0.01, 5.0
_FIRST_STEPS = 0, 3, -3, 6
_SCALED_WIDTH = 512  # wider layers keep the scale found at this width
_WORTH_DOUBLING = 0.02  # as a share of the loss


def search_class_layer(
    diagnosis: Diagnosis,
    basis_at: Callable[[int, int], Basis],
    moves_scale: bool,
    widths: list[int],
    alpha: float | None,
    fit_intercept: bool,
) -> tuple[int, int, float]:
    """The steps of the scale and the width, which `basis_at` takes, and the ridge. Some classes stand for all."""
    sample = diagnosis.sample_at(diagnosis.spread_rows(_SEARCH_ROWS))
    block, members = sample.block, np.arange(len(sample.indices))
    if block.Y.shape[1] > _TESTED_CLASSES:
        present = np.flatnonzero(block.Y.max(axis=0) > 0)
        block = block._replace(Y=block.Y.take(present[evenly(len(present), _TESTED_CLASSES)], axis=1))
        members = np.flatnonzero(block.Y.max(axis=1) > 0)
    members, folds = members[evenly(len(members), _TESTED_ROWS)], diagnosis.folds_of(sample)
    tested, start = block.take(members), _START_ALPHA * usual_weight(block.weights) if alpha is None else alpha

    @lru_cache(2)  # a solver keeps its sums for the next ridge
    def solver_at(steps: int, width: int) -> FeatureSolver:
        return FeatureSolver(TableRows.of(block), basis_at(steps, width), start, fit_intercept)

    def loss(width: int, origin: tuple[int, int], i: int, j: int) -> float:
        solver = solver_at(origin[1] + j, width)
        solver.alpha = start * _ALPHA_STEP ** (origin[0] + i)
        if folds:
            residuals = out_of_fold(solver, block.weights, folds).residuals[members]
        else:
            solution = solver.solve(block.weights)
            leverage = solver.leverages(solution.equations, tested)
            residuals = left_out(tested.Y - solution.model(tested.X), leverage, tested.weights).residuals
        return held_out_log_loss(tested.Y, residuals, tested.weights) if np.isfinite(residuals).any() else np.inf

    # Where the layer is far too smooth or too steep, the loss is flat and shows no way to walk.
    first = min(_FIRST_STEPS, key=partial(loss, widths[0], (0, 0), 0)) if moves_scale else 0
    lowest, place, chosen = np.inf, (0, first), widths[0]
    for width in widths:
        moves = [alpha is None, moves_scale and (width == widths[0] or width <= _SCALED_WIDTH)]
        found, (i, j) = walk(partial(loss, width, place), moves)
        if not found < (1 - _WORTH_DOUBLING) * lowest:
            break
        lowest, place, chosen = found, (place[0] + i, place[1] + j), width
    return place[1], chosen, start * _ALPHA_STEP ** place[0]
