"""Timing, peak memory, real tables and text tables, for every benchmark."""

import os
import time
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np

# OpenBLAS's idle workers spin for 0.1 s, and would take a core from whoever runs next.
SPIN_SECONDS = 0.12
# A call this long is timed once: a cold start is a small part of it.
SLOW_SECONDS = 4.0
BUDGET_SECONDS = 0.3
SHORTEST_ROUND_SECONDS = 2e-3


class MissingTable(FileNotFoundError):
    pass


@cache
def load_table(name):
    """(X, y), read-only, from the folder that ELMFAST_DATA names: a CSV with one header row and the target last."""
    path = Path(os.environ.get("ELMFAST_DATA", "")) / f"{name}.csv"
    if not path.is_file():
        raise MissingTable(f"needs {name}.csv in the folder that ELMFAST_DATA names")
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    X, y = np.ascontiguousarray(rows[:, :-1]), rows[:, -1].copy()
    X.flags.writeable = y.flags.writeable = False
    return X, y


def make_rows(n_rows, n_inputs, n_targets=None, seed=0):
    """Standard normal inputs, and smooth targets with a little noise; y is 1-D unless `n_targets` is given."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_inputs))
    Y = np.sin(X @ rng.standard_normal((n_inputs, n_targets or 1)) / np.sqrt(n_inputs)) + 0.3 * np.abs(X[:, :1])
    Y += 0.05 * rng.standard_normal(Y.shape)
    return X, Y if n_targets else Y[:, 0]


def timed(call):
    """(seconds, result) of one call."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def traced(call):
    """(peak bytes, result) of one call: what Python and NumPy allocate, which includes elmfast's scratch space."""
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def plan(seconds, budget=BUDGET_SECONDS):
    """(rounds, calls in a round) for a call of about this length. On a virtual machine, fresh pages slow several."""
    calls = max(1, int(SHORTEST_ROUND_SECONDS / seconds))
    return int(np.clip(budget / (calls * seconds), 2 if seconds > budget else 6, 30)), calls


def best_time(call, budget=BUDGET_SECONDS):
    """(seconds, result): the best round after a warm-up."""
    seconds, result = timed(call)
    if seconds > SLOW_SECONDS:
        return seconds, result
    if seconds < budget:
        seconds = timed(call)[0]
    rounds, calls = plan(seconds, budget)
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = min(seconds, (time.perf_counter() - start) / calls)
    return seconds, result


def let_blas_rest():
    time.sleep(SPIN_SECONDS)


def format_time(seconds):
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= pair[1])
    return f"{format_number(seconds / (size or 1e-6))} {unit}"


def format_number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown_table(header, rows):
    """Padded, so that it also reads well in a terminal."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
