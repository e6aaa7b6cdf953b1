"""The scale, width and ridge of an explicit layer, by held-out error on a sample of the rows."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block
from elmfast._data.summary import Summary
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._progress import progress
from elmfast._solvers.features import MANY_ROWS_PER_COLUMN, FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._tuning.ridge import Scored, alpha_by_gcv, score_basis

_SEARCH_ROWS = 4096
_RECORD_ROWS = 1024
_SEARCH_TARGETS = 12  # each costs about as much as 37 more nodes
_SCALE_STEPS = 6  # each way from the start
# A smaller scale needs a smaller ridge, and extrapolates more wildly: it must clearly lower the log squared error.
_WORTH_A_STEP = ((1, 0.003), (-1, 0.03))
_SCALED_WIDTH = 256  # wider layers keep the scale found at this width
_WORTH_DOUBLING = 0.02  # the least fall in the log squared error


class LayerChoice(NamedTuple):
    scale: float
    width: int
    alpha: float  # for all of the diagnosis's rows


def widths_for(diagnosis: Diagnosis, widest: int = 1024) -> list[int]:
    """Doubling widths. Under a ridge, a layer may usefully be somewhat wider than the rows are many."""
    widths = [64]
    while widths[-1] < min(widest, 2 * len(diagnosis.sample.indices)):
        widths.append(2 * widths[-1])
    return widths


def _with_few_targets(block: Block) -> Block:
    """Random mixtures of many targets keep the sum of their squared errors, on average."""
    if (n_targets := block.Y.shape[1]) <= _SEARCH_TARGETS:
        return block
    scaled = block.Y * Summary.of(block.Y).inverse_deviation
    return block._replace(Y=scaled @ np.random.default_rng(0).standard_normal((n_targets, _SEARCH_TARGETS)))


def search_layer(
    diagnosis: Diagnosis,
    basis_at: Callable[[float, int], Basis],
    scale: float,
    step: float,
    widths: Sequence[int],
    fit_intercept: bool,
) -> LayerChoice:
    """Walk the scale by factors of `step` (1 leaves it alone), and take ever wider layers while that pays."""
    sample = diagnosis.trusted(_RECORD_ROWS if diagnosis.in_time else _SEARCH_ROWS)
    folds, block = diagnosis.folds_of(sample), _with_few_targets(sample.block)

    @cache
    def score(steps: int, width: int) -> Scored:
        return score_basis(basis_at(scale * step**steps, width), block, folds, fit_intercept)

    def walk(steps: int, width: int) -> int:
        for direction, least_gain in _WORTH_A_STEP if step != 1 else ():
            while abs(steps + direction) <= _SCALE_STEPS and (
                score(steps + direction, width).error < score(steps, width).error - least_gain
            ):
                steps += direction
        return steps

    steps, width = walk(0, widths[0]), widths[0]
    for wider in progress(widths[1:], "choosing the width"):
        moved = walk(steps, wider) if wider <= _SCALED_WIDTH else steps
        gain = score(steps, width).error - score(moved, wider).error
        if gain > 0:
            steps, width = moved, wider
        if not gain > _WORTH_DOUBLING:
            break
    return LayerChoice(scale * step**steps, width, score(steps, width).alpha * diagnosis.ridge_growth(sample))


def choose_ridge(diagnosis: Diagnosis, solver: FeatureSolver) -> float:
    """For a settled layer, on all rows. The solver keeps the statistics for its solve."""
    rows, basis = diagnosis.rows, solver.basis
    if diagnosis.scheme is not None:
        return search_layer(
            diagnosis, lambda _scale, _width: basis, 1, 1, [solver.n_columns], solver.fit_intercept
        ).alpha
    statistics = solver.statistics(diagnosis.weights)
    if statistics.count > max(_SEARCH_ROWS, MANY_ROWS_PER_COLUMN * solver.n_columns // 3):
        return alpha_by_gcv(statistics, rows.n_targets, solver.fit_intercept, basis.nodes.dtype)
    counted = rows.with_weights(diagnosis.weights).take(
        np.flatnonzero(diagnosis.weights) if diagnosis.weights is not None else slice(None)
    )
    return score_basis(basis, counted, None, solver.fit_intercept, statistics).alpha
