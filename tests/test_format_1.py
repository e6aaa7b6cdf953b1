"""Files written by elmfast 0.1.0 open whole, and their streams carry on."""

import json

import numpy as np
import pandas as pd
import pytest
from saved import variants
from saved.write import FOLDER, answers, plant_rows, target_for

from elmfast import load, save

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
STREAMS = [variant for variant in variants.VARIANTS if variant.startswith("stream")]


def assert_answers(model, X, expected, tolerance):
    found = answers(model, X)
    for method, values in expected.items():
        if found[method].dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=tolerance, atol=tolerance, err_msg=method)
        else:
            assert found[method].tolist() == values, method


def opened(variant):
    """The model, what it should answer, and within which tolerance."""
    expected = json.loads((variants.FOLDER / f"{variant}.json").read_text())
    return load(variants.FOLDER / f"{variant}.npz"), expected, 1e-4 if "float32" in variant else 1e-7


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"X"}))
def test_each_estimator_answers_as_it_did(name):
    model = load(FOLDER / f"{name}.npz")
    assert_answers(model, pd.DataFrame(EXPECTED["X"]), EXPECTED[name], 1e-7)
    if hasattr(model, "partial_fit"):
        X, y = plant_rows(70, seed=1)
        assert model.partial_fit(X, target_for(model, y)).score(X, target_for(model, y)) > 0.3


@pytest.mark.parametrize("variant", variants.VARIANTS)
def test_each_variant_answers_as_it_did_also_when_saved_again(variant, tmp_path):
    model, expected, tolerance = opened(variant)
    assert_answers(model, variants.probe_rows(), expected["as_saved"], tolerance)
    save(model, tmp_path / "again.npz")
    assert_answers(load(tmp_path / "again.npz"), variants.probe_rows(), expected["as_saved"], tolerance)


@pytest.mark.parametrize("variant", [variant for variant in STREAMS if "young" not in variant and "two" not in variant])
def test_a_stream_with_fixed_features_carries_on_as_it_would_have(variant):
    model, expected, tolerance = opened(variant)
    variants.feed(model, variants.LATER_CALLS, seed=2)
    # Intervals, and the deviation that weighs rows, are refreshed at other times than they were.
    if bounds := expected["carried_on"].pop("predict_interval", None):
        widths = np.diff(model.predict_interval(variants.probe_rows()), axis=0)
        np.testing.assert_allclose(widths, np.diff(bounds, axis=0), rtol=0.2)
    assert_answers(model, variants.probe_rows(), expected["carried_on"], 1e-5 if "robust" in variant else tolerance)


@pytest.mark.parametrize("variant", [variant for variant in STREAMS if "young" in variant or "two" in variant])
def test_a_young_stream_chooses_its_features_from_the_rows_that_it_held(variant):
    """Today's tuning chooses them, so the model to match is today's stream of the same rows."""
    name, parameters, counts = variants.VARIANTS[variant]
    model = variants.feed(opened(variant)[0], variants.LATER_CALLS, seed=2)
    twin = variants.feed(variants.begin_stream(name, parameters, counts), variants.LATER_CALLS, seed=2)
    X = variants.probe_rows()
    assert_answers(model, X, {method: values.tolist() for method, values in answers(twin, X).items()}, 1e-6)
