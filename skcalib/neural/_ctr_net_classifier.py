"""An embedding network for clicks, with auxiliary losses."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
import torch
from sklearn.base import clone

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label, Seed
from skcalib._data.columns import read_column
from skcalib._data.fields import fit_field
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    as_matrix_like,
    has_column,
)
from skcalib._data.slots import Slots
from skcalib._data.weights import Weights
from skcalib._math.link import to_probability
from skcalib.neural._adversarial_position_removal import (
    AdversarialPositionRemoval,
    Bypass,
)
from skcalib.neural._adversarial_smoothing import AdversarialSmoothing
from skcalib.neural._auxiliary import AuxiliaryLoss, Term
from skcalib.neural._base import BaseNetClassifier
from skcalib.neural._ctr_network import CTRNetwork
from skcalib.neural._encoder import resolve_columns
from skcalib.neural._exposure_contrast import Candidates, ExposureContrast
from skcalib.neural._layers import Embedder, Tower, starting_logit
from skcalib.neural._rows import DistinctRows
from skcalib.neural._training import evaluate

Loss = TypeVar("Loss", bound=AuxiliaryLoss)


class CTRNetClassifier(BaseNetClassifier):
    """A small embedding network for clicks, with composable auxiliary losses.

    Each of ``field_columns`` is embedded, and every other column is a standardised
    number that may have gaps. ReLU layers map them to the logit. An id that ``fit``
    did not see gets its field's "unknown" embedding, which the rare ids train.

    Parameters
    ----------
    field_columns : list of str or int, default=()
        The columns of ids and categories.
    losses : list of losses, default=()
        Added to the log loss: at most one each of :class:`AdversarialSmoothing`,
        :class:`AdversarialPositionRemoval` and :class:`ExposureContrast`.
        A search reaches their parameters by position, as ``losses__0__weight``.
    embedding_size : int, default=8
        The length of each field's embedding.
    hidden_sizes : sequence of int, default=(32, 16)
        The width of each hidden layer.
    alpha : float, default=0.5
        The L2 penalty on the embeddings, in units of the standard error of the log's
        click rate, so that it fades as the log grows. The layers get a fifth of it.
        The first 48 steps are free of it.
    learning_rate : float, default=0.01
        Adam's step size.
    batch_size : int or "auto", default="auto"
        The rows in a step. ``"auto"`` is a 24th of the log, from 32 to 2048.
    max_epochs : int, default=50
        The most passes over the log.
    early_stopping : bool, default=True
        Whether to choose the number of epochs on held-out rows. The network is then
        trained anew on all rows for that many.
    validation_fraction : float, default=0.2
        The share of the rows that is held out.
    patience : int, default=4
        How many epochs without progress end the search.
    device : str or torch.device, default="cpu"
        Where to train. The fitted network predicts on the CPU.
    verbose : bool, default=False
        Whether to show a progress bar.
    pos_label : int, str or bool, default=None
        The label of a click. Inside a wrapper, set it on the wrapper only.
    random_state : int, RandomState instance or None, default=None
        Seeds the training. Global random states are neither read nor changed.

    Attributes
    ----------
    network_ : torch.nn.Module
        The trained network.
    n_epochs_ : int
        The number of epochs for which it was trained.
    validation_loss_ : ndarray
        The held-out loss after 0, 1, ... epochs. Empty without early stopping.
    classes_ : ndarray of shape (2,)
        The labels.

    Examples
    --------
    >>> from skcalib.datasets import make_ctr_log
    >>> from skcalib.neural import CTRNetClassifier
    >>> log = make_ctr_log(5000, as_frame=True, random_state=0)
    >>> X = log.data[["item", "category", "x0", "x1", "x2"]]
    >>> net = CTRNetClassifier(field_columns=["item", "category"], random_state=0)
    >>> proba = net.fit(X, log.target).predict_proba(X)[:, 1]
    >>> print(f"{proba.sum() / log.target.sum():.1f}")
    1.0
    """

    __metadata_request__fit = {"unshown": True}  # noqa: RUF012

    _needs_pos_label = False

    network_: CTRNetwork

    def __init__(
        self,
        *,
        field_columns: Sequence[ColumnKey] = (),
        losses: Sequence[AuxiliaryLoss] = (),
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
        self.losses = losses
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
        unshown: MatrixLike | None = None,
        importance: VectorLike | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions.
        y : array-like of shape (n_samples,)
            Their clicks.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts: weight 3 equals three rows.
        unshown : dataframe or array of shape (n_candidates, n_features), default=None
            Candidates that were not shown. Only :class:`ExposureContrast` reads them,
            and only their ``field_columns`` and ``similar_by``.
        importance : array-like of shape (n_samples,), default=None
            The factor of each ``sample_weight`` that comes from reweighting and not
            from repeated rows. It adds no evidence. ``IPSWeighter`` passes it.

        Returns
        -------
        self
        """
        self._check_losses()
        X, target, weight = self._start_fit(X, y, sample_weight)
        weights = Weights.check(len(weight), sample_weight, importance)
        smoothing = self._loss(AdversarialSmoothing)
        removal = self._loss(AdversarialPositionRemoval)
        contrast = self._loss(ExposureContrast)

        self._slots_, skip, keys = None, [], []
        if removal:
            self._slots_ = Slots.fit(
                X, removal.position_column, removal.reference_position, weight
            )
            skip.append(self._slots_.name)
        if contrast:
            keys = resolve_columns(X, as_column_list(contrast.similar_by, "similar_by"))
            ids = [key for key in keys if not fit_field(X, key)[0].binned]
            skip += [key for key in ids if key not in self._field_names(X)]
        self._encoder_ = self._fit_encoder(X, weight, skip)
        columns, candidates = {"target": target}, None
        if self._slots_:
            # Rows with no position get a slot of their own, so as not to bias another.
            columns["slot"] = self._slots_.read(X, missing=len(self._slots_.positions))
        if contrast and contrast.weight:
            unshown = self._check_unshown(X, unshown, keys)
            self._encoder_ = self._encoder_.with_ids_of(unshown)
            candidates, columns["kind"] = Candidates.match(
                X, unshown, keys, self._encoder_.fields
            )

        def build(rows: DistinctRows, generator: torch.Generator) -> CTRNetwork:
            codes = candidates.codes if candidates else None
            embedder = Embedder(
                self._encoder_, rows, self.embedding_size, generator, codes
            )
            tower = Tower(len(embedder.names), self.hidden_sizes, generator)
            bypass = None
            terms: list[Term] = [smoothing._term] if smoothing else []
            if removal and self._slots_:
                n_slots = len(self._slots_.positions) + 1
                bypass = Bypass(rows, n_slots, removal.weight, generator)
            if contrast and candidates:
                terms.append(contrast._make_term(rows, candidates, generator.device))
            intercept = starting_logit(rows, rows.columns["target"])
            return CTRNetwork(embedder, tower, intercept, bypass, terms)

        self._train_on_clicks(build, self._encoder_.read(X) | columns, weights)
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return click probabilities, strictly inside (0, 1).

        With :class:`AdversarialPositionRemoval`, they are for the logged position
        where ``X`` has one, and for the reference position otherwise.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The rows to predict. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        columns = self._read(self._start_predict(X))
        return self._two_columns(to_probability(evaluate(self.network_, columns)[:, 0]))

    def predict_representation(self, X: MatrixLike) -> np.ndarray:
        """Return the last hidden layer, from which the logit is read.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The rows to represent.

        Returns
        -------
        ndarray of shape (n_samples, hidden_sizes[-1])
            The value of each unit.
        """
        X = self._start_predict(X)
        return evaluate(self.network_.represent, self._encoder_.read(X))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of the losses, such as ``losses__0__weight``.

        Returns
        -------
        dict
            The values by name.
        """
        nested = {
            key: getattr(self.losses[at], name)
            for key, (at, name) in self._loss_parameters().items()
        }
        return super().get_params(deep) | (nested if deep else {})

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A loss is copied first, since estimators may share it.

        Parameters
        ----------
        **params : dict
            Values for any names that :meth:`get_params` returns.

        Returns
        -------
        self
        """
        nested = {k: params.pop(k) for k in list(params) if k.startswith("losses__")}
        super().set_params(**params)
        known = self._loss_parameters()
        for key, value in nested.items():
            if key not in known:
                raise ValueError(
                    f"Invalid parameter {key!r} for losses={self.losses!r}. Valid "
                    f"parameters are: {list(known)}."
                )
            (at, name), losses = known[key], list(self.losses)
            losses[at] = clone(losses[at]).set_params(**{name: value})
            self.losses = losses
        return self

    def _loss_parameters(self) -> dict[str, tuple[int, str]]:
        """Map each nested name to the loss's position and its own name for it."""
        losses = self.losses if isinstance(self.losses, list | tuple) else ()
        return {
            f"losses__{at}__{name}": (at, name)
            for at, loss in enumerate(losses)
            if isinstance(loss, AuxiliaryLoss)
            for name in loss.get_params()
        }

    def _read(self, X: MatrixLike) -> dict[str, np.ndarray]:
        slot = {"slot": self._slots_.read(X)} if self._slots_ else {}
        return self._encoder_.read(X) | slot

    def _loss(self, kind: type[Loss]) -> Loss | None:
        return next((loss for loss in self.losses if isinstance(loss, kind)), None)

    def _check_losses(self) -> None:
        if not isinstance(self.losses, list | tuple) or not all(
            isinstance(loss, AuxiliaryLoss) for loss in self.losses
        ):
            raise TypeError(
                "losses must be a list of losses, such as [AdversarialSmoothing()], "
                f"got {self.losses!r}."
            )
        if len(set(map(type, self.losses))) < len(self.losses):
            raise ValueError(f"losses={self.losses!r} repeats a loss. List each once.")
        for loss in self.losses:
            loss._check_parameters()

    def _check_unshown(
        self, X: MatrixLike, unshown: MatrixLike | None, keys: Sequence[ColumnKey]
    ) -> MatrixLike:
        fields = [field.name for field in self._encoder_.fields]
        if not fields:
            raise ValueError(
                "ExposureContrast trains embeddings, but field_columns is empty. List "
                "the item's id in it."
            )
        if unshown is None or not (unshown := as_matrix_like(unshown)).shape[0]:
            raise ValueError(
                "ExposureContrast needs the candidates that were not shown. Call "
                "fit(X, y, unshown=candidates)."
            )
        self._check_width(unshown, "unshown")
        if absent := [key for key in [*fields, *keys] if not has_column(unshown, key)]:
            raise ValueError(f"unshown has no column {absent[0]!r}. Add it, as in X.")
        for key in [*fields, *keys]:
            kinds = [read_column(table, key).kind for table in (X, unshown)]
            if kinds.count("string") == 1 and "empty" not in kinds:
                raise TypeError(
                    f"Column {key!r} holds {kinds[0]}s in X, but {kinds[1]}s in "
                    "unshown. Cast both to one type."
                )
        return unshown
