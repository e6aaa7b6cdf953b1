"""Choose the schema from the training rows."""

from functools import partial
from operator import add

import numpy as np

from elmfast._data.columns import EMPTY
from elmfast._data.embedding import Embedding
from elmfast._data.rows import Block, Rows, evenly
from elmfast._data.schema import Schema
from elmfast._data.summary import Summary, summarise_block
from elmfast._data.vocabulary import UNKNOWN, Vocabulary
from elmfast._types import Array, Indices

_MEDIAN_VALUES = 1 << 22  # up to so many cells, a median is of all the rows


def _count_gaps(columns: Indices, block: Block) -> Array:
    gaps = np.isnan(block.X[:, columns])
    return np.count_nonzero(gaps if block.weights is None else gaps[block.weights > 0], axis=0)


def _counted_rows(rows: Rows) -> Indices:
    return np.arange(rows.n_rows) if rows.weights is None else np.flatnonzero(rows.weights)


def _median(values: Array, weights: Array | None) -> float:
    """Of the finite values, or 0 if there are none. Whole weights give the median of the repeated values."""
    known = np.isfinite(values)
    if not known.any():
        return 0.0
    if weights is None:
        return float(np.median(values[known]))
    lower, negated_upper = (
        np.quantile(sign * values[known], 0.5, weights=weights[known], method="inverted_cdf") for sign in (1, -1)
    )
    return float(lower - negated_upper) / 2


def survey(raw: Rows, vocabulary: Vocabulary, keeps_codes: bool) -> tuple[Schema, Summary | None]:
    """`raw` holds the vocabulary's numbers. Also gives their summary, if the schema leaves them as they are.

    A column without gaps needs no median, which would cost a sort. Its mean stands in if a gap comes later.
    """
    summary = raw.map_merge(summarise_block, Summary.merge)
    fills, flagged = summary.mean.copy(), np.flatnonzero(~np.isfinite(summary.mean))
    if len(flagged):
        counted = _counted_rows(raw)
        X, _, weights = raw.take(counted[evenly(len(counted), max(_MEDIAN_VALUES // raw.n_inputs, 1000))])
        fills[flagged] = [_median(X[:, column], weights) for column in flagged]
        n_gaps = raw.map_merge(partial(_count_gaps, flagged), add)
        empty, flagged = set(flagged[n_gaps == len(counted)]), flagged[n_gaps > 0]
        kinds = tuple(EMPTY if column in empty else kind for column, kind in enumerate(vocabulary.kinds))
        vocabulary = Vocabulary(kinds, vocabulary.labels)
    if not vocabulary.labels:
        return Schema(vocabulary, fills, flagged), summary if np.isfinite(summary.mean).all() else None
    fills[vocabulary.levels > 0] = UNKNOWN
    return Schema(vocabulary, fills, flagged, None if keeps_codes else Embedding.fixed(vocabulary.levels)), None
