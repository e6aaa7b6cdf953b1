"""The public tables, cut into training and test rows. Every function gives a list of splits.

ELMFAST_DATA names the folder of numeric tables. The folders `frames`, `records`, `spectra` and `arena` stand beside it.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

MOST_TRAINING_ROWS = 2000


class Split(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


def read(name, folder=None):
    """The target is the last column. Only an empty cell is a gap: "None" and "NA" can be categories."""
    data = Path(os.environ["ELMFAST_DATA"])
    path = (data if folder is None else data.parent / folder) / f"{name}.csv"
    # The numeric tables are read to the last bit, as np.loadtxt would.
    return pd.read_csv(path, keep_default_na=False, na_values=[""], float_precision=None if folder else "round_trip")


def cut(frame, train, test):
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    return Split(X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test])


def as_arrays(split):
    return Split(*(np.array(part, np.float64, order="C") for part in split))


def shuffled(frame, rng, training_share, most_test_rows):
    train, test = np.split(rng.permutation(len(frame)), [int(training_share * len(frame))])
    return cut(frame, train[:MOST_TRAINING_ROWS], test[:most_test_rows])


def numeric(name, bad_share=0.0):
    """Five 80/20 splits. A share of the training targets is moved by 3 to 10 deviations, mostly upwards."""
    frame, splits = read(name), []
    for rng in map(np.random.default_rng, range(5)):
        splits.append(split := as_arrays(shuffled(frame, rng, 0.8, 2000)))
        count = int(bad_share * len(split.y))
        moved = rng.permutation(len(split.y))[:count]
        signs, sizes = rng.choice([-1, 1], count, p=[0.25, 0.75]), rng.uniform(3, 10, count)
        split.y[moved] += signs * sizes * split.y.std()
    return splits


def past_and_future(name, n_past, n_rows=None, lags=(0,), target_lags=()):
    """A plant record, with earlier readings and earlier lab values as further inputs."""
    record = read(name)
    X, y = record.iloc[:, :-1], record.iloc[:, -1]
    frame = pd.concat([*map(X.shift, lags), *map(y.shift, target_lags), y], axis=1).dropna()
    return [as_arrays(cut(frame, slice(n_past), slice(n_past, n_rows)))]


def raw_frame(name):
    """Three 70/30 splits, with text columns and gaps as they are."""
    frame = read(name, "frames")
    return [shuffled(frame, np.random.default_rng(seed), 0.7, 3000) for seed in range(3)]


def marked(name, folder, is_test, labels):
    """The one split that the table's own label columns define."""
    frame = read(name, folder)
    tested = frame.eval(is_test).to_numpy()
    return [cut(frame.drop(columns=labels), ~tested, tested)]
