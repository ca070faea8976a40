"""The plan: all that a fitted model does at predict time, as plain frozen data.

A :class:`Plan` is a list of stages, one for each step of a Pipeline. A :class:`Stage`
takes a number from its source, encodes some columns as its fields' codes, and gives
both to its map::

    source --> score --+
                       +--> map --> outputs, which a later stage may read as columns
    fields --> codes --+

A calibrator around another has the inner one's plan as its source. Batch prediction,
``calibrate_one`` and the exporters all read this, so none needs to know an estimator.
``skcalib._base.planning.plan_of`` returns the plan of a fitted model.

A new kind of map is a frozen dataclass with the methods of :class:`FittedMap`. It then
works in batches and on one row. It is exported once ``serving/_sql/models.py``,
``serving/_onnx/models.py`` and ``serving/_file/schema.py`` have an entry for it, and
until then they refuse it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self, TypeAlias

import numpy as np

from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey, MatrixLike, is_frame
from skcalib._data.views import encode_fields
from skcalib._math.link import to_log, to_logit_one
from skcalib._model.sources import Amount, LiveScore, LoggedScore, entry

RowFunction: TypeAlias = Callable[[Mapping[ColumnKey, object]], float | np.ndarray]


class FittedMap(Protocol):
    """A function of a score and of the codes of some fields.

    The score is the positive class's logit, a column of logits for each of three or
    more classes, or an amount. A map of one score may also have
    ``apply_one(score, codes)``, which takes plain numbers and serves one-row calls.
    """

    def apply(self, score: np.ndarray, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the rows' outputs, in the shape of ``score``."""


@dataclass(frozen=True, eq=False)
class Stage:
    """One fitted estimator, whose class is called ``name``.

    ``fields[i]`` reads the column ``field_columns[i]``. ``outputs`` names the columns
    that the stage adds. A lone one is for the class at position ``positive`` among the
    sorted labels. ``names`` lists the columns of the fit, if they had names.
    """

    name: str
    source: "LoggedScore | Amount | LiveScore | Plan"
    fields: tuple[Field, ...]
    field_columns: tuple[ColumnKey, ...]
    map: FittedMap
    outputs: tuple[str, ...]
    positive: int = 1
    names: tuple[ColumnKey, ...] = ()

    def encode(self, X: MatrixLike) -> list[np.ndarray]:
        """Return the rows' codes in each field."""
        return encode_fields(self.fields, X, self._keys[is_frame(X)])

    @cached_property
    def _keys(self) -> tuple[dict[ColumnKey, ColumnKey], dict[ColumnKey, ColumnKey]]:
        """Where each field's column is in an array, and where in a frame."""
        pairs = zip(self.fields, self.field_columns, strict=True)
        in_frame = {field.name: column for field, column in pairs}
        # An array that follows a fit on a frame has the same columns, by position.
        at: dict[ColumnKey, ColumnKey] = {name: i for i, name in enumerate(self.names)}
        return {name: at.get(key, key) for name, key in in_frame.items()}, in_frame

    def apply(self, score: np.ndarray, X: MatrixLike) -> np.ndarray:
        """Return the outputs of a batch, given the score from its source."""
        keys, unread = self._keys[is_frame(X)], self._unread
        return self.map.apply(score, encode_fields(self.fields, X, keys, unread))

    @cached_property
    def _unread(self) -> set[Field]:
        """The named fields that the fit found no use for."""
        read = getattr(self.map, "fields_read", range(len(self.fields)))
        return {field for i, field in enumerate(self.fields) if i not in read}

    @cached_property
    def apply_one(self) -> RowFunction:
        """The function from one row to its output, with the checks done once."""
        source, positive = self.source, self.positive
        if not isinstance(source, LoggedScore | Plan):
            raise TypeError(
                "calibrate_one needs a calibrator over ScoreColumn, which this "
                f"{self.name} is not. Take the map alone with detach(), and pass the "
                "classifier's score."
            )
        encoders = [
            (field.encode_one, column)
            for field, column in zip(self.fields, self.field_columns, strict=True)
        ]

        def apply_classes(row: Mapping[ColumnKey, object]) -> np.ndarray:
            codes = [np.array([encode(entry(row, key))]) for encode, key in encoders]
            return self.map.apply(source.logits_one(row)[None], codes).ravel()

        if len(self.outputs) > 1:
            return apply_classes
        if (apply_one := getattr(self.map, "apply_one", None)) is None:
            raise TypeError(
                f"The {type(self.map).__name__} of this {self.name} cannot be applied "
                "to one row. Use predict_proba."
            )
        # A score of two columns gives the logit of class 1, the second.
        paired = isinstance(source, LoggedScore) and len(source.columns) == 2
        sign = 1 if positive == (1 if paired else source.scored) else -1

        def apply(row: Mapping[ColumnKey, object]) -> float:
            codes = [encode(entry(row, key)) for encode, key in encoders]
            z = (
                np.diff(source.logits_one(row)).item()
                if paired
                else source.logit_one(row)
            )
            return float(apply_one(sign * z, codes))

        return apply

    def renumbered(self, columns: Sequence[ColumnKey]) -> Self:
        """Return a stage that reads ``columns[i]`` where this one reads position i."""
        moved: dict[ColumnKey, ColumnKey] = dict(enumerate(columns))

        def move(keys: Sequence[ColumnKey]) -> tuple[ColumnKey, ...]:
            return tuple(moved.get(key, key) for key in keys)

        source = self.source
        if isinstance(source, Plan):
            source = source.renumbered(columns)
        else:
            source = replace(source, columns=move(source.columns))
        return replace(self, source=source, field_columns=move(self.field_columns))


