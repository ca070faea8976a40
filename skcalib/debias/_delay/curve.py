"""The share of a row's conversions that has arrived by each age.

With the pooled distribution F of ``product_limit``, of which e[b](age) is the mass in
band b up to an age, and the row's log ratios r of ``density_ratio``, the share is

    sum of e[b](age) exp(r[b]) / sum of e[b](infinity) exp(r[b]).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skcalib._data.columns import Column
from skcalib._data.fields import Field
from skcalib._data.views import Views
from skcalib.debias._delay.density_ratio import Term, fit_log_ratios
from skcalib.debias._delay.product_limit import PooledDelays

#: Bands end at these shares of the pooled delays. They narrow towards the long delays,
#: where the slowest groups have most of their mass. More bands cost time.
BAND_ENDS = np.array([0.1, 0.2, 0.32, 0.44, 0.56, 0.68, 0.78, 0.86, 0.92, 0.96])
#: A log is too short if the last quarter of the delays' range holds more than this
#: share of the conversions. With exponential delays, about as much is still to come.
MAX_LATE_SHARE = 0.05
#: The delays have ended if this many longer ones should have been seen, and none was.
MIN_MISSED = 5.0


@dataclass(frozen=True, eq=False)
class DelayCurve:
    """A pooled step function, and tables that reshape it for each row."""

    pooled: PooledDelays
    #: The pooled shares between which the bands lie, from 0 to 1.
    band_edges: np.ndarray
    #: Shape (1, n_bands) for all rows, then (field.size, n_bands) for each field.
    log_ratios: list[np.ndarray]
    fields: list[Field]

    @classmethod
    def fit(
        cls,
        delay: np.ndarray,
        age: np.ndarray,
        count: np.ndarray,
        columns: Sequence[Column],
    ) -> Self:
        """Learn from the conversions, each of which is ``count`` observations."""
        pooled = PooledDelays.fit(delay, age, count)
        ends = pooled.shares[np.searchsorted(pooled.shares, BAND_ENDS + 1e-9)]
        edges = np.unique([0, *ends, 1])
        plain = cls(pooled, edges, [np.zeros((1, len(edges) - 1))], [])
        fields, terms = [], []
        for column in columns:
            views = Views.fit(column, count)
            if bins := views.fine:
                fields.append(bins)
                terms.append(Term.of_bins(bins.encode(column), bins.size, count))
            if ids := views.ids:
                # An id with no conversion yet is no sign of a changed column.
                fields.append(ids.seen_in(0))
                terms.append(Term.of_ids(ids.encode(column), ids.size))
        if not terms:
            return plain
        band = np.searchsorted(edges, pooled.share(delay)) - 1
        tables = fit_log_ratios(band, plain._visible(age), count, terms)
        return cls(pooled, edges, tables, fields)

    def share(self, age: np.ndarray, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the share that has arrived, given each row's codes in ``fields``."""
        log_ratio, *tables = self.log_ratios
        for table, code in zip(tables, codes, strict=True):
            log_ratio = log_ratio + table[code]
        ratio, visible = np.exp(log_ratio), self._visible(age)
        whole = (ratio * np.diff(self.band_edges)).sum(axis=1)
        return np.asarray((ratio * visible).sum(axis=1) / whole).clip(max=1)

    def is_cut_short(
        self, delay: np.ndarray, age: np.ndarray, count: np.ndarray
    ) -> bool:
        """Tell whether conversions were still coming in for the oldest rows."""
        longest = delay.max()
        late_share = 1 - self.pooled.share(0.75 * longest)
        if late_share <= MAX_LATE_SHARE:
            return False
        # Had they gone on at their last rate, the older rows would show this many more.
        quarters_beyond = (age / longest - 1).clip(0, 0.25) * 4
        return bool(late_share * (count @ quarters_beyond) < MIN_MISSED)

    def _visible(self, age: np.ndarray) -> np.ndarray:
        """Return the pooled mass of each band that has arrived by each age."""
        start, mass = self.band_edges[:-1], np.diff(self.band_edges)
        return np.asarray((self.pooled.share(age)[:, None] - start).clip(0, mass))
