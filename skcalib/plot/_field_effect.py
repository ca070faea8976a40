"""The factor that a calibrator gives each value of a field."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import expit
from sklearn.base import BaseEstimator, is_regressor

from skcalib._base.inner.nesting import last_step
from skcalib._base.mapped import MapMixin
from skcalib._base.parameters import check_number
from skcalib._base.wrapper import WrapperMixin
from skcalib._data.columns import read_column
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, resolve_column
from skcalib._data.views import Views
from skcalib._math.link import to_log, to_logit
from skcalib.metrics._estimator import click_index, read_clicks
from skcalib.metrics._labels import log_limits, name_values
from skcalib.metrics._outcomes import read_models
from skcalib.metrics._types import Label
from skcalib.plot._curves import model_curves
from skcalib.plot._display import (
    IDEAL,
    Display,
    Style,
    draw_band,
    draw_line,
    label_log_axis,
    literal,
)

#: The axis shows a band only to within this factor of the points, or of its nearer
#: end. A value with no clicks has no lower bound, and would flatten the rest.
BAND_IN_VIEW = 2.0
#: Newton's method finds the factor that gives a group of rows some click rate, in at
#: most this many steps. It stops once a step in the logit is this small.
MAX_STEPS, TOLERANCE = 30, 1e-5


class FieldEffectDisplay(Display):
    """The factor that a calibrator gives each value of a field, with a band.

    Build it with :meth:`from_estimator`. A point is the mean of the field's column of
    ``explain`` over the rows with that value, as a factor. The band holds the factors
    that those rows' labels allow, given all the other corrections. A point outside its
    band is a correction that the rows contradict.

    Parameters
    ----------
    values : list of str
        The names of the field's values or bins.
    effect : ndarray of shape (3, n_values)
        The factors, and the lower and upper ends of the band.
    field : str, default=""
        The name of the field.
    ordered : bool, default=False
        Whether to join the values by a line. Missing values, first, stay apart.
    unit : str, default="odds"
        What the factors multiply, for the label of the axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    lines_ : list of matplotlib Line2D
        The points.

    Examples
    --------
    >>> from skcalib import MBCTCalibrator, ScoreColumn
    >>> from skcalib.datasets import make_ctr_log
    >>> from skcalib.plot import FieldEffectDisplay
    >>> log = make_ctr_log(20_000, as_frame=True, random_state=0)
    >>> X, y, new = log.data, log.target, slice(15_000, None)
    >>> model = MBCTCalibrator(ScoreColumn("pctr")).fit(X[:15_000], y[:15_000])
    >>> display = FieldEffectDisplay.from_estimator(model, X[new], y[new], field="item")
    >>> display.effect.shape
    (3, 20)
    """

    def __init__(
        self,
        values: list[str],
        effect: np.ndarray,
        *,
        field: str = "",
        ordered: bool = False,
        unit: str = "odds",
    ) -> None:
        self.values = values
        self.effect = effect
        self.field = field
        self.ordered = ordered
        self.unit = unit

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike,
        *,
        field: ColumnKey,
        max_values: int = 20,
        alpha: float = 0.05,
        sample_weight: VectorLike | None = None,
        importance: VectorLike | None = None,
        clusters: VectorLike | None = None,
        negative_rate: float = 1.0,
        pos_label: Label | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the effect of one field of a fitted calibrator.

        Parameters
        ----------
        estimator : classifier or regressor
            A fitted calibrator, or a wrapper, search or pipeline around one.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their clicks, values or labels.
        field : str or int
            One of the columns of its ``explain``.
        max_values : int, default=20
            How many of the commonest ids to draw, from the lowest factor to the
            highest. A quantity that the model reads by its order is cut into at most
            this many bins.
        alpha : float, default=0.05
            The chance that the band misses the truth, for each value on its own.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.
        importance, clusters, negative_rate
            As in :func:`~skcalib.metrics.calibration_report`.
        pos_label : label, default=None
            The class whose odds to draw. Three or more classes need it.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        FieldEffectDisplay
        """
        check_number(max_values, "max_values", 1, integer=True)
        model, X = _find_calibrator(estimator, X)
        columns = model._explained_columns()
        name = field if field in columns else resolve_column(X, field)
        if name not in columns:
            raise ValueError(f"field must be one of {columns}, got {field!r}.")
        parts, target = _parts_and_target(model, X, y, pos_label)
        of_values, total = is_regressor(model), parts.sum(axis=0)
        kind, mean = ("value", np.exp) if of_values else ("probability", expit)
        sample, models = read_models(
            target, mean(total), sample_weight, None, negative_rate, kind, None
        )
        total = sample.keep(total, "X")
        own = sample.keep(parts[2 + columns.index(name)], "X")

        column = read_column(X, name)
        ordered = any(each.binned for each in model.fields_ if each.name == name)
        views = Views.fit(column, sample.given_weight, n_bins=max_values, strict=False)
        view = (ordered and views.coarse) or views.finest_groups
        codes = sample.keep(view.encode(column), "X")
        (rates,) = model_curves(
            sample, models, lambda _: codes, importance, clusters, alpha, None
        ).values()

        group = np.searchsorted(rates.bins, codes)
        share = sample.weight / np.bincount(group, sample.weight)[group]
        ends = [
            _shift_to_reach(rate, total, group, share, of_values)
            for rate in (rates.low, rates.high)
        ]
        level = np.bincount(group, share * own)
        effect = np.exp(level + np.array([0 * level, *ends]))
        drawn = np.arange(len(level))
        if not (ordered := ordered or view.binned):
            drawn = np.argsort(-rates.rows, kind="stable")[:max_values]
            drawn = drawn[np.argsort(level[drawn], kind="stable")]
        values = [name_values([label]) for label in view.labels()[rates.bins[drawn]]]
        unit = "value" if of_values else "odds"
        display = cls(
            values, effect[:, drawn], field=str(name), ordered=ordered, unit=unit
        )
        return display.plot(ax, **kwargs)

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        factor, x = self.effect[0], np.arange(len(self.values))
        nearest = factor.clip(*self.effect[1:]).clip(1e-3, 1e3)
        shown = np.append(factor, nearest)
        near = shown.min() / BAND_IN_VIEW, shown.max() * BAND_IN_VIEW
        limits = log_limits(np.append(self.effect.clip(*near), [0.9, 1.1]))
        _, low, high = self.effect.clip(*limits)
        ax.axhline(1, **IDEAL)
        # Ids, and the missing level of a quantity, have no neighbours to be joined to.
        alone = int(self.values[0] == name_values([None])) if self.ordered else len(x)
        marks = {"marker": "o", "markersize": 4, "linestyle": ""}
        points = draw_line(ax, x, factor, "calibrator", style, **marks)
        colour = points.get_color()
        shade: Style = {"color": colour, "alpha": 0.2, "linewidth": 0}
        ax.bar(x[:alone], (high - low)[:alone], 0.4, low[:alone], **shade)
        ax.fill_between([], [], label="what the labels allow", **shade)
        if alone < len(x):
            (line,) = ax.plot(x[alone:], factor[alone:], color=colour)
            draw_band(ax, line, low[alone:], high[alone:])
        ax.set(yscale="log", ylim=limits, ylabel=f"Factor on the {self.unit}")
        label_log_axis(ax.yaxis, limits)
        names = [literal(value) for value in self.values]
        ax.set_xticks(x, names, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_xlabel(literal(self.field))
        return [points]


def _find_calibrator(estimator: BaseEstimator, X: MatrixLike) -> tuple[Any, MatrixLike]:
    """Return the calibrator that gives the output, and ``X`` as it reaches that."""
    model, X = last_step(estimator, X)
    if isinstance(model, MapMixin):
        return model, model._start_predict(X)
    if isinstance(model, WrapperMixin) and hasattr(model, "_calibrator_to_explain"):
        inner = model._inner_input(model._start_predict(X))
        return _find_calibrator(model._calibrator_to_explain(), inner)
    raise TypeError(
        f"A {type(model).__name__} has no fields to explain. Pass a fitted calibrator."
    )


def _parts_and_target(
    model: Any, X: MatrixLike, y: VectorLike, pos_label: Label | None
) -> tuple[np.ndarray, VectorLike]:
    """Return the parts of one output, and the clicks or values that it predicts."""
    parts = model._explain(X)
    if is_regressor(model):
        if pos_label is not None:
            raise ValueError(
                f"A regressor has no classes. Drop pos_label={pos_label!r}."
            )
        return parts[0], y
    if len(parts) == 1:
        click = click_index(model, pos_label)
        sign = 1 if click == model._scored_class() else -1
        return sign * parts[0], read_clicks(model, y, click)
    if pos_label not in (classes := model.classes_.tolist()):
        raise ValueError(f"pos_label must be one of {classes}, got {pos_label!r}.")
    click = classes.index(pos_label)
    return parts[click], read_clicks(model, y, click)


def _shift_to_reach(
    rate: np.ndarray,
    total: np.ndarray,
    group: np.ndarray,
    share: np.ndarray,
    of_values: bool,
) -> np.ndarray:
    """Return what each group must add to its rows' ``total`` to predict this mean."""
    if of_values:
        return np.asarray(
            to_log(rate) - to_log(np.bincount(group, share * np.exp(total)))
        )
    shift = np.select([rate <= 0, rate >= 1], [-MAX_STEPS, MAX_STEPS], 0.0)
    for _ in range(MAX_STEPS):
        p = expit(total + shift[group])
        mean, slope = (np.bincount(group, share * v) for v in (p, p * (1 - p)))
        gap = to_logit(rate) - to_logit(mean.clip(max=1))
        step = (gap * mean * (1 - mean) / (slope + 1e-300)).clip(-1, 1)
        shift += step
        # A group with no clicks has no lower end, and would never settle.
        if np.all(np.abs(step[(rate > 0) & (rate < 1)]) < TOLERANCE):
            break
    return shift
