"""Export to ONNX."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from elmfast._estimators.classifier import Classifier
from elmfast._estimators.regressor import Regressor
from elmfast._estimators.soft_sensor import SoftSensor
from elmfast._estimators.table_model import TableModel
from elmfast._onnx.graph import Graph, Value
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
    per_class = scores.Neg().beside(scores) if len(labels) == 2 else scores
    graph.add_output("label", per_class.ArgMax(axis=1, keepdims=0).rows_of(labels), dtype=labels.dtype)
    graph.add_output("probabilities", (per_class * float(model.probability_slope_)).Softmax(axis=1), len(labels))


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
    if isinstance(model, SoftSensor):
        raise TypeError("A SoftSensor remembers rows and learns from the lab, which an ONNX graph cannot: use save.")
    if not isinstance(model, TableModel):
        raise TypeError(f"to_onnx takes an elmfast estimator, not a {type(model).__name__}.")
    graph, names, n_outputs = Graph(), model._names, model.fitted_.n_targets
    columns = names or [f"x{column}" for column in range(model.n_features_in_)]
    outputs = translate(model.model_, encoded_inputs(graph, model.schema_, columns))
    name, is_1d = "prediction" if isinstance(model, Regressor) else "codes", model.target_is_1d_
    if isinstance(model, Classifier):
        _add_classes(graph, outputs, model)
        name, is_1d = "scores", n_outputs == 1
    if is_1d:
        graph.add_output(name, outputs.Squeeze([1]))
    else:
        graph.add_output(name, outputs, n_outputs)
    return graph.finish(type(model).__name__, {"feature_names": json.dumps(names)} if names else {})
