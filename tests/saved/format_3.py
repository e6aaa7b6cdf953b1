"""Write the files of format 3, and what they answer: `python -m saved.format_3`, in `tests`. See `write.py`.

Between them they hold every kind of record.
"""

import json

import numpy as np
import test_partners
from batch_plant import make_batches
from saved import format_2, format_2_frames, write
from sklearn.model_selection import KFold

import elmfast

FOLDER = write.FOLDER / "files_3"
SENSORS = {
    "sensor": {"max_lag": "3h", "lab_delay": "1h"},
    "sensor_of_composites": {"max_lag": "2h", "sample_window": "4h", "running": "on", "limits": {"feed": (30, 48)}},
    "sensor_of_batches": {"max_lag": "10min", "batch": "batch"},
}


def orders(n_rows, seed):
    X, y = format_2_frames.orders(n_rows, seed)
    return X.astype({"dose": "category"}), y


def rows_for(name):
    """The rows that the model of this name is asked about."""
    if name.startswith("orders"):
        return orders(3, seed=1)[0]
    if name in ("rules", "record"):
        return test_partners.table(name, "")[2][:3]
    return (format_2.raw_rows if name.startswith("raw") else write.plant_rows)(3, seed=1)[0]


def models():
    # The fast solve of so small a table now carries on to the exact one, so the leaves come from format 2.
    yield from (dict(format_2.models()) | {"leaves": elmfast.load(format_2.FOLDER / "leaves.npz")}).items()
    yield "orders", write.small("KernelELMRegressor").fit(*orders(80, seed=0))
    yield "orders_in_a_young_stream", write.small("ELMRegressor").partial_fit(*orders(80, seed=0))
    for name in ("rules", "record"):
        yield (
            name,
            elmfast.ELMRegressor(random_state=0).fit(*(part[:300] for part in test_partners.table(name, "")[:2])),
        )
    X, y = write.plant_rows(300, seed=0)
    yield "centers", write.small("FuzzyCRegressor", n_models=2, gate="centers").fit(X[:60], y[:60])
    yield "grid", write.small("KernelELMRegressor", cv=KFold(3)).fit(X[:60].round({"temperature": -1}), y[:60])
    model = write.small("ELMRegressor", forgetting="auto").fit(X[:200], y[:200])
    yield "changed_stream", model.partial_fit(X[200:], y[200:] + 50)


def answers(name, model):
    """A stream answers again after it has learned the rows."""
    X = rows_for(name)
    found = write.answers(model, X)
    if hasattr(model, "partial_fit"):
        found["later"] = model.partial_fit(X, model.predict(X)[::-1]).predict(X)
    return {method: values.tolist() for method, values in found.items()}


def plant(name):
    sensors, lab = make_batches(0, 20)[:2] if name == "sensor_of_batches" else format_2.plant()
    return sensors.assign(on=np.arange(len(sensors)) % 50 > 2) if "running" in SENSORS[name] else sensors, lab


def served(name, sensor, rows):
    """Its estimates and bounds over these rows, as it learns."""
    (sensors, lab), found = plant(name), []
    for time, readings in sensors[rows].iterrows():
        found.append(sensor.step(time, readings)[:3])
        if time in lab.index:
            sensor.add_lab(time, lab[time])
    return found


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, model in models():
        elmfast.save(model, FOLDER / f"{name}.npz")
        expected[name] = answers(name, model)
    for name, parameters in SENSORS.items():
        sensors, lab = plant(name)
        sensor = elmfast.SoftSensor(**parameters).fit(sensors[:-60], lab[: sensors.index[-61]])
        served(name, sensor, slice(-60, -50))
        elmfast.save(sensor, FOLDER / f"{name}.npz")
        expected[name] = served(name, sensor, slice(-50, None))
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
