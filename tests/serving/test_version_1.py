"""Files of version 1 must predict for good what they did when they were written.

skcalib 0.1 wrote the files and their answers. They are never rewritten.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skcalib import load

FILES = Path(__file__).parent / "version_1"
ANSWERS = FILES / "answers.json"
NAMES = sorted(path.stem for path in FILES.glob("*.json") if path != ANSWERS)


def read_answers():
    """Return the stored rows, and what each file must predict for them."""
    stored = json.loads(ANSWERS.read_text())
    return pd.DataFrame(stored["rows"], dtype=object), stored


@pytest.mark.parametrize("name", NAMES)
def test_a_version_1_file_predicts_what_it_did(name):
    X, stored = read_answers()
    proba = load(FILES / f"{name}.json").predict_proba(X)
    # Another machine may round exp and log differently.
    assert_allclose(proba[:, 1], stored[name], rtol=1e-12, atol=1e-15)


def test_a_version_1_stream_goes_on_learning():
    X, _ = read_answers()
    model = load(FILES / "refine.json")
    before = model.predict_proba(X)[:, 1].mean()
    model.partial_fit(X, [1] * len(X), sample_weight=[50] * len(X))
    assert model.predict_proba(X)[:, 1].mean() > before + 0.05
