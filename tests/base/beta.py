"""A whole calibrator in one small file, to show what the base classes provide."""

import numpy as np
from scipy.special import log_expit

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.mapped import MapMixin
from skcalib._fit.histogram import score_histogram
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap
from tests.peers import logistic

#: The logits at which the curve has knots. Beyond them it is straight anyway.
KNOTS = np.linspace(-12, 12, 241)


def features(logit):
    return np.column_stack([log_expit(logit), -log_expit(-logit)])


class BetaCalibrator(MapMixin, BaseCalibrator):
    """Fit ``logit q = a log p - b log(1 - p) + c`` (Kull et al., 2017)."""

    def __init__(self, estimator, *, cv=5, hide_columns=(), pos_label=None):
        self.estimator = estimator
        self.cv = cv
        self.hide_columns = hide_columns
        self.pos_label = pos_label

    def _fit_source(self, source):
        bins = score_histogram(source)
        # Each bin of scores becomes two rows: its clicks, and its other impressions.
        fitted = logistic(penalty=1e-6).fit(
            features(np.tile(bins.score, 2)),
            np.repeat([1, 0], len(bins.score)),
            np.append(bins.observed, (bins.weight - bins.observed).clip(0)),
        )
        curve = KNOTS, fitted.decision_function(features(KNOTS)) - bins.offset
        self.map_ = CalibrationMap(Curves.pack([curve]))
