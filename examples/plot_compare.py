"""
Prove that a calibrator is better, and gate its release
=======================================================

Before a calibrator sets bids, it should beat the simple alternative on rows that it has
not seen, and no segment should be far off.
"""

# %%
# Compare the candidates
# ----------------------
# All are fitted on the same folds, each of which predicts later rows from earlier ones.
# The baseline is Platt scaling, since anything beats a score whose level is wrong.
from sklearn.model_selection import TimeSeriesSplit, train_test_split

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    ScoreColumn,
    TemperatureScaler,
    calibration_report,
    compare_calibrators,
)
from skcalib.datasets import make_ctr_log
from skcalib.plot import SegmentPCOCDisplay

log = make_ctr_log(150_000, as_frame=True, random_state=0)
X, X_later, y, y_later = train_test_split(log.data, log.target, shuffle=False)
raw, fields = ScoreColumn("pctr"), ["item", "category", "device"]
models = {
    "raw": raw,
    "Platt": TemperatureScaler(raw, fit_intercept=True),
    "group isotonic": IsotonicGroupCalibrator(raw, group_by=["item", "category"]),
    "MBCT": MBCTCalibrator(raw, split_by=fields),
}
result = compare_calibrators(models, X, y, cv=TimeSeriesSplit(3), baseline="Platt")
print(result)
_ = result.plot()

# %%
# Gate the winner
# ---------------
# The gate fails a score if any segment is shown to be off by more than 10%. For the raw
# score it says once that the level is wrong, and then what is wrong beyond that.
print(
    calibration_report(y_later, X_later["pctr"], groups=X_later[fields], tolerance=0.1)
)

model = models[result.best].fit(X, y)
report = calibration_report(
    y_later, model.predict_proba(X_later), groups=X_later[fields], tolerance=0.1
)
print(f"{result.best} passed: {report.passed}")
_ = SegmentPCOCDisplay.from_estimator(model, X_later, y_later, group_by="category")
