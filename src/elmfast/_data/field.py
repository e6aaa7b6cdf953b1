"""How one column is read. The estimators and the soft sensor, on one row and on many, all read through a `Field`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from math import isnan, nan
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from elmfast._data.columns import CATEGORY, Column
from elmfast._data.dates import NOTATIONS, find_notation, split_date, with_dates_read
from elmfast._data.values import (
    DURATION,
    EMPTY,
    FEW_VALUES,
    GAP_LABEL,
    NUMBER,
    TIME,
    WORD,
    ZONED_TIME,
    first_with_unit,
    interpret,
    is_iso_date,
    label_of,
    plain_spelling,
)
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._types import Array

UNKNOWN = -1.0  # the code of a level that training did not have

# The weight of a column's rows, by their kind and label. Those of several chunks add up.
Sighting: TypeAlias = Counter[tuple[str, str]]

_REMEDY = (
    "Convert the column: pandas has read_csv(decimal=, thousands=) and str.replace for numbers, and to_datetime for "
    "dates. If it holds labels, give it a categorical type."
)


def sight(column: Column, weights: Array | None = None, as_levels: bool = False) -> Sighting:
    """A row of weight 0 adds no level."""
    if column.numbers is not None and not as_levels:
        return Counter({(EMPTY if column.is_gap().all() else str(column.kind), GAP_LABEL): len(column.numbers)})
    (positions, distinct), seen = column.factorised, Sighting()
    for cell, weight in zip(distinct, np.bincount(positions % len(distinct), weights).tolist(), strict=False):
        if weight:
            kind = interpret(cell)[0]
            key = CATEGORY if column.kind == CATEGORY and kind != EMPTY else kind, label_of(cell)
            seen[key] += weight  # type: ignore[assignment, unused-ignore]
    return seen


def labels_in(seen: Sighting, *kinds: str) -> tuple[str, ...]:
    """Sorted. By default, those of every kind."""
    return tuple(sorted({label for kind, label in seen if kind in kinds or not kinds}))


class Field(Record):
    """A cell becomes a number, the code of its level, or NaN for a gap.

    The kind "word" is a second reading of a column of values: a category of its words, whose level 0 is all the rest.
    The kind "gap" is a column in which training saw no value, so the models take no notice of it.
    """

    column: Annotated[int, "[0, inputs)"]
    kind: Literal["number", "duration", "time", "time with a zone", "category", "word", "gap"] = "number"
    labels: tuple[str, ...] = ()  # the levels in the order of their codes, or the words that stood among the values
    notation: str = ""  # of dates that are text: see `dates`

    def check(self, sizes: Sizes) -> None:
        require(self.notation in ("", *NOTATIONS), "a column's dates are in no known notation")
        require(self.labels or not self.has_levels, "a category has no levels")

    @classmethod
    def of(cls, column: int, seen: Sighting) -> "Field":
        """From what training holds. Where the cells disagree, reading them names the first one that is wrong."""
        rows, words = Counter[str](), labels_in(seen, WORD)
        for (kind, _), weight in seen.items():
            rows[kind] += weight * (kind != EMPTY)
        n_values = sum(kind not in (WORD, EMPTY) for kind, _ in seen)
        if not rows.total():
            return cls(column, "gap")
        if words and first_with_unit(words, len(words) + n_values, 2):  # as levels, two values lose nothing
            return cls(column)
        signs_of_levels = 2 * rows[WORD] > rows.total(), len(words) >= n_values, n_values <= FEW_VALUES
        if rows[CATEGORY] or sum(signs_of_levels) >= 2:
            return cls(column, "category", labels_in(seen))
        most: Any = max((NUMBER, DURATION, TIME, ZONED_TIME), key=rows.__getitem__)
        return cls(column, most, words)

    def with_notation(self, seen: Sighting, name: str) -> "Field":
        """Fix how the dates that are text are read. `name` is the column's, for errors."""
        texts = (label for kind, label in seen if kind == self.kind and kind in (TIME, ZONED_TIME))
        dates = [text for text in texts if not is_iso_date(text) and split_date(text)[0]]
        return replace(self, notation=find_notation(dates, name)) if dates else self

    @property
    def has_levels(self) -> bool:
        return self.kind in (CATEGORY, WORD)

    @cached_property
    def codes(self) -> dict[str, float]:
        """A gap that is no level is NaN."""
        return {GAP_LABEL: nan} | {label: float(code) for code, label in enumerate(self.labels)}

    @cached_property
    def _codes_by_spelling(self) -> dict[str, float]:
        """A spelling that two levels share is neither's."""
        found: dict[str, float] = {}
        for label, code in self.codes.items():
            spelling = plain_spelling(label)
            found[spelling] = UNKNOWN if spelling in found else code
        return found | {label.strip(): code for label, code in self.codes.items()}

    def code(self, cell: Any) -> float:
        if self.kind == WORD and interpret(cell)[0] != WORD:
            return 0.0
        if (code := self.codes.get(label := label_of(cell))) is not None:
            return code
        # Files of format 2 know a pandas Period by its ordinal.
        known, spelling = self._codes_by_spelling, plain_spelling(str(getattr(cell, "ordinal", label)))
        return known.get(label.strip(), known.get(spelling, UNKNOWN))

    def numbers(self, cells: Sequence[Any], place_of: Callable[[Any], str]) -> list[float]:
        """A word is a gap. A value of another kind or notation is an error, for which `place_of` locates the cell."""
        if self.has_levels:
            codes = self.codes
            return [codes[cell] if type(cell) is str and cell in codes else self.code(cell) for cell in cells]
        numbers, words, n_gaps = [], [], 0
        for cell, value in zip(cells, with_dates_read(cells, self.notation) if self.notation else cells, strict=True):
            kind, number = interpret(value)
            numbers.append(number)
            if kind == EMPTY or self.kind == EMPTY:
                n_gaps += 1
            elif kind == WORD:
                if isinstance(cell, str) and cell not in self.codes:  # training has cleared its own words
                    words.append(cell)
            elif kind != self.kind or isnan(number):
                raise self._refusal(cell, kind, place_of(cell))
        if words and (cell := first_with_unit(words, len(cells) - n_gaps, 0)):
            raise self._refusal(cell, NUMBER, place_of(cell))
        return numbers

    def _refusal(self, cell: Any, kind: str, place: str) -> Exception:
        if not isinstance(cell, str):
            return TypeError(f"Not a {self.kind} in {place}, but a {kind}: the argument must be a string or a number.")
        found = f"a {kind}" + " in another notation" * (kind == self.kind)
        return ValueError(f"Cannot read a {self.kind} in {place}: {cell!r} is {found}. {_REMEDY}")

    def read(self, column: Column) -> Array:
        """All of a column, by way of its distinct cells."""
        if column.numbers is None or self.kind == CATEGORY:
            positions, distinct = column.factorised
            return np.array(self.numbers(distinct, column.place_of)).take(positions)
        if self.kind == WORD:
            return np.zeros(len(column.numbers))
        if self.kind not in (column.kind, EMPTY) and not (gaps := column.is_gap()).all():
            raise TypeError(f"Not a {self.kind} in {column.place(gaps.argmin())}, but a {column.kind}.")
        return column.numbers

    def extended(self, column: Column, weights: Array | None) -> "Field":
        """With the new levels of these rows after the old ones. A column that was empty takes the kind they have."""
        if self.kind != EMPTY and not self.has_levels:
            return self
        seen = sight(column, weights, self.kind == CATEGORY)
        if self.kind == EMPTY:
            found = Field.of(self.column, seen + Counter({(EMPTY, GAP_LABEL): 1}))
            return self if found.kind == EMPTY else found.with_notation(seen, column.name)
        new = tuple(label for label in labels_in(seen) if not self.code(label) >= 0)
        decimals = (label for label in labels_in(seen, NUMBER) if label in new and interpret(label)[1] % 1)
        if (number := next(decimals, None)) and all(interpret(label)[0] != NUMBER for label in self.labels):
            raise ValueError(
                f"{column.name}, began with words alone and so is a category, but now holds numbers such as {number}. "
                "Convert it with pandas.to_numeric(errors='coerce') or, if it holds labels, give it a categorical type."
            )
        return replace(self, labels=self.labels + new) if new else self
