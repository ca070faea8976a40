"""The types of constructor parameters, and the checks that ``fit`` makes of them."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, Protocol, TypeAlias

import numpy as np


def check_choice(value: Any, name: str, choices: Sequence[Any]) -> None:
    """Require one of a few strings, or None where that is listed."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}.")


def check_number(
    value: Any,
    name: str,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    integer: bool = False,
    above: bool = False,
) -> None:
    """Require a finite number in ``[low, high]``, or ``(low, high]`` if ``above``."""
    what = "an integer" if integer else "a number"
    interval = f"{'(' if above else '['}{low}, {high}{']' if high < math.inf else ')'}"
    message = f"{name} must be {what} in {interval}, got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral if integer else Real):
        raise TypeError(message)
    number = float(value)
    if not (math.isfinite(number) and low <= number <= high) or (
        above and value == low
    ):
        raise ValueError(message)


def check_flag(value: Any, name: str) -> None:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")


def check_shrinkage(shrinkage: object, time_column: object) -> None:
    """Require a known ``shrinkage``, and one that can make use of a time."""
    check_choice(shrinkage, "shrinkage", ["auto", None])
    if shrinkage is None and time_column is not None:
        raise ValueError(
            f"time_column={time_column!r} cannot take effect with shrinkage=None, the "
            "published method. Set shrinkage='auto', or leave the time out."
        )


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
#: What ``random_state`` takes.
Seed: TypeAlias = int | np.random.RandomState | None
#: A value of ``y``, such as ``1``, ``True`` or ``"click"``.
Label: TypeAlias = Hashable
