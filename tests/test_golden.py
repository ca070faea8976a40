"""Pinned fits, which show whether a change to the code has moved any prediction.

After a change that is meant to, ``python -m tests.test_golden NAME ...`` pins those
fits again, or all of them if none is named.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import skcalib as sk
from skcalib import datasets
from tests.calibration.test_many_classes import SCORE as CLASS_SCORES
from tests.calibration.test_many_classes import make_classes
from tests.calibration.test_regressor import SCORE as VALUE
from tests.calibration.test_regressor import make_values

FOLDER = Path(__file__).parent / "golden"
SCORE = sk.ScoreColumn("pctr")
FIELDS = ["item", "category", "bid"]


def on_clicks(model, sampled=False):
    log = datasets.make_ctr_log(
        8000, n_items=80, ctr=0.15, miscalibration=2, as_frame=True, random_state=0
    )
    X, y = log.data, log.target
    kept = (y == 1) | (np.arange(len(y)) % 4 == 0)
    weight = np.where(y, 1, 4 * kept) if sampled else None
    return model.fit(X, y, weight).predict_proba(X[:12])[:, 1]


def on_many_classes():
    rng = np.random.default_rng(0)
    proba = rng.dirichlet(np.ones(4), 2000)
    y = (rng.random((2000, 1)) > proba.cumsum(axis=1)).sum(axis=1)
    model = sk.TemperatureScaler(sk.ScoreColumn([0, 1, 2, 3])).fit(proba**2, y)
    return model.predict_proba(proba[:3] ** 2).ravel()


def on_values():
    X, y, _ = make_values(8000, buyers=0.5)
    return sk.MBCTRegressor(VALUE, second_stage=None).fit(X, y).predict(X[:12])


def on_classes_by_segment():
    X, y, _ = make_classes(3000)
    model = sk.MBCTCalibrator(CLASS_SCORES, second_stage=None).fit(X, y)
    return model.predict_proba(X[:3]).ravel()


def on_auctions():
    log = datasets.make_auction_log(6000, as_frame=True, random_state=0)
    X, won = log.data, log.target
    model = sk.IPSWeighter(
        LogisticRegression(tol=1e-10),
        propensity=sk.KaplanMeierWinRate().fit(X, won),
        hide_columns=["pctr"],
    )
    return model.fit(X[won], log.click[won]).predict_proba(X[:12])[:, 1]


def audit():
    log = datasets.make_ctr_log(8000, ctr=0.15, as_frame=True, random_state=0)
    X, y = log.data, log.target
    report = sk.calibration_report(y, X["pctr"], groups=X[FIELDS], n_segments=4)
    return report.segments[["pcoc", "pcoc_low", "pcoc_high"]].to_numpy().ravel()


FITS = {
    "temperature": lambda: on_clicks(sk.TemperatureScaler(SCORE)),
    "many_classes": on_many_classes,
    "isotonic": lambda: on_clicks(
        sk.IsotonicGroupCalibrator(SCORE, group_by=FIELDS[:2])
    ),
    "isotonic_published": lambda: on_clicks(
        sk.IsotonicGroupCalibrator(SCORE, group_by=["category"], shrinkage=None)
    ),
    "mbct": lambda: on_clicks(sk.MBCTCalibrator(SCORE, split_by=FIELDS)),
    "mbct_sampled": lambda: on_clicks(
        sk.MBCTCalibrator(SCORE, second_stage=None), sampled=True
    ),
    "mbct_clustered": lambda: on_clicks(
        sk.MBCTCalibrator(
            SCORE,
            split_by=["category", "device"],
            cluster_column="item",
            second_stage=None,
        )
    ),
    "mbct_published": lambda: on_clicks(
        sk.MBCTCalibrator(SCORE, split_by=FIELDS, shrinkage=None, min_leaf_size=200)
    ),
    "refine": lambda: on_clicks(sk.RefineCalibrator(SCORE, group_by=FIELDS[:2])),
    "mbct_values": on_values,
    "mbct_classes": on_classes_by_segment,
    "auctions": on_auctions,
    "audit": audit,
}


@pytest.mark.filterwarnings("ignore:Poor overlap")
@pytest.mark.parametrize("name", FITS)
def test_a_fit_gives_its_pinned_numbers(name):
    pinned = json.loads((FOLDER / f"{name}.json").read_text())
    # Releases of NumPy and SciPy round differently, and Newton's method stops early.
    assert_allclose(FITS[name](), pinned, rtol=1e-5)


if __name__ == "__main__":
    for name in sys.argv[1:] or FITS:
        numbers = [float(f"{number:.10g}") for number in FITS[name]()]
        (FOLDER / f"{name}.json").write_text(json.dumps(numbers) + "\n")
