.. _bench-delay:

Late conversions
----------------

``python examples/benchmarks/bench_delay.py DATA``

**Simulated.** Logs come from :func:`~skcalib.datasets.make_delayed_log`: 50,000 clicks
over 30 days, a window of 21 days, and 8 seeds. Drift is ``drift=0.5``, and the logs with
no window have ``median_delay=2``. Every method fits the same logistic regression. The
measure is 1000 times the expected log loss above the truth's, for clicks made at the end
of the log.

"Old rows only" keeps the rows of 21 days or more, and of 4.9 in the 7-day log. "Chapelle"
is the joint likelihood of Chapelle (2014), with an exponential delay whose rate has the
true features. "Final labels" knows the future.

======================  =============  =============  ========  =======  ============  ====================
Delays                  Labels so far  Old rows only  Chapelle  Wrapper  Final labels  Wrapper - Chapelle
======================  =============  =============  ========  =======  ============  ====================
log-normal              2.12           0.71           0.41      0.26     0.24          -0.15 [-0.21, -0.08]
log-normal, drift       5.56           7.76           4.17      3.67     2.94          -0.50 [-0.81, -0.19]
exponential             2.35           0.71           0.75      0.26     0.24          -0.49 [-0.65, -0.32]
exponential, drift      5.74           7.76           4.56      3.68     2.94          -0.88 [-1.51, -0.24]
exponential, no window  1.84           0.79           0.24      0.33     0.24          0.09 [0.00, 0.18]
the same, 7-day log     15.43          5.28           0.56      4.00     0.24          3.44 [2.29, 4.60]
======================  =============  =============  ========  =======  ============  ====================

The wrapper beats dropping young rows in every setting, and Chapelle's model wherever the
delays are not exactly exponential. Where they are, that model is ahead, and far ahead on
a log shorter than the delays: it extrapolates, and the wrapper only warns.

**Real.** In ``delay_tafeng`` the label is a repurchase within 28 days, and the delays are
spread about evenly over those days. The log is censored at the middle of its dates, or at
its median row. An MBCT calibrator of ``gbdt`` is fitted there, and judged on the final
labels of all later rows. Chapelle's model has the logit of ``gbdt`` as its only feature.
The gap is that between the labels so far and the final ones.

==========  =============  ========  ==========
Cut         Model          Log loss  Gap closed
==========  =============  ========  ==========
2000-12-29  Labels so far  0.3200    0%
2000-12-29  Old rows only  0.2892    94%
2000-12-29  Wrapper        0.2950    76%
2000-12-29  Final labels   0.2872    100%
2000-12-29  Chapelle       0.3809    -186%
2000-12-31  Labels so far  0.3185    0%
2000-12-31  Old rows only  0.2877    97%
2000-12-31  Wrapper        0.2908    87%
2000-12-31  Final labels   0.2868    100%
2000-12-31  Chapelle       0.3996    -256%
==========  =============  ========  ==========

Here, keeping the rows of 28 days or more is better than the wrapper. The log is only
five to seven days longer than the window, and a week shortly before the cut has about a
tenth of the usual purchases. Long delays can be seen only around that week, so they look
rarer than they are, and the wrapper predicts too few.
