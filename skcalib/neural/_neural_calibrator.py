"""Field-aware neural calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.parameters import CrossValidation, Estimator, Label, Seed
from skcalib._data.frames import ColumnKey, MatrixLike, as_column_list
from skcalib._data.weights import Weights
from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.evidence import with_sampling
from skcalib._fit.histogram import score_histogram
from skcalib._fit.stand_ins import find_stand_ins
from skcalib._math.link import to_probability
from skcalib._model.curves import interpolate, straight_line
from skcalib.neural._base import NetworkMixin
from skcalib.neural._calibration_network import CalibrationNetwork, Start
from skcalib.neural._encoder import Encoder
from skcalib.neural._layers import Embedder
from skcalib.neural._quantities import choose_fields
from skcalib.neural._rows import DistinctRows
from skcalib.neural._training import evaluate


class NeuralCalibrator(NetworkMixin, BaseCalibrator):
    r"""Calibrate a score with a monotone curve and a network on the fields.

    .. math:: q = \sigma\big(\eta(s) + g(x)\big)

    :math:`\eta` is piecewise linear in the logit :math:`s`, on quantile knots, with
    slopes that are positive by construction. :math:`g` is a tower on the fields'
    embeddings plus an offset for each value, shrunk by empirical Bayes. Training
    starts at Platt scaling, and stays there if held-out rows show no gain. Rows with
    equal fields keep their order.

    Parameters
    ----------
    estimator : classifier
        Gives the score: a classifier or Pipeline to cross-fit, a fitted one in a
        ``FrozenEstimator``, or a :class:`~skcalib.ScoreColumn`.
    field_columns : list of str or int, default=()
        The columns that :math:`g` reads. A number or a date is an id, and is also cut
        at its deciles where the error follows its order. With no columns, there is no
        :math:`g`, and the order of all rows is kept.
    negative_rate : float, default=1.0
        The share of the non-clicks that the log given to ``fit`` and ``score`` kept.
    cv : int or splitter, default=5
        The folds that cross-fit an unfitted ``estimator``.
    n_jobs : int, default=None
        How many folds to fit at once.
    hide_columns : list of str or int, default=()
        The columns that ``estimator`` must not see.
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
    estimator_ : classifier
        The fitted source of scores.
    network_, n_epochs_, validation_loss_, classes_
        As in :class:`CTRNetClassifier`.

    References
    ----------
    Pan et al., "Field-aware Calibration", WWW 2020.

    Examples
    --------
    >>> from skcalib import ScoreColumn
    >>> from skcalib.datasets import make_ctr_log
    >>> from skcalib.neural import NeuralCalibrator
    >>> log = make_ctr_log(5000, as_frame=True, random_state=0)
    >>> X, y = log.data, log.target
    >>> calibrator = NeuralCalibrator(
    ...     ScoreColumn("pctr"), field_columns=["item", "category"], random_state=0
    ... )
    >>> proba = calibrator.fit(X, y).predict_proba(X)[:, 1]
    >>> print(f"{X['pctr'].sum() / y.sum():.1f} -> {proba.sum() / y.sum():.1f}")
    1.3 -> 1.0
    """

    def __init__(
        self,
        estimator: Estimator,
        *,
        field_columns: Sequence[ColumnKey] = (),
        negative_rate: float = 1.0,
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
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
        self.estimator = estimator
        self.field_columns = field_columns
        self.negative_rate = negative_rate
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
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

    def _check_parameters(self) -> None:
        self._check_network_parameters()

    def _field_columns(self) -> Sequence[ColumnKey]:
        return as_column_list(self.field_columns, "field_columns")

    def _fit_scores(
        self,
        X: MatrixLike,
        logit: np.ndarray,
        y: np.ndarray,
        weights: Weights,
    ) -> None:
        weights = self._independent_rows(X, logit, y, weights)
        weighted = with_sampling(Rows(logit, y, weights.weight, weights.importance))
        # The start and the fields must see the rows as the training does.
        log = replace(weighted.as_drawn(), sampling=1.0)
        stand_ins = find_stand_ins(score_histogram(MemorySource(log)))
        start = Start.fit(stand_ins.real)
        (self._score_map_,) = stand_ins.level_off_each(
            start.curve, [straight_line(1, 0)]
        )
        logit = stand_ins.impute(start.curve, logit)
        fields = choose_fields(X, self._field_names(X), replace(log, score=logit))
        self._encoder_ = encoder = Encoder(tuple(fields), ())

        def build(rows: DistinctRows, generator: torch.Generator) -> CalibrationNetwork:
            embedder = Embedder(encoder, rows, self.embedding_size, generator)
            return CalibrationNetwork(
                start, embedder, rows, self.hidden_sizes, generator
            )

        # Rounded as training rounds it, so that a last digit cannot reorder the rows.
        columns = encoder.read(X) | {"score": logit.astype(np.float32), "target": y}
        self._train(build, columns, weighted)

    def _calibrate(self, X: MatrixLike, logit: np.ndarray) -> np.ndarray:
        logit = interpolate(self._score_map_, logit)
        columns = self._encoder_.read(X) | {"score": logit}
        return to_probability(evaluate(self.network_, columns)[:, 0])
