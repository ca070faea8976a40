"""The usual survival regressions as plain arrays, read off a lifelines fitter.

A fitted lifelines model holds pandas objects and closures, which safe formats such as
skops cannot store. With ``x`` a row of the design after a leading 1, the chance that
the price is above ``t`` is

- ``G((log t - x @ location) * exp(x @ log_precision))`` for an accelerated failure
  time model, where ``G`` is the survival function of its error;
- ``exp(-H(t) * exp(x @ coefficients))`` for Cox's model, with ``H`` the baseline
  cumulative hazard.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from skcalib.debias._lifelines import design_table

#: For each fitter: its error, its two parameters, and the sign that turns the second
#: into a log precision.
_FAMILIES = {
    "LogNormalAFTFitter": ("normal", "mu_", "sigma_", -1),
    "WeibullAFTFitter": ("gumbel", "lambda_", "rho_", 1),
    "LogLogisticAFTFitter": ("logistic", "alpha_", "beta_", 1),
}


@dataclass(frozen=True, eq=False)
class AcceleratedFailureTime:
    """A linear model of the log price."""

    error: str
    location: np.ndarray
    log_precision: np.ndarray

    def survival(self, design: np.ndarray, price: np.ndarray) -> np.ndarray:
        """Return each row's chance of a price above its own ``price``."""
        z = np.log(price) - _linear(design, self.location)
        with np.errstate(over="ignore"):
            z *= np.exp(_linear(design, self.log_precision))
            if self.error == "gumbel":
                return np.asarray(np.exp(-np.exp(z)))
        return np.asarray(ndtr(-z) if self.error == "normal" else expit(-z))


@dataclass(frozen=True, eq=False)
class ProportionalHazards:
    """Cox's model, with the baseline cumulative hazard at each price seen."""

    prices: np.ndarray
    cumulative_hazard: np.ndarray
    coefficients: np.ndarray

    def survival(self, design: np.ndarray, price: np.ndarray) -> np.ndarray:
        """Return each row's chance of a price above its own ``price``."""
        baseline = np.interp(price, self.prices, self.cumulative_hazard)
        # The cap keeps the ratio finite, so that a baseline of 0 stays 0.
        ratio = np.exp(_linear(design, self.coefficients).clip(max=500))
        return np.asarray(np.exp(-baseline * ratio))


def read_curves(
    fitter: Any, n_features: int
) -> AcceleratedFailureTime | ProportionalHazards | None:
    """Return a fitted model as arrays, or None for a kind that only lifelines knows."""
    kind, origin = type(fitter).__name__, design_table(np.zeros((1, n_features)))
    if kind in _FAMILIES:
        error, first, second, sign = _FAMILIES[kind]
        location, scale = (
            fitter.params_[name]
            .reindex(["Intercept", *origin], fill_value=0)
            .to_numpy()
            for name in (first, second)
        )
        return AcceleratedFailureTime(error, location, sign * scale)
    if kind == "CoxPHFitter" and fitter.baseline_estimation_method == "breslow":
        hazard = fitter.predict_cumulative_hazard(origin)
        slopes = fitter.params_[list(origin)].to_numpy()
        return ProportionalHazards(
            hazard.index.to_numpy(float), hazard.to_numpy()[:, 0], np.append(0, slopes)
        )
    return None


def _linear(design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return np.asarray(coefficients[0] + design @ coefficients[1:])
