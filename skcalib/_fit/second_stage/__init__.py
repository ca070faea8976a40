"""Fit the second stage: boosted trees on what the lookup tables leave.

Tables add up the effects of ids, pairs and quantities. They cannot say that a rare id
behaves unlike a common one, or that one field's effect depends on the size of
another's. Trees can, if they learn from rows that the tables have not seen:

1. ``folds`` divides the rows by hash.
2. ``held_out`` refits the tables without a fold, and samples that fold's rows.
3. ``leakage`` finds the cells whose other rows, or whose scores, give labels away.
4. ``features`` describes each sampled row's ids, from the other folds alone.
5. ``main_effects`` takes out what only repeats the tables' work.
6. ``boosting`` grows the trees, and keeps them if further held-out rows agree.

``stage`` runs the steps. This is stacked generalization (Wolpert, 1992).
"""

from skcalib._fit.second_stage.stage import add_second_stage

__all__ = ["add_second_stage"]
