"""Rows are paired by their position, so make sure that X and what goes with it are in one order."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from elmfast._data.cells import is_dask

_NAMES = "X", "y", "sample_weight", "groups"


def _is_reordered(first: Any, second: Any) -> bool:
    if not (is_pandas_dataframe(first) and (is_pandas_series(second) or is_pandas_dataframe(second))):
        return False
    labels, others = first.index, second.index
    return len(labels) == len(others) and not labels.equals(others) and set(labels) == set(others)


def in_one_order(*arguments: Any) -> tuple[Any, ...]:
    """X, y, sample_weight and groups, or the first few of them. Call it once, before any of them is read."""
    given = dict(zip(_NAMES, arguments, strict=False))
    if any(map(is_dask, arguments)):
        from elmfast._data.dask_order import paired  # Dask is optional

        kept, reordered = paired({name: each for name, each in given.items() if np.ndim(each)})
        given |= kept
    else:
        reordered = [name for name in _NAMES[1 : len(given)] if _is_reordered(given["X"], given[name])]
    for name in reordered:
        raise ValueError(
            f"X and {name} have the same index labels in another order, and rows are paired by position. Pass "
            f"{name}.loc[X.index] to pair them by label, or {name}.to_numpy() if their positions are right."
        )
    return tuple(given.values())
