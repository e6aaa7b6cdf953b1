"""Figures of a fitted model. They need the extra ``plot``. Each draws on `ax`, or on a new figure, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmfast._axes import ABOVE, AS_TEXT, GUIDE, add_legend, draw_hits, label_times, new_axes
from elmfast._data.cells import Cells
from elmfast._data.pairing import in_one_order
from elmfast._data.tables import Table
from elmfast._robust.correntropy import REJECTED
from elmfast._sensor.figures import MOST_RESPONSES, describe_gain, draw_responses
from elmfast._sensor.times import as_series, split_times
from elmfast._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "contributions",
    "importances",
    "input_weights",
    "memberships",
    "predictions",
    "regimes",
    "rejected_rows",
    "sensor_inputs",
    "step_responses",
    "training_curves",
]

_TOP = 20  # bars


def _needed(model: Any, name: str) -> Any:
    check_is_fitted(model)
    if (value := getattr(model, name, None)) is None:
        raise TypeError(f"This figure needs a model with {name}, which {type(model).__name__} does not have.")
    return value


def _target_column(y: Any, target: int, n_rows: int | None = None) -> Array:
    table = Table(y, "y")
    if n_rows not in (None, table.shape[0]):
        raise ValueError(f"y must have one row for each of the {n_rows} rows; got {table.shape[0]}.")
    if target not in range(table.shape[1]):
        raise ValueError(f"target must be a column number of y, below {table.shape[1]}; got {target!r}.")
    return table[:][:, target]


def _name(values: Any, otherwise: str) -> str:
    return str(getattr(values, "name", None) or otherwise)


def _input_names(model: Any) -> list[str]:
    return list(getattr(model, "feature_names_in_", [f"input {k}" for k in range(model.n_features_in_)]))


def _positions(x: Any, n_rows: int) -> Array:
    positions = np.arange(n_rows) if x is None else np.ravel(x)
    if len(positions) != n_rows:
        raise ValueError(f"x must have one value for each of the {n_rows} rows; got {len(positions)}.")
    return positions


def _positions_name(ax: "Axes", x: Any) -> str:
    """It also shortens the labels of times."""
    return _name(x, "time" if label_times(ax) else "row" if x is None else "x")


def _labelled(ax: "Axes", x: str, y: str, **legend: Any) -> "Axes":
    ax.set_xlabel(x, **AS_TEXT)
    ax.set_ylabel(y, **AS_TEXT)
    return add_legend(ax, **legend)


def predictions(
    model: Any, X: Any, y: Any, *, coverage: float | None = 0.9, target: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """Predicted against measured values, with a bar for each interval if the model is calibrated.

    `coverage=None` leaves the intervals out. `target` picks one of several targets.
    """
    X, y = in_one_order(X, y)
    predicted = _target_column(_needed(model, "predict")(X), target)
    measured, ax = _target_column(y, target, len(predicted)), new_axes(ax)
    inside = np.ones(len(measured), bool)
    if coverage is not None and getattr(model, "calibration_", None) is not None:
        lower, upper = (_target_column(bound, target) for bound in model.predict_interval(X, coverage))
        inside = (lower <= measured) & (measured <= upper)
        label = f"{coverage:.0%} interval, holding {inside.mean():.0%}"
        ax.vlines(measured, lower, upper, alpha=0.25, label=label)
    error = np.sqrt(np.mean((predicted - measured) ** 2))
    draw_hits(ax, measured, predicted, inside, f"prediction, RMSE {error:.3g}")
    ax.axline((measured[0], measured[0]), slope=1, **GUIDE)
    name = _name(y, "value")
    return _labelled(ax, f"measured {name}", f"predicted {name}")


def rejected_rows(model: Any, y: Any, *, x: Any = None, target: int = 0, ax: "Axes | None" = None) -> "Axes":
    """The training targets y, with a cross on each row whose correntropy weight is below 0.1.

    `x` places the rows, by a time or an input; the default is the row number.
    """
    rejected = _needed(model, "robust_weights_") < REJECTED
    measured, positions, ax = _target_column(y, target, len(rejected)), _positions(x, len(rejected)), new_axes(ax)
    ax.plot(positions[~rejected], measured[~rejected], "C0.", label=f"kept ({np.sum(~rejected)})")
    ax.plot(positions[rejected], measured[rejected], "C3x", label=f"rejected ({rejected.sum()})")
    return _labelled(ax, _positions_name(ax, x), _name(y, "target"))


def _largest(values: Array, top: int) -> Array:
    if top < 1:
        raise ValueError(f"top must be at least 1; got {top!r}.")
    return np.argsort(-np.abs(values), kind="stable")[:top]


def _bars(ax: "Axes", values: Array, names: Any, label: str, starts: Array | float = 0) -> "Axes":
    """From the bottom up. Those that point to the left are red."""
    ax.barh(places := range(len(values)), values, left=starts, color=np.where(values < 0, "C3", "C0"))
    ax.set_yticks(places, names, **AS_TEXT)
    ax.set_xlabel(label)
    return ax


def _ranking(values: Array, names: list[str], top: int, label: str, ax: "Axes | None") -> "Axes":
    shown = _largest(values, top)[::-1]
    return _bars(new_axes(ax), values[shown], np.take(names, shown), label)


def importances(model: Any, *, top: int = _TOP, ax: "Axes | None" = None) -> "Axes":
    """The `top` inputs that the predictions depend on most, by `feature_importances_`."""
    return _ranking(_needed(model, "feature_importances_"), _input_names(model), top, "importance", ax)


def sensor_inputs(sensor: Any, *, top: int = _TOP, ax: "Axes | None" = None) -> "Axes":
    """A `SoftSensor`'s `top` sensors. Each bar points the way that the sensor moves the estimate, and gives its lag."""
    found = _needed(sensor, "influence_")
    signed = np.copysign(found.importance, np.nan_to_num(found.gain))
    ax = _ranking(signed, _input_names(sensor), top, "importance, with the sign of the gain", ax)
    gains = [describe_gain(found, k) for k in _largest(signed, top)[::-1]]
    ax.secondary_yaxis("right").set_yticks(ax.get_yticks(), gains)
    return ax


