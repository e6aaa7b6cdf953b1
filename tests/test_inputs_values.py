"""Awkward values in well-formed tables: units, stuck sensors, repeats, wrong lab values, degenerate sizes."""

import catalogue
import numpy as np
import pytest
from catalogue import (
    CLASSIFIERS,
    DRAWS_PER_ROW,
    ELM_REGRESSORS,
    ESTIMATORS,
    FUZZY,
    KERNEL_REGRESSORS,
    NOISE,
    PREDICTORS,
    REGRESSORS,
    X_TEST,
    Y_TEST,
    X,
    assert_same,
    draw,
    each,
    error,
    fit,
    fitted,
    make,
    outputs,
    y,
)
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

WITH_INTERVALS = [*KERNEL_REGRESSORS, *ELM_REGRESSORS, "AutoencoderELMRegressor"]
ROBUST_BY_DEFAULT = [*KERNEL_REGRESSORS, *ELM_REGRESSORS]


def with_column(rows, value):
    return np.insert(rows, 1, value, axis=1)


@each(PREDICTORS)
def test_the_standard_rows_are_learned(name):
    """The other tests compare with this model, which must not be a trivial one."""
    assert error(fitted(name)) < 0.4 * Y_TEST.std()


@pytest.mark.parametrize(("shift", "factor"), [(1000, 1), (0, 1e6)])
@each([*REGRESSORS, "StackedAutoencoder"])
def test_the_targets_units_do_not_matter(name, shift, factor):
    moved = outputs(fit(name, X, y * factor + shift))
    assert_same((moved - shift) / factor if name in REGRESSORS else moved, outputs(fitted(name)))


@pytest.mark.parametrize(("shift", "factor"), [(1e7, 1), (0, [1, 1e-6, 3e4, 1])], ids=["offset", "other units"])
@each(ESTIMATORS)
def test_the_inputs_units_do_not_matter(name, shift, factor):
    assert_same(outputs(fit(name, X * factor + shift), X_TEST * factor + shift), outputs(fitted(name)))


@each(ESTIMATORS)
def test_a_stuck_sensor_has_no_effect_even_when_it_moves_later(name):
    model = fit(name, with_column(X, 0.1))
    assert_same(outputs(model, with_column(X_TEST, -5e3)), outputs(model, with_column(X_TEST, 0.1)), 1e-12)
    assert_same(outputs(model, with_column(X_TEST, 0.1)), outputs(fitted(name)))


@each(ESTIMATORS)
def test_every_sensor_stuck(name):
    assert np.ptp(outputs(fit(name, np.full_like(X, 0.1))), axis=0).max() < 1e-9


@each(PREDICTORS)
def test_a_duplicated_column_and_a_full_one_hot_block(name):
    def widen(rows):
        return np.column_stack([rows, rows[:, 0], np.eye(3)[np.digitize(rows[:, 3], [-0.5, 0.5])]])

    assert error(fit(name, widen(X)), widen(X_TEST)) < 0.45 * Y_TEST.std()


@each([*ELM_REGRESSORS, "AutoencoderELMRegressor"])
def test_tanh_nodes_fit_an_even_function(name):
    x = np.linspace(-1, 1, 101)[:, None]
    head = {"head_activation": "tanh"} if name == "AutoencoderELMRegressor" else {}
    assert fit(name, x, x[:, 0] ** 2, activation="tanh", **head).score(x, x[:, 0] ** 2) > 0.99


@pytest.mark.parametrize("repeats", [1, 2], ids=["distinct rows", "duplicate rows"])
@each([*ELM_REGRESSORS, "ELMClassifier"])
def test_no_ridge_and_more_nodes_than_rows_gives_the_minimum_norm_solution(name, repeats):
    rows, values = np.tile(X[:20], (repeats, 1)), y[: 20 * repeats]
    model = fit(name, rows, values, alpha=0, n_hidden=60, fit_intercept=False)
    beta = np.linalg.pinv(model.hidden_layer(rows), 1e-13) @ (np.sign(values - 1) if name in CLASSIFIERS else values)
    assert_same(outputs(model), model.hidden_layer(X_TEST) @ beta, 1e-5)


