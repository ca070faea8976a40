"""The one entry point for tables that are held outside this process's memory.

``spark`` and ``duckdb`` describe their table as an :class:`ExternalTable`, and call
:func:`fit_external` or :class:`Predictor`. They know nothing else about an estimator.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skcalib._base.inner.nesting import is_fixed, real_steps, unfreeze
from skcalib._base.mapped import MapMixin
from skcalib._base.planning import served_model
from skcalib._base.score_source import ScoreSourceMixin
from skcalib._base.scores import ScoreColumn
from skcalib._data.columns import read_numbers
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey, resolve_column
from skcalib._data.unseen import expect_unseen
from skcalib._data.vectors import check_weights, encode_labels
from skcalib._data.weights import Weights, number_clusters
from skcalib._engine.source import Blocks
from skcalib._fit.start import Batch, Batches

Model = TypeVar("Model", bound=BaseEstimator)

#: The checks of ``fit`` run on this many rows of each class. More would tell a copy of
#: the label from a column that differs from it in a rare row.
N_EXAMPLES = 1000


class ExternalTable(Protocol):
    """A table that some engine holds. ``parameter`` is the user's name for it."""

    parameter: str
    columns: list[str]

    def is_readable(self, name: str) -> bool:
        """Tell whether a column's type can be a field."""

    def read(
        self, names: Sequence[str], together: Sequence[str] = ()
    ) -> Blocks[pa.Table]:
        """Return blocks of these columns, or refuse a table without rows.

        Rows that have the same values in the columns ``together`` lie in one block,
        unless the first of those is missing.
        """


def fit_external(
    model: Model,
    table: ExternalTable,
    label: str,
    weight: str | None,
    importance: str | None,
) -> Model:
    """Return a clone of ``model``, fitted as on the same table in memory."""
    _check_fittable(model)
    fitted = clone(model)
    roles = ColumnRoles.of(fitted, table, label, weight, importance)
    with without_row_numbers(), expect_unseen():
        blocks = table.read(roles.needed, roles.clusters)
        examples = Examples(roles, is_classifier(fitted))
        sample = blocks.reduce(examples.merge, examples)
        X = roles.features_of(sample)
        X, *_ = fitted._start_fit(X, sample[label], roles.check_weights(sample))
        fitted._use_fixed_score(X)
        scores = [str(resolve_column(X, key)) for key in _score_keys(fitted)]
        by_score = None if roles.clusters else partial(table.read, roles.needed, scores)
        fitted._fit_batches(
            Batches(blocks, partial(_score_block, fitted, roles), by_score), X
        )
    return fitted


@dataclass(frozen=True)
class Predictor:
    """A fitted calibrator, as a function from the columns ``inputs`` to ``outputs``."""

    model: Any
    inputs: list[str]
    outputs: list[str]

    @classmethod
    def steps(cls, model: object, columns: Sequence[str]) -> Iterator[Self]:
        """Yield one for each step. Its outputs replace their namesakes, at the end."""
        model = unfreeze(served_model(model))
        if isinstance(model, Pipeline):
            for part in real_steps(model):
                for step in cls.steps(part, columns):
                    kept = [name for name in columns if name not in step.outputs]
                    columns = kept + step.outputs
                    yield step
        else:
            calibrator = _calibrators_in(model)[0]
            check_is_fitted(calibrator)
            yield cls(model, _columns_read(model, columns), calibrator._proba_names())

    @property
    def fields(self) -> list[tuple[str, Field]]:
        """Each field that it looks up, and the column that this reads."""
        table = _stand_in(self.inputs)
        return [
            (str(resolve_column(table, field.name)), field)
            for calibrator in _calibrators_in(self.model)
            for field in getattr(calibrator, "fields_", ())
        ]

    def __call__(self, *columns: pa.Array) -> pa.StructArray:
        """Return a struct of the outputs."""
        X = pa.table(list(columns), names=self.inputs)
        with without_row_numbers():
            if not is_classifier(self.model):
                return pa.StructArray.from_arrays([self.model.predict(X)], self.outputs)
            proba = self.model.predict_proba(X)
        lone = len(self.outputs) == 1
        outputs = [proba[:, self.model._positive_index()]] if lone else list(proba.T)
        return pa.StructArray.from_arrays(outputs, self.outputs)


def check_column(table: ExternalTable, name: object, parameter: str) -> None:
    """Require that a parameter names a column of the table."""
    if not isinstance(name, str):
        raise TypeError(f"{parameter} must be the name of a column, got {name!r}.")
    if name not in table.columns:
        raise ValueError(
            f"{parameter}={name!r} is not a column of {table.parameter}. Name one of "
            f"{table.columns}."
        )


