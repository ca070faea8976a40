"""Read one column both as ids and as an ordered quantity.

Nothing in a number says whether it is a hashed id or a price, so a column gives up to
three fields, and a fit uses each as far as the clicks support it:

- ``ids`` has a code for each value, unless hardly any value occurs twice;
- ``fine`` has narrow bins, for an effect that changes smoothly from one to the next;
- ``coarse`` has deciles, which are large enough to test or to cross with other fields.

Each is an ordinary :class:`Field`, so whatever serves a model only looks codes up.
:class:`Seen` keeps what the fields forget of a column, such as its range.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np

from skcalib._data.bins import Quantiles
from skcalib._data.columns import (
    TEMPORAL,
    Column,
    Kind,
    as_column,
    exact_limit,
    get_columns,
)
from skcalib._data.fields import (
    MISSING,
    N_BINS,
    STRAY_SHARE,
    Field,
    count_rows,
    is_fractional,
    is_whole,
    value_totals,
)
from skcalib._data.frames import ColumnKey, MatrixLike, first_value
from skcalib._data.unseen import LARGE_BATCH, expect_unseen

#: More bins follow a steep effect more closely, and make larger models and queries.
FINE_BINS = 64
#: A column with more distinct values than this share of its rows has no ids: a row
#: number, free text or a measurement says nothing of any other row by being equal.
UNIQUE_SHARE = 0.9
#: Unique whole numbers that lie closer than this, on average, are row numbers. A log
#: may be sorted by anything, its label included, so their order predicts nothing.
ROW_NUMBER_GAP = 10
#: Beyond this many distinct fractions, neighbours are merged and none is an id. That
#: bounds what a fit on a cluster sends to its driver.
MAX_FRACTIONS = 2**17
#: Positive numbers that span less than this share of their size are read as a clock, as
#: seconds since 1970 and 20260131 are. More would take in narrow ranges of prices.
CLOCK_SPAN = 0.25
#: The start of the year 9999, in microseconds. Python cannot write much later dates.
LAST_DATE = float(np.datetime64("9999", "us").astype(np.int64))
LARGEST = float(np.finfo(np.float64).max)
#: Two floats are one value if they agree in the 24 bits that single precision has.
SINGLE_PRECISION = 2.0**-23


class Views(NamedTuple):
    """The fields of one column. At least one of ``ids`` and ``coarse`` is present.

    ``names_rows`` marks free text, unique keys and row numbers.
    """

    ids: Field | None
    fine: Field | None = None
    coarse: Field | None = None
    names_rows: bool = False

    @classmethod
    def fit(
        cls,
        column: Column,
        weight: np.ndarray | None = None,
        *,
        n_bins: int = N_BINS,
        n_rows: float | None = None,
        merged: bool = False,
        strict: bool = True,
    ) -> Self:
        """Learn the views from the rows of positive weight.

        If the column is a tally, ``n_rows`` is how many rows held its values, and
        ``merged`` says whether :func:`merge_fractions` has changed them. ``strict``
        refuses ids that have lost digits by being stored as floats.
        """
        name, kind = column.name, column.kind
        values, total = value_totals(column, weight)
        n_rows = count_rows(column, weight) if n_rows is None else n_rows
        # A heavy row may stand for several that were grouped into a count.
        unique = _rarely_repeats(len(values), max(n_rows, total.sum()))
        if column.categorical or kind in ("string", "boolean") or len(values) <= 2:
            only = _ids(name, kind, values, strict).seen_in(n_rows)
            return cls(only, names_rows=unique)
        names_rows = kind not in TEMPORAL and _counts_rows(values, n_rows)
        if kind == "float":
            values, total, dropped_bits = merge_fractions(values, total)
            merged |= dropped_bits > 0
        ids = None if unique or merged else _ids(name, kind, values, strict)
        ids = ids and ids.seen_in(n_rows)
        bins = cls.of_quantity(name, kind, values, total, n_bins)
        if ids and len(values) <= n_bins:
            return cls(ids, bins.fine)
        return cls(ids, bins.fine, bins.coarse, names_rows)

    @classmethod
    def of_quantity(
        cls,
        name: ColumnKey,
        kind: Kind,
        values: np.ndarray,
        weight: np.ndarray,
        n_bins: int = N_BINS,
    ) -> Self:
        """Return only the bins of some numbers or dates, given the weight of each."""
        quantiles = Quantiles.of(values, weight)
        kind = "float" if kind == "integer" else kind
        fine = Field(name, kind, quantiles.edges(FINE_BINS, fine_tails=True), True)
        return cls(None, fine, Field(name, kind, quantiles.edges(n_bins), True))

    def among(self, n_observations: float) -> Self:
        """Drop ids that repeat only through copied rows, or the unit of the weights."""
        if not (self.ids and _rarely_repeats(len(self.ids.values), n_observations)):
            return self
        return (
            self._replace(ids=None) if self.coarse else self._replace(names_rows=True)
        )

    def without_future(self, earliest: float, latest: float) -> Self:
        """Give times well after the ``latest`` a bin of their own, which has no rows.

        Every served row lies beyond a log's own timestamps. In the last bin, all of
        them would inherit whatever happened in the log's last hours.
        """
        if self.fine is None or not len(self.fine.values):
            return self
        is_date = self.fine.kind in ("time", "instant")
        is_clock = self.fine.kind == "float" and latest < (1 + CLOCK_SPAN) * earliest
        end = 2 * latest - float(self.fine.values[-1])
        limit = LAST_DATE if is_date else LARGEST
        if not ((is_date or is_clock) and latest < end < limit):
            return self
        fine, coarse = (
            bins and replace(bins, values=np.append(bins.values, end))
            for bins in (self.fine, self.coarse)
        )
        return self._replace(fine=fine, coarse=coarse)

    @property
    def finest_groups(self) -> Field:
        """The ids, or the deciles of a column that has none."""
        return cast(Field, self.ids or self.coarse)

    @property
    def fields(self) -> list[Field]:
        """The finest groups, then the fine bins, then the deciles if they are more."""
        fields = self.finest_groups, self.fine, self.ids and self.coarse
        return [field for field in fields if field]

    @property
    def groups(self) -> Field:
        """The one field that groups the rows, where no clicks may choose it."""
        if self.ids and self.coarse and is_fractional(self.ids.values):
            return self.coarse
        return self.finest_groups


def _rarely_repeats(n_values: int, n_rows: float) -> bool:
    return bool(n_values > max(FINE_BINS, UNIQUE_SHARE * n_rows))


def _ids(name: ColumnKey, kind: Kind, values: np.ndarray, strict: bool) -> Field:
    """Return a code for each value. A few huge amounts do not make inexact ids."""
    if kind == "float":
        inexact = np.isfinite(values) & (np.abs(values) >= exact_limit(values.dtype))
        if inexact.any() and not (strict and inexact.mean() > STRAY_SHARE):
            return Field.of_floats(name, values)
    return Field.of_values(name, kind, values)


def _counts_rows(values: np.ndarray, n_rows: float) -> bool:
    """Tell whether distinct numbers look like the row numbers of a log or a sample."""
    if len(values) < max(n_rows, FINE_BINS):
        return False
    if values.dtype.kind == "f" and not is_whole(values).all():
        return False
    span = float(values.max()) - float(values.min())
    return span < ROW_NUMBER_GAP * len(values)


def merge_fractions(
    values: np.ndarray,
    weight: np.ndarray,
    dropped_bits: int = 0,
    *,
    whole: bool = False,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Drop the last binary digits of fractions, until few enough are distinct.

    Returns the values, their weights, and the fewest digits that had to go, which is
    at least ``dropped_bits``. The grids nest, so merging the parts of a log and then
    their union gives the same as merging the whole log. With ``whole``, whole
    numbers are merged too.
    """
    is_fraction = np.isfinite(values) & (whole | ~is_whole(values))
    if not dropped_bits and is_fraction.sum() <= MAX_FRACTIONS:
        return values, weight, 0
    bits = values[is_fraction].astype(np.float64).view(np.uint64)
    order = np.argsort(bits)
    bits = bits[order]
    # Two neighbours merge once the highest bit in which they differ is dropped.
    differences = bits[1:] ^ bits[:-1]
    if len(bits) > MAX_FRACTIONS:
        largest_lost = np.partition(differences, -MAX_FRACTIONS)[-MAX_FRACTIONS]
        dropped_bits = max(dropped_bits, int(largest_lost).bit_length())
    if dropped_bits:
        # Setting the last bit keeps a fraction from becoming a whole number.
        shift = np.uint64(dropped_bits)
        bits = bits >> shift << shift | np.uint64(1)
    first = np.flatnonzero(np.append(True, bits[1:] != bits[:-1])[: len(bits)])
    merged = np.add.reduceat(weight[is_fraction][order], first)
    return (
        np.append(values[~is_fraction], bits[first].view(np.float64)),
        np.append(weight[~is_fraction], merged),
        dropped_bits,
    )


