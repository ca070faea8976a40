"""Refuse what is plainly no model before the parser spends memory on it.

These checks look only at ASCII punctuation and names. Dropping the zero bytes and the
byte-order mark leaves those the same in every encoding that JSON may have.
"""

import os
import re
from typing import BinaryIO

import numpy as np

VERSION = 2
MAX_BYTES = 8 * 2**30
#: Each object, list and key costs about 100 bytes once parsed, however short its text.
#: A model keeps its numbers in flat arrays, and needs about 60 of them for each table.
MAX_STRUCTURES = 5_000_000

#: How many bytes at each end of a file are looked at before it is read.
_PEEK = 4096
_PADDING = b"\x00\xef\xbb\xbf\xfe\xff"
_HEADER = re.compile(rb'\{\s*"format":\s*"skcalib",\s*"version":\s*(\d+),')
_OPENERS = b"[{:"
_OTHER_BYTES = bytes(set(range(256)) - {*_OPENERS, *b'"'})

FOREIGN = "The file's format is not 'skcalib': save() did not write it."


def read_screened(file: BinaryIO, max_bytes: int = MAX_BYTES) -> bytes:
    """Return the content of a file that may be a model, and is within the limits."""
    size = file.seek(0, os.SEEK_END)
    if size > max_bytes:
        raise ValueError(
            f"The file is too large: {size:,} bytes, and the limit is {max_bytes:,}. "
            "Make a smaller model with prune()."
        )
    _check_ends(file, size)
    file.seek(0)
    content = file.read(size)
    _check_content(content.replace(b"\x00", b""))
    return content


def check_version(version: object) -> None:
    """Require a version that this release reads."""
    if type(version) is not int or version < 1:
        raise ValueError(
            f"The file's version must be a positive integer, not {version!r:.20}. "
            "A program that rewrites the file must keep integers as integers."
        )
    if version > VERSION:
        raise ValueError(
            f"The file has version {version}, which is newer than version {VERSION} "
            "that this skcalib reads. Upgrade skcalib."
        )


def _check_ends(file: BinaryIO, size: int) -> None:
    """Refuse what the first and last bytes give away, however long the file is."""
    file.seek(0)
    head = file.read(_PEEK).translate(None, _PADDING).lstrip()
    file.seek(max(0, size - _PEEK))
    tail = file.read(_PEEK).translate(None, _PADDING).rstrip()
    if not head:
        raise ValueError("The file is empty. Save the model again.")
    if not head.startswith(b"{"):
        raise ValueError(
            "The file is not a JSON object, so save() did not write it. Read a pickle "
            "or a skops file with its own library."
        )
    if header := _HEADER.match(head):
        check_version(int(header[1]))
    if tail and not tail.endswith(b"}"):
        raise ValueError(
            "The JSON does not end with '}': the file is cut short or malformed. Copy "
            "or save it again."
        )


def _check_content(text: bytes) -> None:
    if b'"skcalib"' not in text:
        raise ValueError(FOREIGN)
    # Counting those inside strings as well is quick, and nearly always enough.
    if sum(map(text.count, _OPENERS)) <= MAX_STRUCTURES:
        return
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    quote = np.frombuffer(unescaped.translate(None, _OTHER_BYTES), np.uint8) == ord('"')
    in_string = np.logical_xor.accumulate(quote) | quote
    if (count := len(quote) - np.count_nonzero(in_string)) > MAX_STRUCTURES:
        raise ValueError(
            f"The file is too large: {count:,} objects, lists and keys, and the limit "
            f"is {MAX_STRUCTURES:,}."
        )
