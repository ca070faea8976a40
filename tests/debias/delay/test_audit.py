import numpy as np
import pytest

from skcalib import DelayedFeedbackWrapper, ScoreColumn
from skcalib.datasets import make_delayed_log
from skcalib.metrics import calibration_report

LOG = make_delayed_log(as_frame=True, random_state=0)
X, y = LOG.data, LOG.target


def test_the_audit_passes_the_truth_and_finds_an_error_in_young_rows():
    times = {"age_column": "age", "delay_column": "delay"}
    by = ["campaign", "price"]
    model = DelayedFeedbackWrapper(ScoreColumn("pcvr"), **times, group_by=by).fit(X, y)
    groups = X[by].assign(young=X["age"] < 5)
    audit = {"groups": groups, "arrived_share": model.arrived_share(X)}
    assert not calibration_report(y, LOG.true_proba, groups=groups).passed
    assert calibration_report(y, LOG.true_proba, **audit).passed
    low = LOG.true_proba * np.where(groups["young"], 0.6, 1)
    report = calibration_report(y, low, **audit)
    assert not report.passed
    assert report.segments["field"][0] == "young"


@pytest.mark.parametrize("share", [np.full(len(y), 50), np.full(len(y), np.nan), [1]])
def test_a_bad_share_is_refused(share):
    with pytest.raises(ValueError, match="arrived_share"):
        calibration_report(y, LOG.true_proba, arrived_share=share)