def column_names_of(fields: Iterable[Field]) -> list[ColumnKey]:
    """Return the columns that some fields read, each once."""
    return list(dict.fromkeys(field.name for field in fields))


def encode_fields(
    fields: Sequence[Field],
    X: MatrixLike,
    positions: Mapping[ColumnKey, ColumnKey] | None = None,
    unread: Collection[Field] = (),
) -> list[np.ndarray]:
    """Return the rows' codes in each field.

    ``positions`` says where the named columns of a fit are in an array. The ``unread``
    fields get no codes in a batch that is too small for a warning of unseen ids, but
    their columns must be there, and of the right type.
    """
    if not fields:
        return []
    keys = [(positions or {}).get(field.name, field.name) for field in fields]
    # Text is held as objects anyway, and of an unread column only one value is checked.
    pairs = zip(keys, fields, strict=True)
    typed = {key for key, f in pairs if f.kind != "string" and f not in unread}
    object_keys = set(keys) - typed
    is_large, codes = X.shape[0] >= LARGE_BATCH, {}
    for field, values in zip(fields, get_columns(X, keys, object_keys), strict=True):
        if not is_large and field in unread:
            field.encode_one(first_value(values))
            codes[field] = np.empty(0, dtype=np.int32)
        elif is_large and not field.binned and len(own := _views(field, fields)) > 1:
            # Its values repeat, so one search for the distinct ones serves every view.
            column = as_column(values, field.name)
            codes |= {view: view.encode(column) for view in own}
        elif field not in codes:
            codes[field] = field.encode_rows(values)
    return [codes[field] for field in fields]


