.. _bench-speed:

Speed and memory
----------------

``python examples/benchmarks/bench_speed.py``

skcalib and each peer run on the same 1,000,000 simulated rows, on one thread, each in a
process of its own. Seconds are CPU time. MB is the peak memory that fitting and
predicting add. The peers are MCGrad 0.1.5 with its defaults, 100 LightGBM trees, and
loops over groups of ``IsotonicRegression`` and of lifelines' ``KaplanMeierFitter``.

======================================  ============  =======  ======  =========  ===  ======
Work                                    Peer          Seconds  Peer's  Faster by  MB   Peer's
======================================  ============  =======  ======  =========  ===  ======
MBCT fit, 8 fields                      MCGrad        4.56     294     65 x       95   660
MBCT fit                                LightGBM      4.56     12.4    2.7 x      95   85
MBCT predict                            MCGrad        0.17     13.4    79 x
MBCT predict                            LightGBM      0.17     7.35    43 x
Group isotonic fit, 10,000 groups       scikit-learn  0.36     5.02    14 x       32   21
Group isotonic predict                  scikit-learn  0.06     1.11    18 x
Temperature fit, binary                 scikit-learn  0.04     1.28    34 x       32   115
Temperature fit, 50,000 x 100 classes   scikit-learn  0.19     1.05    5.5 x      29   85
Win rates, 1,000 groups                 lifelines     0.10     6.85    72 x       73   50
Group AUC, 20,000 users                 pandas ranks  0.06     0.36    6.1 x      6    8
Multicalibration error, 8 fields        MCGrad        2.40     28.6    12 x       64   2,414
======================================  ============  =======  ======  =========  ===  ======

The 8 fields are long-tailed, with 3 to 10,000 values. The score misses four of their
effects, two interactions and a slope that differs by field. On new rows, its log loss
is 0.00945 above the truth's. MBCT leaves 0.00138 of that, MCGrad 0.00329 and LightGBM
0.00473.

:class:`~skcalib.PositionDebiasWrapper` with ``method="pal"`` takes 1.6 times as long as
the same LightGBM fitted plainly (5.6 s against 3.5 s), and 107 MB against 25.

``n_jobs=2`` speeds up an MBCT fit 1.26 times and cross-fitting 1.35 times, by the wall
clock, with identical predictions.

**Ten times the rows.** A fit on 10,000,000 rows with 966,308 ids in one field takes this
many times as long as one on 1,000,000 rows. Memory is what the large fit adds, over the
size of the columns that it reads. The last column is the time with text ids over that
with integers, on 1,000,000 rows.

==============  ================  ===============  ======  ========
Fit             Over 103,764 ids  Over 10,000 ids  Memory  Text ids
==============  ================  ===============  ======  ========
MBCT            10.0              10.4             3.0     1.0
Group isotonic  10.9              17.1             3.9     1.2
Temperature     6.3               6.7              1.7     1.3
==============  ================  ===============  ======  ========

Group isotonic does little for each row, so it shows the cost of a hundred times the ids:
each has a prior to fit, and their tables no longer fit in the processor's cache.
