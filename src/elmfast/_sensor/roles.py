"""What the user has said of some columns: which tells that the plant runs, which names the batch, and their limits.

The first two are no inputs. They become the two marks at the end of each row, where NaN holds the last one.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any
from zlib import crc32

import numpy as np

from elmfast._data.columns import Column
from elmfast._data.field import Field
from elmfast._data.values import NUMBER, interpret, label_of
from elmfast._ext.sensing import SENTINEL
from elmfast._records import Record
from elmfast._types import Array

FIRST_MARKS = 1.0, -1.0  # before any row: the plant runs, and no batch has begun


@lru_cache(typed=True)
def running_mark(cell: Any) -> float:
    """A word, such as "Bad Input", is a gap. A share, as resampling leaves, counts as the nearer of 0 and 1."""
    kind, number = interpret(cell)
    if number == SENTINEL or (kind != NUMBER and np.isnan(number)):
        return np.nan
    if not 0 <= number <= 1:
        raise ValueError(f"The column that running names must be true or false, or 1 or 0; got {cell!r}.")
    return number


@lru_cache(typed=True)
def batch_mark(cell: Any) -> float:
    """It only has to differ from the last batch's."""
    label = label_of(cell).strip()
    return crc32(label.encode()) if label and interpret(cell)[1] != SENTINEL else np.nan


def held(marks: Array, first: float) -> Array:
    """With each gap filled by the last mark."""
    marks = np.append(first, marks)
    return marks[np.maximum.accumulate(np.arange(len(marks)) * ~np.isnan(marks))][1:]


class Roles(Record):
    running: Hashable = None
    batch: Hashable = None
    limits: tuple[tuple[Hashable, float, float], ...] = ()  # each with its sensor's name

    def split(self, cells: dict[Any, Column], n_rows: int, in_fit: bool) -> tuple[dict[Any, Column], list[Array]]:
        """The sensors, with a gap for each reading outside its limits, and the two columns of marks."""

        def column_for(parameter: str, name: Any) -> Column:
            if name not in cells:
                raise ValueError(f"{parameter} names the column {name!r}, which is not among the sensors.")
            return cells[name]

        if self.batch is not None and self.batch == self.running:
            raise ValueError(f"running and batch both name the column {self.batch!r}: give each its own.")
        marks = [np.broadcast_to(np.nan, n_rows)] * 2
        for k, (parameter, mark_of) in enumerate({"running": running_mark, "batch": batch_mark}.items()):
            if (name := getattr(self, parameter)) is not None:
                positions, distinct = (column := column_for(parameter, name)).factorised
                marks[k] = np.array(list(map(mark_of, distinct)), float)[positions]
                if np.isnan(marks[k]).all() and (in_fit or not column.is_gap().all()):
                    wanted = "label" if k else "true or false, and no 1 or 0"
                    raise ValueError(f"{parameter} names the column {name!r}, which holds no {wanted}.")
        cells = {name: each for name, each in cells.items() if name is None or name not in (self.running, self.batch)}
        for name, low, high in self.limits:
            if in_fit or name in cells:
                numbers = np.asarray(Field(0).read(column_for("limits", name)), float)
                if not (is_within := (low <= numbers) & (numbers <= high)).any() and in_fit:
                    raise ValueError(f"No reading of {name!r} lies within its limits, {low:g} to {high:g}.")
                cells[name] = Column(np.where(is_within, numbers, np.nan), cells[name].name)
        return cells, marks
