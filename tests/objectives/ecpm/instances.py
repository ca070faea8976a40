import numpy as np
from scipy import sparse

from skcalib import ECPMPairwiseClassifier
from skcalib._data.frames import column_names


def with_auction(X):
    column_names(X)  # Refuses a 1-D X, as reading any column would.
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    return np.column_stack([X, np.zeros(len(X)), np.ones(len(X))])


class CheckedECPM(ECPMPairwiseClassifier):
    """The checks' X is too narrow to spare a session and a bid, so add them."""

    def _start_fit(self, *args, **kwargs):
        X, target, weight = super()._start_fit(*args, **kwargs)
        return with_auction(X), target, weight

    def _start_predict(self, X):
        return with_auction(super()._start_predict(X))


INSTANCES = [
    CheckedECPM(
        session_column=-2, bid_column=-1, n_estimators=5, min_child_samples=2, cv=2
    )
]


def expected_failures(estimator):
    reason = "LightGBM's bins and the folds count rows, and not their weights."
    return {
        "check_classifiers_classes": "String labels need pos_label.",
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }
