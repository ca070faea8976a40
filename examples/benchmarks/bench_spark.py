"""Fit calibrators on generated Parquet logs with a local Spark. Needs psutil."""

import logging
import os
import sys
import tempfile
import threading
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import psutil
from pyspark.sql import SparkSession
from reporting import cpu_seconds, print_table
from serving_cases import MODEL, SHAPE_COLUMNS, SHAPES, make_logs, make_parser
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
COSTS = ["Fit, s", "Passes", "Trees", "Driver MB", "Transform, s"]
IN_MEMORY = ["Fit in memory, s", "predict_proba, s", "Difference"]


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

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.done.set()
        self.join()
        self.seconds = self.sample() - self.before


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
    """Fit and transform, and return the model with the figures of ``COSTS``."""
    passes, logger = BufferingHandler(10**6), logging.getLogger("skcalib.spark")
    logger.setLevel(logging.INFO)
    logger.addHandler(passes)
    with Meter() as fit:
        fitted = skcalib.spark.fit(model, frame, "click")
    logger.removeHandler(passes)
    with Meter() as transform:
        skcalib.spark.transform(fitted, frame).selectExpr("SUM(proba)").collect()
    stage = fitted.map_.second_stage
    return fitted, [
        f"{fit.seconds:.0f}",
        len(passes.buffer),
        len(stage.trees) if stage else 0,
        f"{fit.resident / 1e6:.0f}",
        f"{transform.seconds:.1f}",
    ]


def in_memory(fitted, table):
    """Fit and predict the same rows here, and return the figures of ``IN_MEMORY``."""
    X = table.drop_columns("click")
    fit, local = cpu_seconds(clone(fitted).fit, X, table["click"])
    predict, proba = cpu_seconds(local.predict_proba, X)
    gap = np.abs(proba - fitted.predict_proba(X)).max()
    return f"{fit:.1f}", f"{predict:.2f}", f"{gap:.0e}"


def time_models(frames):
    """Time each model on each frame, and in memory on the smallest."""
    rows, smallest = [], {}
    for n, frame in frames.items():
        for name, model in MODELS.items():
            fitted, cost = measure(model, frame)
            smallest.setdefault(name, fitted)
            rows.append([name, f"{n:,}", *cost])
            print(*rows[-1], file=sys.stderr)
    print_table("On Spark, in CPU time", ["Model", "Rows", *COSTS], rows)
    # This collects the rows, so it comes after the driver's memory has been read.
    table = frames[min(frames)].toArrow()
    rows = [[n, f"{len(table):,}", *in_memory(m, table)] for n, m in smallest.items()]
    print_table("In memory", ["Model", "Rows", *IN_MEMORY], rows)


def time_shapes(spark, folder, scale):
    """Time a default MBCT on the smallest log, and on the widest one of text ids."""
    rows = []
    for i, (shape, X, y) in enumerate(make_logs(scale, [SHAPES[0], SHAPES[-1]])):
        X.assign(click=y).to_parquet(path := str(folder / f"{i}.parquet"))
        fitted, cost = measure(MODEL, frame := spark.read.parquet(path))
        rows.append([*shape, *cost, *in_memory(fitted, frame.toArrow())])
    header = [*SHAPE_COLUMNS, *COSTS, *IN_MEMORY]
    print_table("On Spark and in memory, in CPU time", header, rows)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[4_000_000])
    parser.add_argument(
        "--shapes", action="store_true", help="time a tiny log and a wide one instead"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, start_spark(Path(folder)) as spark:
        # Python workers start, and import skcalib, outside of the measurements.
        warm = generate(spark, 10_000, Path(folder) / "warm")
        skcalib.spark.fit(MODELS["Group isotonic"], warm, "click")
        if arguments.shapes:
            time_shapes(spark, Path(folder), arguments.scale)
        else:
            sizes = [int(arguments.scale * n) for n in sorted(arguments.rows)]
            time_models({n: generate(spark, n, Path(folder) / f"{n}") for n in sizes})


if __name__ == "__main__":
    main()
