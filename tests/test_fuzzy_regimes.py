"""The fuzzy models' defaults: how many regimes they find, which rows they keep, and what they say of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.linear_model import RidgeCV

from elmfast import CascadedFuzzyCRegressor, FuzzyCRegressor
from elmfast.datasets import make_regimes, make_two_parabolas

BOTH = pytest.mark.parametrize("make", [FuzzyCRegressor, CascadedFuzzyCRegressor])
rng = np.random.default_rng


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def crossing_lines(shares, n_rows=500, n_inputs=3, seed=0):
    """The inputs say nothing of a row's line."""
    r = rng(seed)
    X, labels = r.normal(size=(n_rows, n_inputs)), r.choice(len(shares), n_rows, p=shares)
    return X, (X @ r.normal(0, 3, (n_inputs, len(shares))))[np.arange(n_rows), labels] + r.normal(0, 0.2, n_rows)


def hot_and_cold(n_rows=600):
    r = rng(0)
    X = pd.DataFrame({"heat": r.uniform(20, 40, n_rows), "feed": r.uniform(0, 10, n_rows)})
    y = np.where(X.heat > 32, 60 - 1.5 * X.heat + 0.2 * X.feed, 5 + 0.5 * X.heat + X.feed)
    return X, y + r.normal(0, 0.05, n_rows)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_regimes_are_counted(count):
    for seed in range(2):
        for X, y in make_regimes(500, 4, count, random_state=seed), crossing_lines([1 / count] * count, seed=seed):
            model = FuzzyCRegressor(random_state=seed).fit(X, y)
            assert (model.n_models_, len(model.summary().rejected_rows)) == (count, 0)


@pytest.mark.parametrize("n_rows", [50, 400])
@pytest.mark.parametrize(
    "noise",
    [
        lambda r, x: r.uniform(-1, 1, len(x)),
        lambda r, x: r.lognormal(0, 1.2, len(x)),
        lambda r, x: r.normal(0, np.exp(x)),
        lambda r, x: r.poisson(1, len(x)) - x,
    ],
)
def test_no_kind_of_noise_is_a_regime(noise, n_rows):
    X = (r := rng(0)).normal(size=(n_rows, 2))
    assert FuzzyCRegressor(random_state=0).fit(X, X[:, 0] + noise(r, X[:, 0])).n_models_ == 1


def test_a_smaller_line_keeps_its_rows_among_bad_lab_values():
    X, y = crossing_lines([0.8, 0.2])
    y[:25] += rng(1).uniform(30, 80, 25)
    model = FuzzyCRegressor(random_state=0).fit(X, y)
    assert model.n_models_ == 2
    assert_array_equal(model.summary().rejected_rows, np.arange(25))


@pytest.mark.parametrize("n_models", ["auto", 2])
@pytest.mark.parametrize("bad", [np.full(60, -200.0), rng(1).uniform(5, 15, 80)], ids=["a code", "scattered"])
def test_many_bad_lab_values_are_no_regime(bad, n_models):
    X = rng(0).normal(size=(400, 3))
    y = X[:, 0] + rng(2).normal(0, 0.2, 400)
    y[(spoilt := rng(3).permutation(400)[: len(bad)])] = bad
    model = FuzzyCRegressor(n_models, random_state=0).fit(X, y)
    assert_array_equal(model.summary().rejected_rows, np.sort(spoilt))
    assert rmse(model.predict(X), X[:, 0]) < 0.1


def test_a_rare_event_that_the_inputs_tell_is_a_regime():
    X = rng(0).normal(size=(2000, 4))
    y = np.where(X[:, 0] > 1.8, 10 + X[:, 1], 0.1 * X[:, 2]) + rng(1).normal(0, 0.1, 2000)
    assert FuzzyCRegressor(random_state=0).fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.8


def test_an_upset_in_a_record_is_kept_and_a_burst_is_not():
    X = lfilter([0.3], [1, -0.95], rng(0).normal(size=(1000, 3)), axis=0)
    y = X[:, 0] + rng(1).normal(0, 0.1, 1000) + 4 * np.exp(-(((np.arange(1000) - 300) / 8) ** 2))
    y[700:703] += 50
    summary = FuzzyCRegressor(random_state=0).fit(X, y).summary()
    assert summary.rows == "record"
    assert_array_equal(summary.rejected_rows, [700, 701, 702])


