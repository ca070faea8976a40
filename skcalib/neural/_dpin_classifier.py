"""Predict an item's click rate in every slot at once."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label, Seed
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, as_column_list
from skcalib._data.slots import Slots
from skcalib._data.weights import Weights
from skcalib._math.link import to_probability
from skcalib.neural._base import BaseNetClassifier
from skcalib.neural._dpin_network import DPINNetwork
from skcalib.neural._encoder import resolve_columns
from skcalib.neural._layers import Embedder, starting_logit
from skcalib.neural._rows import DistinctRows
from skcalib.neural._training import evaluate

#: Attention costs the square of the number of positions.
MAX_POSITIONS = 200


class DPINClassifier(BaseNetClassifier):
    r"""A deep position-wise interaction network: one click rate for each slot.

    .. math:: \mathrm{CTR}_{jk} = \sigma\big(w \cdot
        \mathrm{ReLU}(W [u_j, v_k, E_k] + b) + c\big)

    An item tower gives :math:`u_j` from all columns but the position. A position
    tower gives :math:`v_k` from the position's embedding :math:`E_k` and the
    context, with attention across positions. So the effect of a slot may differ by
    item. It is trained at the logged position, and assumes that similar items have
    been shown in different slots.

    Parameters
    ----------
    field_columns : list of str or int, default=()
        The columns of ids and categories. Other columns are standardised numbers.
    position_column : str or int, default="position"
        The column of the logged position, with at most 200 distinct values.
    context_columns : list of str or int, default=()
        The columns that the position tower reads too, such as the device.
    reference_position : int or str, default=None
        The position of rows that have none. None means the first.
    embedding_size, hidden_sizes, alpha, learning_rate, batch_size, max_epochs
        The network and its training, as in :class:`CTRNetClassifier`.
    early_stopping, validation_fraction, patience, device, verbose
        As in :class:`CTRNetClassifier`.
    pos_label : int, str or bool, default=None
        The label of the positive class. String labels need it.
    random_state : int, RandomState instance or None, default=None
        Seeds the training.

    Attributes
    ----------
    positions_ : ndarray of shape (n_positions,)
        The positions seen at fit, in ascending order.
    position_effect_ : ndarray of shape (n_positions,)
        The training rows' mean CTR in each slot, over that in the reference slot.
    network_, n_epochs_, validation_loss_, classes_
        As in :class:`CTRNetClassifier`.

    References
    ----------
    Huang et al., "Deep Position-wise Interaction Network for CTR Prediction",
    SIGIR 2021.

    Examples
    --------
    >>> from skcalib.datasets import make_position_log
    >>> from skcalib.neural import DPINClassifier
    >>> log = make_position_log(3000, n_positions=3, as_frame=True, random_state=0)
    >>> dpin = DPINClassifier(max_epochs=3, random_state=0).fit(log.data, log.target)
    >>> dpin.positions_
    array([1, 2, 3])
    >>> dpin.predict_slots(log.data.drop(columns="position")).shape
    (3000, 3)
    """

    network_: DPINNetwork

    def __init__(
        self,
        *,
        field_columns: Sequence[ColumnKey] = (),
        position_column: ColumnKey = "position",
        context_columns: Sequence[ColumnKey] = (),
        reference_position: Label = None,
        embedding_size: int = 8,
        hidden_sizes: Sequence[int] = (32, 16),
        alpha: float = 0.5,
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_epochs: int = 50,
        early_stopping: bool = True,
        validation_fraction: float = 0.2,
        patience: int = 4,
        device: str | torch.device = "cpu",
        verbose: bool = False,
        pos_label: Label = None,
        random_state: Seed = None,
    ) -> None:
        self.field_columns = field_columns
        self.position_column = position_column
        self.context_columns = context_columns
        self.reference_position = reference_position
        self.embedding_size = embedding_size
        self.hidden_sizes = hidden_sizes
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.device = device
        self.verbose = verbose
        self.pos_label = pos_label
        self.random_state = random_state

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        *,
        importance: VectorLike | None = None,
    ) -> Self:
        """Train the network at the logged positions.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions. Those with a null position share an effect of their own.
        y : array-like of shape (n_samples,)
            Their clicks.
        sample_weight, importance : array-like of shape (n_samples,), default=None
            As in :meth:`CTRNetClassifier.fit`.

        Returns
        -------
        self
        """
        X, target, weight = self._start_fit(X, y, sample_weight)
        weights = Weights.check(len(weight), sample_weight, importance)
        slots = Slots.fit(X, self.position_column, self.reference_position, weight)
        if (n_slots := len(slots.positions)) > MAX_POSITIONS:
            raise ValueError(
                f"Column {self.position_column!r} holds {n_slots} positions, and the "
                f"limit is {MAX_POSITIONS}. Clip the deep positions to one value."
            )
        keys = as_column_list(self.context_columns, "context_columns")
        context = resolve_columns(X, keys)
        encoder = self._fit_encoder(X, weight, skip=[slots.name])

        # Rows with no position get a slot of their own, so as not to bias another.
        slot = slots.read(X, missing=n_slots)
        n_trained = n_slots + bool((slot[weight > 0] == n_slots).any())

        def build(rows: DistinctRows, generator: torch.Generator) -> DPINNetwork:
            embedder = Embedder(encoder, rows, self.embedding_size, generator)
            entries = embedder.entries_of(context)
            intercept = starting_logit(rows, rows.columns["target"])
            return DPINNetwork(
                embedder, entries, self.hidden_sizes, n_trained, intercept, generator
            )

        columns = encoder.read(X) | {"slot": slot, "target": target}
        self._train_on_clicks(build, columns, weights)
        self._encoder_, self._slots_, self.positions_ = encoder, slots, slots.positions
        sample = DistinctRows.merge(columns, weights).sample(np.random.default_rng(0))
        clicks = self._every_slot(sample).sum(axis=0)
        self.position_effect_ = clicks / clicks[slots.reference]
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return click probabilities at the logged position, or else the reference.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The rows to predict. The position may be absent or missing.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        return self._two_columns(self._predict_at(X, self._slots_.read(X)))

    def predict_relevance(self, X: MatrixLike) -> np.ndarray:
        """Return each row's click rate in the reference slot, wherever it was shown.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The rows to predict. The position is not read.

        Returns
        -------
        ndarray of shape (n_samples,)
            Probabilities that rank items free of position.
        """
        X = self._start_predict(X)
        return self._predict_at(X, np.full(X.shape[0], self._slots_.reference))

    def predict_slots(self, X: MatrixLike) -> np.ndarray:
        """Return each row's click rate in every slot, for ``allocate_slots``.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The candidates. The position is not read.

        Returns
        -------
        ndarray of shape (n_samples, n_positions)
            One column for each of ``positions_``.
        """
        X = self._start_predict(X)
        return self._every_slot(self._encoder_.read(X))

    def _every_slot(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        logit = evaluate(self.network_.every_slot, columns)
        return to_probability(logit[:, : len(self.positions_)])

    def _predict_at(self, X: MatrixLike, slot: np.ndarray) -> np.ndarray:
        columns = self._encoder_.read(X) | {"slot": slot}
        return to_probability(evaluate(self.network_, columns)[:, 0])
