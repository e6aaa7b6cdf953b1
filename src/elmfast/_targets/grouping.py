"""Which targets may share one fit.

One fit has one set of input weights, one ridge and one verdict on each row. So a few targets are fitted one by one.
Many are probed first, by a ridge regression on a random layer that serves all of them at once. Targets go together
if it predicts them equally well, from the same inputs, and if their bad values would not cost each other many rows.
The probe is too coarse to tell low noise from very low noise, so a group's own fit may still divide it.
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from elmfast._data.blocks import Block, thinned
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._numbers import TINY, TRACE
from elmfast._report.summary import FitSummary
from elmfast._robust.deviation import robust_deviation
from elmfast._solvers.factor import add_to_diagonal
from elmfast._solvers.ridge_path import LINEAR_ALPHAS, RidgePath, best_ridges
from elmfast._stages.codes import standardised
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array, Indices

_FEW_TARGETS = 8
_PROBED_ROWS, _NODES, _SLOPE_ROWS = 1000, 256, 64
_RIDGES = LINEAR_ALPHAS[::2]
_ALIKE = 0.3  # a distance between two profiles: a factor of 2 in the squared error
_MOST_UNLIKE = 1.5  # between the shares of their deviations that a fit leaves unexplained
_LEAST_NOISE = 1e-4  # of a target's variance
_GROSS = 8.0  # robust deviations
_SPARED_SHARE = 0.03  # of the rows, which a target may lose to the others' bad values


def _probe(U: Array, Y: Array) -> tuple[Array, Array]:
    """The leave-one-out residuals, and the mean squared slopes as (inputs, targets). Y is centred."""
    (n_rows, n_inputs), rng = U.shape, np.random.default_rng(0)
    # Each node sees a few inputs, so that a target that depends on a few is found among many.
    weights = rng.standard_normal((n_inputs, _NODES)) * (rng.random((n_inputs, _NODES)) < 2 / n_inputs)
    phases = U @ weights + rng.uniform(0, 2 * np.pi, _NODES)
    H = np.hstack([np.sin(phases) / np.sqrt(_NODES), U / np.sqrt(n_inputs)])
    path = RidgePath.of(block := Block.even(H, Y))
    residuals = path.residuals(block, _RIDGES, leave_out=True)
    best = best_ridges(residuals)
    solutions = path.vectors.T @ (path.projections / (path.values[:, None] + n_rows * _RIDGES[best]))
    of_nodes, of_inputs = np.split(solutions, [_NODES])
    gains = np.cos(thinned(phases, _SLOPE_ROWS)) / np.sqrt(_NODES)
    slopes = sum(np.square(weights * gain @ of_nodes + of_inputs / np.sqrt(n_inputs)) for gain in gains)
    return residuals[:, best, np.arange(len(best))], np.asarray(slopes)


def _noise_beside_few_signals(Y: Array) -> Array | None:
    """Each target's share of noise, if all are mixtures of a few signals. It is then what the others leave of it.

    In those units, the eigenvalues of pure noise stay below the edge of Marchenko and Pastur's law.
    """
    (n_rows, n_targets), U = Y.shape, standard_scale(Summary.of(Y))(Y)
    if n_rows < 2 * n_targets:
        return None
    scatter = add_to_diagonal(U.T @ U / (n_rows - n_targets), _LEAST_NOISE)
    noise = 1 / np.linalg.inv(scatter).diagonal()
    values = np.linalg.eigvalsh(scatter / np.sqrt(np.outer(noise, noise)))
    n_signals = np.count_nonzero(values > 2 * (1 + np.sqrt(n_targets / n_rows)) ** 2)
    return noise if 0 < n_signals * _FEW_TARGETS <= n_targets else None


def _profiles(block: Block, levels: Array) -> tuple[Array, Array]:
    """A point for each target, which is near those of its like; and (targets, rows) marks on what may be bad values."""
    Y = block.Y - np.median(block.Y, axis=0)
    # A value that most rows share, such as 0, says nothing of the size of the others.
    is_tied = np.mean(Y == 0, axis=0) > 0.4
    Y = Y / [robust_deviation(y[y != 0]) if y.any() else 1.0 for y in Y.T]
    tame = np.clip(Y, -_GROSS, _GROSS)
    level = tame.mean(axis=0)
    residuals, slopes = _probe(np.clip(standardised(Summary.of(block.X), levels)(block.X), -4, 4), tame - level)
    unexplained = np.clip((np.square(residuals).mean(axis=0) + TINY) / (tame.var(axis=0) + TINY), _LEAST_NOISE, 1)
    relevance = np.sqrt(slopes / (slopes.sum(axis=0) + TINY) * (1 - unexplained))
    errors = (residuals + Y - tame).T
    suspect = [np.abs(e) > _GROSS * max(robust_deviation(e), tied) for e, tied in zip(errors, is_tied, strict=True)]
    noise = _noise_beside_few_signals(tame)
    points = np.column_stack([np.log10(unexplained), relevance.T]) if noise is None else np.log10(noise)[:, None]
    return points, np.array(suspect)


def gathered(targets: Iterable[int], joins: Callable[[list[int], int], bool]) -> list[Indices]:
    """Each target in turn goes to the first group that it `joins`, or else starts one."""
    groups: list[list[int]] = []
    for target in targets:
        if (group := next((group for group in groups if joins(group, target)), None)) is None:
            groups.append(group := [])
        group.append(target)
    return list(map(np.sort, groups))


def group_targets(rows: Rows, judges: bool) -> list[Indices]:
    """`judges` says that a row with a bad value will be rejected, for all the targets of its group."""
    if rows.n_targets <= _FEW_TARGETS:
        return list(np.arange(rows.n_targets)[:, None])
    profiles, suspect = _profiles(rows.spread(_PROBED_ROWS), rows.levels)
    tree = linkage(profiles, "complete")
    labels = fcluster(tree, _ALIKE, "distance")
    suspect &= judges
    counts = suspect.sum(axis=1)

    def joins(group: list[int], target: int) -> bool:
        """The first of a group has the fewest bad values, and so loses the most rows to the others'."""
        n_lost = suspect[[*group, target]].any(axis=0).sum() - counts[group[0]]
        return bool(labels[target] == labels[group[0]] and n_lost <= _SPARED_SHARE * suspect.shape[1])

    return sorted(gathered(np.argsort(counts, kind="stable"), joins), key=min)


def divided(group: Indices, summary: FitSummary | None) -> list[Indices]:
    """The targets of a fitted group by how noisy they are, or nothing if its held-out errors are alike."""
    if summary is None or summary.held_out_rmse is None or summary.mean_rmse is None:
        return []
    noise = np.log(np.atleast_1d(np.divide(summary.held_out_rmse, summary.mean_rmse + TINY)).clip(TRACE, 1))
    bands = (noise - noise.min()) // np.log(_MOST_UNLIKE)
    return [group[bands == band] for band in np.unique(bands)] if bands.max() > 0 else []
