"""Summaries as text, HTML, LaTeX and CSV, in which the user's labels stay text."""

import copy
import csv
import html
import io
import re
import textwrap
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

SCREENFUL = 20
WIDTH = 78
_SECOND_FORM = {"coef": "Coef.", "std err": "Std.Err."}

_LATEX = str.maketrans(
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}  # not to be read as options of \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_NUMBER = re.compile(r"[-+]?([\d.,]+(e[-+]?\d+)?%?|inf)")


def _decimals(size: float) -> int:
    """How many decimals show four significant digits."""
    return max(2, 3 - int(np.floor(np.log10(size))))


def cell(value: object) -> str:
    """A value as one line of text; numbers get four significant digits or more, in any units."""
    if not isinstance(value, float | np.floating):
        text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        return " ".join(text.split())
    number = float(value)
    if number == 0 or not np.isfinite(number):
        return f"{number + 0.0:g}"
    return f"{number:.{_decimals(abs(number))}f}" if 1e-4 <= abs(number) < 1e12 else f"{number:.3e}"


def p_text(pvalue: float) -> str:
    """A p-value as a report gives it."""
    return "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:#.2g}"


def _column(name: Hashable, values: pd.Series) -> list[str]:
    """A column's cells, with the same decimals where its numbers are of like size."""
    if values.dtype.kind != "f":
        return [cell(value) for value in values]
    if str(name).startswith("P>"):
        return [f"{value:.3f}" for value in values]
    finite = values[np.isfinite(values) & (values != 0)].to_numpy()
    sizes = np.sort(np.abs(finite))
    quartile = sizes[len(sizes) // 4] if sizes.size else 0
    if quartile < 1e-4 or sizes[-1] > min(1e12, 1e4 * quartile):
        return [cell(value) for value in values]
    decimals = _decimals(sizes[len(sizes) // 2])
    if np.ptp(finite) > 1e-12 * sizes[-1]:  # far from zero, the differences must still show
        decimals = max(decimals, _decimals(np.ptp(finite)) - 1)
    return [f"{value:.{decimals}f}" for value in values]


def _html(text: str) -> str:
    """Text as HTML. The span keeps a notebook from reading $x$ as mathematics."""
    return html.escape(text).replace("$", "<span>$</span>")


def _csv(rows: Sequence[Sequence[str]]) -> str:
    """CSV in which no cell starts a spreadsheet formula."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(
        [
            "'" * (text.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(text)) + text
            for text in row
        ]
        for row in rows
    )
    return out.getvalue()


class Table(SimpleTable):
    """A statsmodels table of text cells that escapes them for each format."""

    def __init__(self, rows: list[list[str]], title: str, aligns: str, header: bool) -> None:
        super().__init__(rows, title=title)
        self._rows, self._aligns, self._header = rows, aligns, header

    def as_text(self, width: int = WIDTH, **_: object) -> str:
        """Lines of that width, or as much wider as the cells need."""
        widths = [max(map(len, column)) for column in zip(*self._rows, strict=True)]
        gaps = max(1, len(widths) - 1)
        gap = max(2, (width - sum(widths)) // gaps)
        widths[0] += max(0, width - sum(widths) - gap * gaps)
        lines = [
            (" " * gap).join(
                text.ljust(size) if align == "l" else text.rjust(size)
                for text, size, align in zip(row, widths, self._aligns, strict=True)
            )
            for row in self._rows
        ]
        width = len(lines[0])
        if self._header:
            lines.insert(1, "-" * width)
        lines = [self.title.center(width)] * bool(self.title) + ["=" * width, *lines]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self, **_: object) -> str:
        lines = ['<table class="simpletable">', f"<caption>{_html(self.title)}</caption>"]
        for i, row in enumerate(self._rows):
            tags = ["th" if (self._header and i == 0) or a == "l" else "td" for a in self._aligns]
            cells = (f"<{tag}>{_html(text)}</{tag}>" for tag, text in zip(tags, row, strict=True))
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_latex_tabular(self, center: bool = True, **_: object) -> str:
        lines = [" & ".join(text.translate(_LATEX) for text in row) + r" \\" for row in self._rows]
        if self._header:
            lines.insert(1, r"\hline")
        title = rf"\multicolumn{{{len(self._aligns)}}}{{c}}{{{self.title.translate(_LATEX)}}} \\"
        head = [rf"\begin{{tabular}}{{{self._aligns}}}", *[title] * bool(self.title), r"\hline"]
        lines = [*head, *lines, r"\hline", r"\end{tabular}"]
        return "\n".join([r"\begin{center}", *lines, r"\end{center}"] if center else lines)

    def as_csv(self, **_: object) -> str:
        return _csv([[self.title]] * bool(self.title) + self._rows)


def _table(
    frame: pd.DataFrame,
    title: str = "",
    most: int | None = None,
    index: bool = True,
    header: bool = True,
    **_: object,
) -> Table:
    """Past ``most`` rows, only the first and last are shown. With no index, labels alternate."""
    most = most or len(frame)
    if cut := len(frame) > most:
        title += f" ({most // 2 * 2} of {len(frame):,} rows)"
        frame = frame.iloc[np.r_[: most // 2, -(most // 2) : 0]]
    corner = ", ".join(cell(name) for name in frame.index.names if name is not None)
    columns = [[corner, *map(cell, frame.index)]] * index
    columns += [[cell(name), *_column(name, values)] for name, values in frame.items()]
    rows = [list(row) for row in zip(*columns, strict=True)][not header :]
    if cut:
        rows.insert((len(rows) + header) // 2, ["..."] * len(columns))
    aligns = "l" + "r" * frame.shape[1] if index else ("lr" * len(columns))[: len(columns)]
    return Table(rows, title, aligns, header)


class Summary(summary.Summary):
    """A statsmodels summary: facts in two columns, then any tables, then notes.

    ``frames`` holds the same content as ``tables``, unrounded, and ``layouts`` how each is shown.
    """

    def __init__(self, title: str, left: Mapping[str, object], right: Mapping[str, object]) -> None:
        super().__init__()
        depth = max(len(left), len(right))
        sides = [
            [[f"{name}:", cell(value)] for name, value in side.items()] + [["", ""]] * depth
            for side in (left, right)
        ]
        rows = [sides[0][i] + sides[1][i] for i in range(depth)]
        self.frames: list[pd.DataFrame] = []
        self.layouts: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self._add(pd.DataFrame(rows), title=title, index=False, header=False)

    def _add(self, frame: pd.DataFrame, **layout: Any) -> None:
        self.frames.append(frame)
        self.layouts.append(layout)
        self.tables.append(_table(frame, **layout))

    def add_frame(self, title: str, frame: pd.DataFrame, most: int = SCREENFUL) -> None:
        """Add a table; past ``most`` rows, only its first and last are shown."""
        self._add(frame, title=title, most=most)

    def add_note(self, text: str) -> None:
        """Add a sentence or two under the tables."""
        self.notes.append(f"[{len(self.notes) + 1}] {cell(text)}")
        self.extra_txt = "\n".join(self.notes)

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        for text in etext:
            self.add_note(text)

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self) -> str:
        width = max(len(line) for table in self.tables for line in table.as_text().splitlines())
        tables = "\n\n".join(table.as_text(width) for table in self.tables)
        notes = [textwrap.fill(note, width, subsequent_indent="    ") for note in self.notes]
        return "\n".join([tables, "=" * width, *["Notes:"] * bool(notes), *notes])

    def as_html(self) -> str:
        notes = [f"<p>{_html(note)}</p>" for note in self.notes]
        return "\n".join([*(table.as_html() for table in self.tables), *notes])

    def as_latex(self) -> str:
        notes = [note.translate(_LATEX) for note in self.notes]
        return "\n\n".join([*(table.as_latex_tabular() for table in self.tables), *notes])

    def as_csv(self) -> str:
        notes = _csv([[note] for note in self.notes])
        return "\n".join([*(table.as_csv() for table in self.tables), notes])


class Summary2(summary2.Summary):
    """The same summary in statsmodels' second form, whose ``tables`` are DataFrames.

    It shows them as they stand, with whatever ``add_df``, ``add_dict`` or ``add_text`` has added.
    """

    def __init__(self, source: Summary) -> None:
        super().__init__()
        self._source, self.title = source, source.layouts[0]["title"]
        self.settings, self.extra_txt = source.layouts, source.notes
        self.tables = [
            frame.rename(columns=_SECOND_FORM) if layout["title"] == "Coefficients" else frame
            for frame, layout in zip(source.frames, source.layouts, strict=True)
        ]

    def _shown(self) -> Summary:
        shown = copy.copy(self._source)
        layouts = [self.settings[0] | {"title": self.title or ""}, *self.settings[1:]]
        shown.tables = [
            _table(x, **layout) for x, layout in zip(self.tables, layouts, strict=False)
        ]
        shown.notes = self.extra_txt
        return shown

    def as_text(self) -> str:
        return self._shown().as_text()

    def as_html(self) -> str:
        return self._shown().as_html()

    def as_latex(self, label: str = "") -> str:
        return self._shown().as_latex()
