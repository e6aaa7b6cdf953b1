"""The scale, width and ridge of an explicit layer, by held-out error on a sample of the rows.

For classes the error is the log loss. Squared error is a poor guide where classes are many: nearly all of it is then
the part that no layer explains, and a model that hardly moves its scores wins, though only their order counts.
"""

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, Block, thinned
from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._progress import progress
from elmfast._solvers.base import Folds
from elmfast._solvers.features import FeatureSolver
from elmfast._solvers.ridge_path import Moments, RidgePath
from elmfast._solvers.statistics import measure_basis
from elmfast._stages.basis import Basis
from elmfast._tuning.ridge_walk import LEFT_OUT_ROWS, Scored, by_folds, by_gcv, by_leaving_out, walk_ridge
from elmfast._tuning.walk import walk

_SEARCH_TARGETS = 12  # each costs about as much as 37 more nodes
_SEARCH_CLASSES = 64
_SCALE_STEPS, _STEEP = range(-6, 9), 4
# The least fall in the log error that is worth a step of the scale. A smaller scale needs a smaller ridge, and
# extrapolates more wildly, so its gain must be clear. So must any gain on folds, which are noisy judges.
_SLIGHT_GAIN, _CLEAR_GAIN = 0.003, 0.03
_NARROWEST = 128
_SCALED_WIDTH = 384  # wider layers keep the scale found at this width
_WORTH_DOUBLING = 0.02  # the least fall in the log error


class SearchedLayer(NamedTuple):
    scale: float
    width: int
    alpha: float  # for all of the diagnosis's rows
    n_rows: int  # that it was chosen on


def widths_for(diagnosis: Diagnosis, widest: int) -> list[int]:
    """Doubling widths. Under a ridge, a layer may usefully be somewhat wider than the rows are many."""
    n_rows = len(diagnosis.sample.indices)
    widths = [_NARROWEST if 2 * n_rows > _NARROWEST and not diagnosis.in_time else _NARROWEST // 2]
    while widths[-1] < min(widest, 2 * n_rows):
        widths.append(2 * widths[-1])
    return widths


def search_rows(diagnosis: Diagnosis) -> Sample:
    """A large table can spare an eighth of its rows. A few classes or targets stand for many."""
    count = ENOUGH_ROWS if diagnosis.scheme else np.clip(diagnosis.rows.n_rows // 8, ENOUGH_ROWS, 2 * ENOUGH_ROWS)
    indices, block = diagnosis.trusted(LEFT_OUT_ROWS if diagnosis.in_time else count)
    if block.Y.shape[1] > (most := _SEARCH_CLASSES if diagnosis.of_classes else _SEARCH_TARGETS):
        present = np.flatnonzero((block.Y.max(axis=0) > 0) | (not diagnosis.of_classes))
        block = block._replace(Y=block.Y.take(thinned(present, most), axis=1))
    return Sample(indices, block)


def _best_ridge(
    basis: Basis, moments: Moments, block: Block | None, folds: Folds, of_classes: bool, guess: float | None
) -> Scored:
    """`block` holds the moments' rows, unless they are too many to load. Without a guess, all ridges are tried."""
    if block and folds:
        cost = by_folds(moments, basis, block, folds, of_classes)
    elif block and (of_classes or len(block.X) <= LEFT_OUT_ROWS):
        # If only some classes are searched on, the rows of the others have no label among them.
        is_tested = block.Y.max(axis=1) > 0 if of_classes and block.Y.shape[1] > 1 else block.weights > 0
        X, Y, weights = block.take(thinned(np.flatnonzero(is_tested), LEFT_OUT_ROWS))
        cost = by_leaving_out(moments, Block(basis.columns(X), Y, weights), of_classes)
    else:
        cost = by_gcv(moments)
    return walk_ridge(moments, cost, guess or RidgePath(moments).best_alpha())


def search_layer(
    diagnosis: Diagnosis,
    basis_at: Callable[[float, int], Basis],
    scale: float,
    step: float,
    widths: Sequence[int],
    fit_intercept: bool,
    guess: float | None = None,
) -> SearchedLayer:
    """Walk the scale by factors of `step` (1 leaves it alone), and take ever wider layers while that pays.

    `guess` is the sample's ridge for a narrow layer at whose best scale the search starts.
    """
    sample, of_classes = search_rows(diagnosis), diagnosis.of_classes
    folds = () if diagnosis.sample_is_independent else diagnosis.folds_of(sample.indices)
    block, tried = sample.block, list[Scored]()

    @cache
    def score(width: int, steps: int) -> Scored:
        basis = basis_at(scale * step**steps, width)
        moments = Moments(measure_basis(basis, block), block.Y.shape[1], fit_intercept, basis.nodes.dtype)
        # The error may have several dips. A narrow layer can afford to look for the best one afresh.
        start = None if width <= _NARROWEST else min(tried, key=attrgetter("cost")).alpha if tried else guess
        tried.append(_best_ridge(basis, moments, block, folds, of_classes, start))
        return tried[-1]

    def walk_scale(width: int, start: int) -> int:
        gains = _CLEAR_GAIN if folds else _SLIGHT_GAIN, _SLIGHT_GAIN if of_classes else _CLEAR_GAIN
        return start if step == 1 else walk(lambda steps: score(width, steps).cost, start, _SCALE_STEPS, gains)

    steps, width = 0, widths[0]
    if not guess and step != 1:
        steps = walk_scale(width, 0)
        # Where a layer is far too smooth the error is level, and shows no way to walk. So a steep one is tried too.
        if steps < _STEEP and score(width, _STEEP).cost < score(width, steps).cost - _CLEAR_GAIN * (not of_classes):
            steps = walk_scale(width, _STEEP)
    for wider in progress(widths[1:], "choosing the width"):
        moved = walk_scale(wider, steps) if wider <= _SCALED_WIDTH else steps
        gain = score(width, steps).cost - score(wider, moved).cost
        if gain > 0:
            steps, width = moved, wider
        if not gain > _WORTH_DOUBLING:
            break
    alpha = score(width, steps).alpha * diagnosis.ridge_growth(sample)
    return SearchedLayer(scale * step**steps, width, alpha, len(sample.indices))


def with_best_ridge(diagnosis: Diagnosis, solver: FeatureSolver, guess: float | None) -> FeatureSolver:
    """On all rows, which must be independent. The solver keeps the statistics for its solve."""
    rows, basis = diagnosis.good_rows, solver.basis
    moments = Moments(solver.statistics(rows.weights), rows.n_targets, solver.fit_intercept, basis.nodes.dtype)
    block = rows.spread(LEFT_OUT_ROWS) if diagnosis.of_classes or moments.count <= LEFT_OUT_ROWS else None
    return solver.with_alpha(_best_ridge(basis, moments, block, (), diagnosis.of_classes, guess).alpha)