@BOTH
def test_a_wide_table_gets_the_linear_model(make):
    X = rng(0).normal(size=(600, 150))
    y = X @ rng(1).normal(size=150) + rng(2).normal(0, 4, 600)
    ours, ridge = (model.fit(X[:200], y[:200]) for model in (make(random_state=0), RidgeCV(np.logspace(-3, 3, 13))))
    assert ours.n_models_ == 1
    assert rmse(ours.predict(X[200:]), y[200:]) < 1.05 * rmse(ridge.predict(X[200:]), y[200:])
    assert_allclose(
        X @ ours.summary().regimes[0].coefficients[0] + ours.summary().regimes[0].intercept, ours.predict(X)
    )


@BOTH
def test_intervals_are_of_the_prediction_also_between_two_curves(make):
    X, y = make_two_parabolas(2400, random_state=0)
    model = make(random_state=0, **{"degree": 2} if make is FuzzyCRegressor else {}).fit(X[:400], y[:400])
    lower, upper = model.predict_interval(X[400:])
    assert model.n_models_ == 2
    assert 0.86 < np.mean((lower <= y[400:]) & (y[400:] <= upper)) < 0.96
    assert_allclose(model.summary().held_out_rmse, rmse(model.predict(X[400:]), y[400:]), rtol=0.1)
    assert all("do not tell" in regime.where for regime in model.summary().regimes)
    assert_array_equal(model.in_domain([[16], [60]]), [True, False])


def test_groups_are_held_out_whole():
    groups = np.tile(np.arange(30), 8)
    X, y = rng(0).normal(size=(30, 20))[groups] + rng(1).normal(0, 0.01, (240, 20)), rng(2).normal(size=30)[groups]
    y = y + rng(3).normal(0, 0.01, 240)
    summary = FuzzyCRegressor(random_state=0).fit(X, y, groups=groups).summary()
    assert summary.rows == "groups"
    assert summary.held_out_rmse > 0.8 * y.std()


@BOTH
def test_the_summary_gives_each_regime_in_the_users_terms(make):
    X, y = hot_and_cold()
    model = make(random_state=0).fit(X, y)
    hot, cold = sorted(model.summary().regimes, key=lambda regime: regime.share)
    assert (hot.where, cold.where) == ("where heat > 32", "where heat ≤ 32")
    assert_allclose(hot.share, np.mean(X.heat > 32), atol=0.01)
    assert_allclose([*hot.intercept, *hot.coefficients[0]], [60, -1.5, 0.2], rtol=0.02)
    assert hot.terms == ("heat", "feed")
    assert hot.equation in str(model.summary())
    assert hot.equation in model.summary()._repr_html_()
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_the_summary_names_categories_products_and_sloping_borders():
    X, y = hot_and_cold()
    X["grade"] = rng(1).choice(list("ABC"), len(X))
    regimes = FuzzyCRegressor(degree=2, random_state=0).fit(X, y + 30 * (X.heat > 32)).summary().regimes
    assert {"grade=B", "heat·feed"} < set(regimes[0].terms)
    y = np.where(X.heat - 1.5 * X.feed > 22, 50 + X.feed, -X.heat)
    low, high = (
        FuzzyCRegressor(random_state=0).fit(X[["heat", "feed"]], y + rng(2).normal(0, 0.1, 600)).summary().regimes
    )
    assert high.where.startswith("where heat - 1.")
    assert low.where == high.where.replace(">", "≤")


def test_a_curve_is_described_by_its_nearest_line_and_how_far_that_is():
    X = rng(0).uniform(-1, 1, (400, 1))
    y = 2 * X[:, 0] + X[:, 0] ** 2 + rng(1).normal(0, 0.02, 400)
    (regime,) = CascadedFuzzyCRegressor(random_state=0).fit(X, y).summary().regimes
    assert_allclose(regime.coefficients, np.polyfit(X[:, 0], y, 1)[0], atol=0.01)
    assert regime.equation.startswith("y ≈")
    assert regime.equation.endswith("(a curve, ±0.31 from this line)")


@BOTH
def test_given_parameters_hold_nothing_out_unless_asked(make):
    X, y = make_regimes(200, 2, random_state=0)
    given = {"alpha": 0.1, "random_state": 0} | ({} if make is FuzzyCRegressor else {"input_scale": 1.0})
    plain, calibrated = (make(3, calibrate=calibrate, **given).fit(X, y) for calibrate in ("auto", True))
    assert plain.summary().held_out_rmse is None
    assert len(plain.summary().regimes) == 3
    assert calibrated.summary().held_out_rmse < calibrated.summary().linear_rmse
    assert_allclose(plain.predict(X), calibrated.predict(X))
