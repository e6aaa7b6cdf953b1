"""Files of format 2 that were fitted on raw frames, and what they answer.

elmfast 0.2.0 wrote them, with `python -m saved.format_2_frames` in `tests`. See `write.py`.
"""

import json

import numpy as np
import pandas as pd
from saved import format_2, write

import elmfast

FOLDER = write.FOLDER / "frames_2"


def orders(n_rows, seed):
    """A column of every kind that 0.2.0 read, and of those that later releases read otherwise."""
    rng = np.random.default_rng(seed)
    feed, share, day, grade = rng.normal(size=n_rows), rng.random(n_rows), *rng.integers([[90], [3]], size=(2, n_rows))
    days = pd.Timestamp("2024") + pd.to_timedelta(day, "D")
    columns = {
        "feed": np.where(share > 0.9, np.nan, feed),
        "band": pd.cut(share, [0.1, 0.5, 1]),
        "shift": pd.cut(day, [0, 30, 60, 90], right=False),
        "month": pd.Categorical(days.to_period("M")),
        "children": np.array(["1", "2", "3+"])[grade],
        "dose": np.array(["5 kg", "10 kg", "20 kg"])[day % 3],
        "day": days.strftime("%Y-%m-%d"),
        "at": days.tz_localize("UTC"),
        "age": days - days.min(),
        "note": None,
    }
    return pd.DataFrame(columns), feed + 2 * (share > 0.5) + day // 30 + grade + day % 3 + rng.normal(0, 0.1, n_rows)


def models():
    X, y = orders(80, seed=0)
    yield "kernel", write.small("KernelELMRegressor").fit(X, y)
    yield "young_stream", write.small("ELMRegressor").partial_fit(X, y)


def predictions(model):
    return model.predict(orders(70, seed=1)[0]).tolist()


def plant():
    """In a zone, with a grade, a failure word, a tag that never moves and a duration."""
    sensors, lab = (each.tz_localize("UTC").tz_convert("Europe/Oslo") for each in format_2.plant())
    rows = np.arange(len(sensors))
    sensors = sensors.assign(grade=np.array(["a", "b", "3"])[rows // 10 % 3], spare=0.0)
    sensors = sensors.assign(feed=sensors["feed"].astype(object).mask(rows == 50, "Bad Input"))
    return sensors.assign(age=pd.to_timedelta(rows % 7, "h")).drop(columns="dust"), lab + rows[::4] // 10 % 3


def estimates(sensor):
    sensors, lab = plant()
    return sensor.predict(sensors[305:], lab[77:])[["estimate", "lower", "upper"]].to_numpy().tolist()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, model in models():
        elmfast.save(model, FOLDER / f"{name}.npz")
        expected[name] = predictions(model)
    sensors, lab = plant()
    sensor = elmfast.SoftSensor(max_lag="2h").fit(sensors[:300], lab[:75])
    for time, readings in sensors[300:305].drop(columns="age").iterrows():
        sensor.step(time, readings)
    sensor.add_lab(lab.index[75], lab.iloc[75])
    sensor.add_lab(lab.index[76], lab.iloc[76])
    elmfast.save(sensor, FOLDER / "sensor_in_service.npz")
    expected["sensor_in_service"] = estimates(sensor)
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
