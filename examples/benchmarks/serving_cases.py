"""Small and large logs, narrow and wide, on which every way of serving is timed."""

import argparse
from functools import partial

from reporting import best_seconds
from simulated_cases import make_wide_fields
from sklearn.base import clone

from skcalib import MBCTCalibrator, ScoreColumn

MODEL = MBCTCalibrator(ScoreColumn("score"))
#: The rows, the fields and the type of the ids.
SHAPES = [
    (1_000, 3, int),
    (1_000_000, 3, int),
    (1_000_000, 3, str),
    (100_000, 100, int),
    (100_000, 100, str),
]
#: The columns in which a table of results describes each log.
SHAPE_COLUMNS = ["Rows", "Fields", "Ids"]


def make_parser(description):
    """Return a parser with the option that shortens every log, for a quick run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the rows")
    return parser


def make_logs(scale, shapes=SHAPES):
    """Yield the description of each log, its columns and its clicks."""
    for n_rows, n_fields, kind in shapes:
        X, y = make_wide_fields(max(1000, int(scale * n_rows)), n_fields)
        X = X.astype(dict.fromkeys(X.columns[:-1], kind))
        yield [f"{len(X):,}", n_fields, "text" if kind is str else "integer"], X, y


def fit_models(scale):
    """Yield the description of each log, its columns and a default MBCT of it."""
    for shape, X, y in make_logs(scale):
        yield shape, X, clone(MODEL).fit(X, y)


def milliseconds(function, *arguments):
    """Format the least CPU time of a few calls."""
    time = 1e3 * best_seconds(partial(function, *arguments), budget=1)
    return f"{time:,.0f}" if time >= 10 else f"{time:.2f}"
