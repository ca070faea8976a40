"""Displays in scikit-learn's manner. They need matplotlib."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "skcalib.plot needs matplotlib. In a clone of skcalib, install the extra: "
        'pip install ".[plot]"'
    ) from error

from skcalib.plot._comparison import ComparisonDisplay
from skcalib.plot._delay import DelayCurveDisplay
from skcalib.plot._field_effect import FieldEffectDisplay
from skcalib.plot._over_time import PCOCOverTimeDisplay
from skcalib.plot._position import PositionEffectDisplay
from skcalib.plot._reliability import ReliabilityDisplay
from skcalib.plot._segments import SegmentPCOCDisplay
from skcalib.plot._win_rate import WinRateDisplay

__all__ = [
    "ComparisonDisplay",
    "DelayCurveDisplay",
    "FieldEffectDisplay",
    "PCOCOverTimeDisplay",
    "PositionEffectDisplay",
    "ReliabilityDisplay",
    "SegmentPCOCDisplay",
    "WinRateDisplay",
]
