"""Choose the type of each input, and encode it as ``skcalib._data.fields`` does.

A tensor has no nulls, so each type spells a missing value in a way of its own, which is
never one of the column's ids.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from skcalib._data import spelling
from skcalib._data.columns import TEMPORAL
from skcalib._data.fields import HOLDS, MISSING, SINGLE_PRECISION_LIMIT, Field
from skcalib.serving._onnx.graph import Tensor, where
from skcalib.serving._onnx.search import count_edges, look_up, position_among

#: The types that an input may have, which the runtimes of all languages can create.
INPUT_TYPES: dict[str, np.dtype] = {
    "float64": np.dtype(np.float64),
    "float32": np.dtype(np.float32),
    "int64": np.dtype(np.int64),
    "int32": np.dtype(np.int32),
    "bool": np.dtype(bool),
    "string": np.dtype(object),
}
#: Each of these strings is missing, unless the fit saw it as an id. The last three are
#: what onnxruntime makes of the missing values in an array of Python objects.
MISSING_STRINGS = ("", "<NA>", "None", "nan")


def default_type(fields: Sequence[Field]) -> str:
    """Return the type that holds all values of the column that some fields read."""
    if any(field.kind == "string" or _is_too_wide(field) for field in fields):
        return "string"
    whole = ("integer", "boolean", *TEMPORAL)
    return "int64" if any(field.kind in whole for field in fields) else "float64"


class FieldColumn:
    """An input, and all the fields that read it."""

    def __init__(self, name: str, tensor: Tensor, fields: Sequence[Field]) -> None:
        self.name, self.tensor, self.fields = name, tensor, fields
        self._codes: dict[Field, Tensor] = {}
        #: For each field that can tell, the rows that Python would not refuse.
        self.accepted: list[Tensor] = []
        self._check_type()

    @cached_property
    def missing(self) -> list[str] | list[int]:
        """The strings or the integer that stand for a missing value."""
        ids = {level for field in self.fields for level in _levels(field, self.tensor)}
        if self.tensor.dtype == object:
            return [text for text in MISSING_STRINGS if text not in ids]
        if self.tensor.dtype.kind != "i":
            return []
        return [next(n for n in count(np.iinfo(self.tensor.dtype).min) if n not in ids)]

    def encode(self, field: Field) -> Tensor:
        """Return each row's code in one of the fields."""
        if field not in self._codes:
            self._codes[field] = self._encode(field)
        return self._codes[field]

    def _encode(self, field: Field) -> Tensor:
        if field.binned:
            code = count_edges(self._quantity, field.values) + 1
        elif field.kind == "float":
            single = self._quantity.cast(np.float32).cast(np.float64)
            is_small = abs(self._quantity) < SINGLE_PRECISION_LIMIT
            key = where(is_small, single, self._quantity)
            code = position_among(key, field.values, field.unseen)
        elif self.tensor.dtype == object:
            code_of = dict(zip(_levels(field, self.tensor), count(1)))
            if field.kind == "string":
                code_of |= _other_spellings(field, code_of)
            keys = [*code_of, *map(str, self.missing)]
            codes = [*code_of.values(), *[MISSING] * len(self.missing)]
            return look_up(self.tensor, keys, codes, field.unseen)
        else:
            code = self._encode_integers(field)
        return where(self._is_missing, MISSING, code)

    def _encode_integers(self, field: Field) -> Tensor:
        levels = _levels(field, self.tensor)
        if self.tensor.dtype.kind == "f":
            number = self._quantity
            is_whole = number.apply("Floor").equals(number) & (abs(number) < 2.0**53)
            # No level is this large, so a fraction becomes an unseen id.
            key = where(is_whole, number, 2.0**53).cast(np.int64)
        else:
            key = self.tensor.cast(np.int64)
        signs = spelling.other_signs(field.values) if field.kind == "integer" else ()
        other = next((s for s in signs if s.fitted_dtype.endswith("32")), None)
        if other is None:
            return look_up(key, levels, range(1, len(levels) + 1), field.unseen)
        # A known hash of 32 bits that comes with the other sign is refused.
        is_moved = key.between(other.low, other.high)
        key = where(is_moved, key + other.shift, key)
        code = look_up(key, levels, range(1, len(levels) + 1), field.unseen)
        self.accepted.append(~(is_moved & (code < field.unseen) & ~self._is_missing))
        return code

    @cached_property
    def _is_missing(self) -> Tensor:
        if self.tensor.dtype == object:
            marks = [1] * len(self.missing)
            return look_up(self.tensor, self.missing, marks, 0).cast(bool)
        if self.tensor.dtype.kind == "i":
            return self.tensor.equals(int(self.missing[0]))
        return self._quantity.is_nan()

    @cached_property
    def _quantity(self) -> Tensor:
        """The column as float64. Its missing rows may hold any number."""
        column = self.tensor
        if column.dtype == object:
            column = where(self._is_missing, np.array("0", dtype=object), column)
        elif column.dtype == np.int64 and any(map(_is_unsigned, self.fields)):
            column = column.cast(np.uint64)
        return column.cast(np.float64)

    def _check_type(self) -> None:
        """Refuse a type that cannot hold the fields' values."""
        dtype, needed = self.tensor.dtype, default_type(self.fields)
        known = [field for field in self.fields if field.kind != "empty"]
        if not known or dtype == INPUT_TYPES[needed]:
            return
        held = HOLDS.get(known[0].kind, "numbers")
        if needed != "string" and dtype.kind != "O" and known[0].kind not in TEMPORAL:
            ids = [f.values for f in known if f.kind == "integer" and len(f.values)]
            low, high = _exact_range(dtype)
            if all(low <= int(v[0]) and int(v[-1]) <= high for v in ids):
                return
            held = "ids that it cannot tell apart"
        given = next(name for name, each in INPUT_TYPES.items() if each == dtype)
        raise TypeError(
            f"The input {self.name!r} is {given}, but the column held {held} at fit. "
            f"Make it {needed}."
        )


