"""Export a fitted model to ONNX."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator

from skcalib._base.parameters import check_choice
from skcalib._base.planning import find_plan, plan_of
from skcalib._model.plan import Plan
from skcalib._model.sources import LiveScore
from skcalib.calibration import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    RefineCalibrator,
    TemperatureScaler,
)
from skcalib.debias import DelayedFeedbackWrapper, IPSWeighter

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(
    model: BaseEstimator,
    *,
    input_types: Mapping[str, str] | None = None,
    output_name: str = "proba",
) -> "ModelProto":
    """Write a fitted model as an ONNX graph, for a server in any language.

    The graph has one 1-D input for each column that the model reads, by its name, and
    one float64 output. It equals ``predict_proba`` to 1e-9, with missing values and
    unseen ids. A row without a valid score gets NaN. It needs the ``onnx`` extra.

    ==================================  =======  ==============================
    Column                              Input    A missing value
    ==================================  =======  ==============================
    Scores, bids, other floats          float64  NaN
    Integers, booleans                  int64    -2**63
    Unsigned integers, by their bits    int64    -2**63
    Dates, durations, in microseconds   int64    -2**63
    Strings, integers of over 64 bits   string   The empty string
    ==================================  =======  ==============================

    Where the fit saw that value as an id, another stands for missing. The model's
    metadata has it under ``"missing:<column>"``.

    Read more in the :ref:`guide <guide-onnx>`.

    Parameters
    ----------
    model : estimator
        Anything that :func:`save` takes, such as a calibrator over
        :class:`ScoreColumn` or a chain of them. The columns of an array are named
        ``x0``, ``x1``, ... For a calibrator around a live classifier, see
        :func:`register_onnx_converters`.
    input_types : mapping, default=None
        Other types for some columns: "float64", "float32", "int64", "int32", "bool" or
        "string". A column that the model does not read becomes an input too, so
        listing all of them keeps the inputs the same from one fit to the next.
    output_name : str, default="proba"
        The name of the output. It must differ from those of the inputs.

    Returns
    -------
    onnx.ModelProto
        The output is the positive class's probability, or the predicted value, of
        shape (n_rows,). More than two classes give (n_rows, n_classes).

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from onnxruntime import InferenceSession
    >>> from skcalib import ScoreColumn, TemperatureScaler, to_onnx
    >>> log = pd.DataFrame({"pctr": [0.1] * 4})
    >>> model = TemperatureScaler(ScoreColumn("pctr")).fit(log, [1, 0, 0, 0])
    >>> session = InferenceSession(to_onnx(model).SerializeToString())
    >>> session.run(["proba"], {"pctr": np.array([0.1])})[0].round(2)
    array([0.25])
    """
    from skcalib.serving._onnx.inputs import INPUT_TYPES
    from skcalib.serving._onnx.models import translate

    input_types = {} if input_types is None else input_types
    if not isinstance(input_types, Mapping):
        raise TypeError(
            f"input_types must map the names of columns to types, got {input_types!r}."
        )
    for name in [*input_types, output_name]:
        if not isinstance(name, str) or not name:
            raise TypeError(
                f"input_types and output_name take names as strings, got {name!r}. The "
                "columns of an array are 'x0', 'x1', ..."
            )
    for name, given in input_types.items():
        check_choice(given, f"input_types[{name!r}]", list(INPUT_TYPES))
    plan = find_plan(model)
    if isinstance(plan, Plan) and any(
        isinstance(stage.source, LiveScore) for stage in plan.walk()
    ):
        raise TypeError(
            f"This {type(model).__name__} wraps a live model. Export both as one graph "
            "with register_onnx_converters() and skl2onnx, or take the map alone with "
            "detach(), which reads the score from a ScoreColumn."
        )
    return translate(plan_of(model), input_types, output_name)


def register_onnx_converters() -> None:
    """Let skl2onnx convert a calibrator and the live model inside it, as one graph.

    It covers the calibrators, :class:`MBCTRegressor`, and an :class:`IPSWeighter` or a
    :class:`DelayedFeedbackWrapper` around a calibrator. Inputs and outputs follow the
    conventions of skl2onnx, and missing values those of :func:`to_onnx`. It needs the
    ``skl2onnx`` extra.

    Read more in the :ref:`guide <guide-onnx-live>`.
    """
    from skcalib.serving._onnx.converters import register

    calibrators = [
        IsotonicGroupCalibrator,
        MBCTCalibrator,
        RefineCalibrator,
        TemperatureScaler,
    ]
    register([*calibrators, DelayedFeedbackWrapper, IPSWeighter], classifiers=True)
    register([MBCTRegressor], classifiers=False)
