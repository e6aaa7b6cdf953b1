"""Write model files of the less usual kinds, and what they answer: `python -m saved.variants`, in `tests`.

The files in `variants/` were written by elmfast 0.1.0. A file that exists is never written again.
"""

import json
from pathlib import Path

import numpy as np
from saved.write import answers, plant_rows, small, target_for

import elmfast

FOLDER = Path(__file__).parent / "variants"
GIVEN = {"alpha": 0.1, "input_scale": 1.0, "variable_weights": None, "input_transform": None}
ROBUST = {"loss": "correntropy", "calibrate": True}

# The estimator, its parameters, and the number of rows in each call. Several calls make a stream.
VARIANTS = {
    "stream_of_two_rows": ("ELMRegressor", GIVEN, [1, 1]),
    "stream_young": ("ELMRegressor", {}, [20, 25, 1, 1]),
    "stream_young_given": ("VariableWeightedELMRegressor", {"alpha": 0.1, "input_scale": 1.0}, [20, 25, 1, 1]),
    "stream_young_classes": ("ELMClassifier", {}, [40, 1, 1]),
    "stream_pending": ("ELMRegressor", {}, [500] + [1] * 35),
    "stream_anchored": ("ELMRegressor", {}, [500] + [1] * 133),
    "stream_forgetting": ("ELMRegressor", GIVEN | {"forgetting": 0.98, "direct_links": True}, [500, 30, 1, 1]),
    "stream_robust": ("ELMRegressor", GIVEN | ROBUST, [500, 40, 1, 1]),
    "stream_without_ridge": ("ELMRegressor", GIVEN | {"alpha": 0, "fit_intercept": False}, [500, 1, 1]),
    "stream_float32": ("ELMRegressor", GIVEN | {"dtype": np.float32}, [500, 20, 1]),
    "stream_classes": ("ELMClassifier", GIVEN | {"forgetting": 0.99}, [500, 20, 1]),
    "centers": ("KernelELMRegressor", {"n_centers": 15}, [100]),
    "centers_classes": ("KernelELMClassifier", {"n_centers": 15}, [100]),
    "centers_random_scale": ("RandomScaleELMRegressor", {"n_centers": 15}, [100]),
    "float32_rbf": ("VariableWeightedELMRegressor", {"dtype": np.float32}, [50]),
    "wavelet": ("KernelELMRegressor", {"kernel": "wavelet"}, [50]),
    "wavelet_centers": ("KernelELMRegressor", {"kernel": "wavelet", "n_centers": 15}, [100]),
    "scales_given": ("KernelELMRegressor", {"gamma": [0.1, 1.0], "scale_weights": [2, 1], "alpha": 0.1}, [30]),
}
LATER_CALLS = [1, 1, 1, 60, 1, 1]


def feed(model, counts, seed):
    """Call `partial_fit` on that many new rows in turn."""
    X, y = plant_rows(sum(counts), seed)
    y = target_for(model, y)
    classes = {"classes": ["high", "low", "normal"]} if y.dtype.kind == "U" else {}
    for count, stop in zip(counts, np.cumsum(counts), strict=True):
        model.partial_fit(X[stop - count : stop], y[stop - count : stop], **classes)
    return model


def begin_stream(name, parameters, counts):
    return feed(small(name, **{"forgetting": 1.0} | parameters), counts, seed=0)


def probe_rows():
    """The last one has a failed sensor."""
    X, _ = plant_rows(6, seed=1)
    X.loc[5, "temperature"] = 500.0
    return X


def listed_answers(model):
    return {method: values.tolist() for method, values in answers(model, probe_rows()).items()}


def write(variant):
    name, parameters, counts = VARIANTS[variant]
    if is_stream := len(counts) > 1:
        model = begin_stream(name, parameters, counts)
    else:
        model, (X, y) = small(name, **parameters), plant_rows(counts[0], seed=0)
        model.fit(X, target_for(model, y))
    elmfast.save(model, FOLDER / f"{variant}.npz")
    expected = {"as_saved": listed_answers(model)}
    if is_stream:
        expected["carried_on"] = listed_answers(feed(model, LATER_CALLS, seed=2))
    (FOLDER / f"{variant}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for variant in VARIANTS:
        if not (FOLDER / f"{variant}.npz").exists():
            write(variant)
