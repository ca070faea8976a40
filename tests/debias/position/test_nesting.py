import pytest
from sklearn.linear_model import LogisticRegression

from skcalib import (
    IPSWeighter,
    ScoreColumn,
)


def test_a_weighter_inside_the_wrapper_is_refused(fit, log):
    weighter = IPSWeighter(LogisticRegression(), propensity=ScoreColumn("chance"))
    with pytest.raises(ValueError, match=r"IPSWeighter\(PositionDebiasWrapper"):
        fit(log.data.assign(chance=0.5), estimator=weighter)
