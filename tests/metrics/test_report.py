import pickle
import subprocess
import sys
from html.parser import HTMLParser

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

from skcalib.metrics import calibration_report


def simulate(seed, ctr=0.05, n=20_000):
    rng = np.random.default_rng(seed)
    share = 1 / np.arange(1, 201)
    item = rng.choice(200, n, p=share / share.sum())
    return (
        rng,
        rng.beta(2, 2 / ctr - 2, n),
        {"item": item, "device": rng.integers(0, 3, n)},
    )


def test_the_deciles_of_ids_have_the_sums_of_their_rows():
    rng, p, groups = simulate(0)
    price = rng.integers(100, 400, len(p))
    y = rng.random(len(p)) < p * np.where((price > 370) & (groups["device"] == 1), 3, 1)
    report = calibration_report(y, p, groups={"price": price, **groups})
    assert worst(report) == ("price & device", "[370.5, inf) & 1")
    rows = (price > 370) & (groups["device"] == 1)
    found = [report.segments[name][0] for name in ("rows", "clicks", "expected")]
    assert found == pytest.approx([rows.sum(), y[rows].sum(), p[rows].sum()])


def worst(report):
    return report.segments["field"][0], report.segments["value"][0]


@pytest.mark.parametrize("ctr", [0.002, 0.1])
@pytest.mark.parametrize("weights", ["none", "lognormal", "down-sampled"])
def test_false_alarms_stay_below_the_level(ctr, weights):
    p_values = []
    for seed in range(40):
        rng, p, groups = simulate(seed, ctr, n=4000)
        y = rng.random(len(p)) < p
        weight = {
            "none": np.ones(len(p)),
            "lognormal": rng.lognormal(0, 1.5, len(p)),
            "down-sampled": np.where(y, 1, 20 * (rng.random(len(p)) < 1 / 20)),
        }[weights]
        report = calibration_report(y, p, groups=groups, sample_weight=weight)
        p_values.append(report.p_value)
    assert np.mean(np.array(p_values) <= 0.1) <= 0.1


@pytest.mark.parametrize("factor", [(3, 1), (1, 3)], ids=["under", "over"])
def test_a_threefold_error_in_one_value_of_200_is_found(factor):
    found = []
    for seed in range(20):
        rng, p, groups = simulate(seed)
        rate, score = (
            np.where(groups["item"] == 9, f * p, p).clip(0, 1) for f in factor
        )
        report = calibration_report(rng.random(len(p)) < rate, score, groups=groups)
        found.append(report.p_value < 0.05 and worst(report) == ("item", "9"))
    assert np.mean(found) >= 0.85


def test_an_error_that_only_a_pair_shows_is_found():
    rng, p, _ = simulate(0, 0.1)
    a, b = rng.integers(0, 2, (2, len(p)))
    y, groups = rng.random(len(p)) < p * np.where(a == b, 1.3, 0.7), {"a": a, "b": b}
    assert worst(calibration_report(y, p, groups=groups))[0] == "a & b"
    assert calibration_report(y, p, groups=groups, pairs=False).p_value > 0.05


def test_a_wrong_slope_is_found_with_no_groups():
    rng, p, _ = simulate(0, 0.1)
    report = calibration_report(rng.random(len(p)) < p, (p + p.mean()) / 2)
    assert report.p_value < 1e-6
    assert worst(report)[0] == "y_prob"


def test_a_lone_segment_gets_the_exact_binomial_test():
    report = calibration_report([1] * 9 + [0] * 291, [0.01] * 300)
    assert report.p_value == pytest.approx(2 * stats.binom.sf(8, 300, 0.01))
    low, high = stats.binomtest(9, 300).proportion_ci()
    bounds = [report.segments[name][0] for name in ("pcoc_low", "pcoc", "pcoc_high")]
    assert bounds == pytest.approx([0.01 / high, 1 / 3, 0.01 / low])


def test_segments_hold_their_rows_sums_and_agree_with_their_intervals(log):
    frame = pd.DataFrame({"y": log.y, "p": log.p, "group": log.group})
    frame.loc[frame.group == 2, "p"] /= 4
    table = calibration_report(frame.y, frame.p, groups=frame[["group"]]).segments
    top, rows = table.iloc[0], frame[frame.group == 2]
    assert (top.field, top.value, top.rows) == ("group", "2", len(rows))
    assert (top.clicks, top.expected) == pytest.approx((rows.y.sum(), rows.p.sum()))
    assert table.p_value.is_monotonic_increasing
    excludes_one = (table.pcoc_low > 1) | (table.pcoc_high < 1)
    assert excludes_one.equals(table.p_value < 0.05)