def _views(field: Field, fields: Sequence[Field]) -> list[Field]:
    return [other for other in fields if other.name == field.name]


@dataclass(frozen=True)
class Seen:
    """Whether a column had ``missing`` values, and the range of its numbers or dates.

    ``n_ids`` is how many ids it had, which tells whether some were pruned since.
    """

    name: ColumnKey
    missing: bool
    low: float = -LARGEST
    high: float = LARGEST
    n_ids: int = 0

    @classmethod
    def of_quantity(
        cls, name: ColumnKey, missing: bool, values: np.ndarray, precision: float
    ) -> Self:
        """Take the range of some values, widened by their relative ``precision``."""
        low, high = np.nan_to_num([float(values.min()), float(values.max())]).tolist()
        ends = [low - precision * abs(low), high + precision * abs(high)]
        return cls(name, missing, *np.nan_to_num(ends).tolist())

    def covers(self, column: Column, views: Sequence[Field]) -> np.ndarray:
        """Mark the rows that hold a known id or, with no ids, a number in the range."""
        field = min(views, key=lambda view: view.binned)
        if not field.binned and len(field.values) < self.n_ids:
            raise ValueError(
                f"This model was pruned, and has forgotten some ids of {self.name!r} "
                "that the fit saw. Call coverage on the model from before prune."
            )
        with expect_unseen():
            codes = field.encode(column)
        known = codes != field.unseen
        if field.binned:
            values = np.nan_to_num(field.comparable(column).values.astype(np.float64))
            inside = (self.low <= values) & (values <= self.high)
            known = np.append(inside, False).take(column.index)
        return np.where(codes == MISSING, self.missing, known)
