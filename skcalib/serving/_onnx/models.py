"""Walk a plan as ``predict_proba`` does, adding nodes on the way."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import onnx

from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey
from skcalib._model.maps import CalibrationMap, ClassMaps, SoftmaxMap
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import Amount, LoggedScore
from skcalib._model.steps import StepCurves
from skcalib.serving._edges import probability_edges
from skcalib.serving._onnx import links, maps
from skcalib.serving._onnx.graph import Graph, Tensor, add_up, stack, where
from skcalib.serving._onnx.inputs import INPUT_TYPES, FieldColumn, default_type
from skcalib.serving._onnx.search import count_edges

LARGEST = float(np.finfo(np.float64).max)
#: The scores of each kind that a calibrator accepts.
VALID_SCORES = {
    "probability": (0.0, 1.0),
    "logit": (-np.inf, np.inf),
    "value": (-LARGEST, LARGEST),
}


def translate(
    plan: Plan, input_types: Mapping[str, str], output_name: str
) -> onnx.ModelProto:
    """Return the model of a plan, with an input for each column that it reads."""
    graph, readers = Graph(), readers_of_columns(plan)
    types = {
        name: "float64" if None in own else default_type(list(filter(None, own)))
        for name, own in readers.items()
    } | dict(input_types)
    if output_name in types:
        raise ValueError(
            f"The model reads a column {output_name!r}, and an ONNX input cannot have "
            "the name of the output. Pass another output_name."
        )
    while any(name.startswith(graph.prefix) for name in [*types, output_name]):
        graph.prefix = f"_{graph.prefix}"
    inputs = {name: Tensor(graph, name, INPUT_TYPES[t]) for name, t in types.items()}
    writer = PlanWriter(plan, inputs)
    columns = writer.outputs()
    result = stack(columns) if len(columns) > 1 else columns[0]
    output = graph.add("Identity", [result], np.float64, name=output_name)
    metadata = {
        f"missing:{name}": str(column.missing[0])
        for name, column in writer.columns.items()
        if column.missing
    }
    return graph.model(list(inputs.values()), output, len(columns), metadata)


def readers_of_columns(plan: Plan) -> dict[str, list[Field | None]]:
    """Return the fields that read each input, with None where it is read as a score."""
    readers: dict[str, list[Field | None]] = {}
    for name, field in _reads(plan, ()):
        readers.setdefault(name, []).append(field)
    return readers


def _reads(plan: Plan, added: Sequence[str]) -> Iterator[tuple[str, Field | None]]:
    for position, stage in enumerate(plan.stages):
        read: list[tuple[ColumnKey, Field | None]] = []
        if isinstance(stage.source, Plan):
            yield from _reads(stage.source, added)
        else:
            read += [(key, None) for key in stage.source.columns]
        for key, field in [*read, *zip(stage.field_columns, stage.fields, strict=True)]:
            if position and not isinstance(key, str) and not stage.names:
                raise ValueError(
                    f"This {stage.name} knows column {key!r} only by its position "
                    "after an earlier step. Fit the Pipeline on a dataframe."
                )
            if (name := column_name(stage, key)) not in added:
                yield name, field
        added = [*added, *stage.outputs]


def column_name(stage: Stage, key: ColumnKey) -> str:
    """Return a column's name. Those of an array are x0, x1, ..., as in scikit-learn."""
    if not isinstance(key, str) and stage.names:
        key = stage.names[key]
    return key if isinstance(key, str) else f"x{key}"


