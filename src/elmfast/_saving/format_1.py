"""From format 1, which elmfast 0.1.0 wrote, to today's records and attributes. What comes out is checked as usual.

The container and the JSON values are today's. The header also holds a checksum, which the zip's own makes idle.
"""

from typing import Any, TypeAlias

import numpy as np

from elmfast._data.schema import Schema
from elmfast._stages.kernel import Kernel, Term

Fields: TypeAlias = dict[str, Any]


def upgrade_record(name: str, fields: Fields) -> tuple[str, Fields]:
    """Today's class and fields. The records among the fields are today's already."""
    if name == "Radial":
        term = Term(fields.pop("kernel", "gaussian"), fields.pop("gammas"), fields.pop("weights"))
        fields["kernel"] = Kernel((term,))
    if name == "Calibration":  # intervals were symmetric
        return name, fields | {"scores": np.stack([fields["scores"]] * 2)}
    return name, fields


def _schema(fitted: Fields) -> Schema:
    """Every column held numbers. A gap is refused if the model kept no means to fill it with."""
    if "domain_" in fitted:
        return Schema.of_numbers(fitted["domain_"].summary.mean)
    fitted["model_"].output_width(n_inputs := fitted["n_features_in_"])  # a damaged count must not size an array
    return Schema.of_numbers(np.full(n_inputs, np.nan))


def upgrade_estimator(parameters: Fields, fitted: Fields) -> tuple[Fields, Fields]:
    """Today's parameters and fitted attributes."""
    return parameters, fitted | {"schema_": _schema(fitted)}
