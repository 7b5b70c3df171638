"""Summaries as text, HTML, LaTeX and CSV, in which the user's labels stay text."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

SCREENFUL = 20
WIDTH = 78

_LATEX = str.maketrans(
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}  # not to be read as options of \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_NUMBER = re.compile(r"[-+]?([\d.,]+(e[-+]?\d+)?%?|inf)")


def cell(value: Any) -> str:
    """A value as one line of text; numbers get four significant digits or more, in any units."""
    if isinstance(value, float | np.floating):
        value = float(value)
        if value == 0 or not np.isfinite(value):
            return f"{value + 0.0:g}"
        if not 1e-4 <= abs(value) < 1e12:
            return f"{value:.3e}"
        return f"{value:.{max(2, 3 - int(np.floor(np.log10(abs(value)))))}f}"
    return " ".join(
        (", ".join(map(str, value)) if isinstance(value, tuple) else str(value)).split()
    )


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

    def as_text(self, **_: Any) -> str:
        widths = [max(map(len, column)) for column in zip(*self._rows, strict=True)]
        gap = max(2, (WIDTH - sum(widths)) // max(1, len(widths) - 1))
        lines = [
            (" " * gap).join(
                text.ljust(width) if align == "l" else text.rjust(width)
                for text, width, align in zip(row, widths, self._aligns, strict=True)
            )
            for row in self._rows
        ]
        width = max(WIDTH, len(lines[0]))
        lines = [line[: widths[0]] + line[widths[0] :].rjust(width - widths[0]) for line in lines]
        if self._header:
            lines.insert(1, "-" * width)
        lines = [self.title.center(width)] * bool(self.title) + ["=" * width, *lines]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self, **_: Any) -> str:
        def escape(text: str) -> str:  # the span keeps a notebook from reading $x$ as mathematics
            return html.escape(text).replace("$", "<span>$</span>")

        lines = ['<table class="simpletable">', f"<caption>{escape(self.title)}</caption>"]
        for i, row in enumerate(self._rows):
            tags = ["th" if (self._header and i == 0) or a == "l" else "td" for a in self._aligns]
            cells = (f"<{tag}>{escape(text)}</{tag}>" for tag, text in zip(tags, row, strict=True))
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        lines = [" & ".join(text.translate(_LATEX) for text in row) + r" \\" for row in self._rows]
        if self._header:
            lines.insert(1, r"\hline")
        title = rf"\multicolumn{{{len(self._aligns)}}}{{c}}{{{self.title.translate(_LATEX)}}} \\"
        lines = [rf"\begin{{tabular}}{{{self._aligns}}}", *[title] * bool(self.title), r"\hline",
                 *lines, r"\hline", r"\end{tabular}"]  # fmt: skip
        return "\n".join([r"\begin{center}", *lines, r"\end{center}"] if center else lines)

    def as_csv(self, **_: Any) -> str:
        return _csv([[self.title]] * bool(self.title) + self._rows)


class Summary(summary.Summary):
    """A statsmodels summary: facts in two columns, then any tables, then notes.

    ``frames`` holds the same content as ``tables``, unrounded.
    """

    def __init__(self, title: str, left: Mapping[str, Any], right: Mapping[str, Any]) -> None:
        super().__init__()
        depth = max(len(left), len(right))
        sides = [
            [[f"{name}:", cell(value)] for name, value in side.items()] + [["", ""]] * depth
            for side in (left, right)
        ]
        rows = [sides[0][i] + sides[1][i] for i in range(depth)]
        self.tables = [Table(rows, title, "lrlr", header=False)]
        self.frames = [pd.DataFrame(rows)]
        self.notes: list[str] = []

    def add_frame(self, title: str, frame: pd.DataFrame, most: int | None = SCREENFUL) -> None:
        """Add a table; past ``most`` rows, only its first and last are shown."""
        self.frames.append(frame)
        cut = most is not None and len(frame) > most
        if most is not None and cut:
            title += f" ({most // 2 * 2} of {len(frame):,} rows)"
            frame = frame.iloc[np.r_[: most // 2, -(most // 2) : 0]]
        rows = [[cell(value) for value in row] for row in frame.itertuples(name=None)]
        if cut:
            rows.insert(len(rows) // 2, ["..."] * len(rows[0]))
        corner = ", ".join(cell(name) for name in frame.index.names if name is not None)
        header = [corner, *map(cell, frame.columns)]
        self.tables.append(Table([header, *rows], title, "l" + "r" * frame.shape[1], header=True))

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
        tables = "\n\n".join(table.as_text() for table in self.tables)
        notes = [textwrap.fill(note, WIDTH, subsequent_indent="    ") for note in self.notes]
        return "\n".join([tables, "=" * WIDTH, *["Notes:"] * bool(notes), *notes])

    def as_html(self) -> str:
        notes = [f"<p>{html.escape(note)}</p>" for note in self.notes]
        return "\n".join([*(table.as_html() for table in self.tables), *notes])

    def as_latex(self) -> str:
        notes = [note.translate(_LATEX) for note in self.notes]
        return "\n\n".join([*(table.as_latex_tabular() for table in self.tables), *notes])

    def as_csv(self) -> str:
        notes = _csv([[note] for note in self.notes])
        return "\n".join([*(table.as_csv() for table in self.tables), notes])


class Summary2(summary2.Summary):
    """The same summary in statsmodels' second form, whose ``tables`` are DataFrames."""

    def __init__(self, source: Summary) -> None:
        super().__init__()
        self.tables, self.extra_txt = source.frames, source.notes
        self.as_text, self.as_html = source.as_text, source.as_html
        self.as_latex = lambda label="": source.as_latex()
