"""Read the scores of a second model, which a wrapper uses but does not train."""

import numpy as np

from skcalib._base.external_score import ExternalScore
from skcalib._base.inner.nesting import fitted_names, unfreeze
from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import Estimator
from skcalib._base.scores import ScoreColumn
from skcalib._data.frames import (
    MatrixLike,
    column_names,
    is_frame,
    resolve_column,
    select_columns,
)


def fixed_logits(model: Estimator, X: MatrixLike, visible: MatrixLike) -> np.ndarray:
    """Return the logits of an external score, or a model's for its last class.

    One that knows its columns by name takes them from ``X``. Any other is given
    ``visible``, the part of ``X`` that is not hidden.
    """
    score = unfreeze(model)
    if isinstance(score, ExternalScore):
        model = score._unlabelled()
    if isinstance(score, ScoreColumn):
        visible = X
    elif is_frame(X) and (keys := fitted_names(score, column_names(X))):
        visible = select_columns(X, [resolve_column(X, key) for key in keys])
    return predict_logits(model, visible)
