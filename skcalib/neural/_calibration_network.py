"""The network inside ``NeuralCalibrator``: a monotone curve, and a term of the fields.

The curve and the offsets have Gaussian priors, whose negative logs the objective adds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from skcalib._fit.global_curve import fit_smooth_curve
from skcalib._fit.histogram import Histogram
from skcalib._fit.platt import fit_platt
from skcalib._model.curves import Knots, interpolate
from skcalib.neural._layers import (
    Embedder,
    Network,
    Tower,
    add_buffers,
    fixed_parameter,
)
from skcalib.neural._rows import Batch, TrainingRows
from skcalib.neural._spreads import dispersions, fit_spreads

#: These parameters are multiplied by this, to cross their priors in a few epochs.
SPEED = 5.0
#: The prior spread of the drift in log slope, over the whole curve.
BEND = 0.3


@dataclass(frozen=True)
class Start:
    """Platt's line, and the curve that the evidence supports."""

    slope: float
    shift: float
    curve: Knots

    @classmethod
    def fit(cls, histogram: Histogram) -> Self:
        """Fit both to a log's scores and labels."""
        slope, shift, _ = fit_platt(histogram)
        return cls(slope, shift, fit_smooth_curve(histogram))


class MonotoneCurve(nn.Module):
    """A piecewise-linear function with positive slopes, which is zero at ``centre``.

    The log slopes start at Platt's. They learn a common ``tilt``, a ``share`` of the
    way to the supported curve, and a short random walk over the knots.
    """

    low: Tensor
    high: Tensor
    supported: Tensor

    def __init__(self, start: Start, centre: float) -> None:
        super().__init__()
        self.slope, self.centre = start.slope, centre
        x, y = start.curve
        inner = x[1:-1] - centre
        add_buffers(
            self,
            low=np.append(-np.inf, inner),
            high=np.append(inner, np.inf),
            supported=np.log(np.diff(y) / np.diff(x) / start.slope),
        )
        self.tilt, self.share = fixed_parameter([0.0]), fixed_parameter([0.0])
        self.walk = fixed_parameter(np.zeros(len(inner) + 1))

    def forward(self, score: Tensor) -> Tensor:
        walk = self.walk.cumsum(dim=0) * (BEND / len(self.walk) ** 0.5)
        log_ratio = self.tilt + SPEED * (
            self.share * self.supported + walk - walk.mean()
        )
        run = (score - self.centre)[:, None].clamp(self.low, self.high)
        run = run - torch.zeros_like(self.low).clamp(self.low, self.high)
        return run @ (self.slope * log_ratio.exp())

    def penalty(self) -> Tensor:
        """Return the negative log prior of the walk."""
        return (SPEED * self.walk).square().sum() / 2


class FieldOffsets(nn.Module):
    """One offset for each id: its field's spread times a standard normal."""

    spread: Tensor
    dispersion: Tensor

    def __init__(
        self, embedder: Embedder, rows: TrainingRows, logit: np.ndarray
    ) -> None:
        super().__init__()
        codes, weight = rows.columns["codes"], rows.weight
        excess, variance = weight / rows.count, weight * expit(logit) * expit(-logit)
        spread = fit_spreads(codes, logit, rows.columns["target"], weight, excess)
        dispersion = np.concatenate(
            [
                dispersions(column, variance, excess, size)
                for column, size in zip(codes.T, embedder.sizes, strict=True)
            ]
        )
        add_buffers(self, spread=spread, dispersion=dispersion)
        self.standard = fixed_parameter(np.zeros(len(dispersion)))

    def forward(self, ids: Tensor) -> Tensor:
        standard = self.standard.index_select(0, ids.flatten()).view_as(ids)
        return SPEED * standard @ self.spread

    def penalty(self) -> Tensor:
        """Return the negative log prior."""
        return self.dispersion @ (SPEED * self.standard).square() / 2


class CalibrationNetwork(Network):
    """The curve of the score, plus offsets and a tower on any fields."""

    #: The offsets find the ids' signal without the tower.
    n_free_steps = 0

    def __init__(
        self,
        start: Start,
        embedder: Embedder,
        rows: TrainingRows,
        hidden_sizes: Sequence[int],
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        centre = float(np.median(start.curve[0]))
        self.n_rows = float(rows.weight.sum())
        self.curve = MonotoneCurve(start, centre)
        self.intercept = fixed_parameter([start.slope * centre + start.shift])
        self.embedder = embedder if embedder.names else None
        if self.embedder is not None:
            logit = interpolate(start.curve, rows.columns["score"])
            self.offsets = FieldOffsets(embedder, rows, logit)
            self.tower = Tower(len(embedder.names), hidden_sizes, generator, gain=0)

    def forward(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        logit = self.curve(batch["score"]) + self.intercept
        if self.embedder is not None:
            ids = self.embedder.look_up(batch, generator)
            logit = logit + self.offsets(ids) + self.tower(self.embedder.embed(ids))
        return logit[:, None]

    def id_table(self) -> tuple[Tensor, float]:
        return self.offsets.standard, 1 / SPEED

    def objective(self, batch: Batch, generator: torch.Generator) -> Tensor:
        penalty = self.curve.penalty()
        if self.embedder is not None:
            penalty = penalty + self.offsets.penalty()
        return super().objective(batch, generator) + penalty / self.n_rows
