"""The fitted map from the user's columns to finite float64 rows, which is all that the models see.

The encoded row starts with the vocabulary's numbers, one for each of its fields. A gap there is filled. Then comes a
0/1 flag for each numeric column that had gaps in training, and then the rest of the categories' embedding.
A wild cell (see `wild`) counts as a gap.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np

from elmfast._data.cells import Cells, describe_column
from elmfast._data.embedding import Embedding
from elmfast._data.field import UNKNOWN
from elmfast._data.vocabulary import Vocabulary
from elmfast._ext.columns import Recoder
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._types import Array, Indices


class Schema(Record):
    vocabulary: Vocabulary
    fills: Annotated[Array, "fields", np.float64]  # what stands in for a gap; NaN refuses one
    flagged: Annotated[Indices, "flags?", "[0, fields)"]  # the columns that have a flag
    embedding: Embedding | None = None  # None leaves the categories as codes
    fences: Annotated[Array, "2 fields", np.float64] | None = None  # a cell beyond them is wild
    n_wild: Annotated[Indices, "fields"] | None = None  # in training

    @property
    def n_fields(self) -> int:
        return len(self.fills)

    @cached_property
    def origins(self) -> Indices:
        """For each encoded column, the user's column that it comes from."""
        return self.vocabulary.origins[self._fields]

    @cached_property
    def _fields(self) -> Indices:
        """For each encoded column, the field that it comes from."""
        appended = () if self.embedding is None else (self.embedding.origins,)
        return np.concatenate([np.arange(self.n_fields), self.flagged, *appended])

    @cached_property
    def n_encoded(self) -> int:
        return len(self._fields)

    @cached_property
    def levels(self) -> Array:
        """For each encoded column, the count of levels if it holds codes, and otherwise 0."""
        counts = np.zeros(self.n_encoded, np.intp)
        if self.embedding is None:
            counts[: self.n_fields] = self.vocabulary.levels
        return counts

    @cached_property
    def is_plain(self) -> bool:
        """Whether finite numbers pass through unchanged."""
        return self.vocabulary.is_numeric and not len(self.flagged) and self.fences is None

    def check(self, sizes: Sizes) -> None:
        # A damaged count of columns must not size an array.
        require(sizes["inputs"] <= self.n_fields == len(self.vocabulary.origins), "Schema.fills is of other columns")
        levels = self.vocabulary.levels
        require(not np.isinf(self.fills).any() and (self.fills >= UNKNOWN)[levels > 0].all(), "Schema.fills is unsound")
        require(self.embedding is None or self.embedding.fits(levels), "Schema.embedding is of other levels")
        sizes["outputs"] = self.n_encoded

    def encoded_names(self, names: Sequence[str]) -> list[str]:
        """From the names of the user's columns: "heat", "heat (gap)", "grade=B", or "batch (2)" of a code."""
        names = [*names, *(f"{names[column]} (word)" for column in self.vocabulary.origins[len(names) :])]
        own, appended = list(names), [f"{names[column]} (gap)" for column in self.flagged]
        for column, table in () if self.embedding is None else self.embedding.by_column.items():
            labels = self.vocabulary.fields[column].labels
            own[column], *rest = [
                f"{names[column]}={labels[part.argmax()]}" if (part == 1).sum() == 1 else f"{names[column]} ({number})"
                for number, part in enumerate(table[:-1].T, 1)
            ]
            appended += rest
        return own + appended

    def findings(self, names: list[str] | None) -> tuple[str, ...]:
        """For a fit's summary."""
        counts = () if self.n_wild is None else self.n_wild.tolist()

        of_words = tuple(
            f"{describe_column(names, field.column)}: words such as {field.labels[0]!r} stand among its values. "
            "They are read as gaps, which the model can tell from the other rows."
            for field in self.vocabulary.special
            if field.labels and not field.has_levels
        )
        return of_words + tuple(
            f"{describe_column(names, column)}: {count:,} of its cells lie far beyond all the others, "
            "and are read as gaps."
            for column, count in enumerate(counts)
            if count
        )

    @cached_property
    def _limits(self) -> Array:
        return np.tile([[-np.inf], [np.inf]], self.n_fields) if self.fences is None else self.fences

    @cached_property
    def recoder(self) -> Recoder:
        """From the vocabulary's numbers to the encoded rows."""
        tables = {} if self.embedding is None else self.embedding.by_column
        return Recoder(self.fills, self._limits[0], self._limits[1], self.flagged, self.vocabulary.levels, tables)

    def is_wild(self, block: Array) -> Array:
        return (block < self._limits[0]) | (block > self._limits[1])

    def new_gaps(self, block: Array) -> Array:
        """The gaps in columns that had none."""
        gaps = np.isnan(block)
        gaps[:, self.flagged] = False
        return gaps

    def unseen(self, block: Array) -> Array | None:
        """(rows, encoded columns): True where a cell is like none in training, so that its value is a guess."""
        cells = self.new_gaps(block) | self.is_wild(block) | ((block == UNKNOWN) & (self.vocabulary.levels > 0))
        return cells[:, self._fields] if cells.any() else None

    def extended(self, cells: Cells, weights: Array | None) -> "Schema":
        """With the new levels of these rows. The encoded columns stay as they are, and categories embedded."""
        vocabulary = self.vocabulary.extended(cells, weights)
        if vocabulary is self.vocabulary:
            return self
        embedding, levels = self.embedding or Embedding.fixed(self.levels), vocabulary.levels
        fills = vocabulary.with_gap_codes(self.fills)
        return replace(self, vocabulary=vocabulary, fills=fills, embedding=embedding.extended(levels))
