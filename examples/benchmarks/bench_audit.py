"""False alarms and power of calibration_report, beside MCGrad's test if installed."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
from reporting import make_parser, print_table
from scipy.special import expit, softmax

from skcalib.metrics import calibration_report

N_ROWS, N_RUNS, N_PEER_RUNS, N_REAL_RUNS = 20_000, 200, 20, 10


def zipf(rng, n_values, n_rows):
    share = 1 / np.arange(1, n_values + 1)
    return rng.choice(n_values, n_rows, p=share / share.sum())


def simulate(rng, ctr, spread=0.8, n_rows=N_ROWS):
    """Return true rates, and four fields of which the item has 200 values."""
    rate = expit(np.log(ctr / (1 - ctr)) + spread * rng.normal(size=n_rows))
    rate = (rate * ctr / rate.mean()).clip(max=1)
    sizes = {"item": 200, "user": 5000, "site": 20, "device": 3}
    return rate, pd.DataFrame({name: zipf(rng, n, n_rows) for name, n in sizes.items()})


def calibrated(rng, ctr, spread=0.8):
    """Return the arguments of a report on a log with nothing wrong."""
    rate, fields = simulate(rng, ctr, spread)
    return rng.random(N_ROWS) < rate, rate, fields, None


def reweighted(rng, ctr):
    clicked, rate, fields, _ = calibrated(rng, ctr)
    return clicked, rate, fields, rng.lognormal(0, 1.5, N_ROWS)


def down_sampled(rng, ctr):
    rate, fields = simulate(rng, ctr, n_rows=10 * N_ROWS)
    clicked = rng.random(len(rate)) < rate
    kept = clicked | (rng.random(len(rate)) < 1 / 50)
    return clicked[kept], rate[kept], fields[kept], np.where(clicked[kept], 1, 50)


def aggregated(rng, ctr):
    rate, fields = simulate(rng, ctr, n_rows=N_ROWS // 2)
    clicks, rows = rng.binomial(30, rate), np.tile(np.arange(len(rate)), 2)
    clicked = np.repeat([True, False], len(rate))
    return clicked, rate[rows], fields.iloc[rows], np.append(clicks, 30 - clicks)


def planted(rng, ctr, factor, fields):
    """Make the true rate of item 9, 1.7% of the rows, ``factor`` times its score."""
    score, columns = simulate(rng, ctr)
    rate = np.where(columns["item"] == 9, factor * score, score)
    return rng.random(N_ROWS) < rate, score, columns[fields], None


def over_predicted(rng, ctr, fields):
    """Make the score of item 9 three times its true rate."""
    clicked, rate, groups, _ = planted(rng, ctr, 1, fields)
    return clicked, np.where(groups.item == 9, 3 * rate, rate).clip(max=1), groups, None


def many_classes(rng):
    _, fields = simulate(rng, 0.05)
    z = rng.normal(size=(N_ROWS, 3)) - [0, 2, 4]
    return (
        (z + rng.gumbel(size=z.shape)).argmax(axis=1),
        softmax(z, axis=1),
        fields,
        None,
    )


#: Amounts with a mean of 1.
AMOUNTS = {
    "lognormal, sigma 1": lambda rng: rng.lognormal(-0.5, 1, N_ROWS),
    "lognormal, sigma 2": lambda rng: rng.lognormal(-2, 2, N_ROWS),
    "Pareto, index 1.5": lambda rng: (1 + rng.pareto(1.5, N_ROWS)) / 3,
    "Pareto, index 1.2": lambda rng: (1 + rng.pareto(1.2, N_ROWS)) / 6,
}


def values(rng, amounts, share_positive, factor=1):
    """Make the true mean of site 1, 14% of the rows, ``factor`` times its score."""
    rate, fields = simulate(rng, 0.05)
    chance = rate if share_positive < 1 else 1
    y = (rng.random(N_ROWS) < chance) * rate / chance * AMOUNTS[amounts](rng)
    return (
        y * np.where(fields.site == 1, factor, 1),
        rate,
        fields[["item", "site"]],
        None,
    )


def gate_fails(rng, pcoc):
    """Gate 800,000 rows, as counts, at 10%, with one site of 20 off by ``pcoc``."""
    site, score = np.tile(np.arange(20), 10), np.repeat(np.linspace(0.01, 0.09, 10), 20)
    clicks = rng.binomial(4000, score / np.where(site == 0, pcoc, 1))
    return not calibration_report(
        np.repeat([1, 0], 200),
        np.tile(score, 2),
        groups=np.tile(site, 2),
        sample_weight=np.append(clicks, 4000 - clicks),
        tolerance=0.1,
    ).passed


def report(clicked, score, groups, weight):
    return calibration_report(clicked, score, groups=groups, sample_weight=weight)


def alarm(*log):
    return report(*log).p_value <= 0.05


def names_the_item(*log):
    segments = report(*log).segments.query("p_value <= 0.05")
    return ((segments.field == "item") & (segments.value == "9")).any()


def peer_alarm(clicked, score, groups, weight):
    from mcgrad.metrics import MulticalibrationError

    frame = groups.astype(str).reset_index(drop=True)
    frame = frame.assign(y=clicked * 1, p=score, w=1.0 if weight is None else weight)
    test = MulticalibrationError(frame, "y", "p", "w", list(groups))
    return test.mce_pvalue <= 0.05


def share(test, n_runs, make_log, *args):
    hits = [test(*make_log(np.random.default_rng(s), *args)) for s in range(n_runs)]
    return f"{np.mean(hits):.1%}"


def real_logs(folder):
    """Audit each real score, then again with labels that are drawn from the score."""
    rows, rng = [], np.random.default_rng(0)
    for name, about in json.loads((folder / "sets.json").read_text()).items():
        log = pd.read_parquet(folder / f"{name}.parquet")
        fields = log[about["fields"]]
        for column in log.columns.intersection(["gbdt", "linear", "published"]):
            score = log[column]
            found = report(log["label"], score, fields, None).summary.iloc[0]
            draws = rng.random((N_REAL_RUNS, len(log))) < score.to_numpy()
            alarms = sum(alarm(clicked, score, fields, None) for clicked in draws)
            counts = f"{found.n_tested:,}", found.n_flagged, f"{found.p_value:.2g}"
            rows.append([name, column, *counts, f"{alarms} of {N_REAL_RUNS}"])
    header = ["Log", "Score", "Segments", "Flagged", "p", "False alarms"]
    print_table("Real logs", header, rows)


def false_alarms():
    nulls = {
        "CTR 5%": (calibrated, 0.05),
        "CTR 0.1%": (calibrated, 0.001),
        "CTR 50%, scores near 0 and 1": (calibrated, 0.5, 4),
        "CTR 5%, lognormal weights": (reweighted, 0.05),
        "CTR 0.1%, lognormal weights": (reweighted, 0.001),
        "CTR 2%, 1 non-click in 50 kept": (down_sampled, 0.02),
        "CTR 1%, aggregated by 30": (aggregated, 0.01),
    }
    rows = []
    for name, log in nulls.items():
        peer = share(peer_alarm, N_PEER_RUNS, *log) if find_spec("mcgrad") else "-"
        rows.append([name, share(alarm, N_RUNS, *log), peer])
    print_table("False alarms at 5%", ["Calibrated log", "skcalib", "MCGrad"], rows)


def power():
    four = ["item", "user", "site", "device"]
    rows = [
        [
            f"{ctr:.0%}",
            *(
                share(names_the_item, N_RUNS, planted, ctr, 3, f)
                for f in (["item"], four)
            ),
            share(names_the_item, N_RUNS, over_predicted, ctr, four),
        ]
        for ctr in (0.01, 0.02, 0.03, 0.05, 0.1)
    ]
    header = ["CTR", "3x clicks, 1 field", "3x clicks, 4 fields", "3x score, 4 fields"]
    print_table("Runs that flag the wrong item", header, rows)


def other_outcomes():
    rows = [
        [
            amounts,
            f"{positive:.0%}",
            share(alarm, N_RUNS, values, amounts, positive),
            *(
                share(alarm, N_RUNS // 5, values, amounts, positive, f)
                for f in (3, 1 / 3)
            ),
        ]
        for amounts in AMOUNTS
        for positive in (0.05, 1)
    ]
    header = ["Amounts", "Above zero", "False alarms", "3x value", "3x score"]
    print_table("Values", header, rows)
    print("False alarms on three classes:", share(alarm, N_RUNS, many_classes), "\n")


def gate():
    errors = 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3
    failed = [share(gate_fails, N_RUNS, lambda rng, e=e: (rng, e)) for e in errors]
    print_table("The gate at 10%", ["True PCOC", *errors], [["Failed", *failed]])


def main():
    data = make_parser(__doc__).parse_args().data
    for table in (false_alarms, power, other_outcomes, gate):
        table()
    if data:
        real_logs(data / "scored")


if __name__ == "__main__":
    main()
