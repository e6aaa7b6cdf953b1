"""From format 2, which elmfast 0.2.0 wrote, to format 3. What comes out is checked as usual.

Its records bear the names of that release's classes. Most kinds of format 3 are those names in lower case.
"""

import re
from dataclasses import fields as fields_of
from typing import Any, TypeAlias

import numpy as np

from elmfast._choices import Choices, ScoreChoices
from elmfast._data.field import Field
from elmfast._data.vocabulary import Vocabulary
from elmfast._fitted import Fit, Fitted
from elmfast._invariants import check_record
from elmfast._records import Record
from elmfast._saving import format_2_sensor
from elmfast._sensor.fitted import FittedSensor
from elmfast._stages.warp import Warp

Fields: TypeAlias = dict[str, Any]

_RENAMED = {
    "Summary": "column_moments",
    "Regions": "noise_tree",
    "Settings": "grid_settings",
}
# Fitted attributes that today's models keep in another form, or not at all.
RETIRED = "parts_ n_samples_fit_ held_rows_ stream_parameters_ chain_ live_state_".split()  # noqa: SIM905
_OF_A_STREAM = "Anchor", "Memory", "Policy", "Recent", "Span", "Trial"
_OF_A_SENSOR = "Timing", "Checks", "Features", "Bank", "Members", "Blend", "Belief", "Influence"


def _vocabulary(kinds: list[Any], labels: list[Any]) -> Vocabulary:
    """`labels` has the levels of each category in turn."""
    levels = map(tuple, labels)
    fields = [Field(k, kind, next(levels) if kind == "category" else ()) for k, kind in enumerate(kinds)]
    return Vocabulary.of_fields(fields)


def upgrade_record(name: str, fields: Fields) -> tuple[str, Fields]:
    """The kind and the fields in format 3. The records among the fields are today's already."""
    if name == "Part":  # `upgrade_fitted` makes a record of it
        return "", fields
    if name == "Vocabulary":
        vocabulary = _vocabulary(fields["kinds"], fields.get("labels", ()))
        fields = {"n_columns": vocabulary.n_columns, "special": vocabulary.special}
    for idle in ("leaves_out_wild", "n_collapsed"):
        fields.pop(idle, None)
    if name == "SensorReader":
        levels = fields.pop("levels")
        fields["vocabulary"] = _vocabulary(
            ["category" if each else "number" for each in levels], [*filter(None, levels)]
        )
    format_2_sensor.upgrade_fields(name, fields)
    family = "Stream" if name in _OF_A_STREAM else "Sensor" if name in _OF_A_SENSOR else ""
    return _RENAMED.get(name) or re.sub(r"\B(?=[A-Z])", "_", family + name).lower(), fields


def _record_of(kind: Any, attributes: Fields, **others: Any) -> Any:
    """The fitted attributes bore the names of today's fields, with an underscore added."""
    names = [field.name for field in fields_of(kind) if field.name + "_" in attributes]
    return kind(**{name: attributes[name + "_"] for name in names} | others)


def _fit(targets: Any, attributes: Fields) -> Fit:
    """A section of choices is there if its first field is."""
    kinds = [kind for kind in Choices.__subclasses__() if fields_of(kind)[0].name + "_" in attributes]
    sections = {kind: _record_of(kind, attributes) for kind in kinds}
    scores, warp = sections.pop(ScoreChoices, None), attributes.get("target_transform_")
    return _record_of(
        Fit,
        attributes,
        targets=targets,
        domain=attributes.get("domain_"),
        choices=tuple(sections.values()),
        n_rows=attributes.get("n_samples_fit_", 0),
        warp=None if warp is None else Warp(*map(float, warp)),
        scores=scores,
    )


def upgrade_fitted(attributes: Fields) -> Record:
    """Today's fitted state. Such a model has no bound on far inputs, so it predicts as it always has."""
    if "state_" in attributes:
        return _record_of(FittedSensor, attributes, **format_2_sensor.upgraded(attributes))
    # A damaged count must not size an array.
    check_record(attributes["schema_"], {"inputs": attributes["n_features_in_"]})
    n_outputs = attributes["model_"].output_width(attributes["schema_"].n_encoded)
    parts = [(each["targets"], each["fitted"]) for each in attributes.get("parts_", ())]
    parts = parts or [(np.arange(n_outputs), attributes)]
    return _record_of(
        Fitted,
        attributes,
        feature_names_in=attributes.get("feature_names_in_"),
        target_is_1d=attributes.get("target_is_1d_", False) and n_outputs == 1,
        n_targets=n_outputs,
        is_bounded=False,
        fits=tuple(_fit(*part) for part in parts),
    )
