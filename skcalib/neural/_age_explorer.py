"""Adversarial-gradient exploration around a ``CTRNetClassifier``."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skcalib._base.classifier import BaseClassifier, atomic
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.nesting import unfreeze
from skcalib._base.parameters import Label, Seed, check_choice, check_flag, check_number
from skcalib._base.wrapper import ClassifierWrapperMixin
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    column_names,
)
from skcalib._data.vectors import positive_index
from skcalib._data.weights import Weights
from skcalib._math.link import to_probability
from skcalib.neural._ctr_net_classifier import CTRNetClassifier
from skcalib.neural._encoder import resolve_columns
from skcalib.neural._perturbation import Perturbation, typical_move
from skcalib.neural._rows import DistinctRows
from skcalib.neural._training import Trainer, draw_seed, evaluate

N_STEPS = {"pgd": 3, "fgm": 1}


class AGEExplorer(ClassifierWrapperMixin, BaseClassifier):
    r"""Rank with a bonus that explores uncertain items, by adversarial gradients.

    .. math:: \mathrm{score} = f(h + G \, \lambda \, \delta \, g)

    :math:`h` is the row's embedding and :math:`g` the unit direction that raises the
    network :math:`f` most. :math:`\delta` is the change in the logit under dropout,
    scaled down as the item's impressions grow. The gate :math:`G` is 1 where
    :math:`f(h)` is above the item's own average click rate or the item is new, and 0
    elsewhere.

    Parameters
    ----------
    estimator : CTRNetClassifier
        The network, unfitted or in a ``FrozenEstimator``.
    item_columns : list of str or int
        The network's columns that describe the item, its id included.
    strategy : {"thompson", "ucb"}, default="thompson"
        :math:`\delta` is one signed draw, or the root mean square of ``n_draws``.
    direction : {"pgd", "fgm"}, default="pgd"
        :math:`g` comes from three projected gradient steps, or from one.
    step : float, default=0.5
        How far a typical new item's logit moves. ``fit`` turns this into
        :math:`\lambda` at the scale of the network's embeddings.
    dropout : float, default=0.2
        The dropout rate of the hidden units.
    n_draws : int, default=20
        The number of dropout draws behind ``"ucb"``.
    gate : bool, default=True
        Whether to use the gate. Without it every row explores.
    hide_columns : list of str or int, default=()
        The columns that ``estimator`` must not see.
    pos_label : int, str or bool, default=None
        The label of a click. None takes the network's.
    random_state : int, RandomState instance or None, default=None
        Seeds the gate and the stream of dropout draws. The network has its own.

    Attributes
    ----------
    estimator_ : CTRNetClassifier or FrozenEstimator
        The fitted network.
    step_size_ : float
        :math:`\lambda`.
    classes_ : ndarray of shape (2,)
        The labels.

    References
    ----------
    Wu et al., "Adversarial Gradient Driven Exploration for Deep Click-Through Rate
    Prediction", KDD 2022.

    Examples
    --------
    >>> from skcalib.datasets import make_ctr_log
    >>> from skcalib.neural import AGEExplorer, CTRNetClassifier
    >>> log = make_ctr_log(3000, as_frame=True, random_state=0)
    >>> X = log.data[["item", "x0", "x1"]]
    >>> net = CTRNetClassifier(field_columns=["item"], random_state=0)
    >>> explorer = AGEExplorer(net, item_columns=["item"], strategy="ucb")
    >>> score = explorer.fit(X, log.target).exploration_score(X)
    >>> bool(score.mean() > explorer.predict_proba(X)[:, 1].mean())
    True
    """

    __metadata_request__fit = {"sample_weight": True, "importance": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: CTRNetClassifier | FrozenEstimator,
        *,
        item_columns: Sequence[ColumnKey],
        strategy: str = "thompson",
        direction: str = "pgd",
        step: float = 0.5,
        dropout: float = 0.2,
        n_draws: int = 20,
        gate: bool = True,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.item_columns = item_columns
        self.strategy = strategy
        self.direction = direction
        self.step = step
        self.dropout = dropout
        self.n_draws = n_draws
        self.gate = gate
        self.hide_columns = hide_columns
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
        **params: Any,
    ) -> Self:
        """Fit the network unless it is frozen, then the gate and the step size.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions.
        y : array-like of shape (n_samples,)
            Their clicks.
        sample_weight, importance : array-like of shape (n_samples,), default=None
            As in :meth:`CTRNetClassifier.fit`.
        **params : dict
            Passed to the network's ``fit``.

        Returns
        -------
        self
        """
        self._check_parameters()
        if params and isinstance(self.estimator, FrozenEstimator):
            raise TypeError(
                f"fit got the unknown parameters {list(params)}. The network is "
                "frozen, so it takes none."
            )
        X, target, weight = self._start_fit(X, y, sample_weight)
        weights = Weights.check(len(weight), sample_weight, importance)
        items = resolve_columns(X, as_column_list(self.item_columns, "item_columns"))
        self.estimator_ = fit_clone(
            self._labelled_estimator(),
            self._inner_input(X),
            self.classes_[target],
            None if sample_weight is None else weight,
            weights.importance,
            **self._route(params)[0],
        )
        click = (target == self._net._positive_index(strict=False)).astype(np.float64)
        rows = DistinctRows.merge(self._read(X) | {"target": click}, weights)
        self._rng_ = np.random.RandomState(draw_seed(self.random_state))
        network = self._net.network_
        move = typical_move(network, rows, self.dropout, draw_seed(self._rng_))
        self.step_size_ = self.step / move if move > 1e-12 else 0.0
        self._perturbation_ = Perturbation(
            network,
            *self._locate_items(X, items),
            click_rate=rows.mean(rows.columns["target"]),
            dropout=self.dropout,
            n_draws=self.n_draws if self.strategy == "ucb" else None,
            n_steps=N_STEPS[self.direction],
            step_size=self.step_size_,
        )
        if self.gate:
            trainer = Trainer.of(self._net, device="cpu", random_state=self._rng_)
            self._perturbation_ = self._perturbation_.with_gate(rows, trainer)
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the network's own probabilities. Price and log with these.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        return self._net.predict_proba(self._inner_input(X))

    def exploration_score(
        self, X: MatrixLike, *, random_state: Seed = None
    ) -> np.ndarray:
        """Return a score to rank by. It is not a calibrated probability.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The candidates.
        random_state : int, RandomState instance or None, default=None
            Seeds this call. None takes the next draws of the stream that ``fit``
            seeded, so that a repeated request explores afresh.

        Returns
        -------
        ndarray of shape (n_samples,)
            Scores in (0, 1).
        """
        columns = self._read(self._start_predict(X))
        seed = draw_seed(self._rng_ if random_state is None else random_state)
        generator = torch.Generator().manual_seed(seed)
        explore = partial(self._perturbation_.logit, generator=generator)
        return to_probability(evaluate(explore, columns))

    @property
    def _net(self) -> CTRNetClassifier:
        return unfreeze(self.estimator_)

    def _read(self, X: MatrixLike) -> dict[str, np.ndarray]:
        return self._net._read(self._net._start_predict(self._inner_input(X)))

    def _locate_items(
        self, X: MatrixLike, items: list[ColumnKey]
    ) -> tuple[list[int], list[int]]:
        """Find the item's columns among the network's fields and embedding."""
        embedder, visible = self._net.network_.embedder, self._inner_columns_
        # Hiding a column of an array renumbers those after it.
        inner = dict(
            zip(
                visible or column_names(X),
                column_names(self._inner_input(X)),
                strict=True,
            )
        )
        if unread := [item for item in items if inner.get(item) not in embedder.names]:
            raise ValueError(
                f"item_columns lists {unread[0]!r}, which the network does not read. "
                "List only columns that it was fitted on."
            )
        names = [inner[item] for item in items]
        fields = enumerate(self._net._encoder_.fields)
        positions = [at for at, field in fields if field.name in names]
        return positions, embedder.entries_of(names)

    def _labelled_estimator(self) -> CTRNetClassifier | FrozenEstimator:
        """Hand ``pos_label`` down to the network, unless it is frozen."""
        net = unfreeze(self.estimator)
        if self.pos_label is None:
            positive_index(self.classes_, net.pos_label)  # Strings need one of the two.
            return self.estimator
        if net.pos_label is None and not isinstance(self.estimator, FrozenEstimator):
            return clone(net).set_params(pos_label=self.pos_label)
        label = self.classes_[1] if net.pos_label is None else net.pos_label
        if self._positive_index() != positive_index(self.classes_, label):
            raise ValueError(
                f"pos_label={self.pos_label!r} is not the network's positive class. "
                "Set pos_label on the network only."
            )
        return self.estimator

    def _check_parameters(self) -> None:
        if not isinstance(unfreeze(self.estimator), CTRNetClassifier):
            raise TypeError(
                "estimator must be a CTRNetClassifier, frozen or not, since its "
                f"embeddings are perturbed. Got {self.estimator!r}."
            )
        if not as_column_list(self.item_columns, "item_columns"):
            raise ValueError("item_columns is empty. List the item's id in it.")
        check_choice(self.strategy, "strategy", ["thompson", "ucb"])
        check_choice(self.direction, "direction", list(N_STEPS))
        check_number(self.step, "step", 0)
        check_number(self.dropout, "dropout", 0, 0.9)
        check_number(self.n_draws, "n_draws", 1, integer=True)
        check_flag(self.gate, "gate")
