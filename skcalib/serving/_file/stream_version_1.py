"""Convert what a stream of version 1 remembers, so that it can go on learning.

Its map is stored apart from this, and so predicts as it did until the next batch.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from skcalib._fit.online.memories import fit_variances
from skcalib._fit.online.state import SLOPE, StreamState

#: Version 1 had a level and a slope. The plain model starts as copies of them.
_FIRST_CELLS = [0, 1, 0, 1]
_CLOCKS = (
    "centre clock count first_time last_time gap_start gap_end swept_count swept_clock"
)


def convert_stream(old: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of a ``StreamState`` of version 2."""
    rates, offsets, n_cells = old["rates"], old["offsets"], len(old["values"])
    if old["sums"].shape != (n_cells, 2, len(rates)) or offsets[-1] != n_cells:
        raise ValueError("The sums and offsets do not match the values.")
    with np.errstate(all="ignore"):  # What a damaged file gives is refused later.
        above, below = old["sums"].transpose(1, 0, 2)
        # A shift kept the two sides of an odds ratio, and the slope a Newton step.
        hessian = (above + below) / 2
        gradient = hessian * np.log((above + 0.5) / (below + 0.5))
        gradient[SLOPE], hessian[SLOPE] = above[SLOPE], below[SLOPE]
        count, _, squares, weighted_squares = old["totals"].T
        importance = weighted_squares[0] / squares[0] if squares[0] else 1.0
        cells = {
            "sums": np.stack([gradient, hessian], axis=1) / importance,
            "counts": count,
            "stamps": old["stamps"],
            "values": old["values"],
        }
        new = asdict(StreamState.blank(rates, len(offsets) - 3))
        new |= {key: old[key] for key in _CLOCKS.split()}
        for key, values in cells.items():
            unused = np.zeros_like(values[:1])
            new[key] = np.concatenate([values[_FIRST_CELLS], unused, values[2:]])
        new["offsets"] = np.append(np.arange(5), offsets[2:] + 3)
        state = StreamState(**new)
        panel = state.panel()
        sums, term = state.read(panel, state.clock), state.term_of(panel)
        for _ in range(4):
            new["variances"], _ = fit_variances(
                sums, new["variances"], state.volatility, term
            )
    return new
