.. _bench-popularity:

Popularity and self-selection
-----------------------------

``python examples/benchmarks/bench_popularity.py DATA``

**Data.** ``selection_coat`` (Schnabel et al., 2016) holds 11,600 ratings of coats. Some
are of coats that the user chose, and come with a propensity. The rest are of coats
drawn at random.

**Method.** A one-hot logistic regression with ``C=0.1`` is fitted on the chosen ratings
and scored on the random ones. The change in log loss is against no weights, with a
95% interval paired over users.

With user and item ids, and their attributes:

=======================  ========  ==========================  ====  =====
Weights                  Log loss  Change                      PCOC  AUC
=======================  ========  ==========================  ====  =====
unweighted               0.4458                                1.40  0.743
logged propensity        0.4323    -0.0135 [-0.0180, -0.0091]  1.16  0.743
popularity, power 0.5    0.4457    -0.0001 [-0.0002, -0.0001]  1.40  0.743
popularity, power 1      0.4455    -0.0003 [-0.0004, -0.0003]  1.40  0.743
logged propensity, full  0.4307    -0.0152 [-0.0211, -0.0092]  1.17  0.734
=======================  ========  ==========================  ====  =====

With the attributes alone:

=======================  ========  ==========================  ====  =====
Weights                  Log loss  Change                      PCOC  AUC
=======================  ========  ==========================  ====  =====
unweighted               0.4819                                1.40  0.615
logged propensity        0.4690    -0.0129 [-0.0181, -0.0077]  1.16  0.615
popularity, power 0.5    0.4815    -0.0004 [-0.0005, -0.0003]  1.39  0.615
popularity, power 1      0.4811    -0.0008 [-0.0010, -0.0006]  1.39  0.615
logged propensity, full  0.4681    -0.0138 [-0.0198, -0.0078]  1.16  0.621
=======================  ========  ==========================  ====  =====

Logged propensities remove over half of the over-prediction. The default corrects only
the level here, which keeps the ranking and about nine tenths of the gain of
``correction="full"``. Popularity weights hardly help: they know the item, and not who
chose it.
