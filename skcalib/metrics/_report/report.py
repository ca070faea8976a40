"""Find where a model is miscalibrated."""

from skcalib._base.parameters import check_number
from skcalib._data.fields import Field
from skcalib._data.frames import VectorLike
from skcalib._data.views import Views
from skcalib.metrics._named import build_table, library_of
from skcalib.metrics._outcomes import expected_so_far, read_models
from skcalib.metrics._page import HTMLReport
from skcalib.metrics._report.audit import Audit, audit_models
from skcalib.metrics._report.page import to_parts
from skcalib.metrics._report.scan import Settings
from skcalib.metrics._report.text import to_text
from skcalib.metrics._types import Columns, Label


class CalibrationReport(HTMLReport):
    """What :func:`calibration_report` found. Print it, show it or save it.

    Its tables are frames of the library that the input came in, or dicts of arrays
    if it came in none.

    Attributes
    ----------
    passed : bool
        Whether ``p_value`` is above ``alpha``: no segment is shown to be off by more
        than ``tolerance``.
    p_value : float
        For the hypothesis that the scores are within ``tolerance`` in every segment.
        With several models, that all of theirs are.
    segments : table
        The worst segments of each ``model``, by strength of evidence: ``field`` and
        ``value`` as text, the weighted ``rows``, ``clicks`` and ``expected`` clicks,
        ``pcoc`` between ``pcoc_low`` and ``pcoc_high``, and ``p_value``. The
        interval and the p-value allow for the number of segments tested. Where the
        whole score is off, the first row says so. The later ones are then tested with
        that error removed, as ``relative_expected`` and ``relative_pcoc``. Values and
        many classes have ``observed`` for ``clicks``, and the latter a ``class``.
    summary : table
        A row for each ``model``: its own ``passed`` and ``p_value``, ``n_tested`` and
        ``n_flagged`` segments, ``pcoc`` with its bounds, ``log_loss``,
        ``normalized_entropy`` and ``auc``. Several models also get ``log_loss_change``
        from the first, with paired bounds. Values have the Tweedie ``deviance`` at
        power 1.5 as their only loss. With many classes, ``pcoc`` is the top label's.
    """

    _title = "Calibration report"

    def __init__(self, audit: Audit, library: str | None) -> None:
        self._audit = audit
        summaries = [model.summary for model in audit.models]
        segments = [row for model in audit.models for row in model.segments]
        least = min(row["p_value"] for row in summaries)
        self.p_value: float = min(1.0, least * len(summaries))
        self.passed: bool = self.p_value > audit.settings.alpha
        self.segments = build_table(segments, library)
        self.summary = build_table(summaries, library)

    def _html_parts(self) -> list[str]:
        return to_parts(self._audit)

    def __repr__(self) -> str:
        return to_text(self._audit)


def check_settings(
    alpha: float, tolerance: float, pairs: bool, n_segments: int
) -> Settings:
    """Check the parameters of an audit."""
    check_number(n_segments, "n_segments", 1, integer=True)
    check_number(alpha, "alpha", 0, 0.5, above=True)
    check_number(tolerance, "tolerance", 0, 0.99)
    return Settings(alpha, tolerance, pairs, n_segments)


def ids_and_deciles(views: Views) -> list[Field]:
    """Return the fields of a column that an audit scans."""
    return [field for field in (views.ids, views.coarse) if field]


