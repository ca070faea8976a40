"""Fit a lifelines regression of the price, and keep the usual kinds as plain arrays.

A fitted lifelines model holds pandas objects and closures, which safe formats such as
skops cannot store. With ``x`` a row of the design after a leading 1, the chance that
the price is above ``t`` is

- ``G((log t - x @ location) * exp(x @ log_precision))`` for an accelerated failure
  time model, where ``G`` is the survival function of its error;
- ``exp(-H(t) * exp(x @ coefficients))`` for Cox's model, with ``H`` the baseline
  cumulative hazard.
"""

import warnings
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, ndtr

from skcalib._data.frames import to_pandas

if TYPE_CHECKING:
    import pandas as pd
    from lifelines.fitters import RegressionFitter

#: Curves are read on a geometric grid with this many points for each doubling.
GRID_DENSITY = 128
#: What lifelines says of variances and medians, neither of which is used.
IRRELEVANT_WARNINGS = r"(?s).*(not integers|variance_matrix_|Approximating using)"
#: For each fitter: its error, its two parameters, and the sign that turns the second
#: into a log precision.
_FAMILIES = {
    "LogNormalAFTFitter": ("normal", "mu_", "sigma_", -1),
    "WeibullAFTFitter": ("gumbel", "lambda_", "rho_", 1),
    "LogLogisticAFTFitter": ("logistic", "alpha_", "beta_", 1),
}


def new_fitter(fitter: object) -> "RegressionFitter":
    """Return a copy of the user's fitter, or the default one for None."""
    try:
        from lifelines import LogNormalAFTFitter
        from lifelines.fitters import RegressionFitter
    except ImportError as error:
        raise ImportError(
            "SurvivalWinRate needs lifelines. In a clone of skcalib, install the "
            'extra: pip install ".[survival]"'
        ) from error
    if fitter is None:
        return LogNormalAFTFitter(penalizer=1e-4)
    if not isinstance(fitter, RegressionFitter):
        raise TypeError(
            "fitter must be a lifelines regression fitter, such as "
            f"WeibullAFTFitter(), got {fitter!r}."
        )
    return deepcopy(fitter)


def design_table(design: np.ndarray, **others: np.ndarray) -> "pd.DataFrame":
    """Return the design as the frame that lifelines reads."""
    return to_pandas({f"x{i}": values for i, values in enumerate(design.T)} | others)


def fit_prices(
    fitter: "RegressionFitter",
    design: np.ndarray,
    price: np.ndarray,
    won: np.ndarray,
    weight: np.ndarray,
) -> "RegressionFitter":
    """Fit, without lifelines' needless advice or its changes to NumPy's state."""
    from lifelines import AalenAdditiveFitter

    table = design_table(design, price=price, won=won, n=weight)
    if isinstance(fitter, AalenAdditiveFitter):
        # It drops a lost auction from the risk set only at a price that some win has.
        prices = np.unique(table["price"][table["won"]])
        last = np.searchsorted(prices, table["price"], side="right") - 1
        table = table.assign(price=prices[last])[last >= 0]
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", IRRELEVANT_WARNINGS)
        return fitter.fit(table, "price", "won", weights_col="n")


def survival(
    fitter: "RegressionFitter", design: np.ndarray, price: np.ndarray
) -> np.ndarray:
    """Read each row's curve at its own price, between two points of a fixed grid."""
    step, share = np.divmod(np.log2(price) * GRID_DENSITY, 1)
    steps, index = np.unique(np.append(step, step + 1), return_inverse=True)
    grid = np.exp2(steps / GRID_DENSITY)
    with np.errstate(all="ignore"):
        curves = fitter.predict_survival_function(design_table(design), times=grid)
    # Some fitters ignore ``times``, and answer on the prices that they were fitted on.
    curves = curves.reindex(grid, method="ffill", fill_value=1.0).to_numpy()
    below, above = curves[index.reshape(2, -1), np.arange(len(price))]
    return np.asarray(below + share * (above - below)).clip(0, 1)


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
    fitter: "RegressionFitter", n_features: int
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
