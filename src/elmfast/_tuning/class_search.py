"""A classifier's kernel, by the log loss of its held-out probabilities.

Marginal likelihood reads ±1 targets as measurements. Where the classes hardly overlap it finds no noise, and fits the
steps between them with a vanishing ridge. So its choice is only one start here, and a plain Gaussian is the other.
"""

from collections.abc import Sequence
from functools import cache, partial

from elmfast._data.rows import Block
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._ext.runtime import parallel_map
from elmfast._solvers.base import Folds, out_of_fold
from elmfast._tuning.kernel_choice import KernelChoice
from elmfast._uncertainty.probabilities import held_out_log_loss

_SEARCH_ROWS = 1200
_GAMMA_STEP, _ALPHA_STEP = 2.0, 6.0
_MOST_STEPS = 6  # each way
_LEAST_GAIN = 0.003  # as a share of the loss
_LEAST_START_ALPHA = 1e-2  # per unit of row weight


def _loss(choice: KernelChoice, block: Block, folds: Folds | None, fit_intercept: bool) -> float:
    solver = choice.solver(block, fit_intercept)
    held_out = (
        out_of_fold(solver, block.weights, folds) if folds else solver.solve(block.weights, leave_one_out=True).left_out
    )
    assert held_out is not None
    return held_out_log_loss(block.Y, held_out.residuals, block.weights)


def choose_for_classes(
    diagnosis: Diagnosis,
    starts: Sequence[KernelChoice],
    moves_gamma: bool,
    moves_alpha: bool,
    fit_intercept: bool,
) -> KernelChoice:
    """Walk the scale and the ridge from each start, and take the best end."""
    sample = diagnosis.trusted(_SEARCH_ROWS)
    if len(sample.indices) < 3:
        return starts[0]
    block, folds = sample.block, diagnosis.folds_of(sample)
    loss_of = partial(_loss, block=block, folds=folds, fit_intercept=fit_intercept)
    least_alpha = _LEAST_START_ALPHA * (1.0 if block.weights is None else float(block.weights.mean()))
    directions = [(1, 0), (-1, 0)] * moves_gamma + [(0, 1), (0, -1)] * moves_alpha

    def walk(start: KernelChoice) -> tuple[float, KernelChoice]:
        alpha = max(start.alpha, least_alpha) if moves_alpha else start.alpha

        @cache
        def visit(i: int, j: int) -> tuple[float, KernelChoice]:
            choice = start._replace(gammas=start.gammas * _GAMMA_STEP**i, alpha=alpha * _ALPHA_STEP**j)
            return loss_of(choice), choice

        i = j = 0
        for di, dj in 2 * directions:
            while max(abs(i + di), abs(j + dj)) <= _MOST_STEPS and (
                visit(i + di, j + dj)[0] < (1 - _LEAST_GAIN) * visit(i, j)[0]
            ):
                i, j = i + di, j + dj
        return visit(i, j)

    ends = parallel_map(walk, starts)
    best = min(loss for loss, _ in ends)
    return next((choice for loss, choice in ends if loss <= (1 + _LEAST_GAIN) * best), starts[0])
