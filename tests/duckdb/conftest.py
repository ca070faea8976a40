"""Small tables, read in blocks so small that every pass has several."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skcalib.datasets import make_ctr_log


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("skcalib.duckdb._source.BLOCK_BYTES", 1)
    monkeypatch.setattr("skcalib.duckdb._source.BATCH_ROWS", 2048)


@pytest.fixture(scope="session")
def log():
    made = make_ctr_log(
        6000,
        n_items=60,
        n_categories=6,
        ctr=0.2,
        miscalibration=2,
        as_frame=True,
        random_state=0,
    )
    frame = made.data[["pctr", "item", "category", "device"]].assign(click=made.target)
    return pa.Table.from_pandas(frame, preserve_index=False)


@pytest.fixture
def write(tmp_path):
    """Write a table as three Parquet parts, and return their folder."""

    def write(table):
        (folder := tmp_path / "it's a log").mkdir()
        for i, rows in enumerate(np.array_split(np.arange(len(table)), 3)):
            pq.write_table(table.take(rows), folder / f"part-{i}.parquet")
        return folder

    return write


@pytest.fixture
def scratch(tmp_path):
    """A scratch folder, which every test must leave empty."""
    (folder := tmp_path / "scratch").mkdir()
    yield folder
    assert not list(folder.iterdir())
