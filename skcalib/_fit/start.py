"""The start of a fit, for every source of rows: from a log to a :class:`RowSource`.

1. Survey the columns' values, and take a census of the weights by score. One pass.
2. List the ids of any column that had too many for a bounded survey, if they recur.
3. If the score alone does not tell rows apart, take the census again with the fields.
4. Encode the rows, and read their weights as the census says.

A log in memory is a single block. Most logs need only steps 1 and 4.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from skcalib._data.columns import (
    TEMPORAL,
    Column,
    get_column,
    read_column,
)
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey, MatrixLike
from skcalib._data.observations import CellSample, Census, Reading, choose_cells
from skcalib._data.vectors import as_instants
from skcalib._data.views import (
    UNIQUE_SHARE,
    Seen,
    Views,
    column_names_of,
    encode_fields,
)
from skcalib._data.weights import Weights
from skcalib._engine.algebra import Several, TotalsAlgebra
from skcalib._engine.census import CensusAlgebra
from skcalib._engine.rows import Rows, RowSource
from skcalib._engine.source import Blocks
from skcalib._engine.survey import Survey, SurveyAlgebra, Tally
from skcalib._fit.evidence import cluster_is_a_field
from skcalib._fit.time.stretches import TIME, cut_into_stretches

Block = TypeVar("Block")

#: A column that the user did not name has no ids if it has more values than this.
#: More would let one request id that repeats for each slot fill the memory.
MAX_UNNAMED_IDS = 2**21


@dataclass(frozen=True)
class Batch:
    """One block of a log: rows of positive weight, with their scores and targets.

    ``score``, ``y`` and ``state`` are as in :class:`Rows`. The weights are checked, but
    not yet read.
    """

    X: MatrixLike
    score: np.ndarray
    y: np.ndarray
    weights: Weights
    state: dict[str, np.ndarray] = field(default_factory=dict)
    _columns: dict[ColumnKey, Column] = field(default_factory=dict)

    @property
    def outcome(self) -> np.ndarray:
        """Each row's class, or whether its target is above zero."""
        return self.y if self.score.ndim > 1 else self.y > 0

    def column(self, name: ColumnKey) -> Column:
        """Read a column by value. A batch in memory keeps it for the next pass."""
        if name in self._columns:
            return self._columns[name]
        column = read_column(self.X, name)
        # Measurements would take more room here than in X, and are quick to read again.
        if column.kind != "float" or 4 * len(column.values) < len(column.index):
            index = column.index.astype(np.min_scalar_type(len(column.values)))
            self._columns[name] = replace(column, index=index)
        return column

    def encode(self, fields: Sequence[Field]) -> list[np.ndarray]:
        """Return the rows' codes in each field, in the narrowest type."""
        codes: dict[Field, np.ndarray] = {}
        for name in column_names_of(fields):
            own, kept = [f for f in fields if f.name == name], self._columns.get(name)
            found = (
                [f.encode(kept) for f in own] if kept else encode_fields(own, self.X)
            )
            for each, code in zip(own, found, strict=True):
                codes[each] = code.astype(np.min_scalar_type(each.size))
        return [codes[each] for each in fields]


@dataclass(frozen=True)
class Batches(Generic[Block]):
    """Blocks of any kind, and how to ``read`` one. Each cluster lies in one block.

    ``by_score`` returns the same rows in blocks that keep equal scores together. It is
    None for a single block, and where clusters have decided the blocks.
    """

    blocks: Blocks[Block]
    read: Callable[[Block], Batch]
    by_score: Callable[[], Blocks[Block]] | None = None


class Start(NamedTuple):
    """Each column's views, and rows that have a code in every field of those."""

    views: list[Views]
    source: RowSource
    #: Whether the rows have clusters that no field accounts for.
    clustered: bool
    seen: dict[ColumnKey, Seen]


def start_fit(
    batches: Batches[Block],
    columns: Sequence[ColumnKey],
    select: Callable[[Views], list[Field]],
    *,
    named: bool,
    negative_rate: float,
    time_column: ColumnKey | None = None,
) -> Start:
    """Learn the columns' vocabularies and the meaning of the weights, and encode rows.

    ``select`` says which of a column's fields the model will use. Columns that the user
    has not ``named`` are left out where they cannot be read, or only name the rows.
    With a ``time_column``, each row is given its stretch of time.
    """
    surveyor = _Surveyor(batches.read, columns, named, negative_rate)
    algebra = Several([SurveyAlgebra(bounded=True), CensusAlgebra(), TotalsAlgebra()])
    survey, cells, totals = batches.blocks.reduce(
        partial(surveyor.first, algebra), algebra
    )
    census, stated = cells.to_census(), totals["n_stated"] > 0
    if stated:
        n_observations = totals["n_observations"]
    else:
        reading = Reading.of(census)
        per_weight = reading.n_observations(census) / census.weight.sum()
        n_observations = totals["weight"] * per_weight
    views = _find_views(batches, surveyor, survey, n_observations / totals["n_rows"])
    seen = {name: tally.to_seen(totals["n_rows"]) for name, tally in survey.items()}
    ranges = {name: (column.low, column.high) for name, column in seen.items()}
    views = [each.without_future(*ranges[each.fields[0].name]) for each in views]

    # Copies of a row agree in these fields, and other rows may not.
    keys = [field for column in views for field in select(column)[:2]]
    fields = [field for column in views for field in column.fields]
    encoder = _Encoder(batches.read, fields, negative_rate, time_column)
    blocks, plain = batches.blocks, not totals["n_important"]
    if not stated:
        census, used = choose_cells(census, keys, partial(_take_census, batches))
        reading = Reading.of(census) if used else reading
        encoder, plain = replace(encoder, keys=used, reading=reading), reading.is_plain
        if reading.needs_totals and census.n_rows.max() > 1 and batches.by_score:
            # Copies of a row have its score, and must meet to be counted as one.
            blocks = batches.by_score()
    plain = plain and negative_rate == 1
    encoder = replace(encoder, plain=plain, unweighted=not totals["n_weighted"])
    source = blocks.to_source(encoder.encode)
    if time_column is not None:
        cut_into_stretches(source)
    sizes = {fields.index(field): field.size for field in keys}
    clustered = totals["n_clustered"] > 0 and not cluster_is_a_field(source, sizes)
    return Start(views, source, clustered, seen)


@dataclass(frozen=True)
class _Surveyor(Generic[Block]):
    """Summarises blocks before anything is known of their values."""

    read: Callable[[Block], Batch]
    columns: Sequence[ColumnKey]
    named: bool
    negative_rate: float

    def first(
        self, algebra: Several, blocks: Iterator[Block]
    ) -> tuple[Survey, CellSample, dict[str, float]]:
        """Return a bounded survey, a census by score and the totals of the weights."""
        return algebra.merge(
            (self._survey(batch, Tally.bounded), _cells([], batch), _totals(batch))
            for batch in map(self.read, blocks)
        )

    def whole(self, blocks: Iterator[Block]) -> Survey:
        """Return a survey that lists every id."""
        surveys = (self._survey(self.read(block), lambda t: t) for block in blocks)
        return SurveyAlgebra(bounded=False).merge(surveys)

    def _survey(self, batch: Batch, finish: Callable[[Tally], Tally]) -> Survey:
        weight = batch.weights.undo_sampling(batch.y > 0, self.negative_rate).weight
        counts, survey = None if (weight == 1).all() else weight, {}
        for name in self.columns:
            try:
                survey[name] = finish(Tally.of(batch.column(name), counts))
            except TypeError:
                # Lists and other objects are for the estimator alone.
                if self.named:
                    raise
        return survey


def _totals(batch: Batch) -> dict[str, float]:
    """Count the rows, and those with each kind of weight that a fit must carry."""
    weights, n_rows = batch.weights, len(batch.y)
    stated = weights.importance
    return {
        "n_rows": n_rows,
        "weight": weights.weight.sum(),
        "n_observations": weights.count.sum(),
        "n_weighted": np.count_nonzero(weights.weight != 1),
        "n_stated": 0 if stated is None else n_rows,
        "n_important": 0 if stated is None else np.count_nonzero(stated != 1),
        "n_clustered": 0 if weights.cluster is None else n_rows,
    }


def _find_views(
    batches: Batches[Block], surveyor: _Surveyor[Block], survey: Survey, per_row: float
) -> list[Views]:
    """Return each column's views. ``per_row`` is the mean observations in a row."""

    def needs_ids(tally: Tally) -> bool:
        if surveyor.named and not tally.is_quantity:
            return True
        recur = tally.n_distinct <= UNIQUE_SHARE * tally.n_rows * per_row
        affordable = surveyor.named or tally.n_distinct <= MAX_UNNAMED_IDS
        # So many instants are a clock, and a later row has none of them.
        return recur and affordable and tally.kind not in TEMPORAL

    if ids := [k for k, t in survey.items() if t.hashes is not None and needs_ids(t)]:
        summarize = replace(surveyor, columns=ids).whole
        survey |= batches.blocks.reduce(summarize, SurveyAlgebra(bounded=False))
    usable = (t for t in survey.values() if t.hashes is None or t.is_quantity)
    return [tally.to_views(strict=surveyor.named) for tally in usable]


def _take_census(batches: Batches[Block], keys: Sequence[Field]) -> Census:
    summarize = partial(_sample_cells, batches.read, keys)
    return batches.blocks.reduce(summarize, CensusAlgebra()).to_census()


def _sample_cells(
    read: Callable[[Block], Batch], keys: Sequence[Field], blocks: Iterator[Block]
) -> CellSample:
    return CensusAlgebra().merge(_cells(keys, read(block)) for block in blocks)


def _cells(keys: Sequence[Field], batch: Batch) -> CellSample:
    codes, weight = batch.encode(keys), batch.weights.weight
    return CellSample.of(codes, batch.outcome, weight, batch.score)


@dataclass(frozen=True)
class _Encoder(Generic[Block]):
    """Turns blocks into rows.

    ``reading`` is None if the user stated the importance, and was taken in cells of the
    score and ``keys``. ``plain`` says that every importance is 1, and ``unweighted``
    that every weight is. They describe the log, since all blocks must be alike.
    """

    read: Callable[[Block], Batch]
    fields: Sequence[Field]
    negative_rate: float
    time_column: ColumnKey | None = None
    keys: Sequence[Field] = ()
    reading: Reading | None = None
    plain: bool = False
    unweighted: bool = False

    def encode(self, block: Block) -> Rows:
        batch = self.read(block)
        codes, weights = batch.encode(self.fields), batch.weights
        batch._columns.clear()
        if self.reading is not None and not self.plain:
            keys = [codes[self.fields.index(field)] for field in self.keys]
            rows = keys, batch.outcome, weights.weight, batch.score
            importance = self.reading.importance(*rows)
            weights = replace(weights, importance=importance)
        weights = weights.undo_sampling(batch.y > 0, self.negative_rate)
        return Rows(
            batch.score,
            batch.y,
            None if self.plain and self.unweighted else weights.weight,
            None if self.plain else weights.importance,
            codes,
            batch.state | self._times(batch.X),
            cluster=weights.cluster,
        )

    def _times(self, X: MatrixLike) -> dict[str, np.ndarray]:
        if (key := self.time_column) is None:
            return {}
        return {TIME: as_instants(get_column(X, key), key).astype(np.float64)}
