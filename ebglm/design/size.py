"""The limits on a design's size, which are checked before it is built."""

from collections.abc import Mapping
from dataclasses import dataclass

from ebglm.memory import check_memory

MAX_CELLS = 10**9  # 8 GB of float64

# A fit's peak memory, in numbers: for each cell of the design, for each row, and for each cell of
# a square matrix as wide as the design.
PER_CELL, PER_ROW, PER_SQUARE = 6, 30, 60


def check_new_rows(rows: int, width: int) -> None:
    """Refuse a prediction that cannot fit in memory."""
    job = f"A prediction for {rows:,} rows from {width:,} columns"
    check_memory(rows * (PER_CELL * width + PER_ROW), job, "Predict some of the rows at a time.")


@dataclass(frozen=True)
class Limit:
    """``spare`` rows are needed beyond one for each coefficient.

    A ``max_cells`` other than the default also takes the place of the limit on memory.
    """

    spare: int = 1
    max_cells: float = MAX_CELLS

    def check(self, rows: int, widths: Mapping[str, int]) -> None:
        """Refuse a design with so many rows, and so many columns for each term."""
        widths = widths or {"": 0}
        total, widest = sum(widths.values()), max(widths, key=widths.__getitem__)
        blame = f"{widest!r} alone makes {widths[widest]:,} columns. " * (widths[widest] > 1)
        if rows < total + self.spare:
            raise ValueError(
                f"{rows:,} observations are too few for {total:,} coefficients: at least "
                f"{total + self.spare:,} are needed. {blame}Use fewer terms, or add rows or "
                "replicates."
            )
        design = f"A design of {rows:,} rows and {total:,} columns"
        remedy = f"{blame}Drop a term that is an identifier, or raise max_cells."
        if total * (rows + 30 * total) > self.max_cells:
            raise ValueError(f"{design} is past the limit of {self.max_cells:,.0f} cells. {remedy}")
        if self.max_cells == MAX_CELLS:
            peak = rows * (PER_CELL * total + PER_ROW) + PER_SQUARE * total**2
            check_memory(peak, design, remedy)

    def check_term(self, rows: int, term: str, width: int) -> None:
        """Refuse one term that is too wide by itself, before its columns are computed."""
        if width > 20:  # a narrow one is cheap, and the whole design's message says more
            self.check(rows, {term: width})
