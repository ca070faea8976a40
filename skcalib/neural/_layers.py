"""The parts of every network.

Each draws from the generator that it is given, and never from torch's global one.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skcalib.neural._encoder import Encoder
from skcalib.neural._rows import Batch, DistinctRows

#: Drops some units of a hidden layer.
Dropout: TypeAlias = Callable[[Tensor], Tensor]
#: The share of a frequent id's rows that train the unknown embedding instead.
MIN_UNKNOWN_RATE = 0.01
#: Embeddings start no further from zero than this.
EMBEDDING_SCALE = 0.5
#: The expected clicks at which an id's embedding has half of its full variance. More
#: would guard against a rare id's noise, and learn its signal later.
HALF_SHRINKAGE_CLICKS = 20.0


def uniform(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Draw float32 numbers in [0, 1) on the generator's device."""
    return torch.rand(
        tuple(shape), generator=generator, dtype=torch.float32, device=generator.device
    )


def random_parameter(
    shape: Sequence[int], bound: float, generator: torch.Generator
) -> nn.Parameter:
    """Return a parameter that starts uniform in ``[-bound, bound]``."""
    return nn.Parameter((2 * uniform(shape, generator) - 1) * bound)


def fixed_parameter(values: Sequence[float] | np.ndarray) -> nn.Parameter:
    """Return a parameter that starts at ``values``."""
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


def add_buffers(module: nn.Module, **arrays: np.ndarray) -> None:
    """Give a module constants that follow it to a device, with floats in float32."""
    for name, values in arrays.items():
        dtype = torch.float32 if values.dtype.kind == "f" else None
        module.register_buffer(name, torch.tensor(values, dtype=dtype))


