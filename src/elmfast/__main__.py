"""Backtest a soft sensor. Then fit robust kernel ELMs on bundled and generated data, beside the NumPy reference."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import elmfast
from elmfast import reference
from elmfast._robust.correntropy import REJECTED
from elmfast._types import Array
from elmfast.datasets import add_outliers, make_plant

Predict = Callable[[Array], Array]


class Comparison:
    """One table's split, and a printed line for each model tried on it."""

    def __init__(self, title: str, X: Array, y: Array, outliers: float = 0.0) -> None:
        X = StandardScaler().fit_transform(X)  # for the reference and ridge: elmfast would scale by itself
        self.X, self.X_test, y, self.y_test = train_test_split(X, y, random_state=0)
        self.y, self.is_outlier = add_outliers(y, outliers, random_state=0)
        print(f"\n{title}: {len(y):,} training rows, {X.shape[1]} inputs, {outliers:.0%} outliers")
        print(f"  {'':<46}{'test RMSE':>10}{'fit + predict':>16}")

    def run(self, label: str, fit: Callable[[Array, Array], Predict]) -> tuple[Array, float]:
        seconds = np.inf
        time.sleep(0.1)  # the last model's BLAS workers spin for this long
        for _ in range(2):  # the first is a warm-up
            start = time.perf_counter()
            predicted = fit(self.X, self.y)(self.X_test)
            seconds = min(seconds, time.perf_counter() - start)
        print(f"  {label:<46}{np.sqrt(np.mean((predicted - self.y_test) ** 2)):>10.3f}{1e3 * seconds:>13.1f} ms")
        return predicted, seconds

    def run_estimator(self, label: str, model: Any) -> tuple[Array, float]:
        return self.run(label, lambda X, y: model.fit(X, y).predict)

    def compare_defaults(self) -> None:
        self.run_estimator("ridge regression", RidgeCV())
        squared, default = (elmfast.KernelELMRegressor(loss=loss, random_state=0) for loss in ("squared", "auto"))
        if self.is_outlier.any():
            self.run_estimator('KernelELMRegressor(loss="squared")', squared)
        self.run_estimator("KernelELMRegressor()", default)
        self.run_estimator("RandomScaleELMRegressor()", elmfast.RandomScaleELMRegressor(random_state=0))
        if self.is_outlier.any():
            doubted = default.robust_weights_ < REJECTED
            found, wrong = (doubted & self.is_outlier).sum(), (doubted & ~self.is_outlier).sum()
            print(f"  robust_weights_ < 0.1 marks {found} of {self.is_outlier.sum()} outliers, and {wrong} good rows")

    def compare_with_reference(self) -> None:
        """The same model on both sides: three scales, and three correntropy steps."""
        kernel: dict[str, Any] = {"alpha": 0.3, "gamma": np.array([0.05, 0.2, 0.8]) / self.X.shape[1]}
        loop: dict[str, Any] = {"bandwidth": float(self.y.std()), "max_iter": 3, "tol": 0}
        model = elmfast.KernelELMRegressor(loss="correntropy", standardize=False, **kernel, **loop)
        solve = partial(reference.kernel_elm, **kernel)
        ours, our_time = self.run_estimator("three scales, correntropy, parameters given", model)
        plain, plain_time = self.run(
            "the same by elmfast.reference (NumPy)", lambda X, y: reference.correntropy_fit(solve, X, y, **loop)[0]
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
    for title, (X, y), outliers in (
        ("Diabetes", load_diabetes(return_X_y=True), 0.0),
        ("Friedman's function", make_friedman1(1600, 8, noise=0.5, random_state=0), 0.2),
    ):
        comparison = Comparison(title, X, y, outliers)
        comparison.compare_defaults()
        comparison.compare_with_reference()


if __name__ == "__main__":
    main()
