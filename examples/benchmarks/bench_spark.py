"""Fit calibrators on generated Parquet logs with a local Spark. Needs psutil."""

import argparse
import logging
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import psutil
from pyspark.sql import SparkSession
from reporting import cpu_seconds, print_table
from sklearn.base import clone

import skcalib.spark
from skcalib import IsotonicGroupCalibrator, MBCTCalibrator, ScoreColumn

SCORE = ScoreColumn("pctr")
FIELDS = ["item", "category", "device", "hour"]
MODELS = {
    "Group isotonic": IsotonicGroupCalibrator(SCORE, group_by=FIELDS[:2]),
    "MBCT, tables only": MBCTCalibrator(SCORE, split_by=FIELDS, second_stage=None),
    "MBCT": MBCTCalibrator(SCORE, split_by=FIELDS),
}
ROWS_PER_FILE = 4_000_000


class Meter(threading.Thread):
    """Samples this process's memory, and the CPU time of it, the JVM and workers."""

    def __init__(self):
        super().__init__(daemon=True)
        self.done, self.cpu, self.resident = threading.Event(), {}, 0
        self.before = self.sample()

    def sample(self):
        driver = psutil.Process()
        self.resident = max(self.resident, driver.memory_info().rss)
        for process in [driver, *driver.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                self.cpu[process.pid] = sum(process.cpu_times()[:2])
        return sum(self.cpu.values())

    def run(self):
        while not self.done.wait(0.5):
            self.sample()

    def stop(self):
        self.done.set()
        self.join()
        return self.sample() - self.before


def start_spark(folder):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.local.dir": str(folder / "local"),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        # One partition for each file, so that the larger log is merged by a shuffle.
        "spark.sql.files.openCostInBytes": "128m",
    }
    return SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()


def generate(spark, n_rows, path):
    """Write a log whose score misses effects of item, category and device."""

    def effect(columns, size):
        return f"{size} * (PMOD(XXHASH64({columns}), 1001) / 500 - 1)"

    missed = " + ".join(
        [
            effect("item", 0.7),
            effect("category, 1", 0.7),
            effect("category, device", 0.4),
        ]
    )
    rows = spark.range(0, n_rows, 1, max(2, -(-n_rows // ROWS_PER_FILE))).selectExpr(
        "RANDN(1) - 3.5 AS known",
        "BIGINT(POWER(10001, RAND(2))) AS item",
        "INT(3 * RAND(3)) AS device",
        "INT(24 * RAND(4)) AS hour",
    )
    rows.selectExpr("*", "item % 50 AS category").selectExpr(
        "1 / (1 + EXP(-1.25 * known - 1)) AS pctr",
        "item",
        "category",
        "device",
        "hour",
        f"INT(RAND(5) < 1 / (1 + EXP(-known - ({missed})))) AS click",
    ).write.parquet(str(path))
    return spark.read.parquet(str(path))


def measure(model, frame):
    """Fit, and return the model with the cost of fitting it."""
    passes, logger = BufferingHandler(10**6), logging.getLogger("skcalib.spark")
    logger.setLevel(logging.INFO)
    logger.addHandler(passes)
    meter, start = Meter(), time.perf_counter()
    meter.start()
    fitted = skcalib.spark.fit(model, frame, "click")
    wall, cpu = time.perf_counter() - start, meter.stop()
    logger.removeHandler(passes)
    cells = sum(len(table.cells) for table in fitted.map_.tables)
    cost = [f"{wall:.0f}", f"{cpu:.0f}", len(passes.buffer), f"{cells:,}"]
    return fitted, [*cost, f"{meter.resident / 1e6:.0f}"]


def compare(frame, fits):
    """Fit the same rows in memory. This collects them, so it must come last."""
    table, rows = frame.toArrow(), []
    X = table.drop_columns("click")
    for name, fitted in fits.items():
        seconds, local = cpu_seconds(clone(fitted).fit, X, table["click"])
        gap = np.abs(local.predict_proba(X) - fitted.predict_proba(X)).max()
        rows.append([name, f"{len(X):,}", f"{seconds:.1f}", f"{gap:.0e}"])
    print_table("In memory", ["Model", "Rows", "CPU s", "Largest difference"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3_000_000, 30_000_000])
    sizes = sorted(parser.parse_args().rows)
    with tempfile.TemporaryDirectory() as folder, start_spark(Path(folder)) as spark:
        frames = {n: generate(spark, n, Path(folder) / f"{n}") for n in sizes}
        # Python workers start, and import skcalib, outside of the measurements.
        warm = generate(spark, 10_000, Path(folder) / "warm")
        skcalib.spark.fit(MODELS["Group isotonic"], warm, "click")
        rows, smallest = [], {}
        for n, frame in frames.items():
            for name, model in MODELS.items():
                fitted, cost = measure(model, frame)
                smallest.setdefault(name, fitted)
                rows.append([name, f"{n:,}", *cost])
                print(*rows[-1], file=sys.stderr)
        header = ["Model", "Rows", "Wall s", "CPU s", "Passes", "Cells"]
        print_table("On Spark", [*header, "Driver MB"], rows)
        compare(frames[sizes[0]], smallest)


if __name__ == "__main__":
    main()