class Dense(nn.Module):
    """A linear layer. With ``gain=0`` it starts by returning zeros."""

    def __init__(
        self, n_in: int, n_out: int, generator: torch.Generator, gain: float = 1.0
    ) -> None:
        super().__init__()
        bound = gain / max(n_in, 1) ** 0.5
        self.weight = random_parameter((n_out, n_in), bound, generator)
        self.bias = fixed_parameter(np.zeros(n_out))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Stay differentiable in the input, even if loaded in inference mode."""
        super().__setstate__(state)
        if self.weight.is_inference():
            with torch.inference_mode(False):
                self.weight = nn.Parameter(self.weight.clone(), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Layers(nn.Module):
    """A stack of ReLU layers."""

    def __init__(
        self, n_in: int, hidden_sizes: Sequence[int], generator: torch.Generator
    ) -> None:
        super().__init__()
        shapes = pairwise([n_in, *hidden_sizes])
        self.stack = nn.ModuleList(Dense(a, b, generator) for a, b in shapes)

    def forward(self, x: Tensor, dropout: Dropout | None = None) -> Tensor:
        for layer in self.stack:
            x = layer(x).relu()
            x = x if dropout is None else dropout(x)
        return x


class Tower(nn.Module):
    """ReLU layers and a linear head, which give one logit a row."""

    def __init__(
        self,
        n_in: int,
        hidden_sizes: Sequence[int],
        generator: torch.Generator,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.layers = Layers(n_in, hidden_sizes, generator)
        self.head = Dense(hidden_sizes[-1], 1, generator, gain)

    def forward(self, x: Tensor, dropout: Dropout | None = None) -> Tensor:
        return self.head(self.layers(x, dropout)).squeeze(-1)


class Embedder(nn.Module):
    """Embed each field, and put the standardised numbers after the embeddings.

    In training an id is at times replaced by its field's unknown id, a rare one more
    often than a frequent one, since the ids to come resemble the rare ids so far.
    A rare id's embedding is scaled down, since Adam would fit its noise as fast as it
    fits a frequent id's signal. ``label`` names the column that counts as evidence.
    All fields share one table, and ``count`` holds the impressions of each row of it.
    """

    start: Tensor
    unknown: Tensor
    known: Tensor
    count: Tensor
    shrinkage: Tensor

    def __init__(
        self,
        encoder: Encoder,
        rows: DistinctRows,
        embedding_size: int,
        generator: torch.Generator,
        unshown_codes: np.ndarray | None = None,
        label: str = "target",
    ) -> None:
        super().__init__()
        sizes = np.array([field.size for field in encoder.fields], dtype=np.int64)
        start, count = sizes.cumsum() - sizes, np.zeros(sizes.sum())
        np.add.at(count, rows.columns["codes"] + start, rows.count[:, None])
        known = count > 0
        if unshown_codes is not None:
            known[unshown_codes + start] = True
        evidence = count * rows.variance(label)
        share = evidence / (evidence + HALF_SHRINKAGE_CLICKS)
        shrinkage = np.where(count > 0, share, 1) ** 0.5
        add_buffers(self, start=start, unknown=start + sizes - 1, known=known)
        add_buffers(self, count=count, shrinkage=shrinkage)
        self.sizes = sizes.tolist()
        shape = (len(count), embedding_size)
        self.table = random_parameter(shape, EMBEDDING_SCALE, generator)
        self.names = encoder.input_names(embedding_size)

    def look_up(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        """Return the table's row for each code. A generator hides some known ids."""
        ids = batch["codes"] + self.start
        hidden = ~self.known.take(ids)
        if generator is not None:
            hidden |= uniform(ids.shape, generator) < self.unknown_rate(ids)
        return torch.where(hidden, self.unknown, ids)

    def unknown_rate(self, ids: Tensor) -> Tensor:
        """Return the share of each id's rows that train the unknown embedding."""
        return (0.5 / (1 + self.count.take(ids))).clamp(min=MIN_UNKNOWN_RATE)

    def embed(self, ids: Tensor) -> Tensor:
        """Return the embeddings of each row's ids, side by side."""
        vectors = self.table.index_select(0, ids.flatten())
        vectors = vectors * self.shrinkage.take(ids.flatten())[:, None]
        return vectors.view(*ids.shape, self.table.shape[1]).flatten(-2)

    def forward(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        fields = self.embed(self.look_up(batch, generator))
        return torch.cat([fields, batch["numbers"]], dim=1)

    def entries_of(self, columns: Sequence[object]) -> list[int]:
        """Return where the given columns of ``X`` stand in a row's embedding."""
        return [at for at, name in enumerate(self.names) if name in columns]


class Network(nn.Module):
    """What the training loop asks of a model.

    ``forward`` returns one column of logits for each entry of ``intercept``. It is
    given a generator in training only. Parameters named ``table`` or ``weight`` are
    penalised.
    """

    intercept: nn.Parameter
    #: The steps before the penalty sets in. An id's signal passes through a product of
    #: embeddings and layers, and the penalty would take them all to zero, where no
    #: gradient is left, before they had found it.
    n_free_steps = 48

    def log_loss(self, logit: Tensor, batch: Batch) -> Tensor:
        """Return each row's negative log-likelihood."""
        return F.binary_cross_entropy_with_logits(
            logit[:, 0], batch["target"], reduction="none"
        )

    def objective(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """Return the number that one step of training lowers."""
        return self.log_loss(self(batch, generator), batch).mean()

    def validation_penalty(self, batch: Batch) -> float:
        """Return what early stopping adds to the log loss of held-out rows."""
        return 0.0

    def id_table(self) -> tuple[Tensor, float]:
        """Return the parameter that sets each id's level, and its prior sd."""
        return cast(Embedder, self.embedder).table, EMBEDDING_SCALE


def starting_logit(
    rows: DistinctRows, hits: np.ndarray, trials: np.ndarray | int = 1
) -> float:
    """Return the logit of a weighted rate, finite even where there is no hit."""
    weight = rows.weight
    return float(np.log((weight @ hits + 0.5) / (weight @ (trials - hits) + 0.5)))
