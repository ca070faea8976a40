"""Keep the position out of a network's representation."""

import numpy as np
import torch
from torch import Tensor, nn

from skcalib._base.parameters import Label
from skcalib._data.frames import ColumnKey
from skcalib.neural._auxiliary import AuxiliaryLoss
from skcalib.neural._functional import position_covariance_loss
from skcalib.neural._layers import Tower, add_buffers
from skcalib.neural._rows import DistinctRows

#: Each position's click rate is shrunk to the log's by this many expected clicks.
PRIOR_CLICKS = 2.0
#: The adversary's ridge penalty, as a share of the units' mean variance.
RIDGE = 1e-3
BYPASS_SIZE = 8


class AdversarialPositionRemoval(AuxiliaryLoss):
    r"""A loss for :class:`CTRNetClassifier` that removes position from what it learns.

    The position leaves the network's input. Its mean click rate :math:`b` reaches
    the logit through a small bypass, while an adversary predicts it as
    :math:`\hat b` from the representation :math:`z`, the last hidden layer:

    .. math:: p = \sigma\big(w \cdot z + \mathrm{bypass}(b)\big), \qquad
        L = \mathrm{CE}(y, p) + \lambda \, \mathrm{Cov}(b, \hat b)^2

    The adversary is linear, and is solved exactly on each batch. One that only takes
    gradient steps can be dodged, which leaves the position for a fresh probe to find.

    This assumes that what predicts the position does not predict relevance. Where
    the ranker sorts by relevance, the penalty removes relevance too: use ``weight=0``
    there, or :class:`~skcalib.PositionDebiasWrapper`.

    Parameters
    ----------
    position_column : str or int, default="position"
        The column of the logged position. Predictions do not need it.
    reference_position : int or str, default=None
        The position of rows that have none. None means the first.
    weight : float, default=3.0
        :math:`\lambda`, in units of the label's variance, with :math:`b`
        standardised. With 0 only the bypass remains.

    References
    ----------
    Moore et al., arXiv 1804.06909, 2018.

    Examples
    --------
    >>> from skcalib.datasets import make_position_log
    >>> from skcalib.neural import AdversarialPositionRemoval, CTRNetClassifier
    >>> log = make_position_log(2000, as_frame=True, random_state=0)
    >>> net = CTRNetClassifier(losses=[AdversarialPositionRemoval()], max_epochs=2)
    >>> features = log.data.drop(columns="position")
    >>> net.fit(log.data, log.target).predict_representation(features).shape
    (2000, 16)
    """

    def __init__(
        self,
        *,
        position_column: ColumnKey = "position",
        reference_position: Label = None,
        weight: float = 3.0,
    ) -> None:
        self.position_column = position_column
        self.reference_position = reference_position
        self.weight = weight


class Bypass(nn.Module):
    """The position's own way to the logit, and the penalty on any other."""

    bias: Tensor

    def __init__(
        self,
        rows: DistinctRows,
        n_slots: int,
        weight: float,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.strength = weight * rows.variance()
        add_buffers(self, bias=_standardised_click_rates(rows, n_slots))
        self.tower = Tower(1, [BYPASS_SIZE], generator)

    def forward(self, slot: Tensor) -> Tensor:
        return self.tower(self.bias[:, None]).index_select(0, slot)

    def penalty(self, representation: Tensor, slot: Tensor) -> Tensor:
        """Fit the adversary to this batch, then hold it fixed for the gradient."""
        bias, z = self.bias[slot], representation - representation.mean(dim=0)
        # Rescaled, so that shrinking the representation hides nothing.
        z = z / (z.square().mean() + 1e-12).sqrt()
        with torch.no_grad():
            gram = z.T @ z
            gram.diagonal().add_(RIDGE * len(z))
            adversary = torch.linalg.solve(gram, z.T @ bias)
        return self.strength * position_covariance_loss(bias, z @ adversary)


def _standardised_click_rates(rows: DistinctRows, n_slots: int) -> np.ndarray:
    slot, click, weight = rows.columns["slot"], rows.columns["target"], rows.weight
    rate = rows.mean(click)
    excess = np.bincount(slot, weight * (click - rate), n_slots)
    bias = excess / (
        np.bincount(slot, weight, n_slots) + PRIOR_CLICKS / max(rate, 1e-9)
    )
    bias -= rows.mean(bias[slot])
    return bias / max(rows.mean(bias[slot] ** 2) ** 0.5, 1e-9)
