"""Choose the schema from the training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from elmfast._data.effects import level_effects
from elmfast._data.embedding import EXACT_LEVELS, Embedding
from elmfast._data.encoded import Told
from elmfast._data.field import Field
from elmfast._data.magnitudes import require_squarable_targets, require_visible_ranges
from elmfast._data.rows import Block, Rows, evenly
from elmfast._data.schema import Schema
from elmfast._data.summary import Summary, summarise_block
from elmfast._data.values import EMPTY
from elmfast._data.vocabulary import Vocabulary
from elmfast._data.wild import find_fences
from elmfast._ext.columns import all_finite
from elmfast._types import Array, Indices

_SAMPLE_VALUES = 1 << 21  # up to so many cells, medians and slopes are of all the rows
_GLIMPSE_ROWS = 256
_MOST_LEFT_OUT = 0.4  # of the rows. A row that lacks an input is noise to the fit, which costs more than its loss


class Reading(NamedTuple):
    """What a model asks of its schema."""

    keeps_codes: bool = False  # it reads categories by `Rows.levels`; otherwise they are embedded
    screens: bool = False  # it tunes something, which wild cells must not steer
    streams: bool = False  # it may have to learn new levels


class Survey(NamedTuple):
    schema: Schema
    summary: Summary | None = None  # of the encoded rows, if they are the user's numbers unchanged
    told: Told | None = None
    weights: Array | None = None  # the rows' own, or those with 0 for the rows that are left out


def _sample(rows: Rows, count: int | None = None) -> Block:
    counted = np.arange(rows.n_rows) if rows.weights is None else np.flatnonzero(rows.weights)
    return rows.take(counted[evenly(len(counted), count or max(_SAMPLE_VALUES // rows.n_inputs, 1000))])


def _extents(columns: Indices, block: Block) -> Array:
    """Of each column: its largest value, minus its smallest, and 1 if it has a gap. All merge by a maximum."""
    X = block.X[:, columns] if block.weights is None else block.X[np.ix_(block.weights > 0, columns)]
    return np.fmax.reduce([X, -X, np.isnan(X)], axis=1, initial=-np.inf)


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


def _is_tame(schema: Schema, block: Block) -> Array:
    return np.asarray(~schema.is_wild(block.X).any(axis=1))


def _screened(raw: Rows, schema: Schema, low: Array, high: Array) -> tuple[Schema, Array | None]:
    """Rows with wild cells get weight 0. If they are too many to lose, those cells are flagged like any other gap."""
    glimpse = _sample(raw, _GLIMPSE_ROWS)
    require_visible_ranges(high - low)
    require_squarable_targets(glimpse.Y)
    fences, n_wild = find_fences(raw, glimpse.X, low, np.where(schema.vocabulary.levels, low, high))
    if fences is None:
        return schema, raw.weights
    schema, weights = replace(schema, fences=fences, n_wild=n_wild), 1.0 if raw.weights is None else raw.weights
    is_tame = raw.map_rows(partial(_is_tame, schema))
    if np.average(~is_tame, weights=raw.weights) <= _MOST_LEFT_OUT:
        return replace(schema, leaves_out_wild=True), weights * is_tame
    return replace(schema, flagged=np.union1d(schema.flagged, np.flatnonzero(n_wild))), raw.weights


def _fill_gaps(raw: Rows, summary: Summary, vocabulary: Vocabulary, screens: bool) -> tuple[Schema, Array | None]:
    """A column without gaps needs no median, which would cost a sort. Its mean stands in if a gap comes later.

    Also gives the rows' weights.
    """
    low, high, fills = summary.low.copy(), summary.high.copy(), summary.mean.copy()
    flagged = np.flatnonzero(~np.isfinite(fills))
    if len(flagged):
        extents: Array = raw.map_merge(partial(_extents, flagged), np.maximum)
        highest, minus_lowest, has_gaps = extents
        low[flagged], high[flagged], flagged = -minus_lowest, highest, flagged[has_gaps > 0]
        fields = [
            Field(field.column, "gap" if is_empty else "number")
            if field.kind == EMPTY or (is_empty and not field.has_levels)
            else field
            for field, is_empty in zip(vocabulary.fields, low > high, strict=True)
        ]
        vocabulary = Vocabulary.of_fields(fields)
    schema, weights = Schema(vocabulary, fills, flagged), raw.weights
    if screens:
        schema, weights = _screened(raw, schema, low, high)
    if len(unfilled := schema.flagged if schema.n_wild is None else np.union1d(flagged, np.flatnonzero(schema.n_wild))):
        X, _, sample_weights = _sample(raw)
        X = np.where(schema.is_wild(X), np.nan, X)
        fills[unfilled] = [_median(X[:, column], sample_weights) for column in unfilled]
    flagged = schema.flagged[vocabulary.levels[schema.flagged] == 0]
    return replace(schema, fills=vocabulary.with_gap_codes(fills), flagged=flagged), weights


def _embed(schema: Schema, through: Callable[[Schema], Rows], streams: bool, groups: Indices | None) -> Survey:
    levels = schema.vocabulary.levels
    fixed, large = Embedding.fixed(levels, streams), np.flatnonzero(levels > EXACT_LEVELS)
    if not len(large):
        return Survey(replace(schema, embedding=fixed))
    rows = through(replace(schema, embedding=Embedding.fixed(np.where(levels > EXACT_LEVELS, 0, levels))))
    effects = level_effects(rows, _sample(rows), large, levels[large], groups)
    embedding, places = fixed.with_effects(large, effects.of_levels)
    return Survey(replace(schema, embedding=embedding), told=Told(schema.n_encoded + places, effects.of_rows))


def survey(
    raw: Rows, vocabulary: Vocabulary, through: Callable[[Schema], Rows], reading: Reading, groups: Indices | None
) -> Survey:
    """`raw` holds the vocabulary's numbers, and `through` gives those rows as a schema encodes them."""
    summary = raw.map_merge(summarise_block, Summary.merge)
    is_finite = all_finite(summary.mean)
    if is_finite and not (reading.screens or vocabulary.categories):
        return Survey(Schema(vocabulary, summary.mean, np.empty(0, np.intp)), summary, None, raw.weights)
    schema, weights = _fill_gaps(raw, summary, vocabulary, reading.screens)
    if vocabulary.categories and not reading.keeps_codes:
        embedded = _embed(schema, lambda each: through(each).with_weights(weights), reading.streams, groups)
        return embedded._replace(weights=weights)
    return Survey(schema, summary if is_finite and schema.fences is None else None, None, weights)
