"""Save a fitted model as JSON, and load it without running any code."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from skcalib._base.planning import plan_of, served_model
from skcalib.serving._file.metadata import plain_metadata
from skcalib.serving._file.objects import decode, encode
from skcalib.serving._file.rules import check_keys
from skcalib.serving._file.screen import (
    FOREIGN,
    MAX_BYTES,
    VERSION,
    check_version,
    read_screened,
)
from skcalib.serving._file.text import parse, write
from skcalib.serving._file.version_1 import migrate


def save(
    model: BaseEstimator,
    path: str | os.PathLike[str],
    *,
    metadata: Mapping[str, object] | None = None,
) -> None:
    """Write a fitted model to a JSON file, from which it predicts bit for bit.

    The write is atomic: a reader finds the earlier file or the whole new one.

    Read more in the :ref:`guide <guide-serving>`.

    Parameters
    ----------
    model : estimator
        A calibrator over :class:`ScoreColumn`, a chain of them, a
        :class:`KaplanMeierWinRate` or an :class:`OutbidRate`. For a calibrator around
        a live classifier, pass ``model.detach()``. Of an :class:`IPSWeighter` or a
        :class:`DelayedFeedbackWrapper`, the calibrator inside is saved.
    path : str or path-like
        The file to create or replace.
    metadata : dict, default=None
        Your own notes, such as the training date, which :func:`load` can return. They
        are stored as plain JSON: a date becomes ISO 8601 text, and a tuple or an array
        becomes a list.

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
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must be the name of a file, not a {type(path).__name__}. Call "
            "save(model, path), with the model first."
        )
    plan_of(model)  # Refuses a model that cannot be served.
    document = {
        "format": "skcalib",
        "version": VERSION,
        "metadata": plain_metadata(metadata),
        "model": encode(served_model(model)),
    }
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
        with draft.open("rb") as written:
            read_screened(written, MAX_BYTES)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(
    path: str | os.PathLike[str],
    *,
    return_metadata: bool = False,
    max_bytes: int = MAX_BYTES,
) -> Any:
    """Read a model that :func:`save` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path-like
        The file.
    return_metadata : bool, default=False
        Whether to return the ``metadata`` that :func:`save` was given as well.
    max_bytes : int, default=8 GiB
        A larger file is refused unread. Loading needs several times the file's size in
        memory, so lower this on a small server.

    Returns
    -------
    model : estimator
        The fitted model, with its parameters.
    metadata : dict
        Only if ``return_metadata`` is true. It is empty if the file has none.

    Raises
    ------
    ValueError
        If the file is cut short, malformed, inconsistent, of a newer version, or past
        a :ref:`limit <guide-file-format>`. The message names the cause.
    """
    try:
        with Path(path).open("rb") as file:
            model, metadata = _read_document(parse(read_screened(file, max_bytes)))
    except ValueError as error:
        problem = str(error)
    except MemoryError:
        problem = "The file is too large for the memory that this process may use."
    else:
        return (model, metadata) if return_metadata else model
    # Raised out here, so that no traceback keeps a half-read file in memory.
    raise ValueError(f"Cannot load {os.fspath(path)!r}. {problem}")


def _read_document(document: object) -> tuple[BaseEstimator, dict[str, Any]]:
    if not isinstance(document, dict) or document.get("format") != "skcalib":
        raise ValueError(FOREIGN)
    check_version(document.get("version"))
    if document["version"] == 1:
        check_keys(document, ["format", "version", "model"], "The file")
        document = document | {"metadata": {}, "model": migrate(document["model"])}
    check_keys(document, ["format", "version", "metadata", "model"], "The file")
    if not isinstance(document["metadata"], dict):
        raise ValueError("The file's metadata must be an object.")
    model = decode(document["model"])
    try:
        plan_of(model)
    except (TypeError, NotFittedError) as error:
        raise ValueError(f"The file holds no model that can predict. {error}") from None
    return model, document["metadata"]
