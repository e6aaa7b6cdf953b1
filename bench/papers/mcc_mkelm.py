"""The MCC-MKELM paper: four algorithms on three tables (its section 4.1), and the noisy sinc (4.2).

docs/papers.md says which settings are printed and which are our reading.
"""

import numpy as np
from sklearn.model_selection import train_test_split

import elmfast
from bench.harness import format_time, load_table, markdown_table, timed
from elmfast.datasets import add_outliers, make_sinc

RUNS = 50
# The paper's range of scales for each table, and the error that it prints for algorithm 1.
TABLES = {"machine_cpu": (0.001, 0.0101), "auto_mpg": (0.015, 0.0098), "boston": (0.035, 0.0114)}
PRINTED_GAINS = {25: 0.2627, 20: 0.3604, 15: 0.4700, 10: 0.5134}
TAU, C, SIGMA = 0.5, 20, 0.5
BANDWIDTHS = (0.03, 0.1, 0.3, 1.0)


def random_scale(alpha, gamma_max, seed, bandwidth=None):
    """Algorithm 1, with its single weighted solve. Without a bandwidth, algorithm 2 on the same scales."""
    loss = {"loss": "squared"} if bandwidth is None else {"bandwidth": bandwidth, "max_iter": 1}
    return elmfast.RandomScaleELMRegressor(alpha=alpha, gamma_max=gamma_max, random_state=seed, **loss)


def algorithms(gamma_max, n_rows, seed):
    half_quadratic = {"loss": "correntropy", "bandwidth": SIGMA, "max_iter": 2000, "tol": 1e-6}
    return {
        "1: MCC-MKELM": random_scale(TAU, gamma_max, seed, SIGMA),
        "1 with σ = 0.1": random_scale(TAU, gamma_max, seed, 0.1),
        "2: random scales, squared loss": random_scale(TAU, gamma_max, seed),
        "3: half-quadratic ELM": elmfast.ELMRegressor(
            n_rows, activation="sigmoid", alpha=1 / C, input_scale=1.0, random_state=seed, **half_quadratic
        ),
        "4: coarse-to-fine wavelets": elmfast.CoarseToFineELMRegressor(
            kernel="wavelet", alpha=1 / C, gamma=gamma_max * np.array([1 / 16, 1 / 4, 1])
        ),
        "1 with elmfast's defaults": elmfast.RandomScaleELMRegressor(random_state=seed),
    }


def mean_and_error(values, form):
    return f"{np.mean(values):{form}} ± {np.std(values, ddof=1) / np.sqrt(len(values)):{form.lstrip('+')}}"


def gain(ours, theirs):
    """1 - our mean error over theirs, with the standard error of a ratio of paired means."""
    ratio = ours.mean() / theirs.mean()
    return mean_and_error(1 - ratio - (ours - ratio * theirs) / theirs.mean(), "+.1%")


def run_table(name):
    X, y = load_table(name)
    y, (gamma_max, printed) = (y - y.min()) / np.ptp(y), TABLES[name]
    figures = {}
    for seed in range(RUNS):
        X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.25, random_state=seed)
        for label, model in algorithms(gamma_max, len(X_train), seed).items():
            seconds, _ = timed(lambda model=model, rows=(X_train, y_train): model.fit(*rows))
            residuals = y_test - model.predict(X_test)
            correntropy = elmfast.correntropy_weights(residuals, SIGMA).mean()
            figures.setdefault(label, []).append((np.mean(residuals**2), correntropy, seconds))
    first = np.array(figures["1: MCC-MKELM"])[:, 0]
    for index, (label, runs) in enumerate(figures.items()):
        errors, correntropy, seconds = np.transpose(runs)
        lead = "" if label.startswith("1") else gain(first, errors)
        where = "" if index else f"{name} (printed: {printed})"
        yield (
            where,
            label,
            mean_and_error(errors, ".4f"),
            lead,
            f"{correntropy.mean():.4f}",
            format_time(np.median(seconds)),
        )


def sinc_errors(snr, outliers, model_for):
    """Each run's mean squared distance from the clean curve."""
    grid, curve = make_sinc(500, snr=None, random_state=RUNS)
    errors = []
    for seed in range(RUNS):
        X, y = make_sinc(200, snr=snr, random_state=seed)
        model = model_for(seed).fit(X, add_outliers(y, outliers, random_state=seed)[0])
        errors.append(np.mean((model.predict(grid) - curve) ** 2))
    return np.array(errors)


def run_sinc(snr, outliers):
    """With given parameters, algorithm 1 gets the bandwidth that is best on the test curve, which favours it."""
    pairs = []
    for alpha, gamma_max in ((TAU, 30.0), (1e-4, 300.0)):
        squared, *robust = (
            sinc_errors(snr, outliers, lambda seed, a=alpha, g=gamma_max, b=sigma: random_scale(a, g, seed, b))
            for sigma in (None, *BANDWIDTHS)
        )
        pairs.append((min(robust, key=np.mean), squared))
    pairs.append(
        [
            sinc_errors(
                snr, outliers, lambda seed, loss=loss: elmfast.RandomScaleELMRegressor(loss=loss, random_state=seed)
            )
            for loss in ("correntropy", "squared")
        ]
    )
    noise = f"{snr} dB" + (f", {outliers:.0%} impulses" if outliers else "")
    printed = "" if outliers else f"{PRINTED_GAINS[snr]:+.1%}"
    return noise, printed, *(f"{gain(robust, squared)} of {squared.mean():.1e}" for robust, squared in pairs)


def main():
    print(f"Sinc: algorithm 1's gain over algorithm 2's MSE; mean ± standard error of {RUNS} runs.\n")
    rows = [run_sinc(snr, 0) for snr in PRINTED_GAINS] + [run_sinc(20, 0.1)]
    print(markdown_table(("Noise", "Printed", "alpha = 0.5", "Overfitted", "Both tuned"), rows))
    print(f"\nTables: mean ± standard error of {RUNS} random 75/25 splits, the target scaled to [0, 1].\n")
    rows = [row for name in TABLES for row in run_table(name)]
    print(markdown_table(("Table", "Algorithm", "Test MSE", "Gain of 1", "Correntropy", "Fit time"), rows))
