"""Audit a model from sums that executors compute."""

from collections.abc import Sequence
from typing import Unpack

from pyspark.sql import DataFrame

from skcalib.metrics._report.external import ReportOptions, report_external
from skcalib.metrics._report.report import CalibrationReport
from skcalib.spark._table import SparkTable


def calibration_report(
    spark_frame: DataFrame,
    label_column: str,
    score_column: str | Sequence[str],
    groups: Sequence[str] = (),
    **options: Unpack[ReportOptions],
) -> CalibrationReport:
    """Test whether a model is miscalibrated, on a Spark DataFrame.

    It is :func:`skcalib.metrics.calibration_report` for clicks or values that stay on
    the executors. Each field, and each pair of fields, takes one pass.

    Parameters
    ----------
    spark_frame : pyspark.sql.DataFrame
        The rows to audit.
    label_column, score_column, groups, **options
        As in :func:`skcalib.duckdb.calibration_report`.

    Returns
    -------
    CalibrationReport
        Its tables are pandas frames.

    Examples
    --------
    >>> from skcalib.spark import calibration_report
    >>> calibration_report(log, "click", "pctr", groups=["item"])  # doctest: +SKIP
    """
    with SparkTable(spark_frame) as table:
        return report_external(table, label_column, score_column, groups, **options)
