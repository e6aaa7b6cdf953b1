"""A lab column that a historian has filled between its samples."""

import numpy as np

from elmfast._data.rows import evenly
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._stages.inputs import standard_scale
from elmfast._stages.kernel import Kernel
from elmfast._types import Array, Indices

_PROBED_RUNS = 256


def run_starts(Y: Array) -> Array:
    """Whether each row's target differs from the one before."""
    return np.concatenate([[True], (Y[1:] != Y[:-1]).any(axis=1)])


def holds_values(Y: Array) -> bool:
    """Whether targets stay put for runs of rows, as when a historian carries each lab value forward."""
    heads = Y[run_starts(Y), 0]
    steps = np.diff(heads)
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    if not 8 <= len(heads) <= 0.7 * len(Y) or is_sorted:
        return False
    # A target with a few levels repeats by chance, or because it really has not changed.
    shares = np.unique(heads, return_counts=True)[1] / len(heads)
    return bool(shares @ shares < 0.15)


def _error_sizes(U: Array, Y: Array) -> Array:
    """Each row's leave-one-out error under a rough kernel model of the targets' ranks. Guessing gives about 0.87."""
    ranks = np.argsort(np.argsort(Y, axis=0), axis=0)
    ranks = (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)
    U = U / np.sqrt(U.var(axis=0).sum() or 1)
    values, vectors = np.linalg.eigh(Kernel.gaussian((0.25, 1), (1, 0.25)).gram(U) + U @ U.T)
    candidates = []
    for alpha in np.logspace(-3, 1, 9):
        scaled = vectors / (values + alpha)
        candidates.append(np.abs(scaled @ (vectors.T @ ranks)).mean(axis=1) / np.einsum("ij,ij->i", scaled, vectors))
    return min(candidates, key=np.sum)


def stale_rows(diagnosis: Diagnosis, runs: Indices) -> Array | None:
    """A held value is true only where its run starts, if the inputs there predict it clearly better than at its end."""
    counted, scale = diagnosis.counted, standard_scale(diagnosis.summary)
    _, starts, lengths = np.unique(runs[counted], return_index=True, return_counts=True)
    some = evenly(len(starts), _PROBED_RUNS)
    ends = (diagnosis.rows.take(counted[end[some]]) for end in (starts, starts + lengths - 1))
    first, last = (_error_sizes(scale(X), Y) for X, Y, _ in ends)
    # If the starts alone say hardly more than a guess, as at the start of a batch, all rows are needed.
    if first.mean() > 0.7 or np.mean(last - first) <= 2 * np.std(last - first) / np.sqrt(len(first)):
        return None
    return np.concatenate([[False], np.diff(runs) == 0])
