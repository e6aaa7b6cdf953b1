"""One column of the user's table, whichever library holds it."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from elmfast._data.values import DURATION, EMPTY, NUMBER, PLAIN_TYPES, TIME, ZONED_TIME, interpret, seconds_of
from elmfast._types import Array, Indices

CATEGORY = "category"

_HAS_ARROW = find_spec("pyarrow") is not None


def pandas_zone(times: Any) -> Any:
    """Of a pandas series or index, or None. narwhals knows only the zones that have names."""
    return getattr(getattr(times, "dtype", None), "tz", None)


def _by_type(cells: Any) -> tuple[str | None, Array | None]:
    """The kind and the numbers, as far as the type of an array or a narwhals series tells them."""
    if isinstance(cells, nw.Series):
        if isinstance(dtype := cells.dtype, (nw.Categorical, nw.Enum, nw.String)):
            return None if dtype == nw.String else CATEGORY, None
        if isinstance(dtype, nw.Unknown) and pandas_zone(native := cells.to_native()):
            return ZONED_TIME, seconds_of(native.dt.tz_convert(None).to_numpy())
        if getattr(dtype, "time_zone", None):
            return ZONED_TIME, seconds_of(cells.to_numpy())
        array = cells.to_numpy()
        is_nullable = array.dtype == object and (dtype == nw.Boolean or dtype.is_numeric())
        cells = cells.cast(nw.Float64).to_numpy() if is_nullable else array
    if cells.dtype.kind in "mM":
        return TIME if cells.dtype.kind == "M" else DURATION, seconds_of(cells)
    if cells.dtype.kind in "fiub" and cells.ndim == 1:
        return NUMBER, cells
    return (NUMBER, cells.astype(float)) if set(map(type, cells)) <= PLAIN_TYPES else (None, None)


def _factorised(cells: Any) -> tuple[Indices, list[Any]]:
    import pandas as pd

    with suppress(TypeError):  # a list or a dict among them
        positions, found = pd.factorize(cells)
        distinct = np.asarray(found, object).tolist()
        # The two readings of a time in the repeated autumn hour compare as equal.
        if datetime not in set(map(type, distinct)):
            return positions, [*distinct, None]
    return np.arange(len(cells)), [*cells, None]


class Column:
    """If its type says what it holds, it has a `kind` and, unless that is a category, `numbers` with NaN for a gap."""

    def __init__(self, cells: Any, name: str, first_row: int = 0) -> None:
        """From an array or a narwhals series. The name and the number of the first row are for errors."""
        self.cells, self.name, self.first_row = cells, name, first_row
        self.kind, self.numbers = _by_type(cells)

    @cached_property
    def factorised(self) -> tuple[Indices, list[Any]]:
        """Each row's position among the distinct cells, and those. The last of them, at position -1, is a gap."""
        cells = self.cells
        if not isinstance(cells, nw.Series):
            return _factorised(np.asarray(cells, object))
        is_pandas = cells.implementation.is_pandas()
        # Arrow is the fastest on text. It would rename other objects of pandas, such as the bands of `cut`.
        if _HAS_ARROW and (cells.dtype == nw.String or (self.kind == CATEGORY and not is_pandas)):
            with suppress(TypeError, ValueError):  # text among other objects
                coded = cells.to_arrow().dictionary_encode()
                coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
                return coded.indices.cast("int32").fill_null(-1).to_numpy(), [*coded.dictionary.to_pylist(), None]
        return _factorised(cells.to_native().array if is_pandas else np.fromiter(cells.to_list(), object))

    def is_gap(self, rows: Any = slice(None)) -> Array:
        if self.numbers is not None:
            return np.isnan(self.numbers[rows])
        positions, distinct = self.factorised
        return np.array([interpret(cell)[0] == EMPTY for cell in distinct])[positions[rows]]

    def place(self, row: Any) -> str:
        return f"{self.name}, first at row {self.first_row + row}"

    def place_of(self, cell: Any) -> str:
        """Of one of the distinct cells."""
        positions, distinct = self.factorised
        return self.place(np.array([each is cell for each in distinct])[positions].argmax())
