"""Let a calibrator say why a row got its output, and how much of a batch it knows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from skcalib._data.build import table_like
from skcalib._data.columns import read_column
from skcalib._data.fields import MISSING, Field
from skcalib._data.frames import ColumnKey, MatrixLike, is_frame
from skcalib._data.seen import Seen
from skcalib._data.views import column_names_of
from skcalib._math.blocks import block_slices
from skcalib._math.link import to_logit
from skcalib._model.attribution import Owners, Parts, attribute, attribute_classes
from skcalib._model.plan import Plan

RAW, CURVE = "raw", "curve"
#: A larger raw logit is shown as this, or the sum of the parts would lose its digits.
LARGEST_RAW = 1e6


class ExplainMixin:
    """Gives ``explain`` and ``coverage`` to a calibrator that has a fitted map."""

    fields_: list[Field]
    map_: Any
    classes_: np.ndarray

    if TYPE_CHECKING:

        def _start_predict(self, X: MatrixLike) -> MatrixLike: ...

        def _logits(self, X: MatrixLike) -> np.ndarray: ...

        def _plan(self) -> Plan: ...

    def explain(self, X: MatrixLike) -> Any:
        """Divide each row's logit into the raw score, the curve and the fields.

        A row sums to the logit of the positive class's probability, or for a regressor
        to the logarithm of its prediction. So ``exp`` of a part is a factor on the
        odds, or on the value. See :ref:`guide-explaining` for how fields share.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to explain.

        Returns
        -------
        dataframe of shape (n_samples, 2 + n_fields)
            ``"raw"`` is the estimator's logit, ``"curve"`` is what the calibrator adds
            for that score alone, and each field has a column under its own name. One
            that is itself called ``"raw"`` or ``"curve"`` gets the suffix ``"_field"``.
            The frame is of the library of ``X``, and an array gives a dict of columns.
            Three or more classes give a dict with such a table for each class.

        Examples
        --------
        >>> from skcalib import MBCTCalibrator, ScoreColumn
        >>> from skcalib.datasets import make_ctr_log
        >>> log = make_ctr_log(5000, as_frame=True, random_state=0)
        >>> model = MBCTCalibrator(ScoreColumn("pctr"), split_by=["item", "bid"])
        >>> list(model.fit(log.data, log.target).explain(log.data))
        ['raw', 'curve', 'item', 'bid']
        """
        X = self._start_predict(X)
        names = [RAW, CURVE, *name_parts(self._explained_columns())]
        tables = [
            table_like(X, dict(zip(names, parts, strict=True)))
            for parts in self._explain(X)
        ]
        if len(tables) == 1:
            return tables[0]
        return dict(zip(self.classes_.tolist(), tables, strict=True))

    def coverage(self, X: MatrixLike) -> dict[ColumnKey, float]:
        """Return, for each field, the share of rows whose value the fit saw.

        A fall says that the model is stale, or that a column has changed upstream. A
        missing value counts if the fit had any. A number or date that the model reads
        only by its order counts if it lies in the range that the fit had.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that hold the fields.

        Returns
        -------
        dict of column to float
            A share from 0 to 1 for each column that prediction needs: those named in
            ``split_by`` or ``group_by``, or those that ``"auto"`` found a use for.
        """
        X, names = self._start_predict(X), self._plan().stages[0].names
        if not X.shape[0]:
            raise ValueError("X has no rows, so no share of them is known. Pass some.")
        shares = {}
        read = column_names_of(self.fields_)
        for name in sorted(read, key=self._explained_columns().index):
            by_position = name in names and not is_frame(X)
            column = read_column(X, names.index(name) if by_position else name)
            views = [field for field in self.fields_ if field.name == name]
            shares[name] = float(self._seen(name).covers(column, views).mean())
        return shares

    def _seen(self, name: ColumnKey) -> Seen:
        """Return what the fit saw of a column, or as much as the tables tell of it."""
        recorded: Sequence[Seen] = getattr(self, "seen_", ())
        for seen in recorded:
            if seen.name == name:
                return seen
        own = [i for i, field in enumerate(self.fields_) if field.name == name]
        cells = (table.cells for table in self.map_.tables)
        return Seen(name, any(c.field in own and MISSING in c.codes for c in cells))

    def _explained_columns(self) -> list[ColumnKey]:
        """List the fields, with those that a fit tried and found no use for."""
        return list(getattr(self, "split_by_", column_names_of(self.fields_)))

    def _explain(self, X: MatrixLike) -> np.ndarray:
        """Return the parts of checked rows, in shape (n_outputs, n_parts, n_rows)."""
        score, codes = self._logits(X), self._plan().stages[0].encode(X)
        columns = self._explained_columns()
        owners = Owners([columns.index(f.name) for f in self.fields_], len(columns))
        raw = score[None] if score.ndim == 1 else to_logit(softmax(score, axis=1)).T
        raw = raw.clip(-LARGEST_RAW, LARGEST_RAW)
        result = np.empty((len(raw), 2 + len(columns), len(score)))
        for rows in block_slices(score):
            block = self.map_, score[rows], [own[rows] for own in codes], owners
            found: Sequence[Parts] = (
                [attribute(*block)] if score.ndim == 1 else attribute_classes(*block)
            )
            for table, start, parts in zip(result, raw[:, rows], found, strict=True):
                table[:, rows] = [start, parts.curve - start, *parts.columns]
        return result


def name_parts(columns: Sequence[ColumnKey]) -> list[ColumnKey]:
    """Rename the columns that are called as the first two parts are."""
    names = list(columns)
    for taken in {RAW, CURVE}.intersection(names):
        name = taken
        while name in names:
            name += "_field"
        names[names.index(taken)] = name
    return names
