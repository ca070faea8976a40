"""Boost LightGBM's trees on the eCPM loss, and check the user's parameters for it."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skcalib._fit.boosted_logit import SAFE_PARAMETERS
from skcalib.objectives._ecpm_loss import ECPMObjective

if TYPE_CHECKING:
    from lightgbm import Booster

#: LightGBM reads these only for its own objectives, text files or validation sets.
WITHOUT_EFFECT = frozenset(
    """alpha boost_from_average fair_c is_unbalance label_gain lambdarank_norm
    lambdarank_position_bias_regularization lambdarank_truncation_level num_class
    neg_bagging_fraction objective_seed poisson_max_delta_step pos_bagging_fraction
    reg_sqrt scale_pos_weight sigmoid tweedie_variance_power data group_column header
    ignore_column label_column parser_config_file precise_float_parser two_round valid
    weight_column auc_mu_weights early_stopping_min_delta early_stopping_round eval_at
    first_metric_only metric multi_error_top_k bagging_by_query""".split()  # noqa: SIM905
)


@dataclass(frozen=True, eq=False)
class BoostedLogit:
    """The base rate's logit, which LightGBM would forget, plus trees if any grew."""

    offset: float
    booster: "Booster | None"

    @classmethod
    def fit(
        cls,
        matrix: np.ndarray,
        categorical: Sequence[int],
        loss: ECPMObjective,
        n_trees: int,
        parameters: Mapping[str, Any],
    ) -> Self:
        """Train on a float matrix whose ``categorical`` columns hold dense codes."""
        import lightgbm

        offset = float(
            np.log(loss.weight @ loss.y) - np.log(loss.weight @ (1 - loss.y))
        )
        start = np.full(len(matrix), offset)
        parameters = SAFE_PARAMETERS | dict(parameters)
        data = lightgbm.Dataset(
            matrix,
            loss.y,
            init_score=start,
            categorical_feature=list(categorical),
            params=parameters,
        ).construct()
        if not any(map(data.feature_num_bin, range(matrix.shape[1]))):
            return cls(offset, None)
        last = start

        def objective(logit: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            nonlocal last
            last = logit
            return loss.derivatives(logit)

        booster = lightgbm.train(parameters | {"objective": objective}, data, n_trees)
        if loss.loss(last) > 1.01 * loss.loss(start):
            warnings.warn(
                "Boosting ended with a higher training loss than it began with. Lower "
                "learning_rate.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return cls(offset, booster)

    def predict(self, matrix: np.ndarray, n_threads: int) -> np.ndarray:
        """Return the logits."""
        if self.booster is None or not len(matrix):
            return np.full(len(matrix), self.offset)
        raw = self.booster.predict(matrix, raw_score=True, num_threads=n_threads)
        return self.offset + np.asarray(raw)


def add_parameters(
    own: dict[str, Any], others: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Add a user's LightGBM parameters, refusing those that it would quietly drop."""
    import lightgbm

    if not others:
        return own
    if not isinstance(others, Mapping):
        raise TypeError(f"lightgbm_params must be a dict, got {others!r}.")
    # The text of a model is the one public list of the parameters' main names.
    data = lightgbm.Dataset(np.eye(2), [0, 1], params=SAFE_PARAMETERS)
    text = lightgbm.Booster(SAFE_PARAMETERS, data).model_to_string()
    known = set(re.findall(r"^\[(\w+):", text, re.MULTILINE))
    for name in others:
        if name in {*own, "objective", "num_iterations", "categorical_feature"}:
            raise ValueError(
                f"lightgbm_params holds {name!r}, which the estimator sets itself. "
                "Remove it, and use the estimator's own parameters."
            )
        if name in WITHOUT_EFFECT:
            raise ValueError(
                f"lightgbm_params holds {name!r}, which has no effect here: LightGBM "
                "reads it only for its own objectives, files or validation sets. Use "
                "sample_weight to weight a class, and hide_columns to drop a column."
            )
        if name not in known:
            raise ValueError(
                f"lightgbm_params holds {name!r}, which is not the main name of a "
                "LightGBM parameter. Check its spelling and use no alias: "
                "'feature_fraction', say, and not 'colsample_bytree'."
            )
    return own | dict(others)
