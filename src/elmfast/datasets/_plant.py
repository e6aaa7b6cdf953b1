"""A simulated distillation column, as a historian and a lab would record it."""

from typing import Any

import numpy as np
from scipy.signal import lfilter

from elmfast._types import Seed

_ROW_MINUTES = 5
_ROWS_A_DAY = 288
_ROWS_A_SAMPLE = 36


def make_plant(days: int = 30, *, failure: bool = False, random_state: Seed = None) -> tuple[Any, Any]:
    """Seven sensors every 5 minutes, and a lab value of the impurity every 3 hours.

    The impurity rises with the temperature of tray 12 after a dead time of 45 minutes, and a little faster when it is
    hot. It falls with the reflux after 2 hours, rises with the feed through a lag, and drifts as the column fouls.
    Tray 14 is a noisier twin of tray 12. The steam follows the feed and the reflux. The rest have no effect.

    Parameters
    ----------
    days : int
        The length of the record.
    failure : bool
        Whether tray 12's thermometer freezes for a while, near the end.
    random_state : int, NumPy generator or None

    Returns
    -------
    sensors : pandas.DataFrame
    lab : pandas.Series
        By the time at which each sample was taken.
    """
    import pandas as pd  # slow to import

    if not isinstance(days, int | np.integer) or days < 1:
        raise ValueError(f"days must be an integer of at least 1; got {days!r}.")
    rng, n = np.random.default_rng(random_state), (days + 1) * _ROWS_A_DAY

    def lagged(values: Any, hours: float) -> Any:
        kept = np.exp(-_ROW_MINUTES / 60 / hours)
        return lfilter([1 - kept], [1, -kept], values)

    def wandering(hours: float) -> Any:
        values = lagged(lagged(rng.standard_normal(n), hours), 0.25)
        return (values - values.mean()) / values.std()

    def measured(values: Any, noise: float) -> Any:
        return values + rng.normal(0, noise, n)

    heat, reflux, feed, pressure, level, fouling = map(wandering, (8, 5, 12, 6, 2, 100))
    hot = np.roll(heat, 45 // _ROW_MINUTES)
    impurity = 2 + 0.3 * hot + 0.03 * hot**2 - 0.15 * np.roll(reflux, 120 // _ROW_MINUTES) + 0.1 * lagged(feed, 1)
    columns = {
        "tray 12": measured(96 + 2 * heat, 0.04),
        "tray 14": measured(91 + 1.5 * heat, 0.15),
        "reflux": measured(30 + 3 * reflux, 0.1),
        "feed": measured(120 + 8 * feed, 0.4),
        "steam": measured(14 + 0.8 * feed + 0.5 * reflux, 0.4),
        "pressure": measured(2.5 + 0.05 * pressure, 0.003),
        "level": measured(50 + 5 * level, 0.3),
    }
    if failure:
        frozen = columns["tray 12"][-days * _ROWS_A_DAY // 7 :][: days * _ROWS_A_DAY // 20]
        frozen[:] = frozen[0]
    times = pd.date_range("2024-12-31", periods=n, freq=f"{_ROW_MINUTES}min", name="time")
    lab = pd.Series(measured(impurity + 0.1 * fouling, 0.03), times, name="impurity")
    # The first day only lets the lags settle.
    return pd.DataFrame(columns, times).iloc[_ROWS_A_DAY:], lab.iloc[_ROWS_A_DAY + _ROWS_A_SAMPLE :: _ROWS_A_SAMPLE]
