"""Draw unshown candidates towards the shown rows that they resemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from skcalib._base.parameters import check_number
from skcalib._data.fields import Field, fit_field
from skcalib._data.frames import ColumnKey, MatrixLike, as_column_list
from skcalib.neural._auxiliary import AuxiliaryLoss, Step, Term
from skcalib.neural._encoder import read_codes
from skcalib.neural._functional import exposure_contrast_loss
from skcalib.neural._rows import DistinctRows, to_batch

#: How many shown rows of each batch are contrasted.
N_ANCHORS = 128


@dataclass(frozen=True)
class Candidates:
    """The unshown rows' codes, sorted by kind: one kind for each ``similar_by`` key.

    Kind ``k`` has the rows ``bounds[k]:bounds[k + 1]``.
    """

    codes: np.ndarray
    bounds: np.ndarray

    @classmethod
    def match(
        cls,
        X: MatrixLike,
        unshown: MatrixLike,
        keys: Sequence[ColumnKey],
        fields: Sequence[Field],
    ) -> tuple[Self, np.ndarray]:
        """Return them with each shown row's kind, or -1 if no candidate shares it."""
        key_fields = [fit_field(unshown, key)[0] for key in keys]
        values = np.vstack([read_codes(key_fields, part) for part in (X, unshown)])
        index = np.unique(values, axis=0, return_inverse=True)[1].ravel()
        kinds, kind = np.unique(index[X.shape[0] :], return_inverse=True)
        shown = index[: X.shape[0]]
        shown = np.where(np.isin(shown, kinds), np.searchsorted(kinds, shown), -1)
        if len(kinds) < 2 or shown.max() < 0:
            raise ValueError(
                f"With similar_by={list(keys)}, no shown row has both a similar and a "
                "dissimilar row in unshown. Choose columns whose values vary, and "
                "occur in both, such as the item's category."
            )
        codes = read_codes(fields, unshown)
        order = np.lexsort([*codes.T, kind])
        return cls(codes[order], np.append(0, np.bincount(kind).cumsum())), shown


class ExposureContrast(AuxiliaryLoss):
    """A loss for :class:`CTRNetClassifier` that learns from unshown candidates.

    Pass those to ``fit`` as ``unshown``, without labels. Each shown row is paired
    with one candidate that has its values in ``similar_by`` and with several that do
    not, and :func:`exposure_contrast_loss` is added on their field embeddings. An id
    that was never shown so gets an embedding near those of its kind. This assumes
    that items of one kind have similar click rates.

    Parameters
    ----------
    similar_by : list of str or int
        The columns that define a kind, such as the item's category. The network
        reads such ids only if they are also in ``field_columns``. A column of
        fractions, such as a score, is matched by decile and stays an input.
    weight : float, default=0.1
        The factor on the loss, in units of the label's variance.
    temperature : float, default=0.5
        The temperature of the loss.
    n_negatives : int, default=8
        The number of dissimilar candidates for each shown row.

    Examples
    --------
    >>> from skcalib.datasets import make_ctr_log
    >>> from skcalib.neural import CTRNetClassifier, ExposureContrast
    >>> log = make_ctr_log(2000, as_frame=True, random_state=0)
    >>> X, shown = log.data[["item", "category", "x0"]], log.data["bid"] > 1
    >>> losses = [ExposureContrast(similar_by=["category"])]
    >>> net = CTRNetClassifier(field_columns=["item"], losses=losses, max_epochs=2)
    >>> net = net.fit(X[shown], log.target[shown], unshown=X[~shown])
    >>> net.predict_proba(X[["item", "x0"]]).shape
    (2000, 2)
    """

    def __init__(
        self,
        *,
        similar_by: Sequence[ColumnKey],
        weight: float = 0.1,
        temperature: float = 0.5,
        n_negatives: int = 8,
    ) -> None:
        self.similar_by = similar_by
        self.weight = weight
        self.temperature = temperature
        self.n_negatives = n_negatives

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not as_column_list(self.similar_by, "similar_by"):
            raise ValueError(
                f"similar_by={self.similar_by!r} names no column. Name those that "
                "similar items share, such as the category."
            )
        check_number(self.temperature, "temperature", 0, above=True)
        check_number(self.n_negatives, "n_negatives", 1, integer=True)

    def _make_term(
        self, rows: DistinctRows, candidates: Candidates, device: torch.device
    ) -> Term:
        pool = to_batch(vars(candidates), torch.float32, device)
        codes, bounds = pool["codes"], pool["bounds"]
        strength = self.weight * rows.variance()

        def term(step: Step) -> Tensor:
            anchors = torch.where(step.batch["kind"] >= 0)[0][:N_ANCHORS]
            kind = step.batch["kind"][anchors, None]
            start, size = bounds[kind], bounds[kind + 1] - bounds[kind]
            shape = (len(anchors), 1 + self.n_negatives)
            draws = torch.randint(2**62, shape, generator=step.generator, device=device)
            similar = start + draws[:, :1] % size
            past_kind = start + size + draws[:, 1:] % (len(codes) - size)
            dissimilar = past_kind % len(codes)
            drawn = {"codes": codes[torch.cat([similar, dissimilar], dim=1)]}
            others = step.embedder.embed(step.embedder.look_up(drawn))
            shown = step.embedding[anchors, : others.shape[2]]
            return strength * exposure_contrast_loss(
                shown, others[:, 0], others[:, 1:], temperature=self.temperature
            )

        return term