def step_responses(sensor: Any, *, top: int = MOST_RESPONSES, ax: "Axes | None" = None) -> "Axes":
    """How a `SoftSensor`'s estimate answers a lasting step in each of its `top` sensors.

    Each step is one deviation of its sensor, so that the curves compare. A bar shows the gain's standard error, and a
    curve is dotted if the record cannot tell its gain.
    """
    shown = _largest(_needed(sensor, "influence_").importance, top)
    return draw_responses(new_axes(ax, figsize=(8, 4)), sensor.model_, sensor.influence_, shown)


def contributions(parts: Any, *, top: int = 8, ax: "Axes | None" = None) -> "Axes":
    """Why a `SoftSensor`'s estimate moved from the first row of its `contributions` to the last, as a waterfall.

    The `top` largest causes have a bar each, and the others share one.
    """
    native, _, columns = split_times(parts, "parts")
    ends = np.array([each.to_numpy()[[0, -1]] for each in columns], float) if len(native) > 1 else np.nan
    if np.isnan(ends).any():
        raise ValueError("parts needs two rows or more, and the plant must run in the first and in the last.")
    shown, (before, after) = _largest(moves := np.diff(ends)[:, 0], top), np.sum(ends, axis=0)
    names, moves = [str(columns[k].name) for k in shown], moves[shown]
    if len(shown) < len(columns):
        names, moves = [*names, "all others"], np.append(moves, after - before - moves.sum())
    ax, times = new_axes(ax), as_series(native)
    ax.use_sticky_edges = False  # or a bar that starts at the frame would look cut off
    _bars(ax, moves, names, "estimate", before + np.cumsum(moves) - moves)
    ax.secondary_yaxis("right").set_yticks(ax.get_yticks(), [f"{move:+.2g}" for move in moves])
    ax.axvline(before, linestyle=":", label=f"{times[0]}: {before:.4g}", **GUIDE)
    ax.axvline(after, label=f"{times[-1]}: {after:.4g}", **GUIDE)
    ax.invert_yaxis()
    return add_legend(ax, **ABOVE)


