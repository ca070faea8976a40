"""Fit a calibrator from sums that executors compute."""

from pyspark.sql import DataFrame

from skcalib._base.external import Model, fit_external
from skcalib.spark._table import SparkTable


def fit(
    model: Model,
    spark_frame: DataFrame,
    label_column: str,
    *,
    weight_column: str | None = None,
    importance_column: str | None = None,
) -> Model:
    """Fit a calibrator on a Spark DataFrame, whose rows stay on the executors.

    This runs the same code as ``model.fit``. Executors sum statistics by cell, and
    the driver holds only those sums. The frame is read once, and the columns that the
    model needs are cached until the fit ends.

    Parameters
    ----------
    model : estimator
        A ``TemperatureScaler``, ``IsotonicGroupCalibrator``, ``MBCTCalibrator`` or
        ``MBCTRegressor`` over :class:`~skcalib.ScoreColumn`. It is left as it is.
    spark_frame : pyspark.sql.DataFrame
        The impressions, with the score, the fields and the label.
    label_column : str
        The column that holds the labels.
    weight_column : str, default=None
        The column that says how much each row matters, as ``sample_weight`` does in
        ``model.fit``: a count, a bid or the weight that undoes sampling.
    importance_column : str, default=None
        The weight of one independent observation in each row, as ``importance`` in
        ``model.fit``. By default it is inferred.

    Returns
    -------
    estimator
        A fitted clone of ``model``, which no longer needs Spark.

    Examples
    --------
    >>> import skcalib.spark
    >>> from skcalib import IsotonicGroupCalibrator, ScoreColumn
    >>> model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["item"])
    >>> fitted = skcalib.spark.fit(model, log, "click")  # doctest: +SKIP
    """
    with SparkTable(spark_frame) as table:
        return fit_external(
            model, table, label_column, weight_column, importance_column
        )
