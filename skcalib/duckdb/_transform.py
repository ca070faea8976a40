"""Apply a fitted calibrator to Parquet files or a DuckDB relation."""

from uuid import uuid4

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType
from sklearn.base import BaseEstimator

from skcalib._base.external import Predictor
from skcalib.duckdb._table import DuckDBTable, Source, quote, with_durations


def transform(
    model: BaseEstimator,
    source: Source,
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
) -> duckdb.DuckDBPyRelation:
    """Add the calibrated probability to Parquet files or a relation, as a last column.

    The result is lazy, and keeps the order of the rows. The columns are checked at
    once, but a bad score fails the query that reaches it.

    Parameters
    ----------
    model : estimator
        A fitted calibrator over :class:`~skcalib.ScoreColumn`, or a Pipeline of them.
    source : path, list of paths or duckdb.DuckDBPyRelation
        The rows to predict. A path names a Parquet file, a folder of them or a glob.
    connection : duckdb.DuckDBPyConnection, default=None
        Where the result will live, so that it can be joined with tables there. A
        relation must come from it. By default the result has a connection of its own.

    Returns
    -------
    duckdb.DuckDBPyRelation
        ``source`` plus ``"proba"``, which replaces an earlier column of that name. More
        than two classes give one ``"proba_<class>"`` each, and values ``"prediction"``.

    Examples
    --------
    >>> import skcalib.duckdb
    >>> scored = skcalib.duckdb.transform(fitted, "logs/*.parquet")  # doctest: +SKIP
    >>> scored.write_parquet("scored.parquet")  # doctest: +SKIP
    """
    target = connection or duckdb.connect()
    table = DuckDBTable(source, target)
    if connection is None and not table.files:
        # A relation does not tell its connection, which a Python function has to be
        # registered with. So its rows stream over to the new one, and regain the types
        # that Arrow lacks.
        casts = (f"{quote(n)}::{kind} AS {quote(n)}" for n, kind in table.types.items())
        streamed = target.from_arrow(_Stream(table.relation))
        table.set_relation(streamed.project(", ".join(casts)))
    for step in Predictor.steps(model, table.columns):
        table.set_relation(_apply(step, table))
    return table.relation


class _Stream:
    """Runs a relation anew for each query that reads it."""

    def __init__(self, relation: duckdb.DuckDBPyRelation) -> None:
        self.relation = relation

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.relation.project("*").to_arrow_reader().__arrow_c_stream__()

    def __arrow_c_schema__(self) -> object:
        return self.relation.limit(0).to_arrow_table().schema.__arrow_c_schema__()


def _apply(step: Predictor, table: DuckDBTable) -> duckdb.DuckDBPyRelation:
    types = list(map(table.duration_type, step.inputs))

    def predict(*columns: pa.ChunkedArray) -> pa.Array:
        return step(*map(with_durations, columns, types))

    name, inputs = f"skcalib_{uuid4().hex}", table.select(step.inputs)
    table.connection.create_function(
        name,
        predict,
        None,
        duckdb.struct_type(dict.fromkeys(step.outputs, duckdb.sqltypes.DOUBLE)),
        type=PythonUDFType.ARROW,
        null_handling=FunctionNullHandling.SPECIAL,
        # Otherwise DuckDB would copy the call into each filter on its result.
        side_effects=True,
    )
    # Names that differ only in case are one name to DuckDB.
    replaced = {output.lower() for output in step.outputs}
    kept = [quote(n) for n in table.columns if n.lower() not in replaced]
    outputs = [f"{name}.{quote(n)} AS {quote(n)}" for n in step.outputs]
    scored = table.relation.project(", ".join([*kept, f"{name}({inputs}) AS {name}"]))
    return scored.project(", ".join(kept + outputs))
