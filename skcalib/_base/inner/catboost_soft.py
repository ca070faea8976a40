"""Give CatBoost a soft target, which it cannot take as weighted pairs of rows.

Its statistics of a category count rows and ignore their weights. With each row entered
under both labels, every category would have a rate of one half. Of a soft target they
count how often it is above a border, so that border should part the logged labels.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from sklearn.base import BaseEstimator, clone

from skcalib._base.inner.rows import TrainingRows
from skcalib._math.label_weights import soft_labels

#: Settings that its ``CrossEntropy`` loss, the one for soft targets, does not allow.
NEEDS_LABELS = (
    "auto_class_weights",
    "class_names",
    "class_weights",
    "classes_count",
    "scale_pos_weight",
    "target_border",
)
#: Its default statistics on a CPU, with the border moved from the median of the targets
#: to the middle of their range.
MIDRANGE_STATISTICS = ["Borders:TargetBorderType=Uniform", "Counter"]


def use_cross_entropy(model: BaseEstimator, rows: TrainingRows) -> TrainingRows:
    """Set up an unfitted model for the soft target, and return the rows to fit.

    One with another loss than log loss, or with class weights, gets drawn labels.
    """
    settings = model.get_params()
    key = "objective" if "objective" in settings else "loss_function"
    if (
        rows.soft_target is None
        or settings.get(key, "Logloss") not in ("Logloss", "CrossEntropy")
        or any(name in settings for name in NEEDS_LABELS)
    ):
        return rows.hard()
    if not {"learning_rate", "eta"} & set(settings):
        # It chooses a rate to suit the data only for Logloss. One tree reveals it.
        stop = SimpleNamespace(after_iteration=lambda info: False)
        params = rows.params | {"callbacks": [stop]}
        probe = clone(model).fit(rows.X, rows.y, **params)
        model.set_params(learning_rate=probe.learning_rate_)
    if settings.get("task_type") != "GPU" and _midrange_parts_labels(rows):
        unset = {"simple_ctr", "combinations_ctr"} - set(settings)
        model.set_params(**dict.fromkeys(unset, MIDRANGE_STATISTICS))
    model.set_params(**{key: "CrossEntropy"})
    return replace(rows.hard(), y=rows.soft_target)


def distilled_labels(y: np.ndarray, teacher: np.ndarray, alpha: float) -> np.ndarray:
    """Return label weights for ``(1 - alpha) * y + alpha * teacher`` that keep ``y``.

    Above an ``alpha`` of one half, a click's target can fall below 0.5, where CatBoost
    would not count it. Such a row gets the target ``(y + teacher) / 2`` and the weight
    ``2 * (1 - alpha)``, which has the same gradient at the teacher's prediction.
    """
    target = (1 - alpha) * y + alpha * teacher
    moved = ((target > 0.5) != y) & (alpha < 1)
    target = np.where(moved, (y + teacher) / 2, target)
    return soft_labels(target, np.where(moved, 2 * (1 - alpha), 1))


def _midrange_parts_labels(rows: TrainingRows) -> bool:
    """Tell whether the middle of the targets' range tells most logged labels apart."""
    target, y = np.asarray(rows.soft_target), rows.observed().y
    above = target > (target.min() + target.max()) / 2
    return bool((above != y).sum() < np.bincount(y, minlength=2).min() / 2)
