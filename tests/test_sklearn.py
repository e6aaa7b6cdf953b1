import catalogue
import pytest
from sklearn.base import BaseEstimator
from sklearn.utils.estimator_checks import check_estimator

import elmfast

WEIGHTS_AS_REPEATS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


def test_the_catalogue_lists_every_estimator():
    public = {name: getattr(elmfast, name) for name in elmfast.__all__}
    found = {name for name, value in public.items() if isinstance(value, type) and issubclass(value, BaseEstimator)}
    assert found == {*catalogue.ESTIMATORS, "SoftSensor"}  # which takes two records in time, not X and y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@catalogue.each(catalogue.ESTIMATORS)
def test_check_estimator_passes_as_shipped(name):
    excused = dict.fromkeys(WEIGHTS_AS_REPEATS if name in catalogue.DRAWS_PER_ROW else [], "draws at random per row")
    results = check_estimator(getattr(elmfast, name)(), expected_failed_checks=excused, on_fail=None)
    failures = [
        f"{result['check_name']}: {result['exception']!r}" for result in results if result["status"] == "failed"
    ]
    assert not failures, "\n".join(failures)
    assert sum(result["status"] == "passed" for result in results) > 40
