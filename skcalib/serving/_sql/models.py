"""Walk a fitted model as ``predict_proba`` does, writing SQL on the way."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skcalib._base.inner import unfreeze
from skcalib._base.mapped import MappedCalibrator
from skcalib._base.score_column import LARGEST_LOGIT, ScoreColumn
from skcalib._math import link
from skcalib._model.maps import SoftmaxMap
from skcalib.debias import OutbidRate
from skcalib.serving._chain import check_servable, stages
from skcalib.serving._sql import inputs, maps
from skcalib.serving._sql.lookups import probability_edges
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.syntax import Sql, call, case, clip, count_edges, literal


def translate(
    model: Any, dialect: str, source: Sequence[str], prefix: Sequence[str] | None
) -> tuple[Query, dict[str, Sql]]:
    """Return a query's steps, and the columns that it adds to the table."""
    check_servable(model)
    query = Query(dialect, source, prefix)
    return query, _run(query, model, {})


def _run(query: Query, model: Any, added: Mapping[str, Sql]) -> dict[str, Sql]:
    """Return the last stage's output. ``added`` holds those of earlier stages."""
    output: dict[str, Sql] = {}
    for estimator in stages(model):
        added = {**added, **output}
        output = _Stage(query, estimator, added).output()
    return output


class _Stage:
    """One estimator of a chain."""

    def __init__(self, query: Query, model: Any, added: Mapping[str, Sql]) -> None:
        self.query, self.model, self.added = query, model, added

    def output(self) -> dict[str, Sql]:
        if not isinstance(self.model, MappedCalibrator):
            return {"proba": self.query.let(self._propensity())[0]}
        if isinstance(self.model.map_, SoftmaxMap):
            logits = self._to_logs(*self._scores()[:2])
            values = maps.apply_softmax(self.query, self.model.map_, logits)
        else:
            values = [self._calibrate()]
        return dict(
            zip(self.model._proba_names(), self.query.let(*values), strict=True)
        )

    def _propensity(self) -> Sql:
        model = self.model
        key = model.price_column if isinstance(model, OutbidRate) else model.bid_column
        amount = inputs.read_money(self.query, self._column(key), key)
        amount, *codes = self.query.let(amount, *self._codes())
        return maps.apply_steps(self.query, model.curves_, amount, codes)

    def _calibrate(self) -> Sql:
        scores, is_logit, scored = self._scores()
        positive = self.model._positive_index(strict=False)
        sign, edges = 1 if scored == positive else -1, self.model.map_.score_edges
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
        return maps.apply_map(self.query, self.model.map_, logit, codes)

    def _to_logs(self, scores: list[Sql], is_logit: bool) -> list[Sql]:
        return scores if is_logit else maps.to_logs(self.query, scores)

    def _scores(self) -> tuple[list[Sql], bool, int]:
        """Return the inner scores, whether they are logits, and a lone one's class."""
        inner = unfreeze(self.model.estimator_)
        if not isinstance(inner, ScoreColumn):
            scores = list(_run(self.query, inner, self.added).values())
            return scores, False, stages(inner)[-1]._positive_index(strict=False)
        is_logit = inner.kind == "logit"
        keys = self.model._score_columns_
        read = (
            self._read_logits(keys) if is_logit else map(self._read_probability, keys)
        )
        scores = self.query.let(*read)
        return scores, is_logit, inner._positive_index(strict=False)

    def _read_probability(self, key: Any) -> Sql:
        problem = (
            f"Column {key!r} holds a value outside [0, 1]. For logits, fit on "
            "ScoreColumn(kind='logit')."
        )
        return inputs.read_bounded(self.query, self._column(key), 1.0, problem)

    def _read_logits(self, keys: list[Any]) -> list[Sql]:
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
        fields = self.model.fields_
        return [inputs.encode(self.query, f, self._column(f.name)) for f in fields]

    def _column(self, key: Any) -> Sql:
        if not isinstance(key, str):
            if not hasattr(self.model, "feature_names_in_"):
                raise ValueError(
                    f"This {type(self.model).__name__} knows column {key!r} only by "
                    "position. Fit it on a dataframe that has the table's names."
                )
            key = self.model.feature_names_in_[key]
        return self.added[key] if key in self.added else self.query.column(key)
