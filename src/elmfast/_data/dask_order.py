"""Dask does not repeat the order of rows after a shuffle, which a merge, a sort and `set_index` all make.

Each computation of such a collection gives the same rows in another order. So X, y and whatever else has a value for
each row are computed together, once, and kept by the scheduler for all the passes of a fit.
"""

import re
import warnings
from typing import Any

import dask
import dask.array as da
import numpy as np

from elmfast._data.cells import is_dask

# The names of the tasks that gather rows in the order in which they happen to arrive.
_UNORDERED = re.compile(r"diskshuffle|shuffle.?p2p|hash.?join.?p2p", re.IGNORECASE)


def _shuffles(data: Any) -> set[str]:
    """The names of a collection's unordered steps. Those of a frame are new each time that its graph is made."""
    if not is_dask(data):
        return set()
    graph = (data if isinstance(data, da.Array) else data.optimize()).__dask_graph__()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return {name for name in names if _UNORDERED.search(name)}


def _varies(data: Any) -> bool:
    """Whether a frame's first partition changes between computations, as after an unseeded `sample`."""
    if not is_dask(data) or isinstance(data, da.Array):
        return False
    return not data.partitions[0].compute().equals(data.partitions[0].compute())


def _is_ordered_by_index(frame: Any) -> bool:
    """Whether every computation gives this one order."""
    if not getattr(frame, "known_divisions", False):
        return False
    index = frame.index.compute()
    return index.is_unique and index.is_monotonic_increasing


def in_one_order(X: Any, *partners: Any) -> tuple[Any, ...]:
    """X, and those that have a value for each of its rows, in forms whose rows stay paired."""
    everything = [X, *partners]
    shuffles = [_shuffles(each) for each in everything]
    if not any(shuffles):
        if not _varies(X):
            return X, *partners
        shuffles = [{"unknown"} if is_dask(each) else set() for each in everything]
    lazy = [position for position, each in enumerate(everything) if np.ndim(each) > 0]
    frames = all(is_dask(everything[each]) and not isinstance(everything[each], da.Array) for each in lazy)
    together = all(shuffles[each] and (frames or shuffles[each] == shuffles[0]) for each in lazy)
    if not (together or all(_is_ordered_by_index(everything[each]) for each in lazy if shuffles[each])):
        raise ValueError(
            "The rows of X cannot be paired with those of y, sample_weight or groups: their order changes each time "
            "that Dask computes them, as after a merge, a sort, a shuffle or set_index. Pass them all as "
            "columns of that one Dask frame, or call .persist() on the frame before you take them from it."
        )
    return dask.persist(*everything, traverse=False)


def warn_of_changing_order(X: Any) -> None:
    if _shuffles(X) and not getattr(X, "known_divisions", False):
        warnings.warn(
            "X comes from a Dask merge, sort or shuffle, whose order changes each time that it is computed. To pair "
            "these results with its rows, call .persist() on the frame first.",
            stacklevel=2,
        )
