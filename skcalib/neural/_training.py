"""The one training loop."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor
from tqdm import tqdm

from skcalib._base.parameters import Seed, check_flag, check_number
from skcalib.neural._layers import Network
from skcalib.neural._rows import Batch, DistinctRows, take, to_batch

#: Makes an untrained network for the given rows.
Builder: TypeAlias = Callable[[DistinctRows, torch.Generator], Network]

#: An automatic batch gives this many steps. More learn in fewer epochs, but each step
#: has a fixed cost that a small batch does not repay.
STEPS_PER_EPOCH = 24
SMALLEST_BATCH, LARGEST_BATCH = 32, 2048
#: How many rows go through a network at once outside training.
CHUNK_SIZE = 4096
#: A validation loss that improves by less than this share has made no progress.
TOLERANCE = 1e-4
#: The layers' share of the embeddings' penalty. Every row trains a layer, and the
#: full penalty would wipe out one with a weak signal before it has learnt any.
LAYER_PENALTY = 0.2


def draw_seed(random_state: Seed) -> int:
    """Return a seed. None takes fresh entropy, and leaves NumPy's global state be."""
    if random_state is None:
        random_state = np.random.RandomState()
    return int(check_random_state(random_state).randint(2**31 - 1))


def chunks(batch: Batch) -> Iterator[Batch]:
    """Yield the rows a few thousand at a time. No rows give one empty batch."""
    n_rows = len(next(iter(batch.values())))
    for at in range(0, max(n_rows, 1), CHUNK_SIZE):
        yield take(batch, slice(at, at + CHUNK_SIZE))


