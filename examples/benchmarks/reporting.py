"""What the benchmarks share: the data argument, timing, intervals and tables."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats


def make_parser(description):
    """Return a parser whose optional argument is the folder of real data."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", nargs="?", type=Path, help="folder of real data (see the manual)"
    )
    return parser


def cpu_seconds(function, *args, **kwargs):
    """Return the CPU time of one call, and its result."""
    start = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - start, result


def best_seconds(function, repeats=5, budget=0.3):
    """Return the least CPU time of some calls. They stop after ``budget`` seconds."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        times.append(cpu_seconds(function)[0])
    return min(times)


def excess_log_loss(true_proba, proba):
    """Return the expected log loss above the truth's own: the mean KL divergence."""
    p, q = true_proba, np.clip(proba, 1e-15, 1 - 1e-15)
    return float(np.mean(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))))


def interval(values, digits=4):
    """Format the mean over seeds with its 95% t interval. Pass differences to pair."""
    mean = np.mean(values)
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean:.{digits}f} [{mean - half:.{digits}f}, {mean + half:.{digits}f}]"


def print_table(title, header, rows):
    """Print rows as a reStructuredText simple table."""
    cells = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = "  ".join("=" * width for width in widths)
    head, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    print(title, "", rule, head, rule, *body, rule, "", sep="\n", flush=True)
