.. _bench-drift:

Tracking drift
--------------

``python examples/benchmarks/bench_drift.py DATA``

:class:`~skcalib.RefineCalibrator` runs with its defaults. Every block of rows is
predicted before it is learned.

**Update periods.** Three real logs of about 120,000 rows have a time, six or seven
fields and a LightGBM score. The calibrator is fitted on the first half or three
quarters, and then learns once a period. Each figure is the fall in log loss from the raw
score's, in percent. In brackets is that of Platt scaling, refitted on all earlier rows at
the same moments. The calibrator beats the raw score in every case, and Platt in all but
one: half of ``oulad``, never updated. A short fit that is never updated can lose to
either, if the stream later moves the other way.

=======  ===  ==========  ==========  ==========  ==========
Log      Fit  Day         Week        30 days     Never
=======  ===  ==========  ==========  ==========  ==========
flights  50%  3.7 (-0.9)  2.6 (-1.1)  3.1 (-1.8)  2.0 (-2.8)
flights  75%  1.6 (0.2)   2.5 (0.1)   1.5 (-0.2)  0.8 (0.1)
oulad    50%  25.1 (4.6)  23.3 (4.6)  15.9 (4.5)  3.9 (4.3)
oulad    75%  26.8 (1.1)  25.4 (1.1)  22.8 (1.1)  12.7 (0.7)
tafeng   50%  4.6 (2.1)   4.1 (2.0)   3.5 (1.9)   3.4 (1.8)
tafeng   75%  5.4 (3.2)   5.1 (3.2)   5.0 (3.2)   5.0 (3.2)
=======  ===  ==========  ==========  ==========  ==========

**Strong drift.** ``drift_bank`` is 25,188 rows of UCI Bank Marketing (Moro et al., 2014)
in date order, scored by a model of the 16,000 rows before them. Blocks hold 500 rows,
and the fields are ``contact``, ``poutcome`` and ``job``. The peer is a rolling offset:
the shift of the logit that would have calibrated the last rows. The first 1,000 rows
fill its window and are not scored.

===========================  ========  ==================
Method                       Log loss  Against 1,000 rows
===========================  ========  ==================
Raw score                    0.4964    +28.0%
Rolling offset, 1,000 rows   0.3877    +0.0%
Rolling offset, 500 rows     0.3876    -0.0%
RefineCalibrator, no fields  0.3808    -1.8%
RefineCalibrator             0.3715    -4.2%
===========================  ========  ==================

**No drift.** The score from :func:`~skcalib.datasets.make_ctr_log` is the truth, and
the calibrator is given 1,000 items, 20 categories and 3 devices to find nothing in.
The table shows the change in log loss against the raw score, over ten seeds. A stream
of only a few hundred clicks pays about 0.05%.

=====  =======  =====  =======  ===========
CTR    Rows     Block  Mean     Worst of 10
=====  =======  =====  =======  ===========
20.0%  20,000   500    +0.002%  +0.027%
2.0%   20,000   500    +0.054%  +0.172%
0.1%   200,000  5,000  +0.030%  +0.110%
=====  =======  =====  =======  ===========

**Simulated drift.** The same log's true logit jumps twice, follows a sine, moves by
category, or flattens. At a CTR of 20% there are 50,000 rows in blocks of 500, and at
0.5% there are 300,000 in blocks of 3,000. Each figure is the expected log loss above
the truth's, in percent, as a mean of three seeds. On gradual drift the best rolling
window beats the calibrator, but no window is good everywhere.

=====  ==========  =====  ==========  ===========  ============  ======
CTR    Drift       Raw    Last 1,000  Last 10,000  Last 100,000  Refine
=====  ==========  =====  ==========  ===========  ============  ======
20.0%  none        0.000  0.098       0.012        0.007         0.009
20.0%  abrupt      4.596  0.487       2.171        4.069         0.379
20.0%  gradual     1.989  0.160       1.893        2.013         0.378
20.0%  by segment  3.151  2.662       2.633        2.790         0.837
20.0%  slope       1.466  1.347       1.282        1.332         0.084
0.5%   none        0.000  2.126       0.225        0.046         0.028
0.5%   abrupt      2.606  1.881       0.460        1.977         0.319
0.5%   gradual     1.075  2.096       0.302        1.356         0.516
0.5%   by segment  1.955  3.672       1.862        1.741         1.012
0.5%   slope       1.087  3.296       0.992        0.767         0.288
=====  ==========  =====  ==========  ===========  ============  ======

**Speed.** The fits read 1,000,000 rows with the same three fields as text, and up to
100,000 items. The update follows that fit. Times are CPU time on one thread.

========================  =======
Call                      Seconds
========================  =======
MBCTCalibrator.fit        1.06
fit                       0.88
partial_fit, 10,000 rows  0.05
========================  =======
