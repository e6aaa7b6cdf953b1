"""From `cv` and `groups` to the rows that are held out together."""

from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from elmfast._data.rows import Rows
from elmfast._data.tables import in_memory
from elmfast._diagnosis.folds import Holdout
from elmfast._types import Indices


def _group_codes(groups: Any, n_rows: int) -> Indices:
    labels = np.asarray(in_memory(groups))
    if labels.shape != (n_rows,):
        raise ValueError(f"groups must have one label for each of the {n_rows} rows, but its shape is {labels.shape}.")
    names, codes = np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)
    if len(names) < 2:
        raise ValueError("groups must hold at least two labels, so that one can be held out.")
    return codes


def holdout_of(rows: Rows, cv: Any, groups: Any, of_classes: bool = False) -> Holdout:
    codes = None if groups is None else _group_codes(groups, rows.n_rows)
    if cv is None:
        return Holdout(groups=codes)
    positions, target = np.arange(rows.n_rows), rows.map_rows(attrgetter("Y"))
    labels = target[:, 0] if rows.n_targets == 1 else target.argmax(axis=1)
    by_groups = codes is not None and isinstance(cv, int | np.integer)
    splitter = GroupKFold(cv) if by_groups else check_cv(cv, labels, classifier=of_classes)
    try:
        splits = [(positions[train], positions[test]) for train, test in splitter.split(positions, labels, codes)]
    except IndexError as error:
        raise ValueError(f"cv must give indices of the {rows.n_rows} rows: {error}") from None
    if not splits:
        raise ValueError("cv gave no folds. A generator is used up by one fit: pass a list or a splitter.")
    return Holdout(splits, codes)
