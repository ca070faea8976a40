"""A report through DuckDB is the report in memory."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import skcalib.duckdb
from skcalib.metrics import calibration_report

GROUPS = ["item", "device", "price"]


@pytest.fixture
def frame(log):
    rng, frame = np.random.default_rng(0), log.to_pandas()
    return frame.assign(
        price=rng.lognormal(size=len(frame)),
        low=frame.pctr / 3,
        user=frame.item * 4 + rng.integers(4, size=len(frame)),
        bid=rng.integers(9, 99, len(frame)) * (frame.index > 2500),
        word=np.where(frame.click, "click", "view"),
        revenue=frame.click * rng.gamma(2, size=len(frame)),
    )


@pytest.mark.parametrize(
    ("label", "scores", "options"),
    [
        ("click", ["pctr"], {}),
        ("click", ["low", "pctr"], {"tolerance": 0.1, "pairs": False}),
        ("click", ["pctr", "low"], {"weight_column": "bid", "n_segments": 5}),
        ("click", ["pctr", "low"], {"cluster_column": "user", "pairs": False}),
        ("word", ["low"], {"negative_rate": 0.3, "pos_label": "click"}),
        ("revenue", ["pctr", "low"], {"pairs": False}),
    ],
)
def test_it_equals_the_report_in_memory(frame, scratch, label, scores, options):
    source = duckdb.connect().from_df(frame.sort_values(label))
    report = skcalib.duckdb.calibration_report(
        source, label, scores, groups=GROUPS, scratch_dir=scratch, **options
    )
    renamed = {"weight_column": "sample_weight", "cluster_column": "clusters"}
    options = {
        renamed.get(name, name): frame[value] if name in renamed else value
        for name, value in options.items()
    }
    expected = calibration_report(
        frame[label], frame[scores], groups=frame[GROUPS], **options
    )
    assert_frame_equal(report.summary, expected.summary)
    assert_frame_equal(report.segments, expected.segments)
    assert repr(report) == repr(expected)
    for ours, theirs in zip(report._audit.models, expected._audit.models, strict=True):
        np.testing.assert_allclose(ours.reliability, theirs.reliability)


@pytest.mark.parametrize("n_users", [40, 4000])
def test_a_pilot_measures_the_clusters_of_a_larger_table(monkeypatch, n_users):
    monkeypatch.setattr("skcalib.metrics._report.external.PILOT_ROWS", 10_000)
    rng = np.random.default_rng(0)
    user = rng.integers(n_users, size=40_000)
    click = rng.random(len(user)) < rng.beta(1, 3, n_users)[user]
    frame = pd.DataFrame({"pctr": rng.uniform(0.24, 0.26, len(user)), "user": user})
    source = duckdb.connect().from_df(frame.assign(click=click))
    report = skcalib.duckdb.calibration_report(
        source, "click", "pctr", cluster_column="user"
    )
    whole, independent = (
        calibration_report(click, frame.pctr, clusters=c) for c in (user, None)
    )
    ours, exact, naive = (
        (r.summary.pcoc_high - r.summary.pcoc_low).item()
        for r in (report, whole, independent)
    )
    assert ours == pytest.approx(exact, rel=0.1)
    assert ours > 1.3 * naive


@pytest.mark.parametrize(
    ("label", "score", "options"),
    [
        ("number", ["a", "b", "c"], {}),
        ("name", ["a", "b", "c"], {}),
        ("number", "a", {"pos_label": 0}),
        ("name", "a", {"pos_label": "0"}),
    ],
)
def test_many_classes_are_refused(label, score, options):
    source = duckdb.connect().sql(
        "SELECT i % 3 AS number, number::TEXT AS name, 0.2::DOUBLE AS a, 0.3::DOUBLE "
        "AS b, 0.5::DOUBLE AS c FROM range(90) AS t(i)"
    )
    with pytest.raises(ValueError, match="Audit one class at a time"):
        skcalib.duckdb.calibration_report(source, label, score, **options)


@pytest.mark.parametrize(
    ("label", "score", "options", "error", "message"),
    [
        ("click", "ctr", {}, ValueError, "score_column='ctr' is not a column"),
        ("click", [], {}, ValueError, "Name the score"),
        ("click", "pctr", {"groups": ["site"]}, ValueError, "groups='site' is not"),
        ("click", "bid", {}, ValueError, "Probabilities must lie"),
        ("word", "pctr", {}, ValueError, "pos_label"),
        ("click", "pctr", {"alpha": 2}, ValueError, "alpha"),
        ("click", "pctr", {"sample_weight": "bid"}, TypeError, "sample_weight"),
    ],
)
def test_bad_input(frame, label, score, options, error, message):
    source = duckdb.connect().from_df(frame)
    with pytest.raises(error, match=message):
        skcalib.duckdb.calibration_report(source, label, score, **options)
