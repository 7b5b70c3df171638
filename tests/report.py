"""Write measured tables into the pages beside the studies and benchmarks."""

import re
from pathlib import Path

from tests.support import ROOT

MOST_OPEN_ROWS = 10


def markdown(frame):
    """A frame as a Markdown table. Format the cells first; the index is left out."""
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def folded(table):
    """A long table behind a click, so that it does not bury the text."""
    rows = table.count("\n") - 1
    if rows <= MOST_OPEN_ROWS:
        return table
    return f"<details><summary>The table, {rows} rows</summary>\n\n{table}\n\n</details>"


def publish(page, name, text):
    """Replace what stands between ``<!-- name -->`` and ``<!-- /name -->`` in a page of tables."""
    (path,) = ROOT.glob(f"tests/*/{Path(page).name}")
    pattern = re.compile(f"(<!-- {name} -->).*?(<!-- /{name} -->)", re.DOTALL)
    content, found = pattern.subn(lambda m: f"{m[1]}\n\n{text}\n\n{m[2]}", path.read_text())
    if found != 1:
        raise ValueError(f"{page} needs one block named {name}")
    path.write_text(content)
