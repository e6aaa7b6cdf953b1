"""Fit the defaults on seeded problems of mixed kinds, and report the tail of their errors and coverages.

    python -m bench.mixtures [count] [first seed]

The error is over the better of ridge regression and the same model under the squared loss.
"""

import sys

import numpy as np
from sklearn.linear_model import RidgeCV

from bench.problems import problem
from elmfast import ELMRegressor, KernelELMRegressor

WORST_RATIO, LEAST_COVERAGE, ENOUGH_ROWS = 1.2, 0.8, 200


def measure(Model, task):
    """The error over the better peer's, and what the 90% intervals cover."""

    def error(model):
        return np.sqrt(np.mean((model.predict(task.X_test) - task.y_test) ** 2))

    model = Model(random_state=0).fit(task.X, task.y)
    # A fit that kept every row is its own squared-loss twin.
    squared = model if model.loss_ == "squared" else Model(loss="squared", random_state=0).fit(task.X, task.y)
    ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(task.X, task.y)
    lower, upper = model.predict_interval(task.X_test)
    return error(model) / min(error(squared), error(ridge)), np.mean((lower <= task.y_test) & (task.y_test <= upper))


def main(count=500, first=0):
    tasks, missed = [problem(seed) for seed in range(first, first + count)], False
    for Model in (KernelELMRegressor, ELMRegressor):
        ratios, coverages = np.array([measure(Model, task) for task in tasks]).T
        large = np.array([task.n_values >= ENOUGH_ROWS for task in tasks])
        poor, narrow = ratios > WORST_RATIO, large & (coverages < LEAST_COVERAGE)
        print(
            f"{Model.__name__}: median, 95%, 99% and worst",
            np.quantile(ratios, [0.5, 0.95, 0.99, 1]).round(2),
        )
        print(f"  too large an error: {poor.sum()} of {count}; too little coverage: {narrow.sum()} of {large.sum()}")
        for index in np.flatnonzero(poor | narrow):
            print(f"  {tasks[index].name}: ratio {ratios[index]:.2f}, coverage {coverages[index]:.2f}")
        missed |= (poor | narrow).any()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
