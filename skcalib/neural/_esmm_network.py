"""The network inside ``ESMMNetClassifier``."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skcalib.neural._layers import (
    Embedder,
    Network,
    Tower,
    fixed_parameter,
    starting_logit,
)
from skcalib.neural._rows import Batch, DistinctRows

#: The order of the towers, and of the logits that they give.
CTR, CVR, IMPUTED = range(3)


def cross_entropy(logit: Tensor, label: Tensor) -> Tensor:
    """Return each row's log loss, for a label that may lie outside [0, 1]."""
    return F.softplus(logit) - label * logit


class ESMMNetwork(Network):
    """A click tower and a conversion tower, and for ``"dr"`` one that imputes."""

    def __init__(
        self,
        embedder: Embedder,
        rows: DistinctRows,
        hidden_sizes: Sequence[int],
        method: str,
        max_weight: float,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        clicked, converted = rows.columns["clicked"], rows.columns["target"]
        ctr = starting_logit(rows, clicked)
        cvr = starting_logit(rows, converted, clicked)
        start = [ctr, cvr, cvr] if method == "dr" else [ctr, cvr]
        self.embedder, self.intercept = embedder, fixed_parameter(start)
        self.towers = nn.ModuleList(
            Tower(len(embedder.names), hidden_sizes, generator) for _ in start
        )
        self.method, self.max_weight = method, max_weight
        self.sampling, drawn = rows.sampling, rows.mean(clicked)
        self.click_rate = drawn / (drawn + self.sampling * (1 - drawn))

    def forward(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        embedding = self.embedder(batch, generator)
        logits = [tower(embedding) for tower in self.towers]
        return torch.stack(logits, dim=1) + self.intercept

    def log_loss(self, logit: Tensor, batch: Batch) -> Tensor:
        ctr, cvr = logit[:, CTR], logit[:, CVR]
        # The logit of the product of two sigmoids, with no probability to underflow.
        both = -torch.stack([-ctr, -cvr, -ctr - cvr]).logsumexp(dim=0)
        clicked, converted = batch["clicked"], batch["target"]
        return cross_entropy(ctr, clicked) + cross_entropy(both, converted)

    def objective(self, batch: Batch, generator: torch.Generator) -> Tensor:
        logit = self(batch, generator)
        loss = self.log_loss(logit, batch)
        if self.method == "esmm":
            return loss.mean()
        # The labels may be rates, so the conversions are counted for each click.
        clicked = batch["clicked"]
        converted = torch.where(clicked > 0, batch["target"] / clicked, 0)
        # The risk is over all impressions, so it undoes any down-sampling.
        ctr = (logit[:, CTR].detach() - math.log(self.sampling)).sigmoid()
        inverse = clicked / ctr.clamp(min=self.click_rate / self.max_weight)
        if self.method == "ips":
            risk = inverse * cross_entropy(logit[:, CVR], converted)
        else:
            imputed = logit[:, IMPUTED].detach().sigmoid()
            impressions = 1 + (self.sampling - 1) * (1 - clicked)
            label = imputed + inverse / impressions * (converted - imputed)
            risk = impressions * cross_entropy(logit[:, CVR], label)
            loss = loss + clicked * cross_entropy(logit[:, IMPUTED], converted)
        # Only the clicks are evidence for the risk, so it is scaled to their number.
        return (loss + self.click_rate * risk).mean()
