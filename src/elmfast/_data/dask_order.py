"""Pair the rows of Dask collections, whose order may change each time that they are computed.

Dask optimises each collection by itself, and a fit computes each one several times. That is safe if it gives the same
rows in the same order whether it is optimised or not: unoptimised, X and y are columns of the very same partitions.
Otherwise they are computed once, from one unoptimised graph, and the scheduler keeps them for all the passes.
"""

import warnings
from collections import Counter
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.core import flatten
from dask.delayed import Delayed, delayed
from dask.optimization import cull
from packaging.version import Version
from scipy.sparse import issparse

from elmfast._data.cells import is_dask
from elmfast._data.dask_rows import DaskTable

_HASHED_ROWS = 1000
_OLDEST_SAFE = Version("2026.11")  # the extra asks for it, but Dask may have been installed by itself


class _Fingerprint(NamedTuple):
    """Sums of hashes over a whole collection. They do not depend on how it is cut into chunks."""

    rows: int
    labels: int
    ordered_rows: int  # weighted by position
    ordered_labels: int


def _upstream(key: Any, inputs: dict[Any, set[Any]]) -> set[Any]:
    found, waiting = {key}, [key]
    while waiting:
        waiting += (new := inputs[waiting.pop()] - found)
        found |= new
    return found


def _shuffled(data: Any, may_compute: bool = True) -> set[Any]:
    """Tasks at which the rows of many partitions meet. They are known by the shape of the graph.

    A partition is one of several tasks of a step. One that waits for a barrier, and has no partition among its inputs,
    gets its rows outside the graph, in the order in which tasks finish. Two trials may agree on that order by chance.
    Where the graph itself deals rows out, their order depends on how the optimiser has cut the source. Array
    arithmetic has that shape too, but keeps its order. It is known by what its tasks share, which is arrays.
    """
    if not is_dask(data):
        return set()
    outputs = list(flatten(data.__dask_keys__()))
    graph, inputs = cull(dict(data.__dask_graph__()), outputs)
    steps = Counter(key[0] for key in inputs if isinstance(key, tuple))
    partitions = {key for key in inputs if isinstance(key, tuple) and steps[key[0]] > 1}
    sources = {key: partitions.intersection(each) for key, each in inputs.items()}
    barriers = {key for key in inputs.keys() - partitions if len(sources[key]) > 1}
    found = {key for key in partitions if barriers.intersection(inputs[key]) and not sources[key]}
    first, last = (_upstream(outputs[end], sources) for end in (0, -1))
    shared = first & last
    dealt = {key for key in first - shared if sources[key] & shared}
    if not dealt or len(shared) == len({key[0] for key in shared}):  # they share at most one partition of a step
        return found
    if isinstance(data, da.Array) and data.shape[0] >= 0:
        probe = Delayed(min((key for each in dealt for key in sources[each] & shared), key=str), graph)
        if not may_compute or delayed(isinstance)(probe, np.ndarray).compute():
            return found
    return found | dealt


def _is_ordered_by_index(frame: Any) -> bool:
    """Whether every computation gives this one order."""
    if not getattr(frame, "known_divisions", False):
        return False
    index = frame.index.compute()
    return index.is_unique and index.is_monotonic_increasing


def _hash_sums(chunk: Any) -> tuple[int, np.ndarray, np.ndarray]:
    """The count of rows. Then, of the rows' and their labels' hashes, the sums: plain, and weighted by position."""
    if not hasattr(chunk, "index"):  # an array is always cut in the same way, so some of its rows will do
        chunk = chunk[:: 1 + chunk.shape[0] // _HASHED_ROWS]
    frame = pd.DataFrame(chunk.toarray() if issparse(chunk) else chunk, copy=False)
    with np.errstate(over="ignore"):  # a mean's rounding depends on the partitions, and is no change of order
        frame = frame.astype(dict.fromkeys(frame.select_dtypes(np.float64), np.float32))
    hashes = np.array([pd.util.hash_pandas_object(each, index=False) for each in (frame, frame.index)])
    return len(frame), hashes.sum(axis=1), hashes @ np.arange(len(frame), dtype=np.uint64)


def _fingerprints(parts: dict[str, Any], optimised: bool) -> dict[str, _Fingerprint]:
    tasks = {
        name: list(map(delayed(_hash_sums), DaskTable(each, name, True, optimised).chunks if is_dask(each) else [each]))
        for name, each in parts.items()
    }
    found = {}
    for name, chunks in dask.compute(tasks)[0].items():
        lengths, plain, weighted = (np.array(each, np.uint64) for each in zip(*chunks, strict=True))
        found[name] = _Fingerprint(*plain.sum(axis=0), *weighted.sum(axis=0) + (lengths.cumsum() - lengths) @ plain)
    return found


def _computed_together(parts: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(each, da.Array) for each in parts.values()):
        return dask.persist(parts)[0]
    if Version(dask.__version__) < _OLDEST_SAFE:
        raise ValueError(f"Dask before {_OLDEST_SAFE} can mispair shuffled rows: upgrade it, or .persist() the frame.")
    import dask.dataframe as dd  # arrays alone do not need it

    pieces = zip(*(each.to_delayed(optimize_graph=False) for each in parts.values()), strict=True)
    kept = dask.persist(*map(delayed(tuple), pieces))
    return {
        name: dd.from_delayed([piece[k] for piece in kept], dd.utils.make_meta(each), verify_meta=False).persist()
        for k, (name, each) in enumerate(parts.items())
    }


def paired(parts: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """X and what has a value for each of its rows, in forms whose order stays as it is.

    Also gives the names of those that have X's index labels in another order.
    """
    shuffles = list(map(_shuffled, parts.values()))
    lazy = {name: each for name, each in parts.items() if is_dask(each)}
    labelled = {name: each for name, each in parts.items() if hasattr(each, "iloc") or hasattr(each, "divisions")}
    is_steady = all(_is_ordered_by_index(each) for each, keys in zip(parts.values(), shuffles, strict=True) if keys)
    if is_steady:
        found, again = _fingerprints(lazy | labelled, True), _fingerprints(lazy, False)
        is_steady = all(found[name].ordered_rows == again[name].ordered_rows for name in lazy)
    if not is_steady:
        # Arrays have no labels, so only a shuffle that they share shows that their rows go together.
        is_shared = shuffles.count(shuffles[0]) == len(parts) and (shuffles[0] or len(labelled) == len(parts))
        if len(lazy) < len(parts) or not is_shared or len({each.npartitions for each in labelled.values()}) > 1:
            raise ValueError(
                "The rows of X cannot be paired with those of y, sample_weight or groups: their order changes each "
                "time that Dask computes them, as after a merge, a sort, a shuffle or set_index. Pass them all as "
                "columns of that one Dask frame, or call .persist() on the frame before you take them from it."
            )
        parts = _computed_together(parts)
        found = _fingerprints(parts, True)
    alike = [name for name in labelled if "X" in labelled and found[name].labels == found["X"].labels]
    return parts, [name for name in alike if found[name].ordered_labels != found["X"].ordered_labels]


def warn_of_changing_order(X: Any) -> None:
    if _shuffled(X, may_compute=False) and not getattr(X, "known_divisions", False):
        warnings.warn(
            "X comes from a Dask merge, sort or shuffle, whose order changes each time that it is computed. To pair "
            "these results with its rows, call .persist() on the frame first.",
            stacklevel=2,
        )
