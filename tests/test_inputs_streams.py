"""`partial_fit` after a fit, from a single row, through a long stall, and after an error."""

from copy import deepcopy

import numpy as np
import pytest
from catalogue import (
    CLASSIFIERS,
    ELM_REGRESSORS,
    STREAMING,
    X_TEST,
    X,
    assert_same,
    draw,
    each,
    error,
    fit,
    make,
    outputs,
    target,
    y,
)
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

X_MORE, Y_MORE = draw(500, seed=2)


def update(model, rows, values):
    name = type(model).__name__
    return model.partial_fit(rows, target(name, values), **{"classes": [0, 1]} if name in CLASSIFIERS else {})


@each(STREAMING)
def test_fit_then_partial_fit_is_the_model_of_both_on_the_first_ones_features(name):
    model = fit(name, alpha=0.05)
    H, H_test = model.hidden_layer(np.vstack([X, X_MORE])), model.hidden_layer(X_TEST)
    update(update(model, X_MORE[:1], Y_MORE[:1]), X_MORE[1:], Y_MORE[1:])
    values = np.append(y, Y_MORE)
    expected = Ridge(0.05).fit(H, np.where(values > 1, 1, -1) if name in CLASSIFIERS else values).predict(H_test)
    assert_array_equal(model.hidden_layer(X_TEST), H_test)
    assert_same(outputs(model), expected)


@each(STREAMING)
def test_a_first_batch_of_one_row_ends_as_good_as_a_batch_fit(name):
    model = make(name)
    for row in range(len(X_MORE)):
        update(model, X_MORE[row : row + 1], Y_MORE[row : row + 1])
        assert np.isfinite(outputs(model, X_TEST[:1])).all()
    assert error(model) < 1.15 * error(fit(name, X_MORE, Y_MORE))


@pytest.mark.parametrize("stalls_first", [False, True], ids=["after a fit", "from the start"])
@each(STREAMING)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_forgetting_survives_50000_identical_rows(name, stalls_first):
    model = make(name, forgetting=0.99) if stalls_first else fit(name, forgetting=0.99)
    for n_rows in [1] * 300 + [700] * 71:
        update(model, np.repeat(X[:1], n_rows, axis=0), np.repeat(y[:1], n_rows))
    assert np.isfinite(outputs(model)).all()
    for start in range(0, len(X_MORE), 5):
        update(model, X_MORE[start : start + 5], Y_MORE[start : start + 5])
    assert error(model) < 1.6 * error(fit(name, X_MORE[-100:], Y_MORE[-100:]))


@each(STREAMING)
def test_a_failed_partial_fit_loses_nothing(name):
    model = update(fit(name), X_MORE[:3], Y_MORE[:3])
    untouched = deepcopy(model)
    late_fault = np.vstack([X_MORE[:-1], [0, np.inf, 0, 0]])
    for rows, values in ((late_fault, Y_MORE), (late_fault[-1:], Y_MORE[:1]), (X_MORE[:, :3], Y_MORE), (X_MORE, y)):
        with pytest.raises(ValueError, match="X"):
            update(model, rows, values)
    assert_array_equal(outputs(model), outputs(untouched))
    assert_array_equal(outputs(update(model, X_MORE, Y_MORE)), outputs(update(untouched, X_MORE, Y_MORE)))


@each(ELM_REGRESSORS)
def test_a_mistyped_lab_value_in_a_stream_does_no_damage(name):
    model = fit(name, loss="correntropy")
    before = error(model)
    assert error(update(model, X_MORE[:1], np.array([99999.0]))) < 1.05 * before
