"""`summary()` and `feature_importances_`."""

import numpy as np
import pandas as pd
import pytest
from catalogue import CLASSIFIERS, ESTIMATORS, PREDICTORS, X_TEST, Y_TEST, X, each, error, fitted, make_quick, y
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import elmfast


@each(PREDICTORS)
def test_the_held_out_error_foretells_the_real_one(name):
    model = fitted(name)
    summary = model.summary()
    assert (summary.rows, len(summary.rejected_rows), len(summary.unused_rows)) == ("independent", 0, 0)
    if name in CLASSIFIERS:
        real = log_loss(Y_TEST > 1, model.predict_proba(X_TEST))
        assert summary.held_out_log_loss == pytest.approx(real, rel=0.4)
        assert summary.mean_log_loss == pytest.approx(np.log(2), abs=0.02)
    else:
        assert summary.held_out_rmse == pytest.approx(error(model), rel=0.4)


def test_the_simple_models_errors_equal_scikit_learns_leave_one_out():
    summary = fitted("KernelELMRegressor").summary()
    oracle = RidgeCV(np.logspace(-6, 3, 28)).fit(scale(X), y)
    assert summary.linear_rmse == pytest.approx(np.sqrt(-oracle.best_score_), rel=1e-3)
    assert summary.mean_rmse == pytest.approx(y.std() * len(y) / (len(y) - 1))


def test_positions_are_the_users_also_after_repeats_are_merged():
    rows = np.r_[np.zeros(30, int), np.arange(len(X))]
    summary = elmfast.KernelELMRegressor().fit(X[rows], np.where(np.arange(len(rows)) == 70, 9999, y[rows])).summary()
    assert summary.rejected_rows.tolist() == [70]
    assert "Rejected rows" in str(summary) and "at 70" in repr(summary) and "<table>" in summary._repr_html_()


def test_a_fit_with_given_parameters_says_how_to_measure_it():
    model = make_quick("ELMRegressor").fit(X, y)
    assert model.summary().held_out_rmse is None and "calibrate=True" in str(model.summary())
    assert model.set_params(calibrate=True).fit(X, y).summary().held_out_rmse > 0


@each(ESTIMATORS)
def test_importances_rank_the_inputs_and_survive_saving_with_the_summary(name, tmp_path):
    model = fitted(name)
    importances = model.feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[0] > importances[2] and importances[1] > importances[3]
    elmfast.save(model, tmp_path / "model.npz")
    loaded = elmfast.load(tmp_path / "model.npz")
    assert_allclose(loaded.feature_importances_, importances)
    assert name not in PREDICTORS or str(loaded.summary()) == str(model.summary())


def test_importances_are_shares_of_variance_in_the_users_columns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"grade": rng.choice(list("abcd"), 500), "flow": rng.normal(size=500), "idle": rng.random(500)}
    )
    target = 2 * frame.flow + 2.0 * frame.grade.isin(["a", "c"])
    model = elmfast.ELMRegressor(random_state=0).fit(frame, target + 0.1 * rng.normal(size=500))
    assert_allclose(model.feature_importances_, [0.2, 0.8, 0], atol=0.04)
    labels = elmfast.plot.importances(model, top=2).get_yticklabels()
    assert [label.get_text() for label in labels] == ["grade", "flow"]
