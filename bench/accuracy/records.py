"""Plant records, and the soft sensors that engineers build by hand.

A model is fitted on what was known at the start, and estimates each later sample when it is taken. Online it gets each
lab value after the delay; frozen it gets no more. The delays, and how often the lab samples, are our assumptions.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from bench.accuracy import peers, tables


class Record(NamedTuple):
    X: pd.DataFrame
    lab: pd.Series
    delay: pd.Timedelta
    start: pd.Timestamp


def record(name, every, delay, share=0.65, step=None, most=3000):
    """A table without times gets a row each `step`."""
    frame = tables.read(name, None if step else "records").drop(columns="run", errors="ignore")
    frame.index = pd.date_range("2000", periods=len(frame), freq=step) if step else pd.to_datetime(frame.pop("time"))
    lab = frame.pop(frame.columns[-1])[::every].replace("?", None).dropna().astype(float)[:most]
    return [Record(frame[: lab.index[-1]], lab, pd.Timedelta(delay), lab.index[int(share * len(lab))])]


def logged(name, target, delay, highest=np.inf):
    """An export in which lab values have rows of their own. Those above `highest` are slipped decimal points."""
    frame = tables.read(name, "records")
    frame = frame.set_index(pd.to_datetime(frame.pop("time"))).groupby(level=0).mean()
    sensors = frame.drop(columns=[target, *GASOLINE], errors="ignore").dropna(how="all")
    lab = frame[target][sensors.index[0] : sensors.index[-1]]
    lab = lab[lab < highest]
    return [Record(sensors, lab, pd.Timedelta(delay), lab.index[int(0.6 * len(lab))])]


GASOLINE = ("fbp", "olefins", "rvp")  # the qualities in one refinery's record
RECORDS = {
    name: partial(record, name, *arguments)
    for name, arguments in {
        "debutanizer": (4, "2h", 0.5, "15min"),
        "sru_so2": (8, "16min", 0.5, "1min"),
        "gas_turbine_co": (6, "12h", 0.5, "1h", 1600),
        "air_quality_co": (6, "12h", 0.5, "1h"),
        "indpensim": (10, "4h", 0.5, "12min"),
        "dow_impurity": (1, "2h", 0.75),
        "flotation_silica": (1, "2h"),
        "kamyr_kappa": (1, "1h"),
        "tower_vapour_pressure": (1, "1D", 0.6),
        "water_cod": (1, "1D"),
        "melbourne_bod": (1, "5D"),
        "sml2010_room_temp": (8, "1h"),
        "beijing_pm25": (12, "3h"),
        "tep_purge_a": (4, "12min"),
    }.items()
}
RECORDS |= {f"refinery_{target}": partial(logged, "refinery_gasoline", target, "4h") for target in GASOLINE}
RECORDS["polymer_mfr"] = partial(logged, "polymer_mfr", "mfr", "1h", highest=25)


def rolling_inputs(sensors, at, windows=(1, 2, 4, 8, 16, 32)):
    readings = pd.get_dummies(sensors, dtype=float).ffill()
    return pd.concat([readings.rolling(rows, 1).mean().reindex(at, method="ffill") for rows in windows], axis=1)


class Recipe(NamedTuple):
    """`update` is "bias", a moving average of the errors; "refit", with the last lab value as an input; or None."""

    model: Any  # None repeats the last lab value
    windows: tuple[int, ...] = (1,)
    update: str | None = None

    def estimates(self, split):
        y, times = split.lab.to_numpy(), split.lab.index
        known = (times + split.delay).searchsorted(times, "right")
        future, n = np.flatnonzero(times > split.start), known[times.get_loc(split.start)]
        last = np.append(y[:n].mean(), y)[known]
        if self.model is None:
            return last[future]
        numbers = split.X.apply(pd.to_numeric, errors="coerce").dropna(axis=1, how="all")
        numbers = numbers.join(split.X.drop(columns=numbers.columns))
        X = rolling_inputs(numbers, times, self.windows).assign(**{"last": last} if self.update == "refit" else {})
        X = ((X - X[:n].mean()) / X[:n].std(ddof=0)).loc[:, (X[:n].nunique() > 1).to_numpy()].fillna(0).to_numpy()
        model = clone(self.model).fit(X[:n], y[:n])
        if self.update == "refit":
            is_searched = hasattr(model, "best_estimator_")
            parts, model = (
                np.array_split(future, 30 if is_searched else 5),
                model.best_estimator_ if is_searched else model,
            )
            return np.concatenate([model.fit(X[: known[p[0]]], y[: known[p[0]]]).predict(X[p]) for p in parts])
        estimates = model.predict(X)
        bias = pd.Series(y - estimates).ewm(alpha=0.3).mean().to_numpy()[known[future] - 1]
        return estimates[future] + bias * (self.update == "bias")


def recipes(X, online):
    from lightgbm import LGBMRegressor

    searched = partial(GridSearchCV, cv=TimeSeriesSplit(4), scoring=peers.BY_SQUARES)
    models = {
        "pls": searched(PLSRegression(scale=False), {"n_components": [1, 2, 3, 5, 8, 12]}),
        "ridge": searched(Ridge(), {"alpha": np.logspace(-2, 4, 7)}),
        "lightgbm": LGBMRegressor(min_child_samples=10, n_jobs=1, verbose=-1),
    }
    return {
        "_".join(filter(None, (name, inputs, update))): Recipe(model, windows, update)
        for name, model in models.items()
        for inputs, windows in (("now", (1,)), ("lags", (1, 2, 4, 8, 16, 32)))
        for update in (("bias", "refit") if online else (None,))
    } | ({"last": Recipe(None)} if online else {})


def replay(model, split, online):
    sensors, lab, delay, start = split
    future = lab[lab.index > start]
    if isinstance(model, Recipe):
        return {"error": root_mean_squared_error(future, model.estimates(split))}
    model.set_params(lab_delay=delay).fit(sensors[:start], lab[: start - delay])
    result = model.predict(sensors, lab if online else None, future.index)
    covered = future.between(result["lower"], result["upper"])
    return {"error": root_mean_squared_error(future, result["estimate"]), "coverage": covered.mean()}
