"""Learn from columns that are known only after an impression is shown."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from skcalib._base.classifier import atomic, class_positions
from skcalib._base.external_score import ExternalScore
from skcalib._base.inner.catboost_soft import distilled_labels
from skcalib._base.inner.fit_params import VALIDATION, base_name, map_validation
from skcalib._base.inner.nesting import comes_from, is_fixed, unfreeze, walk
from skcalib._base.inner.scores import check_scorer, predict_logits
from skcalib._base.parameters import CrossValidation, Estimator, Label, check_number
from skcalib._base.soft_fit import FoldedRows, check_keeps_weights, check_trainable
from skcalib._base.transformer import TransformingWrapper
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    as_matrix_like,
    column_names,
    drop_columns,
    has_column,
    is_frame,
    select_columns,
)
from skcalib._data.vectors import encode_labels
from skcalib._math.label_weights import soft_labels
from skcalib._math.link import to_probability
from skcalib.objectives._fixed_scores import fixed_logits


class PrivilegedDistiller(TransformingWrapper):
    """Train a student on the predictions of a teacher that sees more columns.

    The teacher also sees what is known only after display, such as the position or
    the neighbours (Xu et al., KDD 2020). With ``t`` its out-of-fold prediction, the
    student fits the soft label ``(1 - alpha) * y + alpha * t``, and is served without
    those columns. ``t`` is Platt-scaled first, so the student stays calibrated.

    The student tends to the same limit as plain training, with less variance on the
    way. So this helps on small logs, and it does not remove position bias.

    Parameters
    ----------
    estimator : classifier
        The student, with ``predict_proba``. It needs sample weights to gain anything.
    privileged_columns : list of str or int
        The columns that only the teacher sees. A frame may lack them at predict time.
    teacher : classifier, default=None
        By default a clone of ``estimator``: pass another if that selects its columns
        by name. A ``FrozenEstimator`` or ``ScoreColumn`` is used as it is, and should
        not have been trained on these rows.
    alpha : float, default=0.5
        The teacher's share of the label. With 0 the student is the plain model.
    cv : int or splitter, default=5
        The folds for the teacher's predictions. An integer gives shuffled, stratified
        folds.
    n_jobs : int, default=None
        How many folds to fit at once.
    hide_columns : list of str or int, default=()
        Columns that neither model may see.
    pos_label : label, default=None
        The label of a click. String labels need it for ``transform`` and for a
        ``ScoreColumn`` teacher.

    Attributes
    ----------
    estimator_ : classifier
        The fitted student. Its labels are positions in ``classes_``.
    classes_ : ndarray of shape (2,)
        The labels.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skcalib import PrivilegedDistiller
    >>> from skcalib.datasets import make_position_log
    >>> log = make_position_log(5000, as_frame=True, random_state=0)
    >>> student = LogisticRegression()
    >>> model = PrivilegedDistiller(student, privileged_columns=["position"])
    >>> model = model.fit(log.data, log.target)
    >>> proba = model.predict_proba(log.data.drop(columns="position"))[:, 1]
    >>> print(f"{proba.mean() / log.target.mean():.2f}")
    1.00
    """

    def __init__(
        self,
        estimator: Estimator,
        *,
        privileged_columns: Sequence[ColumnKey],
        teacher: Estimator | None = None,
        alpha: float = 0.5,
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.privileged_columns = privileged_columns
        self.teacher = teacher
        self.alpha = alpha
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.pos_label = pos_label

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        **params: Any,
    ) -> Self:
        """Cross-fit the teacher, then fit the student.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions, with the privileged columns.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        **params : dict
            ``groups`` goes to the splitter, and the rest to both models' ``fit``.
            A validation set has the columns of ``X``, and each model gets its own.

        Returns
        -------
        self
        """
        check_number(self.alpha, "alpha", 0, 1)
        check_trainable(self.estimator, "PrivilegedDistiller")
        check_keeps_weights(self)
        X, target, weight = self._start_fit(X, y, sample_weight)
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(
                f"The student must have predict_proba, got {self.estimator!r}. Choose "
                "a classifier that minimises log loss."
            )
        if self._inner_columns_ == []:
            raise ValueError(
                f"X has n_features={X.shape[1]}, and none is left for the student once "
                "privileged_columns and hide_columns are set aside. Add features."
            )
        given, (params, groups) = params, self._route(params)
        # Both models predict the user's label, so the user's validation set suits them.
        params = map_validation(params, on_labels=self._positions)
        params["keep_validation"] = True
        if sample_weight is not None:
            params["sample_weight"] = weight
        seen = drop_columns(X, super()._hidden_columns())
        folds = FoldedRows.split(self.cv, seen, target, params, groups, self.n_jobs)
        target = target[folds.rows]
        labels = soft_labels(target)
        if self.alpha:
            taught = self._teach(folds.take(X), folds.take(seen), target, folds, given)
            labels = soft_labels((1 - self.alpha) * target + self.alpha * taught)
            if any(comes_from(part, "catboost") for part in walk(self.estimator)):
                labels = distilled_labels(target, taught, self.alpha)
        inner = folds.take(self._inner_input(X))
        self.estimator_ = folds.fit(self.estimator, inner, target, labels)
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the student's probabilities.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. The privileged columns are not read.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        inner = self._inner_input(self._start_predict(X))
        p = to_probability(predict_logits(self.estimator_, inner))
        return np.column_stack([1 - p, p])

    def _hidden_columns(self) -> list[ColumnKey]:
        privileged = as_column_list(self.privileged_columns, "privileged_columns")
        return [*super()._hidden_columns(), *privileged]

    def _positions(self, y: VectorLike) -> np.ndarray:
        return class_positions(self.classes_, *encode_labels(y))

    def _for_teacher(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the validation sets with the privileged columns left in."""
        hidden = super()._hidden_columns()
        privileged = as_column_list(self.privileged_columns, "privileged_columns")

        def visible(X: MatrixLike) -> MatrixLike:
            X = as_matrix_like(X)
            if is_frame(X):
                is_whole = all(has_column(X, key) for key in privileged)
                names = getattr(self, "feature_names_in_", column_names(X))
                X = select_columns(X, [name for name in names if has_column(X, name)])
            else:
                is_whole = X.shape[1] == self.n_features_in_
            if not is_whole:
                raise ValueError(
                    "The validation set lacks columns that the teacher reads. Give it "
                    f"all the columns of X, with privileged_columns={privileged}."
                )
            return drop_columns(X, hidden)

        sets = {
            key: value for key, value in params.items() if base_name(key) in VALIDATION
        }
        return map_validation(sets, visible, self._positions)

    def _teach(
        self,
        X: MatrixLike,
        seen: MatrixLike,
        y: np.ndarray,
        folds: FoldedRows,
        params: dict[str, Any],
    ) -> np.ndarray:
        """Return the teacher's calibrated prediction."""
        teacher = self.estimator if self.teacher is None else self.teacher
        check_scorer(teacher)
        if is_fixed(teacher):
            logit = fixed_logits(teacher, X, seen)
        else:
            folds = replace(folds, params=folds.params | self._for_teacher(params))
            logit = folds.out_of_fold(teacher, seen, y, soft_labels(y))
        if isinstance(unfreeze(teacher), ExternalScore) and not self._positive_index():
            logit = -logit
        return folds.calibrate(logit, soft_labels(y))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # It predicts from part of X.
        return tags
