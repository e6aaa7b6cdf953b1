"""Figures of a fitted model. They need the extra ``plot``. Each draws on `ax`, or on a new figure, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmfast._axes import AS_TEXT, label_times, new_axes
from elmfast._data.cells import Cells
from elmfast._data.pairing import in_one_order
from elmfast._data.tables import Table
from elmfast._robust.correntropy import REJECTED
from elmfast._sensor.figures import ABOVE, MOST_RESPONSES, describe_gain, draw_responses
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


def _label_positions(ax: "Axes", x: Any) -> None:
    is_time = label_times(ax)
    ax.set_xlabel(_name(x, "row" if x is None else "time" if is_time else "x"), **AS_TEXT)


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
        ax.vlines(measured, lower, upper, color="C0", alpha=0.25, linewidth=1, label=label)
    error = np.sqrt(np.mean((predicted - measured) ** 2))
    ax.plot(measured[inside], predicted[inside], ".", color="C0", label=f"prediction, RMSE {error:.3g}")
    if not inside.all():
        ax.plot(measured[~inside], predicted[~inside], ".", color="C3", label="outside its interval")
    ax.axline((measured[0], measured[0]), slope=1, color="0.4", linewidth=1, linestyle="--")
    ax.set_xlabel(f"measured {_name(y, 'value')}", **AS_TEXT)
    ax.set_ylabel(f"predicted {_name(y, 'value')}", **AS_TEXT)
    ax.legend()
    return ax


def rejected_rows(model: Any, y: Any, *, x: Any = None, target: int = 0, ax: "Axes | None" = None) -> "Axes":
    """The training targets y, with a cross on each row whose correntropy weight is below 0.1.

    `x` places the rows, by a time or an input; the default is the row number.
    """
    rejected = _needed(model, "robust_weights_") < REJECTED
    measured, positions, ax = _target_column(y, target, len(rejected)), _positions(x, len(rejected)), new_axes(ax)
    ax.plot(positions[~rejected], measured[~rejected], ".", color="C0", label=f"kept ({np.sum(~rejected)})")
    ax.plot(positions[rejected], measured[rejected], "x", color="C3", label=f"rejected ({rejected.sum()})")
    _label_positions(ax, x)
    ax.set_ylabel(_name(y, "target"), **AS_TEXT)
    ax.legend()
    return ax


def _largest(values: Array, top: int) -> Array:
    if top < 1:
        raise ValueError(f"top must be at least 1; got {top!r}.")
    return np.argsort(-values, kind="stable")[:top]


def _ranking(values: Array, names: list[str], top: int, label: str, ax: "Axes | None") -> "Axes":
    shown, ax = _largest(values, top)[::-1], new_axes(ax)
    ax.barh(range(len(shown)), values[shown])
    ax.set_yticks(range(len(shown)), [names[k] for k in shown], **AS_TEXT)
    ax.set(xlabel=label)
    return ax


def importances(model: Any, *, top: int = _TOP, ax: "Axes | None" = None) -> "Axes":
    """The `top` inputs that the predictions depend on most, by `feature_importances_`."""
    return _ranking(_needed(model, "feature_importances_"), _input_names(model), top, "importance", ax)


def sensor_inputs(sensor: Any, *, top: int = _TOP, ax: "Axes | None" = None) -> "Axes":
    """A `SoftSensor`'s `top` sensors. Each bar points the way that the sensor moves the estimate, and gives its lag."""
    found = _needed(sensor, "influence_")
    ax = _ranking(found.importance, list(map(str, sensor.model_.reader.names)), top, "importance", ax)
    shown = _largest(found.importance, top)[::-1]
    for bar, gain, k in zip(ax.patches[-len(shown) :], found.gain[shown], shown, strict=True):
        color, side = ("C3", "left") if gain < 0 else ("C0" if gain > 0 else "C7", "right")
        bar.set(width=bar.get_width() * (-1 if gain < 0 else 1), color=color)  # type: ignore[attr-defined]
        ax.annotate(f" {describe_gain(found, k)} ", (0, bar.get_center()[1]), ha=side, va="center", fontsize="small")  # type: ignore[attr-defined]
    reach = 1.05 * found.importance.max() or 1
    ax.axvline(0, color="0.4", linewidth=1)
    ax.set(xlim=(-reach, reach), xlabel="importance, with the sign of the gain")
    return ax


