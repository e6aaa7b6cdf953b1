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

# Tasks whose rows come out in the order in which they arrive, or in one that depends on which columns are asked for.
_UNORDERED = re.compile(r"(disk|task)shuffle|broadcastjoin|shuffle.?p2p|hash.?join.?p2p", re.IGNORECASE)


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


def _persist_as_one(parts: list[Any]) -> list[Any] | None:
    """Side by side in one frame, so that they go through one shuffle. None unless they are columns of one frame."""
    if any(isinstance(part, da.Array) for part in parts):
        return None
    import dask.dataframe as dd  # arrays alone need no pandas
    from dask.dataframe.dask_expr._expr import are_co_aligned

    if not are_co_aligned(*(part.expr for part in parts)):
        return None
    frames = [part.to_frame() if part.ndim == 1 else part for part in parts]
    names = [{f"{number} {column!r}": column for column in frame.columns} for number, frame in enumerate(frames)]
    renamed = [
        frame.rename(columns={old: new for new, old in own.items()}) for frame, own in zip(frames, names, strict=True)
    ]
    whole = dd.concat(renamed, axis=1, ignore_unknown_divisions=True).persist()
    return [
        whole[next(iter(own))] if part.ndim == 1 else whole[list(own)].rename(columns=own)
        for part, own in zip(parts, names, strict=True)
    ]


def in_one_order(X: Any, *partners: Any) -> tuple[Any, ...]:
    """X, and those that have a value for each of its rows, in forms whose rows stay paired."""
    everything = [X, *partners]
    shuffles = [_shuffles(each) for each in everything]
    if not any(shuffles):
        if not _varies(X):
            return X, *partners
        shuffles = [{"unknown"} if is_dask(each) else set() for each in everything]
    per_row = {position: each for position, each in enumerate(everything) if np.ndim(each) > 0}
    shuffles = [shuffles[position] for position in per_row]
    if all(shuffles) and all(isinstance(each, da.Array) for each in per_row.values()):
        if all(names == shuffles[0] for names in shuffles):
            return dask.persist(*everything, traverse=False)
    elif all(shuffles) and (kept := _persist_as_one(list(per_row.values()))):
        return tuple((dict(enumerate(everything)) | dict(zip(per_row, kept, strict=True))).values())
    if all(_is_ordered_by_index(each) for each, names in zip(per_row.values(), shuffles, strict=True) if names):
        return X, *partners
    raise ValueError(
        "The rows of X cannot be paired with those of y, sample_weight or groups: their order changes each time "
        "that Dask computes them, as after a merge, a sort, a shuffle or set_index. Pass them all as "
        "columns of that one Dask frame, or call .persist() on the frame before you take them from it."
    )


def warn_of_changing_order(X: Any) -> None:
    if _shuffles(X) and not getattr(X, "known_divisions", False):
        warnings.warn(
            "X comes from a Dask merge, sort or shuffle, whose order changes each time that it is computed. To pair "
            "these results with its rows, call .persist() on the frame first.",
            stacklevel=2,
        )
