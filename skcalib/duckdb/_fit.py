"""Fit a calibrator on a table that is larger than memory."""

from joblib import effective_n_jobs

from skcalib._base.external import Model, fit_external
from skcalib.duckdb._source import open_table
from skcalib.duckdb._table import PathLike, Source


def fit(
    model: Model,
    source: Source,
    label_column: str,
    *,
    weight_column: str | None = None,
    importance_column: str | None = None,
    scratch_dir: PathLike | None = None,
    verbose: bool | None = None,
) -> Model:
    """Fit a calibrator on Parquet files or a DuckDB relation, in bounded memory.

    This runs the same code as ``model.fit``, and gives the same model. The columns
    that it needs are copied to scratch files, which are removed when the fit ends or
    fails. Memory then grows with the number of ids, and not with the rows.

    Read more in the :ref:`guide <guide-duckdb>`.

    Parameters
    ----------
    model : estimator
        A ``TemperatureScaler``, ``IsotonicGroupCalibrator``, ``MBCTCalibrator`` or
        ``MBCTRegressor`` over :class:`~skcalib.ScoreColumn`. It is left as it is.
    source : path, list of paths or duckdb.DuckDBPyRelation
        The impressions, with the score, the fields and the label. A path names a
        Parquet file, a folder of them or a glob.
    label_column : str
        The column that holds the labels.
    weight_column : str, default=None
        The column that says how much each row matters, as ``sample_weight`` does.
    importance_column : str, default=None
        The column that stands for ``importance`` in ``model.fit``. By default that is
        inferred.
    scratch_dir : path, default=None
        A folder on a local disk. By default it is the system's temporary folder.
    verbose : bool, default=None
        Whether to show a progress bar. By default it shows only in a terminal.

    Returns
    -------
    estimator
        A fitted clone of ``model``, which no longer needs DuckDB.

    Examples
    --------
    >>> import duckdb
    >>> import skcalib.duckdb
    >>> from skcalib import ScoreColumn, TemperatureScaler
    >>> log = duckdb.sql("SELECT 0.1 AS pctr, range % 4 = 0 AS click FROM range(400)")
    >>> model = TemperatureScaler(ScoreColumn("pctr"))
    >>> skcalib.duckdb.fit(model, log, "click").calibrate_one({"pctr": 0.1})
    0.2...
    """
    n_threads = effective_n_jobs(getattr(model, "n_jobs", None))
    with open_table(source, scratch_dir, verbose, n_threads) as table:
        return fit_external(
            model, table, label_column, weight_column, importance_column
        )
