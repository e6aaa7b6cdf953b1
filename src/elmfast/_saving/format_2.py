"""From format 2, which elmfast 0.2.0 wrote, to format 3. What comes out is checked as usual.

Its records bear the names of that release's classes. Most kinds of format 3 are those names in lower case.
"""

import re
from typing import Any, TypeAlias

Fields: TypeAlias = dict[str, Any]

_RENAMED = {
    "Summary": "column_moments",
    "Regions": "noise_tree",
    "Settings": "grid_settings",
    "Part": "target_group",
}
_OF_A_STREAM = "Anchor", "Memory", "Policy", "Recent", "Span", "Trial"
_OF_A_SENSOR = "Timing", "Checks", "Features", "Bank", "Members", "Blend", "Belief", "Influence"


def upgrade_record(name: str, fields: Fields) -> tuple[str, Fields]:
    """The kind and the fields in format 3. The records among the fields are today's already."""
    family = "Stream" if name in _OF_A_STREAM else "Sensor" if name in _OF_A_SENSOR else ""
    return _RENAMED.get(name) or re.sub(r"\B(?=[A-Z])", "_", family + name).lower(), fields
