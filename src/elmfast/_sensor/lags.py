"""The clocks of a record, and the lags at which its sensors are read.

A reading holds until the next one. For a lag ℓ, a sensor's feature is its average over the last ℓ and one step to
come, so on an even record it is the mean of the rows from ℓ ago to now. The lags grow by about 40% each: the
difference of two neighbours is then a bin of the past, whose middle is within 20% of any dead time inside it.
After a gap longer than `stale` the past is unknown, and the first new row stands in for it.

Before a batch there is nothing: each sensor counts as 0, its mean. The last lag is a usual batch's length, and its
average is the whole batch's total over that length. A column of ones follows the sensors, so its total is the age.
"""

from typing import Annotated, NamedTuple

import numpy as np

from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._types import Array

_GROWTH = 1.4
_NEAR_THE_PEAK = 0.3
_FINEST = 1 / 2048  # of the longest lag


class SensorSettings(NamedTuple):
    delay: float
    max_lag: float | None
    window: float
    bounds: tuple[float, float]
    seed: int


class Timing(Record):
    """Durations in microseconds."""

    step: Annotated[float, "(0, inf)"]  # between rows
    interval: Annotated[float, "(0, inf)"]  # between lab samples
    delay: Annotated[float, "[0, inf)"]
    lags: Annotated[Array, "lags"]  # from 0 upwards
    stale: Annotated[float, "(0, inf)"]
    pause: Annotated[float, "(0, inf)"]  # after so long, the next row is overdue
    window: Annotated[float, "[0, inf)"] = 0.0  # of a composite sample
    longest_batch: Annotated[float, "[0, inf)"] = 0.0  # in training

    def check(self, sizes: Sizes) -> None:
        require(self.lags[0] == 0 and (np.diff(self.lags) > 0).all(), "Timing.lags do not rise from 0")

    @property
    def has_batches(self) -> bool:
        return self.longest_batch > 0

    @property
    def lateness(self) -> float:
        """How long after its sample a result can still be added or corrected."""
        return 4 * self.delay + max(32 * self.interval, 256 * self.step)

    @property
    def horizon(self) -> float:
        return self.lateness + self.window + self.stale


def choose_timing(row_times: Array, starts: Array | None, lab_times: Array, settings: SensorSettings) -> Timing:
    """`starts` marks each batch's first row."""
    steps, max_lag = np.diff(row_times), settings.max_lag
    step, long_step = np.quantile(
        steps if starts is None or starts.all() else steps[~starts[1:]], [0.5, 0.99], method="lower"
    ).tolist()
    interval = float(np.median(np.diff(lab_times)))
    if max_lag is None:
        max_lag = min(max(128 * step, 8 * interval), (row_times[-1] - row_times[0]) / 10)
    lags = [0.0]
    while lags[-1] < max_lag:
        n = max(round(_GROWTH * lags[-1] / step), round(_FINEST * max_lag / step), round(lags[-1] / step) + 1)
        lags.append(min(n * step, max_lag))
    stale, pause = max(max_lag, 4 * step, 2 * long_step), 2 * long_step - step
    longest = 0.0
    if starts is not None:
        lengths = row_times[np.roll(starts, -1)] - row_times[starts] + step
        usual, longest = float(np.median(lengths)), float(lengths.max())
        lags = [*(lag for lag in lags if lag < usual), usual]
    return Timing(
        float(step), interval, settings.delay, np.array(lags), float(stale), float(pause), settings.window, longest
    )


def peak_lag(rises: Array, lags: Array, step: float) -> float:
    """Where an effect is centred: the mean lag of the bins around its largest rise. Each bin ends at a lag."""
    middles = np.append(0, lags[1:] + lags[:-1] + step) / 2
    peak = np.abs(rises).argmax()
    is_near = rises * rises[peak] >= _NEAR_THE_PEAK * rises[peak] ** 2
    lobes = np.cumsum(~is_near)
    weights = np.abs(rises) * (is_near & (lobes == lobes[peak]))
    return float(np.round(weights @ middles / (weights.sum() or 1) / step) * step)
