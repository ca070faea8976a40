import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib import ScoreColumn


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (ScoreColumn("p"), [0.8, 0.2]),
        (ScoreColumn("z", kind="logit"), [0.25, 0.75]),
        (ScoreColumn(["p", "q", "r"]), [0.25, 0.75, 0]),
        (ScoreColumn(["r", "z", "r2"], kind="logit"), [0.2, 0.6, 0.2]),
    ],
)
def test_each_kind_of_score(make_frame, score, expected):
    X = make_frame({"p": [0.2], "q": [0.6], "r": [0], "r2": [0], "z": [np.log(3)]})
    assert_allclose(score.predict_proba(X), [expected])


def test_string_labels_need_the_scored_class():
    X, y = [[0.9], [0.2]], ["click", "skip"]
    with pytest.raises(ValueError, match="pos_label"):
        ScoreColumn(0).fit(X, y)
    assert ScoreColumn(0, pos_label="click").fit(X, y).predict(X).tolist() == y


def test_the_columns_must_match_the_classes():
    with pytest.raises(ValueError, match="one column for each class"):
        ScoreColumn(0).fit([[0.1]] * 3, [0, 1, 2])


def test_infinite_logits_lie_beyond_the_finite_ones():
    X = [[-np.inf, -100, -100], [np.inf, 50, 0]]
    proba = ScoreColumn([0, 1, 2], kind="logit").predict_proba(X)
    assert_allclose(proba, [[0, 0.5, 0.5], [1, 0, 0]], atol=1e-15)
