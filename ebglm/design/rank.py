"""Whether a design has full rank and a constant, judged the same in any units."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from ebglm.arrays import Bools, Floats, blocks, for_products

# A column is redundant when the earlier ones leave less than this share of its length. Calendar
# year cubed keeps 1e-8 over a decade; rounding leaves a true combination about 1e-15.
TOLERANCE = 1e-11


def triangle(block: Callable[[slice], Floats], rows: int, width: int) -> Floats:
    """The R of a tall matrix's QR factorisation, from a block of its rows at a time."""
    factor = np.zeros((width, width))
    for part in blocks(rows, width, cells=max(2**16, 8 * width**2)):
        factor = np.asarray(np.linalg.qr(np.vstack([factor, block(part)]), mode="r"))
    return factor


def _triangle_with_constant(exog: Floats) -> tuple[Floats, Floats]:
    """The R of the columns, each divided by its size, and then of a constant; and those sizes."""
    size = np.maximum(exog.max(axis=0), -exog.min(axis=0))
    size[size == 0] = 1

    def block(part: slice) -> Floats:
        return np.column_stack([exog[part] / size, np.ones(part.stop - part.start)])

    return triangle(block, len(exog), len(size) + 1), size


def spanning_coefficients(exog: Floats) -> Floats:
    """The coefficients that give 1 in every row, for a design of full rank that has some."""
    factor, size = _triangle_with_constant(exog)
    scaled = lapack.dtrtrs(factor[:-1, :-1], factor[:-1, -1])[0]
    return np.where(np.abs(scaled) < 1e-9 * np.abs(scaled).max(), 0, scaled / size)


def independent_columns(exog: Floats) -> Bools:
    """Which columns the earlier ones do not determine."""
    used, kept = np.flatnonzero(exog.any(axis=0)), np.zeros(exog.shape[1], dtype=bool)
    factor = _triangle_with_constant(exog[:, used])[0][:, :-1]
    basis = np.empty((len(factor), 0))
    for j, whole in zip(used, factor.T, strict=True):
        left = whole - basis @ (whole @ basis)
        left -= basis @ (left @ basis)  # twice, or rounding would pile up
        if (length := np.linalg.norm(left)) > TOLERANCE * np.linalg.norm(whole):
            basis, kept[j] = np.column_stack([basis, left / length]), True
    return kept


def check_rank(exog: Floats, names: list[str]) -> int:
    """Refuse the first column that earlier ones determine; return 1 if they span a constant."""
    if not names:
        return 0
    rows = len(exog)
    with np.errstate(all="ignore"):
        matrix = for_products(exog)
        gram = exog.T @ exog if matrix is exog else (matrix.T @ matrix).toarray()
        length = np.sqrt(gram.diagonal())
        factor, failed = lapack.dpotrf(gram / length / length[:, None])
    if not failed and factor.diagonal().min() > 1e-3:  # far from singular: squares can be trusted
        along = lapack.dtrtrs(factor, exog.sum(axis=0) / length, trans=1)[0]
        return int(along @ along > rows * (1 - 1e-8))
    factor, _ = _triangle_with_constant(exog)
    left, length = np.abs(factor.diagonal()), np.linalg.norm(factor, axis=0)
    redundant = np.flatnonzero(left[:-1] <= TOLERANCE * length[:-1])
    if redundant.size:
        first = redundant[0]
        cause = (
            "is determined by the columns before it" if length[first] else "is zero in every row"
        )
        raise ValueError(
            f"{names[first]!r} {cause}, so its coefficient cannot be estimated. Drop the redundant "
            "term, write a / b for b nested in a, or centre a covariate far from zero."
        )
    return int(left[-1] < 1e-4 * length[-1])
