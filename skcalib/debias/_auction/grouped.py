"""What the propensities with one curve for each group of auctions share."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._base.parameters import check_number
from skcalib._data.fields import Field, fit_field
from skcalib._data.frames import ColumnKey
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import Amount
from skcalib._model.steps import StepCurves
from skcalib.debias._auction.base import AuctionMixin, Auctions
from skcalib.debias._auction.steps import AmountSums, Combinations, Grouping

#: The weight of one auction is read from the smallest groups, up to this many amounts
#: in all. More would make the reading surer, and slower.
N_SAMPLED_AMOUNTS = 4096


class GroupedMixin(AuctionMixin):
    """For an auction propensity that is one step function for each group of rows."""

    group_by: Sequence[ColumnKey]
    min_group_size: float
    n_bins: int
    fields_: list[Field]
    curves_: StepCurves

    def _fit_groups(
        self, auctions: Auctions
    ) -> tuple[Grouping, Combinations, AmountSums]:
        """Set ``fields_``. Return the groups, the rows' codes and their sums."""
        check_number(self.min_group_size, "min_group_size", 0)
        check_number(self.n_bins, "n_bins", 1, integer=True)
        weight = auctions.weight if np.ptp(auctions.weight) else None
        fitted = [
            fit_field(auctions.X, key, weight, self.n_bins)
            for key in self._context_columns(auctions.X, "group_by")
        ]
        self.fields_ = [field for field, _ in fitted]
        width = max((field.size for field in self.fields_), default=1)
        codes = [code for _, code in reversed(fitted)]
        rows = Combinations.of(codes, width, len(auctions.bid))
        sums = rows.sum_by_amount(auctions.amount, auctions.won, auctions.weight)
        size = self._count_auctions(auctions, rows, sums)
        return Grouping.fit(rows.codes, width, size, self.min_group_size), rows, sums

    def _count_auctions(
        self, auctions: Auctions, rows: Combinations, sums: AmountSums
    ) -> np.ndarray:
        """Count each combination's auctions, as far as ``min_group_size`` needs.

        Different amounts come from different auctions, whatever their weights. So only
        the combinations with few amounts are in doubt, and the weights are read there.
        """
        n_combinations = rows.codes.shape[1]
        n_amounts = np.bincount(sums.combination, minlength=n_combinations)
        if not self.fields_ or n_amounts[n_amounts > 0].min() >= self.min_group_size:
            return n_amounts
        order = np.argsort(n_amounts, kind="stable")
        sampled = np.empty(n_combinations, dtype=bool)
        before = n_amounts[order].cumsum() - n_amounts[order]
        sampled[order] = before < N_SAMPLED_AMOUNTS
        sample = auctions.take(np.flatnonzero(sampled.take(rows.number)))
        weight = np.bincount(sums.combination, sums.total, n_combinations)
        return np.maximum(n_amounts, weight / self._weight_of_one(sample))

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
