"""The two models that any fit must beat: the mean, and a ridge regression on the scaled inputs.

An infinite ridge is the mean, so one path of ridges gives the held-out errors of both.
"""

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, SAMPLED_CELLS, Block, thinned, united
from elmfast._data.effects import level_effects
from elmfast._data.embedding import EXACT_LEVELS
from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._solvers.ridge_path import LINEAR_ALPHAS, best_ridges, held_out_ridges
from elmfast._stages.codes import standardised
from elmfast._types import Array, Indices

_ALPHAS = np.append(LINEAR_ALPHAS, np.inf)
_MOST_TARGETS = 128  # more share one ridge, which this many choose


def _columns(diagnosis: Diagnosis, block: Block, indices: Indices) -> Array:
    """The scaled inputs. A category with too many levels to be one-hot gives their effects."""
    levels, groups = diagnosis.rows.levels, diagnosis.groups
    U, large = standardised(diagnosis.summary, levels)(block.X), np.flatnonzero(levels > EXACT_LEVELS)
    if not len(large):
        return U
    coded = block._replace(X=np.hstack([block.X[:, large], U]))
    groups = None if groups is None else groups[indices]
    return np.hstack([U, level_effects(Rows.of(coded), coded, np.arange(len(large)), levels[large], groups).of_rows])


def simple_residuals(diagnosis: Diagnosis, tested: Indices) -> tuple[Array, Array, float]:
    """The tuned linear model's and the mean's held-out residuals at these rows, under the diagnosis's folds.

    Also gives the linear model's ridge, for all the rows.
    """
    rows = diagnosis.good_rows
    others = diagnosis.spread_rows(min(SAMPLED_CELLS // rows.n_inputs, 4 * ENOUGH_ROWS))
    indices = united(tested, others[diagnosis.kept[others]])
    block, places = rows.take(indices), np.searchsorted(indices, tested)
    block, folds, alphas = block._replace(X=_columns(diagnosis, block, indices)), diagnosis.folds_of(indices), _ALPHAS
    if rows.n_targets > _MOST_TARGETS:
        some = held_out_ridges(block._replace(Y=thinned(block.Y.T, _MOST_TARGETS).T.copy()), alphas, folds)
        alphas = alphas[[int(np.square(some[places]).sum(axis=(0, 2)).argmin()), -1]]
    residuals = held_out_ridges(block, alphas, folds)[places]
    best = best_ridges(residuals)
    return (
        residuals[:, best, np.arange(len(best))],
        residuals[:, -1],
        float(min(alphas[best].min(), 1e6) * rows.weights.sum()),
    )