def in_chunks(function: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
    """Apply a function of rows, without gradients and in bounded memory."""
    with torch.no_grad():
        return torch.cat([function(part) for part in chunks(batch)])


def evaluate(
    function: Callable[[Batch], Tensor], columns: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Apply a method of a trained network to arrays."""
    return in_chunks(function, to_batch(columns, torch.float64, "cpu")).numpy()


@dataclass(frozen=True)
class Trainer:
    """Adam on mini-batches, with the parameters averaged over each epoch.

    The fields are the estimators' parameters of the same names.
    """

    alpha: float
    learning_rate: float
    batch_size: int | str
    max_epochs: int
    early_stopping: bool
    validation_fraction: float
    patience: int
    device: str | torch.device
    verbose: bool
    random_state: Seed

    @classmethod
    def of(cls, estimator: object, **overrides: Any) -> Self:
        """Read the settings from an estimator's parameters."""
        names = (field.name for field in fields(cls))
        return cls(**{name: getattr(estimator, name) for name in names} | overrides)

    def __post_init__(self) -> None:
        check_number(self.alpha, "alpha", 0)
        check_number(self.learning_rate, "learning_rate", 0, 1, above=True)
        if self.batch_size != "auto":
            check_number(self.batch_size, "batch_size", 2, integer=True)
        check_number(self.max_epochs, "max_epochs", 0, integer=True)
        check_number(
            self.validation_fraction, "validation_fraction", 0, 0.9, above=True
        )
        check_number(self.patience, "patience", 1, integer=True)
        check_flag(self.early_stopping, "early_stopping")
        try:
            torch.zeros(1, device=self.device).item()
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            raise ValueError(
                f"torch cannot use device={self.device!r} here. Pass device='cpu', or "
                "install a build of torch for that device."
            ) from error

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(
        self, build: Builder, rows: DistinctRows
    ) -> tuple[Network, int, np.ndarray]:
        """Choose the number of epochs on held-out rows, then train on all rows.

        Returns the network, that number, and the held-out loss after 0, 1, ... epochs.
        The network is on the CPU and in float64, so that it unpickles anywhere and a
        row's prediction does not depend on the rows beside it.
        """
        seed = draw_seed(self.random_state)
        n_epochs, losses = self.max_epochs, []
        if self.early_stopping:
            losses = self._validate(build, rows, seed)
            n_epochs = int(np.argmin(losses)) if losses else 0
        *_, network = self._epochs(build, rows, seed, n_epochs, "Training")
        network = network.cpu().double().requires_grad_(False)
        if n_epochs:
            _refit_intercept(network, rows)
        return network, n_epochs, np.array(losses)

    def _validate(self, build: Builder, rows: DistinctRows, seed: int) -> list[float]:
        """Train on most rows until the loss on the others has stopped falling."""
        rng = np.random.default_rng(seed)
        train, held = rows.split(self.validation_fraction, rng)
        if not (len(train.count) and len(held.count)):
            return []
        batch = to_batch(held.columns, torch.float32, self.device)
        sample = to_batch(held.sample(rng), torch.float32, self.device)
        losses: list[float] = []
        for network in self._epochs(build, train, seed, self.max_epochs, "Validating"):
            loss = network.log_loss(in_chunks(network, batch), batch)
            losses.append(
                held.mean(loss.cpu().numpy()) + network.validation_penalty(sample)
            )
            earlier, recent = losses[: -self.patience], losses[-self.patience :]
            if earlier and min(recent) > min(earlier) * (1 - TOLERANCE):
                break
        return losses

    def _epochs(
        self, build: Builder, rows: DistinctRows, seed: int, n_epochs: int, label: str
    ) -> Iterator[Network]:
        """Yield one network: untrained at first, then as the mean of each epoch."""
        rng = np.random.default_rng([seed, 1])
        generator = torch.Generator(self.device).manual_seed(seed)
        network = build(rows, generator).to(self.device)
        average = deepcopy(network).requires_grad_(False)
        pairs = list(zip(average.parameters(), network.parameters(), strict=True))
        optimizer = self._optimizer(network, rows)
        data = to_batch(rows.epoch_columns(), torch.float32, self.device)
        n_taken = 0
        yield average
        for _ in tqdm(range(n_epochs), label, unit="epoch", disable=not self.verbose):
            order = torch.tensor(rows.draw_epoch(rng), device=self.device)
            for step, part in enumerate(order.tensor_split(self._n_steps(rows)), 1):
                if n_taken == network.n_free_steps:
                    for group in optimizer.param_groups:
                        group["weight_decay"] = group["penalty"]
                n_taken += 1
                optimizer.zero_grad()
                network.objective(take(data, part), generator).backward()
                optimizer.step()
                for mean, current in pairs:
                    mean.lerp_(current.detach(), 1 / step)
            if not all(mean.isfinite().all() for mean, _ in pairs):
                raise ValueError(
                    f"Training diverged with learning_rate={self.learning_rate}. "
                    "Lower it, or the weights of the auxiliary losses."
                )
            yield average

    def _n_steps(self, rows: DistinctRows) -> int:
        automatic = rows.epoch_size // STEPS_PER_EPOCH
        automatic = min(max(automatic, SMALLEST_BATCH), LARGEST_BATCH)
        size = automatic if self.batch_size == "auto" else int(self.batch_size)
        return max(rows.epoch_size // size, 1)

    def _optimizer(self, network: Network, rows: DistinctRows) -> torch.optim.Optimizer:
        """Penalise the weights in proportion to the noise in the mean gradient.

        That is the standard error of the click rate, so one ``alpha`` suits logs of
        every size and rate.
        """
        decay = self.alpha * (rows.variance() / rows.weight.sum()) ** 0.5
        shares = {"table": 1.0, "weight": LAYER_PENALTY}
        by_share = defaultdict(list)
        for name, value in network.named_parameters():
            by_share[shares.get(name.rpartition(".")[2], 0.0)].append(value)
        groups = [
            {"params": values, "penalty": decay * share}
            for share, values in by_share.items()
        ]
        return torch.optim.Adam(groups, self.learning_rate, (0.9, 0.99), fused=True)


def _refit_intercept(network: Network, rows: DistinctRows) -> None:
    """Restore the mean prediction, which auxiliary losses and averaging shift."""
    batch = to_batch(rows.columns, torch.float64, "cpu")
    logit, weight = in_chunks(network, batch), torch.tensor(rows.weight)
    shift = torch.zeros_like(network.intercept, requires_grad=True)
    optimizer = torch.optim.LBFGS([shift], line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        # A weak prior keeps the shift finite where the rows are separable.
        total = weight @ network.log_loss(logit + shift, batch) + shift @ shift / 2
        total.backward()
        return total

    optimizer.step(loss)
    network.intercept.add_(shift.detach())
