"""Results that show themselves, as text and in a notebook."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from pathlib import Path as File

import pandas as pd

from . import _native
from ._data import Path


@dataclass(frozen=True, repr=False)
class Summary:
    """A fit in the layout of mgcv's summary. `tables` has its parts."""

    text: str
    formula: str
    tables: dict[str, pd.DataFrame]

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        tables = (
            f"<p><b>{title}</b></p>{table.to_html(float_format='{:.4g}'.format, na_rep='')}"
            for title, table in self.tables.items()
            if len(table)
        )
        scores = self.text.rsplit("\n\n", 1)[-1]
        return f"<pre>{html.escape(self.formula)}</pre>{''.join(tables)}<pre>{html.escape(scores)}</pre>"


@dataclass(frozen=True)
class Figure:
    """A page of plots, as SVG. `data` has the points that are drawn."""

    svg: str = field(repr=False)
    data: pd.DataFrame = field(repr=False)

    def save(self, path: Path) -> None:
        File(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg


@dataclass(frozen=True, repr=False)
class Check:
    """What a model's residuals and columns show."""

    text: str
    dispersion: float | None
    bases: pd.DataFrame
    concurvity: pd.DataFrame
    figure: Figure

    def __repr__(self) -> str:
        return self.text


class Trace:
    """A timeline. It prints where the time went, and a notebook shows its page."""

    def __init__(self, native: _native.Trace) -> None:
        self._native = native

    @classmethod
    def read(cls, path: Path) -> Trace:
        return cls(_native.Trace.read(path))

    def save(self, path: Path) -> None:
        """Writes a page if the name ends in .html, and Chrome's format if it ends in .json."""
        self._native.write(path)

    def __repr__(self) -> str:
        return self._native.analysis()

    def _repr_html_(self) -> str:
        page = html.escape(self._native.page())
        return (
            f'<iframe sandbox="allow-scripts" style="width: 100%; height: 720px; border: 0" srcdoc="{page}"></iframe>'
        )
