import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

import elmfast
from elmfast import correntropy_weights, gaussian_gram, reference

X, Z = np.split(np.random.default_rng(0).standard_normal((190, 5)), [53])


@pytest.mark.parametrize("gram", [gaussian_gram, reference.gaussian_gram])
def test_gram_equals_scikit_learns(isa, gram):
    assert_allclose(gram(X, gamma=0.3), rbf_kernel(X, gamma=0.3), atol=1e-14)
    assert_allclose(gram(X[:1], Z, gamma=0.3), rbf_kernel(X[:1], Z, gamma=0.3), atol=1e-14)
    parts = np.array([rbf_kernel(X, Z, gamma=gamma) for gamma in (0.8, 0.1, 0.3)])
    assert_allclose(gram(X, Z, gamma=[0.8, 0.1, 0.3]), parts.mean(axis=0), atol=1e-14)
    assert_allclose(gram(X, Z, gamma=[0.8, 0.1, 0.3], weights=[2, 0, -1]), 2 * parts[0] - parts[2], atol=1e-14)


def test_gram_has_an_exact_diagonal_and_is_flat_at_gamma_zero(isa):
    assert_array_equal(gaussian_gram(100 * X, gamma=0.3).diagonal(), 1)
    assert_array_equal(gaussian_gram(X, Z, gamma=0), 1)


@pytest.mark.parametrize(
    "rows", [X + 1e7, np.vstack([X, X + 1e6]), np.vstack([X, [[1e150] * 5]])], ids=["far", "two clusters", "one wild"]
)
def test_gram_keeps_its_digits_far_from_the_origin(isa, rows):
    assert_allclose(gaussian_gram(rows, gamma=0.3), np.exp(-0.3 * cdist(rows, rows, "sqeuclidean")), atol=1e-12)


@pytest.mark.parametrize("convert", [np.asfortranarray, np.ndarray.tolist, pd.DataFrame, scipy.sparse.csr_array])
def test_gram_takes_any_table(convert):
    assert_array_equal(gaussian_gram(convert(X), convert(Z), gamma=0.3), gaussian_gram(X, Z, gamma=0.3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": -1}, "gamma must be at least 0"),
        ({"gamma": []}, "gamma must be"),
        ({"gamma": "auto"}, "gamma must be"),
        ({"gamma": None}, "gamma must be"),
        ({"gamma": [[1, 2]]}, "gamma must be"),
        ({"gamma": [1, 2], "weights": [1]}, "weights must have one value for each of the 2"),
        ({"weights": np.inf}, "weights must be"),
        ({"Z": Z[:, :4]}, "X has 5 columns and Z has 4"),
        ({"Z": np.vstack([Z[:3], [0, 0, np.nan, 0, 0]])}, "NaN.* Z, column 2, first at row 3"),
        ({"X": X[0]}, "X must have one row per sample"),
        ({"X": pd.DataFrame(X), "Z": pd.DataFrame(Z).iloc[:, ::-1]}, "same column names"),
    ],
)
def test_gram_names_a_bad_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        gaussian_gram(**{"X": X, "gamma": 1} | arguments)


def test_gram_refuses_what_cannot_fit_in_memory():
    with pytest.raises(MemoryError):
        gaussian_gram(np.zeros((5_000_000, 1)), gamma=1)


def test_the_reference_wavelet_follows_its_formula():
    u = np.sqrt(2 * 0.2) * (X[:, None] - Z)
    expected = np.prod(np.cos(1.75 * u) * np.exp(-(u**2) / 2), axis=2)
    assert_allclose(reference.wavelet_gram(X, Z, gamma=0.2), expected, atol=1e-14)


def test_weights_follow_the_formula(isa):
    residuals = Z[:, 0]
    assert_allclose(correntropy_weights(residuals, 0.7), np.exp(-(residuals**2) / (2 * 0.7**2)), rtol=1e-13)
    assert_allclose(correntropy_weights(Z, 2), reference.correntropy_weights(Z, 2), rtol=1e-13)
    assert_array_equal(correntropy_weights([0, 1e300], 1e-300), [1, 0])


def test_the_automatic_bandwidth_is_three_deviations_of_the_good_rows():
    residuals = np.append(np.random.default_rng(0).normal(0, 2, 20_000), [1e6] * 20)
    assert_allclose(correntropy_weights(residuals), correntropy_weights(residuals, 6), atol=0.03)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_automatic_weights_do_not_depend_on_units(unit):
    assert_allclose(correntropy_weights(unit * Z[:, 0]), correntropy_weights(Z[:, 0]), rtol=1e-12)


def test_the_automatic_bandwidth_does_not_collapse():
    weights = correntropy_weights(np.concatenate([np.zeros(100), X[:, 0], [1e4]]))
    assert weights[:-1].min() > 0.05
    assert weights[-1] < 1e-9
    assert_allclose(correntropy_weights([0] * 99 + [1e4]), [1] * 99 + [0], atol=1e-3)
    assert_array_equal(correntropy_weights(np.zeros(9)), 1)


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, np.inf, "wide", None, [1, 2]])
def test_weights_refuse_a_bad_bandwidth(bandwidth):
    with pytest.raises(ValueError, match="bandwidth must be"):
        correntropy_weights([1, 2], bandwidth)


def test_weights_name_a_bad_residual():
    with pytest.raises(ValueError, match=r"NaN.* residuals, first at row 1"):
        correntropy_weights([1, np.nan])


def test_show_config_names_the_instruction_set_threads_and_blas(isa, capsys):
    elmfast.show_config()
    assert f"Instruction set: {isa}" in (printed := capsys.readouterr().out)
    assert "Threads: " in printed
    assert "BLAS: " in printed


def test_the_functions_need_no_scikit_learn():
    code = (
        "import sys, elmfast; elmfast.gaussian_gram([[1]], gamma=1); elmfast.correntropy_weights([1, 2]);"
        "elmfast.pinv_solve([[1]], [1]); elmfast.reference; elmfast.datasets; sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
