from sklearn.linear_model import LogisticRegression

from skcalib import PositionDebiasWrapper

INSTANCES = [
    PositionDebiasWrapper(LogisticRegression(), position_column=-1, method=method)
    for method in ["pal", "interaction"]
]


def expected_failures(estimator):
    folds = "Repeated rows fall into other folds than one weighted row."
    return {
        "check_classifiers_classes": "String labels need pos_label.",
        "check_sample_weight_equivalence_on_dense_data": folds,
        "check_sample_weight_equivalence_on_sparse_data": folds,
    }
