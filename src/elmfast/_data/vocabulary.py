"""The kind of each of the user's columns, and the levels of its categories. With them, any cell is one number."""

import re
import warnings
from collections.abc import Iterable
from functools import cached_property
from math import nan
from typing import Annotated, Any, NamedTuple

import numpy as np

from elmfast._data.cells import Cells, SideBySide
from elmfast._data.columns import CATEGORY, EMPTY, GAP_LABEL, KINDS, NUMBER, Column, interpret, label_of
from elmfast._data.tables import Numbers
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._types import Array

UNKNOWN = -1.0  # the code of a level that training did not have

# A number in any country's notation, or a date.
_LIKE_A_NUMBER = re.compile(
    r"\s*[-+]?[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%€]?\s*"
    r"|(\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?)([T ].*)?"
)
_DECIMALS = re.compile(r"[.,]\d")


class Sighting(NamedTuple):
    """What some rows of one column hold."""

    kinds: frozenset[str]
    labels: frozenset[str] = frozenset()
    is_declared: bool = False  # a category by its type, whatever its values look like

    def merge(self, other: "Sighting") -> "Sighting":
        return Sighting(self.kinds | other.kinds, self.labels | other.labels, self.is_declared or other.is_declared)

    def _is_mostly_numbers(self) -> bool:
        """True of "1,5" and of readings with a "Bad Input" among them. False of the levels "1", "2" and "3+"."""
        labels = self.labels - {GAP_LABEL}
        numerals = list(filter(_LIKE_A_NUMBER.fullmatch, labels))
        return len(numerals) >= (0.5 if any(map(_DECIMALS.search, numerals)) else 0.9) * len(labels)

    @property
    def kind(self) -> str:
        """Where the cells disagree, reading them as this kind names the first one that is wrong."""
        kinds = self.kinds - {EMPTY}
        if kinds and (self.is_declared or (CATEGORY in kinds and not self._is_mostly_numbers())):
            return CATEGORY
        return min(kinds - {CATEGORY}, default=NUMBER) if kinds else EMPTY


def _kind_of(cell: Any) -> str:
    try:
        return interpret(cell)[0]
    except TypeError:
        return NUMBER


def _factorised(column: Column) -> tuple[Array, Iterable[Any]]:
    if column.distinct is not None:
        return column.values, column.distinct
    distinct, positions = np.unique(column.values, return_inverse=True)
    return positions, distinct.tolist()


def _sight(column: Column, weights: Array | None, is_category: bool) -> Sighting:
    if column.distinct is None and not is_category:
        return Sighting(frozenset([EMPTY if np.isnan(column.values).all() else str(column.kind)]))
    positions, distinct = _factorised(column)
    present = [cell for cell, count in zip(distinct, np.bincount(positions, weights), strict=False) if count]
    is_declared = is_category or column.kind == CATEGORY
    return Sighting(frozenset(map(_kind_of, present)), frozenset(map(label_of, present)), is_declared)


def sight(cells: Cells, weights: Array | None) -> list[Sighting]:
    """Of each column. A row of weight 0 adds no level."""
    return [_sight(column, weights, False) for column in cells.columns]


def _sorted(labels: Iterable[str]) -> Array:
    return np.array(sorted(labels), object)


class Vocabulary(Record):
    kinds: tuple[str, ...]
    # Of each category in turn. A level's code is its position.
    labels: tuple[Annotated[Array, "*", np.object_], ...] = ()

    @classmethod
    def of_numbers(cls, n_columns: int) -> "Vocabulary":
        return cls((NUMBER,) * n_columns)

    @classmethod
    def of(cls, sightings: list[Sighting], names: list[Any] | None) -> "Vocabulary":
        kinds = tuple(each.kind for each in sightings)
        for name, kind, each in zip(names or (), kinds, sightings, strict=False):
            if kind == NUMBER and each.labels and all(map(str.isdigit, each.labels - {GAP_LABEL})):
                advice = "If they are labels, give the column a categorical type."
                warnings.warn(f"X, column {name!r}, is text that is read as whole numbers. {advice}", stacklevel=2)
        levels = (each.labels for each, kind in zip(sightings, kinds, strict=True) if kind == CATEGORY)
        return cls(kinds, tuple(map(_sorted, levels)))

    @cached_property
    def codes(self) -> dict[int, dict[str, float]]:
        """For each category's column, the code of each label. A gap that is no level is NaN."""
        columns = [column for column, kind in enumerate(self.kinds) if kind == CATEGORY]
        return {
            column: {GAP_LABEL: nan} | {label: float(code) for code, label in enumerate(labels)}
            for column, labels in zip(columns, self.labels, strict=True)
        }

    @cached_property
    def levels(self) -> Array:
        """For each column, the count of its levels: 0 unless it is a category."""
        counts = np.zeros(len(self.kinds), np.intp)
        counts[list(self.codes)] = list(map(len, self.labels))
        return counts

    def with_gap_codes(self, fills: Array) -> Array:
        """A gap in a category is its own level if it has one, and else an unknown one."""
        fills = fills.copy()
        fills[list(self.codes)] = np.nan_to_num([codes[GAP_LABEL] for codes in self.codes.values()], nan=UNKNOWN)
        return fills

    @cached_property
    def is_numeric(self) -> bool:
        return set(self.kinds) <= {NUMBER, EMPTY}

    def check(self, sizes: Sizes) -> None:
        require(len(self.kinds) == sizes["inputs"] and set(self.kinds) <= set(KINDS), "Vocabulary.kinds is unsound")
        require(self.kinds.count(CATEGORY) == len(self.labels), "Vocabulary.labels is of other columns")
        require(all(set(map(type, each)) == {str} for each in self.labels), "a category's labels are not text")

    def _column(self, cells: Cells, column: int) -> Array:
        kind, found = self.kinds[column], cells.columns[column]
        if kind == EMPTY:  # training saw no value here, so the models take no notice of it
            return found.values if found.distinct is None else np.full(cells.shape[0], nan)
        if kind != CATEGORY:
            return cells.numbers(column, kind)
        (positions, distinct), codes = _factorised(found), self.codes[column]
        return np.array([codes.get(label_of(cell), UNKNOWN) for cell in distinct]).take(positions)

    def read(self, cells: Cells) -> Numbers:
        if cells.grid is not None and self.is_numeric:
            return Numbers(cells)
        return Numbers(cells, SideBySide([self._column(cells, column) for column in range(len(self.kinds))]))

    def extended(self, cells: Cells, weights: Array | None) -> "Vocabulary":
        """With the new levels of these rows after the old ones. A column that was empty takes the kind they have."""
        if cells.grid is not None and self.is_numeric:
            return self
        kinds, labels, grew = list(self.kinds), dict(zip(self.codes, self.labels, strict=True)), False
        for column in (column for column, kind in enumerate(self.kinds) if kind in (CATEGORY, EMPTY)):
            seen, codes = _sight(cells.columns[column], weights, column in labels), self.codes.get(column, {})
            kinds[column] = CATEGORY if column in labels else seen.kind
            had_gaps = set() if column in labels else {GAP_LABEL}
            new = [label for label in seen.labels | had_gaps if not codes.get(label, nan) >= 0]
            if new and kinds[column] == CATEGORY:
                labels[column], grew = np.concatenate([labels.get(column, []), _sorted(new)]), True
        if not grew and tuple(kinds) == self.kinds:
            return self
        return Vocabulary(tuple(kinds), tuple(labels[column] for column in sorted(labels)))
