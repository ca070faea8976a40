"""Export a fitted model as SQL."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator

from skcalib._base.parameters import check_choice
from skcalib._base.planning import plan_of


def to_sql(
    model: BaseEstimator,
    table: str | Sequence[str],
    *,
    dialect: str = "duckdb",
    lookup_prefix: str | Sequence[str] | None = None,
    keep_columns: Sequence[str] | None = None,
) -> str:
    """Write one SELECT that returns a table's columns plus the model's ``proba``.

    It equals ``predict_proba`` to 1e-9, with nulls and unseen ids. A row without a
    score gets NULL. It needs sqlglot, from the ``serving`` extra.

    Read more in the :ref:`guide <guide-sql>`.

    Parameters
    ----------
    model : estimator
        A calibrator over :class:`ScoreColumn`, a chain of them, a
        :class:`KaplanMeierWinRate` or an :class:`OutbidRate`, fitted on a dataframe.
    table : str or list of str
        The table or view to read, without quotes. Dots part a catalog, a schema and a
        name. Pass the parts as a list if one of them holds a dot.
    dialect : str, default="duckdb"
        The engine that will run the query: "duckdb", "spark", "postgres",
        "clickhouse", "trino", "bigquery" or "snowflake". The last two follow their
        manuals, but have never been run on the engines themselves.
    lookup_prefix : str or list of str, default=None
        By default the query holds its lookup tables, up to 500,000 rows in all. With
        a prefix it reads those of :func:`sql_lookup_tables` from the database.
    keep_columns : list of str, default=None
        The table's columns to return before ``proba``. By default, all of them.

    Returns
    -------
    str
        The query. Like any join, it does not keep the order of the rows. More than two
        classes give one ``proba_<class>`` each, and a regressor gives ``prediction``.

    Examples
    --------
    >>> import duckdb
    >>> import pandas as pd
    >>> from skcalib import ScoreColumn, TemperatureScaler, to_sql
    >>> log = pd.DataFrame({"pctr": [0.1] * 4})
    >>> model = TemperatureScaler(ScoreColumn("pctr")).fit(log, [1, 0, 0, 0])
    >>> duckdb.sql(to_sql(model, "log")).df().head(1)
       pctr  proba
    0   0.1   0.25
    """
    from skcalib.serving._sql import dialects, layout, models

    check_choice(dialect, "dialect", list(dialects.DIALECTS))
    source = _name_parts(table, "table")
    prefix = (
        None if lookup_prefix is None else _name_parts(lookup_prefix, "lookup_prefix")
    )
    query, outputs = models.translate(plan_of(model), dialects.DIALECTS[dialect])
    keep = None if keep_columns is None else _kept(keep_columns, list(outputs))
    return layout.write(query, outputs, source, prefix, keep)


def sql_lookup_tables(
    model: BaseEstimator, lookup_prefix: str | Sequence[str]
) -> dict[str, dict[str, np.ndarray]]:
    """Return the tables that :func:`to_sql` reads when given the same prefix.

    Each name ends in a digest of the table's content. So a query never reads the
    tables of another fit, and a new model can be loaded beside the one in use.

    Parameters
    ----------
    model : estimator
        As in :func:`to_sql`.
    lookup_prefix : str or list of str
        How the names start, such as ``"ctr"`` or ``"models.ctr"``.

    Returns
    -------
    dict
        For each table's name, without its schema, the columns of a dataframe. They
        hold int64, float64 or strings, and no nulls.

    Examples
    --------
    >>> from skcalib import IsotonicGroupCalibrator, ScoreColumn, sql_lookup_tables
    >>> from skcalib.datasets import make_ctr_log
    >>> log = make_ctr_log(as_frame=True, random_state=0)
    >>> model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["item"])
    >>> list(sql_lookup_tables(model.fit(log.data, log.target), "ctr"))
    ['ctr_levels_...', 'ctr_cells_...', 'ctr_segments_...']
    """
    from skcalib.serving._sql import dialects, models

    start = _name_parts(lookup_prefix, "lookup_prefix")[-1]
    query, _ = models.translate(plan_of(model), dialects.DUCKDB)
    return {f"{start}_{name}": table.columns for name, table in query.lookups.items()}


def _kept(names: Sequence[str], outputs: Sequence[str]) -> list[str]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"keep_columns must be a list of names, got {names!r}.")
    if added := [name for name in names if name in outputs]:
        raise ValueError(f"keep_columns holds {added}, which the query adds. Drop it.")
    return list(names)


def _name_parts(name: object, parameter: str) -> list[str]:
    parts = name.split(".") if isinstance(name, str) else name
    if not isinstance(parts, list | tuple) or not all(
        isinstance(p, str) for p in parts
    ):
        raise TypeError(
            f"{parameter} must be a name in the database, got {type(name).__name__}. "
            "It comes after the model. Register a dataframe as a view, and pass the "
            "view's name."
        )
    if not (1 <= len(parts) <= 3 and all(parts)):
        raise ValueError(
            f"{parameter}={name!r} must be a name, after at most a catalog and a "
            "schema. Pass the parts as a list if one of them holds a dot."
        )
    return list(parts)
