"""A plant whose true value, gains and lags are known, and which a test can add sensors and faults to."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from elmfast import SoftSensor

N_ROWS, N_FITTED = 7200, 4800
ROWS = np.arange(N_ROWS)
TIMES = pd.date_range("2026", periods=N_ROWS, freq="10min")
SAMPLES = ROWS[100::16]
LATER = ROWS >= N_FITTED
GAINS = {"heat": 0.5, "feed": -0.1, "vacuum": 2.0, "idle": 0.0}


def smoothed(values, rows):
    kept = np.exp(-1 / rows)
    return values[0] + lfilter([1 - kept], [1, -kept], values - values[0])


def during(start, length):
    """In rows from the end of the fit."""
    return (N_FITTED + start <= ROWS) & (N_FITTED + start + length > ROWS)


class Plant:
    def __init__(self, seed):
        self.rng, self.sensors, self.truth = (
            np.random.default_rng(seed),
            pd.DataFrame(index=TIMES),
            np.full(N_ROWS, 20.0),
        )
        for name, level, size, lag in (
            ("heat", 70, 2, 4),
            ("feed", 60, 6, 8),
            ("vacuum", 3, 0.2, 0.1),
            ("idle", 9, 1, 1),
        ):
            self.add(name, size * self.wandering(40), GAINS[name], lag)
            self.sensors[name] += level + self.rng.normal(0, 0.03 * size, N_ROWS)

    def wandering(self, rows):
        values = smoothed(self.rng.normal(size=2 * N_ROWS), rows)[N_ROWS:]
        return (values - values.mean()) / values.std()

    def spells(self, every, length):
        return (ROWS + self.rng.integers(every)) % every < length

    def add(self, name, values, gain=0.0, lag=3):
        self.sensors[name] = values
        self.truth += gain * smoothed(np.asarray(values, float), lag)

    def add_twin(self):
        self.sensors["twin"] = self.sensors["heat"] + self.rng.normal(0, 0.08, N_ROWS)

    def lab(self, rows=SAMPLES, noise=0.1):
        return pd.Series(self.truth[rows] + self.rng.normal(0, noise, len(rows)), TIMES[rows])

    def fit(self, lab=None):
        lab = self.lab() if lab is None else lab
        return SoftSensor("1h").fit(self.sensors[~LATER], lab[: TIMES[N_FITTED - 1]])

    def online(self, lab=None):
        lab = self.lab() if lab is None else lab
        return self.fit(lab).predict(self.sensors, lab)

    def error(self, result, rows=LATER):
        return np.sqrt(np.mean((result["estimate"] - self.truth)[rows] ** 2))
