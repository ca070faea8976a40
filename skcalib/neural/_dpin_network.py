"""The network inside ``DPINClassifier``."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from skcalib.neural._layers import (
    EMBEDDING_SCALE,
    Dense,
    Embedder,
    Layers,
    Network,
    fixed_parameter,
    random_parameter,
)
from skcalib.neural._rows import Batch

N_HEADS, HEAD_SIZE = 2, 4
COMBINING_SIZE = 32


class PositionTower(torch.nn.Module):
    """Describe every slot, given a row's context, with attention across the slots."""

    def __init__(
        self, n_slots: int, n_context: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        size = N_HEADS * HEAD_SIZE
        self.positions = random_parameter((n_slots, size), EMBEDDING_SCALE, generator)
        self.context = Dense(n_context, size, generator)
        self.attention = Dense(size, 3 * size, generator)

    def forward(self, context: Tensor) -> Tensor:
        """Return ``[v, E]`` by row and slot. Without context, one row for all."""
        context = context if context.shape[1] else context[:1]
        tokens = (self.positions + self.context(context)[:, None]).tanh()
        parts = self.attention(tokens).unflatten(2, (3, N_HEADS, HEAD_SIZE))
        attended = F.scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4))
        described = tokens + attended.transpose(1, 2).flatten(2)
        return torch.cat([described, self.positions.expand_as(described)], dim=2)


class DPINNetwork(Network):
    """An item tower and a position tower, which meet in one combining layer."""

    def __init__(
        self,
        embedder: Embedder,
        context: list[int],
        hidden_sizes: Sequence[int],
        n_slots: int,
        intercept: float,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.embedder, self.context = embedder, context
        self.items = Layers(len(embedder.names), hidden_sizes, generator)
        self.slots = PositionTower(n_slots, len(context), generator)
        self.from_item = Dense(hidden_sizes[-1], COMBINING_SIZE, generator)
        self.from_slot = Dense(2 * N_HEADS * HEAD_SIZE, COMBINING_SIZE, generator)
        self.head = Dense(COMBINING_SIZE, 1, generator)
        self.intercept = fixed_parameter([intercept])

    def forward(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        embedding = self.embedder(batch, generator)
        slots = self.slots(embedding[:, self.context])
        row = torch.arange(len(embedding), device=slots.device) % max(len(slots), 1)
        logged = slots.flatten(0, 1).index_select(
            0, row * slots.shape[1] + batch["slot"]
        )
        return self._combine(embedding, logged[:, None])

    def every_slot(self, batch: Batch) -> Tensor:
        """Return each row's logit in each slot, with one pass through each tower."""
        embedding = self.embedder(batch)
        return self._combine(embedding, self.slots(embedding[:, self.context]))

    def _combine(self, embedding: Tensor, slots: Tensor) -> Tensor:
        hidden = self.from_item(self.items(embedding))[:, None] + self.from_slot(slots)
        return self.head(hidden.relu()).squeeze(2) + self.intercept
