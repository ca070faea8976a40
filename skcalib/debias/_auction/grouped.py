"""What the propensities with one curve for each group of auctions share."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._base.parameters import check_number
from skcalib._data.fields import Field, fit_field
from skcalib._data.frames import (
    ColumnKey,
)
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import Amount
from skcalib._model.steps import Groups, StepCurves
from skcalib.debias._auction.base import AuctionPropensity, Auctions
from skcalib.debias._auction.steps import fit_groups


class GroupedPropensity(AuctionPropensity):
    """An auction propensity that is one step function for each group of rows."""

    group_by: Sequence[ColumnKey]
    min_group_size: float
    n_bins: int
    fields_: list[Field]
    curves_: StepCurves

    def _fit_groups(self, auctions: Auctions) -> tuple[Groups, list[np.ndarray]]:
        """Set ``fields_``, and return the groups with the rows' own at each level."""
        check_number(self.min_group_size, "min_group_size", 0)
        check_number(self.n_bins, "n_bins", 1, integer=True)
        fitted = [
            fit_field(auctions.X, key, auctions.weight, self.n_bins)
            for key in self._context_columns(auctions.X, "group_by")
        ]
        self.fields_ = [field for field, _ in fitted]
        width = max((field.size for field in self.fields_), default=1)
        codes = [code for _, code in fitted]
        return fit_groups(codes, width, auctions.weight, self.min_group_size)

    def _amount_column(self) -> ColumnKey:
        """Return the column at whose values ``curves_`` are read."""
        return self.bid_column

    def _stage(self) -> Stage:
        return Stage(
            name=type(self).__name__,
            source=Amount((self._amount_column(),)),
            fields=tuple(self.fields_),
            field_columns=tuple(field.name for field in self.fields_),
            map=self.curves_,
            outputs=("proba",),
            positive=self._positive_index(strict=False),
            names=tuple(getattr(self, "feature_names_in_", ())),
        )

    def _plan(self) -> Plan:
        check_is_fitted(self)
        return Plan((self._stage(),))
