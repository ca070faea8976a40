"""Audit a model on a table that is larger than memory."""

from collections.abc import Sequence
from typing import Unpack

from skcalib.duckdb._source import open_table
from skcalib.duckdb._table import PathLike, Source
from skcalib.metrics._report.external import ReportOptions, report_external
from skcalib.metrics._report.report import CalibrationReport


def calibration_report(
    source: Source,
    label_column: str,
    score_column: str | Sequence[str],
    groups: Sequence[str] = (),
    *,
    scratch_dir: PathLike | None = None,
    verbose: bool | None = None,
    **options: Unpack[ReportOptions],
) -> CalibrationReport:
    """Test whether a model is miscalibrated, on Parquet files or a DuckDB relation.

    It is :func:`skcalib.metrics.calibration_report` for clicks or values that do not
    fit in memory. Read more in the :ref:`guide <guide-duckdb>`.

    Parameters
    ----------
    source : path, list of paths or duckdb.DuckDBPyRelation
        The rows to audit. A path names a Parquet file, a folder of them or a glob.
    label_column : str
        The column that holds the clicks, or non-negative values.
    score_column : str or list of str
        The predictions. Several columns are several models, each compared with the
        first.
    groups : list of str, default=()
        The fields to scan.
    scratch_dir, verbose
        As in :func:`fit`.
    **options
        ``weight_column``, ``importance_column`` and ``cluster_column`` name the weights
        and the clusters. ``pairs``, ``n_segments``, ``alpha``, ``tolerance``,
        ``negative_rate``, ``pos_label`` and ``kind`` are as in memory.

    Returns
    -------
    CalibrationReport
        Its tables are pandas frames.

    Examples
    --------
    >>> import duckdb
    >>> import skcalib.duckdb
    >>> log = duckdb.sql(
    ...     "SELECT 0.1 AS pctr, i % 7 AS item, i % 10 = 0 OR item = 3 AS click "
    ...     "FROM range(700) AS t(i)"
    ... )
    >>> report = skcalib.duckdb.calibration_report(log, "click", "pctr", ["item"])
    >>> report.segments.loc[0, ["field", "value"]].tolist()
    ['item', '3']
    """
    with open_table(source, scratch_dir, verbose) as table:
        return report_external(table, label_column, score_column, groups, **options)
