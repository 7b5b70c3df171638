"""Whether the units pull the coefficients about more than the model allows.

They do if a slope differs from unit to unit, or rows that are close in time are correlated.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.exact.effects import PriorNodes
from ebglm.core.exact.grouped import GroupedRegression
from ebglm.core.sandwich import raise_to_sandwich

_FEWEST_UNITS, _LEAST_SHARE = 3, 1e-4  # a contrast that rests on two units cannot be checked
_LEAST_DF = 1.5  # of a contrast that one unit dominates


class Scatter(NamedTuple):
    """The contrasts at fault (w x p), each unit's effect on the estimate (p x k), and their df."""

    contrasts: Floats
    influence: Floats
    df: float

    def raised(self, root: Floats, slope: Floats) -> tuple[Floats, Floats]:
        """A square root and its slope, as `Analysis.corrected` has them, once raised."""
        span = np.linalg.qr((self.contrasts @ root).T)[0]
        scores = span.T @ np.linalg.solve(root, self.influence)
        growth = span @ raise_to_sandwich(np.eye(len(scores)), scores) @ span.T
        others = np.eye(len(root)) - span @ span.T
        return root @ (growth + others), others @ slope @ others + span @ span.T / self.df**0.5


def find_scatter(
    regression: GroupedRegression, fit: PriorNodes, contrasts: Floats, level: float
) -> Scatter | None:
    """Test some contrasts (w x p) at a fit, each by its sandwich variance over the model's."""
    params, root = fit.mixture.params[0], fit.mixture.root[0, 0]
    along = contrasts @ root @ root.T
    variance = np.sum((contrasts @ root) ** 2, axis=1)
    scores, shares = [], []
    for _, posterior in regression.posteriors(params, fit.factor):
        scores.append(posterior.score[:, 0, : len(root), 0])
        shares.append(posterior.information_along(along)[:, 0] / variance)
    score, share = np.vstack(scores), np.clip(np.vstack(shares), 1e-100, 0.99)
    # A unit's own share of a contrast's information is missing from its score, once that is fitted.
    ratio = np.sum((score @ along.T) ** 2 / (1 - share), axis=0) / variance
    df = np.maximum(share.sum(axis=0) ** 2 / np.sum(share**2, axis=0) - 1, _LEAST_DF)
    at_fault = np.sum(share > _LEAST_SHARE / len(share), axis=0) >= _FEWEST_UNITS
    at_fault &= special.chdtrc(df, df * ratio) <= level
    if not at_fault.any():
        return None
    # If units do differ, leaving each out shows by how much; the test's milder factor would not.
    influence = root @ (root.T @ score.T) / (1 - share[:, at_fault].mean(axis=1))
    return Scatter(contrasts[at_fault], influence, float(1 / np.mean(1 / df[at_fault])))
