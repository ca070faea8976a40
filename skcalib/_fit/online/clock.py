"""Set a stream's clock by its timestamps, some of which may be wrong."""

from dataclasses import replace

import numpy as np

from skcalib._fit.online.state import StreamState
from skcalib._fit.online.timeline import rows_so_far

#: A time is far off if it is this many times further away than the others.
FAR = 10.0


def place(
    state: StreamState, times: np.ndarray, count: np.ndarray
) -> tuple[StreamState, np.ndarray]:
    """Note the ascending times, and return where they stand on the clock."""
    times = _rein_in(times, count, state.first_time if state.count else np.inf)
    if not state.count:
        start = _time_at(times, count, 0.01)
        state = replace(state, first_time=start, last_time=start)
    state = _note_gap(_rewind(state, _time_at(times, count, 0.5)), times)
    position = times - state.first_time
    if len(state.rates) > 1:
        late = (times < state.last_time) & (state.count > 0)
        span = state.last_time - state.first_time
        position = np.where(
            late,
            state.clock * (position / span if span else np.zeros(len(times))),
            state.clock + rows_so_far(times, count * ~late),
        )
    return replace(state, last_time=max(state.last_time, float(times[-1]))), position


def _rewind(state: StreamState, time: float) -> StreamState:
    """Undo a leap of the clock, if the stream goes on from where it was before it."""
    gap, since = state.gap_end - state.gap_start, state.last_time - state.gap_end
    if since > gap or not 0 < time - state.gap_start < gap / FAR:
        return state
    clock = state.clock if len(state.rates) > 1 else state.gap_start - state.first_time
    return replace(
        state,
        clock=clock,
        stamps=np.minimum(state.stamps, clock),
        swept_clock=min(state.swept_clock, clock),
        last_time=state.gap_start,
        gap_end=state.gap_start,
    )


def _note_gap(state: StreamState, times: np.ndarray) -> StreamState:
    """Keep the longest gap, until the stream has run for as long again after it."""
    edges = np.append(state.last_time, times).clip(state.last_time)
    start, end = edges[np.diff(edges).argmax() :][:2].tolist()
    if state.gap_end - state.gap_start > max(end - start, edges[-1] - state.gap_end):
        return state
    return replace(state, gap_start=start, gap_end=end) if end > start else state


def _time_at(times: np.ndarray, count: np.ndarray, share: float) -> float:
    """Return a quantile of the ascending times."""
    total = np.cumsum(count)
    return float(times[np.searchsorted(total, share * total[-1])])


def _rein_in(times: np.ndarray, count: np.ndarray, start: float) -> np.ndarray:
    """Pull back the ascending times that lie far after most of the others.

    A wrong timestamp would otherwise make every other row look long out of date.
    ``start`` is when the stream began.
    """
    middle = _time_at(times, count, 0.5)
    if middle > start:
        times = np.minimum(times, times[times <= middle + FAR * (middle - start)][-1])
    last = _time_at(times, count, 0.99)
    return np.asarray(np.minimum(times, last + (last - times[0])))
