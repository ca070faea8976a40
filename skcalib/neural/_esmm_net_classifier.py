"""Learn clicks and conversions together, on shared embeddings."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label, Seed, check_choice, check_number
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib._data.weights import Weights
from skcalib._math.link import to_probability
from skcalib.neural._base import BaseNetClassifier
from skcalib.neural._esmm_network import CTR, CVR, ESMMNetwork
from skcalib.neural._layers import Embedder
from skcalib.neural._rows import DistinctRows
from skcalib.neural._training import evaluate
from skcalib.objectives._funnel import check_clicked


class ESMMNetClassifier(BaseNetClassifier):
    r"""An entire-space multi-task network for clicks and conversions.

    Two towers on shared embeddings give the click rate :math:`a` and the conversion
    rate after a click :math:`v`. They are trained together on all impressions:

    .. math:: L = \mathrm{CE}(\text{clicked}, a) + \mathrm{CE}(\text{converted}, a v)

    The many clicks so train the embeddings for the few conversions. This helps as
    far as the ids that affect clicks affect conversions too.

    Parameters
    ----------
    field_columns : list of str or int, default=()
        The columns of ids and categories. Other columns are standardised numbers.
    method : {"esmm", "ips", "dr"}, default="esmm"
        ``"ips"`` adds the loss of :math:`v` on the clicks, weighted by :math:`1 / a`.
        ``"dr"`` adds its doubly robust form, with a third tower that imputes.
    max_weight : float, default=20.0
        Caps the weight of a click under ``"ips"`` and ``"dr"``, as a multiple of the
        weight of a click whose CTR is the average.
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
    network_, n_epochs_, validation_loss_, classes_
        As in :class:`CTRNetClassifier`.

    References
    ----------
    Ma et al., "Entire Space Multi-Task Model", SIGIR 2018.

    Wang et al., "ESCM2: Entire Space Counterfactual Multi-Task Model", SIGIR 2022.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib.datasets import make_conversion_log
    >>> from skcalib.neural import ESMMNetClassifier
    >>> log = make_conversion_log(3000, as_frame=True, random_state=0)
    >>> X = log.data
    >>> esmm = ESMMNetClassifier(field_columns=["item", "user"], max_epochs=3)
    >>> proba = esmm.fit(X, log.target, clicked=log.clicked).predict_proba(X)[:, 1]
    >>> np.allclose(proba, esmm.predict_ctr(X) * esmm.predict_cvr(X))
    True
    """

    __metadata_request__fit = {"clicked": True}  # noqa: RUF012

    def __init__(
        self,
        *,
        field_columns: Sequence[ColumnKey] = (),
        method: str = "esmm",
        max_weight: float = 20.0,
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
        self.method = method
        self.max_weight = max_weight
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
        clicked: VectorLike | None = None,
        importance: VectorLike | None = None,
    ) -> Self:
        """Train both towers on all impressions.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions, clicked or not.
        y : array-like of shape (n_samples,)
            Whether each converted.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        clicked : array-like of shape (n_samples,)
            Whether each was clicked. It is required.
        importance : array-like of shape (n_samples,), default=None
            As in :meth:`CTRNetClassifier.fit`.

        Returns
        -------
        self
        """
        check_choice(self.method, "method", ["esmm", "ips", "dr"])
        check_number(self.max_weight, "max_weight", 1)
        X, converted, weight = self._start_fit(X, y, sample_weight)
        weights = Weights.check(len(weight), sample_weight, importance)
        labels = {
            "clicked": check_clicked(clicked, converted, weight),
            "target": converted,
        }
        self._encoder_ = encoder = self._fit_encoder(X, weight)

        def build(rows: DistinctRows, generator: torch.Generator) -> ESMMNetwork:
            embedder = Embedder(
                encoder, rows, self.embedding_size, generator, label="clicked"
            )
            return ESMMNetwork(
                embedder,
                rows,
                self.hidden_sizes,
                self.method,
                self.max_weight,
                generator,
            )

        self._train_on_clicks(build, encoder.read(X) | labels, weights)
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the probability of a click and then a conversion.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        rates = self._rates(X)
        return self._two_columns(rates[:, CTR] * rates[:, CVR])

    def predict_ctr(self, X: MatrixLike) -> np.ndarray:
        """Return the probability of a click.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions.

        Returns
        -------
        ndarray of shape (n_samples,)
            P(click).
        """
        return self._rates(X)[:, CTR]

    def predict_cvr(self, X: MatrixLike) -> np.ndarray:
        """Return the probability of a conversion, were the row clicked.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions.

        Returns
        -------
        ndarray of shape (n_samples,)
            P(conversion | click).
        """
        return self._rates(X)[:, CVR]

    def _rates(self, X: MatrixLike) -> np.ndarray:
        X = self._start_predict(X)
        return to_probability(evaluate(self.network_, self._encoder_.read(X)))
