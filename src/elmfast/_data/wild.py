"""Wild input cells, such as -9999 or 1e30: values beyond a stretch that is too wide and too empty for any tail.

Take a column's distinct values, so that it does not matter how often one is repeated, and sort their distances from
the middle one. In a tail of the Pareto kind, which is as heavy as honest data gets, the logarithm of the ratio of the
largest distance to the next is exponential, and its mean is what Hill's estimator (Annals of Statistics 3, 1975) finds
from the distances below. A step of many times that mean is no part of the tail.

A wild cell becomes a gap with a flag, so a far level that is real is still learned, through the flag. Far values are
not wild if they are of many sizes, or are the zeros of an idle plant.
"""

import numpy as np

from elmfast._data.rows import Rows
from elmfast._types import Array, Indices

_LEAST_RATIO = 10.0  # of a wild distance to the largest honest one
_SURPRISE = 7.0  # times the tail's usual step; an honest step is that long about once in 400 columns
_TAIL_VALUES = 20
_PRIOR_STEP = 0.9  # counts as one more step of the tail, which matters where there are few values, as in a 0/1 flag
_IDLE_SHARE = 0.02  # of the rows
_MOST_CODES = 8  # more distinct far values are a regime


def _steps(distinct: Array) -> tuple[float, list[float]]:
    """The middle value, and the distance from it at which each wide step begins, the outermost first."""
    middle = float(distinct[(len(distinct) - 1) // 2])
    distances = np.unique(np.abs(distinct - middle))[1:]
    logs, steps = np.log(distances), []
    for last in np.flatnonzero(np.diff(logs) > np.log(_LEAST_RATIO))[::-1]:
        first = max(last - _TAIL_VALUES, last // 2)
        usual = ((logs[first : last + 1] - logs[first]).sum() + _PRIOR_STEP) / (last - first + 1)
        if last + 1 >= len(logs) / 3 and logs[last + 1] - logs[last] > _SURPRISE * usual:
            steps.append(float(distances[last]))
    return middle, steps


def _fence(values: Array) -> tuple[float, float]:
    """The lowest and highest value that is not wild. The values are finite."""
    (middle, steps), reach = _steps(np.unique(values)), np.inf
    for inner in steps:
        far = values[np.abs(values - middle) > inner]
        if len(np.unique(far)) > _MOST_CODES or np.sum(far == 0) > _IDLE_SHARE * len(values):
            break
        reach = _LEAST_RATIO * inner
    return middle - reach, middle + reach


def _suspects(sample: Array, low: Array, high: Array) -> Indices:
    """The columns with a wide step between a sample and their extremes. More rows could only narrow it."""
    ordered = np.sort(sample, axis=0)  # gaps go last
    counts = np.count_nonzero(ordered == ordered, axis=0)
    quantiles = np.take_along_axis(ordered, np.outer([15, 35, 65, 85], counts) // 100, 0)
    fifth = np.diff(quantiles, axis=0)[::2].min(axis=0)  # of the values. One of the two is free of wild cells
    stretched = np.flatnonzero(~(high - low <= 2 * _LEAST_RATIO * fifth) & (low < high))
    distinct = (np.unique(np.append(ordered[: counts[k], k], (low[k], high[k]))) for k in stretched)
    return stretched[[bool(np.isfinite(each).all() and _steps(each)[1]) for each in distinct]]


def find_fences(rows: Rows, sample: Array, low: Array, high: Array) -> tuple[Array, Indices]:
    """(2, columns) bounds, and the count of wild cells in each column.

    `sample` holds some of the rows, and `low` and `high` each column's extremes. Equal extremes exempt a column.
    """
    fences, counts = np.tile([[-np.inf], [np.inf]], rows.n_inputs), np.zeros(rows.n_inputs, np.intp)
    for column in _suspects(sample, low, high):
        values = rows.map_rows(lambda block: block.X[:, column])[rows.counted]  # noqa: B023
        values = values[np.isfinite(values)]
        fences[:, column] = fence = _fence(values)
        counts[column] = np.count_nonzero(values != values.clip(*fence))
    return fences, counts