def input_weights(model: Any, *, top: int = _TOP, ax: "Axes | None" = None) -> "Axes":
    """The `top` largest of `variable_weights_`: how sharply the model bends along each input, not its importance.

    Those of the paper's autoencoder weigh its codes, not its inputs.
    """
    weights, on_codes = _needed(model, "variable_weights_"), hasattr(model, "encoder_")
    names = [f"code {k}" for k in range(len(weights))] if on_codes else model.schema_.encoded_names(_input_names(model))
    return _ranking(weights, names, top, "weight (not importance)", ax)


def regimes(model: Any, X: Any, y: Any, *, feature: int | str = 0, target: int = 0, ax: "Axes | None" = None) -> "Axes":
    """y against one input, each row in the colour of the fuzzy model that it belongs to most.

    `feature` is the input's number or name. With a single input, each model's curve is drawn too.
    """
    owner = _needed(model, "memberships")(X, y).argmax(axis=1)
    names = _input_names(model)
    if feature not in (*names, *range(len(names))):
        raise ValueError(f"feature must be the name of an input, or a number below {len(names)}; got {feature!r}.")
    column = names.index(feature) if isinstance(feature, str) else feature
    x = model.schema_.vocabulary.read(Cells(X, "X"))[:][:, column]
    measured, ax = _target_column(y, target), new_axes(ax)
    for number in range(model.n_models_):
        ax.plot(x[owner == number], measured[owner == number], ".", label=f"model {number}")
    if len(names) == 1:
        ax.set_ylim(ax.get_ylim())  # a curve may run far from its rows
        ax.set_prop_cycle(None)  # the curves take the same colours
        order = np.argsort(x)
        ax.plot(x[order], np.atleast_3d(model.predict_models(X))[order, :, target])
    return _labelled(ax, names[column], _name(y, "target"))


def memberships(model: Any, X: Any = None, y: Any = None, *, x: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Stacked fuzzy memberships: `model.memberships(X, y)`, or the training rows' without X.

    `x` places the rows, by a time or an input; the default is the row number.
    """
    shares = _needed(model, "memberships_") if X is None else _needed(model, "memberships")(X, y)
    positions, ax = _positions(x, len(shares)), new_axes(ax)
    order = np.argsort(positions, kind="stable")
    labels = [f"model {number}" for number in range(shares.shape[1])]
    ax.stackplot(positions[order], shares[order].T, labels=labels, step="mid")
    ax.margins(0)
    return _labelled(ax, _positions_name(ax, x), "membership", loc="upper right")


def training_curves(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """An autoencoder's loss in each epoch of each phase, or a fuzzy model's objective at each step."""
    if hasattr(model, "objective_"):
        curves, unit, quantity = {"objective": model.objective_}, "step", "objective"
    else:
        layers = enumerate(_needed(model, "pretrain_loss_curves_"), 1)
        curves, unit, quantity = {f"pre-training, layer {number}": curve for number, curve in layers}, "epoch", "loss"
        curves |= {"fine-tuning": model.loss_curve_, "fine-tuning, held-back rows": model.validation_loss_curve_}
    curves, ax = {label: curve for label, curve in curves.items() if len(curve)}, new_axes(ax)
    for label, curve in curves.items():
        ax.plot(np.arange(1, len(curve) + 1), curve, ".-", label=label)
    if len(curves) > 1 and min(map(min, curves.values())) > 0:
        ax.set_yscale("log")
    ax.locator_params("x", integer=True)
    return _labelled(ax, unit, quantity)
