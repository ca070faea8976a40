"""Give CatBoost a soft target, which it cannot take as weighted pairs of rows.

Its statistics of a category count rows and ignore their weights. With each row entered
under both labels, every category would have a rate of one half.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from sklearn.base import clone

from skcalib._base.inner.rows import TrainingRows

#: Settings that its ``CrossEntropy`` loss, the one for soft targets, does not allow.
NEEDS_LABELS = (
    "auto_class_weights",
    "class_names",
    "class_weights",
    "classes_count",
    "scale_pos_weight",
    "target_border",
)


def use_cross_entropy(model: Any, rows: TrainingRows) -> TrainingRows:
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
    model.set_params(**{key: "CrossEntropy"})
    return replace(rows.hard(), y=rows.soft_target)
