"""Calibrate, reweight and debias click-through-rate models."""

from skcalib import datasets, metrics
from skcalib._base.score_column import ScoreColumn
from skcalib._base.score_function import ScoreFunction
from skcalib.calibration import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    RefineCalibrator,
    TemperatureScaler,
)
from skcalib.debias import (
    BoostedWinRate,
    DelayedFeedbackWrapper,
    IPSWeighter,
    KaplanMeierWinRate,
    OutbidRate,
    PopularityPropensity,
    PositionDebiasWrapper,
    SurvivalWinRate,
    allocate_slots,
    make_ips_scorer,
)
from skcalib.metrics import (
    CalibrationReport,
    cal_n,
    calibration_report,
    ecpm_group_auc,
    expected_calibration_error,
    field_ece,
    field_rce,
    gc_n,
    group_auc,
    make_column_scorer,
    mdce,
    multicalibration_error,
    normalized_entropy,
    pcoc,
)
from skcalib.objectives import (
    ECPMPairwiseClassifier,
    ESMMClassifier,
    PrivilegedDistiller,
)
from skcalib.serving import load, save, sql_lookup_tables, to_sql

__all__ = [
    "BoostedWinRate",
    "CalibrationReport",
    "DelayedFeedbackWrapper",
    "ECPMPairwiseClassifier",
    "ESMMClassifier",
    "IPSWeighter",
    "IsotonicGroupCalibrator",
    "KaplanMeierWinRate",
    "MBCTCalibrator",
    "OutbidRate",
    "PopularityPropensity",
    "PositionDebiasWrapper",
    "PrivilegedDistiller",
    "RefineCalibrator",
    "ScoreColumn",
    "ScoreFunction",
    "SurvivalWinRate",
    "TemperatureScaler",
    "allocate_slots",
    "cal_n",
    "calibration_report",
    "datasets",
    "ecpm_group_auc",
    "expected_calibration_error",
    "field_ece",
    "field_rce",
    "gc_n",
    "group_auc",
    "load",
    "make_column_scorer",
    "make_ips_scorer",
    "mdce",
    "metrics",
    "multicalibration_error",
    "normalized_entropy",
    "pcoc",
    "save",
    "sql_lookup_tables",
    "to_sql",
]
