"""A soft sensor from a historian's frame and a lab's: align, impute, lag, fit, then follow the plant online.

The rule throughout: an estimate for time t uses only what was known at t.
"""

import numpy as np
import pandas as pd

from elmfast import ELMRegressor

DEAD_TIME = pd.Timedelta("20min")  # from the sensors to the sampling point
LAB_DELAY = pd.Timedelta("2h")  # from taking a sample to its result
LAGS = (0, 1, 3)  # in sensor rows


def simulate_plant(days=34, seed=0):
    """Sensors every 5 minutes, with gaps; a lab sample about every hour, with typing errors; one lasting shift."""
    rng = np.random.default_rng(seed)
    time = pd.date_range("2024-03-01", periods=days * 288, freq="5min")
    swings = pd.DataFrame(rng.standard_normal((len(time), 3)), time).ewm(span=12, adjust=False).mean() * 3.5
    heat, feed, pressure = (swings[column] for column in swings)
    sensors = pd.DataFrame({"temperature": 350 + 8 * heat, "feed": 42 + 3 * feed, "pressure": 2.1 + 0.1 * pressure})
    sensors = sensors.mask(rng.random(sensors.shape) < 0.03)

    new_catalyst = 0.8 * (time > "2024-03-16")
    purity = (95 + np.tanh(heat) - 0.4 * feed + 0.2 * heat * pressure + new_catalyst).shift(freq=DEAD_TIME)
    samples = purity.iloc[12:-12:12]
    lab = pd.DataFrame({"sampled": samples.index, "purity": samples.to_numpy() + rng.normal(0, 0.1, len(samples))})
    lab["sampled"] += pd.to_timedelta(rng.integers(0, 5, len(lab)), "min")
    lab.loc[rng.random(len(lab)) < 0.02, "purity"] /= 10
    return sensors, lab


def make_inputs(sensors):
    """A gap takes the last reading, for up to an hour. Interpolating would look ahead."""
    filled = sensors.ffill(limit=12)
    return pd.concat([filled.shift(lag).add_suffix(f"_lag{lag}") for lag in LAGS], axis=1).dropna()


def join_lab(inputs, lab):
    """Each sample gets the last sensor row from before its material passed the sensors."""
    keyed = lab.assign(passed=lab["sampled"] - DEAD_TIME, reported=lab["sampled"] + LAB_DELAY)
    keyed["passed"] = keyed["passed"].astype(inputs.index.dtype)
    joined = pd.merge_asof(keyed, inputs, left_on="passed", right_index=True, tolerance=pd.Timedelta("10min"))
    return joined.dropna()


def run(sensors, lab, start, update=True):
    """Fit on the results known at `start`. Then estimate each later sample as it is taken."""
    inputs = make_inputs(sensors)
    rows, columns = join_lab(inputs, lab), inputs.columns
    known = rows[rows["reported"] <= start]
    model = ELMRegressor(loss="correntropy", forgetting=0.97, random_state=0).fit(known[columns], known["purity"])

    estimates, before = {}, start
    for label, now in rows.loc[rows["sampled"] > start, "sampled"].items():
        arrived = rows[(before < rows["reported"]) & (rows["reported"] <= now)]
        if update and len(arrived):
            model.partial_fit(arrived[columns], arrived["purity"])
        x = rows.loc[[label], columns]
        lower, upper = model.predict_interval(x, coverage=0.9)
        estimates[now], before = (model.predict(x)[0], lower[0], upper[0], rows.at[label, "purity"]), now
    return pd.DataFrame.from_dict(estimates, orient="index", columns=["estimate", "lower", "upper", "lab"])


if __name__ == "__main__":
    sensors, lab = simulate_plant()
    errors = {}
    for name, update in (("frozen", False), ("updated", True)):
        result = run(sensors, lab, start=pd.Timestamp("2024-03-15"), update=update)
        errors[name] = (result["estimate"] - result["lab"]).abs().median()
        covered = result["lab"].between(result["lower"], result["upper"]).mean()
        print(f"{name:8} median error {errors[name]:.2f}; {covered:.0%} of lab values inside the 90% interval")
