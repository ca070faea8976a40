"""Compare candidate splits by the sampled multi-view error, on shared shuffles.

``_math/view_error.py`` has the formula. Here it is taken within each node of a tree.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._math.sums import Keyed
from skcalib._math.view_error import sampled_view_error

#: Gives a block's node numbers, and its residuals under each candidate.
Residuals = Callable[[Rows], tuple[np.ndarray, Sequence[np.ndarray]]]


@dataclass(frozen=True)
class SampledViews:
    """``n_views`` shuffles of each node's rows, cut into bins of ``bin_size``."""

    n_views: int
    bin_size: float
    seed: int

    def errors(
        self, source: RowSource, residuals: Residuals, n_nodes: int
    ) -> np.ndarray:
        """Return the error of each candidate in each node, times the node's weight."""
        (sums,) = source.sum(partial(self._statistics, residuals, n_nodes))
        return sums.dense(n_nodes).values[1:]

    def _statistics(
        self, residuals: Residuals, n_nodes: int, rows: Rows
    ) -> list[Keyed]:
        node, candidates = residuals(rows)
        weight = rows.weights()
        order = np.argsort(node, kind="stable")
        nodes, starts = np.unique(node[order], return_index=True)
        values = np.ones((len(candidates), len(nodes)))
        for i, members in enumerate(np.split(order, starts[1:])):
            if nodes[i] == n_nodes:
                continue
            rng = np.random.default_rng([self.seed, len(members)])
            shuffles = [rng.permutation(len(members)) for _ in range(self.n_views)]
            w = weight[members]
            n_bins = max(1, int(w.sum() / self.bin_size))
            values[:, i] = [
                w.sum() * sampled_view_error(residual[members], w, shuffles, n_bins)
                for residual in candidates
            ]
        errors = {f"candidate {i}": error for i, error in enumerate(values)}
        return [Keyed(nodes, n_nodes + 1, {"n_blocks": None, **errors})]
