"""Audit a table that DuckDB or Spark holds. Needs pyarrow.

The rows go through the start of a fit, which finds their fields and reads their
weights. Each block is then an ordinary :class:`Sample`, and its sums are added up.

A few figures describe the noise of the whole table, such as the clusters' variance and
the size of the largest values. They are estimated on a *pilot*: all the rows, or a
random sample of a large table.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypedDict

import numpy as np
import pyarrow as pa

from skcalib._base.external import (
    ColumnRoles,
    Examples,
    ExternalTable,
    check_column,
    check_roles,
    without_row_numbers,
)
from skcalib._data.columns import Column
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey, as_array, as_column_list
from skcalib._data.observations import hash_rows
from skcalib._data.vectors import encode_labels, positive_index
from skcalib._engine.rows import Rows, RowSource
from skcalib._engine.sample import concatenate
from skcalib._engine.survey import Survey, SurveyAlgebra, Tally
from skcalib._fit.start import Batch, Batches, start_fit
from skcalib._math.sums import Keyed, Sums
from skcalib.metrics._evidence import Noise
from skcalib.metrics._inputs import Sample, is_predict_proba
from skcalib.metrics._labels import WORDS
from skcalib.metrics._loss import change_interval, change_sums, row_loss
from skcalib.metrics._outcomes import check_sample, check_values, read_models
from skcalib.metrics._report.audit import (
    Audit,
    ModelAudit,
    audit_model,
    ranking_figures,
)
from skcalib.metrics._report.report import (
    CalibrationReport,
    check_settings,
    ids_and_deciles,
)
from skcalib.metrics._report.scan import Settings
from skcalib.metrics._report.shared_error import SharedError
from skcalib.metrics._report.sums import ScoredRows, SegmentSums, score_deciles
from skcalib.metrics._types import Label, Outcome

#: The rows of the pilot. More steady its figures, and take more of the driver's memory.
PILOT_ROWS = 2**20
#: The pilot has at least about this many clusters, thinned if they are too large.
PILOT_CLUSTERS = 2**10


class ReportOptions(TypedDict, total=False):
    """The keywords of :func:`report_external`, which each engine passes on."""

    pairs: bool
    n_segments: int
    alpha: float
    tolerance: float
    weight_column: str | None
    importance_column: str | None
    cluster_column: str | None
    negative_rate: float
    pos_label: Label | None
    kind: str


def report_external(
    table: ExternalTable,
    label_column: str,
    score_column: str | Sequence[str],
    groups: Sequence[str],
    *,
    pairs: bool = True,
    n_segments: int = 20,
    alpha: float = 0.05,
    tolerance: float = 0.0,
    weight_column: str | None = None,
    importance_column: str | None = None,
    cluster_column: str | None = None,
    negative_rate: float = 1.0,
    pos_label: Label | None = None,
    kind: str = "auto",
) -> CalibrationReport:
    """Do as ``calibration_report`` does, with the names of columns for their values."""
    settings = check_settings(alpha, tolerance, pairs, n_segments)
    if not (scores := _names(table, score_column, "score_column")):
        raise ValueError(f"score_column={score_column!r} is empty. Name the score.")
    fields = _names(table, groups, "groups")
    clusters = _names(table, cluster_column, "cluster_column")
    y_and_weights = label_column, weight_column, importance_column
    check_roles(table, [*scores, *fields], *y_and_weights)
    inputs = list(dict.fromkeys([*scores, *fields, *clusters]))
    roles = ColumnRoles(inputs, inputs, clusters, *y_and_weights)
    with without_row_numbers():
        blocks = table.read(roles.needed, clusters)
        examples = blocks.reduce(Examples(roles).merge, Examples(roles))
        y, weight = examples[label_column], roles.check_weights(examples)
        models = {name: examples[name] for name in scores}
        _refuse_many_classes(examples, label_column, scores, pos_label, kind)
        sample, _ = read_models(y, models, weight, pos_label, negative_rate, kind)
        outcome = sample.outcome
        if outcome == "click" and len(classes := encode_labels(y)[0]) == 2:
            pos_label = classes.tolist()[positive_index(classes, pos_label)]
        read = partial(_batch, roles, scores, outcome, pos_label)
        by_score = None if clusters else partial(table.read, roles.needed, scores[:1])
        views, source, _, _ = start_fit(
            Batches(blocks, read, by_score),
            fields,
            ids_and_deciles,
            named=True,
            negative_rate=negative_rate,
        )
        encoded = [field for column in views for field in column.fields]
        scanned = {f: encoded.index(f) for v in views for f in ids_and_deciles(v)}
        audit = _Auditor(source, outcome, scores, scanned, settings).audit()
    return CalibrationReport(audit, "pandas")


def _names(table: ExternalTable, names: object, parameter: str) -> list[str]:
    keys = as_column_list(names, parameter)
    for key in keys:
        check_column(table, key, parameter)
    return list(map(str, keys))


def _refuse_many_classes(
    examples: pa.Table,
    label: str,
    scores: Sequence[str],
    pos_label: Label | None,
    kind: str,
) -> None:
    """Keep the probabilities of many classes from being read as models of values."""
    y = as_array(examples[label])
    if kind == "value" or len(set(y.tolist())) <= 2:
        return
    proba = np.column_stack([as_array(examples[name]) for name in scores])
    if pos_label is not None or isinstance(y[0], str) or is_predict_proba(proba):
        raise ValueError(
            f"label_column={label!r} holds more than two classes, but this report "
            "takes only clicks or values. Audit one class at a time, with a label that "
            "marks it and the column of its probability. Or pass a sample of the rows "
            "to skcalib.calibration_report, which takes many classes."
        )


def _batch(
    roles: ColumnRoles,
    scores: Sequence[str],
    outcome: Outcome,
    pos_label: Label | None,
    block: pa.Table,
) -> Batch:
    """Check a block. Its state holds each model's predictions, by name."""
    if outcome == "value":
        sample = check_values(block[roles.label], None, 1.0)
    else:
        sample = check_sample(block[roles.label], None, pos_label)
    models = {name: sample.predictions(block[name], name) for name in scores}
    return roles.batch(block, models[scores[0]], sample.y.astype(np.float64), models)


