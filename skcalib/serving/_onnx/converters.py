"""Teach skl2onnx to convert a calibrator, with the live model inside it.

skl2onnx converts the inner model on its own. That graph is copied into the outer one,
and its score goes into the calibrator's stage as though it were a logged column.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper
from skl2onnx import convert_sklearn, update_registered_converter
from skl2onnx.common import data_types
from skl2onnx.common._container import ModelComponentContainer
from skl2onnx.common._topology import Operator, Scope, Variable
from sklearn.base import BaseEstimator, is_classifier
from sklearn.compose import ColumnTransformer

from skcalib._base.external_score import ExternalScore
from skcalib._base.inner.nesting import thawed_step, unfreeze
from skcalib._base.inner.scores import reads_margins
from skcalib._base.planning import served_model
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import LoggedScore
from skcalib.serving._onnx.graph import ML, OPSETS, Graph, Tensor, stack
from skcalib.serving._onnx.models import PlanWriter, column_name, readers_of_columns

#: skl2onnx's class for the tensors of each type.
TENSOR_TYPES = {
    np.dtype(np.float32): data_types.FloatTensorType,
    np.dtype(np.float64): data_types.DoubleTensorType,
    np.dtype(np.int32): data_types.Int32TensorType,
    np.dtype(np.int64): data_types.Int64TensorType,
    np.dtype(bool): data_types.BooleanTensorType,
    np.dtype(object): data_types.StringTensorType,
}
#: What skl2onnx calls a classifier's second output, without and with ZipMap.
PROBABILITIES = {"probabilities", "output_probability"}
#: The options that skl2onnx gives every classifier.
CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "nocl": [False],
    "output_class_labels": [False, True],
}


def register(estimators: Iterable[type], *, classifiers: bool) -> None:
    """Register the converter for some classes of estimators."""
    for estimator in estimators:
        update_registered_converter(
            estimator,
            f"Skcalib{estimator.__name__}",
            _declare_outputs,
            _convert,
            options=CLASSIFIER_OPTIONS if classifiers else None,
        )


def _declare_outputs(operator: Operator) -> None:
    model, n_rows = operator.raw_operator, operator.inputs[0].get_first_dimension()
    if not is_classifier(model):
        operator.outputs[0].type = data_types.DoubleTensorType([n_rows, 1])
        return
    label, proba = operator.outputs
    label.type = TENSOR_TYPES[_labels(model).dtype]([n_rows])
    # ZipMap, which makes a dictionary of each row, takes only single precision.
    zipped = operator.scope_inst.get_options(model, {"zipmap": True})["zipmap"]
    dtype = np.dtype(np.float32 if zipped else np.float64)
    proba.type = TENSOR_TYPES[dtype]([n_rows, len(model.classes_)])


def _labels(model: BaseEstimator) -> np.ndarray:
    classes = np.array(model.classes_.tolist())
    return classes.astype(object if classes.dtype.kind == "U" else np.int64)


def _convert(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> None:
    model = operator.raw_operator
    calibrator = unfreeze(served_model(model))
    if not hasattr(calibrator, "map_"):
        raise TypeError(
            f"This {type(model).__name__} does not predict just what a calibrator "
            "inside it does, so it has no converter. Convert its estimator_ if that "
            "is the whole model."
        )
    if container.target_opset_any_domain(ML) < OPSETS[ML]:
        raise ValueError(
            f"A calibrator needs version {OPSETS[ML]} of the operator set {ML!r}. Pass "
            f"target_opset={OPSETS}, or a later one."
        )
    graph = Graph(scope.get_unique_operator_name("skcalib") + "/")
    columns = _split_inputs(graph, model, operator.inputs)
    (stage,) = calibrator._plan().stages
    if not isinstance(stage.source, LoggedScore):
        inner = _inner_columns(calibrator, stage, columns)
        scores, kind = _inner_scores(calibrator, inner, graph, container)
        keys = tuple(score.name for score in scores)
        columns |= dict(zip(keys, scores, strict=True))
        scored = stage.positive if kind == "probability" else 1
        stage = replace(stage, source=LoggedScore(keys, kind, scored))
    plan = Plan((stage,))
    needed = _select(columns, list(readers_of_columns(plan)))
    outputs = PlanWriter(plan, needed).outputs()
    if is_classifier(model):
        if len(outputs) == 1:
            outputs.insert(1 - stage.positive, 1 - outputs[0])
        proba = stack(outputs)
        best = graph.add("ArgMax", [proba], np.int64, axis=1, keepdims=0)
        results = [graph.constant(_labels(model)).apply("Gather", best), proba]
    else:
        results = [stack(outputs)]
    named = [
        graph.add("Identity", [result.cast(_dtype(v))], _dtype(v), name=v.onnx_name)
        for result, v in zip(results, operator.outputs, strict=True)
    ]
    _copy_into(container, *graph.needed_for(named))


def _dtype(variable: Variable) -> np.dtype:
    element = variable.type.to_onnx_type().tensor_type.elem_type
    return np.dtype(helper.tensor_dtype_to_np_dtype(element))


def _split_inputs(
    graph: Graph, model: BaseEstimator, inputs: Sequence[Variable]
) -> dict[str, Tensor]:
    """Return each column as a vector, from inputs of its name or from a matrix."""
    names = list(getattr(model, "feature_names_in_", ()))
    given = [variable.raw_name for variable in inputs]
    if len(given) > 1 and given[1] in PROBABILITIES - set(names):
        raise TypeError(
            f"This {type(model).__name__} follows a classifier in a Pipeline, where "
            "skl2onnx hands on no other column. Nest the two, or use skcalib.to_onnx."
        )
    vectors: list[Tensor] = []
    for variable in inputs:
        tensor = Tensor(graph, variable.onnx_name, _dtype(variable))
        width = variable.type.shape[1] if variable.type.shape[1:] else 1
        # A transformer before the calibrator may not know how many columns it gives.
        width = width or model.n_features_in_
        vectors += (
            map(tensor.column, range(width)) if width > 1 else [tensor.reshape(-1)]
        )
    if len(vectors) == len(given) and not set(given).isdisjoint(names):
        return dict(zip(given, vectors, strict=True))
    if len(vectors) != model.n_features_in_:
        raise ValueError(
            f"This {type(model).__name__} was fitted on {model.n_features_in_} "
            f"columns, but its inputs {given} have {len(vectors)}. Give one matrix of "
            "them all, or an input named after each."
        )
    return dict(
        zip(names or [f"x{i}" for i in range(len(vectors))], vectors, strict=True)
    )


def _select(columns: Mapping[str, Tensor], names: Sequence[str]) -> dict[str, Tensor]:
    if absent := [name for name in names if name not in columns]:
        raise ValueError(
            f"The model reads the column {absent[0]!r}, but there is no such input. "
            "Add it to initial_types."
        )
    return {name: columns[name] for name in names}


def _inner_columns(
    calibrator: BaseEstimator, stage: Stage, columns: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return the columns that the inner model saw at fit, in that order."""
    keys = calibrator._inner_columns_ or range(calibrator.n_features_in_)
    return _select(columns, [column_name(stage, key) for key in keys])


