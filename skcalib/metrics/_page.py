"""Lay out reports as HTML, with no script and no outside resource."""

from abc import ABC, abstractmethod
from html import escape
from os import PathLike
from pathlib import Path

from skcalib.metrics._cells import Cells

# Rules are scoped and colours inherited, so a notebook keeps its look, dark or light.
STYLE = """
.skcalib-report { font: 14px/1.5 system-ui, sans-serif; max-width: 1000px; }
.skcalib-report .scroll { overflow-x: auto; margin: 1em 0; }
.skcalib-report table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
.skcalib-report :is(th, td) {
  padding: 3px 10px; text-align: right; white-space: pre;
  border-bottom: 1px solid #8884;
}
.skcalib-report :is(th, td).label { text-align: left; }
.skcalib-report .verdict { border-left: 4px solid #009e73; padding: 4px 12px; }
.skcalib-report .verdict.failed { border-color: #d55e00; }
.skcalib-report :is(.note, .quiet) { opacity: .65; }
.skcalib-report svg { max-width: 100%; font-size: 12px; fill: currentColor; }
.skcalib-report .grid { stroke: #8883; }
.skcalib-report .ideal { stroke: currentColor; stroke-dasharray: 4 4; }
"""


def element(tag: str, content: str, kind: str = "") -> str:
    """Build an element of the CSS class ``kind`` whose content stays text."""
    attribute = f' class="{kind}"' if kind else ""
    return f"<{tag}{attribute}>{escape(content)}</{tag}>"


def html_table(cells: Cells, n_flagged: int | None = None) -> str:
    """Build a table whose rows fade after the first ``n_flagged``."""

    def row(tag: str, values: list[str], *, quiet: bool = False) -> str:
        line = "".join(
            element(tag, value, "label" if i < cells.n_labels else "")
            for i, value in enumerate(values)
        )
        return f'<tr class="quiet">{line}</tr>' if quiet else f"<tr>{line}</tr>"

    body = "".join(
        row("td", values, quiet=n_flagged is not None and i >= n_flagged)
        for i, values in enumerate(cells.body)
    )
    table = f"<thead>{row('th', cells.header)}</thead><tbody>{body}</tbody>"
    return f'<div class="scroll"><table>{table}</table></div>'


class HTMLReport(ABC):
    """A result that shows in a notebook and saves as a page."""

    _title: str

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page, plots included.

        Returns
        -------
        str
            A page that runs no script and loads nothing.
        """
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<meta name="color-scheme" content="light dark">'
            f"<title>{self._title}</title></head>\n"
            '<body style="max-width: 1000px; margin: 2em auto; padding: 0 1em">\n'
            f"{self._repr_html_()}\n</body></html>\n"
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page of :meth:`to_html` to a file.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        Path(path).write_text(self.to_html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        body = "\n".join([element("h2", self._title), *self._html_parts()])
        return f'<div class="skcalib-report"><style>{STYLE}</style>\n{body}\n</div>'

    @abstractmethod
    def _html_parts(self) -> list[str]:
        """Return the elements below the title."""
