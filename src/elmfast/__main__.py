"""Backtest a soft sensor. Then fit robust kernel ELMs on bundled and generated data, beside the NumPy reference."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import elmfast
from elmfast import reference
from elmfast._robust.correntropy import REJECTED
from elmfast._types import Array
from elmfast.datasets import add_outliers, make_plant

Predict = Callable[[Array], Array]


def compare(title: str, table: tuple[Array, Array], outliers: float) -> None:
    """Split a table, and print a line for each model that is tried on it."""
    X, y = table
    # The inputs are scaled for the reference and ridge: elmfast would scale by itself.
    X, X_test, y, y_test = train_test_split(scale(X), y, random_state=0)
    y, is_outlier = add_outliers(y, outliers, random_state=0)
    print(f"\n{title}: {len(y):,} training rows, {X.shape[1]} inputs, {outliers:.0%} outliers")
    print("test RMSE   fit + predict".rjust(74))

    def run(label: str, fit: Callable[[], Predict]) -> tuple[Array, float]:
        time.sleep(0.1)  # the last model's BLAS workers spin for this long
        predicted = fit()(X_test)  # this also warms up
        seconds = timeit(lambda: fit()(X_test), number=1)
        print(f"  {label:<46}{root_mean_squared_error(y_test, predicted):>10.3f}{1e3 * seconds:>13.1f} ms")
        return predicted, seconds

    def run_estimator(label: str, model: Any) -> tuple[Array, float]:
        return run(label, lambda: model.fit(X, y).predict)

    run_estimator("ridge regression", RidgeCV())
    run_estimator('KernelELMRegressor(loss="squared")', elmfast.KernelELMRegressor(loss="squared", random_state=0))
    run_estimator("KernelELMRegressor()", default := elmfast.KernelELMRegressor(random_state=0))
    run_estimator("RandomScaleELMRegressor()", elmfast.RandomScaleELMRegressor(random_state=0))
    is_marked = is_outlier[default.robust_weights_ < REJECTED]
    print(f"  robust_weights_ < 0.1 marks {len(is_marked)} rows: {is_marked.sum()} of the {is_outlier.sum()} outliers")

    # The same model on both sides: three scales, and three correntropy steps.
    kernel: dict[str, Any] = {"alpha": 0.3, "gamma": np.array([0.05, 0.2, 0.8]) / X.shape[1]}
    loop: dict[str, Any] = {"bandwidth": y.std(), "max_iter": 3, "tol": 0}
    model = elmfast.KernelELMRegressor(loss="correntropy", standardize=False, **kernel, **loop)
    solve = partial(reference.kernel_elm, **kernel)
    ours, our_time = run_estimator("three scales, correntropy, parameters given", model)
    plain, plain_time = run(
        "the same by elmfast.reference (NumPy)", lambda: reference.correntropy_fit(solve, X, y, **loop)[0]
    )
    gap = np.abs(ours - plain).max()
    print(f"  {plain_time / our_time:.1f} times the reference's speed; predictions differ by at most {gap:.0e}")


def show_soft_sensor() -> None:
    sensors, lab = make_plant(failure=True, random_state=0)
    sensor = elmfast.SoftSensor(lab_delay="2h").fit(sensors, lab)
    backtest = sensor.backtest(sensors, lab)
    print(f"\nA soft sensor on a simulated column: {len(sensors):,} rows, {len(lab)} lab values, one failing sensor")
    print(backtest, sensor.inputs_.to_string(float_format="{:.3f}".format), sep="\n")
    print("Flagged rows, by suspect:", backtest.trend["suspect"].value_counts().to_dict())


def main() -> None:
    argparse.ArgumentParser(prog="python -m elmfast", description=__doc__).parse_args()
    elmfast.show_config()
    show_soft_sensor()
    compare("Diabetes", load_diabetes(return_X_y=True), outliers=0)
    compare("Friedman's function", make_friedman1(1600, 8, noise=0.5, random_state=0), outliers=0.2)


if __name__ == "__main__":
    main()
