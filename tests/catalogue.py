"""Every estimator behind one interface, for the tests that apply to all of them."""

from functools import cache

import numpy as np
import pytest
from sklearn.base import is_classifier

import elmfast

KERNEL_REGRESSORS = ["KernelELMRegressor", "RandomScaleELMRegressor", "CoarseToFineELMRegressor"]
ELM_REGRESSORS = ["ELMRegressor", "VariableWeightedELMRegressor"]
FUZZY = ["FuzzyCRegressor", "CascadedFuzzyCRegressor"]
REGRESSORS = [*KERNEL_REGRESSORS, *ELM_REGRESSORS, "AutoencoderELMRegressor", *FUZZY]
CLASSIFIERS = ["KernelELMClassifier", "ELMClassifier"]
PREDICTORS = [*REGRESSORS, *CLASSIFIERS]
ESTIMATORS = [*PREDICTORS, "StackedAutoencoder"]
STREAMING = [*ELM_REGRESSORS, "ELMClassifier"]
# Scales, minibatches or starts are drawn row by row, so weights equal repeated rows only up to those draws.
DRAWS_PER_ROW = ["RandomScaleELMRegressor", "AutoencoderELMRegressor", "StackedAutoencoder", *FUZZY]

NOISE = 0.1


def each(names):
    return pytest.mark.parametrize("name", names)


def make(name, **parameters):
    """Default settings and one seed."""
    return getattr(elmfast, name)(**{"random_state": 0} | parameters)


def make_quick(name, **parameters):
    """Small, with nothing left to tune."""
    given = {"alpha": 0.1, "gamma": 0.2, "gamma_max": 0.4, "n_hidden": 23, "input_scale": 1.0, "n_components": 5}
    given |= {"hidden_layer_sizes": (7, 5), "pretrain_epochs": 2, "finetune_epochs": 3, "n_members": 1}
    accepted = make(name).get_params()
    return make(name, **{key: value for key, value in given.items() if key in accepted} | parameters)


def truth(X):
    return 1 + 0.8 * X[:, 0] - 0.5 * X[:, 1] + 0.4 * np.sin(2 * X[:, 2])


def draw(n_rows, seed=0):
    """Four inputs, one of them idle. The values lie on a binary grid, so shifts and float32 lose nothing."""
    rng = np.random.default_rng(seed)
    X = np.round(1024 * rng.standard_normal((n_rows, 4))) / 1024
    y = np.round(1024 * (truth(X) + rng.normal(0, NOISE, n_rows))) / 1024
    X.flags.writeable = y.flags.writeable = False
    return X, y


X, y = draw(120)
X_TEST, Y_TEST = draw(400, seed=1)


def target(name, values=y):
    """What this estimator learns: a classifier learns which side of 1 a value is on."""
    return (values > 1).astype(int) if name in CLASSIFIERS else values


def fit(name, X=X, y=y, sample_weight=None, **parameters):
    return make(name, **parameters).fit(X, target(name, y), sample_weight=sample_weight)


@cache
def fitted(name):
    """The default model of the standard rows. Shared: do not change it."""
    return fit(name)


def outputs(model, X=X_TEST):
    if is_classifier(model):
        return model.decision_function(X)
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def error(model, X=X_TEST, y=Y_TEST):
    """RMSE. A classifier's is the share of rows on the wrong side, plus the noise to put it on a like footing."""
    if is_classifier(model):
        return NOISE + np.mean(model.predict(X) != (y > 1))
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def assert_same(actual, expected, tolerance=1e-6):
    """Equal within rounding, which tuning and training amplify: the tolerance is in deviations of the expected."""
    assert np.shape(actual) == np.shape(expected)
    gap = np.abs(actual - expected).max() / (np.std(expected) or 1)
    assert gap <= tolerance, f"they differ by {gap:.1e} deviations"
