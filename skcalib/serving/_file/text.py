"""Write and parse strict JSON whose leaves may be NumPy arrays."""

import json
import math
from collections.abc import Iterator, Set
from typing import Any, NoReturn

import numpy as np

from skcalib._data.frames import EXACT_FLOAT_LIMIT

ARRAY_KEYS = {"type", "dtype", "shape", "values"}
#: Many JSON readers hold every number in a double, which rounds a 64-bit id. So these
#: may have their items written as strings of digits. A bigint is a Python integer.
WIDE_DTYPES = ("int64", "uint64", "bigint")
#: The Python types that JSON may give for the items of each dtype.
ITEM_TYPES: dict[str, Set[type]] = {
    "bool": {bool},
    **{f"{u}int{bits}": {int} for u in ("", "u") for bits in (8, 16, 32)},
    **dict.fromkeys(WIDE_DTYPES, frozenset([int, str])),
    **{f"float{bits}": {int, float} for bits in (16, 32, 64)},
    "str": {str},
    "object": {int, str},
}
#: Arrays are turned into text this many items at a time.
CHUNK = 2**16
#: NumPy pads every item of a str array to the longest, so such arrays must be small.
MAX_PADDED_CHARACTERS = 2**24


def write(value: object, indent: str = "\n") -> Iterator[str]:
    """Yield the text in pieces, with a line for each key and each array."""
    inner = indent + " "
    if isinstance(value, np.ndarray):
        yield from _write_array(value)
    elif isinstance(value, dict):
        yield "{"
        for i, (key, item) in enumerate(value.items()):
            yield f"{',' if i else ''}{inner}{json.dumps(key)}: "
            yield from write(item, inner)
        yield indent + "}"
    elif isinstance(value, list):
        yield "["
        for i, item in enumerate(value):
            yield ", " if i else ""
            yield from write(item, indent)
        yield "]"
    else:
        yield json.dumps(value, allow_nan=False)


def _write_array(array: np.ndarray) -> Iterator[str]:
    dtype = "str" if array.dtype.kind == "U" else array.dtype.name
    if quoted := _has_wide_integers(array):
        dtype = "bigint" if dtype == "object" else dtype
    head = {"type": "array", "dtype": dtype, "shape": array.shape, "values": []}
    yield json.dumps(head).removesuffix("]}")
    for start in range(0, array.size, CHUNK):
        items = array.flat[start : start + CHUNK].tolist()
        if dtype == "object" or dtype not in ITEM_TYPES:
            _check_items(dtype, items)
        items = list(map(str, items)) if quoted else items
        text = json.dumps(items, separators=(",", ":"), allow_nan=False)
        yield ("," if start else "") + text[1:-1]
    yield "]}"


def _has_wide_integers(array: np.ndarray) -> bool:
    whole = array.dtype.kind in "iu" or (
        array.dtype == object and all(type(item) is int for item in array.flat)
    )
    if not (whole and array.size):
        return False
    return max(int(array.max()), -int(array.min())) >= EXACT_FLOAT_LIMIT


def parse(text: bytes) -> object:
    """Return the document. An array that is malformed is left in it as a ValueError."""
    try:
        return json.loads(text, object_pairs_hook=_read_object, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("The JSON is too deeply nested to be a model.") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(
            f"The JSON is cut short or malformed ({error}). Copy or save it again."
        ) from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"The JSON holds {constant}, but every number must be finite.")


def _read_object(pairs: list[tuple[str, object]]) -> object:
    """Pack each array as soon as it is read, since Python's numbers are bulky."""
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("The JSON is malformed: an object repeats a key.")
    if found.keys() != ARRAY_KEYS or str(found["type"]) != "array":
        return found
    try:
        return _read_array(found)
    except ValueError as error:
        return error


def _read_array(found: dict[str, Any]) -> np.ndarray:
    dtype, shape, items = found["dtype"], found["shape"], found["values"]
    _check_items(dtype, items)
    if not (
        isinstance(shape, list)
        and len(shape) <= 3
        and all(type(length) is int and length >= 0 for length in shape)
        and math.prod(shape) == len(items)
    ):
        raise ValueError(f"The array's shape does not fit its {len(items)} values.")
    longest = max(map(len, items), default=0) if dtype == "str" else 0
    if longest * len(items) > MAX_PADDED_CHARACTERS:
        raise ValueError("The array of dtype str is too large.")
    try:
        if dtype in WIDE_DTYPES:
            numpy_dtype = object if dtype == "bigint" else dtype
            return np.fromiter(map(int, items), numpy_dtype, len(items)).reshape(shape)
        with np.errstate(over="raise"):
            return np.array(items, dtype=dtype).reshape(shape)
    except ArithmeticError:
        raise ValueError(f"The array holds a number too large for {dtype}.") from None


def _check_items(dtype: object, items: object) -> None:
    if not isinstance(dtype, str) or dtype not in ITEM_TYPES:
        raise ValueError(f"An array's dtype must be one of {list(ITEM_TYPES)}.")
    if not isinstance(items, list) or not set(map(type, items)) <= ITEM_TYPES[dtype]:
        raise ValueError(f"The array holds values that are not of its dtype, {dtype}.")
