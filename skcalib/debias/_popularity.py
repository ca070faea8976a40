"""The chance that an item was shown, from how often it was."""

from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.utils import Tags

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label, check_number
from skcalib._data.columns import read_column
from skcalib._data.fields import Field, count_rows
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, as_matrix_like
from skcalib.debias._propensity import BasePropensity


class PopularityPropensity(BasePropensity):
    r"""Take an item's share of exposure, to a power, as its chance of being shown.

    For an item that was shown :math:`n_i` times,

    .. math:: p_i = (n_i / \max_j n_j)^\text{power}.

    Shares are relative to the most shown item's, so the scale does not shrink as the
    catalogue grows. An item that was never shown counts as the least shown one. This
    assumes that exposure depends on the item alone, and not on who sees it.

    Read more in the :ref:`guide <guide-popularity>`.

    Parameters
    ----------
    item_column : str or int
        The column of item ids.
    power : float, default=0.5
        With 1, inverse weights give every item the same total. With 0 they do nothing.
    pos_label : label, default=None
        The label of a shown row: the greater by default. String labels need it.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of unshown and shown rows.
    field_ : Field
        The items.
    propensities_ : ndarray of shape (n_items + 2,)
        The propensity of each of ``field_.labels()``: a missing id, the items in
        ascending order, then any other.

    References
    ----------
    Saito, Yaginuma, Nishino, Sakata and Nakata, "Unbiased Recommender Learning from
    Missing-Not-At-Random Implicit Feedback", WSDM 2020.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import PopularityPropensity
    >>> shown = pd.DataFrame({"item": ["hit"] * 16 + ["niche"]})
    >>> popularity = PopularityPropensity("item").fit(shown)
    >>> popularity.predict_proba(pd.DataFrame({"item": ["hit", "niche", "new"]}))[:, 1]
    array([1.  , 0.25, 0.25])
    """

    def __init__(
        self, item_column: ColumnKey, *, power: float = 0.5, pos_label: Label = None
    ) -> None:
        self.item_column = item_column
        self.power = power
        self.pos_label = pos_label

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> Self:
        """Count how often each item was shown.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            Impressions, or candidates of which some were shown.
        y : array-like of shape (n_samples,), default=None
            Whether each row was *shown*, not whether it was clicked. None means all.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters, in any unit.

        Returns
        -------
        self
        """
        check_number(self.power, "power", 0)
        X, exposure = self._read_exposure(X, y, sample_weight)
        column = read_column(X, self.item_column)
        # From here on, each distinct value stands for all of its rows.
        total = np.bincount(column.index, exposure, len(column.values) + 1)
        items = replace(column, index=np.arange(len(total)))
        self.field_ = Field.fit(items, total).seen_in(count_rows(column, exposure))
        count = np.bincount(self.field_.encode(items), total, self.field_.size)
        share = count.clip(count[count > 0].min()) / count.max()
        self.propensities_ = share**self.power
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the chances that each row's item is not shown, and that it is.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            Rows with the item.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        return self._two_columns(self.propensities_.take(self.field_.read(X)))

    def _read_exposure(
        self, X: MatrixLike, y: VectorLike | None, sample_weight: VectorLike | None
    ) -> tuple[MatrixLike, np.ndarray | None]:
        """Return ``X``, and the weight with which each row was shown. None is 1."""
        if y is None and sample_weight is None and self.pos_label is None:
            self.classes_ = np.arange(2)
            return self._record_input(X, y=()), None
        if y is None:
            y = np.ones(as_matrix_like(X).shape[0], dtype=np.int64)
        X, shown, weight = self._start_observed(X, y, sample_weight)
        if not (exposure := weight * shown).any():
            raise ValueError(
                "y has only one class, and says that no row was shown. For a log of "
                "impressions, call fit(X) without y."
            )
        return X, exposure

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags
