"""Files of version 1 must predict for good what they did when they were written.

skcalib 0.1 wrote the files and their answers. They are never rewritten.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skcalib import load, save, to_sql
from tests.serving.version_1_kinds import make_rows

FILES = Path(__file__).parent / "version_1"
ANSWERS = FILES / "answers.json"
NAMES = sorted(path.stem for path in FILES.glob("*.json") if path != ANSWERS)
KINDS = json.loads((FILES / "kinds" / "answers.json").read_text())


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


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_level_and_parameter_opens_and_saves_again(name, tmp_path):
    X = make_rows()
    X = X[["pctr", "level"]].to_numpy() if name == "array" else X
    old = load(FILES / "kinds" / f"{name}.json")
    save(old, tmp_path / "new.json")
    for model in (old, load(tmp_path / "new.json")):
        assert_allclose(model.predict_proba(X)[:, 1], KINDS[name], rtol=1e-12)


@pytest.mark.parametrize("name", ["date", "time", "zoned", "time_of_day", "unsigned"])
def test_the_sql_of_a_version_1_file_predicts_what_it_did(name):
    duckdb = pytest.importorskip("duckdb")
    query = to_sql(load(FILES / "kinds" / f"{name}.json"), "requests")
    with duckdb.connect() as database:
        database.from_df(make_rows()[["row", "pctr", name]]).create("requests")
        found = database.sql(query).order("row").select("proba").fetchnumpy()
    assert_allclose(found["proba"], KINDS[name], rtol=1e-9)


@pytest.mark.parametrize("name", ["stream_of_dates", "stream_of_numbers"])
def test_a_version_1_stream_with_a_clock_goes_on_learning(name):
    model, later = load(FILES / "kinds" / f"{name}.json"), make_rows(2400)[1200:]
    later = later[model.feature_names_in_]
    before = model.predict_proba(later)[:, 1].mean()
    model.partial_fit(later, [1] * len(later))
    assert model.predict_proba(later)[:, 1].mean() > before + 0.05


def test_a_version_1_stream_goes_on_learning():
    X, _ = read_answers()
    model = load(FILES / "refine.json")
    before = model.predict_proba(X)[:, 1].mean()
    model.partial_fit(X, [1] * len(X), sample_weight=[50] * len(X))
    assert model.predict_proba(X)[:, 1].mean() > before + 0.05