class PlanWriter:
    """Adds a plan's nodes to the graph of its inputs.

    A graph cannot raise an error. A row that Python would refuse goes through with a
    harmless score, and gets NaN at the end.
    """

    def __init__(self, plan: Plan, inputs: Mapping[str, Tensor]) -> None:
        self.plan, self.inputs = plan, inputs
        self.columns = {
            name: FieldColumn(name, inputs[name], fields)
            for name, own in readers_of_columns(plan).items()
            if (fields := list(filter(None, own)))
        }
        self._accepted: list[Tensor] = []

    def outputs(self) -> list[Tensor]:
        """Return a vector for each of the plan's outputs."""
        outputs = self._run(self.plan, {})
        by_fields = [mask for each in self.columns.values() for mask in each.accepted]
        accepted = reduce(Tensor.__and__, self._accepted + by_fields)
        return [where(accepted, output, np.nan) for output in outputs]

    def _run(self, plan: Plan, added: Mapping[str, Tensor]) -> list[Tensor]:
        """Return the last stage's outputs. ``added`` holds those of earlier stages."""
        for stage in plan.stages:
            outputs = self._apply(stage, added)
            added = {**added, **dict(zip(stage.outputs, outputs, strict=True))}
        return outputs

    def _apply(self, stage: Stage, added: Mapping[str, Tensor]) -> list[Tensor]:
        codes = []
        for field, key in zip(stage.fields, stage.field_columns, strict=True):
            if (name := column_name(stage, key)) in added:
                codes.append(FieldColumn(name, added[name], [field]).encode(field))
            else:
                codes.append(self.columns[name].encode(field))
        match stage.map:
            case CalibrationMap() as fitted:
                return [self._calibrate(stage, fitted, added, codes)]
            case SoftmaxMap() as fitted:
                return maps.apply_softmax(fitted, self._logits(stage, added))
            case ClassMaps() as fitted:
                return maps.apply_class_maps(fitted, self._logits(stage, added), codes)
            case StepCurves() as fitted:
                (amount,) = self._read(stage, added, 0.0, LARGEST)
                return [maps.apply_steps(fitted, amount, codes)]
        raise TypeError(
            f"The {type(stage.map).__name__} of this {stage.name} has no form in ONNX. "
            "Predict with it in Python."
        )

    def _calibrate(
        self,
        stage: Stage,
        fitted: CalibrationMap,
        added: Mapping[str, Tensor],
        codes: Sequence[Tensor],
    ) -> Tensor:
        source, positive = stage.source, stage.positive
        assert isinstance(source, LoggedScore | Plan)
        if isinstance(source, LoggedScore) and len(source.columns) == 2:
            logits = self._logits(stage, added)
            return maps.apply_map(
                fitted, logits[positive] - logits[1 - positive], codes
            )
        (score,), kind = self._scores(stage, added)
        if kind == "value":
            return maps.apply_map(fitted, links.to_log(score.apply("Max", 0)), codes)
        sign = 1 if source.scored == positive else -1
        if kind == "logit":
            return maps.apply_map(fitted, score * sign, codes)
        score_bin = count_edges(
            score * sign, probability_edges(fitted.score_edges, sign)
        )
        return maps.apply_map(fitted, links.to_logit(score) * sign, codes, score_bin)

    def _logits(self, stage: Stage, added: Mapping[str, Tensor]) -> list[Tensor]:
        """Return a finite logit for each class."""
        scores, kind = self._scores(stage, added)
        if kind == "logit":
            return scores
        self._accepted.append(add_up(scores) > 0)
        return list(map(links.to_log, scores))

    def _scores(
        self, stage: Stage, added: Mapping[str, Tensor]
    ) -> tuple[list[Tensor], str]:
        """Return the finite scores from a stage's source, and their kind."""
        if isinstance(stage.source, Plan):
            return self._run(stage.source, added), "probability"
        assert isinstance(stage.source, LoggedScore), "plan_of refuses a live score"
        kind = stage.source.kind
        scores = self._read(stage, added, *VALID_SCORES[kind])
        return links.finite_logits(scores) if kind == "logit" else scores, kind

    def _read(
        self, stage: Stage, added: Mapping[str, Tensor], low: float, high: float
    ) -> list[Tensor]:
        """Return the source's columns, and accept only the rows within a range."""
        # Bids tie with prices, and in single precision they would no longer do so.
        allowed = ["float64", "int64", "int32"]
        allowed += [] if isinstance(stage.source, Amount) else ["float32"]
        numbers = []
        for key in stage.source.columns:
            name = column_name(stage, key)
            column = added.get(name) or self.inputs[name]
            if column.dtype not in [INPUT_TYPES[each] for each in allowed]:
                raise TypeError(
                    f"The input {name!r} is what this {stage.name} starts from, so its "
                    f"type must be one of {allowed}."
                )
            number = column.cast(np.float64)
            self._accepted.append(number.between(low, high))
            numbers.append(where(self._accepted[-1], number, 0.5))
        return numbers
