"""A stream learns what lasts, undoes what ends, and is not steered by a wild cell."""

import copy
import threading
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from elmfast import ELMClassifier, ELMRegressor, load, save

FIRST, N_ROWS = 500, 2500
NEW = np.random.default_rng(9).uniform(-1.5, 1.5, (400, 4))


def truth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] + X[:, 1] * X[:, 2] / 2


def plant(wanders=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 4))
    X = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], X, axis=0) if wanders else X
    return X, truth(X) + 0.1 * rng.normal(size=N_ROWS), rng


def elm(kind=ELMRegressor, **parameters):
    settings = {"input_scale": 1.0, "variable_weights": [2, 0.6, 0.6, 0.1], "random_state": 0}
    return kind(100, **settings | parameters)


@cache
def _fitted(wanders, **parameters):
    X, y, _ = plant(wanders)
    return elm(**parameters).fit(X[:FIRST], y[:FIRST])


def feed(model, X, y, size, start=FIRST):
    for row in range(start, len(X), size):
        model.partial_fit(X[row : row + size], y[row : row + size])
    return model


def follow(X, y, size=50, wanders=False, **parameters):
    return feed(copy.copy(_fitted(wanders, **parameters)), X, y, size)


def error(model, change=0, X=NEW):
    return np.sqrt(np.mean((model.predict(X) - truth(X) - change) ** 2))


@pytest.mark.parametrize(
    ("length", "value", "size", "wanders", "settings"),
    [
        (40, 99999, 1, False, {}),
        (200, 99999, 3, True, {}),
        (1400, -200, 50, False, {}),
        (300, 12, 700, False, {}),
        (300, 999, 50, True, {"forgetting": 0.998}),
        (300, 999, 50, False, {"forgetting": "auto", "loss": "correntropy"}),
    ],
)
def test_a_burst_is_undone(length, value, size, wanders, settings):
    X, y, rng = plant(wanders)
    y[950 : 950 + length] = value + rng.normal(size=length)
    assert error(follow(X, y, size, wanders, **settings)) < 0.1


@pytest.mark.parametrize(("stop", "shift"), [(740, 0), (2200, 0), (N_ROWS, 50)])
def test_a_young_stream_tells_a_burst_from_a_change_across_its_refits(stop, shift):
    X, y, _ = plant()
    y[700:stop] += shift or 99999
    assert error(feed(elm(forgetting=0.995).partial_fit(X[:1], y[:1]), X, y, 70, 1), shift) < 0.2


def test_a_burst_is_undone_within_a_few_rows_of_its_end():
    X, y, _ = plant()
    y[600:800] = 50
    model = follow(X[:800], y[:800], 1)
    assert error(model) > 5
    assert error(feed(model, X[:840], y[:840], 1, 800)) < 0.1
    assert "undone when they ended: 1" in str(model.summary())


def test_a_burst_after_a_lasting_shift_is_undone_alone(tmp_path):
    X, y, _ = plant()
    y[600:] += 30
    y[2000:2200] = 9999
    save(follow(X[:2200], y[:2200], forgetting=0.99), tmp_path / "model.npz")
    assert error(feed(load(tmp_path / "model.npz"), X, y, 50, 2200), 30) < 0.15


@pytest.mark.parametrize("wanders", [False, True])
def test_many_scattered_bad_values_are_never_a_change(wanders):
    X, y, rng = plant(wanders)
    y[FIRST:][rng.random(N_ROWS - FIRST) < 0.4] = 99999
    model = follow(X, y, 20, wanders)
    assert error(model) < 0.1
    assert "undone" not in str(model.summary())


REGIONS = {
    "half": lambda X: X[:, 0] > 0,
    "a twentieth": lambda X: X[:, 0] > 1.65,
    "both ends": lambda X: np.abs(X[:, 0]) > 1.2,
    "two corners": lambda X: X[:, 0] * X[:, 1] > 0.3,
}


@pytest.mark.parametrize(("region", "wanders"), [*((name, False) for name in REGIONS), ("half", True)])
def test_a_gross_change_in_one_region_is_learned_but_typing_errors_are_not(region, wanders):
    X, y, rng = plant(wanders)
    y[FIRST:] += 20 * REGIONS[region](X[FIRST:])
    everything = follow(X, y, 2000, wanders, loss="squared")
    y[FIRST:][rng.random(N_ROWS - FIRST) < 0.03] = 99999
    change = 20 * REGIONS[region](X)
    assert error(follow(X, y, 50, wanders), change, X) < 1.15 * error(everything, change, X)


