"""Fit and apply calibrators on a Spark DataFrame, without collecting its rows."""

try:
    import pyspark  # noqa: F401
except ImportError as error:
    raise ModuleNotFoundError(
        "skcalib.spark needs PySpark. Install it with "
        '`pip install ".[spark]"` in a clone of skcalib.',
        name="pyspark",
    ) from error

from skcalib.spark._fit import fit
from skcalib.spark._report import calibration_report
from skcalib.spark._transform import transform

__all__ = ["calibration_report", "fit", "transform"]
