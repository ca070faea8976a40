"""What the estimators of the package share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from sklearn.utils import Tags

from skcalib._base.classifier import BaseClassifier
from skcalib._base.parameters import check_number
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    column_names,
)
from skcalib._data.weights import Weights
from skcalib._engine.rows import Rows
from skcalib._fit.evidence import with_sampling
from skcalib.neural._encoder import Encoder, refuse_sparse, resolve_columns
from skcalib.neural._layers import Embedder
from skcalib.neural._rows import DistinctRows, read_weights
from skcalib.neural._training import Builder, Trainer
from skcalib.neural._unknown import refit_unknown


class NetworkMixin:
    """Check the parameters that every network takes, and train one."""

    field_columns: Sequence[ColumnKey]
    embedding_size: int
    hidden_sizes: Sequence[int]

    def _check_network_parameters(self) -> None:
        as_column_list(self.field_columns, "field_columns")
        check_number(self.embedding_size, "embedding_size", 1, integer=True)
        if np.ndim(self.hidden_sizes) != 1 or not len(self.hidden_sizes):
            raise TypeError(
                "hidden_sizes must list the width of one or more layers, such as "
                f"(32, 16), got {self.hidden_sizes!r}."
            )
        for size in self.hidden_sizes:
            check_number(size, "Each of hidden_sizes", 1, integer=True)
        Trainer.of(self)  # It checks the parameters of the training.

    def _field_names(self, X: MatrixLike) -> list[ColumnKey]:
        return resolve_columns(X, as_column_list(self.field_columns, "field_columns"))

    def _train(
        self, build: Builder, columns: Mapping[str, np.ndarray], log: Rows
    ) -> None:
        """Set ``network_``, ``n_epochs_`` and ``validation_loss_``.

        Training sees the rows of ``log`` as they were drawn, and the click's intercept
        then undoes any down-sampling.
        """
        drawn = log.as_drawn()
        weights = Weights(drawn.weights(), drawn.importances())
        rows = replace(DistinctRows.merge(columns, weights), sampling=log.sampling)
        trained = Trainer.of(self).fit(build, rows)
        self.network_, self.n_epochs_, self.validation_loss_ = trained
        embedder = cast(Embedder | None, self.network_.embedder)
        if self.n_epochs_ and embedder is not None and embedder.sizes:
            refit_unknown(self.network_, embedder, rows)
        self.network_.intercept[0] -= np.log(log.sampling)


class BaseNetClassifier(NetworkMixin, BaseClassifier):
    """A network that embeds ``field_columns`` and standardises the other columns."""

    __metadata_request__fit = {"sample_weight": True, "importance": True}  # noqa: RUF012

    #: Whether an output is about the positive class, so that strings need pos_label.
    _needs_pos_label = True

    def _start_fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None,
        *,
        min_classes: int = 2,
    ) -> tuple[MatrixLike, np.ndarray, np.ndarray]:
        """Do as the base class does, but return ``y`` as 1.0 for the positive class."""
        self._check_network_parameters()
        refuse_sparse(X)
        X, target, weight = super()._start_fit(X, y, sample_weight)
        positive = self._positive_index(strict=self._needs_pos_label)
        return X, (target == positive).astype(np.float64), weight

    def _fit_encoder(
        self, X: MatrixLike, weight: np.ndarray, skip: Sequence[ColumnKey] = ()
    ) -> Encoder:
        """Learn to read all columns but ``skip``."""
        fields = [name for name in self._field_names(X) if name not in skip]
        numerics = [name for name in column_names(X) if name not in [*fields, *skip]]
        if not fields and not numerics:
            raise ValueError(
                f"X has no column but {list(skip)} (n_features = {X.shape[1]}). Add "
                "columns that describe the item."
            )
        return Encoder.fit(X, fields, numerics, weight)

    def _train_on_clicks(
        self, build: Builder, columns: Mapping[str, np.ndarray], weights: Weights
    ) -> None:
        """Read from the weights how the non-clicks were sampled, and train."""
        weights = read_weights(columns, weights)
        click = columns.get("clicked", columns["target"])
        log = Rows(np.zeros(len(click)), click, weights.weight, weights.importance)
        self._train(build, columns, with_sampling(log))

    def _start_predict(self, X: MatrixLike) -> MatrixLike:
        refuse_sparse(X)
        return super()._start_predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
