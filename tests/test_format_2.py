"""Files written by elmfast 0.2.0 open whole."""

import json

import numpy as np
import pytest
from saved.format_2 import FOLDER, answers, served

from elmfast import load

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
