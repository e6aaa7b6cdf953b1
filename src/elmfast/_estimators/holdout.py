"""From `cv` and `groups` to the rows that are held out together."""

from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from elmfast._data.inputs import read_groups
from elmfast._data.rows import Rows
from elmfast._diagnosis.folds import Holdout


def holdout_of(rows: Rows, cv: Any, groups: Any, of_classes: bool = False) -> Holdout:
    codes = read_groups(groups, rows.n_rows)
    if codes is not None and not codes.any():
        raise ValueError("groups must hold at least two labels, so that one can be held out.")
    if cv is None:
        return Holdout(groups=codes)
    positions, target = np.arange(rows.n_rows), rows.targets()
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
