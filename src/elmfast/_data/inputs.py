"""From the arguments of `fit` to its rows, and the schema that they are read through."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.cells import Cells, in_memory, is_dask
from elmfast._data.encoded import EncodedTable, RawTable, Told
from elmfast._data.field import sight
from elmfast._data.rows import Block, Rows, TableRows
from elmfast._data.schema import Schema
from elmfast._data.survey import Reading, survey
from elmfast._data.tables import Numbers, Table, read_sample_weight
from elmfast._data.vocabulary import Vocabulary
from elmfast._types import Array, Indices


class Raw(NamedTuple):
    rows: Rows  # of the vocabulary's numbers, gaps and all
    vocabulary: Vocabulary
    target_is_1d: bool


def read_groups(groups: Any, n_rows: int) -> Indices | None:
    """A number for each group, from 0."""
    if groups is None:
        return None
    labels = np.asarray(in_memory(groups))
    if labels.shape != (n_rows,):
        raise ValueError(f"groups must have one label for each of the {n_rows} rows, but its shape is {labels.shape}.")
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]


def _encoded(raw: TableRows, schema: Schema, told: Told | None = None) -> Rows:
    return TableRows(EncodedTable(raw.X.numbers, schema, False, told), raw.Y, raw.weights)


def encode_training(raw: Rows, vocabulary: Vocabulary, reading: Reading, groups: Any = None) -> tuple[Rows, Schema]:
    """From rows of the vocabulary's numbers, gaps and all."""
    through = partial(_encoded, raw) if isinstance(raw, TableRows) else raw.through  # type: ignore[attr-defined]
    codes = read_groups(groups, raw.n_rows) if vocabulary.categories else None
    schema, summary, told, weights = survey(raw, vocabulary, through, reading, codes)
    rows = through(schema, told).with_weights(weights)
    rows.levels, rows.summary, rows.raw = schema.levels, summary, raw
    rows.origins = schema.origins if schema.n_encoded > vocabulary.n_columns else None
    return rows, schema


def raw_rows(block: Block) -> Rows:
    """Of a vocabulary's numbers that were kept, gaps and all."""
    return TableRows(RawTable(Numbers(Cells(block.X, "X"))), Table(block.Y, "y"), block.weights)


def encode_block(schema: Schema, raw: Block) -> Block:
    return raw._replace(X=EncodedTable(Numbers(Cells(raw.X, "X")), schema).read(slice(None)))


def read_later(cells: Cells, targets: Table, weights: Array | None, schema: Schema, warns: bool) -> tuple[Rows, Schema]:
    """Rows to learn after the first ones, and the schema that knows their new levels."""
    Rows.require_equal_lengths(cells.shape[0], targets.shape[0])
    schema = schema.extended(cells, weights)
    numbers = schema.vocabulary.read(cells)
    rows = TableRows(EncodedTable(numbers, schema, warns), targets, weights)
    rows.raw = TableRows(RawTable(numbers), targets, weights)
    return rows, schema


def read_raw(X: Any, y: Any, sample_weight: Any) -> Raw:
    """They must be in one order: see `pairing`."""
    if is_dask(X):
        from elmfast._data.dask_rows import DaskRows

        lazy = DaskRows(X, y, sample_weight)
        return Raw(lazy, lazy.vocabulary, lazy.target_is_1d)
    cells, targets = Cells(X, "X"), Table(in_memory(y), "y", allow_1d=True)
    weights = read_sample_weight(in_memory(sample_weight), cells.shape[0])
    vocabulary = Vocabulary(cells.shape[1])
    if cells.grid is None:
        vocabulary = Vocabulary.of(
            [sight(each, weights) for each in cells.columns], [each.name for each in cells.columns]
        )
    return Raw(TableRows(RawTable(vocabulary.read(cells)), targets, weights), vocabulary, targets.is_1d)
