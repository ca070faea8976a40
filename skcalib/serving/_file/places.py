"""Say where in a file a check failed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

MAX_DEPTH = 100

#: The keys and positions that lead to a value.
Place: TypeAlias = tuple[str | int, ...]


@contextmanager
def at(place: Place) -> Iterator[None]:
    """Add the place to an error. Constructors and parameter checks raise TypeError."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"At {spell(place)}: {error}") from None


def spell(place: Place) -> str:
    """Write a place as in ``model.fitted.fields.0``."""
    return ".".join(str(key)[:40] for key in place)


def check_depth(place: Place) -> None:
    """Refuse nesting long before it could exhaust Python's stack."""
    if len(place) > MAX_DEPTH:
        raise ValueError(f"The model is too deeply nested: the limit is {MAX_DEPTH}.")