def calibration_report(
    y_true: VectorLike,
    y_prob: Columns,
    *,
    groups: Columns | None = None,
    pairs: bool = True,
    n_segments: int = 20,
    alpha: float = 0.05,
    tolerance: float = 0.0,
    sample_weight: VectorLike | None = None,
    importance: VectorLike | None = None,
    clusters: VectorLike | None = None,
    negative_rate: float = 1.0,
    arrived_share: VectorLike | None = None,
    pos_label: Label | None = None,
    labels: VectorLike | None = None,
    kind: str = "auto",
) -> CalibrationReport:
    """Test whether a model is miscalibrated, and find where.

    It compares observed with expected clicks in the whole log, in each decile of
    the score, in every value of every field, and in every pair of those. Binomial
    tails and a weighted Bonferroni correction keep the chance of any false alarm
    within ``alpha``, however rare the clicks and however many the segments.

    Values such as revenue are tested with tails that allow for whales. Many classes
    are tested one against the rest, and by the top label, at one joint level.

    Name ``clusters`` if one user's clicks move together. The model must not have
    been fitted on these rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks, non-negative values, or labels of many classes.
    y_prob : array-like of shape (n_samples,), dataframe or dict of columns
        The predicted probability of a click, or the predicted values. Several columns
        are several models, each compared with the first. For many classes, the output
        of ``predict_proba``, or a dict of those.
    groups : dataframe, dict of columns or array-like, default=None
        The fields to scan. Numbers and dates are scanned both by value and by decile,
        so a trend along a price or a timestamp is found too.
    pairs : bool, default=True
        Whether to scan pairs of fields, which takes time in proportion to their
        number. A pair is listed only if its evidence beats that of both its values.
    n_segments : int, default=20
        How many of each model's worst segments to keep.
    alpha : float, default=0.05
        The level at which segments are flagged and intervals are drawn.
    tolerance : float, default=0.0
        The relative error that is accepted. With 0.1, a segment is flagged only if its
        PCOC is shown to be below 0.9 or above 1.1.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters, in any unit. See :ref:`guide-weights`.
    importance : float or array-like of shape (n_samples,), default=None
        The weight of one independent observation in each row. By default it is
        inferred from the rows and their weights.
    clusters : array-like of shape (n_samples,), default=None
        The user or session of each row. Rows of one cluster may move together.
    negative_rate : float, default=1.0
        The share of the non-clicks that the log kept.
    arrived_share : array-like of shape (n_samples,), default=None
        For labels that are not final, the share of each row's conversions that should
        be in by now. It multiplies the predictions. See :ref:`guide-delay`.
    pos_label : label, default=None
        The label of a click. String labels need it. Among many classes, the only one
        to test.
    labels : array-like of shape (n_classes,), default=None
        The class of each column of ``predict_proba``, if there are many. By default
        they are the sorted labels of ``y_true``, or 0, 1, ... if it lacks some.
    kind : {"auto", "probability", "value"}, default="auto"
        Whether ``y_true`` holds clicks, or values such as revenue. ``"auto"`` takes it
        for values if it has a fraction or more than two distinct numbers.

    Returns
    -------
    CalibrationReport
        With ``passed``, ``p_value``, ``segments``, ``summary`` and ``save``.

    Examples
    --------
    One item in 200 gets three times the clicks that were predicted:

    >>> import numpy as np
    >>> from skcalib.metrics import calibration_report
    >>> rng = np.random.RandomState(0)
    >>> item, pctr = rng.randint(200, size=50_000), rng.beta(2, 30, size=50_000)
    >>> clicked = rng.rand(50_000) < np.where(item == 7, 3 * pctr, pctr)
    >>> report = calibration_report(clicked, pctr, groups={"item": item})
    >>> report.passed
    False
    >>> print(*(report.segments[name][0] for name in ("field", "value")))
    item 7
    """
    settings = check_settings(alpha, tolerance, pairs, n_segments)
    sample, scores = read_models(
        y_true, y_prob, sample_weight, pos_label, negative_rate, kind, labels
    )
    if arrived_share is not None:
        scores = expected_so_far(sample, scores, arrived_share)
    fields = [] if groups is None else sample.fields(groups, select=ids_and_deciles)
    columns = [*scores.values(), *(codes for _, codes in fields)]
    audit = audit_models(
        sample.with_evidence(columns, importance, clusters),
        scores,
        fields,
        settings,
    )
    return CalibrationReport(audit, library_of(groups, y_prob, y_true))
