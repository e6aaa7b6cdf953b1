"""Load mutated model files of every format: `python tests/fuzz_loader.py [rounds [first seed]]`.

Each must be refused with a ValueError, or give a model whose methods answer or raise one. A crash, a call that takes
over 20 s or a need for 2 GB more memory is a fault too. Only a fitted attribute that was deleted may raise another
error, which must name it. A round depends only on its seed, so a fault can be run again.
"""

import copy
import faulthandler
import json
import resource
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import test_partners
from catalogue import ESTIMATORS, draw, make_quick, target
from saved import format_2, format_2_frames, format_3
from saved.write import FOLDER, METHODS, plant_rows, target_for

import elmfast

MOST_SECONDS, MOST_BYTES = 20, 2 << 30
ODD_VALUES = [None, True, 0, 1, -1, 2, 10**9, 10**30, 10**400, 0.5, -1.0, 1e308, {"float": "nan"}, {"float": "inf"}]
ODD_VALUES += ["", "x", "F", "<i8", "|b1", [], [0], {"tuple": []}, {"dict": []}, {"record": ["chain", {}]}]
ODD_WORDS = np.append(np.array([np.nan, np.inf, 0, -1, 1e308, -1e308, 5e-324]).view(np.int64), [-1, 3, 10**12])


def plant_record():
    numbers, y = draw(200)
    times = pd.date_range("2024-01-01", periods=len(y), freq="h")
    return pd.DataFrame(numbers, times, list("abcd")), pd.Series(y, times)[::4]


def rows_for(path):
    """Rows that the pinned model can read, and their targets."""
    plants = {"SoftSensor": format_2.plant, "sensor_in_service": format_2_frames.plant}
    if path.stem in (*plants, *format_3.SENSORS):
        sensors, lab = plants[path.stem]() if path.stem in plants else format_3.plant(path.stem)
        return sensors[-30:].select_dtypes(exclude="timedelta"), lab[-3:]
    X = format_2_frames.orders(3, seed=1)[0] if path.parent.name == "frames_2" else format_3.rows_for(path.stem)
    return X, target_for(elmfast.load(path), plant_rows(len(X), seed=1)[1])


def originals(folder):
    """(header, data, X, y) of every pinned file, and of today's models of a frame."""
    found = [(path, *rows_for(path)) for path in sorted(FOLDER.rglob("*.npz"))]
    numbers, y = draw(40)
    X = pd.DataFrame({"a": numbers[:, 0], "b": np.where(y > 1, "high", "low"), "c": np.where(y > 2, np.nan, y)})
    for name in ESTIMATORS:
        model, labels = make_quick(name), target(name, y)
        if hasattr(model, "partial_fit"):
            classes = {"classes": [0, 1]} if hasattr(model, "predict_proba") else {}
            model.partial_fit(X[:39], labels[:39], **classes).partial_fit(X[39:], labels[39:])
        else:
            model.fit(X, labels)
        elmfast.save(model, path := folder / f"{name}.npz")
        found += [(path, X[:9], labels[:9])] * 3  # as many rounds as the pinned files
    for kind in ("rules", "record"):
        elmfast.save(test_partners.fitted(kind, "ELMRegressor"), path := folder / f"{kind}.npz")
        found += [(path, *(part[:9] for part in test_partners.table(kind, "")[:2]))] * 3
    sensors, lab = plant_record()
    elmfast.save(elmfast.SoftSensor(random_state=0).fit(sensors, lab), path := folder / "sensor.npz")
    found += [(path, sensors[-30:], lab[-3:])] * 8
    for path, X, y in found:
        with np.load(path) as archive:
            yield archive["header"].tobytes(), archive["data"], X, y


def places(node):
    """Every (container, key) in a JSON value."""
    for key in node.keys() if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutated_header(text, rng):
    header = json.loads(text)
    spots = list(places(header))
    (node, key), (donor, donor_key) = (spots[index] for index in rng.integers(len(spots), size=2))
    nearby = node[key] + int(rng.choice([-1, 1])) if type(node[key]) is int else None
    choices = [ODD_VALUES[rng.integers(len(ODD_VALUES))], donor[donor_key], {"same": int(rng.integers(30))}, nearby]
    node[key] = copy.deepcopy(choices[rng.choice(4, p=[0.5, 0.2, 0.1, 0.2])])
    if rng.random() < 0.1:
        del node[key]
    return json.dumps(header).encode()


def write_mutant(path, header, data, rng):
    """The CRCs are right unless the file's own bytes are the ones to change."""
    part = rng.choice(["header", "data", "file"], p=[0.7, 0.2, 0.1])
    if part == "header":
        header = mutated_header(header, rng)
    if part == "data":
        data = data.copy()
        data.view(np.int64)[rng.integers(len(data) // 8, size=3)] = rng.choice(ODD_WORDS)
    np.savez(path, header=np.frombuffer(header, np.uint8), data=data)
    if part == "file":
        content = np.fromfile(path, np.uint8)
        content[rng.integers(-200, 200, size=2)] = rng.integers(256, size=2)  # where the zip's own records are
        content.tofile(path)


def use(model, X, y):
    calls = [(name, X) for name in METHODS] + [("partial_fit", X[:1], y[:1]), ("partial_fit", X, y)]
    if isinstance(model, elmfast.SoftSensor):
        if not isinstance(
            getattr(X, "index", None), pd.DatetimeIndex
        ):  # another estimator's file, under this one's name
            return
        later = X.index[-1] + pd.Timedelta("1h")
        calls = [("predict", X, y), ("step", later, dict(X.iloc[-1])), ("add_lab", later, 1.0)]
        calls += [("contributions", X), ("health",), ("step_response",)]
    for name, *arguments in calls:
        if hasattr(model, name):
            with suppress(ValueError):
                getattr(model, name)(*arguments)
    with suppress(ValueError):
        getattr(model, "feature_importances_", None)
        str(getattr(model, "summary", str)())


def outcome(path, X, y):
    try:
        model = elmfast.load(path)
    except ValueError:
        return "refused"
    use(model, X, y)
    return "usable"


def main(n_rounds=20_000, first_seed=0):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        files, path = list(originals(Path(folder))), Path(folder, "mutant.npz")
        limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + MOST_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for seed in range(first_seed, first_seed + n_rounds):
            print(seed, end="\r", file=sys.stderr)  # what a crash leaves behind
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            rng = np.random.default_rng(seed)
            header, data, X, y = files[rng.integers(len(files))]
            write_mutant(path, header, data, rng)
            try:
                counts[outcome(path, X, y)] += 1
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                print(f"seed {seed}: {error!r:.150} at {Path(place.filename).name}:{place.lineno}")
                counts["faults"] += 1
    print(json.dumps(counts))
    sys.exit(counts["faults"] > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
