.. _bench-position:

Position
--------

``python examples/benchmarks/bench_position.py DATA``

**Relevance.** Each setting is one log of 30,000 rows from
:func:`~skcalib.datasets.make_position_log`, with a non-linear truth and 500 queries of
ten items. With one seed, small differences mean nothing: ``--rows`` and ``--seeds``
enlarge the run. Every method gets 100 trees of 12 leaves.

- *ignored* leaves the position out, and *feature* serves it at 1.
- *LGBM* is LambdaMART with LightGBM's ``position``, and *XGB* is XGBoost's unbiased
  LambdaMART. A fifth of the lists is held out to turn their scores into click rates.
- *EM* is eight steps of regression EM, from a curve of one over the root rank. That
  start is near the truth, which helps it where the log says little.
- *pairs* is all-pairs intervention harvesting. It needs items that move.
- *pal* is the default wrapper, *inter.* has ``method="interaction"``, and *pal+* is also
  given ``item_column``, ``ranker_score_column`` and ``context_by=["device"]``.

The loss is the log loss of new items in the first slot, above the truth's, in
thousandths. But for trust bias, the truth is a product as in PAL, EM and all-pairs,
which favours them.

====================  =======  =======  =====  ====  ====  =====  ====  ====  ======
Setting               ignored  feature  LGBM   XGB   EM    pairs  pal   pal+  inter.
====================  =======  =======  =====  ====  ====  =====  ====  ====  ======
shuffled              67.7     11.9     11.3   14.7  14.2  10.2   8.9   7.8   9.5
noisy ranker          43.2     18.0     22.2   10.9  10.0  13.4   9.1   8.1   14.8
good ranker           41.2     44.2     52.2   12.9  9.8   14.7   9.2   7.5   40.5
perfect, new items    34.5     62.8     98.8   36.8  7.7   n/a    8.2   6.7   62.4
perfect, fixed lists  40.7     58.4     77.1   19.1  10.0  n/a    7.2   6.2   54.4
hidden quality        35.4     93.9     111.8  66.6  11.0  22.8   23.5  8.9   82.7
hidden, fixed lists   33.1     114.9    183.8  87.7  12.4  n/a    62.9  6.7   114.3
trust bias            188.7    12.3     10.1   10.6  35.7  7.3    20.3  21.8  10.1
device effects        72.4     22.9     27.8   9.1   20.6  23.8   16.8  9.8   21.1
item effects          58.3     19.7     38.5   26.1  25.3  25.0   25.5  24.0  20.9
====================  =======  =======  =====  ====  ====  =====  ====  ====  ======

*pal+* has the lowest loss in seven settings. It loses under trust bias, where all-pairs
is best, and where the effect differs by item, where position as a feature is. XGBoost
is slightly ahead under device effects. Without the extra columns, EM also beats *pal*
under hidden quality and on new items under a perfect ranker. With hidden quality and
fixed lists, *pal* is worse than ignoring position.

The next table has the rank correlation with the truth. Here ignoring position does
about as well as any method, since these rankers already sort by relevance.

====================  =======  =======  ====  ====  ====  =====  ====  ====  ======
Setting               ignored  feature  LGBM  XGB   EM    pairs  pal   pal+  inter.
====================  =======  =======  ====  ====  ====  =====  ====  ====  ======
shuffled              0.93     0.90     0.90  0.90  0.93  0.93   0.93  0.94  0.93
noisy ranker          0.93     0.84     0.84  0.91  0.90  0.89   0.91  0.92  0.88
good ranker           0.95     0.67     0.81  0.92  0.91  0.90   0.91  0.92  0.72
perfect, new items    0.96     0.78     0.76  0.92  0.93  n/a    0.93  0.94  0.78
perfect, fixed lists  0.95     0.56     0.72  0.91  0.90  n/a    0.93  0.94  0.64
hidden quality        0.93     0.69     0.74  0.90  0.90  0.87   0.89  0.90  0.77
hidden, fixed lists   0.93     0.61     0.66  0.92  0.90  n/a    0.85  0.93  0.68
trust bias            0.95     0.80     0.84  0.92  0.91  0.89   0.92  0.93  0.87
device effects        0.88     0.79     0.81  0.92  0.83  0.76   0.82  0.90  0.84
item effects          0.82     0.81     0.66  0.74  0.73  0.73   0.75  0.77  0.83
====================  =======  =======  ====  ====  ====  =====  ====  ====  ======

**Real lists.** Both logs were prepared by Wei and Jiang. Predictions are from 3 folds
of whole sessions. Log loss is in the logged slot, and the gain is against ignoring
position. Session AUC ranks each session's items by the position-free score.

``position_trivago`` (RecSys Challenge 2019) holds 120,200 impressions in ranked lists.
Every method gains about 16%, and so does LightGBM with position as a feature. The
session AUC says little here, since the clicks that it is judged by carry the bias.

========  =====================  ========  =====  ===========
Learner   Model                  Log loss  Gain   Session AUC
========  =====================  ========  =====  ===========
logistic  ignoring position      0.2568    0.0%   0.562
logistic  position as a feature  0.2287    10.9%  0.569
logistic  pal                    0.2159    15.9%  0.571
logistic  tower                  0.2155    16.1%  0.568
logistic  interaction            0.2155    16.1%  0.568
LightGBM  ignoring position      0.2577    0.0%   0.545
LightGBM  position as a feature  0.2161    16.2%  0.539
LightGBM  pal                    0.2169    15.8%  0.536
LightGBM  tower                  0.2168    15.8%  0.537
LightGBM  interaction            0.2161    16.1%  0.541
========  =====================  ========  =====  ===========

``position_expedia`` (ICDM 2013) holds 64,650 impressions, in lists that appear to be
shuffled, so its session AUC is a fair test. Debiasing does not clearly improve the
ranking. It does avoid the loss that LightGBM suffers with position as a feature.

========  =====================  ========  ====  ===========
Learner   Model                  Log loss  Gain  Session AUC
========  =====================  ========  ====  ===========
logistic  ignoring position      0.1598    0.0%  0.662
logistic  position as a feature  0.1585    0.8%  0.661
logistic  pal                    0.1582    1.0%  0.662
logistic  tower                  0.1582    1.0%  0.661
logistic  interaction            0.1582    1.0%  0.661
LightGBM  ignoring position      0.1584    0.0%  0.676
LightGBM  position as a feature  0.1569    1.0%  0.660
LightGBM  pal                    0.1561    1.4%  0.677
LightGBM  tower                  0.1559    1.5%  0.682
LightGBM  interaction            0.1561    1.4%  0.671
========  =====================  ========  ====  ===========
