"""Build the manual: ``sphinx-build -W docs docs/_build``."""

from importlib.metadata import version as installed_version

from sphinx_gallery.sorting import ExplicitOrder

project = "skcalib"
copyright = "2026, the skcalib developers"
release = installed_version("skcalib")

extensions = [
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]

autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

examples = """
    quickstart end_to_end audit compare explain temperature isotonic_groups mbct
    boosters high_bids values time drift
    auctions popularity position delay conversion distillation ecpm serving onnx parquet
"""
order = [*(f"plot_{name}.py" for name in examples.split()), "*"]
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": r"benchmarks",
    "within_subsection_order": ExplicitOrder(order),
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_static_path = ["_static"]
html_css_files = ["wide.css"]
html_title = "skcalib"
html_show_sourcelink = False
html_sidebars = {"install": [], "tutorial": [], "getting_started": []}
html_theme_options = {
    "header_links_before_dropdown": 8,
    "secondary_sidebar_items": ["page-toc"],
}
