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
    return hasattr(data, "__dask_graph__")


def _place(name: str, labels: Sequence[Any] | None, shape: tuple[int, ...], row: int, column: int) -> str:
    if labels is not None:
        return f"{name}, column {labels[column]!r}, first at row {row}"
    return (
        f"{name}, column {column}, first at row {row}" if name == "X" or shape[1] > 1 else f"{name}, first at row {row}"
    )


def _as_numbers(cells: Array, name: str, labels: Sequence[Any] | None) -> Array:
    """Convert text or objects. A missing value becomes NaN, for the finite check to report."""
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(cells.shape)
    for (row, column), cell in np.ndenumerate(cells):
        try:
            numbers[row, column] = np.nan if cell is None or str(cell) == "<NA>" else float(cell)
        except (TypeError, ValueError) as error:
            place = _place(name, labels, cells.shape, row, column)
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
        return data.astype(np.float64).filled(np.nan)
    try:
        return np.asarray(data.to_numpy() if hasattr(data, "columns") and hasattr(data, "to_numpy") else data)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular table: {error}") from None


class Table:
    """A 2-D view of the user's data, which is never changed, and is copied whole only when it is small."""

    def __init__(self, data: Any, name: str, allow_1d: bool = False) -> None:
        self.name = name
        self.labels: Sequence[Any] | None = getattr(data, "columns", None)
        cells = _as_sliceable(data, name)
        self.is_1d = len(cells.shape) == 1
        if len(cells.shape) != 2 and not (allow_1d and self.is_1d):
            raise ValueError(
                f"{name} must have one row per sample and one column per value, but its shape is {cells.shape}. "
                f"Reshape your data: {name}.reshape(-1, 1) for one column, {name}.reshape(1, -1) for one row."
            )
        self.shape: tuple[int, int] = (cells.shape[0], 1) if self.is_1d else cells.shape
        if 0 in self.shape:
            what = "sample(s)" if self.shape[0] == 0 else "feature(s)"
            raise ValueError(f"{name} has 0 {what} (shape={cells.shape}) while a minimum of 1 is required.")
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported in {name}.")
        if cells.dtype.kind in "mMV":
            raise TypeError(f"{name} must hold numbers, not {cells.dtype}.")
        if cells.dtype.kind not in "fiub":
            cells = _as_numbers(np.asarray(cells, object).reshape(self.shape), name, self.labels)
        self._cells = cells
        self._checked = False
        if 8 * self.shape[0] * self.shape[1] <= BLOCK_BYTES:
            self._cells = self.read(slice(None))
            self._checked = True

    def read(self, which: slice | Indices) -> Array:
        """Rows by a slice, or by ascending indices. The result may be a view, so leave it unchanged."""
        cells = self._cells[which]
        if self._checked:
            return cells
        if type(cells) is not np.ndarray and issparse(cells):
            cells = cells.toarray()
        block = np.ascontiguousarray(cells, np.float64).reshape(-1, self.shape[1])
        if not block.flags.aligned:
            block = block.copy()
        if not all_finite(block):
            row, column = np.argwhere(~np.isfinite(block))[0]
            what = "NaN (a missing value)" if np.isnan(block[row, column]) else "infinity"
            position = range(self.shape[0])[which][row] if isinstance(which, slice) else which[row]
            raise ValueError(
                f"Input contains {what} in {_place(self.name, self.labels, self.shape, position, column)}."
            )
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
