"""Turn an array-like into finite float64 rows, a block at a time, or say where it is wrong."""

from math import prod
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import issparse

from elmfast._data.blocks import BLOCK_BYTES, row_slices
from elmfast._data.cells import Cells, SideBySide, is_on_disk, unmasked
from elmfast._data.columns import Column
from elmfast._data.field import Field
from elmfast._ext.columns import all_finite
from elmfast._numbers import FLOAT_BYTES
from elmfast._types import Array, Indices


def _without_words(column: Column) -> Array:
    numbers = Field(0).read(column)
    if column.numbers is None and (words := np.isnan(numbers) & ~column.is_gap()).any():
        raise ValueError(f"Not a number in {column.place(words.argmax())}: '{column.cells[int(words.argmax())]}'.")
    return numbers


class Numbers:
    """The cells as float64 rows, with NaN for a gap. They are copied whole only when they are few."""

    _whole: Array | None = None

    def __init__(self, cells: Cells, source: SideBySide | None = None) -> None:
        """`source` is the cells as they were read. By default every column must hold numbers."""
        if source is None and cells.grid is None:
            source = SideBySide(list(map(_without_words, cells.columns)))
        self.cells, self.shape, self.is_1d = cells, (source or cells).shape, cells.is_1d
        self._source: Any = source or cells.grid
        if FLOAT_BYTES * prod(self.shape) <= BLOCK_BYTES:
            self._whole = self[:]

    def __getitem__(self, which: slice | Indices) -> Array:
        """Rows by a slice, or by ascending indices. The result may be a view, so leave it unchanged."""
        return self._load(which) if self._whole is None else self._whole[which]

    def _load(self, which: slice | Indices) -> Array:
        if isinstance(which, np.ndarray) and is_on_disk(self._source):
            return self._pick_from_disk(which)
        cells = self._source[which]
        if type(cells) is not np.ndarray:
            cells = cells.toarray() if issparse(cells) else unmasked(cells)
        block = np.ascontiguousarray(cells, np.float64).reshape(-1, self.shape[1])
        return block if block.flags.aligned else block.copy()

    def _pick_from_disk(self, indices: Indices) -> Array:
        """HDF5 is slow to select scattered rows, and fast to read the span around them."""
        groups = np.split(indices, np.searchsorted(indices, [block.stop for block in row_slices(*self.shape)]))
        parts = (self[int(each[0]) : int(each[-1]) + 1][each - each[0]] for each in groups if len(each))
        return np.concatenate([np.empty((0, self.shape[1])), *parts])

    def first(self, marked: Array, which: slice | Indices) -> str:
        """The place of the first marked cell of a block that was read."""
        row, column = np.argwhere(marked)[0].tolist()
        return self.cells.place(np.arange(self.shape[0])[which][row], column)

    def refuse(self, block: Array, wrong: Array, which: slice | Indices) -> NoReturn:
        what = "NaN (a missing value)" if np.isnan(block[wrong][0]) else "infinity"
        raise ValueError(f"Input contains {what} in {self.first(wrong, which)}.")


class Table(Numbers):
    """Data that must be finite numbers, such as targets and weights. By default it may be a single column."""

    def __init__(self, data: Any, name: str, allow_1d: bool = True, first_row: int = 0) -> None:
        super().__init__(Cells(data, name, allow_1d, first_row))

    def _load(self, which: slice | Indices) -> Array:
        if not all_finite(block := super()._load(which)):
            self.refuse(block, ~np.isfinite(block), which)
        return block


def is_plain(data: Any, most_bytes: float = np.inf) -> bool:
    """Whether this is a matrix that would pass every check unchanged, and so may skip them."""
    is_array = type(data) is np.ndarray and data.dtype == np.float64 and data.ndim == 2
    is_usable = is_array and 0 < data.nbytes <= most_bytes and data.flags.c_contiguous and data.flags.aligned
    return is_usable and all_finite(data)


def read_vector(data: Any, name: str, length: int) -> Array:
    """One finite number per row."""
    table = Table(data, name)
    if table.shape != (length, 1):
        raise ValueError(f"{name} must have one value for each of the {length} rows, but its shape is {table.shape}.")
    return table[:][:, 0]
