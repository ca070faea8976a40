"""Warn when nearly all the ids of a large batch are new to the model.

That is the sign of a respelling that no rule foresaw, or of the wrong column. It is no
surprise where the fit's own ids were mostly seen once. By Good and Turing's estimate,
the share of new ids to expect is the share of rows whose id was seen once, which is at
most the number of ids over the number of rows.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from skcalib._data.frames import ColumnKey

#: A smaller batch may be a few requests, all from new users.
LARGE_BATCH = 1000
#: A lower share would catch partial respellings, and also ordinary turnover of ids.
NEARLY_ALL = 0.9
#: With more distinct ids than this for each row of the fit, new ones are expected.
MAX_IDS_PER_ROW = 0.5
#: Added to the number of ids, so that a few rows are no evidence that ids recur.
PRIOR_IDS = 10
#: A counter or a clock is taken to stay within this factor of the sizes that it had.
MAX_GROWTH = 4
#: The share of new ids at each end that may lie among the known ones. Stratified folds
#: cut the clicks and the non-clicks at different rows, so their stretches overlap.
OVERLAP = 0.1

_expected = ContextVar("unseen_ids_are_expected", default=False)


@contextmanager
def expect_unseen() -> Iterator[None]:
    """Keep quiet in this thread, where a fit predicts rows that it held out itself."""
    token = _expected.set(True)
    try:
        yield
    finally:
        _expected.reset(token)


def ids_recur(n_ids: int, n_rows: float) -> bool:
    """Tell whether later rows should mostly have ids that these rows had."""
    return bool(n_ids + PRIOR_IDS < MAX_IDS_PER_ROW * n_rows)


def is_nearly_all(n_unseen: int, n_rows: int) -> bool:
    """Tell whether this many of a batch's rows with a value call for a warning."""
    large = n_rows >= LARGE_BATCH and not _expected.get()
    return large and n_unseen >= NEARLY_ALL * n_rows


def continues_a_quantity(seen: np.ndarray, new: np.ndarray) -> bool:
    """Tell whether new integers look like another stretch of a counter or a clock.

    Most of those lie between two neighbouring ids or past an end, and have a like
    size. Ids from another hash lie among those seen, and another table's lie far off.
    """
    known, values = seen.astype(np.float64), new.astype(np.float64)
    first = np.quantile(values, OVERLAP, method="lower")
    last = np.quantile(values, 1 - OVERLAP, method="higher")
    below, above = np.searchsorted(known, [first, last])
    known, values = np.abs(known), np.abs(values)
    like_size = (
        values.min() <= MAX_GROWTH * known.max()
        and known.min() <= MAX_GROWTH * values.max()
    )
    return bool(below == above and like_size)


def warn_unseen(name: ColumnKey, seen: np.ndarray, new: np.ndarray) -> None:
    """Show a few ids from each side, so that the difference can be seen."""
    warnings.warn(
        f"Nearly all rows of column {name!r} hold ids that the fit never saw, such as "
        f"{new[:3].tolist()}, so they get no correction of their own. The fit saw ids "
        f"such as {seen[:3].tolist()}. Spell them as at fit, or refit.",
        UserWarning,
        stacklevel=2,
    )
