"""Settle the embeddings that stand for unseen ids, once the rest is trained.

Training shows them as little as one row in a hundred. Where clicks are rare that is a
handful, which leaves a new item's click rate off by a large factor.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from skcalib.neural._layers import Embedder, Network
from skcalib.neural._rows import Batch, DistinctRows, to_batch
from skcalib.neural._training import chunks

#: How many rows the fields share between them. More give a truer level for new ids,
#: and lengthen every fit by the same time.
N_ROWS = 30_000
MAX_ITERATIONS = 10


@torch.inference_mode(False)
@torch.enable_grad()
def refit_unknown(network: Network, embedder: Embedder, rows: DistinctRows) -> None:
    """Fit each field's unknown entry to rows whose id is hidden, all else fixed."""
    # The search runs on a copy in float32, which is much faster and precise enough.
    batch, trial = _hide_ids(embedder, rows), deepcopy(network).float()
    table, prior_sd = trial.id_table()
    start = table[embedder.unknown]
    shift = torch.zeros_like(start)
    optimizer = torch.optim.LBFGS(
        [shift], max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        # A Gaussian prior keeps the shift small where the rows say little.
        shift.grad = shift / prior_sd**2
        total = (shift * shift.grad).sum() / 2
        table.data[embedder.unknown] = start + shift
        for part in chunks(batch):
            value = trial.log_loss(trial(part), part).sum()
            shift.grad += torch.autograd.grad(value, table)[0][embedder.unknown]
            total += value.detach()
        return total

    table.requires_grad_(True)
    optimizer.step(loss)
    network.id_table()[0][embedder.unknown] += shift


def _hide_ids(embedder: Embedder, rows: DistinctRows) -> Batch:
    """Draw rows for each field as training hides them, and hide that field's id."""
    rng, parts = np.random.default_rng(0), []
    ids = torch.tensor(rows.columns["codes"]) + embedder.start
    for field, size in enumerate(embedder.sizes):
        rate = embedder.unknown_rate(ids[:, field]).numpy()
        drawn = replace(rows, importance=rows.importance * rate).draw_epoch(rng)
        drawn = drawn[: N_ROWS // len(embedder.sizes)]
        parts.append({name: values[drawn] for name, values in rows.columns.items()})
        parts[-1]["codes"][:, field] = size - 1
    columns = {name: np.concatenate([p[name] for p in parts]) for name in rows.columns}
    return to_batch(columns, torch.float32, "cpu")
