"""The default fits against a grid search, and how they hold up as outliers grow common."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.harness import best_time
from elmfast import KernelELMRegressor
from elmfast.datasets import add_outliers

CURVE_TABLES = ("auto_mpg", "boston", "concrete", "stock", "wine_red", "abalone", "bank8fm", "kin8nm")


def split(X, y, most_rows):
    return train_test_split(X, y, train_size=min(most_rows, int(0.8 * len(X))), random_state=0)


def grid_search(n_inputs):
    """Five ridges by five scales, in five folds, on scaled inputs and target."""
    grid = {"alpha": [1e-4, 1e-3, 1e-2, 0.1, 1], "gamma": np.array([0.03, 0.1, 0.3, 1, 3]) / n_inputs}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error")
    return TransformedTargetRegressor(make_pipeline(StandardScaler(), search), transformer=StandardScaler())


@pytest.mark.parametrize("name", ["machine_cpu", "boston", "abalone", "cpu_act"])
def test_default_fit(race, record, table, name):
    X, X_test, y, y_test = split(*table(name), 2000)
    plain, robust = (30, 10) if len(X) > 500 else (10, 4)
    results = race(
        lambda: KernelELMRegressor().fit(X, y),
        {"grid-searched KernelRidge": (lambda: grid_search(X.shape[1]).fit(X, y), plain)},
    )
    ours, theirs = (root_mean_squared_error(y_test, model.predict(X_test)) for model in results.values())
    record("error over the grid search's", ours / theirs)
    dirty, _ = add_outliers(y, 0.2, upward=0.75, random_state=0)
    for label, target in (("clean rows", y), ("20% outliers", dirty)):
        seconds, _ = best_time(lambda target=target: KernelELMRegressor(loss="correntropy").fit(X, target))
        record(f"correntropy, {label}", race.seconds["grid-searched KernelRidge"] / seconds, at_least=robust, unit="×")


@pytest.mark.parametrize("share", [0.05, 0.1, 0.2, 0.3, 0.4])
def test_outlier_curve(record, table, share):
    """Errors are geometric means over the tables, as ratios to the fit on clean targets."""
    ratios, scores, caught, wronged = [], [], [], []
    for name in CURVE_TABLES:
        X, X_test, y, y_test = split(*table(name), 1000)
        dirty, bad = add_outliers(y, share, upward=0.75, random_state=0)
        fits = [
            KernelELMRegressor(loss=loss).fit(X, t) for loss, t in (("auto", y), ("auto", dirty), ("squared", dirty))
        ]
        errors = [root_mean_squared_error(y_test, model.predict(X_test)) for model in fits]
        ratios.append(np.divide(errors[1:], errors[0]))
        weights = fits[1].robust_weights_
        scores.append(roc_auc_score(bad, -weights))
        caught.append(np.mean(weights[bad] < 0.5))
        wronged.append(np.mean(weights[~bad] < 0.5))
    default, squared = np.exp(np.log(ratios).mean(axis=0))
    record("default loss", default)
    record("squared loss", squared)
    record("AUC of robust_weights_", np.mean(scores))
    record("outliers with weight under 0.5", 100 * np.mean(caught), unit="%")
    record("good rows with weight under 0.5", 100 * np.mean(wronged), unit="%")
    assert default < squared
