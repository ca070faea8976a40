"""A file still gives the same model after editors and other languages have had it."""

import datetime as dt
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skcalib import MBCTCalibrator, load, save
from tests.serving import cases
from tests.serving.sql_suite import fit_on_levels

REWRITE = """
const fs = require("fs"), path = process.argv[1];
fs.writeFileSync(path, JSON.stringify(JSON.parse(fs.readFileSync(path, "utf8"))));
"""


def through_doubles(path):
    document = json.loads(path.read_text(), parse_int=lambda text: int(float(text)))
    path.write_text(json.dumps(document, sort_keys=True))


def through_node(path):
    if not (node := shutil.which("node")):
        pytest.skip("Needs Node.js.")
    subprocess.run([node, "-e", REWRITE, path], check=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture(params=[through_doubles, through_node])
def rewritten(request, path):
    def reload(model):
        save(model, path)
        request.param(path)
        return load(path)

    return reload


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_rewritten_file_predicts_the_same(name, rewritten):
    model, X = cases.fitted(name), cases.make_requests()
    assert_array_equal(rewritten(model).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "levels",
    [[2**53, 2**53 + 1], [-(2**63), 1 - 2**63], [2**64 - 1, 3], [10**30, 10**30 + 1]],
)
def test_wide_ids_stay_apart(levels, rewritten):
    model = fit_on_levels(levels)
    X = pd.DataFrame({"pctr": 0.3, "id": np.array(levels, dtype=object)})
    proba = rewritten(model).predict_proba(X)
    assert_array_equal(proba, model.predict_proba(X))
    assert proba[1, 1] > proba[0, 1] + 0.2


def test_wide_labels_and_parameters_survive(rewritten):
    X, labels = cases.make_log()
    model = MBCTCalibrator(cases.PCTR, pos_label=2**62 + 1, min_leaf_size=1e20)
    loaded = rewritten(model.fit(X[["pctr"]], labels["click"] + 2**62))
    assert (loaded.pos_label, repr(loaded.min_leaf_size)) == (2**62 + 1, "1e+20")
    assert loaded.classes_.tolist() == [2**62, 2**62 + 1]


def test_a_rewritten_stream_goes_on_learning(rewritten, path):
    (X, labels), model = cases.make_log(), cases.fitted("refine")
    save(model, path)
    direct, resumed = (
        each.partial_fit(X[:300], labels["click"][:300])
        for each in (load(path), rewritten(model))
    )
    assert_array_equal(resumed.predict_proba(X), direct.predict_proba(X))


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("", "utf-16-le"),
        ("\ufeff", "utf-32-le"),
    ],
)
def test_every_encoding_of_json_loads(mark, encoding, path):
    model, X = cases.fitted("mbct"), cases.make_requests()
    save(model, path)
    text = json.dumps(json.loads(path.read_text()), ensure_ascii=False, indent=1)
    path.write_bytes(f"{mark}{text}\n".replace("\n", "\r\n").encode(encoding))
    assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))


def test_metadata_is_plain_json_and_comes_back(path):
    given = {
        "trained": dt.date(2025, 3, 1),
        "until": pd.Timestamp("2025-02-28 23:00", tz="UTC"),
        "loss": np.float32(0.5),
        "days": (np.arange(2), None),
        "schema": {"type": "array", "items": {"type": "MBCTCalibrator"}},
    }
    expected = given | {
        "trained": "2025-03-01",
        "until": "2025-02-28T23:00:00+00:00",
        "days": [[0, 1], None],
    }
    save(cases.fitted("temperature"), path, metadata=given)
    assert json.loads(path.read_text())["metadata"] == expected
    model, metadata = load(path, return_metadata=True)
    assert metadata == expected
    save(model, path)
    assert load(path, return_metadata=True)[1] == {}


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ("v3", "metadata must be a dict"),
        ({"loss": [np.nan]}, r"metadata\.loss\.0 is nan"),
        ({"ids": {1}}, r"metadata\.ids is \{1\}"),
        ({"rates": {1: 0.5}}, r"metadata\.rates has the key 1"),
        (dict.fromkeys(["type", "dtype", "shape", "values"], "array"), "Rename"),
    ],
)
def test_metadata_that_would_not_come_back_is_refused(metadata, message, path):
    with pytest.raises((TypeError, ValueError), match=message):
        save(cases.fitted("temperature"), path, metadata=metadata)
    assert not path.exists()
