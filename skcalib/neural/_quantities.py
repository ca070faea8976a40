"""Choose whether a calibrating network reads a column by id, in order, or both."""

from collections.abc import Sequence
from dataclasses import replace

from skcalib._data.columns import read_column
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey, MatrixLike
from skcalib._data.views import Views
from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.columns import ColumnFields
from skcalib._fit.trees import Growth, TreeGrower


def choose_fields(X: MatrixLike, names: Sequence[ColumnKey], rows: Rows) -> list[Field]:
    """Return each column's ids, and its deciles if the score's error follows its order.

    A fit of additive lookup tables weighs the evidence, as in ``MBCTCalibrator``.
    """
    n_observations = rows.observations().sum()
    fields: list[Field] = []
    columns, codes = [], []
    for name in names:
        column = read_column(X, name)
        views = Views.fit(column, rows.weights()).among(n_observations)
        first, *others = range(len(fields), len(fields) + len(views.fields))
        columns.append(ColumnFields(first, views.ids is not None, *others))
        fields += views.fields
        codes += [field.encode(column) for field in views.fields]
    chosen = [fields[column.groups] for column in columns]
    if all(column.coarse is None for column in columns):
        return chosen

    growth = Growth(len(fields), max_depth=1, min_leaf_size=0, criterion="log_loss")
    log = MemorySource(replace(rows, codes=codes))
    grower = TreeGrower(log, [field.size for field in fields], columns, growth)
    list(grower.grow())
    used = {table.cells.field for table in grower.result().map.tables}
    return chosen + [
        fields[column.coarse]
        for column in columns
        if column.coarse is not None and column.fine in used
    ]
