"""All that a table model has learned. It never changes: `fit` and `partial_fit` put a new one in its place."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from elmfast._choices import Choices, ScoreChoices
from elmfast._data.schema import Schema
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._report.summary import FitSummary
from elmfast._stages.basis import Basis
from elmfast._stages.core import Clip, Dense, Stage, chain
from elmfast._stages.members import Ensemble
from elmfast._stages.partners import Partner, Partnered
from elmfast._stages.ranks import Beside
from elmfast._stages.warp import Warp, unwarped
from elmfast._stream.held import HeldRows
from elmfast._stream.updates import Stream
from elmfast._types import Array, Indices
from elmfast._uncertainty.intervals import Calibration, Domain


class Fit(Record):
    """One fit, of all the targets or of a group of them."""

    targets: Annotated[Indices, "outputs"]  # their columns in y
    model: Annotated[Stage, "inputs outputs"]  # from encoded rows to those targets, in their own units
    domain: Domain | None  # None in a file of format 1 that kept no rows
    choices: tuple[Choices, ...]
    alpha: float | None = None
    basis: Basis | Annotated[Ensemble, "inputs outputs"] | None = None  # it makes the hidden layer
    loss: str = "squared"
    n_iter: int = 1
    n_rows: Annotated[int, "rows?"] = 0  # in the last call of `fit` or `partial_fit`
    row_weights: Annotated[Array, "rows?"] | None = None  # what the loss left of each one's weight; None is all of it
    warp: Warp | None = None
    calibration: Calibration | None = None
    scores: ScoreChoices | None = None  # of a classifier
    summary: FitSummary | None = None
    stream: Stream | None = None  # where `partial_fit` takes up
    partners: tuple[Partner, ...] = ()
    limits: Annotated[Clip, "outputs outputs"] | None = None  # of the predictions
    was_judged: bool = False  # whether the fit looked for bad lab values, as its stream then does

    @property
    def bounds(self) -> Array | None:
        return None if self.limits is None else np.array(astuple(self.limits))

    def around(self, solved: Stage, partners_say: float = 1.0) -> Stage:
        """The whole model, from the solver's. The partners' shares are multiplied by `partners_say`."""
        model = unwarped(solved, self.warp)
        if self.scores and self.scores.score_map is not None:
            model = chain(model, self.scores.mapping)
        for partner in self.partners if partners_say else ():
            model = Partnered(model, partner.but(share=partner.share * partners_say))
        return model if self.limits is None else chain(model, self.limits)

    @property
    def target_transform(self) -> Array | None:
        return None if self.warp is None else np.array(astuple(self.warp))

    @property
    def robust_weights(self) -> Array:
        return np.ones(self.n_rows) if self.row_weights is None else self.row_weights

    @property
    def sections(self) -> tuple[Record, ...]:
        return self, *self.choices, *filter(None, [self.scores])


def is_same(first: Any, second: Any) -> bool:
    """Of two values of a parameter or of a fitted attribute."""
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(is_same, first, second))
    return np.array_equal(first, second)


def _side_by_side(stages: Sequence[Stage]) -> Stage:
    half = len(stages) // 2
    return Beside(_side_by_side(stages[:half]), _side_by_side(stages[half:])) if half else stages[0]


class Fitted(Record):
    n_features_in: Annotated[int, "columns"]
    n_targets: Annotated[int, "targets"]  # or, for classes, scores
    schema: Annotated[Schema, "columns inputs"]  # from the user's columns to encoded rows
    feature_names_in: Annotated[Array, "columns", np.object_] | None
    target_is_1d: bool
    is_bounded: bool  # whether a far input is held at the domain's bound
    fits: tuple[Fit, ...] = ()
    classes: Annotated[Array, "classes", np.generic] | None = None
    class_weight: Annotated[Array, "classes"] | None = None
    held_rows: Annotated[HeldRows, "fields targets"] | None = None  # of a young stream

    def check(self, sizes: Sizes) -> None:
        n_targets = self.n_targets
        require(
            sorted(self.order) == list(range(len(self.order))) and len(self.order) == n_targets,
            "the fits do not hold each target once",
        )
        require(n_targets == 1 or not self.target_is_1d, "target_is_1d does not fit the model")
        names = () if self.feature_names_in is None else self.feature_names_in
        require(all(isinstance(name, str) for name in names), "feature_names_in_ must be strings")
        require(self.domain or not self.is_bounded, "a bounded model has no domain")
        require(sizes.get("fields") in (None, self.schema.n_fields), "held_rows do not fit the schema")
        n_classes = sizes.get("classes", n_targets)
        require(
            n_targets == (1 if self.classes is not None and n_classes == 2 else n_classes),
            "classes_ does not fit the model",
        )

    @property
    def domain(self) -> Domain | None:
        """The inputs are the same for all fits, so the first one's serves."""
        return self.fits[0].domain

    @property
    def order(self) -> Indices:
        """The target of each of the fits' outputs, side by side."""
        return np.concatenate([fit.targets for fit in self.fits])

    def in_targets_order(self, of_fits: Sequence[Array]) -> Array:
        """Arrays whose last axis is each fit's targets, as one."""
        return np.concatenate(of_fits, axis=-1)[..., np.argsort(self.order)]

    @cached_property
    def model(self) -> Stage:
        """From encoded rows to (rows, outputs)."""
        model = _side_by_side([fit.model for fit in self.fits])
        if len(self.fits) > 1 and (np.diff(order := self.order) < 0).any():
            model = chain(model, Dense(np.eye(len(order))[order], np.zeros(len(order))))
        return chain(self.domain.bound, model) if self.domain and self.is_bounded else model

    def by_target(self, values: Sequence[Any]) -> Any:
        """The one value that all the fits have, or else a dict from each target's number to its own."""
        if all(is_same(value, values[0]) for value in values[1:]):
            return values[0]
        of_outputs = [value for fit, value in zip(self.fits, values, strict=True) for _ in fit.targets]
        return {target: of_outputs[output] for target, output in enumerate(np.argsort(self.order))}

    def shown(self, name: str) -> Any:
        """The field of this name, here or in the fits."""
        if (value := getattr(self, name, None)) is not None:
            return value
        values = [getattr(each, name) for fit in self.fits for each in fit.sections if hasattr(each, name)]
        if len(values) != len(self.fits):
            raise AttributeError(name)
        return self.by_target(values)
