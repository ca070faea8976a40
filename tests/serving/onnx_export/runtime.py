"""Feed a frame to an exported model, as a caller who has read the guide would."""

import numpy as np
import onnx
import pandas as pd
from numpy.testing import assert_allclose
from onnxruntime import InferenceSession, SessionOptions
from sklearn.base import is_classifier

from skcalib import to_onnx


def session_of(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = SessionOptions()
    options.intra_op_num_threads = 1
    return InferenceSession(exported.SerializeToString(), options)


def as_integer(value):
    """Return an id as an int64 with the same bits, and a date in microseconds."""
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return int(value.as_unit("us").asm8.view(np.int64))
    return (int(value) + 2**63) % 2**64 - 2**63


def feeds_of(exported, X):
    """Return each input, with missing values spelt as the metadata says."""
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    feeds = {}
    for declared in exported.graph.input:
        name, element = declared.name, declared.type.tensor_type.elem_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        convert = {"O": str, "i": as_integer, "f": float, "b": bool}[dtype.kind]
        missing = metadata.get(f"missing:{name}", np.nan)
        values = X[name].astype(object)
        feeds[name] = np.array(
            [convert(missing if pd.isna(value) else value) for value in values], dtype
        )
    return feeds


def run(exported, X):
    (output,) = session_of(exported).run(None, feeds_of(exported, X))
    return output


def expected(model, X):
    if not is_classifier(model):
        return model.predict(X)
    proba = model.predict_proba(X)
    if proba.shape[1] > 2:
        return proba
    return proba[:, 0 if getattr(model, "pos_label", None) == 0 else 1]


def assert_agrees(model, X, **options):
    """Relative agreement also checks the tail in which probabilities are tiny."""
    assert_allclose(run(to_onnx(model, **options), X), expected(model, X), rtol=1e-9)
