"""Fit, apply and audit calibrators on Parquet files that are larger than memory."""

try:
    import duckdb  # noqa: F401
    import pyarrow  # noqa: F401
except ImportError as error:
    raise ModuleNotFoundError(
        "skcalib.duckdb needs DuckDB and pyarrow. Install them with "
        '`pip install ".[duckdb]"` in a clone of skcalib.',
        name=error.name,
    ) from error

from skcalib.duckdb._fit import fit
from skcalib.duckdb._report import calibration_report
from skcalib.duckdb._transform import transform

__all__ = ["calibration_report", "fit", "transform"]
