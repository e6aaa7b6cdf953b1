"""What the classifiers choose for themselves."""

import numpy as np
import pytest
from catalogue import CLASSIFIERS, draw, each, make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import elmfast
from elmfast._ext.evidence import SQUARES
from elmfast._tuning.class_likelihood import ClassLikelihood, Sites
from elmfast._tuning.likelihood import Covariance


def loss_of(model, X, y):
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


def grades(n_rows, seed):
    """Four classes in a row, so that two lie between others."""
    X, values = draw(n_rows, seed)
    return X, np.digitize(values, [0.3, 1, 1.7])


def test_the_labels_likelihood_is_nearly_exact_and_has_its_own_gradient(isa):
    x, labels = np.linspace(0, 3, 7), np.array([1.0, 1, -1, 1, -1, -1, -1])[:, None]

    def settled(gamma, amplitude):
        smooth = [(SQUARES, gamma, x)], np.ones(1), np.array([amplitude]), False
        likelihood = ClassLikelihood(labels, np.ones(7, bool), [np.arange(7)], False, Sites.first(labels.T))
        return [likelihood.score(Covariance([smooth], amplitude)) for _ in range(12)][-1]

    score, covariance = settled(0.5, 3.0), 3 * np.exp(-0.5 * (x[:, None] - x) ** 2) + np.eye(7)
    exact = multivariate_normal(cov=covariance * labels * labels.T, seed=0).cdf(np.zeros(7))
    assert score.cost == pytest.approx(-np.log(exact), abs=0.02)
    moved = settled(0.5 * 1.0001, 3.0), settled(0.5, 3 * 1.0001)
    assert_allclose(score.gradient, [(each.cost - score.cost) / 1e-4 for each in moved], atol=1e-3)


@each(CLASSIFIERS)
def test_the_score_map_sharpens_classes_that_lie_between_others(name):
    (X, y), (new, labels) = grades(400, 0), grades(2000, 1)
    model = make(name).fit(X, y)
    assert loss_of(model, new, labels) < 0.97 * loss_of(make(name, score_map=None).fit(X, y), new, labels)
    probabilities = model.predict_proba(new)
    assert_allclose(probabilities, softmax(model.probability_slope_ * model.decision_function(new), axis=1), atol=1e-12)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(new))


@each(CLASSIFIERS)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_fitted_values_rebuild_the_probabilities(name, n_classes):
    X, y = grades(150, 0)
    model = make(name).fit(X, y := y * n_classes // 4)
    fitted = {key: getattr(model, f"{key}_") for key in model.get_params() if hasattr(model, f"{key}_")}
    rebuilt = make(name, **fitted | {"class_weight": None}).fit(X, y)
    assert_allclose(rebuilt.predict_proba(X), model.predict_proba(X), atol=1e-7)
    with pytest.raises(ValueError, match="score_map must have shape"):
        make(name, score_map=np.ones((3, 3))).fit(X, y)


@each(CLASSIFIERS)
def test_the_held_out_log_loss_of_small_tables_is_honest(name):
    """Twelve idle inputs give the tuning much to overfit."""
    rng, told, real = np.random.default_rng(0), [], []
    for _ in range(8):
        X = rng.normal(size=(1100, 14))
        y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * rng.normal(size=1100) > 0
        model = make(name).fit(X[:100], y[:100])
        told.append(model.summary().held_out_log_loss)
        real.append(loss_of(model, X[100:], y[100:]))
    assert np.mean(told) == pytest.approx(np.mean(real), rel=0.15)


@each(CLASSIFIERS)
@pytest.mark.parametrize("shares", [[0.95, 0.05], [0.6, 0.25, 0.1, 0.05]])
def test_without_signal_the_probabilities_are_the_shares(name, shares):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2400, 5)), rng.choice(len(shares), 2400, p=shares)
    model = make(name).fit(X[:400], y[:400])
    assert loss_of(model, X[400:], y[400:]) < 1.04 * log_loss(y[400:], np.tile(shares, (2000, 1)))


@each(CLASSIFIERS)
def test_a_linear_border_among_many_inputs_is_found(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, 100))
    y = X.sum(axis=1) + 3 * rng.normal(size=1300) > 0
    model, linear = (each.fit(X[:300], y[:300]) for each in (make(name), LogisticRegression(C=0.1)))
    assert model.summary().held_out_log_loss < 1.03 * model.summary().linear_log_loss
    assert loss_of(model, X[300:], y[300:]) < 1.15 * loss_of(linear, X[300:], y[300:])


@each(CLASSIFIERS)
@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 30), (3, 300), (6, 6), (6, 12)])
def test_classes_that_lie_far_apart_are_all_right(name, n_classes, n_rows):
    y = np.arange(n_rows + 100) % n_classes
    rng = np.random.default_rng(0)
    X = 20 * rng.normal(size=(n_classes, 8))[y] + rng.normal(size=(len(y), 8))
    assert make(name).fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:]) == 1


@each(CLASSIFIERS)
def test_a_fine_pattern_is_found(name):
    X = np.random.default_rng(0).uniform(0, 5, (1500, 2))
    y = np.floor(X).sum(axis=1) % 2
    assert make(name).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.8


@each(CLASSIFIERS)
def test_many_classes(name):
    rng = np.random.default_rng(0)
    centers, y = rng.normal(size=(150, 6)), rng.permutation(1400) % 150
    X = centers[y] + 0.25 * rng.normal(size=(1400, 6))
    best = np.mean(np.square(X[900:, None] - centers).sum(axis=2).argmin(axis=1) == y[900:])
    assert make(name).fit(X[:900], y[:900]).score(X[900:], y[900:]) > best - 0.1


@each(CLASSIFIERS)
def test_groups_keep_replicates_from_making_it_sure(name):
    rng, groups = np.random.default_rng(0), np.tile(np.arange(60), 4)
    X, y = rng.normal(size=(60, 3))[groups] + 0.02 * rng.normal(size=(240, 3)), rng.integers(2, size=60)[groups]
    assert loss_of(make(name).fit(X, y, groups=groups), rng.normal(size=(500, 3)), np.arange(500) % 2) < 0.75


def test_a_stream_keeps_the_score_map():
    (X, y), (new, _) = grades(400, 0), grades(1000, 1)
    model = elmfast.ELMClassifier(random_state=0).fit(X[:399], y[:399])
    score_map, before = model.score_map_, model.predict_proba(new)
    assert np.array_equal(model.partial_fit(X[399:], y[399:]).score_map_, score_map)
    assert np.abs(model.predict_proba(new) - before).mean() < 0.01
