"""The types of what users hand to an estimator, beside their data."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Protocol, TypeAlias

import numpy as np


class Estimator(Protocol):
    """A model of any library that follows scikit-learn's conventions.

    Signatures differ between libraries, so only the methods' presence is required.
    ``check_scorer`` checks at fit that it can also give scores.
    """

    @property
    def fit(self) -> Callable[..., object]:
        """Learn from ``X`` and ``y``."""


class Splitter(Protocol):
    """A cross-validator, such as ``KFold``."""

    @property
    def split(self) -> Callable[..., Iterator[tuple[np.ndarray, np.ndarray]]]:
        """Yield the rows to fit on and the rows to predict, for each fold."""


#: What ``cv`` takes: a number of folds, a splitter, or the folds themselves.
CrossValidation: TypeAlias = (
    int | Splitter | Iterable[tuple[np.ndarray, np.ndarray]] | None
)
#: A value of ``y``, such as ``1``, ``True`` or ``"click"``.
Label: TypeAlias = Hashable
