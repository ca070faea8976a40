"""Walk a plan as ``predict_proba`` does, writing SQL on the way."""

from collections.abc import Mapping, Sequence

import numpy as np

from skcalib._data.frames import ColumnKey
from skcalib._math import link
from skcalib._model.maps import CalibrationMap, SoftmaxMap
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import LARGEST_LOGIT, LoggedScore
from skcalib._model.steps import StepCurves
from skcalib.serving._edges import probability_edges
from skcalib.serving._sql import inputs, maps
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.syntax import Sql, call, case, clip, count_edges, literal


def translate(
    plan: Plan, dialect: str, source: Sequence[str], prefix: Sequence[str] | None
) -> tuple[Query, dict[str, Sql]]:
    """Return a query's steps, and the columns that it adds to the table."""
    query = Query(dialect, source, prefix)
    return query, _run(query, plan, {})


def _run(query: Query, plan: Plan, added: Mapping[str, Sql]) -> dict[str, Sql]:
    """Return the last stage's output. ``added`` holds those of earlier stages."""
    output: dict[str, Sql] = {}
    for stage in plan.stages:
        added = {**added, **output}
        output = _StageWriter(query, stage, added).output()
    return output


class _StageWriter:
    """Writes one stage of a plan."""

    def __init__(self, query: Query, stage: Stage, added: Mapping[str, Sql]) -> None:
        self.query, self.stage, self.added = query, stage, added

    def output(self) -> dict[str, Sql]:
        match self.stage.map:
            case CalibrationMap() as fitted:
                values = [self._calibrate(fitted)]
            case SoftmaxMap() as fitted:
                logits = self._to_logs(*self._scores()[:2])
                values = maps.apply_softmax(self.query, fitted, logits)
            case StepCurves() as fitted:
                values = [self._propensity(fitted)]
            case other:
                raise TypeError(
                    f"The {type(other).__name__} of this {self.stage.name} has no form "
                    "in SQL. Predict with it in Python."
                )
        return dict(zip(self.stage.outputs, self.query.let(*values), strict=True))

    def _propensity(self, curves: StepCurves) -> Sql:
        (key,) = self.stage.source.columns
        amount = inputs.read_money(self.query, self._column(key), str(key))
        amount, *codes = self.query.let(amount, *self._codes())
        return maps.apply_steps(self.query, curves, amount, codes)

    def _calibrate(self, fitted: CalibrationMap) -> Sql:
        scores, is_logit, scored = self._scores()
        positive = self.stage.positive
        sign, edges = 1 if scored == positive else -1, fitted.score_edges
        if len(scores) == 2:
            logits = self._to_logs(scores, is_logit)
            logit = binned = logits[positive] - logits[1 - positive]
        elif is_logit:
            logit = binned = sign * scores[0]
        else:
            logit = sign * maps.to_logit(self.query, scores[0])
            binned, edges = sign * scores[0], probability_edges(edges, sign)
        score_bin = count_edges(binned, edges.tolist())
        logit, *codes = self.query.let(logit, *self._codes(), score_bin)
        return maps.apply_map(self.query, fitted, logit, codes)

    def _to_logs(self, scores: list[Sql], is_logit: bool) -> list[Sql]:
        return scores if is_logit else maps.to_logs(self.query, scores)

    def _scores(self) -> tuple[list[Sql], bool, int]:
        """Return the inner scores, whether they are logits, and a lone one's class."""
        source = self.stage.source
        if isinstance(source, Plan):
            scores = list(_run(self.query, source, self.added).values())
            return scores, False, source.scored
        assert isinstance(source, LoggedScore), "plan_of refuses a live score"
        is_logit, keys = source.kind == "logit", source.columns
        read = (
            self._read_logits(keys) if is_logit else map(self._read_probability, keys)
        )
        scores = self.query.let(*read)
        return scores, is_logit, source.scored

    def _read_probability(self, key: ColumnKey) -> Sql:
        problem = (
            f"Column {key!r} holds a value outside [0, 1]. For logits, fit on "
            "ScoreColumn(kind='logit')."
        )
        return inputs.read_bounded(self.query, self._column(key), 1.0, problem)

    def _read_logits(self, keys: Sequence[ColumnKey]) -> list[Sql]:
        zs = self.query.let(*(inputs.read_number(self._column(key)) for key in keys))
        largest, certain = literal(np.finfo(np.float64).max), link.CERTAIN_LOGIT
        cuts = (clip(z, -LARGEST_LOGIT, LARGEST_LOGIT) for z in zs)
        finite = self.query.let(
            *(
                case((call("ABS", z) <= largest, c))
                for z, c in zip(zs, cuts, strict=True)
            )
        )
        high, low = self.query.let(
            call("GREATEST", 0.0, *finite) + literal(certain),
            call("LEAST", 0.0, *finite) - literal(certain),
        )
        return [
            case((z > largest, high), (z < 0 - largest, low), otherwise=cut)
            for z, cut in zip(zs, finite, strict=True)
        ]

    def _codes(self) -> list[Sql]:
        pairs = zip(self.stage.fields, self.stage.field_columns, strict=True)
        return [inputs.encode(self.query, f, self._column(key)) for f, key in pairs]

    def _column(self, key: ColumnKey) -> Sql:
        if not isinstance(key, str):
            if not self.stage.names:
                raise ValueError(
                    f"This {self.stage.name} knows column {key!r} only by position. "
                    "Fit it on a dataframe that has the table's names."
                )
            key = str(self.stage.names[key])
        return self.added[key] if key in self.added else self.query.column(key)
