"""The calibration report.

``sums`` adds up rows by segment, ``scan`` tests the segments, and ``audit`` gathers the
figures, which ``text`` and ``page`` show. ``report`` does this for rows in memory, and
``external`` for a table that DuckDB or Spark holds.
"""
