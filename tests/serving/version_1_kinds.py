"""A log with each type of column, as the files in ``version_1/kinds`` were fitted on.

Those files hold the levels, labels and parameters that the other files do not. Their
answers depend on these rows, which therefore never change.
"""

import datetime as dt
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-03-09")


def make_rows(n_rows=30, n_levels=5):
    """Return rows that cycle through the levels. The fits saw the first four."""
    row = np.arange(n_rows)
    level = row % n_levels
    time = pd.Series(START + pd.to_timedelta(level * 12, "h"))
    return pd.DataFrame(
        {
            "pctr": 0.1 + row % 7 / 20,
            "level": level,
            "clock": START + pd.to_timedelta(row, "s"),
            "row": row,
            "date": [dt.date(2024, 3, 1 + i) for i in level],
            "time": time,
            "zoned": time.dt.tz_localize("Asia/Tokyo"),
            "time_of_day": [dt.time(i, 30) for i in level],
            "period": [pd.Period("2024-01", "M") + i for i in level],
            "duration": (level * 10**9).astype("timedelta64[ns]"),
            "bytes": [b"\xff%d" % i for i in level],
            "uuid": [UUID(int=int(i)) for i in level],
            "unsigned": np.uint64(2**64 - 1) - level.astype(np.uint64),
            "wide": [10**30 + int(i) for i in level],
            "decimal": [Decimal(int(i)) / 4 for i in level],
            "whole_float": level.astype(float),
            "empty": None,
        }
    )