@each([*KERNEL_REGRESSORS, "KernelELMClassifier"])
def test_no_ridge_passes_through_the_mean_of_duplicate_rows(name):
    loss = {} if name in CLASSIFIERS else {"loss": "squared"}
    scale = {"gamma_max": 2.0} if name == "RandomScaleELMRegressor" else {"gamma": 1.0}
    model = fit(name, np.tile(X[:20], (2, 1)), y[:40], alpha=0, **scale, **loss)
    values = np.sign(y[:40] - 1) if name in CLASSIFIERS else y[:40]
    assert_same(outputs(model, X[:20]), values.reshape(2, 20).mean(axis=0))


@each(PREDICTORS)
def test_no_ridge_on_duplicate_rows_and_columns_is_no_error(name):
    model = fit(name, np.tile(X[:12], (2, 2)), y[:24], alpha=0)
    assert np.isfinite(outputs(model, np.tile(X_TEST, 2))).all()


@pytest.mark.parametrize(("n_rows", "value"), [(40, 0.1), (40, 0.0), (1, 7.0)], ids=["constant", "all zero", "one row"])
@each(REGRESSORS)
def test_a_target_that_never_varies_is_predicted(name, n_rows, value):
    assert_allclose(outputs(fit(name, X[:n_rows], np.full(n_rows, value))), value, atol=1e-9)


@pytest.mark.parametrize("n_rows", [1, 40])
def test_the_autoencoder_takes_a_target_that_never_varies(n_rows):
    assert np.isfinite(outputs(fit("StackedAutoencoder", X[:n_rows], np.full(n_rows, 0.1)))).all()


@pytest.mark.parametrize("n_rows", [1, 40])
@each(CLASSIFIERS)
def test_a_single_class_is_predicted(name, n_rows):
    assert (make(name).fit(X[:n_rows], ["good"] * n_rows).predict(X_TEST) == "good").all()


@each(ESTIMATORS)
def test_two_rows(name):
    model = fit(name, X[:2], np.array([0.0, 2.0]))
    assert np.isfinite(outputs(model)).all()
    if name in REGRESSORS:
        low, high = model.predict(X[:2])
        assert -0.1 <= low <= high + 1e-9 <= 2.1


@each(ESTIMATORS)
def test_34_spectra_of_1047_channels(name):
    rng = np.random.default_rng(0)
    amounts = rng.uniform(0, 2, (134, 3))
    peaks = np.exp(-(((np.arange(1047) - np.array([[200], [500], [800]])) / 120) ** 2))
    spectra = amounts @ peaks + rng.normal(0, 0.01, (134, 1047))
    model = fit(name, spectra[:34], amounts[:34, 0])
    assert np.isfinite(outputs(model, spectra)).all()
    if name in PREDICTORS:
        assert error(model, spectra[34:], amounts[34:, 0]) < 0.7 * amounts[:, 0].std()


@each(REGRESSORS)
def test_one_outlier_among_exact_values(name):
    model = fit(name, X, np.where(np.arange(len(X)) == 17, 50.0, 2.0), loss="correntropy")
    assert model.robust_weights_[17] < 0.01
    assert np.delete(model.robust_weights_, 17).min() > 0.5
    assert_allclose(outputs(model), 2, atol=0.01)


@each(REGRESSORS)
def test_the_robust_deviation_survives_a_target_that_is_mostly_zero(name):
    values, expected = (np.maximum(rows[:, 0] - 0.3, 0) for rows in (X, X_TEST))
    values[17] = 50
    model = fit(name, X, values, loss="correntropy")
    assert model.robust_weights_[17] < 0.01
    assert error(model, X_TEST, expected) < 0.6 * expected.std()


def assert_as_good_as_the_standard_fit(name, model, margin):
    assert error(model) < margin * error(fitted(name))
    if name in WITH_INTERVALS:
        lower, upper = model.predict_interval(X_TEST)
        assert 0.78 < np.mean((lower <= Y_TEST) & (upper >= Y_TEST)) < 0.99


def margin_for(name):
    """Another order of rows is another draw, for the models that draw per row."""
    return 1.35 if name in DRAWS_PER_ROW else 1.15


