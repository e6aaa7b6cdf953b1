"""The short way for the few rows of a live call, where asking a frame about each column costs more than the model.

It takes only rows in which all is as in training. The others go the long way, which words the errors and warnings.
"""

from typing import Any

import numpy as np

from elmfast._data.cells import as_frame, is_dask
from elmfast._data.schema import Schema
from elmfast._data.values import NUMBER, PLAIN_TYPES
from elmfast._data.vocabulary import Vocabulary
from elmfast._types import Array

_MOST_CELLS = 4096
_MOST_NUMBERS = 1 << 17  # in a pandas frame that gives them as one array


def _cells(X: Any, names: list[str] | None, vocabulary: Vocabulary) -> Any:
    """An array or a list of rows, or None if X has many rows or other columns."""
    kind, shape = type(X), list(getattr(X, "shape", ()))
    most = _MOST_NUMBERS if names and vocabulary.is_numeric and hasattr(kind, "iloc") else _MOST_CELLS
    if is_dask(X) or len(shape) != 2 or shape[1] != vocabulary.n_columns or not 0 < shape[0] * shape[1] <= most:
        return None
    if names is None:
        return X if kind is np.ndarray else None
    if hasattr(kind, "schema"):  # a frame that would write its times as bare numbers if asked for an array
        frame = as_frame(X)
        return frame.rows() if frame is not None and frame.columns == names else None
    if not (hasattr(kind, "to_numpy") and np.asarray(getattr(X, "columns", ())).tolist() == names):
        return None
    return X.to_numpy() if shape[0] * shape[1] <= _MOST_CELLS or X.iloc[:1].to_numpy().dtype != object else None


def _numbers(rows: list[Any], vocabulary: Vocabulary) -> Array:
    columns, numbers = list(zip(*rows, strict=True)), []
    for field in vocabulary.fields:
        cells = columns[field.column]
        numbers.append(
            cells if field.kind == NUMBER and PLAIN_TYPES.issuperset(map(type, cells)) else field.numbers(cells, str)
        )
    return np.array(numbers, float).T.copy()


def few_usual_rows(X: Any, names: list[str] | None, schema: Schema) -> Array | None:
    """The encoded rows, or None. `names` are those of the columns in training, if they had any."""
    cells = _cells(X, names, schema.vocabulary)
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub" and schema.vocabulary.is_numeric:
        numbers = np.require(cells, np.float64, ["C", "A"])
    elif isinstance(cells, list) or (cells is not None and cells.dtype == object):
        try:
            numbers = _numbers(cells.tolist() if isinstance(cells, np.ndarray) else cells, schema.vocabulary)
        except (TypeError, ValueError):
            return None
    else:
        return None
    rows, is_usual, _ = schema.recoder(numbers)
    return rows if is_usual else None
