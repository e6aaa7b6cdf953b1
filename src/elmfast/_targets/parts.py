"""A model made of one fit for each group of targets.

Such a model keeps each fit's attributes in `parts_`. A value that differs among the groups is a dict from each target's
number to its value, both as a fitted attribute and as a parameter.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, TypeAlias

import numpy as np

from elmfast._data.mapped import MappedTargets
from elmfast._data.rows import Rows
from elmfast._invariants import require
from elmfast._records import Record
from elmfast._stages.core import Dense, Stage, chain
from elmfast._stages.ranks import Beside
from elmfast._types import Indices

Attributes: TypeAlias = dict[str, Any]


class Part(Record):
    targets: Annotated[Indices, "targets"]
    fitted: dict[str, Any]  # as for a model of these targets alone


def with_targets(rows: Rows, targets: Indices | None) -> Rows:
    """None is all of them."""
    return rows if targets is None else MappedTargets(rows, partial(np.take, indices=targets, axis=1), len(targets))


def value_for(value: Any, targets: Indices | None) -> Any:
    """A parameter's value for a group."""
    return value[int(targets[0])] if targets is not None and isinstance(value, dict) else value


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(_same, first, second))
    return (
        np.array_equal(first, second)
        if isinstance(first, np.ndarray) or isinstance(second, np.ndarray)
        else first == second
    )


def by_target(parts: Sequence[Part], name: str) -> Any:
    """A fitted attribute: its one value, or each target's."""
    values = [part.fitted.get(name) for part in parts]
    if all(_same(value, values[0]) for value in values[1:]):
        return values[0]
    pairs = ((target, value) for part, value in zip(parts, values, strict=True) for target in part.targets.tolist())
    return dict(sorted(pairs, key=lambda pair: pair[0]))


def groups_given(parameters: dict[str, dict[int, Any]], n_targets: int) -> list[Indices]:
    """The targets for which these dicts hold the same values."""
    for name, values in parameters.items():
        require(len(values) == n_targets, f"{name} has values for {len(values)} targets, but y has {n_targets}.")
    groups: list[list[int]] = []
    for target in range(n_targets):
        alike = (group for group in groups if all(_same(each[target], each[group[0]]) for each in parameters.values()))
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(target)
    return [np.array(group) for group in groups]


def positions(parts: Sequence[Part]) -> Indices:
    """Where each target stands among the parts' outputs, side by side."""
    return np.argsort(np.concatenate([part.targets for part in parts]))


def _side_by_side(stages: Sequence[Stage]) -> Stage:
    half = len(stages) // 2
    return Beside(_side_by_side(stages[:half]), _side_by_side(stages[half:])) if half else stages[0]


def joined(parts: Sequence[Part]) -> Attributes:
    """The attributes of the whole model. The inputs are the same for all parts, so the first one's domain serves."""
    model, order = _side_by_side([part.fitted["model_"] for part in parts]), positions(parts)
    if (np.diff(order) < 0).any():
        model = chain(model, Dense(np.eye(len(order)).take(order, axis=1), np.zeros(len(order))))
    return {"parts_": tuple(parts), "model_": model, "domain_": parts[0].fitted["domain_"]}


def changed_by_part(fitted: Attributes, step: Callable[[Attributes, Indices | None], Attributes]) -> Attributes:
    """`step` takes the attributes of one fit and its targets, or None for all, and returns those that change."""
    if "parts_" not in fitted:
        return step(fitted, None)
    return joined([Part(part.targets, part.fitted | step(part.fitted, part.targets)) for part in fitted["parts_"]])
