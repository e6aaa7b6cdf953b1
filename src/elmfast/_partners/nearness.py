"""Which question a new row asks: whether it lies among the training rows, or is as new as a held-out fold.

The rows' order, or their groups, cannot tell what the user will ask. But the new row can. One from among the training
rows is as near to one of them as they are to each other.

Distances count the columns in which a row is like its neighbour in time, or in its group. If such mates have a mean
squared gap g along a column, and all pairs have G, the column weighs 1/g - 1/G. The gate is a sum of Gaussians around
some training rows, cut off at 1. Its width and height best tell a row that is left out alone from one in a fold.
"""

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, GLIMPSE_ROWS, evenly
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._fitted import Fit
from elmfast._numbers import HUGE, TINY, TRACE
from elmfast._solvers.base import Folds
from elmfast._stages.codes import scale_beside_codes
from elmfast._stages.core import Clip, Expansion, Radial, Scale, Stage, chain
from elmfast._stages.kernel import Kernel, Term
from elmfast._stages.partners import Partner
from elmfast._types import Array

_HEIGHTS, _N_WIDTHS = 4.0 ** np.arange(-2, 4), 8
_NEAREST = 16  # rows. The others add little to the gate
_OFFSET = 0.05  # it shuts the gate entirely for a far row, which then costs no second prediction
_MOST_ERROR = 0.22  # the gate's mean squared error. One that cannot tell the two kinds of row apart has 0.25


def _metric(U: Array, is_code: Array, labels: Array) -> Array | None:
    """None if no two rows have one label."""

    def mean_gaps(first: Array, second: Array) -> Array:
        return np.where(is_code, first != second, np.square(first - second)).mean(axis=0)

    order = np.argsort(labels, kind="stable")
    if not len(mates := np.flatnonzero(np.diff(labels[order]) == 0)):
        return None
    close, overall = (
        mean_gaps(U[order[mates]], U[order[mates + 1]]),
        mean_gaps(U, np.random.default_rng(0).permutation(U)),
    )
    return np.maximum(1 / (close + TRACE * overall + TINY) - 1 / (overall + TINY), 0)


def _nearest_squares(U: Array, is_code: Array, metric: Array, folds: Folds) -> Array:
    """(2, some rows, neighbours) squared distances: of a row that is left out alone, and of one in a fold."""
    asked, every_row = evenly(len(U), GLIMPSE_ROWS), np.arange(len(U))
    allowed = np.array([asked[:, None] != every_row] * 2)
    for train, test in folds:
        allowed[1, np.isin(asked, test)] = np.isin(every_row, train)
    squares = sum(
        weight * (column[asked, None] != column if code else np.square(column[asked, None] - column))
        for weight, column, code in zip(metric, U.T, is_code, strict=True)
    )
    return np.sort(np.where(allowed, squares, HUGE))[..., :_NEAREST]


def nearness_gate(diagnosis: Diagnosis) -> Stage | None:
    """From encoded rows to 1 for a row among the training rows, and to 0 for a new one. None if they look alike."""
    rows, is_code = diagnosis.spread_rows(ENOUGH_ROWS // 2), diagnosis.rows.levels > 0
    scale = scale_beside_codes(diagnosis.summary, diagnosis.rows.levels)
    U = scale(diagnosis.rows.take(rows).X)
    metric = _metric(U, is_code, 0 * rows if diagnosis.groups is None else diagnosis.groups[rows])
    if metric is None or not (folds := diagnosis.folds_of(rows)):
        return None
    squares = _nearest_squares(U, is_code, metric, folds)
    narrowest, widest = np.quantile(squares[..., 0], [0.1, 0.9]).clip(min=1)
    widths = np.geomspace(narrowest, widest, _N_WIDTHS)
    sums = np.exp(-np.divide.outer(squares, widths)).sum(axis=2)
    gates = np.clip(np.multiply.outer(sums, _HEIGHTS) - _OFFSET, 0, 1)
    errors = np.square([1 - gates[0], gates[1]]).mean(axis=(0, 1))
    if errors.min() > _MOST_ERROR:
        return None
    width, height = np.unravel_index(errors.argmin(), errors.shape)
    kernel = Kernel((Term("gaussian", 1 / widths[[width]], np.ones(1), metric),), is_code if is_code.any() else None)
    heights = np.full((len(U), 1), _HEIGHTS[height])
    return chain(scale, Expansion(Radial(U, kernel), heights, np.array([-_OFFSET])), Clip(np.zeros(1), np.ones(1)))


def with_near_partner(fitted: Fit, among: Fit, gate: Stage) -> Fit:
    """`among` was fitted as if the rows were independent, and answers for the new rows that pass the gate."""
    model, summary = among.model, fitted.summary
    if fitted.scores and among.scores:
        factor = np.full(len(fitted.targets), among.scores.probability_slope / fitted.scores.probability_slope)
        model = chain(model, Scale(0 * factor, factor))
    if summary and among.summary:
        note = "A row that lies among the training rows gets a second model, fitted as if they were independent."
        errors = "".join(f" Its {name} is {error}." for name, error in among.summary.own_errors())
        summary = summary.but(decisions=(*summary.decisions, note + errors))
    return fitted.but(partners=(*fitted.partners, Partner(model, 1.0, gate)), summary=summary)
