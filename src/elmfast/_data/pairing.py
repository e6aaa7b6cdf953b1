"""Rows are paired by their position, so make sure that X and what goes with it are in one order."""

from typing import Any

import numpy as np

from elmfast._data.cells import is_dask

_NAMES = "X", "y", "sample_weight", "groups"


def _is_reordered(first: Any, second: Any) -> bool:
    if not (hasattr(second, "iloc") and hasattr(first, "iloc")):
        return False
    labels, others = first.index, second.index
    return len(labels) == len(others) and not labels.equals(others) and set(labels) == set(others)


def in_one_order(*arguments: Any) -> tuple[Any, ...]:
    """X, y, sample_weight and groups, or the first few of them. Call it once, before any of them is read."""
    given = {name: each for name, each in zip(_NAMES, arguments, strict=False) if each is not None}
    if any(map(is_dask, given.values())):
        from elmfast._data.dask_order import paired  # Dask is optional

        kept, reordered = paired({name: each for name, each in given.items() if np.ndim(each)})
        given |= kept
    else:
        reordered = [name for name in given if _is_reordered(arguments[0], given[name])]
    for name in reordered:
        raise ValueError(
            f"X and {name} have the same index labels in another order, and rows are paired by position. Pass "
            f"{name}.loc[X.index] to pair them by label, or {name}.to_numpy() if their positions are right."
        )
    return tuple(map(given.get, _NAMES[: len(arguments)]))