def check_roles(
    table: ExternalTable,
    inputs: Sequence[ColumnKey],
    label: str,
    weight: str | None,
    importance: str | None,
) -> None:
    """Check the columns of the label and the weights."""
    check_column(table, label, "label_column")
    if weight is not None:
        check_column(table, weight, "weight_column")
    if importance is not None:
        check_column(table, importance, "importance_column")
        if weight is None:
            raise ValueError(
                "importance_column only says which part of each weight is not a count. "
                "Name the weights as weight_column too."
            )
    if label in (*inputs, weight, importance):
        raise ValueError(
            f"label_column={label!r} is also the score, a field or the weight. Give "
            "the label a column of its own."
        )


def read_weights(block: pa.Table, name: str | None) -> np.ndarray:
    """Return the checked weights of one block."""
    if name is None:
        return np.ones(len(block))
    # One block may have only zeros, which check_weights refuses, so it gets a 1 too.
    weight = np.append(read_numbers(block, name), 1)
    return check_weights(weight, len(weight), name)[:-1]


@contextmanager
def without_row_numbers() -> Iterator[None]:
    """Take the row's number out of a refusal, since it counts within one block."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if error.args and isinstance(message := error.args[0], str):
            message = re.sub(r" in row \d+( \(\d+ such in all\))?", "", message)
            error.args = message, *error.args[1:]
        raise


@dataclass(frozen=True)
class ColumnRoles:
    """The role of each column. ``features`` is what ``X`` would hold in memory."""

    features: list[str]
    inputs: list[str]
    clusters: list[str]
    label: str
    weight: str | None
    importance: str | None

    @classmethod
    def of(
        cls,
        model: MapMixin,
        table: ExternalTable,
        label: str,
        weight: str | None,
        importance: str | None,
    ) -> Self:
        """Check the roles of a fit, and find the columns that it may read."""
        keys, y_and_weights = _keys_read(model), (label, weight, importance)
        check_roles(table, keys, *y_and_weights)
        features = [n for n in table.columns if n in keys or n not in y_and_weights]
        X = _stand_in(features)
        # A column that was named is always read, so that a bad type is refused.
        found = [n for n in model._candidate_columns(X) if table.is_readable(str(n))]
        named = [
            resolve_column(X, key)
            for parameter, key in model.get_params(deep=False).items()
            if parameter.endswith("_column") and key is not None
        ]
        inputs = dict.fromkeys([*_columns_read(model, features), *found, *named])
        clusters = [str(resolve_column(X, key)) for key in model._cluster_columns()]
        return cls(features, list(map(str, inputs)), clusters, *y_and_weights)

    @property
    def needed(self) -> list[str]:
        """The columns that a fit reads."""
        names = dict.fromkeys([*self.inputs, self.label, self.weight, self.importance])
        return [name for name in names if name is not None]

    def features_of(self, block: pa.Table) -> pa.Table:
        """Return ``X``. A column that was not read holds lists, which no fit takes."""
        unread = pa.nulls(len(block), pa.list_(pa.null()))
        return pa.table(
            {n: block[n] if n in self.inputs else unread for n in self.features}
        )

    def weights(self, block: pa.Table) -> Weights:
        """Return the weights of a block, without its clusters."""
        importance = None
        if self.importance is not None:
            importance = read_weights(block, self.importance)
            importance = np.where(importance > 0, importance, 1.0)
        return Weights(read_weights(block, self.weight), importance)

    def check_weights(self, examples: pa.Table) -> np.ndarray:
        """Return the weights of the examples, which are all zero only if all are."""
        weight = self.weights(examples).weight
        return check_weights(weight, len(weight), self.weight or "weight")

    def batch(
        self,
        block: pa.Table,
        score: np.ndarray,
        y: np.ndarray,
        state: dict[str, np.ndarray],
    ) -> Batch:
        """Return a block's rows of positive weight, given what was read from it."""
        X, weights = block.select(self.inputs), self.weights(block)
        if not (kept := weights.weight > 0).all():
            X, score, y, weights = X.filter(kept), score[kept], y[kept], weights[kept]
            state = {name: values[kept] for name, values in state.items()}
        for name in self.clusters:
            weights = replace(weights, cluster=number_clusters(X[name], name))
        return Batch(X, score, y, weights, state)


def _score_block(model: Any, roles: ColumnRoles, block: pa.Table) -> Batch:
    """Score and label a block's rows, as ``fit`` does in memory."""
    score = model._logits(block.select(roles.inputs))
    return roles.batch(block, score, model._read_target(block[roles.label]), {})


