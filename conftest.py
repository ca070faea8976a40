"""Fixtures for the tests and the doctests."""

from importlib.util import find_spec

import matplotlib.pyplot as plt
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import config_context

plt.switch_backend("Agg")

NEEDS = {
    "torch": ["skcalib/neural", "tests/neural", "docs/guides/neural.rst"],
    "lifelines": ["skcalib/debias/_auction/survival.py"],
    "skl2onnx": [
        "skcalib/serving/_onnx/converters.py",
        "tests/serving/onnx_export/test_converters.py",
    ],
    "pyspark": ["skcalib/spark", "tests/spark"],
}
collect_ignore = [
    path for module, paths in NEEDS.items() if not find_spec(module) for path in paths
]


@pytest.fixture(
    params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "pyarrow"]
)
def make_frame(request):
    """Build a frame from a dict of columns, once for each dataframe library."""
    return request.param


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    """Run the test with metadata routing off, then on."""
    with config_context(enable_metadata_routing=request.param):
        yield request.param


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
