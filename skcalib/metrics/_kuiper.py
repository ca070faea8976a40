"""The Kuiper statistic: how far the running sum of residuals wanders.

With a segment's rows sorted by score, and ``C_k`` the sum of ``w (y - p)`` over the
first ``k`` of them, it is ``max C_k - min C_k``, where ``C_0 = 0`` counts too, and
equal scores are one step. That is the largest total error over any interval of scores
("Measuring multi-calibration", arXiv:2506.11251).

Few rows need sorting to find it. Cut the score into *bands*, and sum the residuals in
each. Within a band, the running sum stays below its value at the start plus the band's
positive residuals, and above its value at the end less those. So the rows of a band
matter only if it may hold an extreme, of a segment that may be the worst.
"""

import numpy as np

from skcalib._math.blocks import block_slices
from skcalib._math.ranks import sort_within_groups
from skcalib._math.sums import sum_by

#: A band's positive residuals sum to about the whole log's noise over this number.
#: More leaves fewer rows to sort, and makes more sums for each segment.
FINENESS = 4
#: Any cuts give the same result, so they are taken from about this many of the rows.
SAMPLED_ROWS = 2**16
#: More steps in the grid of :func:`_find_bands` leave fewer scores to search for.
STEPS_PER_BAND = 32


class RunningResiduals:
    """The residuals of a log, summed by band within the cells that make up segments."""

    def __init__(
        self, residual: np.ndarray, score: np.ndarray, cell: np.ndarray, max_cuts: int
    ) -> None:
        self.residual, self.score, self.cell = residual, score, cell
        some = np.sort(score[:: len(score) // SAMPLED_ROWS + 1])
        positive, noise = residual.clip(0), np.linalg.norm(residual) or 1
        n_cuts = min(int(FINENESS * positive.sum() / noise) + 8, max_cuts)
        cuts = some[np.arange(1, n_cuts + 1) * len(some) // (n_cuts + 1)]
        # A score that many rows share is a band of its own, which is only one step.
        values, counts = np.unique(cuts, return_counts=True)
        shared = values[counts > 1]
        self.starts = np.union1d([0, *values], np.nextafter(shared, 2))
        self.band = _find_bands(self.starts, score)
        keys = cell * len(self.starts)
        keys += self.band
        sums = sum_by(keys, [None, residual, positive])
        cells, bands = np.divmod(sums.keys, len(self.starts))
        _, net, positive = sums.values
        rises = (positive > 0) & ~np.isin(self.starts, shared).take(bands)
        self.net = cells, bands, net
        self.rise = cells[rises], bands[rises], positive[rises]

    def ranges(self, segment: np.ndarray, to_beat: np.ndarray) -> np.ndarray:
        """Take each cell's segment. Return the statistics above ``to_beat``, or 0."""
        shape = len(to_beat), len(self.starts)
        offset, size = segment * shape[1], shape[0] * shape[1]
        net, rise = (
            np.bincount(offset.take(cells) + bands, sums, size).reshape(shape)
            for cells, bands, sums in (self.net, self.rise)
        )
        end = np.cumsum(net, axis=1)
        ceiling, floor = end - net + rise, end - rise
        high, low = end.max(axis=1, initial=0), end.min(axis=1, initial=0)
        bound = np.maximum(ceiling.max(axis=1), high) - np.minimum(
            floor.min(axis=1), low
        )
        if not (wanted := bound > to_beat).any():
            return np.zeros(len(to_beat))
        is_open = (ceiling > high[:, None]) | (floor < low[:, None])
        is_open &= wanted[:, None] & (rise > 0)
        if is_open.any():
            at, level = self._steps(segment, is_open, end - net)
            np.maximum.at(high, at, level)
            np.minimum.at(low, at, level)
        return np.where(high - low > to_beat, high - low, 0)

    def _steps(
        self, segment: np.ndarray, is_open: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the segment and the running sum at each step of some bands."""
        rows = np.flatnonzero(np.asarray(is_open.any(axis=0))[self.band])
        owner = segment[self.cell[rows]]
        kept = is_open[owner, self.band[rows]]
        rows = rows[kept]
        order, score, owner = sort_within_groups(self.score[rows], owner[kept])
        rows = rows[order]
        band, path = self.band[rows], np.append(0, np.cumsum(self.residual[rows]))
        # The running sum sets out afresh from the start of each band.
        is_first = np.append(True, (owner[1:] != owner[:-1]) | (band[1:] != band[:-1]))
        first = np.maximum.accumulate(np.arange(len(rows)) * is_first)
        level = start[owner, band] + path[1:] - path[first]
        ends_step = np.append(is_first[1:] | (score[1:] != score[:-1]), True)
        return owner[ends_step], level[ends_step]


def _find_bands(starts: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return the last of the ascending ``starts`` that each score reaches.

    A binary search among thousands is slow. So the scores are first put on a grid of
    their square root, and only those that share a step with a start are searched.
    """
    n_steps = STEPS_PER_BAND * len(starts)
    scale = n_steps / (np.sqrt(starts[-1]) or 1)

    def step_of(values: np.ndarray) -> np.ndarray:
        return np.minimum(np.sqrt(values) * scale, n_steps + 1).astype(np.intp)

    n_starts = np.bincount(step_of(starts), minlength=n_steps + 2)
    table = np.where(n_starts, -1, np.cumsum(n_starts) - 1).astype(np.int32)
    bands = np.empty(len(score), dtype=np.int32)
    for rows in block_slices(score):
        band = table.take(step_of(score[rows]))
        unsure = np.flatnonzero(band < 0)
        band[unsure] = np.searchsorted(starts, score[rows][unsure], "right") - 1
        bands[rows] = band
    return bands
