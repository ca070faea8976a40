import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def test_the_readme_example_prints_what_it_says(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.split() == re.findall(r"  # (.*)", code)


def test_the_readme_links_to_files_that_exist():
    assert [
        to for to in re.findall(r"\]\((.*?)\)", README) if not (ROOT / to).exists()
    ] == []


@pytest.mark.parametrize("module", ["skcalib", "skcalib.datasets", "skcalib.plot"])
def test_every_public_name_is_in_the_reference(module):
    listed = set((ROOT / "docs" / "api.rst").read_text().split())
    assert set(import_module(module).__all__) - listed <= {"datasets", "metrics"}


def test_the_overview_names_every_estimator():
    overview = (ROOT / "docs" / "index.rst").read_text()
    estimators = [
        name
        for name, value in vars(import_module("skcalib")).items()
        if hasattr(value, "fit") and isinstance(value, type)
    ]
    assert estimators
    assert [name for name in estimators if f"`{name}`" not in overview] == []
