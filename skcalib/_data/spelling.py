"""Recognise ids that a pipeline has respelt since the fit.

A cast on the way to serving turns ``"7"`` into ``"7.0"`` or ``b"7"``, or an unsigned
hash into a negative number. Such an id would count as unseen, and lose its correction.

Text is rewritten in the spelling of the fit, but only where the fit knew one spelling.
If it saw both ``"7"`` and ``"7.0"``, they are two ids. A hash of the other sign is
refused, since a number is also read as a quantity, whose order the cast has changed.
"""

import datetime as dt
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skcalib._data.frames import ColumnKey


class Rewrite(NamedTuple):
    """Turns ``foreign`` text into ``native`` text.

    It applies to a vocabulary that has some native ids and no foreign one.
    """

    foreign: re.Pattern[str]
    native: re.Pattern[str]
    apply: Callable[[str], str]


def _decode(text: str) -> str:
    """Undo ``str`` on bytes, and read them as UTF-8."""
    raw = text[2:-1].encode().decode("unicode_escape").encode("latin-1")
    return raw.decode(errors="backslashreplace")


# A column of bytes reaches a field as the ``str`` of each value, such as "b'7'".
_BYTES = re.compile(r"""b['"](?:[ -\[\]-~]|\\[\\'tnr]|\\x[0-9a-f]{2})*['"]""")
_NOT_BYTES = re.compile(f"(?!{_BYTES.pattern}\\Z).*", re.DOTALL)
_WHOLE = re.compile("-?[0-9]+")
_POINT_ZERO = re.compile("-?[0-9]+[.]0")
# Only a digest or a UUID is sure to mean the same in either case. It has a letter, and
# 8 more characters on one side of it. These patterns also run in SQL: no lookahead.
_LOWER_DIGEST = re.compile("[-0-9a-f]{8,64}[a-f][-0-9a-f]*|[-0-9]*[a-f][-0-9a-f]{8,}")
_UPPER_DIGEST = re.compile(_LOWER_DIGEST.pattern.upper())
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")

FROM_BYTES = Rewrite(_BYTES, _NOT_BYTES, _decode)
DROP_POINT_ZERO = Rewrite(_POINT_ZERO, _WHOLE, lambda text: text[:-2])
ADD_POINT_ZERO = Rewrite(_WHOLE, _POINT_ZERO, lambda text: text + ".0")
TO_LOWER = Rewrite(_UPPER_DIGEST, _LOWER_DIGEST, str.lower)
TO_UPPER = Rewrite(_LOWER_DIGEST, _UPPER_DIGEST, str.upper)
TO_BYTES = Rewrite(
    _NOT_BYTES, _BYTES, lambda text: str(text.encode(errors="backslashreplace"))
)
#: In the order in which they are tried.
REWRITES = (FROM_BYTES, DROP_POINT_ZERO, ADD_POINT_ZERO, TO_LOWER, TO_UPPER, TO_BYTES)


@dataclass(frozen=True, eq=False)
class TextSpelling:
    """How the sorted ids of a field of strings are spelt.

    The ids are scanned only when a value calls for it, since a stream has a new
    vocabulary after every batch.
    """

    name: ColumnKey
    known_ids: np.ndarray
    _applies: dict[Rewrite, bool] = field(default_factory=dict)

    def applies(self, rewrite: Rewrite) -> bool:
        """Tell whether the ids all keep to the rewrite's native side."""
        if rewrite not in self._applies:
            mixed = any(map(rewrite.foreign.fullmatch, self.known_ids))
            found = not mixed and any(map(rewrite.native.fullmatch, self.known_ids))
            self._applies[rewrite] = found
        return self._applies[rewrite]

    def respell(self, texts: list[str]) -> list[str]:
        """Return values as the fit would have spelt them."""
        for rewrite in REWRITES:
            is_foreign = rewrite.foreign.fullmatch
            # Ask the ids first if that is the shorter scan, or is already done.
            by_ids = rewrite in self._applies or len(self.known_ids) < len(texts)
            if by_ids and not self.applies(rewrite):
                continue
            if any(map(is_foreign, texts)) and self.applies(rewrite):
                texts = [rewrite.apply(t) if is_foreign(t) else t for t in texts]
        return list(map(self._respell_time, texts)) if self.id_at else texts

    @cached_property
    def id_at(self) -> dict[dt.datetime, str]:
        """Each id by its time, if all are distinct ISO 8601 times of one kind."""
        if not all(map(_ISO_TIME.fullmatch, self.known_ids)):
            return {}
        times = {time: text for text in self.known_ids if (time := _parse_time(text))}
        one_kind = len({time.tzinfo is None for time in times}) == 1
        return times if one_kind and len(times) == len(self.known_ids) else {}

    def _respell_time(self, text: str) -> str:
        known, example = next(iter(self.id_at.items()))
        if (time := _parse_time(text)) is None:
            return text
        if (time.tzinfo is None) != (known.tzinfo is None):
            raise TypeError(
                f"Column {self.name!r} held dates such as {example!r} at fit, but now "
                f"holds {text!r}, and only one of them has a time zone. Convert it to "
                "the type that it had at fit."
            )
        return self.id_at.get(time, text)


def _parse_time(text: str) -> dt.datetime | None:
    if _ISO_TIME.fullmatch(text):
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)
    return None


class OtherSign(NamedTuple):
    """Integers from ``low`` to ``high``, which a cast of sign moves by ``shift``."""

    low: int
    high: int
    shift: int
    fitted_dtype: str


def other_signs(known_ids: np.ndarray) -> Iterator[OtherSign]:
    """Yield the ranges in which sorted integer ids lie after a cast of sign."""
    least, most = int(known_ids[0]), int(known_ids[-1])
    for bits in (32, 64):
        half = 2 ** (bits - 1)
        if -half <= least < 0 and most < half:
            yield OtherSign(half, 2 * half - 1, -2 * half, f"int{bits}")
        elif least >= 0 and half <= most < 2 * half:
            yield OtherSign(-half, -1, 2 * half, f"uint{bits}")


def refuse_other_sign(name: ColumnKey, known_ids: np.ndarray, ids: np.ndarray) -> None:
    """Raise if an id is a known hash, read with the other sign."""
    for low, high, shift, dtype in other_signs(known_ids):
        # Floats find the candidates quickly, and Python's integers check them exactly.
        rough = ids.astype(np.float64)
        near = map(int, ids[(rough >= float(low)) & (rough <= float(high))].tolist())
        if not (twins := [value + shift for value in near if low <= value <= high]):
            continue
        wanted = np.array(twins, dtype=known_ids.dtype)
        at = np.searchsorted(known_ids, wanted).clip(max=len(known_ids) - 1)
        if len(known := wanted[known_ids[at] == wanted]):
            raise TypeError(
                f"Column {name!r} holds {int(known[0]) - shift}, which is the id "
                f"{known[0]} of the fit with its sign read the other way. Cast the "
                f"column to {dtype}, as in astype({dtype!r})."
            )
