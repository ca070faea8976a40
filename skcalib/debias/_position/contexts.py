"""Number the combinations of values in a few columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skcalib._data.fields import Field, fit_field
from skcalib._data.frames import ColumnKey, MatrixLike


@dataclass(frozen=True, eq=False)
class Contexts:
    """Every combination of the fields' codes. With no field there is one context."""

    fields: Sequence[Field]

    @classmethod
    def fit(cls, X: MatrixLike, keys: Sequence[ColumnKey], weight: np.ndarray) -> Self:
        """Learn the levels that rows of positive weight hold."""
        return cls([fit_field(X, key, weight)[0] for key in keys])

    @property
    def size(self) -> int:
        """The number of combinations, with missing and unseen values."""
        return math.prod(field.size for field in self.fields)

    def read(self, X: MatrixLike) -> np.ndarray:
        """Return each row's combination, as a number below ``size``."""
        context = np.zeros(X.shape[0], dtype=np.intp)
        for field in self.fields:
            context = context * field.size + field.read(X)
        return context

    def labels(self, context: np.ndarray) -> np.ndarray:
        """Return the values that each number stands for, one column for each field."""
        labels = np.empty((len(context), len(self.fields)), dtype=object)
        for i, field in reversed(list(enumerate(self.fields))):
            context, code = np.divmod(context, field.size)
            labels[:, i] = field.labels()[code]
        return labels
