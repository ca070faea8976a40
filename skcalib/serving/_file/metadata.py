"""Turn the user's own notes on a model into plain JSON."""

import datetime as dt
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from skcalib.serving._file.places import Place, check_depth, spell
from skcalib.serving._file.text import ARRAY_KEYS


def plain_metadata(metadata: Mapping[str, object] | None) -> dict[str, object]:
    """Return a copy that any JSON reader understands, or name what prevents that."""
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}.")
    return dict(_plain(metadata or {}, ("metadata",)))


def _plain(value: object, place: Place) -> Any:
    check_depth(place)
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, (*place, i)) for i, item in enumerate(value)]
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"{spell(place)} has the key {odd[0]!r}. Use strings.")
        if set(value) == ARRAY_KEYS:
            raise ValueError(
                f"{spell(place)} has the keys by which a file marks its own arrays, "
                f"{sorted(ARRAY_KEYS)}. Rename one."
            )
        return {key: _plain(item, (*place, key)) for key, item in value.items()}
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{spell(place)} is {value!r}, which JSON cannot hold. Use strings, finite "
            "numbers, booleans, None, dates, and lists or dicts of them."
        ) from None
    return value
