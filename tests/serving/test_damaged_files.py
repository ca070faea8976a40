import json
import pickle
import random
import tracemalloc
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

from skcalib import load, save
from skcalib.serving import _store
from skcalib.serving._file import screen
from tests.serving import cases

FILES = Path(__file__).parent / "version_1"
TEXT = (FILES / "isotonic.json").read_text()
REMOVE = object()


@pytest.fixture
def load_text(tmp_path):
    def load_it(text):
        path = tmp_path / "model.json"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path)

    return load_it


def edited(text, place, value):
    document = json.loads(text)
    parent = reduce(getitem, place[:-1], document)
    if value is REMOVE:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return json.dumps(document)


def places(node, place=()):
    """Yield the place of every value, but only the ends of long lists."""
    if isinstance(node, dict | list) and node:
        for key in node if isinstance(node, dict) else {0, len(node) - 1}:
            yield (*place, key)
            yield from places(node[key], (*place, key))


def test_a_file_cut_anywhere_is_refused(load_text):
    closers = [i + 1 for i, character in enumerate(TEXT[:-2]) if character == "}"]
    for end in [*range(1, len(TEXT) - 1, 499), *closers]:
        with pytest.raises(ValueError, match="cut short"):
            load_text(TEXT[:end])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (pickle.dumps({}), "not a JSON object"),
        ("[]", "not a JSON object"),
        ('{"a": 1}', "format is not 'skcalib'"),
        (b'{"format": "skcalib", "a": "\xff"}', "utf-8"),
        (TEXT + TEXT, "malformed"),
        (TEXT.replace('"version": 1', '"version": 1, "version": 1'), "repeats a key"),
        (
            TEXT.replace('"version": 1', '"version": 3')[:200],
            "version 3.*newer.*Upgrade",
        ),
        ('{"version": 3, "format": "skcalib", "other": {"type": "array"}}', "newer"),
        ('{"skcalib": ' * 100_000 + "}", "too deeply nested"),
        (edited(TEXT, ["model"], json.loads("[" * 101 + "]" * 101)), "deeply nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_text_that_is_no_model_is_refused(text, message, load_text):
    with pytest.raises(ValueError, match=f"Cannot load .*model.json.*{message}"):
        load_text(text)


def test_an_oversized_file_is_refused_unread(tmp_path):
    path = tmp_path / "sparse.json"
    with path.open("wb") as file:
        file.truncate(screen.MAX_BYTES + 1)
    with pytest.raises(ValueError, match=r"too large.*limit is 8,589,934,592"):
        load(path)
    path.unlink()
    with pytest.raises(ValueError, match=r"too large.*limit is 1,000\."):
        load(FILES / "isotonic.json", max_bytes=1000)


@pytest.mark.parametrize("item", ["[],", "{},", '{"\\"":0},'])
def test_junk_is_refused_before_it_is_parsed(item, load_text, monkeypatch):
    monkeypatch.setattr(screen, "MAX_STRUCTURES", 10_000)
    text = '{"format": "skcalib", "version": 2, "model": [' + item * 500_000 + "0]}"
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"objects, lists and keys.*limit is 10,000"):
        load_text(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * len(text)


def test_brackets_inside_strings_count_for_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(screen, "MAX_STRUCTURES", 1000)
    notes = {"a": "\\", "b": '"' + "[{:" * 1000}
    save(cases.fitted("temperature"), tmp_path / "m", metadata=notes)
    assert load(tmp_path / "m", return_metadata=True)[1] == notes


def test_running_out_of_memory_names_the_file(monkeypatch):
    def exhaust(_):
        raise MemoryError

    monkeypatch.setattr(_store, "parse", exhaust)
    with pytest.raises(ValueError, match=r"isotonic\.json.*too large for the memory"):
        load(FILES / "isotonic.json")


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("type", "LogisticRegression", "not one that a file may hold"),
        ("params.shrinkage", "much", "shrinkage must be one of"),
        ("params.estimator.params.kind", REMOVE, "lacks the key 'kind'"),
        ("fitted", None, "no model that can predict"),
        ("fitted.predict_proba", 1, "unknown key 'predict_proba'"),
        ("fitted.score_columns", ["z"], "score_columns differs"),
        ("fitted.classes.values", [1, 0], "classes do not ascend"),
        ("fitted.fields.0.kind", "string", "not of kind 'string'"),
        ("fitted.fields.0.values.values.0", 7, "repeat or do not ascend"),
        ("fitted.fields.0.values.values.0", 2**63, "too large for int64"),
        ("fitted.fields.0.values.values.0", 0.5, "not of its dtype"),
        ("fitted.map.curves.x.values.0", 1e9, r"map\.curves.*does not ascend"),
        ("fitted.map.curves.y.values.0", np.nan, "NaN.*must be finite"),
        ("fitted.map.curves.y.values.0", REMOVE, "shape does not fit"),
        ("fitted.map.tables.1.cells.parent", 1, "not come after its parent"),
        (
            "fitted.map.tables.1.cells.parents.values.-1",
            99,
            "parent cell that does not",
        ),
        ("fitted.map.tables.1.cells.codes.values.-1", 2**40, "code that its field"),
        ("fitted.map.tables.1.curve.values.0", 99, "curve that does not exist"),
        ("fitted.map.tables.0.slope.values.0", 1e308, "out of range"),
        ("fitted.inner_columns", [], "inner_columns lacks"),
        ("fitted.group_sums.0", REMOVE, "group_sums does not match"),
    ],
)
def test_an_inconsistent_model_is_refused(place, value, message, load_text):
    keys = [int(key) if key[-1].isdigit() else key for key in place.split(".")]
    with pytest.raises(ValueError, match=message):
        load_text(edited(TEXT, ["model", *keys], value))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", cases.MODELS)
def test_any_edit_is_refused_or_leaves_a_model_that_predicts(
    name, version, load_text, tmp_path
):
    path = FILES / f"{name}.json"
    if version == 2:
        save(cases.fitted(name, n_rows=1500), path := tmp_path / "new.json")
    elif not path.exists():
        pytest.skip("Version 1 had no such model.")
    text, X = path.read_text(), cases.make_requests(20)
    every, rng = list(places(json.loads(text))), random.Random(0)
    values = [REMOVE, None, -1, 0, 0.5, 10**30, True, "x", [], [[1]], {}, {"type": []}]
    refusals, others = [], []
    for _ in range(25):
        place, value = rng.choice(every), rng.choice(values)
        try:
            model = load_text(edited(text, place, value))
        except ValueError as error:
            refusals.append(str(error))
            continue
        try:
            proba = model.predict_proba(X)
        except (TypeError, ValueError) as error:
            others.append((place, value, str(error)))
        else:
            assert ((proba >= 0) & (proba <= 1)).all(), (place, value)
    assert all(refusal.startswith("Cannot load") for refusal in refusals)
    # An edit may name another column, which only the rows can show to be wrong.
    assert [other for other in others if "olumn" not in other[-1]] == []