def _inner_scores(
    calibrator: BaseEstimator,
    columns: Mapping[str, Tensor],
    graph: Graph,
    container: ModelComponentContainer,
) -> tuple[list[Tensor], str]:
    """Add the inner model to the graph, and return its scores and their kind."""
    inner = unfreeze(calibrator.estimator_)
    if isinstance(inner, ExternalScore):
        raise TypeError(
            f"{type(inner).__name__} calls Python, so it has no form in ONNX. Take the "
            "map alone with detach(), and export that with skcalib.to_onnx."
        )
    if not is_classifier(calibrator):
        return [_inline(inner, columns, graph, container, {}).reshape(-1)], "value"
    final, margins = thawed_step(inner, -1), reads_margins(inner, any_scale=True)
    # A classifier without predict_proba converts to its margins, and has no ZipMap.
    options: dict[str, bool] = {}
    if hasattr(inner, "predict_proba"):
        options = {"zipmap": False} | ({"raw_scores": True} if margins else {})
    score = _inline(inner, columns, graph, container, {id(final): options})
    order = np.argsort(inner.classes_).tolist()
    if len(order) == 2:
        order = [-1 if margins else order[calibrator._scored_class()]]
    scores = [score.column(k) for k in order]
    if margins:
        return scores, "logit"
    # Rounding may take a probability just outside [0, 1].
    return [p.clip(0, 1) for p in scores], "probability"


def _inline(
    estimator: BaseEstimator,
    columns: Mapping[str, Tensor],
    graph: Graph,
    container: ModelComponentContainer,
    options: Mapping[int, Mapping[str, bool]],
) -> Tensor:
    """Convert an estimator, feed it the columns, and return its last output."""
    first, dtypes = thawed_step(estimator, 0), {c.dtype for c in columns.values()}
    by_name = isinstance(first, ColumnTransformer) or hasattr(first, "_plan")
    if (by_name and hasattr(first, "feature_names_in_")) or np.dtype(object) in dtypes:
        feeds = {name: column.reshape(-1, 1) for name, column in columns.items()}
        width = 1
    else:
        dtype = np.float64 if np.dtype(np.float64) in dtypes else np.float32
        feeds = {"X": stack([column.cast(dtype) for column in columns.values()])}
        width = len(columns)
    types = [(name, TENSOR_TYPES[t.dtype]([None, width])) for name, t in feeds.items()]
    converted = convert_sklearn(
        estimator,
        initial_types=types,
        # Later versions replace the operator for trees, which the calibrator needs.
        target_opset={"": container.target_opset, ML: OPSETS[ML]},
        options=dict(options),
    )
    own = compose.add_prefix_graph(converted.graph, f"{graph.prefix}inner/")
    for declared, feed in zip(own.input, feeds.values(), strict=True):
        graph.add("Identity", [feed], feed.dtype, name=declared.name)
    graph.nodes += own.node
    graph.constants += own.initializer
    # Some converters declare another precision than they give, so it is always cast.
    output = Tensor(graph, own.output[-1].name, np.dtype(np.float32))
    return output.cast(np.float64)


def _copy_into(
    container: ModelComponentContainer,
    nodes: Sequence[onnx.NodeProto],
    constants: Sequence[onnx.TensorProto],
) -> None:
    for each in constants:
        values = numpy_helper.to_array(each)
        container.add_initializer(
            each.name, each.data_type, values.shape, values.ravel()
        )
    for node in nodes:
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            op_domain=node.domain,
            op_version=OPSETS[ML] if node.domain == ML else None,
            name=node.name,
        )
        container.nodes[-1].attribute.extend(node.attribute)
