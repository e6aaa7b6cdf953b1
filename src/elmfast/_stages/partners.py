"""Other models of the same rows, which take a share of each prediction."""

from typing import Annotated

import numpy as np

from elmfast._records import Record
from elmfast._stages.core import Clip, Stage
from elmfast._types import Array


class Inside(Stage):
    """1 within the limits. Outside them it falls to 0, by each input's excess times its slope."""

    limits: Annotated[Clip, "inputs inputs"]
    slopes: Annotated[Array, "inputs outputs"]

    def __call__(self, X: Array) -> Array:
        if (held := self.limits(X)) is X:
            return np.ones((len(X), self.slopes.shape[1]))
        return np.maximum(1 - np.abs(X - held) @ self.slopes, 0)


class Partner(Record):
    model: Annotated[Stage, "inputs outputs"]
    share: Annotated[float, "[0, 1]"] = 1.0
    gate: Annotated[Stage, "inputs 1"] | None = None  # it multiplies the share, row by row


class Partnered(Stage):
    """own(x) + share·gate(x)·(model(x) - own(x))"""

    own: Annotated[Stage, "inputs outputs"]
    partner: Partner

    def __call__(self, X: Array) -> Array:
        outputs, partner = self.own(X), self.partner
        if partner.gate is None:
            return outputs + partner.share * (partner.model(X) - outputs)
        shares = partner.share * partner.gate(X)
        if shares.all():
            return outputs + shares * (partner.model(X) - outputs)
        steps = np.zeros_like(outputs)
        if len(rows := np.flatnonzero(shares)):
            steps[rows] = partner.model(X[rows]) - outputs[rows]
        return outputs + shares * steps
