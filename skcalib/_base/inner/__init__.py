"""Fit and query the estimator inside a wrapper, whichever library it comes from.

Wrappers train through :func:`fit_clone` and read scores through
:func:`predict_logits`. Nothing else has to know how pipelines, searches and boosting
libraries differ.
"""
