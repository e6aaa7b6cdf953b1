"""Export to ONNX."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from elmfast._estimators.base import Estimator
from elmfast._estimators.classifier import Classifier
from elmfast._estimators.regressor import Regressor
from elmfast._estimators.soft_sensor import SoftSensor
from elmfast._onnx import warp  # noqa: F401
from elmfast._onnx.graph import Graph, Value, integers
from elmfast._onnx.schema import encoded_inputs
from elmfast._onnx.stages import translate
from elmfast._types import Array

if TYPE_CHECKING:
    from onnx import ModelProto


def _label_table(classes: Array) -> Array:
    """The classes in a type that ONNX has: bool, int64, float64 or string."""
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind in "bif" or (labels.dtype.kind == "u" and labels.max() < 2**63):
        return labels.astype({"b": bool, "f": np.float64}.get(labels.dtype.kind, np.int64))
    return labels.astype(str).astype(object)


def _add_classes(graph: Graph, scores: Value, model: Classifier) -> None:
    labels = _label_table(model.classes_)
    is_binary = len(labels) == 2
    per_class = graph("Concat", graph("Neg", scores), scores, axis=1) if is_binary else scores
    graph.add_output("label", graph("Gather", labels, graph("ArgMax", per_class, axis=1, keepdims=0)), (), labels.dtype)
    probabilities = graph("Softmax", graph("Mul", per_class, model.probability_slope_), axis=1)
    graph.add_output("probabilities", probabilities, (len(labels),))
    _add_columns(graph, "scores", scores, None if len(labels) <= 2 else len(labels))


def _add_columns(graph: Graph, name: str, value: Value, n_columns: int | None) -> None:
    """None drops the axis of a single column."""
    if n_columns is None:
        graph.add_output(name, graph("Squeeze", value, integers(1)), ())
    else:
        graph.add_output(name, value, (n_columns,))


def to_onnx(model: Any) -> "ModelProto":
    """A fitted estimator as an ONNX graph, from raw units to raw units. It needs the extra ``onnx``.

    Returns
    -------
    onnx.ModelProto
        Its input is ``X``, float64 of shape (rows, inputs). A model with categories has instead one input of shape
        (rows,) for each column, under its name: strings for a category, and float64 for the others. A gap is NaN or an
        empty string, and a time is the seconds since 1970 in UTC. A column with several words among its numbers
        counts as a category here, and comes as strings.

        A regressor's output is ``prediction``; a classifier's
        are ``label``, ``probabilities`` and ``scores``; `StackedAutoencoder`'s is ``codes``. Each has the shape that
        the matching method returns. The metadata entry ``feature_names`` holds the columns' order, as JSON.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"to_onnx takes an elmfast estimator, not a {type(model).__name__}.")
    if isinstance(model, SoftSensor):
        raise TypeError("A SoftSensor remembers rows and learns from the lab, which an ONNX graph cannot: use save.")
    model._require_fitted()
    graph, n_outputs = Graph(), model.model_.output_width(model.schema_.n_encoded)
    names = getattr(model, "feature_names_in_", None)
    columns = [f"x{column}" for column in range(model.n_features_in_)] if names is None else names.tolist()
    outputs = translate(model.model_, graph, encoded_inputs(graph, model.schema_, columns))
    if isinstance(model, Classifier):
        _add_classes(graph, outputs, model)
    elif isinstance(model, Regressor):
        _add_columns(graph, "prediction", outputs, None if model.target_is_1d_ else n_outputs)
    else:
        _add_columns(graph, "codes", outputs, n_outputs)
    return graph.finish(type(model).__name__, {} if names is None else {"feature_names": json.dumps(names.tolist())})
