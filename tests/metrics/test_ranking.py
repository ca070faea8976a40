import numpy as np
import pytest
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import roc_auc_score

from skcalib._math.ranks import sort_within_groups
from skcalib.metrics import ecpm_group_auc, group_auc


@pytest.mark.parametrize("group_weight", ["impressions", "clicks", "uniform"])
def test_group_auc_matches_a_loop_over_scikit_learn(log, group_weight):
    aucs, sizes, group = [], [], log.user // 3
    for rows in (group == g for g in set(group)):
        y, w = log.y[rows], log.weight[rows]
        if 0 < y.mean() < 1:
            aucs.append(roc_auc_score(y, log.tied[rows], sample_weight=w))
            sizes.append({"impressions": w.sum(), "clicks": w @ y}.get(group_weight, 1))
    given = {"group_weight": group_weight, "sample_weight": log.weight}
    found = group_auc(log.y, log.tied, groups=group, **given)
    assert found == pytest.approx(np.average(aucs, weights=sizes))


def test_groups_of_one_class_are_left_out():
    y, p = [1, 0, 1, 0, 0, 0, 0, 0, 1], [0.9, 0.1, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.1]
    assert group_auc(y, p, groups=list("uuvvvvxxz")) == pytest.approx(1 / 3)


def test_nothing_to_rank_gives_nan_and_a_warning():
    with pytest.warns(UndefinedMetricWarning, match="No group"):
        assert np.isnan(group_auc([0, 1], [0.1, 0.2], groups=[1, 2]))


def test_an_increasing_map_for_each_group_changes_nothing(log):
    mapped = np.log(log.p) * (1 + log.group) + log.group
    assert group_auc(log.y, mapped, groups=log.group) == pytest.approx(
        group_auc(log.y, log.p, groups=log.group)
    )


def test_ecpm_group_auc_matches_a_sum_over_pairs(log):
    aucs, sizes = [], []
    for rows in (log.user == user for user in set(log.user)):
        c, e, w = (log.y * log.bid)[rows], (log.tied * log.bid)[rows], log.weight[rows]
        stake = np.subtract.outer(c, c).clip(0) * np.outer(w, w)
        if stake.any():
            credit = (1 + np.sign(np.subtract.outer(e, e))) / 2
            aucs.append(np.average(credit, weights=stake))
            sizes.append(w.sum())
    given = {"groups": log.user, "bids": log.bid, "sample_weight": log.weight}
    found = ecpm_group_auc(log.y, log.tied, **given)
    assert found == pytest.approx(np.average(aucs, weights=sizes))


@pytest.mark.parametrize("revenue_weighted", [True, False])
def test_equal_bids_give_group_auc(log, revenue_weighted):
    given = {"bids": np.full(600, 2), "revenue_weighted": revenue_weighted}
    assert ecpm_group_auc(log.y, log.p, groups=log.user, **given) == pytest.approx(
        group_auc(log.y, log.p, groups=log.user)
    )


def test_only_the_revenue_weighted_form_prefers_the_true_rate():
    rng, n = np.random.default_rng(0), 30_000
    p, bid = rng.beta(2, 20, n), 1 + rng.lognormal(size=n)
    y, given = rng.random(n) < p, {"groups": np.arange(n) // 30, "bids": bid}
    assert ecpm_group_auc(y, p, **given) > ecpm_group_auc(y, p / bid, **given)
    given["revenue_weighted"] = False
    assert ecpm_group_auc(y, p, **given) < ecpm_group_auc(y, p / bid, **given)


@pytest.mark.parametrize("bid", [-1, np.nan, np.inf])
def test_bad_bids_are_refused(bid):
    with pytest.raises(ValueError, match=r"'bids' holds .* in row 1"):
        ecpm_group_auc([0, 1], [0.1, 0.2], groups=[1, 1], bids=[1, bid])


@pytest.mark.parametrize("n_groups", [1, 7, 2000])
@pytest.mark.parametrize(
    "levels",
    [[0.0, -0.0, 1.0], [-1.7e308, 1.7e308, 0, 5e-324], [1e-9, 0.5, 0.7], [-3, 2]],
)
def test_scores_that_differ_in_their_last_bits_are_sorted_exactly(levels, n_groups):
    rng = np.random.default_rng(0)
    score = rng.choice(levels, 3000) * (1 + 2e-16 * rng.integers(0, 9, 3000))
    group = rng.integers(0, n_groups, 3000)
    expected = np.lexsort((score, group))
    found = sort_within_groups(score, group)
    np.testing.assert_array_equal(found, [expected, score[expected], group[expected]])


def test_fractional_ids_are_never_merged(log):
    found = group_auc(log.y, log.p, groups=1.7e9 + log.user / 1000)
    assert found == pytest.approx(group_auc(log.y, log.p, groups=log.user))


def test_ids_that_floats_may_have_merged_are_refused():
    with pytest.raises(ValueError, match="merges ids"):
        group_auc([0, 1], [0.1, 0.2], groups=np.array([2.0**60, 2.0**60 + 1]))
