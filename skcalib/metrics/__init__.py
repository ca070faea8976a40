"""Measures of calibration and ranking quality."""

from skcalib.metrics._binned import cal_n, expected_calibration_error, gc_n
from skcalib.metrics._comparison.compare import compare_calibrators
from skcalib.metrics._comparison.result import CalibratorComparison
from skcalib.metrics._field import field_ece, field_rce
from skcalib.metrics._multicalibration import multicalibration_error
from skcalib.metrics._overall import mdce, normalized_entropy, pcoc
from skcalib.metrics._ranking import ecpm_group_auc, group_auc
from skcalib.metrics._report.report import CalibrationReport, calibration_report
from skcalib.metrics._scorer import make_column_scorer

__all__ = [
    "CalibrationReport",
    "CalibratorComparison",
    "cal_n",
    "calibration_report",
    "compare_calibrators",
    "ecpm_group_auc",
    "expected_calibration_error",
    "field_ece",
    "field_rce",
    "gc_n",
    "group_auc",
    "make_column_scorer",
    "mdce",
    "multicalibration_error",
    "normalized_entropy",
    "pcoc",
]
