"""Passes over rows, wherever they are held.

A fit reads a log in two forms. :class:`~.source.Blocks` holds the user's columns, and
is read a few times at the start, by ``_fit/start.py``. That leaves a
:class:`~.rows.RowSource` of scores, targets, weights and codes, which the rest of the
fit reads through sums by key. Memory, DuckDB and Spark each implement both.
"""
