"""Whatever fits also saves, loads, predicts the same and exports."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import CLASSIFIERS, ESTIMATORS, FUZZY, STREAMING, draw, each, make, make_quick, outputs
from cross.run_onnx import run_graph
from saved.write import answers

import elmfast
from elmfast import load, save, to_onnx

ROUNDS = int(os.environ.get("ELMFAST_ROUND_TRIPS", 3))
OPTIONS = {
    "loss": ["squared", "correntropy"],
    "activation": ["tanh", "relu"],
    "kernel": ["wavelet"],
    "n_centers": [5],
    "gate": ["centers"],
    "n_models": [1, 3],
    "forgetting": [0.9],
    "direct_links": [True],
    "fit_intercept": [False],
    "calibrate": [True, False],
    "class_weight": [{"a": 2.0, "b": 1.0, "c": 0.5}],
}


def as_frame(X):
    frame = pd.DataFrame(X, columns=list("abcd"))
    return frame.assign(b=np.where(X[:, 1] > 0, "east", "west"), d=frame["d"].mask(np.arange(len(X)) % 5 == 2))


def odd_table(rng):
    """Each oddity by chance."""
    X, y = map(np.array, draw(rng.choice([1, 2, 3, 9, 40, 90]), rng.integers(100)))
    oddities = [
        lambda X, y: (X * [1, 0, 1, 1] + 0.1, y),  # a stuck sensor
        lambda X, y: (X * (np.abs(X) > 1.5), np.round(y)),  # mostly zeros, and a stepped target
        lambda X, y: (X.repeat(3, axis=0), y.repeat(3)),
        lambda X, y: (X[np.zeros(len(X), int)], y),
        lambda X, y: (X * [1e-6, 1, 1e9, 1] + [0, 0, 0, 1e7], y),
        lambda X, y: (X, 0.1 + y * rng.choice([0, 1e-17, 1e-15, 1e-12])),
        lambda X, y: (X, y * rng.choice([1e-30, 1e30])),
        lambda X, y: (X, np.where(np.arange(len(y)) == 1, 99999, y)),
    ]
    for oddity in oddities:
        if rng.random() < 0.2:
            X, y = oddity(X, y)
    return as_frame(X) if rng.random() < 0.3 else X, y


def odd_model(name, rng):
    """A fitted model, and the rows that it saw."""
    X, y = odd_table(rng)
    if name in CLASSIFIERS:
        y = np.array(["a", "b", "c"])[np.digitize(y, [0.5, 1.5][: rng.integers(3)])]
    elif rng.random() < 0.25:
        y = np.column_stack([y, y[::-1]])
    weights = np.append(1, rng.integers(3, size=len(y) - 1)) if rng.random() < 0.25 else None
    model = make(name) if rng.random() < 0.3 else make_quick(name)
    for option, values in OPTIONS.items():
        if option in model.get_params() and rng.random() < 0.3:
            model.set_params(**{option: values[rng.integers(len(values))]})
    if name not in STREAMING or rng.random() < 0.3:
        return model.fit(X, y, sample_weight=weights), X
    classes = {"classes": np.unique(y)} if name in CLASSIFIERS else {}
    for part in np.array_split(np.arange(len(y)), min(len(y), 4)):
        model.partial_fit(X.take(part, axis=0), y[part], **classes)
    return model, X


def feeds(graph, X):
    if len(graph.graph.input) == 1:
        return {"X": np.ascontiguousarray(X, np.float64)}
    return {name: column.to_numpy(object if name == "b" else float) for name, column in X.items()}


def assert_round_trip(model, X, folder):
    save(model, folder / "model.npz")
    loaded = load(folder / "model.npz")
    np.testing.assert_equal(answers(loaded, X), answers(model, X))
    graph, expected = to_onnx(loaded), outputs(model, X)
    for n_rows in (len(X), 0):
        found = run_graph(graph.SerializeToString(), feeds(graph, X[:n_rows]))[-1]
        tolerance = 1e-5 * expected.std() + 1e-7 * np.abs(expected).max() + 1e-40
        np.testing.assert_allclose(found, expected[:n_rows], rtol=0, atol=tolerance, strict=True)


def test_every_estimator_of_tables_is_in_the_catalogue():
    assert {name for name in elmfast.__all__ if name[0].isupper()} - set(ESTIMATORS) == {"SoftSensor"}


@each(ESTIMATORS)
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_odd_tables(name, seed, tmp_path):
    assert_round_trip(*odd_model(name, np.random.default_rng([seed, *name.encode()])), tmp_path)


@each(STREAMING)
def test_a_young_stream_after_a_repeated_row(name, tmp_path):
    (X, _), model = draw(3), make_quick(name)
    for row in (0, 1, 1, 2):
        model.partial_fit(X[[row]], [row % 2], **{"classes": [0, 1]} if name in CLASSIFIERS else {})
    assert_round_trip(model, X, tmp_path)


@each(FUZZY)
@pytest.mark.parametrize(("spread", "loss"), [(0, "correntropy"), (1e-16, "correntropy"), (1e-12, "squared")])
def test_a_nearly_constant_target(name, spread, loss, tmp_path):
    X, y = draw(60)
    assert_round_trip(make_quick(name, loss=loss).fit(X, 1 + spread * y), X, tmp_path)


@each(CLASSIFIERS)
def test_one_class(name, tmp_path):
    X, _ = draw(20)
    assert_round_trip(make_quick(name).fit(X, ["good"] * 20), X, tmp_path)


@pytest.mark.skipif("ELMFAST_ONNX_PYTHON" not in os.environ, reason="needs a Python with another onnxruntime")
@each(ESTIMATORS)
@pytest.mark.parametrize("table", [np.asarray, as_frame])
def test_another_onnxruntime(name, table, tmp_path):
    X, y = draw(150)
    X, y = table(np.column_stack([X[:, :3], np.exp(2 * X[:, 3])])), y > 1 if name in CLASSIFIERS else y + X[:, 3]
    model = make(name).fit(X, y)
    (tmp_path / "model.onnx").write_bytes((graph := to_onnx(model)).SerializeToString())
    np.savez(tmp_path / "in.npz", **{k: v.astype(str) if v.dtype == object else v for k, v in feeds(graph, X).items()})
    subprocess.run(
        [os.environ["ELMFAST_ONNX_PYTHON"], Path(__file__).parent / "cross/run_onnx.py", tmp_path], check=True
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), outputs(model, X), rtol=0, atol=1e-6, strict=True)