def test_overwhelming_evidence_is_still_ranked():
    y, count = [1, 0] * 3, [2e6, 8e6, 5e6, 5e6, 1e6, 9e6]
    report = calibration_report(
        y, [0.1] * 6, groups=list("aabbcc"), sample_weight=count
    )
    assert report.p_value == 0
    assert report.segments["value"].tolist() == ["b", "(all)", "a", "c"]


def test_whole_weights_are_counts_in_any_row_order(log):
    rows = np.random.default_rng(0).permutation(np.arange(600).repeat(log.count))
    repeated = calibration_report(log.y[rows], log.p[rows], groups=log.group[rows])
    counted = calibration_report(
        log.y, log.p, groups=log.group, sample_weight=log.count
    )
    assert counted.p_value == pytest.approx(repeated.p_value)
    assert str(counted) == str(repeated)


def test_importance_adds_no_evidence(log):
    def p_value(**weights):
        return calibration_report(log.y, log.p, **weights).p_value

    assert p_value(sample_weight=7.5) == pytest.approx(p_value())
    assert p_value(sample_weight=7, importance=7) == pytest.approx(p_value())
    assert p_value(sample_weight=7.5, importance=1) < p_value() / 100
    with pytest.raises(ValueError, match="factor of sample_weight"):
        p_value(importance=log.count)


def test_models_are_compared_by_a_paired_interval(log, make_frame):
    scores = {"old": log.p, "new": 0.8 * log.p}
    report = calibration_report(log.y, make_frame(scores))
    summary = nw.from_native(report.summary)
    new = summary.rows(named=True)[1]
    losses = (-stats.bernoulli.logpmf(log.y, scores[name]) for name in ("new", "old"))
    bounds = new["log_loss_change_low"], new["log_loss_change_high"]
    assert bounds == pytest.approx(stats.ttest_rel(*losses).confidence_interval())
    assert new["log_loss"] == pytest.approx(log_loss(log.y, scores["new"]))
    assert new["auc"] == pytest.approx(roc_auc_score(log.y, log.p))
    assert report.p_value == min(1, 2 * summary["p_value"].min())
    assert "against old" in str(report)
    assert type(report.segments) is type(make_frame(scores))


def test_predict_proba_is_one_model(log):
    both = calibration_report(log.y, np.c_[1 - log.p, log.p])
    assert str(pickle.loads(pickle.dumps(both))) == str(
        calibration_report(log.y, log.p)
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), {}, ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {value: name for name, value in attrs}

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_keeps_values_as_text(log, tmp_path):
    odd = np.array(["<script>&amp;", '"><img src=x>', "{0} 東京", "a\nb", "", None])
    scores = {"<b>": log.p / 5, "</svg><i>": log.p}
    report = calibration_report(log.group % 2, scores, groups={"<u>": odd[log.group]})
    report.save(tmp_path / "report.html")
    saved = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert report._repr_html_() in saved
    page = Page(saved)
    assert {"svg", "table"} <= page.tags
    assert not page.tags & {"script", "img", "b", "i", "u", "link"}
    assert not {"src", "href"} & set(page.attributes.values())
    for value in [*odd[:3], *scores, "a\\nb", "(missing)"]:
        assert value in page.text
        assert value in str(report)


@pytest.mark.parametrize(
    ("y", "p", "is_wrong"),
    [
        ([1], [0.5], False),
        ([0] * 50, [0.0] * 50, False),
        ([1] * 50, [1.0] * 50, False),
        ([0] * 50, [0.5] * 50, True),
        ([1, 0, 0], [0.0, 0.0, 1.0], True),
        ([1, 0, 0], [0.0, 1e-300, 0.0], True),
    ],
)
def test_degenerate_logs_give_a_whole_report(y, p, is_wrong):
    report = calibration_report(y, {"a": p, "b": p}, groups=[None] * len(y))
    assert (report.p_value < 0.05) == is_wrong
    drawn = " ".join(Page(report.to_html()).attributes)
    assert "nan" not in drawn
    assert "inf" not in drawn


