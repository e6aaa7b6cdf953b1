"""Which of very many sensors to read. Idle tags would hide the causes, and the checks take time in their square.

Each column gives a few rough features: its means over bins of the past, their total and a square. The one that is most
correlated with the lab's results is taken out of them, and so on while that is beyond chance (matching pursuit).
Each of those steps ranks all columns, and a column counts by its best rank. So a weak cause is not crowded out by the
many tags that follow a strong one, and each cause keeps its twins as witnesses.
"""

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, GLIMPSE_ROWS, evenly, thinned
from elmfast._ext.linalg import matmul
from elmfast._numbers import TINY_ROOT
from elmfast._sensor.export import Export
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import Timing
from elmfast._sensor.roles import held
from elmfast._stages.ranks import mid_ranks
from elmfast._types import Array, Indices

MOST_READ, _SHORTLISTED = 128, 64  # sensors
_LENIENCE = 8  # in the test against chance, as a missed cause does more harm than a needless step
_MOST_CELLS = 1 << 26


def _rough_features(column: Array, ends: Indices) -> Array:
    """`ends` is (edges, samples): how many rows lie before each edge of the bins, from the newest edge on."""
    if not len(some := np.sort(thinned(column[~np.isnan(column)], 2 * GLIMPSE_ROWS))):
        return np.zeros((len(ends) + 1, ends.shape[1]))
    low, middle, high = some[[len(some) // 50, len(some) // 2, -1 - len(some) // 50]]
    sums = np.cumsum(np.append(0, held(column, middle).clip(*((low, high) if low < high else some[[0, -1]])) - middle))
    bins = np.diff(sums[ends], axis=0) / np.minimum(np.diff(ends, axis=0), -1)
    return np.vstack([bins, sums[ends[0]] - sums[ends[-1]], np.square(bins[: len(bins) // 2 + 1].mean(axis=0))])


def shortlist(export: Export, starts: Array | None, lab: Lab, timing: Timing) -> Array:
    """Marks the columns to keep. A category keeps all its levels or none."""
    origins, times, lags = export.reader.origins, export.times[export.taught], timing.lags[::-2][::-1] + timing.window
    lab = lab.take(evenly(len(lab.times), min(ENOUGH_ROWS, _MOST_CELLS // len(origins) // (len(lags) + 2))))
    ends = np.searchsorted(times, lab.times - np.append(0, lags + timing.step)[:, None], "right")
    if starts is not None:  # the bins reach back to the start of the batch, and no further
        firsts = np.append(0, np.maximum.accumulate(np.arange(len(starts)) * starts))[ends[0]]
        ends = np.vstack([np.maximum(ends[:-1], firsts), firsts])
    y = mid_ranks(np.sort(lab.values), lab.values) - 1 / 2
    memory = max(y[1:] @ y[:-1] / (y @ y or 1), 0)

    def news(values: Array) -> Array:
        """What each sample adds to the one before, at unit length. Tags that merely drift would else seem to matter."""
        values = values[..., 1:] - memory * values[..., :-1]
        values -= values.mean(axis=-1, keepdims=True)
        return (values / (np.linalg.norm(values, axis=-1, keepdims=True) + TINY_ROOT)).astype(np.float32)

    features = np.concatenate([news(_rough_features(export.column(k), ends)) for k in range(len(origins))])
    y, best = news(y), np.full(len(origins), len(origins))
    picked = [news(1.0 * (ends[0] - ends[-1]) * (starts is not None))]  # a batch's age is a cause too
    for step in range(min(_SHORTLISTED // 2, len(y) // 4)):
        left = y - np.linalg.lstsq(np.transpose(picked), y)[0] @ picked
        sizes = np.abs(matmul(features, left[:, None])).reshape(len(origins), -1)
        if step and sizes.max() ** 2 * len(y) <= 2 * np.log(sizes.size / _LENIENCE) * (left @ left):
            break
        best = np.minimum(best, np.argsort(np.argsort(-sizes.max(axis=1), kind="stable")))
        picked.append(features[sizes.argmax()])
    sensors = origins[np.argsort(best, kind="stable")]
    return np.isin(origins, list(dict.fromkeys(sensors))[:_SHORTLISTED])
