import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skcalib import MBCTCalibrator, ScoreColumn

MODEL = MBCTCalibrator(ScoreColumn("p"), second_stage=None, max_depth=1)


def simulate(n_shops, n_rows):
    """The score's odds are ten times too high, as after down-sampling."""
    rng = np.random.default_rng(0)
    effect, shop = rng.normal(0, 0.4, n_shops), rng.integers(n_shops, size=n_rows)
    score = rng.normal(0.5, 0.7, n_rows)
    y = rng.random(n_rows) < expit(score + np.log(0.1) + effect[shop])
    return pd.DataFrame({"p": expit(score), "shop": shop.astype(str)}), y, effect


def test_text_gives_the_curve_and_what_a_leaf_moved_by_with_it():
    X, y, effect = simulate(5, 40_000)
    text = MODEL.fit(X, y).export_text()
    assert text.startswith("Global curve")
    curve = re.findall(r"becomes \S+: odds x (\S+)", text)
    assert_allclose(np.array(curve, float), [0.1] * 3, rtol=0.2)
    leaves = re.findall(r"shop = '(\d)'.*\(x (\S+) with the curve\)", text)
    moved = [float(factor) for _, factor in sorted(leaves)]
    assert_allclose(moved, 0.1 * np.exp(effect), rtol=0.12)


@pytest.mark.parametrize("weight", [1, 0.01])
def test_intervals_cover_the_simulated_effects_in_any_unit_of_weight(weight):
    X, y, effect = simulate(400, 40_000)
    table = pd.DataFrame(MODEL.fit(X, y, np.full(len(y), weight)).leaf_table())
    table = table[table["split"] == "shop"]
    assert table["rows"].sum() == pytest.approx(weight * len(y))
    truth = np.exp(effect[table["leaf"].str.extract(r"(\d+)")[0].astype(int)])
    covered = (table["factor_low"] < truth) & (truth < table["factor_high"])
    assert 0.92 < covered.mean() < 0.995


def test_a_model_with_no_split_has_an_empty_table_and_a_cap_is_mentioned():
    X, y, _ = simulate(5, 5000)
    table = MBCTCalibrator(ScoreColumn("p"), split_by=()).fit(X, y).leaf_table()
    assert pd.DataFrame(table).shape == (0, 8)
    capped = MBCTCalibrator(ScoreColumn("p"), max_correction=1.2).fit(X, y)
    assert "Cap: odds within x 1.20" in capped.export_text()
    with pytest.raises(ValueError, match="alpha"):
        capped.leaf_table(alpha=0)
