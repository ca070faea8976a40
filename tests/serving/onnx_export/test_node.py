"""Exported models give the same outside Python, in onnxruntime-web under Node.

``NODE_PATH`` must lead to that package, as it does in ``.ci/run``.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from skcalib import to_onnx
from tests.serving import cases
from tests.serving.onnx_export.models import NAMES, fitted, requests_for
from tests.serving.onnx_export.runtime import expected, feeds_of


def node(*arguments):
    return subprocess.run(["node", *arguments], capture_output=True, text=True)


def as_text(values):
    texts = list(map(str, values.tolist()))
    if values.dtype == object:
        return {"type": "string", "values": texts}
    texts = [text.replace("inf", "Infinity") for text in texts]
    return {"type": values.dtype.name, "values": texts}


def requests_of(name):
    """This runtime cuts a string at its first NUL."""
    X = requests_for(name)
    return X[~X[cases.SITE].str.contains("\0", na=False)] if cases.SITE in X else X


def test_node_equals_predict_proba(tmp_path):
    find = "require.resolve('onnxruntime-web')"
    if not shutil.which("node") or node("-e", find).returncode:
        pytest.skip("Needs Node.js and onnxruntime-web.")
    jobs = []
    for name in NAMES:
        exported, path = to_onnx(fitted(name)), tmp_path / f"{name}.onnx"
        path.write_bytes(exported.SerializeToString())
        feeds = feeds_of(exported, requests_of(name))
        inputs = {column: as_text(values) for column, values in feeds.items()}
        jobs.append({"path": str(path), "inputs": inputs})
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    result = node(Path(__file__).with_name("run.cjs"), tmp_path / "jobs.json")
    assert result.returncode == 0, result.stderr[-2000:]
    # JavaScript writes a float below 1e21 as a whole number, which int64 cannot hold.
    outputs = json.loads(result.stdout, parse_int=float)
    for name, output in zip(NAMES, outputs, strict=True):
        wanted = expected(fitted(name), requests_of(name)).ravel()
        assert_allclose(output, wanted, rtol=1e-9, err_msg=name)
