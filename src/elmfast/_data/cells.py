"""The user's table, whatever holds it: an array, a frame, a sparse matrix or a file. It is never changed."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow
from scipy.sparse import issparse

from elmfast._data.columns import Column
from elmfast._ext.columns import side_by_side
from elmfast._types import Array, Indices


@cache
def _is_collection(kind: Any) -> bool:
    """xarray has the graph method too."""
    return hasattr(kind, "__dask_graph__") and hasattr(kind, "to_delayed")


def is_dask(data: Any) -> bool:
    """Asked of the type, as a frame is slow to say that it lacks an attribute."""
    return _is_collection(data.__class__)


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


def as_frame(data: Any) -> Any:
    """A narwhals frame or series, or None for what is neither."""
    if type(data) in (np.ndarray, list):
        return None
    if (pa := get_pyarrow()) and isinstance(data, (pa.RecordBatch, pa.Array)):  # narwhals knows their chunked forms
        data = pa.chunked_array([data]) if isinstance(data, pa.Array) else pa.table(data)
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"A {type(data).__name__} has no rows until it is computed: call .collect() first.")
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def column_names(frame: Any) -> list[Any] | None:
    """Of a narwhals or Dask frame, or else None. A header of several rows, such as tags over units, gives text."""
    if not hasattr(frame, "columns"):
        return None
    return [str(name) if isinstance(name, tuple) else name for name in frame.columns]


def describe_column(labels: list[Any] | None, column: int, table: str = "X") -> str:
    return f"{table}, column {column if labels is None else labels[column]!r}"


def unmasked(cells: Any) -> Any:
    """A masked cell is a gap."""
    if not (isinstance(cells, np.ma.MaskedArray) and cells.mask.any()):
        return cells
    return np.ma.filled(cells.astype(float), np.nan) if cells.dtype.kind in "fiub" else np.array(cells.tolist(), object)


def is_on_disk(data: Any) -> bool:
    """HDF5, Zarr, netCDF and xarray variables, which are read a slice at a time."""
    return isinstance(getattr(data, "dtype", None), np.dtype) and (hasattr(data, "chunks") or hasattr(data, "chunking"))


def _as_grid(data: Any, name: str) -> Any:
    """Something with a NumPy dtype whose rows can be sliced. Data on disk stays there."""
    if type(data) is np.ndarray or (is_on_disk(data) and data.dtype.kind in "fiub"):
        return data
    if issparse(data):
        return data.tocsr()
    if hasattr(data, "data_vars"):
        raise TypeError(f"{name} is an xarray Dataset: pass one of its variables, or {name}.to_dataframe().")
    try:
        grid = np.asarray(unmasked(data))
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular table: {error}") from None
    # In a list that holds text, NumPy would write the numbers and the gaps as text too.
    return np.asarray(data, object) if grid.dtype.kind in "US" else grid


class SideBySide:
    """Columns of numbers, whose rows can be sliced."""

    def __init__(self, columns: Sequence[Array]) -> None:
        self.columns, self.shape = columns, (len(columns[0]), len(columns))

    def __getitem__(self, which: slice | Indices) -> Array:
        return side_by_side([np.require(column[which], np.float64, ["C", "A"]) for column in self.columns])


class Cells:
    """`grid` holds the cells if they are all numbers of one type. Otherwise it is None, and `columns` holds them."""

    def __init__(self, data: Any, name: str, allow_1d: bool = False, first_row: int = 0) -> None:
        """`first_row` is the number that errors give to the first row of a chunk."""
        if is_dask(data):
            raise TypeError(f"{name} is a Dask collection, which this method does not take: call {name}.compute().")
        self.name, self.first_row, self._frame = name, first_row, as_frame(data)
        self.labels = column_names(self._frame)
        self._array: Any = _as_grid(data, name) if self._frame is None else None
        shape = self._frame.shape if self._array is None else self._array.shape
        check_shape(shape, name, allow_1d)
        self.is_1d = len(shape) == 1
        self.shape: tuple[int, int] = (shape[0], 1) if self.is_1d else shape
        if self.labels is not None and self._frame.schema.dtypes() == [nw.Float64] * shape[1]:
            self._array = np.asarray(data)  # at once, as a frame may have thousands of columns
        kind = "O" if self._array is None else self._array.dtype.kind
        if kind == "c":
            raise ValueError(f"Complex data not supported in {name}.")
        if kind == "V":
            raise TypeError(f"{name} must hold numbers, not {self._array.dtype}.")
        self.grid: Any = self._array if kind in "fiub" else None

    @cached_property
    def columns(self) -> list[Column]:
        if self._frame is not None:
            columns = [self._frame] if self.is_1d else self._frame.iter_columns()
        else:
            array = self._array.toarray() if issparse(self._array) else np.asarray(unmasked(self._array[:]))
            columns = array.reshape(self.shape).T
        return [Column(cells, self.describe(column), self.first_row) for column, cells in enumerate(columns)]

    def describe(self, column: int) -> str:
        is_alone = self.labels is None and self.name != "X" and self.shape[1] == 1
        return self.name if is_alone else describe_column(self.labels, column, self.name)

    def place(self, row: int, column: int) -> str:
        return f"{self.describe(column)}, first at row {self.first_row + row}"
