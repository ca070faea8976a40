"""
Serve a calibrator with ONNX
============================

Export a fitted calibrator, and score a request's candidates in ONNX Runtime, as a
server in Java or Go would.
"""

# %%
# Fit and export
# --------------
import time

import matplotlib.pyplot as plt
import numpy as np
from onnxruntime import InferenceSession

from skcalib import MBCTCalibrator, ScoreColumn, to_onnx
from skcalib.datasets import make_ctr_log

log = make_ctr_log(60_000, as_frame=True, random_state=0)
X = log.data[["pctr", "item", "category", "bid"]]
model = MBCTCalibrator(ScoreColumn("pctr"), split_by=["item", "category", "bid"])
model.fit(X[:50_000], log.target[:50_000])

session = InferenceSession(to_onnx(model).SerializeToString())
for column in session.get_inputs():
    print(f"{column.name}: {column.type}")

# %%
# One request
# -----------
# Each input has an entry for each candidate. The second item is new, the third is
# missing, and the last candidate has no score.
missing = np.iinfo(np.int64).min
request = {
    "pctr": np.array([0.05, 0.05, 0.05, np.nan]),
    "item": np.array([3, 10**12, missing, 3]),
    "category": np.array([1, 1, 1, 1]),
    "bid": np.array([1.0, 1.0, 1.0, 1.0]),
}
print(session.run(["proba"], request)[0])


# %%
# Time for a request
# ------------------
def milliseconds(function, *arguments):
    """Return the shortest of 20 calls."""
    times = []
    for _ in range(20):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


sizes = [1, 10, 200, 1000, 10_000]
frames = [X[-size:] for size in sizes]
feeds = [{name: frame[name].to_numpy() for name in frame} for frame in frames]
gap = np.abs(session.run(None, feeds[-1])[0] - model.predict_proba(frames[-1])[:, 1])
print(f"ONNX and predict_proba differ by at most {gap.max():.0e}")

_, ax = plt.subplots(layout="constrained")
in_python = [milliseconds(model.predict_proba, frame) for frame in frames]
in_onnx = [milliseconds(session.run, None, feed) for feed in feeds]
ax.loglog(sizes, in_python, "o-", label="predict_proba")
ax.loglog(sizes, in_onnx, "o-", label="ONNX Runtime")
ax.set(xlabel="Candidates in a request", ylabel="Milliseconds")
ax.legend()
plt.show()
