"""Walk a plan as ``predict_proba`` does, writing SQL on the way."""

from collections.abc import Mapping
from functools import cached_property

from skcalib._data.frames import ColumnKey
from skcalib._model.maps import CalibrationMap, ClassMaps, SoftmaxMap
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import LoggedScore
from skcalib._model.steps import StepCurves
from skcalib.serving._edges import probability_edges
from skcalib.serving._sql import fields, inputs, maps
from skcalib.serving._sql.dialects import Dialect
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.syntax import Sql


def translate(plan: Plan, dialect: Dialect) -> tuple[Query, dict[str, Sql]]:
    """Return a query's steps, and the columns that it adds to the table."""
    query = Query(dialect)
    return query, _run(query, plan, {}, exact=False)


def _run(
    query: Query, plan: Plan, added: Mapping[str, Sql], *, exact: bool
) -> dict[str, Sql]:
    """Return the last stage's output. ``added`` holds those of earlier stages.

    A stage that another reads is ``exact``, since a steep curve magnifies rounding.
    """
    output: dict[str, Sql] = {}
    for stage in plan.stages:
        added = {**added, **output}
        writer = _StageWriter(query, stage, added)
        output = writer.output(exact=exact or stage is not plan.stages[-1])
    return output


class _StageWriter:
    """Writes one stage of a plan."""

    def __init__(self, query: Query, stage: Stage, added: Mapping[str, Sql]) -> None:
        self.query, self.stage, self.added = query, stage, added

    def output(self, *, exact: bool) -> dict[str, Sql]:
        query = self.query
        match self.stage.map:
            case CalibrationMap() as fitted:
                z, score_bin = self._score_and_bin(fitted)
                codes = [*self._codes(), score_bin]
                values = [maps.apply_map(query, fitted, z, codes, exact=exact)]
            case SoftmaxMap() as fitted:
                values = maps.apply_softmax(query, fitted, self._logs())
            case ClassMaps() as fitted:
                logs, codes = self._logs(), self._codes()
                values = maps.apply_classes(query, fitted, logs, codes, exact=exact)
            case StepCurves() as fitted:
                (key,) = self.stage.source.columns
                amount = inputs.read_money(self._input(key))
                values = [maps.apply_steps(query, fitted, amount, self._codes())]
            case other:
                raise TypeError(
                    f"The {type(other).__name__} of this {self.stage.name} has no form "
                    "in SQL. Predict with it in Python."
                )
        return dict(zip(self.stage.outputs, values, strict=True))

    def _score_and_bin(self, fitted: CalibrationMap) -> tuple[Sql, Sql]:
        """Return the positive class's logit, or the logarithm of a value."""
        query, positive, edges = self.query, self.stage.positive, fitted.score_edges
        scores, kind, scored = self._scores
        sign = 1 if scored == positive else -1
        if len(scores) == 2:
            logs = self._logs()
            z = binned = logs[positive] - logs[1 - positive]
        elif kind == "value":
            z = binned = maps.to_log(query, scores[0])
        elif kind == "logit":
            z = binned = _signed(scores[0], sign)
        else:
            z = _signed(maps.to_logit(query, scores[0]), sign)
            binned, edges = _signed(scores[0], sign), probability_edges(edges, sign)
        return query.let(z), query.count_edges(binned, edges.tolist())

    def _logs(self) -> list[Sql]:
        """Return a logit for each class."""
        scores, kind, _ = self._scores
        return [p if kind == "logit" else maps.to_log(self.query, p) for p in scores]

    @cached_property
    def _scores(self) -> tuple[list[Sql], str, int]:
        """Return the inner scores, their kind, and a lone one's class."""
        source = self.stage.source
        if isinstance(source, Plan):
            outputs = _run(self.query, source, self.added, exact=True)
            return list(outputs.values()), "probability", source.scored
        assert isinstance(source, LoggedScore), "plan_of refuses a live score"
        columns = list(map(self._input, source.columns))
        if source.kind == "logit":
            return inputs.read_logits(self.query, columns), "logit", source.scored
        if source.kind == "value":
            return list(map(inputs.read_value, columns)), "value", source.scored
        scores = inputs.read_probabilities(self.query, columns)
        return scores, "probability", source.scored

    def _codes(self) -> list[Sql]:
        pairs = zip(self.stage.fields, self.stage.field_columns, strict=True)
        return [fields.encode(field, self._input(key)) for field, key in pairs]

    def _input(self, key: ColumnKey) -> inputs.Input:
        if not isinstance(key, str):
            if not self.stage.names:
                raise ValueError(
                    f"This {self.stage.name} knows column {key!r} only by position. "
                    "Fit it on a dataframe that has the table's names."
                )
            key = str(self.stage.names[key])
        column = self.added[key] if key in self.added else self.query.column(key)
        return inputs.Input(self.query, column, key)


def _signed(value: Sql, sign: int) -> Sql:
    return value if sign > 0 else -value
