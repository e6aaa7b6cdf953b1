"""Write the files of format 2, and what they answer: `python -m saved.format_2`, in `tests`. See `write.py`."""

import json

import numpy as np
from saved import write

import elmfast

FOLDER = write.FOLDER / "files_2"


def raw_rows(n_rows, seed):
    """A category, gaps, and a skewed target."""
    X, y = write.plant_rows(n_rows, seed)
    rows = np.arange(n_rows)
    X = X.assign(grade=np.array(["a", "b", "c"])[rows % 3], feed=X["feed"].mask(rows % 20 == 1))
    return X, np.exp((y - 90) / 2 + rows % 3 / 2)


def models():
    yield from ((name, write.fit_small(name)) for name in write.SMALL)
    for name in ("KernelELMRegressor", "ELMRegressor"):
        yield f"raw_{name}", write.small(name, target_transform=[0, 0.01, 9, 1]).fit(*raw_rows(150, seed=0))
    X, y = write.plant_rows(2100, seed=0)
    yield "leaves", write.small("KernelELMRegressor").fit(X, y + np.sin(X["temperature"]) * np.sin(2 * X["feed"]))
    yield "targets", write.small("ELMRegressor").fit(X[:60], np.c_[y, np.sin(X["feed"])][:60])
    yield "ensemble", elmfast.AutoencoderELMRegressor(n_members=2, random_state=0).fit(X[:60], y[:60])


def answers(name, model):
    X, _ = (raw_rows if name.startswith("raw") else write.plant_rows)(3, seed=1)
    return {method: values.tolist() for method, values in write.answers(model, X).items()}


def plant():
    """Hourly, with a lab value for every fourth row."""
    X, y = write.plant_rows(320, seed=0)
    X.index = np.datetime64("2025-01-01T00:00:00") + np.arange(len(X)) * np.timedelta64(1, "h")
    return X, X.assign(lab=y)["lab"][::4]


def served(sensor):
    """Its estimates and bounds as it goes on, learning."""
    (sensors, lab), found = plant(), []
    for time, readings in sensors[300:].iterrows():
        now = sensor.step(time, readings)
        found.append([now.estimate, now.lower, now.upper])
        if time in lab.index:
            sensor.add_lab(time, lab[time])
    return found


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, model in models():
        elmfast.save(model, FOLDER / f"{name}.npz")
        expected[name] = answers(name, model)
    sensors, lab = plant()
    elmfast.save(sensor := elmfast.SoftSensor(max_lag="3h").fit(sensors[:300], lab[:75]), FOLDER / "SoftSensor.npz")
    expected["SoftSensor"] = served(sensor)
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
