"""The scale, width and ridge of an explicit layer, by held-out error on a sample of the rows."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block
from elmfast._data.summary import Summary
from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._progress import progress
from elmfast._solvers.features import MANY_ROWS_PER_COLUMN, FeatureSolver
from elmfast._solvers.statistics import measure_basis
from elmfast._stages.basis import Basis
from elmfast._tuning.ridge import Scored, alpha_by_gcv, score_basis
from elmfast._tuning.ridge_walk import LEFT_OUT_ROWS, Ridges

_SEARCH_ROWS, _MOST_SEARCH_ROWS = 4096, 8192
_RECORD_ROWS = 1024
_SEARCH_TARGETS = 12  # each costs about as much as 37 more nodes
_SCALE_STEPS = 6  # each way from the start
# The least fall in the log squared error that is worth a step of the scale. A smaller scale needs a smaller ridge, and
# extrapolates more wildly, so its gain must be clear. So must any gain on folds, which are noisy judges.
_SLIGHT_GAIN, _CLEAR_GAIN = 0.003, 0.03
_SCANNED_WIDTH = 128  # every ridge is tried up to here, as the error may have several dips. Wider layers walk
_SCALED_WIDTH = 384  # wider layers keep the scale found at this width
_MANY_ROWS = 20_000
_WORTH_DOUBLING = 0.02  # the least fall in the log squared error


class LayerChoice(NamedTuple):
    scale: float
    width: int
    alpha: float  # for all of the diagnosis's rows
    n_rows: int  # that it was chosen on


def widths_for(diagnosis: Diagnosis, widest: int = 1024) -> list[int]:
    """Doubling widths. Under a ridge, a layer may usefully be somewhat wider than the rows are many."""
    n_rows = len(diagnosis.sample.indices)
    widths = [128 if n_rows > 64 and not diagnosis.in_time else 64]
    while widths[-1] < min(widest, 2 * n_rows):
        widths.append(2 * widths[-1])
    return widths


def widths_beside_picks(diagnosis: Diagnosis, n_picked: int) -> list[int]:
    """Picked nodes flatter the narrow layer that they were picked for, so it is no candidate.

    A sample understates the width that a large table can use, and the widest would take most of a small table's time.
    """
    narrowest, widest = (512, 1024) if diagnosis.n_counted >= _MANY_ROWS else (256 if n_picked else 0, 512)
    widths = widths_for(diagnosis, widest)
    return [width + n_picked for width in widths if width >= min(narrowest, widths[-1])]


def search_rows(diagnosis: Diagnosis) -> Sample:
    """A large table can spare an eighth of its rows. Very many targets give way to a few mixtures."""
    count = min(max(diagnosis.rows.n_rows // 8, _SEARCH_ROWS), _MOST_SEARCH_ROWS)
    sample = diagnosis.trusted(_RECORD_ROWS if diagnosis.in_time else _SEARCH_ROWS if diagnosis.scheme else count)
    return sample._replace(block=_with_few_targets(sample.block))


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
    guess: float | None = None,
    other_scale: float | None = None,
) -> LayerChoice:
    """Walk the scale by factors of `step` (1 leaves it alone), and take ever wider layers while that pays.

    `guess` is the sample's ridge for a narrow layer at whose best scale the search starts. The walk may start from
    `other_scale` instead: no slope leads from a scale that sees only noise to one that sees a fine pattern.
    """
    sample = search_rows(diagnosis)
    folds = None if diagnosis.sample_is_independent else diagnosis.folds_of(sample)
    block, tried = sample.block, list[Scored]()

    @cache
    def score(steps: int, width: int) -> Scored:
        basis, n_targets = basis_at(scale * step**steps, width), block.Y.shape[1]
        if folds:
            return score_basis(basis, block, folds, fit_intercept)
        statistics, are_few = measure_basis(basis, block), len(block.X) <= LEFT_OUT_ROWS
        start = min(tried, key=attrgetter("error")).alpha if tried else guess
        if not start or width <= _SCANNED_WIDTH:
            start = (
                score_basis(basis, block, None, fit_intercept, statistics).alpha
                if are_few
                else alpha_by_gcv(statistics, n_targets, fit_intercept, basis.nodes.dtype)
            )
        ridges = Ridges(basis, statistics, n_targets, fit_intercept)
        tried.append(ridges.walk(ridges.left_out_errors(block) if are_few else ridges.generalised_errors, start))
        return tried[-1]

    directions = () if step == 1 else ((1, _CLEAR_GAIN if folds else _SLIGHT_GAIN), (-1, _CLEAR_GAIN))
    far = round(np.log(other_scale / scale) / np.log(step)) if other_scale and directions else 0
    starts = (0, far) if far > 2 else (0,)

    def walk(steps: int, width: int) -> int:
        for direction, least_gain in directions:
            while min(starts) - _SCALE_STEPS <= steps + direction <= max(starts) + _SCALE_STEPS and (
                score(steps + direction, width).error < score(steps, width).error - least_gain
            ):
                steps += direction
        return steps

    steps, width = 0 if guess else walk(0, widths[0]), widths[0]
    if starts[-1] > steps + 1 and score(far, width).error < score(steps, width).error - _CLEAR_GAIN:
        steps = walk(far, width)
    for wider in progress(widths[1:], "choosing the width"):
        moved = walk(steps, wider) if wider <= _SCALED_WIDTH else steps
        gain = score(steps, width).error - score(moved, wider).error
        if gain > 0:
            steps, width = moved, wider
        if not gain > _WORTH_DOUBLING:
            break
    alpha = score(steps, width).alpha * diagnosis.ridge_growth(sample)
    return LayerChoice(scale * step**steps, width, alpha, len(sample.indices))


def _counted(diagnosis: Diagnosis) -> Block:
    weights = diagnosis.weights
    return diagnosis.rows.with_weights(weights).take(slice(None) if weights is None else np.flatnonzero(weights))


def ridge_near(diagnosis: Diagnosis, solver: FeatureSolver, guess: float) -> float:
    """On all rows, which must be independent."""
    ridges = Ridges(solver.basis, solver.statistics(diagnosis.weights), solver.rows.n_targets, solver.fit_intercept)
    are_few = diagnosis.n_counted <= LEFT_OUT_ROWS
    return ridges.walk(
        ridges.left_out_errors(_counted(diagnosis)) if are_few else ridges.generalised_errors, guess
    ).alpha


def choose_ridge(diagnosis: Diagnosis, solver: FeatureSolver, searched: LayerChoice | None = None) -> float:
    """For a settled layer, on all rows. The solver keeps the statistics for its solve."""
    rows, basis, fit_intercept = diagnosis.rows, solver.basis, solver.fit_intercept
    if searched and (diagnosis.scheme or searched.n_rows == diagnosis.n_counted):
        return searched.alpha
    if diagnosis.scheme is not None:
        return search_layer(diagnosis, lambda _scale, _width: basis, 1, 1, [solver.n_columns], fit_intercept).alpha
    if searched:
        return ridge_near(diagnosis, solver, searched.alpha)
    statistics = solver.statistics(diagnosis.weights)
    if statistics.count > max(_SEARCH_ROWS, MANY_ROWS_PER_COLUMN * solver.n_columns // 3):
        return alpha_by_gcv(statistics, rows.n_targets, fit_intercept, basis.nodes.dtype)
    return score_basis(basis, _counted(diagnosis), None, fit_intercept, statistics).alpha
