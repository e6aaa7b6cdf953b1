import json

import numpy as np
import onnx
import onnxruntime
import pytest
from saved.write import SMALL, fit_small, plant_rows, small
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import elmfast
from elmfast._onnx.stages import translate
from elmfast._saving.layout import KIND_OF
from elmfast._stages.core import Stage

REGRESSORS = [name for name in SMALL if name.endswith("Regressor")]
X, Y = plant_rows(120, seed=0)
X, X_NEW = X.to_numpy(), plant_rows(50, seed=1)[0].to_numpy()


def run(model, rows):
    exported = elmfast.to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options, providers=["CPUExecutionProvider"])
    assert [(value.name, value.type) for value in session.get_inputs()] == [("X", "tensor(double)")]
    values = session.run(None, {"X": np.ascontiguousarray(rows)})
    return {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}


def assert_predicts_alike(model, rows, deviation, tolerance=1e-6):
    found = run(model, rows)["prediction"]
    np.testing.assert_allclose(found, model.predict(rows), rtol=0, atol=tolerance * deviation, strict=True)


def test_every_stage_has_a_translation_and_a_place_in_files():
    assert set(Stage.__subclasses__()) <= set(translate.registry) & KIND_OF.keys()


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize("n_targets", [None, 1, 2])
def test_regressors(name, n_targets):
    y = Y if n_targets is None else np.column_stack([Y, -Y])[:, :n_targets]
    model = small(name).fit(X + np.array([1e7, 0, 0]), y)
    far_out = X_NEW[:3] * (1 + 100 * np.eye(3))
    for rows in (X_NEW, X_NEW[:1], far_out):
        assert_predicts_alike(model, rows + np.array([1e7, 0, 0]), Y.std())


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *[("ELMRegressor", {"activation": name}) for name in ("tanh", "relu", "sine", "rbf")],
        ("ELMRegressor", {"n_hidden": 1}),
        ("ELMRegressor", {"n_hidden": 60, "alpha": 0}),
        ("KernelELMRegressor", {"gamma": [0.1, 0.7], "alpha": 1e-6, "kernel": "wavelet"}),
        ("KernelELMRegressor", {"gamma": 0.3, "alpha": 0.1, "n_centers": 20, "linear_weight": 0.5}),
        ("KernelELMRegressor", {"gamma": 1e3, "alpha": 0.1, "standardize": False}),
        ("KernelELMRegressor", {"input_transform": True}),
        ("CoarseToFineELMRegressor", {"kernel": "gaussian"}),
        ("FuzzyCRegressor", {"n_models": 1, "degree": 1}),
        ("FuzzyCRegressor", {"n_models": 3, "gate": "centers", "fuzziness": 1.3}),
        ("CascadedFuzzyCRegressor", {"n_compressions": 0, "gate": "learned"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("n_inputs", [1, 3])
def test_each_kind_of_node(name, parameters, n_inputs):
    model = small(name, **parameters).fit(X[:, :n_inputs], Y)
    assert_predicts_alike(model, X[:, :n_inputs] + 1e-3, Y.std(), 1e-3 if parameters.get("alpha") == 0 else 1e-6)


def test_a_float32_model_is_exported_in_float64():
    assert_predicts_alike(small("ELMRegressor", dtype=np.float32).fit(X, Y), X_NEW, Y.std(), 1e-3)


@pytest.mark.parametrize("name", ["ELMClassifier", "KernelELMClassifier"])
@pytest.mark.parametrize("classes", [[False, True], [3, 5, 9], [1.0, 2.0], ["good", "poor", "scrap"]], ids=str)
def test_classifiers(name, classes):
    model = small(name).fit(X, np.array(classes)[np.digitize(Y, [90, 91][: len(classes) - 1])])
    found = run(model, X_NEW)
    assert found["label"].tolist() == model.predict(X_NEW).tolist()
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(X_NEW), rtol=0, atol=1e-7, strict=True)
    np.testing.assert_allclose(found["scores"], model.decision_function(X_NEW), rtol=0, atol=1e-7, strict=True)


def test_the_autoencoder_and_its_column_names():
    model, (rows, _) = fit_small("StackedAutoencoder"), plant_rows(5, seed=1)
    np.testing.assert_allclose(run(model, rows)["codes"], model.transform(rows), atol=1e-12, strict=True)
    metadata = {entry.key: entry.value for entry in elmfast.to_onnx(model).metadata_props}
    assert json.loads(metadata["feature_names"]) == list(rows.columns)


def test_only_fitted_elmfast_models_are_exported():
    with pytest.raises(NotFittedError):
        elmfast.to_onnx(elmfast.ELMRegressor())
    with pytest.raises(TypeError, match="Ridge"):
        elmfast.to_onnx(Ridge().fit(X, Y))
