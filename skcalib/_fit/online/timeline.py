"""Place a batch of rows on a stream's clock, and cut it into steps."""

from itertools import pairwise

import numpy as np

from skcalib._engine.rows import Rows

#: Rows without times are simultaneous until the label has changed this often.
CHANGES_PER_TICK = 16
#: Rows were grouped if equal ones lie together in runs this much longer than by chance.
GROUPED = 2.5
#: Rows were sorted if their scores rise this many standard deviations more often than
#: they fall, or the reverse, and at least nine times in ten.
SORTED = 4.0
#: A batch has at most this many steps. More would follow a drift within it more
#: closely, and take longer.
MOST_STEPS = 100


def implied_times(rows: Rows, count: np.ndarray) -> np.ndarray:
    """Return ascending times for rows that have none, from their order.

    A batch that was sorted by score, or aggregated, is one moment.
    """
    if is_sorted(rows.score) or is_grouped(rows, count):
        return np.zeros(len(count))
    return ticks_in_order(rows.y)


def is_sorted(score: np.ndarray) -> bool:
    """Tell whether the rows were sorted by score, as a whole or within groups."""
    signs = np.sign(np.diff(score))
    n_changes = np.count_nonzero(signs)
    return bool(abs(signs.sum()) > max(SORTED * np.sqrt(n_changes), 0.8 * n_changes))


def is_grouped(rows: Rows, count: np.ndarray) -> bool:
    """Tell whether equal rows were brought together, as GROUP BY does in any order."""
    columns = [rows.y, rows.score, *rows.codes]
    changed = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    starts = np.append(0, np.flatnonzero(changed) + 1)
    size, y = np.add.reduceat(count, starts), rows.y[starts]
    # A weight that a whole class shares comes from sampling, which keeps the order.
    least = [size[y == label].min(initial=size.max()) for label in (0, 1)]
    length = np.log(size / np.where(y, least[1], least[0]).clip(1))
    if np.average(length, weights=size) < np.log(GROUPED):
        return False
    firsts = [column[starts] for column in columns]
    cell = np.unique(firsts, axis=1, return_inverse=True)[1].ravel()
    share = np.bincount(cell, size / size.sum())[cell].clip(max=1 - 1e-9)
    by_chance = np.log((1 + share) / (1 - share))
    return bool(np.average(length - by_chance, weights=size) >= np.log(GROUPED))


def ticks_in_order(y: np.ndarray) -> np.ndarray:
    """Number runs of rows, as a stand-in for their times.

    Clicks and other rows alternate in a real stream. Where they do not, as in a log
    that is aggregated or sorted by label, the order says nothing of time.
    """
    changes = np.append(0, np.cumsum(y[1:] != y[:-1]))
    n_runs = changes[-1] + 1
    return np.asarray(changes * max(1, n_runs // CHANGES_PER_TICK) // n_runs)


def rows_so_far(times: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return the count of the rows at or before each of the ascending times."""
    return np.cumsum(count)[np.searchsorted(times, times, side="right") - 1]


def cut_steps(position: np.ndarray, y: np.ndarray, count: np.ndarray) -> list[slice]:
    """Cut ascending rows into steps of equal count, never between simultaneous rows.

    The number of steps grows as the root of the rarer class's count.
    """
    if not len(y):
        return []
    so_far = rows_so_far(position, count)
    rarer = min((count * y).sum(), (count * (1 - y)).sum())
    n_steps = int(np.clip(np.sqrt(rarer) / 2, 1, MOST_STEPS))
    # The offset keeps rounding in the sums from moving a row that ends a step.
    step = np.floor(so_far / so_far[-1] * n_steps - 1e-9)
    edges = [0, *(np.flatnonzero(np.diff(step)) + 1), len(y)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
