import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss

from elmfast import ELMClassifier, KernelELMClassifier, reference

BOTH = pytest.mark.parametrize(
    "make",
    [
        lambda **settings: ELMClassifier(40, alpha=0.1, input_scale=1.0, random_state=0, **settings),
        lambda **settings: KernelELMClassifier(alpha=1.0, gamma=0.2, **settings),
    ],
    ids=["elm", "kernel"],
)


def make_rows(n_rows, n_classes=3, seed=0, sharpness=2.0, bias=0.0):
    """Rows, labels, and the probabilities that the labels were drawn from."""
    rng = np.random.default_rng(seed)
    X, angles = rng.normal(size=(n_rows, 3)), np.arange(n_classes) * 2 * np.pi / n_classes
    logits = sharpness * (X[:, :1] * np.cos(angles) + np.sin(X[:, 1:2]) * np.sin(angles))
    logits[:, 0] += bias
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return X, (shares.cumsum(axis=1) < rng.random((n_rows, 1))).sum(axis=1), shares


def test_the_elm_equals_the_reference(isa):
    X, y, _ = make_rows(400)
    model = ELMClassifier(30, alpha=0.1, input_scale=1.0, standardize=False, random_state=0).fit(X, y)
    settings = {"weights": model.hidden_weights_, "bias": model.hidden_bias_, "alpha": 0.1, "fit_intercept": True}
    assert_allclose(model.decision_function(X), reference.elm(X, 2 * np.eye(3)[y] - 1, **settings)(X), atol=1e-9)
    assert_array_equal(model.predict(X), reference.elm_classifier(X, y, **settings)(X))


def test_the_kernel_scores_are_kernel_ridges(isa):
    X, y, _ = make_rows(300, 2)
    model = KernelELMClassifier(alpha=0.5, gamma=0.3, standardize=False, fit_intercept=False).fit(X, y)
    wanted = KernelRidge(0.5, kernel="rbf", gamma=0.3).fit(X, 2 * y - 1).predict(X)
    assert_allclose(model.decision_function(X), wanted, atol=1e-9, strict=True)


@BOTH
@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [-7, 40], [1.0, 2.0]])
@pytest.mark.parametrize("form", [np.array, list, pd.Series, pd.Categorical])
def test_any_labels(make, names, form):
    X, y, _ = make_rows(80, 2)
    model = make().fit(X, form([names[code] for code in y]))
    assert model.predict(X).tolist() == [names[code] for code in make().fit(X, y).predict(X)]
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))


@BOTH
def test_class_weights_are_sample_weights(make):
    X, y, _ = make_rows(300, bias=2)
    for class_weight, weights in ({1: 5.0}, np.where(y == 1, 5, 1)), ("balanced", (100 / np.bincount(y))[y]):
        wanted = make().fit(X, y, weights).predict_proba(X)
        assert_allclose(make(class_weight=class_weight).fit(X, y).predict_proba(X), wanted, atol=1e-9)


@BOTH
def test_bad_labels_are_named(make):
    X = np.eye(4)
    failures = {
        "NaN.*y.*row 2": [0, 1, np.nan, 1],
        "missing.*y.*row 1": np.array(["a", None, "b", "a"], object),
        "continuous": [0.5, 1.5, 2, 3],
        "Inconsistent": [0, 1, 0],
    }
    for message, y in failures.items():
        with pytest.raises(ValueError, match=message):
            make().fit(X, y)
    with pytest.raises(ValueError, match="class_weight"):
        make(class_weight={"c": 2}).fit(X, list("abab"))


@BOTH
@pytest.mark.parametrize(("n_classes", "sharpness", "bias"), [(2, 0.3, 0), (2, 2, 0), (2, 1, 3), (5, 3, 0)])
def test_probabilities_are_near_the_true_ones(make, n_classes, sharpness, bias):
    (X, y, _), (new, labels, shares) = (make_rows(1500, n_classes, seed, sharpness, bias) for seed in (0, 1))
    probabilities = make().fit(X, y).predict_proba(new)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(labels, probabilities) < log_loss(labels, shares) + 0.1
    for group in np.array_split(np.argsort(probabilities.ravel()), 10):
        assert abs(probabilities.ravel()[group].mean() - shares.ravel()[group].mean()) < 0.07


def test_a_model_that_memorises_noise_is_not_sure_of_itself():
    X, y, _ = make_rows(300, 2, sharpness=0)
    model = KernelELMClassifier(alpha=1e-3, gamma=10).fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert model.score(X, y) > 0.99
    assert model.predict_proba(make_rows(200, seed=1)[0]).max(axis=1).mean() < 0.6


def test_partial_fit_equals_fit_and_stays_calibrated():
    (X, y, _), (new, labels, shares) = make_rows(1500), make_rows(1500, seed=1)
    settings = {"alpha": 0.1, "input_scale": 1.0, "standardize": False, "class_weight": {0: 1.2}, "random_state": 0}
    model = ELMClassifier(30, **settings)
    for i in range(len(X)):
        model.partial_fit(X[i : i + 1], y[i : i + 1], classes=[2, 0, 1])
    assert_allclose(
        model.decision_function(new), ELMClassifier(30, **settings).fit(X, y).decision_function(new), atol=1e-8
    )
    assert log_loss(labels, model.predict_proba(new)) < log_loss(labels, shares) + 0.06


def test_partial_fit_needs_known_classes():
    X, model = np.eye(3), ELMClassifier()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, list("aba"))
    assert model.partial_fit(X[:1], ["b"], classes=list("abc")).predict(X).tolist() == list("bbb")
    for y in (list("abd"), [1, 2, 3]):
        with pytest.raises(ValueError, match="has the label"):
            model.partial_fit(X, y)
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, list("aba"), classes=list("ab"))


@pytest.mark.parametrize(("kind", "least"), [(KernelELMClassifier, 0.988), (ELMClassifier, 0.985)])
def test_pendigits(table, kind, least):
    X, y = table("pendigits")
    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // 5])
    model = kind(random_state=0).fit(X[train], y[train])
    assert model.score(X[test], y[test]) >= least
    assert abs(model.predict_proba(X[test]).max(axis=1).mean() - model.score(X[test], y[test])) < 0.01
