"""Take a fitted model to production, as a file, as SQL or as ONNX."""

from skcalib.serving._export import sql_lookup_tables, to_sql
from skcalib.serving._export_onnx import register_onnx_converters, to_onnx
from skcalib.serving._store import load, save

__all__ = [
    "load",
    "register_onnx_converters",
    "save",
    "sql_lookup_tables",
    "to_onnx",
    "to_sql",
]