@pytest.mark.parametrize("forgetting", [0.99, "auto"])
def test_a_fall_to_a_constant_is_learned(forgetting):
    X, y, _ = plant()
    y[FIRST:] = -50
    assert_allclose(follow(X, y, 7, forgetting=forgetting).predict(NEW), -50, atol=0.05)


def test_a_rise_from_a_constant_is_learned():
    X, y, _ = plant()
    assert error(feed(elm(forgetting=0.995).fit(X[:FIRST], np.full(FIRST, 5.0)), X, y, 50)) < 0.12


@pytest.mark.parametrize(("length", "value"), [(1, 1e30), (3, 80), (200, -9999)])
@pytest.mark.parametrize("settings", [{}, {"alpha": 1e-3, "direct_links": True}])
def test_wild_cells_neither_steer_nor_blind(length, value, settings):
    X, y, _ = plant()
    X[700 : 700 + length, 1] = value
    model = follow(X, y, 8, **settings)
    assert error(model) < 0.1
    assert not model.in_domain(NEW + np.array([0, 10, 0, 0])).any()
    assert model.in_domain(NEW).mean() > 0.9


@pytest.mark.parametrize("motion", ["switch", "ramp", "noisy switch"])
@pytest.mark.parametrize("settings", [{}, {"activation": "rbf", "input_scale": 0.5, "direct_links": True}])
def test_an_input_that_starts_to_move_is_taken_up(motion, settings, tmp_path):
    X, y, rng = plant()
    moved = np.linspace(-0.25, 1, N_ROWS) if motion == "ramp" else rng.integers(2, size=N_ROWS) * 1.0
    moved[:FIRST] = 0
    X[:, 3], y = 7 + moved + ("noisy" in motion) * 1e-3 * rng.normal(size=N_ROWS), y + 2 * moved
    model = feed(elm(**settings).fit(X[:FIRST], y[:FIRST]), X, y, 50)
    assert error(model, 2 * moved[-300:], X[-300:]) < 0.2
    assert model.in_domain(X[-300:]).mean() > 0.9
    save(model, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict(X), model.predict(X))


def test_a_stuck_input_with_one_bad_cell_still_has_no_effect():
    X, y, _ = plant()
    X[:, 3], X[700, 3] = 7, 1e30
    model = feed(elm().fit(X[:FIRST], y[:FIRST]), X, y, 50)
    assert_array_equal(model.predict(X[:50] + np.array([0, 0, 0, 5])), model.predict(X[:50]))
    assert not model.in_domain(X[:50] + np.array([0, 0, 0, 5])).any()


def test_a_classifier_takes_up_an_input_and_ignores_a_wild_cell():
    X, y, _ = plant()
    X[:FIRST, 3], X[700, 1] = 0, 1e30
    labels = y + 2 * X[:, 3] > 0
    model = feed(elm(ELMClassifier, direct_links=True).fit(X[:FIRST], labels[:FIRST]), X, labels, 50)
    assert model.score(NEW, truth(NEW) + 2 * NEW[:, 3] > 0) > 0.9
    assert not model.in_domain(NEW + np.array([0, 10, 0, 0])).any()
    assert model.summary().held_out_log_loss < model.summary().mean_log_loss


@pytest.mark.parametrize("drift", [0, 0.5, 5])
def test_automatic_forgetting_is_about_as_good_as_the_best_factor(drift):
    X, y, _ = plant()
    y[FIRST:] += np.linspace(0, drift, N_ROWS - FIRST)
    best = min(error(follow(X, y, 100, forgetting=factor), drift) for factor in (1.0, 0.998, 0.992))
    model = follow(X, y, 100, forgetting="auto")
    assert error(model, drift) < 1.25 * best
    assert (model.forgetting_ < 0.999) == (drift > 0)


def test_the_summary_follows_the_stream():
    X, y, rng = plant()
    y[FIRST:] += 0.4 * rng.normal(size=N_ROWS - FIRST)
    y[-3] = 99999
    summary = follow(X, y, 50).summary()
    assert 0.37 < summary.held_out_rmse < 0.5 < summary.linear_rmse < summary.mean_rmse
    assert summary.rejected_rows.tolist() == [47]


def test_several_threads_may_learn_and_predict_at_once():
    X, y, _ = plant()
    model, errors = copy.copy(_fitted(False, alpha=1e-3)), []

    def work(first):
        for row in range(FIRST + first, 1500, 4):
            model.partial_fit(X[row : row + 1], y[row : row + 1])
            errors.append(error(model, X=NEW[:8]))

    threads = [threading.Thread(target=work, args=[first]) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 1000
    assert max(errors) < 0.3
    assert_allclose(model.predict(NEW), follow(X[:1500], y[:1500], 1000, alpha=1e-3).predict(NEW), atol=1e-6)
