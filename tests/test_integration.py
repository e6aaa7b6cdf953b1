"""Every estimator among scikit-learn's tools, and the package without its extras."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from joblib.externals.loky import get_reusable_executor
from saved.write import SMALL, fit_small, plant_rows, small, target_for
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline

import elmfast

OPTIONAL = ["dask", "distributed", "h5py", "matplotlib", "onnx", "onnxruntime", "pandas", "polars"]


@pytest.fixture(scope="module", autouse=True)
def _stop_the_workers():
    yield
    get_reusable_executor().shutdown()


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("name", SMALL)
def test_pipeline_search_cross_validation_and_clone(name, library):
    X, y = plant_rows(90, seed=0)
    X.iloc[5, 1] = np.nan
    model = small(name, **({"finetune_epochs": 100} if "Autoencoder" in name else {}))
    y = target_for(model, y)
    if library == "polars":
        X, y = pl.DataFrame(X.to_dict("list")), pl.Series(y)
    head = [("head", Ridge(1e-3))] if name == "StackedAutoencoder" else []
    pipeline = Pipeline([("impute", SimpleImputer()), ("model", model), *head]).set_output(transform=library)

    search = GridSearchCV(pipeline, {"model__random_state": [0, 1]}, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    scores = cross_val_score(clone(search.best_estimator_), X, y, cv=2, error_score="raise")

    assert scores.mean() == pytest.approx(search.best_score_, abs=1e-3)
    assert search.score(X, y) > 0.5
    assert search.best_estimator_["model"].feature_names_in_.tolist() == list(X.columns)
    assert not hasattr(model, "model_")


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_importing_loads_no_optional_package():
    loaded = run_python("import sys, elmfast; print(*sys.modules)").split()
    assert "elmfast" in loaded
    assert not {*OPTIONAL, "sklearn"} & set(loaded)


def test_the_version():
    assert f"version: '{elmfast.__version__}'" in (Path(__file__).parents[1] / "meson.build").read_text()


def test_fitting_saving_and_loading_need_no_extra(tmp_path):
    code = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in {OPTIONAL}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
from elmfast import *
X, y = datasets.make_sinc(random_state=0)
save(KernelELMRegressor().fit(X, y), {str(tmp_path / "model")!r})
print(load({str(tmp_path / "model")!r}).score(X, y))
"""
    assert float(run_python(code)) > 0.9


@pytest.mark.parametrize(("extra", "module"), [("onnx", "onnx"), ("plot", "matplotlib.pyplot")])
def test_a_missing_extra_names_its_install_command(extra, module, monkeypatch):
    model = fit_small("ELMRegressor")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "elmfast\[{extra}\]"'):
        {"onnx": elmfast.to_onnx, "plot": elmfast.plot.input_weights}[extra](model)
