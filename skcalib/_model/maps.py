"""The fitted form of a calibrator: plain arrays that every way of serving reads."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.special import expit, log_expit, softmax

from skcalib._data.bins import search_edges
from skcalib._data.fields import CachesLookups
from skcalib._math.blocks import block_slices
from skcalib._math.link import to_logit, to_probability, to_probability_one
from skcalib._model.branches import Branches, find_one, grow_branches
from skcalib._model.curves import Curves
from skcalib._model.second_stage import SecondStage
from skcalib._model.tables import LookupTable, locate_nested, path_of

#: How close to 0 and 1 a probability may come on the log and identity scales.
MARGIN = 2.0**-52
#: The logarithm of a predicted value stays within this of 0, so that it is finite.
LOG_VALUE_LIMIT = 300.0


@dataclass(frozen=True, eq=False)
class Cap:
    """Keeps a map's output within ``limit`` of a ``curve`` of the raw score.

    The curve takes and gives logits, or the logarithms of values, whatever the map's
    scale. So ``exp(limit)`` is the largest factor on a row's odds, or on its value.
    """

    curve: Curves
    limit: float


@dataclass(frozen=True, eq=False)
class CalibrationMap(CachesLookups):
    """Turns a raw logit and the codes of some fields into a probability.

    1. The score moves to the ``scale``: it stays a logit, or becomes a probability
       ("identity") or the logarithm of one.
    2. The row finds its cell in each table, if it has one. A table comes after its
       parent. The field after the last is the number of ``score_edges`` at or below
       the raw logit.
    3. ``base`` is the score through the curve that the row's last cell with a curve
       names, or through curve 0.
    4. Each of the row's cells adds ``shift + slope * base`` to ``base``.
    5. A ``second_stage`` adds its trees' output, given ``base`` and that sum.
    6. The sum moves back from the scale to a probability strictly inside (0, 1).
    7. A ``cap`` clips that between the probabilities of its two bounds.

    On the scale "value" the score is the logarithm of a predicted value, such as
    revenue. Step 1 leaves it as it is, and step 6 takes the exponential.
    """

    curves: Curves
    tables: Sequence[LookupTable] = ()
    score_edges: np.ndarray = field(default_factory=lambda: np.empty(0))
    scale: Literal["logit", "log", "identity", "value"] = "logit"
    second_stage: SecondStage | None = None
    cap: Cap | None = None

    def locate(
        self, score: np.ndarray, codes: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Return the rows' cells in each table: its length where they have none."""
        if any(table.cells.field == len(codes) for table in self.tables):
            codes = [*codes, search_edges(self.score_edges, score, "right")]
        return locate_nested([table.cells for table in self.tables], codes)

    def evaluate(
        self, score: np.ndarray, found: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``base`` and the sum after the tables, on the map's scale."""
        curve = None
        for table, cell in zip(self.tables, found, strict=True):
            if table.curve is not None and table.curve.any():
                inherited = 0 if curve is None else curve
                own = table.curve.take(cell, mode="clip")
                curve = np.where(cell < len(table.curve), own, inherited)
        base = self.curves.apply(self._to_scale(score), curve)
        total = base.copy()
        for table, cell in zip(self.tables, found, strict=True):
            total += table.change(cell, base)
        return base, total

    def apply(self, score: np.ndarray, codes: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return the probability of each row."""
        proba = np.empty(len(score))
        for part in block_slices(score):
            own = [column[part] for column in codes]
            base, total = self.evaluate(score[part], self.locate(score[part], own))
            if self.second_stage is not None:
                total += self.second_stage.apply(base, total, own)
            proba[part] = self.from_scale(total)
        if self.cap is not None:
            centre, limit = self.cap.curve.apply(score), self.cap.limit
            proba = proba.clip(*map(self.from_link, (centre - limit, centre + limit)))
        return proba

    def apply_one(self, score: float, codes: Sequence[int] = ()) -> float:
        """Do as :meth:`apply` does, for one row."""
        codes = [*codes, bisect_right(self.score_edges, score)]
        found, curve = find_one(self._branches, codes), 0
        for _, _, _, own, _ in found:
            curve = curve if own is None else own
        at = score if self.scale == "logit" else self._to_scale(np.array(score)).item()
        total = base = self.curves.apply_one(at, curve)
        for _, shift, slope, _, _ in found:
            total += shift + slope * base
        if self.second_stage is not None:
            total += self.second_stage.apply_one(base, total, codes)
        if self.scale in ("logit", "value"):
            proba = self._from_link_one(total)
        else:
            proba = self.from_scale(np.array(total)).item()
        if self.cap is None:
            return proba
        centre, limit = self.cap.curve.apply_one(score), self.cap.limit
        low, high = map(self._from_link_one, (centre - limit, centre + limit))
        return min(max(proba, low), high)

    def _from_link_one(self, z: float) -> float:
        if self.scale == "value":
            return math.exp(min(max(z, -LOG_VALUE_LIMIT), LOG_VALUE_LIMIT))
        return to_probability_one(z)

    @cached_property
    def _branches(self) -> Branches:
        return grow_branches(self.tables)

    def path(self, table: int) -> list[tuple[int, np.ndarray]]:
        """Spell out a table's cells as (field, codes) pairs, from the root down."""
        return path_of([each.cells for each in self.tables], table)

    @property
    def fields_read(self) -> set[int]:
        """The fields that the tables and the second stage look up."""
        groupings = self.second_stage.groupings if self.second_stage else ()
        return {cells.field for cells in (*(t.cells for t in self.tables), *groupings)}

    def without_unused_fields(
        self, n_fields: int, keep: Sequence[int] = ()
    ) -> tuple[Self, list[int]]:
        """Return a map of only the fields in use or in ``keep``, and their numbers."""
        kept = sorted({*keep, *self.fields_read} - {n_fields})
        number = {field: i for i, field in enumerate([*kept, n_fields])}
        tables = [
            replace(table, cells=replace(table.cells, field=number[table.cells.field]))
            for table in self.tables
        ]
        stage = self.second_stage and self.second_stage.with_field_numbers(number)
        return replace(self, tables=tables, second_stage=stage), kept

    def _to_scale(self, score: np.ndarray) -> np.ndarray:
        if self.scale in ("logit", "value"):
            return score
        return np.asarray(log_expit(score) if self.scale == "log" else expit(score))

    def from_scale(self, total: np.ndarray) -> np.ndarray:
        """Turn a corrected sum into a probability, or a value."""
        if self.scale in ("logit", "value"):
            return self.from_link(total)
        proba = np.exp(np.minimum(total, 0)) if self.scale == "log" else total
        return np.clip(proba, MARGIN, 1 - MARGIN)

    def from_link(self, z: np.ndarray) -> np.ndarray:
        """Turn a logit into a probability, or a logarithm into a value."""
        if self.scale == "value":
            return np.exp(np.clip(z, -LOG_VALUE_LIMIT, LOG_VALUE_LIMIT))
        return to_probability(z)

    def to_link(self, output: np.ndarray) -> np.ndarray:
        """Return the logit of a probability, or the logarithm of a value."""
        return np.log(output) if self.scale == "value" else to_logit(output)


@dataclass(frozen=True, eq=False)
class SoftmaxMap:
    """Turns a row of logits into ``softmax(slope * logits + shift)``.

    A positive ``smoothing`` is first added to the probabilities that the logits give.
    """

    slope: float
    shift: np.ndarray
    smoothing: float = 0.0

    def apply(self, score: np.ndarray, codes: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return each row's probabilities, strictly inside (0, 1)."""
        logits = smooth_logits(score, self.smoothing)
        proba = softmax(self.slope * logits + self.shift, axis=1)
        return np.clip(proba, np.finfo(np.float64).tiny, 1 - MARGIN)


@dataclass(frozen=True, eq=False)
class ClassMaps:
    """Turns a row of logits and the codes of some fields into class probabilities.

    1. ``softmax`` gives each class a probability.
    2. The logit of class ``k``'s probability goes through ``maps[k]``, with the codes.
    3. The results are divided by their sum, and kept strictly inside (0, 1).

    All the maps number the fields alike. Each has its own ``score_edges``.
    """

    softmax: SoftmaxMap
    maps: Sequence[CalibrationMap]

    def apply(self, score: np.ndarray, codes: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return each row's probabilities, which sum to 1."""
        logits = to_logit(self.softmax.apply(score)).T
        pairs = zip(self.maps, logits, strict=True)
        proba = np.column_stack([each.apply(logit, codes) for each, logit in pairs])
        proba /= proba.sum(axis=1, keepdims=True)
        return np.minimum(proba, 1 - MARGIN)

    @property
    def tables(self) -> list[LookupTable]:
        """The tables of all the maps, class after class."""
        return [table for each in self.maps for table in each.tables]

    @property
    def fields_read(self) -> set[int]:
        """The fields that any of the maps looks up."""
        return {field for each in self.maps for field in each.fields_read}

    def without_unused_fields(
        self, n_fields: int, keep: Sequence[int] = ()
    ) -> tuple[Self, list[int]]:
        """Return maps of only the fields in use or in ``keep``, and their numbers."""
        kept = sorted({*keep, *self.fields_read} - {n_fields})
        maps = [each.without_unused_fields(n_fields, kept)[0] for each in self.maps]
        return replace(self, maps=maps), kept


def smooth_logits(logits: np.ndarray, smoothing: float) -> np.ndarray:
    """Return ``log(softmax(logits) + smoothing)``, or with 0 the logits themselves."""
    return np.log(softmax(logits, axis=1) + smoothing) if smoothing else logits
