"""The network inside ``CTRNetClassifier``."""

from collections.abc import Sequence

import torch
from torch import Tensor

from skcalib.neural._adversarial_position_removal import Bypass
from skcalib.neural._auxiliary import Step, Term
from skcalib.neural._layers import Embedder, Network, Tower, fixed_parameter
from skcalib.neural._rows import Batch


class CTRNetwork(Network):
    """Embeddings and a tower, with a bypass for the position if that is removed."""

    def __init__(
        self,
        embedder: Embedder,
        tower: Tower,
        intercept: float,
        bypass: Bypass | None = None,
        terms: Sequence[Term] = (),
    ) -> None:
        super().__init__()
        self.embedder, self.tower, self.bypass = embedder, tower, bypass
        self.intercept = fixed_parameter([intercept])
        self.terms = terms

    def __getstate__(self) -> dict[str, object]:
        """Leave the terms, which hold training data, out of copies and pickles."""
        return super().__getstate__() | {"terms": ()}

    def baseline(self, batch: Batch) -> Tensor:
        """Return the part of the logit that does not come from the tower."""
        if self.bypass is None:
            return self.intercept
        return self.intercept + self.bypass(batch["slot"])

    def represent(self, batch: Batch) -> Tensor:
        """Return the last hidden layer."""
        return self.tower.layers(self.embedder(batch))

    def forward(self, batch: Batch) -> Tensor:
        return (self.tower(self.embedder(batch)) + self.baseline(batch))[:, None]

    def objective(self, batch: Batch, generator: torch.Generator) -> Tensor:
        embedding, baseline = self.embedder(batch, generator), self.baseline(batch)
        representation = self.tower.layers(embedding)
        logit = self.tower.head(representation) + baseline[:, None]
        loss = self.log_loss(logit, batch).mean()
        if self.bypass is not None:
            loss = loss + self.bypass.penalty(representation, batch["slot"])
        step = Step(self.embedder, self.tower, batch, embedding, baseline, generator)
        return sum((term(step) for term in self.terms), loss)

    def validation_penalty(self, batch: Batch) -> float:
        """Count the position that is left, or training would stop before it is gone."""
        if self.bypass is None:
            return 0.0
        return float(self.bypass.penalty(self.represent(batch), batch["slot"]))