def _sample(outcome: Outcome, rows: Rows) -> Sample:
    weight = rows.weights()
    return Sample(
        rows.y,
        weight,
        weight,
        importance=rows.importance,
        cluster=rows.cluster,
        outcome=outcome,
    )


@dataclass(frozen=True)
class _Auditor:
    """``fields`` says where in the rows' codes each field of the scan is."""

    source: RowSource
    outcome: Outcome
    scores: Sequence[str]
    fields: dict[Field, int]
    settings: Settings

    def audit(self) -> Audit:
        totals, summed = self.source.sum(partial(_totals, self.outcome, self.scores))
        n_rows, n_clusters, weight, observed, n_reweighted = (
            totals[name].item()
            for name in ("n_rows", "n_clusters", "weight", "observed", "n_reweighted")
        )
        pilot = _Pilot.sized(n_rows, n_clusters)
        rows = self.source.reduce(pilot.draw, pilot)
        tallies = self.source.reduce(_tally_scores, SurveyAlgebra(bounded=False))
        losses = dict(zip(self.scores, (summed["loss"] / weight).tolist(), strict=True))
        return Audit(
            models=[self._model(tallies[name], rows, losses) for name in self.scores],
            settings=self.settings,
            outcome=self.outcome,
            rows=weight,
            observed=observed,
            reweighted=n_reweighted > 0,
        )

    def _model(self, tally: Tally, pilot: Rows, losses: dict[str, float]) -> ModelAudit:
        """Audit one score, given a tally of its values."""
        name, alpha = str(tally.name), self.settings.alpha
        order = np.argsort(tally.values)
        grid, weight = tally.values[order], tally.weight[order]
        loss = WORDS[self.outcome].loss
        figures = {loss: losses[name]}
        if self.outcome == "click":
            (cells,) = self.source.sum(partial(_by_score_and_label, name, grid))
            step, clicked = np.divmod(cells.keys, 2)
            sample = check_sample(clicked, cells["weight"], None)
            figures |= ranking_figures(sample, grid[step], losses[name])
        if len(self.scores) > 1:
            first = self.scores[0]
            mean = losses[name] - losses[first]
            (spread,) = self.source.sum(
                partial(_change, self.outcome, first, name, mean)
            )
            totals = {statistic: spread[statistic].item() for statistic in spread.names}
            change = change_interval(totals, mean, self.outcome, alpha)
            figures |= change.named(f"{loss}_change")
        deciles = score_deciles(name, grid, weight)
        read = _Reader(self.outcome, deciles, self.fields)
        sums = _BlockSums(self.source, read, pilot)
        return audit_model(name, [sums], figures, self.settings)


