"""Find where a model is miscalibrated."""

from os import PathLike
from pathlib import Path
from typing import Any

from skcalib._base.parameters import check_number
from skcalib._data.fields import Field
from skcalib._data.views import Views
from skcalib.metrics._inputs import check_sample
from skcalib.metrics._named import build_table, library_of
from skcalib.metrics._report.audit import Audit, audit_models
from skcalib.metrics._report.page import to_fragment, to_page
from skcalib.metrics._report.text import to_text


class CalibrationReport:
    """What :func:`calibration_report` found. Print it, show it or save it.

    Its tables are frames of the library that the input came in, or dicts of arrays
    if it came in none.

    Attributes
    ----------
    p_value : float
        For the hypothesis that the scores are right in every segment. With several
        models, that all of theirs are.
    segments : table
        The worst segments of each ``model``, by strength of evidence: ``field`` and
        ``value`` as text, the weighted ``rows``, ``clicks`` and ``expected`` clicks,
        ``pcoc`` between ``pcoc_low`` and ``pcoc_high``, and ``p_value``. The
        interval and the p-value allow for the number of segments tested.
    summary : table
        A row for each ``model``: its own ``p_value``, ``n_tested`` and ``n_flagged``
        segments, ``pcoc`` with its bounds, ``log_loss``, ``normalized_entropy`` and
        ``auc``. Several models also get ``log_loss_change`` from the first, with
        paired bounds.
    """

    def __init__(self, audit: Audit, library: str | None) -> None:
        self._audit = audit
        summaries = [model.summary for model in audit.models]
        segments = [row for model in audit.models for row in model.segments]
        least = min(row["p_value"] for row in summaries)
        self.p_value: float = min(1.0, least * len(summaries))
        self.segments = build_table(segments, library)
        self.summary = build_table(summaries, library)

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page, plots included.

        Returns
        -------
        str
            A page that runs no script and loads nothing.
        """
        return to_page(self._audit)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page of :meth:`to_html` to a file.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        Path(path).write_text(self.to_html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return to_fragment(self._audit)

    def __repr__(self) -> str:
        return to_text(self._audit)


def _ids_and_deciles(views: Views) -> list[Field]:
    return [field for field in (views.ids, views.coarse) if field]


def calibration_report(
    y_true: Any,
    y_prob: Any,
    *,
    groups: Any = None,
    pairs: bool = True,
    n_segments: int = 20,
    alpha: float = 0.05,
    sample_weight: Any = None,
    importance: Any = None,
    clusters: Any = None,
    negative_rate: float = 1.0,
    pos_label: Any = None,
) -> CalibrationReport:
    """Test whether a model is miscalibrated, and find where.

    It compares observed with expected clicks in the whole log, in each decile of
    the score, in every value of every field, and in every pair of those. Binomial
    tails and a weighted Bonferroni correction keep the chance of any false alarm
    below ``alpha``, however rare the clicks and however many the segments.

    Name ``clusters`` if one user's clicks move together. The model must not have
    been fitted on these rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,), dataframe or dict of columns
        The predicted probability of a click. Several columns are several models,
        each compared with the first.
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
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters, in any unit. See :ref:`guide-weights`.
    importance : float or array-like of shape (n_samples,), default=None
        The weight of one independent observation in each row. By default it is
        inferred from the rows and their weights.
    clusters : array-like of shape (n_samples,), default=None
        The user or session of each row. Rows of one cluster may move together.
    negative_rate : float, default=1.0
        The share of the non-clicks that the log kept.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    CalibrationReport
        With ``p_value``, the tables ``segments`` and ``summary``, and ``save``.

    Examples
    --------
    One item in 200 gets three times the clicks that were predicted:

    >>> import numpy as np
    >>> from skcalib.metrics import calibration_report
    >>> rng = np.random.RandomState(0)
    >>> item, pctr = rng.randint(200, size=50_000), rng.beta(2, 30, size=50_000)
    >>> clicked = rng.rand(50_000) < np.where(item == 7, 3 * pctr, pctr)
    >>> report = calibration_report(clicked, pctr, groups={"item": item})
    >>> report.p_value < 0.001
    True
    >>> print(*(report.segments[name][0] for name in ("field", "value")))
    item 7
    """
    check_number(n_segments, "n_segments", 1, integer=True)
    check_number(alpha, "alpha", 0, 0.5, above=True)
    sample = check_sample(y_true, sample_weight, pos_label, negative_rate)
    scores = sample.models(y_prob)
    fields = [] if groups is None else sample.fields(groups, select=_ids_and_deciles)
    columns = [*scores.values(), *(codes for _, codes in fields)]
    audit = audit_models(
        sample.with_evidence(columns, importance, clusters),
        scores,
        fields,
        pairs=pairs,
        n_segments=n_segments,
        alpha=alpha,
    )
    return CalibrationReport(audit, library_of(groups, y_prob, y_true))
