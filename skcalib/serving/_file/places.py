"""Walk a parsed file, and say where in it a check failed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

MAX_DEPTH = 100

#: The keys and positions that lead to a value.
Place: TypeAlias = tuple[str | int, ...]


def rebuild(
    value: Any, build: Callable[[str, dict[str, Any]], Any], place: Place = ("model",)
) -> Any:
    """Replace each object that has a "type" by ``build(type, rest)``, inside out."""
    check_depth(place)
    if isinstance(value, ValueError):  # The parser leaves these for malformed arrays.
        with at(place):
            raise value
    if isinstance(value, list):
        return [rebuild(item, build, (*place, i)) for i, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    parts = {key: rebuild(item, build, (*place, key)) for key, item in value.items()}
    if "type" not in parts:
        return parts
    with at(place):
        return build(str(parts.pop("type")), parts)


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
