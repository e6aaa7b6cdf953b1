import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from saved.write import fit_small, plant_rows, small
from sklearn.exceptions import NotFittedError

from elmfast import FuzzyCRegressor, KernelELMRegressor, SoftSensor, plot
from elmfast.datasets import make_plant

matplotlib.use("agg")
X, Y = plant_rows(80, seed=0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def spoilt():
    y = Y.copy()
    y[[3, 40]] = 9.0
    return KernelELMRegressor().fit(X, y), y


def drawn(ax):
    ax.figure.canvas.draw()
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_predictions_show_each_row_and_its_interval(spoilt):
    model, y = spoilt
    ax = plt.subplots()[1]
    assert plot.predictions(model, X, y, coverage=0.8, ax=ax) is ax
    inside, outside, _ = drawn(ax).values()
    assert sorted(np.vstack([inside, outside]).tolist()) == sorted(np.column_stack([y, model.predict(X)]).tolist())
    assert np.sum(outside[:, 0] == 9) == 2
    np.testing.assert_array_equal(np.array(ax.collections[0].get_segments())[:, :, 1].T, model.predict_interval(X, 0.8))


def test_names_stay_text():
    name = "$SYS_A_B$"  # as mathematics, it would not even draw
    named, y, (sensors, lab) = X.rename(columns={"feed": name}), pd.Series(Y, name=name), make_plant(8, random_state=0)
    model, fuzzy = small("ELMRegressor").fit(named, y), small("FuzzyCRegressor").fit(named, y)
    sensors, lab = sensors.rename(columns={"reflux": name}), lab.rename(name)
    sensors.loc[sensors.index[-200:], name] = np.nan
    for ax in (
        plot.predictions(model, named, y),
        plot.rejected_rows(model, y, x=named[name]),
        plot.importances(model),
        plot.input_weights(model),
        plot.regimes(fuzzy, named, y, feature=name),
        plot.memberships(fuzzy, x=y),
        plot.sensor_inputs(SoftSensor().fit(sensors, lab)),
        plot.step_responses(SoftSensor().fit(sensors, lab)),
        SoftSensor().backtest(sensors, lab).plot(),
    ):
        ax.figure.canvas.draw()
        assert any(name in text.get_text() for text in ax.findobj(plt.Text))


def test_predictions_of_one_target_without_intervals():
    targets = np.column_stack([Y, -Y])
    ax = plot.predictions(KernelELMRegressor(alpha=1, gamma=1).fit(X, targets), X, targets, target=1)
    assert not ax.collections
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), -Y)


def test_rejected_rows(spoilt):
    assert drawn(plot.rejected_rows(*spoilt))["rejected (2)"].tolist() == [[3, 9], [40, 9]]
    ax = plot.rejected_rows(*spoilt, x=X["feed"])
    assert ax.get_xlabel() == "feed"
    assert drawn(ax)["rejected (2)"][:, 0].tolist() == X["feed"][[3, 40]].tolist()


@pytest.mark.parametrize("zone", [None, "Asia/Shanghai"])
def test_times_get_short_labels(spoilt, zone):
    times = pd.date_range("2024-03-01", periods=80, freq="h", tz=zone)
    for ax in (plot.rejected_rows(*spoilt, x=times), plot.memberships(fit_small("FuzzyCRegressor"), X, x=times)):
        assert ax.get_xlabel() == "time"
        assert max(len(label.get_text()) for label in ax.get_xticklabels()) <= 6


def test_input_weights_are_named_and_sorted():
    ax = plot.input_weights(small("ELMRegressor", variable_weights=[2, 3, 1]).fit(X, Y), top=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["temperature", "feed"]
    assert [bar.get_width() for bar in ax.patches] == [2, 3]
    assert plot.input_weights(fit_small("AutoencoderELMRegressor")).get_yticklabels()[0].get_text().startswith("code")


def test_regimes_and_memberships():
    x = np.linspace(1, 2, 60)[:, None]
    y = np.where(np.arange(60) % 2, 3 * x[:, 0], -x[:, 0])
    model = FuzzyCRegressor(random_state=0).fit(x, y)
    ax = plot.regimes(model, x, y)
    np.testing.assert_array_equal(drawn(ax)["model 1"][:, 1], y[1::2])
    np.testing.assert_allclose(ax.lines[3].get_ydata(), 3 * x[:, 0], atol=0.01)
    assert len(plot.memberships(model).collections) == len(plot.memberships(model, x, x=x).collections) == 2
    ax = plot.regimes(small("CascadedFuzzyCRegressor", n_models=2).fit(X, Y), X, Y, feature="feed")
    assert (ax.get_xlabel(), len(ax.lines)) == ("feed", 2)


def test_training_curves():
    stack, fuzzy = fit_small("StackedAutoencoder"), fit_small("FuzzyCRegressor")
    curves = drawn(plot.training_curves(stack))
    assert list(curves)[:3] == ["pre-training, layer 1", "pre-training, layer 2", "fine-tuning"]
    np.testing.assert_array_equal(curves["fine-tuning"][:, 1], stack.loss_curve_)
    np.testing.assert_array_equal(drawn(plot.training_curves(fuzzy))["objective"][:, 1], fuzzy.objective_)


def test_wrong_arguments_are_named_and_open_no_figure(spoilt):
    model, y = spoilt
    for call, error, message in [
        (lambda: plot.input_weights(KernelELMRegressor()), NotFittedError, "not fitted"),
        (lambda: plot.regimes(model, X, y), TypeError, "memberships"),
        (lambda: plot.rejected_rows(model, y[:5]), ValueError, "80 rows"),
        (lambda: plot.rejected_rows(model, y, x=[1, 2]), ValueError, "x must"),
        (lambda: plot.predictions(model, X, y, target=1), ValueError, "target"),
        (lambda: plot.regimes(fit_small("FuzzyCRegressor"), X, y, feature="flow"), ValueError, "feature"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()
