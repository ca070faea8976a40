"""Check that stored parts, each of the right type, fit together."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from skcalib._base.inner.nesting import unfreeze
from skcalib._base.scores import ScoreColumn
from skcalib._data.columns import TEMPORAL
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey
from skcalib._data.views import column_names_of
from skcalib._fit.online.state import FIRST_FIELD, StreamState
from skcalib._model.binary_trees import LEAF, MAX_LEAVES, BinaryTrees
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap, Cap, ClassMaps, SoftmaxMap
from skcalib._model.second_stage import SCORE_FEATURES, SecondStage
from skcalib._model.steps import Groups, StepCurves
from skcalib._model.tables import ROOT, Cells, LookupTable

#: No fit gives a larger correction, and with this one a prediction cannot overflow.
LARGEST = 1e100
_LEVEL_TYPES = {"float": float, "string": str}


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(f"The model is inconsistent: {problem}.")


def _ascends(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _within(values: np.ndarray, stop: int) -> bool:
    return not len(values) or (values.min() >= 0 and values.max() < stop)


def _moderate(*arrays: np.ndarray) -> bool:
    return all((np.abs(values) <= LARGEST).all() for values in arrays)


def _check_pieces(
    offsets: np.ndarray, x: np.ndarray, y: np.ndarray, least: int
) -> None:
    _require(len(x) == len(y), "x and y differ in length")
    _require(
        len(offsets) > 1
        and _within(offsets, len(x) + 1)
        and (offsets[0], offsets[-1]) == (0, len(x))
        and np.diff(offsets).min() >= least,
        "the offsets do not divide x into curves",
    )
    descents = np.flatnonzero(x[1:] <= x[:-1]) + 1
    _require(np.isin(descents, offsets).all(), "x does not ascend within a curve")


def field(part: Field) -> None:
    types = set(map(type, part.values.tolist()))
    expected = set() if part.kind == "empty" else {_LEVEL_TYPES.get(part.kind, int)}
    if part.binned:
        _require(part.kind in ("float", *TEMPORAL), f"{part.kind!r} has no bins")
        expected = {float}
    one_bin = part.binned and not types
    _require(types == expected or one_bin, f"the values are not of kind {part.kind!r}")
    _require(_ascends(part.values), "the values repeat or do not ascend")


def curves(part: Curves) -> None:
    _check_pieces(part.offsets, part.x, part.y, 2)
    with np.errstate(all="ignore"):
        _require(_moderate(part.x, part.y, part.slopes), "a curve is out of range")


def cells(part: Cells) -> None:
    _require(len(part.parents) == len(part) > 0, "parents and codes differ in length")
    code, parent = np.diff(part.codes), np.diff(part.parents)
    ordered = (code > 0) | ((code == 0) & (parent > 0))
    _require(ordered.all(), "the cells repeat, or are not sorted by code and parent")


def table(part: LookupTable) -> None:
    columns = [c for c in (part.shift, part.slope, part.curve) if c is not None]
    lengths = {len(column) for column in columns}
    _require(lengths == {len(part.cells)}, "the cells and values differ in length")
    _require(_moderate(part.shift, part.slope), "a shift or slope is out of range")


def _check_nesting(nested: Sequence[Cells], name: str) -> None:
    for i, each in enumerate(nested):
        _require(ROOT <= each.parent < i, f"{name} {i} does not come after its parent")
        n_parents = 1 if each.parent == ROOT else len(nested[each.parent])
        known = _within(each.parents, n_parents)
        _require(known, f"{name} {i} names a parent cell that does not exist")


def _check_codes(nested: Sequence[Cells], sizes: Sequence[int], name: str) -> None:
    for i, each in enumerate(nested):
        _require(0 <= each.field < len(sizes), f"{name} {i} names an unknown field")
        known = _within(each.codes, sizes[each.field])
        _require(known, f"{name} {i} holds a code that its field does not have")


def binary_trees(part: BinaryTrees) -> None:
    same = len(part.feature) == len(part.threshold) == len(part.value) > 0
    _require(same, "feature, threshold and value differ in length")
    # Every whole tree has one more leaf than it has splits.
    surplus = np.cumsum(np.where(part.feature == LEAF, 1, -1))[-1]
    _require(part.feature.min() >= LEAF, "a feature's number is negative")
    _require(surplus == len(part), "the last tree is not whole")
    n_nodes = np.diff(part.links.roots, append=len(part.feature))
    _require(n_nodes.max() < 2 * MAX_LEAVES, f"a tree has over {MAX_LEAVES} leaves")
    _require(_moderate(part.value), "a node's value is out of range")


def second_stage(part: SecondStage) -> None:
    _check_nesting(part.groupings, "grouping")
    for i, each in enumerate(part.lookups):
        known = 0 <= each.grouping < len(part.groupings)
        _require(known, f"lookup {i} names a grouping that does not exist")
        fits = len(each.values) == len(part.groupings[each.grouping]) + 1
        _require(fits, f"lookup {i} does not have one more value than cells")
    n_features = len(SCORE_FEATURES) + len(part.lookups)
    _require(part.trees.feature.max() < n_features, "a tree reads an unknown feature")
    _require(len(part.gains) == n_features, "gains and features differ in number")
    _require(part.limit >= 0, "the limit is negative")


def cap(part: Cap) -> None:
    _require(len(part.curve) == 1, "a cap has more than one curve")
    _require(0 <= part.limit <= LARGEST, "the limit is out of range")


def calibration_map(part: CalibrationMap) -> None:
    _require(_ascends(part.score_edges), "score_edges do not ascend")
    _check_nesting([each.cells for each in part.tables], "table")
    for i, each in enumerate(part.tables):
        known = each.curve is None or _within(each.curve, len(part.curves))
        _require(known, f"table {i} names a curve that does not exist")


def softmax_map(part: SoftmaxMap) -> None:
    _require(0 <= part.smoothing <= 1, "the smoothing is outside [0, 1]")


def class_maps(part: ClassMaps) -> None:
    same = len(part.maps) == len(part.softmax.shift)
    _require(same, "maps and the softmax's shifts differ in number")


def groups(part: Groups) -> None:
    _require(part.width > 0 and _ascends(part.keys), "the keys do not ascend")
    parent = part.keys // part.width
    ordered = (parent >= 0) & (parent <= np.arange(len(parent)))
    _require(ordered.all(), "a group does not come after its parent")


def step_curves(part: StepCurves) -> None:
    _check_pieces(part.offsets, part.x, part.y, 0)
    counts = {len(part.start), len(part.offsets) - 1, len(part.groups.keys) + 1}
    _require(len(counts) == 1, "groups and curves differ in number")
    rates = np.append(part.start, part.y)
    _require(((rates >= 0) & (rates <= 1)).all(), "a rate is outside [0, 1]")


def stream_state(part: StreamState) -> None:
    offsets, n_cells = part.offsets, len(part.values)
    _require(len(part.rates) and part.rates.min() >= 0, "the rates are not all >= 0")
    _require(
        len(offsets) > FIRST_FIELD
        and offsets[:FIRST_FIELD].tolist() == list(range(FIRST_FIELD))
        and _ascends(offsets)
        and offsets[-1] == n_cells,
        "the offsets do not divide the values into terms",
    )
    blank = StreamState.blank(part.rates, len(offsets) - 1 - FIRST_FIELD)
    shared: tuple[str, ...] = ("variances", "volatility", "losses", "mixture_sums")
    shared += ("label_sums", "weight_runs")
    shapes = {name: getattr(blank, name).shape for name in shared}
    shapes |= dict.fromkeys(["counts", "stamps"], (n_cells,))
    n_stand_ins = int(offsets[FIRST_FIELD]) - FIRST_FIELD
    shapes |= dict.fromkeys(["stand_ins", "substitutes"], (n_stand_ins,))
    shapes["sums"] = (n_cells, 2, len(part.rates))
    for name, shape in shapes.items():
        _require(getattr(part, name).shape == shape, f"{name} must have shape {shape}")
    sizes = part.counts, part.variances, part.volatility, part.label_sums
    least = min(a.min() for a in sizes)
    _require(min(least, part.horizon) >= 0, "a count or a variance is negative")


def _check_classes(model: BaseEstimator, n_classes: int) -> None:
    _check_feature_names(model)
    labels = model.classes_.tolist()
    _require(len(labels) == n_classes > 1, f"there must be {n_classes} classes")
    one_type = len(set(map(type, labels))) == 1
    _require(one_type and _ascends(model.classes_), "the classes do not ascend")
    if n_classes == 2 or isinstance(model, ScoreColumn):
        model._positive_index(strict=False)


def _check_feature_names(model: BaseEstimator) -> None:
    if (names := vars(model).get("feature_names_in_")) is not None:
        same = len(names) == vars(model).get("n_features_in_")
        _require(same, "feature_names_in and n_features_in disagree")


def _check_columns(model: BaseEstimator, keys: list[ColumnKey]) -> None:
    if hasattr(model, "feature_names_in_"):
        names = model.feature_names_in_.tolist()
        known = {*names, *range(-len(names), len(names))}
        unknown = [key for key in keys if key not in known]
        _require(not unknown, f"feature_names_in lacks {unknown[:1]}")


def score_column(model: ScoreColumn) -> None:
    has_classes = "classes_" in vars(model)
    _require(has_classes != is_regressor(model), "classes and kind disagree")
    if has_classes:
        _check_classes(model, max(2, len(model._columns())))


def _maps_in(model: BaseEstimator) -> Sequence[CalibrationMap]:
    if isinstance(model.map_, ClassMaps):
        return model.map_.maps
    return [] if isinstance(model.map_, SoftmaxMap) else [model.map_]


def calibrator(model: BaseEstimator) -> None:
    inner, of_values = unfreeze(model.estimator_), is_regressor(model)
    _require(is_regressor(inner) == of_values, "the estimator is of another kind")
    scales_fit = all((each.scale == "value") == of_values for each in _maps_in(model))
    _require(scales_fit, "only a regressor's map has the scale 'value'")
    if of_values:
        _check_feature_names(model)
    else:
        softmax = getattr(model.map_, "softmax", model.map_)
        many = isinstance(softmax, SoftmaxMap)
        _check_classes(model, len(softmax.shift) if many else 2)
        _require(not many or len(model.classes_) > 2, "a softmax needs three classes")
        same = np.array_equal(getattr(inner, "classes_", []), model.classes_)
        _require(same, "the estimator inside is not fitted to the same classes")
    keys, named = model._score_columns_, []
    if isinstance(inner, ScoreColumn):
        named = inner._columns()
    _require(
        len(named) == len(keys)
        and all(a == b for a, b in zip(named, keys, strict=True) if type(a) is str),
        "score_columns differs from the columns of the ScoreColumn",
    )
    visible = keys if model._inner_columns_ is None else model._inner_columns_
    _require(set(keys) <= set(visible), "inner_columns lacks a score's column")
    _check_columns(model, [*visible, *(f.name for f in model.fields_)])
    for fitted in _maps_in(model):
        sizes = [*(f.size for f in model.fields_), len(fitted.score_edges) + 1]
        _check_codes([each.cells for each in fitted.tables], sizes, "table")
        if (stage := fitted.second_stage) is not None:
            _check_codes(stage.groupings, sizes[:-1], "grouping")


def _check_cell_sums(model: BaseEstimator, name: str, *heights: int) -> None:
    calibrator(model)
    sizes = [len(each.cells) for each in model.map_.tables]
    found = [sums.shape for sums in getattr(model, name + "_")]
    fits = any(found == [(height, size) for size in sizes] for height in heights)
    _require(fits, f"{name} does not match the tables")


def hierarchy(model: BaseEstimator) -> None:
    _check_cell_sums(model, "group_sums", 4)
    n_levels = len(column_names_of(model.fields_))
    for i, each in (pair for m in _maps_in(model) for pair in enumerate(m.tables)):
        parent, field = each.cells.parent, each.cells.field
        nested = (parent, field) == (i - 1, n_levels - 1 - i) and each.curve is not None
        trend = parent == ROOT and each.curve is None
        trend &= n_levels <= field < len(model.fields_)
        _require(nested or trend, f"table {i} is not a level of a hierarchy")


def forest(model: BaseEstimator) -> None:
    _check_cell_sums(model, "leaves", 2, 4)
    same = len(model.feature_importances_) == len(model.split_by_)
    _require(same, "feature_importances and split_by differ in length")
    listed = all(each.name in model.split_by_ for each in model.fields_)
    _require(listed, "split_by lacks a field")


def stream(model: BaseEstimator) -> None:
    calibrator(model)
    sizes = np.diff(model.state_.offsets)[FIRST_FIELD:].tolist()
    same = sizes == [f.size - 1 for f in model.fields_]
    _require(same, "the state does not have a cell for each code of the fields")


def propensity(model: BaseEstimator) -> None:
    _check_classes(model, 2)
    price = model.price_column
    amounts = [model.bid_column, *([] if price is None else [price])]
    named = all(isinstance(key, str | Integral) for key in amounts)
    _require(named, "bid_column and price_column must each name one column")
    _check_columns(model, [*amounts, *(f.name for f in model.fields_)])
    width = max((f.size for f in model.fields_), default=1)
    for curves in filter(None, [model.curves_, getattr(model, "win_curves_", None)]):
        _require(curves.groups.width == width, "width is not the largest field's")
