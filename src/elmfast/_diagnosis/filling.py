"""A lab column that a historian has filled between its samples: forward, backward or by straight lines.

Straight lines bend only at the real samples. A held value is real at one end of its run: the end whose inputs predict
it clearly better. If neither does, the value may belong to the whole run, as a batch's does, and all rows are kept.
"""

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, Block, evenly, thinned
from elmfast._data.rows import Rows
from elmfast._numbers import LOOSE_TIE, TINY
from elmfast._solvers.factor import add_to_diagonal
from elmfast._solvers.ridge_path import LINEAR_ALPHAS, held_out_ridges
from elmfast._stages.core import Scale
from elmfast._stages.kernel import Kernel
from elmfast._types import Array, Indices

FEWEST_SAMPLES = 8
_GAMMAS = 0.25, 1  # of the rough kernel model. The wider scale has the larger weight
_INFORMATIVE = 0.8  # a mean error on standardised ranks; a guess has 0.87


def run_starts(Y: Array) -> Array:
    """Whether each row's target differs from the one before."""
    return np.concatenate([[True], (Y[1:] != Y[:-1]).any(axis=1)])


def holds_values(Y: Array) -> bool:
    """Whether targets stay put for runs of rows. The commonest value, which may be 0 or a limit, has no say."""
    levels, counts = np.unique(Y[:, 0], return_counts=True)
    others = Y[:, 0] != levels[counts.argmax()]
    heads = Y[run_starts(Y) & others, 0]
    steps = np.diff(heads)
    if not FEWEST_SAMPLES <= len(heads) <= 0.7 * others.sum() or (steps >= 0).all() or (steps <= 0).all():
        return False
    # A target with a few levels repeats by chance, or because it really has not changed.
    shares = np.unique(heads, return_counts=True)[1] / len(heads)
    return bool(shares @ shares < 0.15)


def with_hidden_samples(is_sample: Array, y: Array) -> Array:
    """A sample that repeats the one before leaves no trace. Where a value is common, assume the usual pace."""
    samples, is_sample = np.flatnonzero(is_sample), is_sample.copy()
    levels, counts = np.unique(y[samples], return_counts=True)
    gaps, common = np.diff(samples), np.isin(y, levels[counts > max(2, len(samples) / 20)])
    pace = int(np.quantile(gaps, 0.3))
    for start, gap in zip(samples[:-1][gaps >= 2 * pace], gaps[gaps >= 2 * pace], strict=True):
        hidden = np.arange(start + pace, start + gap - pace + 1, pace)
        is_sample[hidden] = common[hidden]
    return is_sample


def _resolution(y: Array) -> float:
    """The last decimal place that the values were written with, or 0."""
    some = thinned(y, GLIMPSE_ROWS)
    return next((10.0**-places for places in range(8) if (np.round(some, places) == some).all()), 0.0)


def corners(y: Array) -> Array | None:
    """Where a target that runs along straight lines bends. None if it does not, or bends row after row as on a grid."""
    if len(y) < 2 * FEWEST_SAMPLES:
        return None
    bends, slopes = np.abs(np.diff(y, 2)), np.abs(np.diff(y))
    rounding = 2.5 * _resolution(y) + LOOSE_TIE * (np.abs(y[2:]) + np.abs(y[:-2])) / 2
    is_corner = np.concatenate([[True], bends > rounding, [True]])
    count, adjacent = is_corner.sum(), np.count_nonzero(is_corner[1:] & is_corner[:-1])
    # A smooth curve that was rounded also looks straight in places, but its few bends are no sharper than rounding.
    sharp = count > 2 and np.median((bends / rounding.clip(min=TINY))[is_corner[1:-1]]) > 3
    sloped = np.mean(slopes > 0) > 0.5 or np.count_nonzero(slopes) > 0.9 * np.count_nonzero(y)
    return is_corner if FEWEST_SAMPLES <= count <= 0.55 * len(y) and adjacent < count / 4 and sharp and sloped else None


def _error_sizes(rows: Rows, scale: Scale, which: Indices) -> Array:
    """Each row's leave-one-out error under a rough kernel model of the targets' ranks, which no bad value steers."""
    X, Y, _ = rows.take(which)
    U, ranks = scale(X), np.argsort(np.argsort(Y, axis=0), axis=0).astype(float)
    U, ranks = U / np.sqrt(U.var(axis=0).sum() or 1), (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)
    columns = np.hstack(
        [np.linalg.cholesky(add_to_diagonal(Kernel.gaussian(_GAMMAS, _GAMMAS[::-1]).gram(U), LOOSE_TIE)), U]
    )
    sizes = np.abs(held_out_ridges(Block.even(columns, ranks), LINEAR_ALPHAS)).mean(axis=2)
    return min(sizes.T, key=np.sum)


def sampled_ends(rows: Rows, scale: Scale, firsts: Indices, lasts: Indices) -> Indices | None:
    """The first or the last row of each run, whichever was sampled. None if that cannot be told."""
    some = evenly(len(firsts), GLIMPSE_ROWS)
    first, last = (_error_sizes(rows, scale, ends[some]) for ends in (firsts, lasts))
    gain = last - first
    if min(first.mean(), last.mean()) > _INFORMATIVE or abs(gain.mean()) <= 2 * gain.std() / np.sqrt(len(gain)):
        return None
    return firsts if gain.mean() > 0 else lasts
