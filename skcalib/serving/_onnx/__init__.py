"""Write a plan as an ONNX graph of standard operators, in double precision.

``graph`` collects the nodes, and ``search`` builds lookups from them. ``inputs`` turns
columns into codes, ``links`` and ``maps`` mirror ``_math/link.py`` and ``_model``, and
``models`` walks the plan. ``converters`` puts the result behind a live classifier, for
skl2onnx.
"""

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise ImportError(
        "ONNX export needs onnx. In a clone of skcalib, install the extra: "
        'pip install ".[onnx]"'
    ) from error
