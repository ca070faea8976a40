"""Calibrators: wrappers that make a score right, overall and in every segment."""

from skcalib.calibration._isotonic_group import IsotonicGroupCalibrator
from skcalib.calibration._mbct import MBCTCalibrator
from skcalib.calibration._mbct_regressor import MBCTRegressor
from skcalib.calibration._refine import RefineCalibrator
from skcalib.calibration._temperature import TemperatureScaler

__all__ = [
    "IsotonicGroupCalibrator",
    "MBCTCalibrator",
    "MBCTRegressor",
    "RefineCalibrator",
    "TemperatureScaler",
]