def _totals(outcome: Outcome, scores: Sequence[str], rows: Rows) -> list[Keyed]:
    sample = _sample(outcome, rows)
    weight, cluster, importance = sample.weight, rows.cluster, rows.importance
    losses = [weight @ row_loss(sample, rows.state[name]) for name in scores]
    totals = Keyed.totals(
        n_rows=len(weight),
        n_clusters=len(weight if cluster is None else np.unique(cluster)),
        weight=weight.sum(),
        observed=weight @ rows.y,
        n_reweighted=0 if importance is None else int((importance != 1).sum()),
    )
    return [totals, Keyed.totals(loss=np.array(losses))]


def _tally_scores(blocks: Iterator[Rows]) -> Survey:
    def tally(name: ColumnKey, p: np.ndarray, rows: Rows) -> Tally:
        column = Column(name, "float", *np.unique(p, return_inverse=True))
        return Tally.of(column, rows.weight)

    return SurveyAlgebra(bounded=False).merge(
        {name: tally(name, p, rows) for name, p in rows.state.items()}
        for rows in blocks
    )


def _by_score_and_label(name: str, grid: np.ndarray, rows: Rows) -> list[Keyed]:
    """Sum what the AUC needs. Scores tie where the tally has merged them."""
    step = np.searchsorted(grid[1:], rows.state[name], "right")
    return [Keyed(2 * step + (rows.y > 0), 2 * len(grid), {"weight": rows.weight})]


def _change(
    outcome: Outcome, first: str, name: str, mean: float, rows: Rows
) -> list[Keyed]:
    sample = _sample(outcome, rows)
    change = row_loss(sample, rows.state[name]) - row_loss(sample, rows.state[first])
    return [Keyed.totals(**change_sums(sample, change, mean))]


@dataclass(frozen=True)
class _Pilot:
    """Draws a share of the clusters, and then a share of their rows."""

    cluster_share: float
    row_share: float

    @classmethod
    def sized(cls, n_rows: float, n_clusters: float) -> Self:
        share = PILOT_ROWS / n_rows
        cluster_share = min(1, max(share, PILOT_CLUSTERS / n_clusters))
        return cls(cluster_share, share / cluster_share)

    def draw(self, blocks: Iterator[Rows]) -> Rows:
        return self.merge(map(self._thin, blocks))

    def merge(self, totals: Iterable[Rows]) -> Rows:
        return concatenate(list(totals))

    def split(self, total: Rows, n_shards: int) -> list[Rows]:
        return [total, *[total[:0]] * (n_shards - 1)]

    def _thin(self, rows: Rows) -> Rows:
        seed = hash_rows([rows.score, rows.y]).view(np.uint64).sum()
        rng, n_rows = np.random.default_rng(seed), len(rows.y)
        cluster = np.arange(n_rows) if rows.cluster is None else rows.cluster
        kept = (rng.random(cluster.max() + 1) < self.cluster_share)[cluster]
        return rows[kept & (rng.random(n_rows) < self.row_share)]


@dataclass(frozen=True)
class _Reader:
    """Presents a block as the rows of one score, less any shared error."""

    outcome: Outcome
    deciles: Field
    fields: dict[Field, int]
    error: SharedError | None = None

    def __call__(self, rows: Rows, noise: Noise | None = None) -> ScoredRows:
        sample, score = _sample(self.outcome, rows), rows.state[str(self.deciles.name)]
        fields = [(field, rows.codes[at]) for field, at in self.fields.items()]
        scored = ScoredRows.of(sample, score, self.deciles, fields, noise)
        return scored if self.error is None else scored.without(self.error)


class _BlockSums(SegmentSums):
    """The sums of a row source, each in one pass. ``rows`` holds only the pilot."""

    def __init__(self, source: RowSource, read: _Reader, pilot: Rows) -> None:
        super().__init__(read(pilot))
        self.source, self.read, self.pilot = source, read, pilot

    def sum(self, terms: Callable[[ScoredRows], Keyed]) -> Sums:
        read, noise = self.read, self.rows.evidence.noise
        return self.source.sum(lambda rows: [terms(read(rows, noise))])[0]

    def without(self, error: SharedError) -> SegmentSums:
        return _BlockSums(self.source, replace(self.read, error=error), self.pilot)