def step_responses(sensor: Any, *, top: int = MOST_RESPONSES, ax: "Axes | None" = None) -> "Axes":
    """How a `SoftSensor`'s estimate answers a lasting step in each of its `top` sensors.

    Each step is one deviation of its sensor, so that the curves compare. A bar shows the gain's standard error, and a
    curve is dotted if the record cannot tell its gain.
    """
    found, model = _needed(sensor, "influence_"), sensor.model_
    return draw_responses(new_axes(ax, figsize=(8, 4)), model, found, _largest(found.importance, top))


def contributions(parts: Any, *, top: int = 8, ax: "Axes | None" = None) -> "Axes":
    """Why a `SoftSensor`'s estimate moved from the first row of its `contributions` to the last, as a waterfall.

    The `top` largest causes have a bar each, and the others share one.
    """
    native, _, columns = split_times(parts, "parts")
    ends = np.array([each.to_numpy()[[0, -1]] for each in columns], float) if len(native) > 1 else np.nan
    if np.isnan(ends).any():
        raise ValueError("parts needs two rows or more, and the plant must run in the first and in the last.")
    shown, (before, after) = _largest(np.abs(moves := np.diff(ends)[:, 0]), top), np.sum(ends, axis=0)
    names, moves = [str(columns[k].name) for k in shown], moves[shown]
    if len(shown) < len(columns):
        names, moves = [*names, "all others"], np.append(moves, after - before - moves.sum())
    ax, starts, times = new_axes(ax, figsize=(7, 4)), before + np.cumsum(moves) - moves, as_series(native)
    bars = ax.barh(range(len(moves)), moves, left=starts, color=np.where(moves < 0, "C3", "C0"))
    ax.bar_label(bars, [f"{move:+.2g}" for move in moves], padding=3, fontsize="small")
    for value, time, style in ((before, times[0], ":"), (after, times[-1], "--")):
        ax.axvline(value, color="0.4", linewidth=1, linestyle=style, label=f"{time}: {value:.4g}")
    ax.set_yticks(range(len(moves)), names, **AS_TEXT)
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    ax.set(xlabel="estimate", ylim=(len(moves) - 0.5, -0.5))
    ax.legend(**ABOVE)
    return ax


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
    x, measured, ax = (
        model.schema_.vocabulary.read(Cells(X, "X"))[:][:, column],
        _target_column(y, target),
        new_axes(ax),
    )
    curves, order = np.atleast_3d(model.predict_models(X))[:, :, target], np.argsort(x)
    for number in range(model.n_models_):
        ax.plot(x[owner == number], measured[owner == number], ".", color=f"C{number}", label=f"model {number}")
    ax.set_xlabel(names[column], **AS_TEXT)
    ax.set_ylabel(_name(y, "target"), **AS_TEXT)
    ax.set_ylim(ax.get_ylim())  # a curve may run far from its rows
    for number in range(model.n_models_ if len(names) == 1 else 0):
        ax.plot(x[order], curves[order, number], color=f"C{number}", linewidth=1)
    ax.legend()
    return ax


def memberships(model: Any, X: Any = None, y: Any = None, *, x: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Stacked fuzzy memberships: `model.memberships(X, y)`, or the training rows' without X.

    `x` places the rows, by a time or an input; the default is the row number.
    """
    shares = _needed(model, "memberships_") if X is None else _needed(model, "memberships")(X, y)
    positions, ax = _positions(x, len(shares)), new_axes(ax)
    order = np.argsort(positions, kind="stable")
    numbers = range(shares.shape[1])
    labels, colors = [f"model {number}" for number in numbers], [f"C{number}" for number in numbers]
    ax.stackplot(positions[order], shares[order].T, labels=labels, colors=colors, step="mid", linewidth=0)
    ax.margins(0)
    _label_positions(ax, x)
    ax.set_ylabel("membership")
    ax.legend(loc="upper right")
    return ax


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
        ax.plot(np.arange(1, len(curve) + 1), curve, ".-", label=label, markersize=2)
    positive = all(curve.min() > 0 for curve in curves.values())
    ax.set(xlabel=unit, ylabel=quantity, yscale="log" if positive and len(curves) > 1 else "linear")
    ax.locator_params("x", integer=True)
    if len(curves) > 1:
        ax.legend()
    return ax
