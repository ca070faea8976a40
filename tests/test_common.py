"""Checks that every public estimator must pass.

Each test folder's ``instances.py`` lists ``INSTANCES``, and declares the checks that
one of them cannot satisfy, with the reason, in ``expected_failures(estimator)``.
"""

import inspect
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator
from sklearn.utils.estimator_checks import parametrize_with_checks

TESTS = Path(__file__).parent
ABSENT = set() if find_spec("torch") else {"neural"}
AREAS = [
    import_module(".".join(path.relative_to(TESTS.parent).with_suffix("").parts))
    for path in sorted(TESTS.rglob("instances.py"))
    if path.parent.name not in ABSENT
]
INSTANCES = [instance for area in AREAS for instance in area.INSTANCES]
AREA_OF = {type(instance): area for area in AREAS for instance in area.INSTANCES}
PUBLIC = {
    cls
    for module in {"skcalib", "skcalib.neural"} - {f"skcalib.{name}" for name in ABSENT}
    if find_spec(module)
    for _, cls in inspect.getmembers(import_module(module), inspect.isclass)
    if issubclass(cls, BaseEstimator) and hasattr(cls, "fit")
}


def expected_failures(estimator):
    area = AREA_OF[type(estimator)]
    failures = dict(area.expected_failures(estimator))
    # The calibrators' two results agree within the checks' tolerance.
    if (
        hasattr(estimator, "fit_transform")
        and area.__name__ != "tests.calibration.instances"
    ):
        reason = "fit_transform is cross-fitted, so it differs from fit().transform()."
        failures["check_transformer_general"] = reason
        failures["check_transformer_data_not_an_array"] = reason
    return failures


# The checks fit on a few separable rows, where solvers rightly warn.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(INSTANCES, expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_every_public_estimator_is_checked():
    unchecked = PUBLIC - {base for cls in AREA_OF for base in cls.__mro__}
    expected = [] if find_spec("lifelines") else ["SurvivalWinRate"]
    assert [cls.__name__ for cls in unchecked] == expected
