"""Fit MBCT on generated Parquet logs, through DuckDB and in memory. Needs Linux."""

import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from reporting import cpu_seconds, print_table
from scipy.special import expit
from serving_cases import MODEL, SHAPE_COLUMNS, make_logs, make_parser
from sklearn.base import clone

import skcalib.duckdb

ROWS_PER_FILE = 1_000_000


def make_part(seed):
    """Return rows whose score misses effects of item, category, device and price."""
    rng, effects, n = (
        np.random.default_rng([1, seed]),
        np.random.default_rng(0),
        ROWS_PER_FILE,
    )
    known, item = rng.normal(-3.5, 1, n), (10_000 ** rng.random(n)).astype(int)
    category, device, price = item % 50, rng.integers(3, size=n), rng.lognormal(size=n)
    missed = (
        effects.uniform(-0.7, 0.7, 10_000)[item]
        + effects.uniform(-0.7, 0.7, 50)[category]
        + effects.uniform(-0.4, 0.4, (50, 3))[category, device]
        - 0.2 * np.log(price)
    )
    sites = pa.array([f"site-{i}.example" for i in range(2000)])
    return pa.table(
        {
            "score": expit(1.25 * known + 1),
            "item": item,
            "category": category,
            "site": sites.take((2000 ** rng.random(n)).astype(int)),
            "city": rng.integers(300, size=n),
            "device": pa.array(["phone", "tablet", "desktop"]).take(device),
            "hour": rng.integers(24, size=n),
            "slot": rng.integers(8, size=n),
            "price": price.round(2),
            "click": rng.random(n) < expit(known + missed),
        }
    )


def through_duckdb(parts):
    return cpu_seconds(skcalib.duckdb.fit, MODEL, parts, "click")


def in_memory(parts):
    """Time the fit alone, without the reading of the files."""
    table = pq.read_table(parts)
    return cpu_seconds(MODEL.fit, table.drop_columns("click"), table["click"])


def with_peak(fit, parts):
    """Return the CPU seconds, the model and the process's peak resident megabytes."""
    seconds, model = fit(parts)
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return seconds, model, int(peak[1]) / 1000


def fit_both_ways(X, y, path):
    """Time a fit from a Parquet file, and reading that file to fit in memory."""

    def read_and_fit():
        table = pq.read_table(path)
        return clone(MODEL).fit(table.drop_columns("click"), table["click"])

    X.assign(click=y).to_parquet(path)
    theirs, local = cpu_seconds(read_and_fit)
    ours, fitted = cpu_seconds(skcalib.duckdb.fit, MODEL, path, "click")
    gap = np.abs(fitted.predict_proba(X) - local.predict_proba(X)).max()
    return f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", f"{gap:.0e}"


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--millions", type=int, nargs="*", default=[2, 20])
    parser.add_argument("--in-memory", type=int, default=2, help="the most millions")
    arguments, rows = parser.parse_args(), []
    context, unseen = multiprocessing.get_context("spawn"), make_part(10**6)
    with tempfile.TemporaryDirectory() as folder:
        parts = [
            f"{folder}/{i}.parquet" for i in range(max(arguments.millions, default=0))
        ]
        for seed, part in enumerate(parts):
            pq.write_table(make_part(seed), part, row_group_size=2**17)
        logs, path = make_logs(arguments.scale), Path(folder, "log.parquet")
        print_table(
            "A default MBCT, in CPU seconds",
            [*SHAPE_COLUMNS, "DuckDB", "Memory", "Ratio", "Difference"],
            [[*shape, *fit_both_ways(X, y, path)] for shape, X, y in logs],
        )
        for size in arguments.millions:
            fits = {"DuckDB": through_duckdb, "Memory": in_memory}
            first = None
            for name, fit in list(fits.items())[: 1 + (size <= arguments.in_memory)]:
                with ProcessPoolExecutor(1, context) as pool:
                    seconds, model, peak = pool.submit(
                        with_peak, fit, parts[:size]
                    ).result()
                proba = model.predict_proba(unseen)
                gap = "" if first is None else f"{np.abs(proba - first).max():.0e}"
                first = proba
                cost = f"{seconds:.0f}", f"{seconds / size:.2f}", f"{peak:.0f}"
                rows.append([f"{size * ROWS_PER_FILE:,}", name, *cost, gap])
                print(*rows[-1], flush=True)
    header = ["Rows", "Fit in", "CPU s", "CPU s a million", "Peak MB", "Difference"]
    print_table("MBCT on 8 fields", header, rows)


if __name__ == "__main__":
    main()
