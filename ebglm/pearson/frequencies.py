"""Expected frequencies of the response under a prior."""

import numpy as np

from ebglm.arrays import Floats
from ebglm.pearson.kernels import Kernel
from ebglm.pearson.prior import Quantiles, cell_masses

_MOST_CONSTANTS = 64


def _representatives(w: Floats, stretch: Floats, count: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct constants and their frequencies; past 64, the means of 64 classes."""
    values, classes = np.unique(w, return_inverse=True)
    if len(values) > _MOST_CONSTANTS:
        level = np.log(w / values[0])
        classes = np.minimum(level / level.max() * _MOST_CONSTANTS, _MOST_CONSTANTS - 1).astype(int)
    sums = np.array([np.bincount(classes, count * column) for column in (w, stretch, 1)], float)
    w, stretch, count = sums[:, sums[2] > 0]
    return w / count, stretch / count, count


def expected_frequencies(
    kernel: Kernel,
    w: Floats,
    stretch: Floats | float,
    count: Floats,
    priors: list[Quantiles],
    edges: Floats,
) -> Floats:
    """Priors by bins: how many rows should fall above one edge and up to the next."""
    constants = _representatives(w, np.broadcast_to(stretch, w.shape), count)
    skip = 1 if len(constants[0]) <= 4 else 8
    below = np.zeros((len(priors), len(edges)))
    for line, (z, values) in zip(below, priors, strict=True):
        if values[0] == values[-1]:
            nodes, masses = values[:1], np.ones(1)
        else:
            nodes = (values[::skip][1:] + values[::skip][:-1]) / 2
            masses = cell_masses(z[::skip])
        nodes, masses = np.clip(nodes[masses > 1e-14], *kernel.interior), masses[masses > 1e-14]
        for precision, factor, rows in zip(*constants, strict=True):
            line += rows * kernel.cdf(edges[:, None] / factor, precision, nodes) @ masses
    return np.maximum(np.diff(below), 0)
