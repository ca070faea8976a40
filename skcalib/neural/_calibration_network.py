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
from skcalib.neural._offset_prior import dispersions, fit_prior_sd
from skcalib.neural._rows import Batch, DistinctRows

#: Adam moves each parameter by about the learning rate in a step. Those with a standard
#: normal prior are multiplied by this, so that they can cross it in a few epochs.
STEP_SCALE = 5.0
#: The prior standard deviation of the log slope's random walk, over the whole curve.
#: More would follow sharper bends, and more noise.
WALK_SD = 0.3


@dataclass(frozen=True)
class Start:
    """Platt's line, and the smooth curve that the evidence supports."""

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

    The slopes start at Platt's. The log of each one's ratio to that is::

        common + mixture_weight * (that of the smooth curve) + a walk over the knots
    """

    low: Tensor
    high: Tensor
    smooth: Tensor

    def __init__(self, start: Start, centre: float) -> None:
        super().__init__()
        self.slope, self.centre = start.slope, centre
        x, y = start.curve
        inner = x[1:-1] - centre
        add_buffers(
            self,
            low=np.append(-np.inf, inner),
            high=np.append(inner, np.inf),
            smooth=np.log(np.diff(y) / np.diff(x) / start.slope),
        )
        self.common = fixed_parameter([0.0])
        self.mixture_weight = fixed_parameter([0.0])
        self.walk = fixed_parameter(np.zeros(len(inner) + 1))

    def forward(self, score: Tensor) -> Tensor:
        walk = self.walk.cumsum(dim=0) * (WALK_SD / len(self.walk) ** 0.5)
        log_ratio = self.common + STEP_SCALE * (
            self.mixture_weight * self.smooth + walk - walk.mean()
        )
        run = (score - self.centre)[:, None].clamp(self.low, self.high)
        run = run - torch.zeros_like(self.low).clamp(self.low, self.high)
        return run @ (self.slope * log_ratio.exp())

    def penalty(self) -> Tensor:
        """Return the negative log prior of the walk."""
        return (STEP_SCALE * self.walk).square().sum() / 2


class FieldOffsets(nn.Module):
    """One offset for each id: its field's prior sd times a standard normal."""

    prior_sd: Tensor
    dispersion: Tensor

    def __init__(
        self, embedder: Embedder, rows: DistinctRows, logit: np.ndarray
    ) -> None:
        super().__init__()
        codes, weight = rows.columns["codes"], rows.weight
        importance, hessian = weight / rows.count, weight * expit(logit) * expit(-logit)
        prior_sd = fit_prior_sd(
            codes, logit, rows.columns["target"], weight, importance
        )
        dispersion = np.concatenate(
            [
                dispersions(column, hessian, importance, size)
                for column, size in zip(codes.T, embedder.sizes, strict=True)
            ]
        )
        add_buffers(self, prior_sd=prior_sd, dispersion=dispersion)
        self.standard = fixed_parameter(np.zeros(len(dispersion)))

    def forward(self, ids: Tensor) -> Tensor:
        standard = self.standard.index_select(0, ids.flatten()).view_as(ids)
        return STEP_SCALE * standard @ self.prior_sd

    def penalty(self) -> Tensor:
        """Return the negative log prior."""
        return self.dispersion @ (STEP_SCALE * self.standard).square() / 2


class CalibrationNetwork(Network):
    """The curve of the score, plus offsets and a tower on any fields."""

    #: The offsets find the ids' signal without the tower.
    n_free_steps = 0

    def __init__(
        self,
        start: Start,
        embedder: Embedder,
        rows: DistinctRows,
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
        return self.offsets.standard, 1 / STEP_SCALE

    def objective(self, batch: Batch, generator: torch.Generator) -> Tensor:
        penalty = self.curve.penalty()
        if self.embedder is not None:
            penalty = penalty + self.offsets.penalty()
        return super().objective(batch, generator) + penalty / self.n_rows
