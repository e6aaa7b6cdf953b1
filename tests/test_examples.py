import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


def test_robust_fit():
    found = run("robust_fit")
    assert found["errors"]["correntropy"] < found["errors"]["squared"] / 3
    assert np.mean(found["doubted"] == found["is_outlier"]) > 0.98


def test_soft_sensor():
    found = run("soft_sensor")
    assert found["errors"]["updated"] < found["errors"]["frozen"] / 2
    assert found["covered"] > 0.7


def test_no_future_value_leaks_into_the_soft_sensor():
    example = runpy.run_path(str(EXAMPLES / "soft_sensor.py"))
    sensors, lab = example["simulate_plant"](days=9)
    start, now = pd.Timestamp("2024-03-07"), pd.Timestamp("2024-03-08 12:30")
    sensors.loc[now - pd.Timedelta("1h") : now, "feed"] = np.nan  # a gap that ends in the future
    other_sensors, other_lab = sensors.copy(), lab.copy()
    other_sensors.loc[sensors.index > now] += 5
    other_lab.loc[lab["sampled"] + example["LAB_DELAY"] > now, "purity"] += 0.2

    columns = ["estimate", "lower", "upper"]
    first, second = (example["run"](*plant, start)[columns] for plant in ((sensors, lab), (other_sensors, other_lab)))

    assert len(first[:now]) > 30
    pd.testing.assert_frame_equal(first[:now], second[:now], check_exact=True)
    assert not np.allclose(first[now:], second[now:])


def test_regimes():
    model = run("regimes")["model"]
    assert model.coef_ == pytest.approx(np.array([[-1.5, 0.2], [0.5, 1.0]]), abs=0.05)


def test_dask_cluster():
    assert run("dask_cluster")["error"] < 0.15


def test_export_onnx():
    found = run("export_onnx")
    assert found["difference"] < 1e-6 * found["y"].std()
