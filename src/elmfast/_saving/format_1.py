"""From format 1, which elmfast 0.1.0 wrote, through format 2 to today's. What comes out is checked as usual.

The container and the JSON values are today's. The header also holds a checksum, which the zip's own makes idle.
"""

from dataclasses import replace

import numpy as np

from elmfast._data.schema import Schema
from elmfast._data.vocabulary import Vocabulary
from elmfast._estimators.streaming import adjustable_inputs
from elmfast._saving import format_2
from elmfast._saving.format_2 import Fields
from elmfast._stages.kernel import Kernel, Term
from elmfast._stream.memory import memories_of
from elmfast._stream.span import Span
from elmfast._types import NO_INDICES


def _record_in_format_2(name: str, fields: Fields) -> tuple[str, Fields]:
    if name == "Radial":
        term = Term(fields.pop("kernel", "gaussian"), fields.pop("gammas"), fields.pop("weights"))
        fields["kernel"] = Kernel((term,))
    if name == "Calibration":  # intervals were symmetric
        return name, fields | {"scores": np.stack([fields["scores"]] * 2)}
    if name == "Recent":  # it held learned rows alone
        n_rows = len(fields["weights"])
        return name, fields | {"doubts": np.zeros((n_rows, 2)), "robust": np.ones(n_rows)}
    if name == "Screen":  # `Stream` drops it
        return "Chain", {}
    if name == "Anchor":  # `in_format_2` knows the inputs
        fields["memories"] = memories_of(fields.pop("statistics"), fields["policy"].forgetting)
        counts = dict.fromkeys(("n_seen", "refreshed_at"), fields["n_learned"])
        return name, fields | counts | {"span": None, "domain": None}
    if name == "Stream":
        del fields["screen"]
        pending = zip(fields["rows"], fields.pop("weights"), strict=True)
        return name, fields | {"rows": tuple(np.c_[row, weight, 0, 0, 1] for row, weight in pending)}
    return name, fields


def upgrade_record(name: str, fields: Fields) -> tuple[str, Fields]:
    """The kind and the fields in format 3. The records among the fields are today's already."""
    return format_2.upgrade_record(*_record_in_format_2(name, fields))


def _streaming(parameters: Fields, fitted: Fields) -> Fields:
    """An input that the layer has no weights for was stuck. Without a domain, no input's range is known."""
    stream, domain, is_used = fitted["stream_"], fitted.get("domain_"), fitted["hidden_weights_"].any(axis=1)
    adjustable = adjustable_inputs(
        parameters["standardize"], parameters["variable_weights"], fitted["variable_weights_"]
    )
    span = Span(np.zeros(len(is_used)), np.full(len(is_used), np.inf), adjustable)
    if domain is not None:
        span = Span.of(domain.summary, stream.anchor.statistics.count, adjustable)
        span = replace(span, reach=span.reach * is_used)
    anchor = replace(stream.anchor, span=span, domain=domain)
    return {"stream_": replace(stream, anchor=anchor)}


def _schema(fitted: Fields) -> Schema:
    """Every column held numbers. A gap is refused if the model kept no means to fill it with."""
    fitted["model_"].output_width(n_inputs := fitted["n_features_in_"])  # a damaged count must not size an array
    fills = fitted["domain_"].summary.mean if "domain_" in fitted else np.full(n_inputs, np.nan)
    return Schema(Vocabulary(n_inputs), fills, NO_INDICES)


def in_format_2(parameters: Fields, fitted: Fields) -> Fields:
    """The fitted attributes."""
    streaming = _streaming(parameters, fitted) if "stream_" in fitted else {}
    degree = {"degree_": parameters["degree"]} if "coef_" in fitted else {}
    return degree | fitted | streaming | {"schema_": _schema(fitted)}
