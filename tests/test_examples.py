import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_every_example_has_a_test():
    for test in (f"test_{path.stem}" for path in EXAMPLES.glob("*.py")):
        assert test in globals() or Path(__file__).with_name(f"{test}.py").exists()


def test_robust_fit():
    found = run("robust_fit")
    assert found["errors"]["correntropy"] < found["errors"]["squared"] / 3
    assert np.mean(found["doubted"] == found["is_outlier"]) > 0.98


def test_soft_sensor():
    found = run("soft_sensor")
    errors = found["backtest"].errors["rmse"]
    assert errors["online"] < min(errors["frozen"], errors["linear, online"], errors["last lab value"] / 3)
    assert found["live"].in_domain


def test_regimes():
    model = run("regimes")["model"]
    assert model.coef_ == pytest.approx(np.array([[-1.5, 0.2], [0.5, 1.0]]), abs=0.05)


def test_dask_cluster():
    assert run("dask_cluster")["error"] < 0.15


def test_export_onnx():
    found = run("export_onnx")
    assert found["difference"] < 1e-6 * found["y"].std()