def test_the_report_needs_neither_pandas_nor_matplotlib():
    code = (
        "import sys; sys.modules.update(pandas=None, matplotlib=None, polars=None)\n"
        "from skcalib.metrics import calibration_report\n"
        "report = calibration_report([0, 1], [0.1, 0.6], groups={'site': ['a', 'b']})\n"
        "print(report, report.segments, report.to_html())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "<svg" in done.stdout, done.stderr


def down_sampled_report(seed, how, error=1):
    rng, p, groups = simulate(seed, 0.02, n=40_000)
    log = pd.DataFrame(groups).assign(p=p.round(2).clip(0.01))
    log["y"] = rng.random(len(p)) < log["p"] * np.where(log["item"] == 3, error, 1)
    step = np.array([7, 30, 100])[log["device"]] if how == "by device" else 50
    log["w"] = np.where(log["y"], 1, step)
    log = log[rng.random(len(p)) < 1 / log["w"]]
    if how == "aggregated":
        log = log.groupby([*groups, "p", "y"], as_index=False).sum()
    return calibration_report(
        log["y"],
        log["p"],
        groups=log[list(groups)],
        sample_weight=log["w"],
        importance=log["w"] if how == "by device" else None,
    )


@pytest.mark.parametrize("how", ["by device", "aggregated"])
def test_uneven_down_sampling_raises_only_true_alarms(how):
    assert sum(down_sampled_report(seed, how).p_value < 0.05 for seed in range(20)) <= 2
    report = down_sampled_report(0, how, error=5)
    assert report.p_value < 0.05
    assert worst(report) == ("item", "3")


def test_importance_without_weights_is_refused():
    with pytest.raises(ValueError, match="as sample_weight too"):
        calibration_report([0, 1], [0.1, 0.2], importance=[10, 1])


def test_a_list_of_series_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="as a dataframe or a dict"):
        calibration_report([0, 1], [0.1, 0.2], groups=[pd.Series([1, 2])] * 2)


@pytest.mark.parametrize("error", [0.8, 0.93, 1.07, 1.2])
def test_the_gate_passes_small_errors_and_stops_large_ones(error):
    rows, wrong = 4_000_000, np.array([error, 1, 1])
    clicks = np.random.default_rng(0).binomial(rows, 0.05 / wrong)
    log = {"groups": list("abc") * 2, "sample_weight": np.append(clicks, rows - clicks)}
    y, p = [1, 1, 1, 0, 0, 0], [0.05] * 6
    assert not calibration_report(y, p, **log).passed
    report = calibration_report(y, p, tolerance=0.1, **log)
    assert report.passed is (abs(error - 1) < 0.1)
    assert report.summary["passed"].tolist() == [report.passed]
    outside = (report.segments["pcoc_low"] > 1.1) | (report.segments["pcoc_high"] < 0.9)
    assert (outside == (report.segments["p_value"] < 0.05)).all()
    assert "by more than 10%" in str(report)


def test_a_tolerance_in_percent_is_refused():
    with pytest.raises(ValueError, match="tolerance"):
        calibration_report([0, 1], [0.1, 0.2], tolerance=10)


@pytest.mark.parametrize(
    ("distort", "first"),
    [
        (lambda z: z + np.log(10), "(all)"),
        (lambda z: z - 1, "(all)"),
        (lambda z: 1.6 * z + 1.53, "y_prob"),
    ],
    ids=["down-sampled", "too low", "too steep"],
)
@pytest.mark.parametrize("error", [1, 3])
def test_an_error_of_the_whole_score_is_said_once(distort, first, error):
    rng, p, groups = simulate(0, n=60_000)
    y = rng.random(len(p)) < np.where(groups["item"] == 30, error * p, p)
    score = expit(distort(logit(p)))
    report = calibration_report(y, score, groups=groups, tolerance=0.02)
    table = pd.DataFrame(report.segments).query("p_value <= 0.05")
    assert not report.passed
    assert table.field.tolist() == [first] + ["item"] * (error > 1)
    assert report.summary["n_flagged"][0] == len(table)
    assert str(report).count("whole score is off") == 1
    if error > 1:
        item, rows = table.iloc[1], groups["item"] == 30
        assert item.value == "30"
        assert item.pcoc == pytest.approx(score[rows].sum() / y[rows].sum())
        assert item.relative_pcoc == pytest.approx(1 / 3, rel=0.25)


def test_one_large_wrong_segment_is_not_blamed_on_the_whole_score():
    rng, p, groups = simulate(0, n=60_000)
    y = rng.random(len(p)) < np.where(groups["item"] == 0, 3 * p, p)
    report = calibration_report(y, p, groups={"item": groups["item"]})
    assert worst(report) == ("item", "0")
    table = pd.DataFrame(report.segments).query("p_value <= 0.05 and field == 'item'")
    assert len(table) == 1
