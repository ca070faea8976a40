"""Fit and query the estimator inside a wrapper, whichever library it comes from.

Wrappers train through :func:`fit_clone` and read scores through
:func:`predict_logits`. Nothing else has to know how pipelines, searches and boosting
libraries differ.
"""

from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.nesting import (
    check_input_is_safe,
    fitted_names,
    is_fixed,
    last_step,
    steps_before,
    unfreeze,
    walk,
)
from skcalib._base.inner.scores import check_scorer, predict_logits

__all__ = [
    "check_input_is_safe",
    "check_scorer",
    "fit_clone",
    "fitted_names",
    "is_fixed",
    "last_step",
    "predict_logits",
    "steps_before",
    "take_params",
    "unfreeze",
    "walk",
]
