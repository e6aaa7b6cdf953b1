"""A batch reactor whose yield is the total of a rate, for the tests of `SoftSensor`."""

import numpy as np
import pandas as pd
from linear_plant import smoothed


def make_batches(seed, n_batches=120, samples=1, offset=0.0, bent=True):
    """The rows, the lab's results, and the true value in each row. One of each batch's samples is at its end.

    Batches differ in length, and some follow a pause. `offset` is the deviation of what each starts with.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(25, 55, n_batches)
    batch, ends = np.repeat(np.arange(n_batches), lengths), np.cumsum(lengths) - 1
    minutes = 5 * (np.arange(len(batch)) + np.cumsum(rng.choice([0, 9], n_batches))[batch])
    times = pd.Timestamp("2026") + pd.to_timedelta(minutes, "min")
    heat, feed, speed = (4 * smoothed(np.append(0, rng.normal(size=len(batch) - 1)), 8) for _ in range(3))
    rate = (np.exp(0.4 * heat) if bent else 1 + 0.4 * heat) + 0.3 * feed
    truth = pd.Series(rate / 10).groupby(batch).cumsum() + rng.normal(0, offset, n_batches)[batch]
    readings = {"batch": [f"B{k}" for k in batch], "heat": 70 + 3 * heat, "feed": 5 + feed, "speed": 90 + speed}
    rows = np.unique(np.append(ends, ends - rng.integers(3, 22, (samples - 1, n_batches))))
    truth = truth.set_axis(times)
    return pd.DataFrame(readings, times), truth.iloc[rows] + rng.normal(0, 0.05, len(rows)), truth
