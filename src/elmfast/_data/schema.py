"""The fitted map from the user's columns to finite float64 rows, which is all that the models see.

The encoded row starts with one number for each of the user's columns, in their order. A gap there is filled. Then
comes a 0/1 flag for each numeric column that had gaps in training, and then the rest of the categories' embedding.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np

from elmfast._data.cells import Cells
from elmfast._data.embedding import Embedding
from elmfast._data.vocabulary import UNKNOWN, Vocabulary
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._types import Array, Indices


class Schema(Record):
    vocabulary: Vocabulary
    fills: Annotated[Array, "inputs", np.float64]  # what stands in for a gap; NaN refuses one
    flagged: Annotated[Indices, "flags?"]  # the columns that have a flag
    embedding: Embedding | None = None  # None leaves the categories as codes

    @classmethod
    def of_numbers(cls, fills: Array) -> "Schema":
        """For a table that held numbers alone, with no gaps."""
        return cls(Vocabulary.of_numbers(len(fills)), fills, np.empty(0, np.intp))

    @property
    def n_columns(self) -> int:
        return len(self.fills)

    @cached_property
    def origins(self) -> Indices:
        """For each encoded column, the user's column that it comes from."""
        appended = () if self.embedding is None else (self.embedding.origins,)
        return np.concatenate([np.arange(self.n_columns), self.flagged, *appended])

    @cached_property
    def n_encoded(self) -> int:
        return len(self.origins)

    @cached_property
    def levels(self) -> Array:
        """For each encoded column, the count of levels if it holds codes, and otherwise 0."""
        counts = np.zeros(self.n_encoded, np.intp)
        if self.embedding is None:
            counts[: self.n_columns] = self.vocabulary.levels
        return counts

    @cached_property
    def is_plain(self) -> bool:
        """Whether finite numbers pass through unchanged."""
        return self.vocabulary.is_numeric and not len(self.flagged)

    def check(self, sizes: Sizes) -> None:
        levels = self.vocabulary.levels
        require(not np.isinf(self.fills).any() and (self.fills[levels > 0] == UNKNOWN).all(), "Schema.fills is unsound")
        require(set(self.flagged.tolist()) <= set(np.flatnonzero(levels == 0).tolist()), "Schema.flagged is unsound")
        require(self.embedding is None or self.embedding.fits(levels), "Schema.embedding is of other levels")
        sizes["outputs"] = self.n_encoded

    def by_column(self, values: Array) -> Array:
        """One value for each encoded column, summed over each of the user's columns."""
        return np.bincount(self.origins, values, self.n_columns)

    def encoded_names(self, names: Sequence[str]) -> list[str]:
        """From the names of the user's columns."""
        appended = [f"{names[column]} (gap)" for column in self.flagged]
        if self.embedding is not None:
            for column, table in zip(self.embedding.columns, self.embedding.tables, strict=True):
                appended += [f"{names[column]} ({part + 1})" for part in range(1, table.shape[1])]
        return [*names, *appended]

    def encode(self, block: Array) -> Array:
        """From the vocabulary's numbers."""
        gaps, rows = np.isnan(block), np.empty((len(block), self.n_columns + len(self.flagged)))
        rows[:, : self.n_columns], rows[:, self.n_columns :] = np.where(gaps, self.fills, block), gaps[:, self.flagged]
        return rows if self.embedding is None else self.embedding(rows)

    def new_gaps(self, block: Array) -> Array:
        """The gaps in columns that had none."""
        gaps = np.isnan(block)
        gaps[:, self.flagged] = False
        return gaps

    def unseen(self, block: Array) -> Array | None:
        """(rows, encoded columns): True where a cell is like none in training, so that its value is a guess."""
        cells = self.new_gaps(block) | ((block == UNKNOWN) & (self.vocabulary.levels > 0))
        return cells[:, self.origins] if cells.any() else None

    def extended(self, cells: Cells, weights: Array | None) -> "Schema":
        """With the new levels of these rows. The encoded columns stay as they are."""
        vocabulary = self.vocabulary.extended(cells, weights)
        if vocabulary is self.vocabulary:
            return self
        return replace(
            self, vocabulary=vocabulary, embedding=self.embedding and self.embedding.extended(vocabulary.levels)
        )
