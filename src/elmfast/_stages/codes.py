"""Categories' codes, for what measures distances or fits lines beside a model that reads the codes itself."""

from collections.abc import Callable

import numpy as np

from elmfast._data.embedding import with_fixed_points
from elmfast._data.summary import Summary
from elmfast._stages.core import Scale
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array


def scale_beside_codes(summary: Summary, levels: Array) -> Scale:
    """Standardises the numbers. The codes pass unchanged."""
    scale = standard_scale(summary)
    return Scale(np.where(levels, 0, scale.shift), np.where(levels, 1, scale.factor))


def standardised(summary: Summary, levels: Array) -> Callable[[Array], Array]:
    """To rows in which two levels are about as far apart as two values of a number, whatever their codes."""
    return with_fixed_points(levels, scale_beside_codes(summary, levels))
