"""The graph's inputs, and the schema that turns them into the rows that the model reads."""

import numpy as np

from elmfast._data.embedding import Embedding
from elmfast._data.field import UNKNOWN, Field
from elmfast._data.schema import Schema
from elmfast._data.values import GAP_LABEL, WORD
from elmfast._data.vocabulary import Vocabulary
from elmfast._onnx.graph import Graph, Value, integers


def _codes(graph: Graph, text: Value, field: Field) -> Value:
    """A number's text is level 0 of the words."""
    otherwise = 0 if field.kind == WORD else int(UNKNOWN)
    table = {"keys_strings": field.labels, "values_int64s": range(len(field.labels)), "default_int64": otherwise}
    return graph("Cast", graph("LabelEncoder", text, domain="ai.onnx.ml", **table), to=graph.onnx.TensorProto.DOUBLE)


def _among_words(graph: Graph, text: Value, field: Field) -> Value:
    """The numbers of a column that comes as text. Its words and blanks are gaps."""
    table = {"keys_strings": (GAP_LABEL, *field.labels), "values_int64s": [1] * (1 + len(field.labels))}
    is_gap = graph("Equal", graph("LabelEncoder", text, domain="ai.onnx.ml", **table), integers(1))
    return graph("Cast", graph("Where", is_gap, np.array("NaN", object), text), to=graph.onnx.TensorProto.DOUBLE)


def _numbers(graph: Graph, vocabulary: Vocabulary, names: list[str]) -> Value:
    if not vocabulary.categories:
        return graph.add_input("X", (len(names),))
    as_text = {field.column for field in vocabulary.categories.values()}
    inputs = [graph.add_input(name, (), object if k in as_text else np.float64) for k, name in enumerate(names)]
    columns = []
    for field in vocabulary.fields:
        value = inputs[field.column]
        if field.column in as_text:
            value = (_codes if field.has_levels else _among_words)(graph, value, field)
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
    width = schema.n_fields + len(schema.flagged)
    return x if schema.embedding is None else _embedded(graph, x, schema.embedding, width)
