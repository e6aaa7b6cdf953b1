import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elmfast.datasets import add_outliers, make_sinc


@pytest.mark.parametrize("snr", [25, 10, 0])
def test_sinc_has_the_asked_signal_to_noise_ratio(snr):
    X, clean = make_sinc(50_000, snr=None, random_state=0)
    same_X, noisy = make_sinc(50_000, snr=snr, random_state=0)
    assert_array_equal(X, same_X)
    assert_allclose(clean, np.sin(X[:, 0]) / X[:, 0], atol=1e-15)
    assert 10 * np.log10(np.mean(clean**2) / np.mean((noisy - clean) ** 2)) == pytest.approx(snr, abs=0.1)


@pytest.mark.parametrize("shape", [(200,), (200, 3)])
def test_outliers_move_the_marked_rows_and_no_others(shape):
    y = np.random.default_rng(0).normal(50, 3, shape)
    y.flags.writeable = False
    spoilt, is_outlier = add_outliers(y, 0.15, size=4, random_state=1)
    moves = (spoilt - y) / y.std(axis=0)
    assert is_outlier.sum() == 30
    assert not moves[~is_outlier].any()
    assert 2 <= np.abs(moves[is_outlier]).min() < np.abs(moves).max() <= 6
    assert moves.min() < 0 < moves.max()
    assert_array_equal(add_outliers(y, 0.15, size=4, random_state=1)[0], spoilt)


def test_outliers_can_lie_on_one_side():
    assert (add_outliers(np.zeros(50), 1, upward=1)[0] > 0).all()


def test_a_constant_target_can_be_spoilt():
    spoilt, is_outlier = add_outliers([0.1] * 10, 0.2, random_state=np.random.RandomState(0))
    assert_array_equal(np.abs(spoilt - 0.1) > 2, is_outlier)
    assert is_outlier.sum() == 2


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: make_sinc(0), "n_samples"),
        (lambda: make_sinc(snr=np.nan), "snr"),
        (lambda: add_outliers([1, 2], 20), "fraction"),
        (lambda: add_outliers([1, 2], size=0), "size"),
        (lambda: add_outliers([1, 2], upward=-1), "upward"),
        (lambda: add_outliers([1, np.nan]), "y, first at row 1"),
    ],
)
def test_a_bad_argument_is_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()
