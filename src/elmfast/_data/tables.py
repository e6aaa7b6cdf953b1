"""Turn an array-like into finite float64 rows, a block at a time, or say where it is wrong."""

from typing import Any, NoReturn

import numpy as np
from scipy.sparse import issparse

from elmfast._data.cells import Cells, SideBySide, in_memory, is_dask, is_on_disk, unmasked
from elmfast._data.columns import Column
from elmfast._data.field import Field
from elmfast._ext.columns import all_finite
from elmfast._types import Array, Indices

__all__ = ["BLOCK_BYTES", "Numbers", "Table", "in_memory", "is_dask", "read_sample_weight", "read_vector", "read_whole"]

# What a block of rows, with the columns made from it, should stay under.
BLOCK_BYTES = 1 << 23


def _without_words(column: Column) -> Array:
    numbers = Field(0).read(column)
    if column.numbers is None and (words := np.isnan(numbers) & ~column.is_gap()).any():
        raise ValueError(f"Not a number in {column.place(words.argmax())}: '{column.cells[int(words.argmax())]}'.")
    return numbers


class Numbers:
    """The cells as float64 rows, with NaN for a gap. They are copied whole only when they are few."""

    def __init__(self, cells: Cells, source: SideBySide | None = None) -> None:
        """`source` is the cells as they were read. By default every column must hold numbers."""
        if source is None and cells.grid is None:
            source = SideBySide(list(map(_without_words, cells.columns)))
        self.cells, self.shape, self.is_1d = cells, (source or cells).shape, cells.is_1d
        self._source: Any = source or cells.grid
        self.is_loaded = False
        if 8 * self.shape[0] * self.shape[1] <= BLOCK_BYTES:
            self._source, self.is_loaded = self.read(slice(None)), True

    def _pick_from_disk(self, indices: Indices) -> Array:
        """HDF5 is slow to select scattered rows, and fast to read the span around them."""
        blocks = indices // max(BLOCK_BYTES // (8 * self.shape[1]), 1)
        groups = np.split(indices, np.flatnonzero(np.diff(blocks)) + 1)
        return np.concatenate([self.read(slice(int(each[0]), int(each[-1]) + 1))[each - each[0]] for each in groups])

    def read(self, which: slice | Indices) -> Array:
        """Rows by a slice, or by ascending indices. The result may be a view, so leave it unchanged."""
        if self.is_loaded:
            return self._source[which] if isinstance(which, slice) else self._source.take(which, axis=0)
        if isinstance(which, np.ndarray) and is_on_disk(self._source):
            return self._pick_from_disk(which) if len(which) else np.empty((0, self.shape[1]))
        cells = self._source[which]
        if type(cells) is not np.ndarray:
            cells = cells.toarray() if issparse(cells) else unmasked(cells)
        block = np.ascontiguousarray(cells, np.float64).reshape(-1, self.shape[1])
        return block if block.flags.aligned else block.copy()

    def first(self, marked: Array, which: slice | Indices) -> str:
        """The place of the first marked cell of a block that was read."""
        row, column = np.argwhere(marked)[0].tolist()
        return self.cells.place(range(self.shape[0])[which][row] if isinstance(which, slice) else which[row], column)

    def refuse(self, block: Array, wrong: Array, which: slice | Indices) -> NoReturn:
        what = "NaN (a missing value)" if np.isnan(block[wrong][0]) else "infinity"
        raise ValueError(f"Input contains {what} in {self.first(wrong, which)}.")


class Table:
    """A 2-D view of data that must be finite numbers, such as targets and weights."""

    def __init__(self, data: Any, name: str, allow_1d: bool = False, first_row: int = 0) -> None:
        self._open(Numbers(Cells(data, name, allow_1d, first_row)))

    def _open(self, numbers: Numbers, width: int | None = None) -> None:
        self.numbers, self.is_1d, self.labels = numbers, numbers.is_1d, numbers.cells.labels
        self.shape = numbers.shape[0], width or numbers.shape[1]
        self._finite_rows = 0  # how many leading rows have been checked: a fit reads them several times
        self._whole: Array | None = None
        if numbers.is_loaded:
            self._whole = self.read(slice(None))

    def _is_finite(self, block: Array, which: slice | Indices) -> bool:
        span = range(self.shape[0])[which] if isinstance(which, slice) else None
        if span is not None and span.step > 0 and span.stop <= self._finite_rows:
            return True
        finite = all_finite(block)
        if finite and span is not None and span.step == 1 and span.start <= self._finite_rows:
            self._finite_rows = max(self._finite_rows, span.stop)
        return finite

    def _finish(self, block: Array, which: slice | Indices) -> Array:
        if not self._is_finite(block, which):
            self.numbers.refuse(block, ~np.isfinite(block), which)
        return block

    def read(self, which: slice | Indices) -> Array:
        """Rows by a slice, or by ascending indices. The result may be a view, so leave it unchanged."""
        if self._whole is not None:
            return self._whole[which] if isinstance(which, slice) else self._whole.take(which, axis=0)
        return self._finish(self.numbers.read(which), which)


def read_whole(data: Any, name: str, allow_1d: bool = False) -> tuple[Array, list[Any] | None]:
    """All the rows, and the columns' labels. An array that would pass every check unchanged skips them."""
    is_plain = type(data) is np.ndarray and data.dtype == np.float64 and data.flags.carray and data.size
    if (
        is_plain
        and (data.ndim == 2 or (allow_1d and data.ndim == 1))
        and all_finite(rows := data.reshape(len(data), -1))
    ):
        return rows, None
    table = Table(data, name, allow_1d)
    return table.read(slice(None)), table.labels


def read_vector(data: Any, name: str, length: int) -> Array:
    """One finite number per row."""
    table = Table(data, name, allow_1d=True)
    if table.shape != (length, 1):
        raise ValueError(f"{name} must have one value for each of the {length} rows, but its shape is {table.shape}.")
    return table.read(slice(None))[:, 0]


def read_sample_weight(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = read_vector(sample_weight, "sample_weight", n_rows)
    if weights.min() < 0:
        raise ValueError(f"Negative values in sample_weight, first at row {np.argmax(weights < 0)}.")
    if weights.max() == 0:
        raise ValueError("sample_weight is zero for every row.")
    return weights
