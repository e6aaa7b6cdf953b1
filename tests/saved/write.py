"""Write one small model file of each estimator, and what it answers: `python tests/saved/write.py`.

The files stand for those that users hold. Once a format is released, add to them, and never write them again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import elmfast

FOLDER = Path(__file__).parent
METHODS = (
    "predict",
    "predict_interval",
    "in_domain",
    "predict_proba",
    "decision_function",
    "predict_models",
    "memberships",
    "hidden_layer",
    "transform",
)
_STACK = {"hidden_layer_sizes": (6, 3), "pretrain_epochs": 5, "finetune_epochs": 20}
SMALL = {
    "AutoencoderELMRegressor": {"n_members": 1, "n_hidden": 12, **_STACK},
    "CascadedFuzzyCRegressor": {"n_hidden": 12, "n_compressions": 1, "gate": "centers", "n_init": 2},
    "CoarseToFineELMRegressor": {"kernel": "wavelet"},
    "ELMClassifier": {"n_hidden": 12},
    "ELMRegressor": {"n_hidden": 12, "direct_links": True, "forgetting": 0.999},
    "FuzzyCRegressor": {"degree": 2, "n_init": 2},
    "KernelELMClassifier": {},
    "KernelELMRegressor": {},
    "RandomScaleELMRegressor": {},
    "StackedAutoencoder": _STACK,
    "VariableWeightedELMRegressor": {"n_hidden": 12, "activation": "rbf"},
}


def small(name, **parameters):
    """An estimator that fits in a moment."""
    return getattr(elmfast, name)(**{"random_state": 0, **SMALL[name], **parameters})


def plant_rows(n_rows, seed):
    """Raw units, with a heavy-tailed input."""
    rng = np.random.default_rng(seed)
    heat, feed, dust = rng.standard_normal((3, n_rows))
    X = pd.DataFrame({"temperature": 350 + 8 * heat, "feed": 42 + 3 * feed, "dust": np.exp(2 * dust)})
    return X, 90 + 2 * np.tanh(heat) - feed + dust + 0.1 * rng.standard_normal(n_rows)


def target_for(model, y):
    return np.array(["low", "normal", "high"])[np.digitize(y, [89, 91])] if is_classifier(model) else y


def fit_small(name):
    model, (X, y) = small(name), plant_rows(63, seed=0)
    y[7] = 9.0
    y = target_for(model, y)
    model.fit(X[:60], y[:60])
    return model.partial_fit(X[60:], y[60:]) if hasattr(model, "partial_fit") else model


def answers(model, X):
    uncalibrated = getattr(model, "calibration_", True) is None
    methods = [name for name in METHODS if hasattr(model, name) and not (uncalibrated and name == "predict_interval")]
    return {method: np.asarray(getattr(model, method)(X)) for method in methods}


if __name__ == "__main__":
    X, _ = plant_rows(3, seed=1)
    expected = {"X": X.to_dict("list")}
    for name in SMALL:
        model = fit_small(name)
        elmfast.save(model, FOLDER / f"{name}.npz")
        expected[name] = {method: values.tolist() for method, values in answers(model, X).items()}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    (FOLDER / "expected.json").write_text(f"{{\n{lines}\n}}\n")
