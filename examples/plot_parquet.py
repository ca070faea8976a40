"""
Calibrate Parquet files that do not fit in memory
=================================================

Fit on a folder of Parquet parts, score another, and audit the result. No step holds
more than a block of rows, so the same lines serve a hundred million of them.
"""

# %%
# A log in daily parts
# --------------------
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

import skcalib.duckdb
from skcalib import MBCTCalibrator, ScoreColumn
from skcalib.datasets import make_ctr_log

log = make_ctr_log(200_000, n_categories=12, as_frame=True, random_state=0)
fields = ["item", "category", "device"]
rows = log.data[["pctr", *fields]].assign(click=log.target)
folder = TemporaryDirectory()
for day in range(4):
    rows[day::4].to_parquet(Path(folder.name, f"day-{day}.parquet"), index=False)

# %%
# Fit on three days, and audit the fourth
# ---------------------------------------
model = MBCTCalibrator(ScoreColumn("pctr"), split_by=fields)
fitted = skcalib.duckdb.fit(model, f"{folder.name}/day-[012].parquet", "click")
scored = skcalib.duckdb.transform(fitted, f"{folder.name}/day-3.parquet")
report = skcalib.duckdb.calibration_report(scored, "click", ["pctr", "proba"], fields)
print(report.summary[["model", "n_flagged", "pcoc", "log_loss"]])

# %%
# The result is a relation, so DuckDB can sum it.
sums = scored.aggregate(
    "category, sum(pctr) / sum(click) AS raw, sum(proba) / sum(click) AS calibrated"
).df()
folder.cleanup()

_, ax = plt.subplots(layout="constrained")
ax.axhline(1, color="gray", linewidth=1)
ax.plot("category", "raw", "o", data=sums, label="Logged score")
ax.plot("category", "calibrated", "o", data=sums, label="Calibrated")
ax.set(xlabel="Category", ylabel="Predicted / observed clicks")
ax.legend()
plt.show()
