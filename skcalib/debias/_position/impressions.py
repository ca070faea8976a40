"""A log of clicks by slot, and the samples of it on which a fit works."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

#: A slot's click rate is shrunk to the log's as if by this many clicks.
PRIOR_CLICKS = 5


@dataclass(frozen=True)
class Impressions:
    """Clicks, as 0 and 1, and where they were shown.

    Slot ``n_slots`` holds the rows whose position was not logged, and the slots before
    ``top`` are placeholders. ``ordered`` says that the others run down the page;
    otherwise their click rates order them. ``count`` is the number of independent
    impressions that a row stands for, and ``weight`` how much it matters.
    """

    click: np.ndarray
    weight: np.ndarray
    count: np.ndarray
    slot: np.ndarray
    context: np.ndarray
    n_slots: int
    n_contexts: int
    top: int
    ordered: bool

    def take(self, rows: np.ndarray, factor: np.ndarray | float = 1.0) -> Self:
        """Return some rows, with their weights multiplied by ``factor``."""
        return replace(
            self,
            click=self.click[rows],
            weight=self.weight[rows] * factor,
            count=self.count[rows],
            slot=self.slot[rows],
            context=self.context[rows],
        )

    @property
    def cell(self) -> np.ndarray:
        """Each row's index in a flattened table of contexts by slots."""
        return self.context.astype(np.intp) * (self.n_slots + 1) + self.slot

    @cached_property
    def traffic(self) -> np.ndarray:
        """The weight in each context and slot."""
        n_cells = self.n_contexts * (self.n_slots + 1)
        return np.bincount(self.cell, self.weight, n_cells).reshape(self.n_contexts, -1)

    @cached_property
    def click_rate(self) -> np.ndarray:
        """Each slot's click rate, shrunk to the log's where it has few clicks."""
        clicks = np.bincount(self.slot, self.weight * self.click, self.n_slots + 1)
        shown = self.traffic.sum(axis=0)
        prior = PRIOR_CLICKS * clicks.sum() / (self.count @ self.click)
        return (clicks + prior) / (shown + prior * shown.sum() / clicks.sum())

    @property
    def evidence(self) -> np.ndarray:
        """The weights, in the unit that makes their likelihood as sure as it should be.

        They are divided by the design effect, the ratio of the variance of the weighted
        score to the weighted information (Rao and Scott, 1981).
        """
        information = self.weight * (self.click - self.click_rate[self.slot]) ** 2
        variance = information @ (self.weight / self.count)
        return self.weight * (information.sum() / variance)

    @cached_property
    def depth(self) -> np.ndarray:
        """The log of each slot's rank. One with no place is of average depth."""
        depth = np.log(np.arange(1, self.n_slots - self.top + 1))
        if not self.ordered:
            depth = depth[np.argsort(np.argsort(-self.click_rate[self.top : -1]))]
        return np.pad(depth, (self.top, 1), constant_values=depth.mean())

    @cached_property
    def share_above(self) -> np.ndarray:
        """The share of traffic above the middle of each slot, or 0.5 with no place."""
        depth = self.depth[self.top : -1]
        shown = self.traffic.sum(axis=0)[self.top : -1]
        share = ((depth[:, None] > depth) @ shown + shown / 2) / (shown.sum() or 1)
        return np.pad(share, (self.top, 1), constant_values=0.5)

    @property
    def placed(self) -> np.ndarray:
        """Mark the rows that have a place on the page."""
        return (self.slot >= self.top) & (self.slot < self.n_slots)


def sample_rows(eligible: np.ndarray, limit: int) -> np.ndarray:
    """Return at most ``limit`` of the marked rows, drawn with a fixed seed."""
    rows = np.flatnonzero(eligible)
    if len(rows) <= limit:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))


def sample_by_click(log: Impressions, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw about ``size`` rows, of which up to half are the clicks that inform a fit.

    Returns the rows, and one over the chance that each had of being drawn.
    """
    n_rows, n_clicks = len(log.click), int(log.click.sum())
    if n_rows <= size:
        return np.arange(n_rows), np.ones(n_rows)
    clicks = min(n_clicks, max(size // 2, size - (n_rows - n_clicks)))
    per_weight = np.array([size - clicks, clicks]) / np.bincount(log.click, log.weight)
    chance = (per_weight[log.click] * log.weight).clip(max=1)
    rows = np.flatnonzero(np.random.default_rng(0).uniform(size=n_rows) < chance)
    return rows, 1 / chance[rows]
