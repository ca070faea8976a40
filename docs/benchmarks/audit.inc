.. _bench-audit:

The audit: false alarms and power
---------------------------------

``python examples/benchmarks/bench_audit.py DATA``

The simulated logs have 20,000 rows and four long-tailed fields, of 200, 5,000, 20 and
3 values. The down-sampled log has 200,000 rows before sampling, and the aggregated one
10,000 cells. Each figure is the share of 200 runs, so its standard error is about 1.5
points near 5%, and at most 3.5.

**False alarms.** Clicks are drawn from the score, so every alarm at the 5% level is
false. MCGrad 0.1.5's ``MulticalibrationError`` has 20 runs. Its p-value does not allow
for the number of segments.

==============================  =======  ======
Calibrated log                  skcalib  MCGrad
==============================  =======  ======
CTR 5%                          2.0%     100.0%
CTR 0.1%                        1.5%     100.0%
CTR 50%, scores near 0 and 1    3.0%     100.0%
CTR 5%, lognormal weights       0.0%     95.0%
CTR 0.1%, lognormal weights     0.0%     60.0%
CTR 2%, 1 non-click in 50 kept  1.5%     0.0%
CTR 1%, aggregated by 30        2.0%     0.0%
==============================  =======  ======

The report stays below its nominal rate. It is most cautious with importance weights,
which costs power there.

**Power.** One item of the 200, with 1.7% of the rows, is wrong by a factor of three:
either its clicks are tripled or its score is. A run counts if the report flags that
very item, given the item field alone or all four.

===  ==================  ===================  ==================
CTR  3x clicks, 1 field  3x clicks, 4 fields  3x score, 4 fields
===  ==================  ===================  ==================
1%   32.5%               23.0%                18.5%
2%   80.0%               69.0%                65.5%
3%   95.5%               88.5%                90.5%
5%   100.0%              100.0%               100.0%
10%  100.0%              100.0%               100.0%
===  ==================  ===================  ==================

Below a click rate of 2% the error is often missed. At 1% the item has three or four
expected clicks, too few to stand out among 200 values.

**The gate.** On 800,000 rows at a CTR of 5%, one site of 20 has the PCOC shown. The
figure is the share of runs that fail with ``tolerance=0.1``.

=========  ======  ======  ====  ====  ====  =====  ======
True PCOC  0.7     0.8     0.9   1     1.1   1.2    1.3
=========  ======  ======  ====  ====  ====  =====  ======
Failed     100.0%  100.0%  0.0%  0.0%  0.0%  68.0%  100.0%
=========  ======  ======  ====  ====  ====  =====  ======

**Values.** The fields are the item and the site. For the last two columns, which have 40
runs and count any alarm, a site with 14% of the rows is wrong by a factor of three. The
Pareto amounts have no finite variance.

==================  ==========  ============  ========  ========
Amounts             Above zero  False alarms  3x value  3x score
==================  ==========  ============  ========  ========
lognormal, sigma 1  5%          0.5%          100.0%    97.5%
lognormal, sigma 1  100%        0.0%          100.0%    100.0%
lognormal, sigma 2  5%          0.0%          25.0%     0.0%
lognormal, sigma 2  100%        0.0%          100.0%    85.0%
Pareto, index 1.5   5%          0.0%          90.0%     42.5%
Pareto, index 1.5   100%        0.0%          100.0%    97.5%
Pareto, index 1.2   5%          1.5%          15.0%     15.0%
Pareto, index 1.2   100%        1.5%          97.5%     42.5%
==================  ==========  ============  ========  ========

With a thousand purchases and a very heavy tail, even a threefold error is mostly missed.
On three classes, false alarms are 2.0%.

**Real logs.** Each score is audited on its real labels, over the log's fields and their
pairs. For false alarms, the labels are then drawn from the score ten times.

========  =========  ========  =======  =======  ============
Log       Score      Segments  Flagged  p        False alarms
========  =========  ========  =======  =======  ============
avazu     gbdt       13,905    1        0.00047  0 of 10
avazu     linear     14,425    3        1.1e-07  0 of 10
ipinyou   gbdt       26,563    7        1.5e-05  0 of 10
ipinyou   linear     28,612    1        0.00026  0 of 10
amazon    gbdt       370,541   65       1.5e-11  1 of 10
amazon    linear     373,039   22       1.8e-09  0 of 10
diabetes  gbdt       28,883    14       2.2e-22  1 of 10
diabetes  linear     28,829    11       7.9e-19  0 of 10
adult     gbdt       4,133     8        7.2e-06  0 of 10
adult     linear     4,117     3        0.00021  0 of 10
porto     published  7,546     7        8.1e-07  0 of 10
========  =========  ========  =======  =======  ============

.. _bench-comparison:

The comparison: coverage of its intervals
-----------------------------------------

``python examples/benchmarks/bench_comparison.py``

Each simulated log has 5,000 rows. The truth is the change in loss of the folds' own models
on 20,000 fresh rows, from their true rates. Each figure is the share of 100 runs whose 95%
interval holds it, so its standard error is about 2 points.

===============================  =======
Comparison                       Covered
===============================  =======
Platt, on a score that is right  100.0%
Platt, on a score that is off    99.0%
Group isotonic against Platt     92.0%
Platt, forward in time           98.0%
Platt, lognormal weights         95.0%
Platt, 200 unlike users          93.0%
Platt, 1 non-click in 5 kept     98.0%
Tweedie GLM against the mean     98.0%
===============================  =======
