"""Wild input cells, such as -9999 or 1e30: values beyond a stretch that is too wide and too empty for any tail.

Take a column's distinct values, so that it does not matter how often one is repeated, and sort their distances from
the middle one. In a tail of the Pareto kind, which is as heavy as honest data gets, the logarithm of the ratio of the
largest distance to the next is exponential, and its mean is what Hill's estimator (Annals of Statistics 3, 1975) finds
from the distances below. A step of many times that mean is no part of the tail.

What lies beyond such a step may still be real: another regime, the zeros of an idle plant, or events that the target
follows. Those are kept.
"""

from functools import partial

import numpy as np
from scipy.special import stdtr

from elmfast._data.rows import Block, Rows
from elmfast._types import Array, Indices

_LEAST_RATIO = 10.0  # of a wild distance to the largest honest one
_SURPRISE = 7.0  # times the tail's usual step; an honest step is that long about once in 400 columns
_TAIL_VALUES = 20
_PRIOR_STEP = 0.9  # counts as one more step of the tail, which matters where there are few values, as in a 0/1 flag
_ABSURD_RATIO = 1000.0  # so far out, a value is wild however many rows have it
_REGIME_VALUES, _REGIME_SHARE = 8, 0.02  # a regime has more distinct values than this, and more of the rows
_CHANCE = 0.01  # that the target seems to follow far cells which have nothing to do with it


def _steps(distinct: Array) -> tuple[float, list[tuple[float, float]]]:
    """The middle value, and the distances from it on either side of each wide step, the outermost first."""
    middle = float(distinct[(len(distinct) - 1) // 2])
    distances = np.unique(np.abs(distinct - middle))[1:]
    logs, steps = np.log(distances), []
    for last in np.flatnonzero(np.diff(logs) > np.log(_LEAST_RATIO))[::-1]:
        first = max(last - _TAIL_VALUES, last // 2)
        usual = ((logs[first : last + 1] - logs[first]).sum() + _PRIOR_STEP) / (last - first + 1)
        if last + 1 >= len(logs) / 3 and logs[last + 1] - logs[last] > _SURPRISE * usual:
            steps.append((float(distances[last]), float(distances[last + 1])))
    return middle, steps


def _is_followed(offsets: Array, Y: Array, usual_targets: Array) -> bool:
    """Whether some target correlates with these far values, taken beside one point for the ordinary rows."""
    values, groups = np.unique(offsets, return_inverse=True)
    if len(values) < 3:
        return False
    means = np.array([np.bincount(groups, target) for target in Y.T]) / np.bincount(groups)
    x, T = np.append(values, 0) / np.abs(values).max(), np.column_stack([means, usual_targets])
    x, T, freedom = x - x.mean(), T - T.mean(axis=1, keepdims=True), len(values) - 1
    explained = np.max(np.square(T @ x) / (np.square(T).sum(axis=1) * (x @ x) + 1e-300))
    return bool(2 * len(T) * stdtr(freedom, -np.sqrt(freedom * explained / max(1 - explained, 1e-12))) < _CHANCE)


def _fence(values: Array, Y: Array) -> tuple[float, float]:
    """The lowest and highest value that is not wild. The values are finite."""
    (middle, steps), reach = _steps(np.unique(values)), np.inf
    for inner, outer in steps:
        distances = np.abs(values - middle)
        far = (distances > inner) & (distances <= reach)
        share, is_absurd = far.mean(), outer > _ABSURD_RATIO * inner
        is_regime = share > _REGIME_SHARE and len(np.unique(values[far])) > _REGIME_VALUES
        is_idle = np.mean(values[far] == 0) * share > _REGIME_SHARE
        if is_idle or (not is_absurd and (is_regime or share > 0.5)):
            break
        if _is_followed(values[far] - middle, Y[far], np.median(Y[distances <= inner], axis=0)):
            break
        reach = _LEAST_RATIO * inner
    return middle - reach, middle + reach


def _suspects(sample: Array, low: Array, high: Array) -> Indices:
    """The columns with a wide step between a sample and their extremes. More rows could only narrow it."""
    ordered = np.sort(sample, axis=0)  # gaps go last
    counts = np.count_nonzero(ordered == ordered, axis=0)
    quantiles = np.take_along_axis(ordered, np.outer([15, 35, 65, 85], counts) // 100, 0)
    fifth = np.minimum(quantiles[1] - quantiles[0], quantiles[3] - quantiles[2])  # one of them is free of wild cells
    stretched = np.flatnonzero(~(high - low <= 2 * _LEAST_RATIO * fifth) & (low < high))
    distinct = (np.unique(np.append(ordered[: counts[k], k], (low[k], high[k]))) for k in stretched)
    return stretched[[bool(np.isfinite(each).all() and _steps(each)[1]) for each in distinct]]


def _column_and_targets(column: int, block: Block) -> Array:
    return np.column_stack([block.X[:, column], block.Y])


def find_fences(rows: Rows, sample: Array, low: Array, high: Array) -> tuple[Array | None, Indices]:
    """(2, columns) bounds, or None if no cell is wild; and the count of wild cells in each column.

    `sample` holds some of the rows, and `low` and `high` each column's extremes. Equal extremes exempt a column.
    """
    fences, counts = np.tile([[-np.inf], [np.inf]], rows.n_inputs), np.zeros(rows.n_inputs, np.intp)
    for column in _suspects(sample, low, high):
        table = rows.map_rows(partial(_column_and_targets, column))
        table = table[np.isfinite(table[:, 0]) & (rows.weights is None or rows.weights > 0)]
        fences[:, column] = lowest, highest = _fence(table[:, 0], table[:, 1:])
        counts[column] = np.count_nonzero((table[:, 0] < lowest) | (table[:, 0] > highest))
    return fences if counts.any() else None, counts
