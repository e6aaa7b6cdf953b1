"""Files written by elmfast 0.2.0 open whole."""

import json

import numpy as np
import pytest
from saved import format_2_frames as frames
from saved.format_2 import FOLDER, answers, served

from elmfast import load, save

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"SoftSensor"}))
def test_each_model_answers_as_it_did(name):
    found, tolerance = answers(name, load(FOLDER / f"{name}.npz")), 1e-3 if name in ("leaves", "ensemble") else 1e-7
    for method, values in EXPECTED[name].items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=tolerance, atol=tolerance, err_msg=method)
        else:
            assert found[method] == values, method


def test_a_soft_sensor_carries_on_as_it_would_have():
    np.testing.assert_allclose(served(load(FOLDER / "SoftSensor.npz")), EXPECTED["SoftSensor"], rtol=1e-7)


def test_a_soft_sensor_keeps_its_gains_and_measures_its_step_response():
    sensor = load(FOLDER / "SoftSensor.npz")
    inputs, response = sensor.inputs_, sensor.step_response()
    main = inputs["importance"].idxmax()
    assert response[main].iloc[-1] == pytest.approx(inputs.loc[main, "gain"], rel=0.25)
    assert inputs["gain_error"].isna().all()


@pytest.mark.parametrize("name", ["kernel", "young_stream", "sensor_in_service"])
def test_a_model_of_a_raw_frame_reads_it_as_it_did_also_when_saved_again(name, tmp_path):
    expected = json.loads((frames.FOLDER / "expected.json").read_text())[name]
    save(model := load(frames.FOLDER / f"{name}.npz"), tmp_path / "again.npz")
    for each in (model, load(tmp_path / "again.npz")):
        found = frames.estimates(each) if name == "sensor_in_service" else frames.predictions(each)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)
