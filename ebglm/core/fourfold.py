"""The arithmetic of 2 x 2 tables (4 x k): treated events and non-events, then the controls'."""

import numpy as np

from ebglm.arrays import Floats

SIGNS = np.array([1, -1, -1, 1])


def empirical_logit(cells: Floats) -> Floats:
    """The log odds ratios of positive cells (4 x k)."""
    return np.log(cells[0] / cells[1]) - np.log(cells[2] / cells[3])


def logit_variance(cells: Floats) -> Floats:
    """The large-sample variances of `empirical_logit`."""
    return (1 / cells).sum(axis=0)


def shifts(cells: Floats) -> tuple[Floats, Floats]:
    """With the margins fixed, a table gains a shift times (1, -1, -1, 1): its least and most."""
    return -np.minimum(cells[0], cells[3]), np.minimum(cells[1], cells[2])


def cornfield(cells: Floats, least: Floats, most: Floats, delta: Floats) -> Floats:
    """The shift that gives a table the log odds ratio delta."""
    a, b, c, d = cells
    # (a + j)(d + j) = exp(delta) (b - j)(c - j), with the two sides scaled to at most 1.
    left, right = np.exp(-np.maximum(delta, 0)), np.exp(np.minimum(delta, 0))
    linear, constant = left * (a + d) + right * (b + c), left * a * d - right * b * c
    root = np.sqrt(np.maximum(linear**2 - 4 * (left - right) * constant, 0))
    return np.clip(-2 * constant / np.maximum(linear + root, 1e-300), least, most)
