"""From format 2, which elmfast 0.2.0 wrote, to format 3. What comes out is checked as usual.

Its records bear the names of that release's classes. Most kinds of format 3 are those names in lower case.
"""

import re
from typing import Any, TypeAlias

from elmfast._data.field import Field
from elmfast._data.vocabulary import Vocabulary
from elmfast._saving import format_2_sensor

Fields: TypeAlias = dict[str, Any]

_RENAMED = {
    "Summary": "column_moments",
    "Regions": "noise_tree",
    "Settings": "grid_settings",
    "Part": "target_group",
}
_OF_A_STREAM = "Anchor", "Memory", "Policy", "Recent", "Span", "Trial"
_OF_A_SENSOR = "Timing", "Checks", "Features", "Bank", "Members", "Blend", "Belief", "Influence"


def _vocabulary(kinds: list[Any], labels: list[Any]) -> Vocabulary:
    """`labels` has the levels of each category in turn."""
    levels = map(tuple, labels)
    fields = [Field(k, kind, next(levels) if kind == "category" else ()) for k, kind in enumerate(kinds)]
    return Vocabulary.of_fields(fields)


def upgrade_record(name: str, fields: Fields) -> tuple[str, Fields]:
    """The kind and the fields in format 3. The records among the fields are today's already."""
    if name == "Vocabulary":
        vocabulary = _vocabulary(fields["kinds"], fields.get("labels", ()))
        fields = {"n_columns": vocabulary.n_columns, "special": vocabulary.special}
    if name == "SensorReader":
        levels = fields.pop("levels")
        fields["vocabulary"] = _vocabulary(
            ["category" if each else "number" for each in levels], [*filter(None, levels)]
        )
    format_2_sensor.upgrade_fields(name, fields)
    family = "Stream" if name in _OF_A_STREAM else "Sensor" if name in _OF_A_SENSOR else ""
    return _RENAMED.get(name) or re.sub(r"\B(?=[A-Z])", "_", family + name).lower(), fields


def upgrade_estimator(fitted: Fields) -> Fields:
    """Today's fitted attributes."""
    if "state_" in fitted:
        format_2_sensor.upgrade_estimator(fitted)
    return fitted
