"""Fit and query a lifelines regression on arrays. lifelines is imported on use."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np

from skcalib._data.build import to_pandas

#: Curves are read on a geometric grid with this many points for each doubling.
GRID_DENSITY = 128
#: What lifelines says of variances and medians, neither of which is used.
IRRELEVANT_WARNINGS = r"(?s).*(not integers|variance_matrix_|Approximating using)"


def new_fitter(fitter: Any) -> Any:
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


def design_table(design: np.ndarray, **others: np.ndarray) -> Any:
    """Return the design as the frame that lifelines reads."""
    return to_pandas({f"x{i}": values for i, values in enumerate(design.T)} | others)


def fit_prices(
    fitter: Any,
    design: np.ndarray,
    price: np.ndarray,
    won: np.ndarray,
    weight: np.ndarray,
) -> Any:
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


def survival(fitter: Any, design: np.ndarray, price: np.ndarray) -> np.ndarray:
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
