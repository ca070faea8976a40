"""The uncertainty, direction and gate of adversarial-gradient exploration.

A row's embedding ``h`` moves to ``h + gate * step_size * delta * direction``, where
``delta`` is the logit's change under dropout (Wu et al., KDD 2022). Unlike the paper,
``delta`` shrinks as the item gathers impressions, and the gate is open for a new item.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from skcalib.neural._ctr_network import CTRNetwork
from skcalib.neural._functional import logit_gradient, unit
from skcalib.neural._layers import (
    Network,
    Tower,
    fixed_parameter,
    starting_logit,
    uniform,
)
from skcalib.neural._rows import Batch, DistinctRows, to_batch
from skcalib.neural._training import Trainer, evaluate

#: The expected clicks at which the variance of an item's move has halved.
HALF_LIFE_CLICKS = 4.0
GATE_SIZE, GATE_EPOCHS = 16, 4


def dropout_deviations(
    tower: Tower,
    embedding: Tensor,
    rate: float,
    n_draws: int,
    generator: torch.Generator,
) -> Tensor:
    """Return how far dropout moves each logit, with one row for each draw."""
    keep = 1 - rate

    def dropout(units: Tensor) -> Tensor:
        return units * (uniform(units.shape, generator) < keep) / keep

    draws = torch.stack([tower(embedding, dropout) for _ in range(n_draws)])
    return draws - tower(embedding)


def ascent_direction(
    tower: Tower, embedding: Tensor, length: Tensor, n_steps: int
) -> Tensor:
    """Return unit vectors along which a step of ``length`` changes the logit most.

    The first step is the fast gradient method. Each further one averages in the
    gradient at the point reached, and projects back on the sphere.
    """
    direction = torch.zeros_like(embedding)
    for _ in range(n_steps):
        gradient = logit_gradient(tower, embedding + length[:, None] * direction)
        direction = unit(direction + unit(gradient))
    return direction


def typical_move(
    network: CTRNetwork, rows: DistinctRows, dropout: float, seed: int
) -> float:
    """Return how far a step size of 1 would move the logit of a new item."""
    sample = rows.sample(np.random.default_rng(seed))
    embedding = network.embedder(to_batch(sample, torch.float64, "cpu"))
    generator = torch.Generator().manual_seed(seed)
    (deviation,) = dropout_deviations(network.tower, embedding, dropout, 1, generator)
    gradient = logit_gradient(network.tower, embedding).norm(dim=1)
    return float((deviation * gradient).square().mean().sqrt())


class Gate(Network):
    """An item's own average click rate, from a copy of its embeddings."""

    def __init__(self, rows: DistinctRows, generator: torch.Generator) -> None:
        super().__init__()
        item = rows.columns["item"]
        self.scale = max(rows.mean((item**2).mean(axis=1)) ** 0.5, 1e-6)
        self.tower = Tower(item.shape[1], [GATE_SIZE], generator, gain=0)
        self.intercept = fixed_parameter([starting_logit(rows, rows.columns["target"])])

    def forward(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        return self.tower(batch["item"] / self.scale)[:, None] + self.intercept


@dataclass(frozen=True)
class Perturbation:
    """Moves each row's embedding by its uncertainty, along the network's gradient.

    ``item_fields`` and ``item_entries`` say where the item stands among a row's codes
    and in its embedding. ``n_draws`` is None for one signed draw.
    """

    network: CTRNetwork
    item_fields: list[int]
    item_entries: list[int]
    click_rate: float
    dropout: float
    n_draws: int | None
    n_steps: int
    step_size: float
    gate: Network | None = None

    def with_gate(self, rows: DistinctRows, trainer: Trainer) -> Self:
        """Train a gate on the items' embeddings, which it leaves as they are."""
        item = evaluate(self.network.embedder, rows.columns)[:, self.item_entries]
        rows = replace(rows, columns={"item": item, "target": rows.columns["target"]})
        trainer = replace(trainer, max_epochs=GATE_EPOCHS, early_stopping=False)
        return replace(self, gate=trainer.fit(Gate, rows)[0])

    def logit(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """Return each row's logit after the move."""
        tower, baseline = self.network.tower, self.network.baseline(batch)
        embedding = self.network.embedder(batch)
        shown = self._impressions(batch)
        draws = dropout_deviations(
            tower, embedding, self.dropout, self.n_draws or 1, generator
        )
        delta = draws.square().mean(dim=0).sqrt() if self.n_draws else draws[0]
        # Dropout does not shrink with evidence, as a posterior's variance does.
        evidence = shown * self.click_rate / HALF_LIFE_CLICKS
        length = self.step_size * delta / (1 + evidence).sqrt()
        if self.gate is not None:
            average = self.gate({"item": embedding[:, self.item_entries]})[:, 0]
            new = (shown == 0) & bool(self.item_fields)  # It has no average yet.
            length = length * (new | (tower(embedding) + baseline > average))
        direction = ascent_direction(tower, embedding, length, self.n_steps)
        return tower(embedding + length[:, None] * direction) + baseline

    def _impressions(self, batch: Batch) -> Tensor:
        """Return how often the network has seen each row's item: 0 without an id."""
        embedder = self.network.embedder
        counts = embedder.count[embedder.look_up(batch)[:, self.item_fields]]
        return counts.amin(dim=1) if self.item_fields else counts.new_zeros(len(counts))
