"""What every propensity model shares."""

from typing import cast

import numpy as np
from sklearn.utils import Tags

from skcalib._base.classifier import BaseClassifier
from skcalib._data.frames import (
    MatrixLike,
    VectorLike,
)


class BasePropensity(BaseClassifier):
    """A classifier of whether a row was observed. Its log may hold just one class."""

    def _known_classes(self, seen: np.ndarray) -> np.ndarray:
        if len(seen) > 1:
            return seen
        if seen.tolist()[0] not in (0, 1):
            raise ValueError(
                f"y has only one class, {seen.tolist()[0]!r}, so it is unclear whether "
                "those rows were observed. Pass y as booleans."
            )
        return np.arange(2).astype(seen.dtype)

    def _start_observed(
        self, X: MatrixLike, y: VectorLike | None, sample_weight: VectorLike | None
    ) -> tuple[MatrixLike, np.ndarray, np.ndarray]:
        """Return ``X``, a mask of the observed rows, and the weights."""
        # None goes on too, to be refused in scikit-learn's words.
        labels = cast(VectorLike, y)
        X, target, weight = self._start_fit(X, labels, sample_weight, min_classes=1)
        return X, target == self._positive_index(), weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.poor_score = True
        return tags
