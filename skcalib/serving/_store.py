"""Save a fitted model as JSON, and load it without running any code."""

import os
import re
import uuid
from pathlib import Path
from typing import Any

from sklearn.exceptions import NotFittedError

from skcalib.serving._chain import check_servable
from skcalib.serving._file.objects import decode, encode
from skcalib.serving._file.text import parse, write
from skcalib.serving._file.version_1 import migrate

VERSION = 2
MAX_BYTES = 8 * 2**30

#: How many bytes at each end of a file are looked at before it is read.
_PEEK = 4096
_HEADER = re.compile(rb'\{\s*"format":\s*"skcalib",\s*"version":\s*(\d+),')


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a JSON file, from which it predicts bit for bit.

    The write is atomic: a reader finds the earlier file or the whole new one.

    Read more in the :ref:`guide <guide-serving>`.

    Parameters
    ----------
    model : estimator
        A calibrator over :class:`ScoreColumn`, a chain of them, a
        :class:`KaplanMeierWinRate` or an :class:`OutbidRate`. For a calibrator around
        a live classifier, pass ``model.detach()``.
    path : str or path-like
        The file to create or replace.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from skcalib import ScoreColumn, TemperatureScaler, load, save
    >>> model = TemperatureScaler(ScoreColumn(0)).fit([[0.1]] * 4, [1, 0, 0, 0])
    >>> with TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/model.json")
    ...     load(f"{folder}/model.json").predict_proba([[0.1]])
    array([[0.75, 0.25]])
    """
    check_servable(model)
    document = {"format": "skcalib", "version": VERSION, "model": encode(model)}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent}. Create it first.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii", newline="\n") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.writelines(write(document))
            file.write("\n")
            file.flush()
            os.fsync(file.fileno())
        _check_size(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that :func:`save` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    estimator
        The fitted model, with its parameters.

    Raises
    ------
    ValueError
        If the file is cut short, malformed, inconsistent, of a newer version, larger
        than 8 GiB or nested more than 100 deep. The message names the cause.
    """
    try:
        _check_size(Path(path))
        _check_ends(Path(path))
        return _read_model(parse(Path(path).read_text(encoding="utf-8")))
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}. {error}") from None


def _check_size(path: Path) -> None:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(
            f"The file is too large: {size:,} bytes, and the limit is {MAX_BYTES:,}. "
            "Raise min_group_size or min_leaf_size for a smaller model."
        )


def _check_ends(path: Path) -> None:
    """Refuse what the first and last bytes give away, however long the file is."""
    with path.open("rb") as file:
        head = file.read(_PEEK).lstrip()
        file.seek(max(0, path.stat().st_size - _PEEK))
        tail = file.read(_PEEK).rstrip()
    if not head:
        raise ValueError("The file is empty. Save the model again.")
    if not head.startswith(b"{"):
        raise ValueError(
            "The file is not a JSON object, so save() did not write it. Read a pickle "
            "or a skops file with its own library."
        )
    if header := _HEADER.match(head):
        _check_version(int(header[1]))
    if tail and not tail.endswith(b"}"):
        raise ValueError(
            "The JSON does not end with '}': the file is cut short or malformed. Copy "
            "or save it again."
        )


def _check_version(version: Any) -> None:
    if type(version) is not int or version < 1:
        raise ValueError("The file's version must be a positive integer.")
    if version > VERSION:
        raise ValueError(
            f"The file has version {version}, which is newer than version {VERSION} "
            "that this skcalib reads. Upgrade skcalib."
        )


def _read_model(document: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") != "skcalib":
        raise ValueError("The file's format is not 'skcalib': save() did not write it.")
    _check_version(document.get("version"))
    if set(document) != {"format", "version", "model"}:
        raise ValueError("The file must have the keys format, version and model only.")
    stored = document["model"]
    model = decode(migrate(stored) if document["version"] == 1 else stored)
    try:
        check_servable(model)
    except (TypeError, NotFittedError) as error:
        raise ValueError(f"The file holds no model that can predict. {error}") from None
    return model
