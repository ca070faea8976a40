"""Fit and query the estimator inside a wrapper, whichever library it comes from.

Wrappers train through ``fitting.fit_clone`` and read ``scores.predict_logits``. Nothing
else has to know how pipelines, searches and boosting libraries differ.
"""
