"""The graph's inputs, and the schema that turns them into the rows that the model reads."""

import numpy as np

from elmfast._data.embedding import Embedding
from elmfast._data.schema import Schema
from elmfast._data.vocabulary import UNKNOWN, Vocabulary
from elmfast._onnx.graph import Graph, Value, integers

_OUTPUTS = "prediction", "label", "probabilities", "scores", "codes"


def _codes(graph: Graph, text: Value, labels: list[str]) -> Value:
    table = {"keys_strings": labels, "values_int64s": range(len(labels)), "default_int64": int(UNKNOWN)}
    return graph("Cast", graph("LabelEncoder", text, domain="ai.onnx.ml", **table), to=graph.onnx.TensorProto.DOUBLE)


def _numbers(graph: Graph, vocabulary: Vocabulary, names: list[str]) -> Value:
    if not vocabulary.labels:
        return graph.add_input("X", (len(names),))
    labels, columns = dict(zip(vocabulary.codes, vocabulary.labels, strict=True)), []
    for column, name in enumerate(names):
        value = graph.add_input(
            f"{name}_" if name in _OUTPUTS else name, (), object if column in labels else np.float64
        )
        value = _codes(graph, value, labels[column].tolist()) if column in labels else value
        columns.append(graph("Unsqueeze", value, integers(1)))
    return graph("Concat", *columns, axis=1)


def _embedded(graph: Graph, x: Value, embedding: Embedding, width: int) -> Value:
    """The points are appended whole, and then each one's first number moves to its code's place."""
    parts, order = [x], list(range(width))
    for column, table in zip(embedding.columns, embedding.tables, strict=True):
        codes = graph("Cast", graph("Gather", x, np.array(column, np.int64), axis=1), to=graph.onnx.TensorProto.INT64)
        parts.append(graph("Gather", table, codes))
        order[column] = width
        order += range(width + 1, width + table.shape[1])
        width += table.shape[1]
    return graph("Gather", graph("Concat", *parts, axis=1), integers(*order), axis=1)


def encoded_inputs(graph: Graph, schema: Schema, names: list[str]) -> Value:
    x = _numbers(graph, schema.vocabulary, names)
    gaps = graph("Not", graph("Equal", x, x))  # older runtimes have no float64 IsNaN
    if schema.fences is not None:
        gaps = graph("Or", gaps, graph("Or", graph("Less", x, schema.fences[0]), graph("Greater", x, schema.fences[1])))
    x = graph("Where", gaps, schema.fills, x)
    if len(schema.flagged):
        flags = graph(
            "Cast", graph("Gather", gaps, integers(*schema.flagged), axis=1), to=graph.onnx.TensorProto.DOUBLE
        )
        x = graph("Concat", x, flags, axis=1)
    width = schema.n_columns + len(schema.flagged)
    return x if schema.embedding is None else _embedded(graph, x, schema.embedding, width)
