"""How each of the user's columns is read. With that, a row of any cells is a row of numbers."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Annotated, Any

import numpy as np

from elmfast._data.cells import Cells, SideBySide, describe_column
from elmfast._data.columns import CATEGORY, Column
from elmfast._data.field import UNKNOWN, Field, Sighting, labels_in
from elmfast._data.tables import Numbers
from elmfast._data.values import EMPTY, GAP_LABEL, NUMBER, WORD
from elmfast._records import Record
from elmfast._types import Array, Indices


def warn_of_unknown_levels(codes: Array, column: Column) -> None:
    if 2 * np.count_nonzero(codes == UNKNOWN) > len(codes):
        place = column.place(np.argmax(codes == UNKNOWN))
        warnings.warn(f"Most rows have a level that training did not have in {place}.", stacklevel=2)


class Vocabulary(Record):
    """A row has a number for each of the user's columns, and then one for each field of the kind "word"."""

    n_columns: Annotated[int, "inputs"]
    special: tuple[Field, ...] = ()  # any other column holds plain numbers

    @classmethod
    def of_fields(cls, fields: Sequence[Field]) -> "Vocabulary":
        special = tuple(field for field in fields if field.kind != NUMBER or field.labels)
        return cls(sum(field.kind != WORD for field in fields), special)

    @classmethod
    def of(cls, sightings: Sequence[Sighting], labels: list[Any] | None) -> "Vocabulary":
        """A gap's flag tells one word from the numbers. To tell it from other words and blanks takes a second field."""
        fields, of_words = [], []
        for column, seen in enumerate(sightings):
            name = describe_column(labels, column)
            fields.append(field := Field.of(column, seen).with_notation(seen, name))
            if not field.has_levels and len(field.labels) + bool(labels_in(seen, EMPTY)) > 1:
                of_words.append(Field(column, "word", (GAP_LABEL, *field.labels)))
            if field.kind == NUMBER and "".join(labels_in(seen, NUMBER)).isdigit() and not labels_in(seen, WORD):
                advice = "If they are labels, give the column a categorical type."
                warnings.warn(f"{name}, is text that is read as whole numbers. {advice}", stacklevel=2)
        return cls.of_fields(fields + of_words)

    @cached_property
    def _by_place(self) -> dict[int, Field]:
        after = count(self.n_columns)
        return {next(after) if field.kind == WORD else field.column: field for field in self.special}

    @cached_property
    def fields(self) -> list[Field]:
        """One for each number of a row."""
        return [self._by_place.get(place) or Field(place) for place in range(len(self.origins))]

    @cached_property
    def origins(self) -> Indices:
        """For each number of a row, the user's column that it comes from."""
        return np.array([*range(self.n_columns), *(field.column for field in self.special if field.kind == WORD)])

    @cached_property
    def categories(self) -> dict[int, Field]:
        """The fields that give codes, by their places in a row."""
        return {place: field for place, field in self._by_place.items() if field.has_levels}

    @cached_property
    def levels(self) -> Array:
        """For each number of a row, the count of its levels: 0 unless it is a code."""
        counts = np.zeros(len(self.origins), np.intp)
        counts[list(self.categories)] = [len(field.labels) for field in self.categories.values()]
        return counts

    @cached_property
    def is_numeric(self) -> bool:
        return all(field.kind in (NUMBER, EMPTY) for field in self.special)

    def with_gap_codes(self, fills: Array) -> Array:
        """A gap in a category is its own level if it has one, and else an unknown one."""
        fills, codes = fills.copy(), [field.codes[GAP_LABEL] for field in self.categories.values()]
        fills[list(self.categories)] = np.nan_to_num(codes, nan=UNKNOWN)
        return fills

    def read(self, cells: Cells, warns: bool = False) -> Numbers:
        """`warns`: if most rows of a category have unknown levels."""
        if cells.grid is not None and self.is_numeric:
            return Numbers(cells)
        columns = [field.read(cells.columns[field.column]) for field in self.fields]
        for place, field in self.categories.items():
            if warns and field.kind == CATEGORY:
                warn_of_unknown_levels(columns[place], cells.columns[place])
        return Numbers(cells, SideBySide(columns))

    def extended(self, cells: Cells, weights: Array | None) -> "Vocabulary":
        """With what these rows add to each field."""
        if cells.grid is not None and self.is_numeric:
            return self
        fields = [field.extended(cells.columns[field.column], weights) for field in self.fields]
        return self if fields == self.fields else Vocabulary.of_fields(fields)
