"""What holds for every metric."""

from inspect import signature

import numpy as np
import pandas as pd
import pytest

from skcalib import metrics

METRICS = sorted(
    name
    for name in metrics.__all__
    if signature(getattr(metrics, name)).return_annotation is float
)


@pytest.fixture(params=METRICS)
def measure(request, log):
    """Call a metric on some rows of the log, with whichever columns it takes."""
    metric = getattr(metrics, request.param)

    def call(rows=slice(None), **changes):
        columns = {"groups": log.group, "bids": log.bid}
        columns |= {"y_true": log.y, "y_prob": log.tied}
        given = {name: values[rows] for name, values in columns.items()} | changes
        taken = signature(metric).parameters
        return metric(**{name: given[name] for name in given if name in taken})

    return call


def test_weights_are_counts(measure, log):
    repeated = measure(np.arange(600).repeat(log.count))
    assert type(repeated) is float
    assert measure(sample_weight=log.count) == pytest.approx(repeated)


@pytest.mark.parametrize("block_size", [3, 50])
@pytest.mark.parametrize("weighted", [False, True])
def test_blocks_of_any_size_give_the_same(
    measure, log, monkeypatch, block_size, weighted
):
    given = {"sample_weight": log.count if weighted else None}
    groups = log.group, log.user, np.sort(log.user)
    expected = [measure(groups=group, **given) for group in groups]
    monkeypatch.setattr("skcalib._math.blocks.BLOCK_SIZE", block_size)
    found = [measure(groups=group, **given) for group in groups]
    assert found == pytest.approx(expected)


def test_row_order_does_not_matter(measure, log):
    order = np.random.default_rng(0).permutation(600)
    shuffled = measure(order, sample_weight=log.weight[order])
    assert shuffled == pytest.approx(measure(sample_weight=log.weight))


def test_other_labels_and_predict_proba_give_the_same_value(measure, log):
    expected, both = pytest.approx(measure()), np.c_[1 - log.tied, log.tied]
    assert measure(y_true=log.y.astype(bool), y_prob=both) == expected
    assert measure(y_true=2 * log.y - 1) == expected
    words = np.where(log.y, "click", "no_click")
    assert measure(y_true=words, pos_label="click") == expected
    assert measure(y_true=words, y_prob=both[:, ::-1], pos_label="click") == expected
    with pytest.raises(ValueError, match="pos_label"):
        measure(y_true=words)


def test_series_are_read_by_position_and_groups_by_value(measure, log, make_frame):
    names = np.array([None, "a", "b", "c", "d", "e"])[log.group].tolist()
    frame = make_frame({"y": log.y, "p": log.tied, "g": names})
    backwards = pd.Series(log.bid, index=np.arange(600)[::-1])
    found = measure(y_true=frame["y"], y_prob=frame["p"], bids=backwards)
    assert found == pytest.approx(measure())
    assert measure(groups=frame["g"]) == pytest.approx(measure(groups=names))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_prob": np.full(600, np.nan)}, "'y_prob' holds NaN"),
        ({"y_prob": np.full(599, 0.1)}, "599 values for 600 rows"),
        ({"y_prob": np.full((600, 2), 0.1)}, "two columns"),
        ({"y_true": np.array(list("abc") * 200)}, "3 classes"),
        ({"y_true": []}, "empty"),
        ({"sample_weight": -np.ones(600)}, "not negative"),
    ],
)
@pytest.mark.parametrize("log", [0], indirect=True)
def test_bad_input_is_refused(measure, change, message):
    with pytest.raises(ValueError, match=message):
        measure(**change)


def test_several_columns_give_a_group_for_each_combination(log, make_frame):
    expected = metrics.field_ece(log.y, log.p, groups=log.group * 10 + log.count)
    columns = {"a": log.group, "b": log.count}
    for groups in (columns, make_frame(columns), np.c_[log.group, log.count]):
        assert metrics.field_ece(log.y, log.p, groups=groups) == pytest.approx(expected)


def test_large_ids_and_missing_values_are_groups_of_their_own():
    groups = pd.Series([2**53, 2**53 + 1, None], dtype="Int64")
    assert metrics.field_ece([1, 0, 1], [0.5] * 3, groups=groups) == 0.5


def test_a_column_name_is_not_taken_for_the_column():
    with pytest.raises(TypeError, match="not its name"):
        metrics.field_ece([1, 0], [0.5, 0.5], groups="site")