def _exact_range(dtype: np.dtype) -> tuple[int, int]:
    """Return the range in which a type holds every whole number."""
    if dtype.kind == "f":
        limit = 2 ** (np.finfo(dtype).nmant + 1) - 1
        return -limit, limit
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _is_unsigned(field: Field) -> bool:
    """Tell whether a field has numbers that only uint64 holds, and none below 0."""
    if field.kind == "string" or not len(field.values):
        return False
    return bool(field.values[0] >= 0 and 2**63 <= field.values[-1] < 2**64)


def _is_too_wide(field: Field) -> bool:
    """Tell whether a field's integers fit neither in int64 nor in uint64."""
    if field.kind != "integer" or field.values.dtype != object or _is_unsigned(field):
        return False
    return bool(field.values[0] < -(2**63) or field.values[-1] >= 2**63)


def _levels(field: Field, column: Tensor) -> list[Any]:
    """Return a field's ids as the input holds them: an unsigned one by its bits."""
    if field.binned:
        return []
    if column.dtype == object:
        return list(map(str, field.values.tolist()))
    if field.kind == "integer" and _is_unsigned(field):
        return list(field.values.astype(np.uint64).view(np.int64).tolist())
    return list(field.values.tolist())


def _other_spellings(field: Field, code_of: dict[str, int]) -> dict[str, int]:
    """Return the codes of the other texts that Python would read as known ids."""
    texts = [
        rewrite.apply(level)
        for rewrite in spelling.REWRITES
        # An input holds text, and never Python's spelling of bytes.
        if rewrite is not spelling.TO_BYTES
        for level in filter(rewrite.foreign.fullmatch, code_of)
    ]
    for time in field.spelling.id_at:
        texts += [str(time), time.isoformat(), time.isoformat().replace("+00:00", "Z")]
        texts.append(str(time).removesuffix(" 00:00:00"))
    texts = [text for text in texts if text not in code_of]
    pairs = zip(texts, field.spelling.respell(texts), strict=True)
    return {text: code_of[level] for text, level in pairs if level in code_of}
