"""Choose the schema from the training rows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, SAMPLED_CELLS, Block, unless_even
from elmfast._data.effects import level_effects
from elmfast._data.embedding import EXACT_LEVELS, Embedding
from elmfast._data.encoded import HeldOutEffects
from elmfast._data.field import Field
from elmfast._data.inputs import read_groups
from elmfast._data.magnitudes import require_squarable_targets, require_visible_ranges
from elmfast._data.rows import Rows
from elmfast._data.schema import Schema
from elmfast._data.summary import Summary, summarise_rows
from elmfast._data.values import EMPTY
from elmfast._data.vocabulary import Vocabulary
from elmfast._data.wild import find_fences
from elmfast._ext.columns import all_finite
from elmfast._types import NO_INDICES, Array, Indices


class Reading(NamedTuple):
    """What a model asks of its schema."""

    keeps_codes: bool = False  # it reads categories by `Rows.levels`; otherwise they are embedded
    screens: bool = False  # it tunes something, which wild cells must not steer
    streams: bool = False  # it may have to learn new levels


def _sample(rows: Rows) -> Block:
    return rows.spread(max(SAMPLED_CELLS // rows.n_inputs, GLIMPSE_ROWS))


def _extents(columns: Indices, block: Block) -> Array:
    """Of each column: its largest value, minus its smallest, and 1 if it has a gap. All merge by a maximum."""
    X = block.X[:, columns][block.weights > 0]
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


def _fill_gaps(raw: Rows, summary: Summary, vocabulary: Vocabulary, screens: bool) -> Schema:
    """A column without gaps needs no median, which would cost a sort. Its mean stands in if a gap comes later."""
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
    schema = Schema(vocabulary, fills, flagged)
    if screens:
        glimpse = raw.spread(GLIMPSE_ROWS)
        require_visible_ranges(high - low)
        require_squarable_targets(glimpse.Y)
        fences, n_wild = find_fences(raw, glimpse.X, low, np.where(vocabulary.levels, low, high))
        if n_wild.any():
            schema, flagged = replace(schema, fences=fences, n_wild=n_wild), np.union1d(flagged, np.flatnonzero(n_wild))
    if len(flagged):
        X, _, weights = _sample(raw)
        X = np.where(schema.is_wild(X), np.nan, X)
        fills[flagged] = [_median(X[:, column], unless_even(weights)) for column in flagged]
    return replace(schema, fills=vocabulary.with_gap_codes(fills), flagged=flagged[vocabulary.levels[flagged] == 0])


def _embed(raw: Rows, schema: Schema, streams: bool, groups: Any) -> tuple[Schema, HeldOutEffects | None]:
    levels = schema.vocabulary.levels
    fixed, large = Embedding.fixed(levels, streams), np.flatnonzero(levels > EXACT_LEVELS)
    if not len(large):
        return replace(schema, embedding=fixed), None
    rows = raw.through(replace(schema, embedding=Embedding.fixed(levels * (levels <= EXACT_LEVELS))))
    of_levels, of_rows = level_effects(rows, _sample(rows), large, levels[large], read_groups(groups, raw.n_rows))
    embedding, places = fixed.with_effects(large, of_levels)
    return replace(schema, embedding=embedding), HeldOutEffects(schema.n_encoded + places, of_rows)


def encode_training(raw: Rows, vocabulary: Vocabulary, reading: Reading, groups: Any = None) -> tuple[Rows, Schema]:
    """From rows of the vocabulary's numbers, gaps and all."""
    summary, held_out = summarise_rows(raw), None
    schema, is_finite = Schema(vocabulary, summary.mean, NO_INDICES), all_finite(summary.mean)
    if reading.screens or vocabulary.categories or not is_finite:
        schema = _fill_gaps(raw, summary, vocabulary, reading.screens)
    if vocabulary.categories and not reading.keeps_codes:
        schema, held_out = _embed(raw, schema, reading.streams, groups)
    if is_finite and schema.fences is schema.embedding is None:
        raw.summary = summary
        if schema.is_plain and unless_even(raw.weights) is None:  # the summary has seen every cell
            return raw, schema
    rows = raw.through(schema, held_out)
    rows.summary, rows.origins = raw.summary, schema.origins if schema.n_encoded > vocabulary.n_columns else None
    return rows, schema
