.. _bench-auctions:

Auctions
--------

``python examples/benchmarks/bench_auctions.py DATA``

**Data.** ``auctions_ipinyou`` holds 156,063 auctions published by iPinYou (2013), with
their market prices, 530 clicks and a score. It has no bids, so three bidders are
replayed. Each bids level x score / mean score x lognormal(0, noise), and sees the price
and the click only where it wins.

=====  =====  ====  ============
Noise  Level  Wins  Out of reach
=====  =====  ====  ============
1      25     42%   0%
0.3    25     37%   21%
0      80     78%   16%
=====  =====  ====  ============

**Click rate.** A logistic regression on the score's logit is fitted on the won
auctions, and predicts all of them. The table gives predicted over true clicks: the mean
of 12 replays, and in brackets the standard deviation of one. Each propensity knows the
score.

========================  ===========  ===========  =======
Propensity, correction    Noise 1      Noise 0.3    Noise 0
========================  ===========  ===========  =======
no weights                0.71 (0.03)  0.61 (0.02)  0.85
BoostedWinRate, auto      0.92 (0.08)  0.94 (0.16)  0.96
BoostedWinRate, full      0.67 (0.08)  0.61 (0.03)  0.85
KaplanMeierWinRate, auto  0.93 (0.08)  0.88 (0.17)  0.97
KaplanMeierWinRate, full  0.63 (0.08)  0.57 (0.02)  0.84
OutbidRate, auto          0.93 (0.08)  0.88 (0.17)  0.97
OutbidRate, full          0.95 (0.13)  0.74 (0.26)  0.80
========================  ===========  ===========  =======

The price predicts the click here. So full win-rate weights are no better than none,
and full ``OutbidRate`` weights work only where bids vary widely. The default removes
about three quarters of the bias or more with any propensity. With 110 to 350 clicks
among the wins, one replay can still be far off. The form of the price model was chosen
on these data and the simulation below, so other markets may gain less.

**Win curves.** Each model is fitted on half of the auctions, with the bidder of noise 1,
and predicts fresh bids in the other half. The error is the mean absolute gap to the
share of prices that the bid beats among auctions of the same score percentile, or
decile. The Brier score is against the wins themselves.

=====================  =============  =========  ===========
Model                  By percentile  By decile  Brier score
=====================  =============  =========  ===========
BoostedWinRate         0.023          0.036      0.162
Kaplan-Meier by score  0.032          0.006      0.164
Kaplan-Meier, pooled   0.119          0.114      0.187
SurvivalWinRate        0.108          0.104      0.182
=====================  =============  =========  ===========

The deciles are Kaplan-Meier's own groups, so that column favours it: prices also change
within a decile, and ``BoostedWinRate`` follows them. Even the percentiles' own shares
are 0.031 from the deciles'. The lognormal survival model suits
these data badly, since prices first fall with the score and then rise.

**Simulated auctions.** LightGBM, with 100 trees of 12 leaves, is fitted on the wins
among 50,000 rows of :func:`~skcalib.datasets.make_auction_log`. The table gives its
change in expected log loss over all auctions against no weights, times 1,000, with 95%
intervals paired over 5 seeds. Lower is better. Where the price says nothing of the
click, trees need no correction, and the default makes almost none.

========================  ====================  ====================  ========================
Propensity, correction    Noise 1               Noise 0.3             Noise 1, no price signal
========================  ====================  ====================  ========================
KaplanMeierWinRate, auto  -0.90 [-1.05, -0.74]  -2.20 [-2.62, -1.77]  0.01 [0.00, 0.02]
KaplanMeierWinRate, full  2.55 [1.94, 3.16]     1.01 [0.56, 1.46]     1.27 [0.67, 1.87]
OutbidRate, auto          -0.90 [-1.05, -0.74]  -2.19 [-2.61, -1.78]  0.01 [0.00, 0.02]
OutbidRate, full          0.52 [-0.03, 1.07]    2.86 [1.93, 3.79]     0.97 [0.55, 1.40]
========================  ====================  ====================  ========================
