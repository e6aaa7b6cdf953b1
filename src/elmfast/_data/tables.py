"""Turn an array-like into finite float64 rows, a block at a time, or say where it is wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from elmfast._ext.columns import all_finite
from elmfast._types import Array, Indices

# What a block of rows, with the columns made from it, should stay under.
BLOCK_BYTES = 1 << 23


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")  # of the type: a frame is slow to say that it lacks an attribute


def in_memory(data: Any) -> Any:
    """For what has one value per row, such as weights and labels: a Dask collection is computed."""
    return data.compute() if is_dask(data) else data


def check_shape(shape: tuple[Any, ...], name: str, allow_1d: bool = False) -> None:
    if len(shape) != 2 and not (allow_1d and len(shape) == 1):
        raise ValueError(
            f"{name} must have one row per sample and one column per value, but its shape is {shape}. "
            f"Reshape your data: {name}.reshape(-1, 1) for one column, {name}.reshape(1, -1) for one row."
        )
    if 0 in shape:
        what = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(f"{name} has 0 {what} (shape={shape}) while a minimum of 1 is required.")


def _place(name: str, labels: Sequence[Any] | None, shape: tuple[int, ...], row: int, column: int) -> str:
    if labels is not None:
        return f"{name}, column {labels[column]!r}, first at row {row}"
    return (
        f"{name}, column {column}, first at row {row}" if name == "X" or shape[1] > 1 else f"{name}, first at row {row}"
    )


def _as_numbers(cells: Array, name: str, labels: Sequence[Any] | None, first_row: int) -> Array:
    """Convert text or objects. A missing value becomes NaN, for the finite check to report."""
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(cells.shape)
    for (row, column), cell in np.ndenumerate(cells):
        try:
            numbers[row, column] = np.nan if cell is None or str(cell) == "<NA>" else float(cell)
        except (TypeError, ValueError) as error:
            place = _place(name, labels, cells.shape, first_row + row, column)
            raise type(error)(f"Not a number in {place}: {error}") from None
    return numbers


def _as_sliceable(data: Any, name: str) -> Any:
    """Something with a NumPy dtype whose rows can be sliced. Data on disk stays there."""
    if type(data) is np.ndarray:
        return data
    if is_dask(data):
        raise TypeError(f"{name} is a Dask collection, which this method does not take: call {name}.compute() first.")
    if issparse(data):
        return data.tocsr()
    if hasattr(data, "chunks") and isinstance(getattr(data, "dtype", None), np.dtype):  # h5py, Zarr
        return data
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64), np.nan)
    try:
        return np.asarray(data.to_numpy() if hasattr(data, "columns") and hasattr(data, "to_numpy") else data)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular table: {error}") from None


class Table:
    """A 2-D view of the user's data, which is never changed, and is copied whole only when it is small."""

    def __init__(self, data: Any, name: str, allow_1d: bool = False, first_row: int = 0) -> None:
        """`first_row` is the number that errors give to the first row of a chunk."""
        self.name, self.first_row = name, first_row
        self.labels: Sequence[Any] | None = getattr(data, "columns", None)
        cells = _as_sliceable(data, name)
        check_shape(cells.shape, name, allow_1d)
        self.is_1d = len(cells.shape) == 1
        self.shape: tuple[int, int] = (cells.shape[0], 1) if self.is_1d else cells.shape
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported in {name}.")
        if cells.dtype.kind in "mMV":
            raise TypeError(f"{name} must hold numbers, not {cells.dtype}.")
        if cells.dtype.kind not in "fiub":
            cells = _as_numbers(np.asarray(cells, object).reshape(self.shape), name, self.labels, first_row)
        self._cells = cells
        self._converted = False
        self._finite_rows = 0  # how many leading rows have been checked: a fit reads them several times
        if 8 * self.shape[0] * self.shape[1] <= BLOCK_BYTES:
            self._cells = self.read(slice(None))
            self._converted = True

    def _pick_from_disk(self, indices: Indices) -> Array:
        """HDF5 is slow to select scattered rows, and fast to read the span around them."""
        blocks = indices // max(BLOCK_BYTES // (8 * self.shape[1]), 1)
        groups = np.split(indices, np.flatnonzero(np.diff(blocks)) + 1)
        return np.concatenate([self._cells[int(group[0]) : int(group[-1]) + 1][group - group[0]] for group in groups])

    def read(self, which: slice | Indices) -> Array:
        """Rows by a slice, or by ascending indices. The result may be a view, so leave it unchanged."""
        if self._converted:
            return self._cells[which] if isinstance(which, slice) else self._cells.take(which, axis=0)
        scattered = hasattr(self._cells, "chunks") and isinstance(which, np.ndarray) and len(which)
        cells: Any = self._pick_from_disk(np.asarray(which)) if scattered else self._cells[which]
        if type(cells) is not np.ndarray and issparse(cells):
            cells = cells.toarray()
        block = np.ascontiguousarray(cells, np.float64).reshape(-1, self.shape[1])
        if not block.flags.aligned:
            block = block.copy()
        span = range(self.shape[0])[which] if isinstance(which, slice) else None
        seen = span is not None and span.step > 0 and span.stop <= self._finite_rows
        if not (seen or all_finite(block)):
            row, column = np.argwhere(~np.isfinite(block))[0]
            what = "NaN (a missing value)" if np.isnan(block[row, column]) else "infinity"
            position = np.asarray(which)[row] if span is None else span[row]
            place = _place(self.name, self.labels, self.shape, self.first_row + position, column)
            raise ValueError(f"Input contains {what} in {place}.")
        if span is not None and span.step == 1 and span.start <= self._finite_rows:
            self._finite_rows = max(self._finite_rows, span.stop)
        return block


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