@each(PREDICTORS)
def test_every_row_entered_twice(name):
    assert_as_good_as_the_standard_fit(name, fit(name, np.tile(X, (2, 1)), np.tile(y, 2)), margin_for(name))


@each(REGRESSORS)
def test_a_lab_value_carried_forward_while_the_sensors_flicker(name):
    flicker = np.random.default_rng(0).normal(0, 0.02, (4 * len(X), 4))
    model = fit(name, np.repeat(X, 4, axis=0) + flicker, np.repeat(y, 4))
    assert_as_good_as_the_standard_fit(name, model, margin_for(name))


@pytest.mark.parametrize("key", [X[:, 0], y], ids=["by x", "by y"])
@each(PREDICTORS)
def test_sorted_rows(name, key):
    order = np.argsort(key)
    assert_as_good_as_the_standard_fit(name, fit(name, X[order], y[order]), margin_for(name))


@pytest.mark.parametrize("typed", [99999, -200])
@each(REGRESSORS)
def test_a_mistyped_lab_value_is_as_if_absent(name, typed):
    loss = {} if name in ROBUST_BY_DEFAULT else {"loss": "correntropy"}
    model = fit(name, np.vstack([X, X_TEST[:1]]), np.append(y, typed), **loss)
    without = fit(name, **loss) if loss else fitted(name)
    assert model.robust_weights_[-1] < 1e-6
    assert error(model) < margin_for(name) * error(without)
    if name not in DRAWS_PER_ROW:
        assert error(model, X_TEST, outputs(without)) < 0.5 * NOISE


@each(ESTIMATORS)
def test_a_row_far_outside_the_training_range(name):
    directions = np.vstack([np.eye(4), -np.eye(4), np.ones(4), [1, -1, 0, 0]])
    steepest = np.linalg.norm(LinearRegression().fit(X, y).coef_)
    for distance in (10, 1e4, 1e100):
        far = outputs(fitted(name), distance * directions)
        assert np.isfinite(far).all()
        if name in REGRESSORS:
            assert (np.abs(far - y.mean()) < 1.5 * steepest * distance * np.linalg.norm(directions, axis=1)).all()


@each(ESTIMATORS)
def test_whole_weights_equal_repeated_and_removed_rows(name):
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    ignored = (counts == 0) * 1e3
    weighted = fit(name, X + ignored[:, None], y - ignored, counts)
    repeated = fit(name, np.repeat(X, counts, axis=0), np.repeat(y, counts))
    if name not in DRAWS_PER_ROW:
        assert_same(outputs(weighted), outputs(repeated))
    elif name in REGRESSORS:
        assert error(weighted) < margin_for(name) * error(repeated)
    unspoilt = fit(name, X, y, counts)
    assert_same(outputs(weighted), outputs(unspoilt))


@each(PREDICTORS)
def test_weights_spanning_a_million(name):
    light_X, light_y = draw(30, seed=2)
    weights = np.append(np.ones(len(X)), np.full(30, 1e-6))
    model = fit(name, np.vstack([X, light_X]), np.append(y, 2 - light_y), weights)
    assert error(model) < margin_for(name) * error(fitted(name))


def assert_memberships(model, rows, values):
    for memberships in (model.memberships_, model.memberships(rows), model.memberships(rows, values)):
        assert (memberships >= 0).all()
        assert_allclose(memberships.sum(axis=1), 1)
    assert np.isfinite(model.predict(rows)).all()


@each(FUZZY)
def test_fuzziness_next_to_one(name):
    assert_memberships(fit(name, fuzziness=1.0001), X, y)


@each(FUZZY)
def test_a_row_exactly_on_one_model(name):
    assert_memberships(fitted(name), X, fitted(name).predict_models(X)[:, 0])


@pytest.mark.parametrize("fuzziness", [1.0001, 2])
@each(FUZZY)
def test_models_that_lose_all_their_rows(name, fuzziness):
    rows = np.repeat(X[:3], 5, axis=0)
    values = catalogue.truth(rows)
    assert_memberships(fit(name, rows, values, n_models=6, fuzziness=fuzziness), rows, values)
