"""Reference models that behave alike on every supported scikit-learn."""

from sklearn.linear_model import LogisticRegression


def logistic(penalty, **options):
    """Return a logistic regression with this L2 penalty: ``alpha``, or ``1 / C``."""
    if "alpha" in LogisticRegression().get_params():
        return LogisticRegression(alpha=penalty, **options)
    return LogisticRegression(C=1 / penalty, **options)