@dataclass(frozen=True)
class Examples:
    """Merges blocks into the few rows on which ``fit`` makes its checks.

    They are some rows of each class, and its lightest and heaviest rows. Numbers that
    may be values are classed by how they compare with 0 and 1.
    """

    roles: ColumnRoles
    has_classes: bool = False

    def merge(self, totals: Iterable[pa.Table]) -> pa.Table:
        blocks = map(self._choose, totals)
        merged = next(blocks)
        for block in blocks:
            merged = self._choose(pa.concat_tables([merged, block]))
        return merged

    def split(self, total: pa.Table, n_shards: int) -> list[pa.Table]:
        return [total, *[total.take(np.arange(0))] * (n_shards - 1)]

    def _choose(self, block: pa.Table) -> pa.Table:
        label, weight = self.roles.label, read_weights(block, self.roles.weight)
        y, chosen = block[label], [np.arange(0)]
        numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        if self.has_classes or not any(test(y.type) for test in numeric):
            kind = encode_labels(y, label)[1]
        else:
            values = read_numbers(block, label)
            kind = np.digitize(values, [0, np.finfo(float).tiny, 1, np.nextafter(1, 2)])
        # A label with thousands of classes is the wrong column, and will be refused.
        for number in np.flatnonzero(np.bincount(kind))[:N_EXAMPLES]:
            rows = np.flatnonzero(kind == number)
            extremes = rows[[weight[rows].argmin(), weight[rows].argmax()]]
            chosen += [rows[:: len(rows) // N_EXAMPLES + 1], extremes]
        return block.take(np.unique(np.concatenate(chosen)))


def _check_fittable(model: object) -> None:
    if isinstance(model, Pipeline):
        raise TypeError(
            "This fit takes one calibrator, not a Pipeline. Fit each step on rows of "
            "its own, passed through the transform of those before."
        )
    calibrator, *below = _calibrators_in(model)
    name = type(model).__name__
    if not isinstance(model, MapMixin) or hasattr(model, "partial_fit"):
        raise TypeError(
            f"{name} needs its rows in memory. Fit it there, batch by batch with "
            "partial_fit if it has one. Or use IsotonicGroupCalibrator, MBCTCalibrator "
            "or TemperatureScaler."
        )
    if below and not is_fixed(calibrator.estimator):
        raise TypeError(
            f"The {type(below[0]).__name__} inside this {name} would be cross-fitted, "
            "which needs its rows in memory. Fit it first, on other rows, and pass "
            f"{name}(FrozenEstimator(fitted))."
        )
    calibrator._check_parameters()
    if (n_views := getattr(model, "n_views", None)) is not None:
        raise ValueError(
            f"n_views={n_views} shuffles rows, so its result would depend on how they "
            "are stored. Use n_views=None, the limit for many views."
        )


def _calibrators_in(model: object) -> list[Any]:
    """Return a calibrator and those inside it, down to a ``ScoreColumn``."""
    if not isinstance(model, ScoreSourceMixin):
        raise TypeError(
            f"This function takes a calibrator over ScoreColumn, not {model!r}."
        )
    inner = unfreeze(getattr(model, "estimator_", model.estimator))
    if isinstance(inner, ScoreColumn):
        return [model]
    if isinstance(inner, ScoreSourceMixin):
        return [model, *_calibrators_in(inner)]
    raise TypeError(
        f"The classifier {inner!r} runs only on rows in memory. Write its scores to a "
        f"column, and use {type(model).__name__}(ScoreColumn(column)). For a fitted "
        "calibrator, detach() gives that form."
    )


def _score_keys(model: object) -> list[ColumnKey]:
    """Return the names or positions of the columns that hold the logged score."""
    return list(unfreeze(_calibrators_in(model)[-1].estimator)._columns())


def _keys_read(model: object) -> list[ColumnKey]:
    """Return the names or positions of the score's columns and of the fields."""
    keys = _score_keys(model)
    for calibrator in _calibrators_in(model):
        keys += calibrator._field_columns()
        keys += [field.name for field in vars(calibrator).get("fields_", ())]
    return list(dict.fromkeys(keys))


def _columns_read(model: object, names: Sequence[str]) -> list[str]:
    """Return those of ``names`` that a model needs: all, if it counts positions."""
    keys, table = _keys_read(model), _stand_in(names)
    found = [str(resolve_column(table, key)) for key in keys]
    return found if found == keys else list(names)


def _stand_in(names: Sequence[str]) -> pa.Table:
    """Return a table with these columns, for code that reads only their names."""
    return pa.table(dict.fromkeys(names, np.zeros(1)))
