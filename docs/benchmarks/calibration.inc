.. _bench-calibration:

Calibration
-----------

``python examples/benchmarks/bench_calibration.py DATA``

**Real logs.** Six logs give 11 cases. ``gbdt`` is a LightGBM and ``linear`` a one-hot
logistic regression, both trained on other rows with the same fields among their
features. Each of five folds is predicted from the other four. The gain is the fall in
log loss from the raw score's, in percent ("points"). All parameters are the defaults.
MBCT and MCGrad 0.1.5 get all the fields, and group isotonic only the hierarchy. The
Platt, Isotonic and MCGrad columns are read from ``scored/sets.json``, not run again.

==================  =====  ========  ======  ==============  =====
Case                Platt  Isotonic  MCGrad  Group isotonic  MBCT
==================  =====  ========  ======  ==============  =====
avazu gbdt          0.65   0.79      1.14    1.09            1.56
avazu linear        1.57   -1.94     2.19    2.72            2.71
ipinyou gbdt        -0.12  0.44      0.00    0.91            1.99
ipinyou linear      1.69   -0.10     0.00    1.89            1.77
amazon gbdt         1.62   2.20      11.09   13.05           19.16
amazon linear       0.13   -0.69     6.85    9.07            14.40
diabetes gbdt       -0.01  -0.37     0.52    0.23            1.67
diabetes linear     0.78   0.52      0.76    0.91            1.93
adult gbdt          0.11   -0.50     0.89    0.61            1.10
adult linear        -0.00  -0.81     0.85    0.52            0.83
porto published     0.21   0.14      0.99    1.25            1.23
mean                0.60   -0.03     2.30    2.93            4.40
worst, less Platt   0.00   -3.50     -1.69   0.12            0.08
cases above MCGrad  2      1         0       7               10
==================  =====  ========  ======  ==============  =====

MBCT gains 1.9 times as much as MCGrad. It trails on ``adult linear``, whose few, small
fields leave many weak interactions. These cases were in view while the defaults were
designed, so they are not a blind test.

**As published.** With ``shrinkage=None``, the calibrators follow the papers and overfit
these logs. SIR is smoothed isotonic regression by group, with the default
``min_group_size`` and with 2,000. The trees are 8 of depth 5, split on the closed-form
MDCE or on 20 sampled views.

==================  ======  =========  ===========  ==================
Case                SIR     SIR, 2000  Plain trees  Plain trees, views
==================  ======  =========  ===========  ==================
avazu gbdt          -23.79  0.36       -0.04        -0.00
avazu linear        -24.39  1.14       0.20         -0.09
ipinyou gbdt        -7.98   -0.63      0.69         0.13
ipinyou linear      -7.70   1.20       0.36         -0.58
amazon gbdt         -69.37  1.08       -5.12        1.83
amazon linear       -71.46  -1.34      -2.94        -0.70
diabetes gbdt       -11.53  -0.36      -0.06        -0.03
diabetes linear     -11.31  0.34       0.54         0.09
adult gbdt          -3.06   -2.29      -4.79        -5.36
adult linear        -3.15   -2.21      -0.99        -0.34
porto published     -1.00   0.33       0.02         0.02
mean                -21.34  -0.22      -1.10        -0.46
worst, less Platt   -71.59  -2.40      -6.74        -5.47
cases above MCGrad  0       1          2            1
==================  ======  =========  ===========  ==================

**Simulated truth.** Each model is fitted on 200,000 rows and tested on as many, over five
seeds. The figure is the log loss above the truth's, in units of 0.00001. In the first
log the score is already right, so any correction is a cost. In the second, two groups
have different step-like distortions, which is where group isotonic is the better tool.

=========================  =======================  =================  ====================
Log                        Platt                    Group isotonic     MBCT
=========================  =======================  =================  ====================
Calibrated, 8 idle fields  0.6 [-0.0, 1.2]          0.9 [0.3, 1.4]     0.6 [-0.0, 1.2]
Two staircases             1800.8 [1797.3, 1804.3]  29.6 [25.5, 33.7]  156.8 [149.6, 163.9]
=========================  =======================  =================  ====================

**Ten classes.** On ``multiclass_cifar10``, the default finds the level of some classes
wrong and fits intercepts, which scikit-learn's temperature scaling does not have:

=================  ===========  ==========
Model              Fitted half  Other half
=================  ===========  ==========
raw                0.257105     0.241237
scikit-learn       0.225018     0.214308
TemperatureScaler  0.220643     0.212493
=================  ===========  ==========