@dataclass(frozen=True, eq=False)
class Plan:
    """Stages that run in order. Each sees the outputs of earlier ones as columns."""

    stages: tuple[Stage, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns that the last stage adds."""
        return self.stages[-1].outputs

    @property
    def scored(self) -> int:
        """The position, among the sorted labels, of the class of a lone output."""
        return self.stages[-1].positive

    @property
    def columns(self) -> tuple[ColumnKey, ...]:
        """The columns that the table must hold, beside those of a live model."""
        needed: list[ColumnKey] = []
        added: set[str] = set()
        for stage in self.stages:
            read = *stage.source.columns, *stage.field_columns
            needed += [key for key in read if key not in added]
            added.update(stage.outputs)
        return tuple(dict.fromkeys(needed))

    def walk(self) -> Iterator[Stage]:
        """Yield every stage, those of inner plans too, in the order that they run."""
        for stage in self.stages:
            if isinstance(stage.source, Plan):
                yield from stage.source.walk()
            yield stage

    @cached_property
    def apply_one(self) -> RowFunction:
        """The function from one row to the last stage's output."""
        *earlier, last = self.stages

        def apply(row: Mapping[ColumnKey, object]) -> float | np.ndarray:
            for stage in earlier:
                outputs = np.ravel(stage.apply_one(row)).tolist()
                row = {**row, **dict(zip(stage.outputs, outputs, strict=True))}
            return last.apply_one(row)

        return apply if earlier else last.apply_one

    def logit_one(self, row: Mapping[ColumnKey, object]) -> float:
        """Return one row's output as a logit, for the stage that has this source."""
        return to_logit_one(float(self.apply_one(row)))

    def logits_one(self, row: Mapping[ColumnKey, object]) -> np.ndarray:
        """Do the same for three or more classes."""
        return to_log(np.asarray(self.apply_one(row)))

    def renumbered(self, columns: Sequence[ColumnKey]) -> Self:
        """Return a plan that reads ``columns[i]`` where this one reads position i."""
        return replace(self, stages=tuple(s.renumbered(columns) for s in self.stages))
