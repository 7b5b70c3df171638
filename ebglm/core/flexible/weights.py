"""The weights of a mixture whose components are fixed."""

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from ebglm.arrays import Floats, Ints

MOST_FITTED, LEAST_STEP = 4000, 1e-3
BANDS = 12  # of like scores, in the median size of one


def fit_weights(
    likelihoods: Floats, counts: Floats, pseudo: Floats, start: Floats | None = None
) -> Floats:
    """The most likely weights (J), had ``pseudo`` further units been seen to come from each.

    ``likelihoods`` (J x n) are of units that occur ``counts`` times. The pseudo-units act as a
    barrier, so the maximum is unique and interior, and a primal-dual Newton method finds it in
    about ten steps. The sum of the weights is left free: it comes out as 1.
    """
    size, total, roots = len(pseudo), counts.sum() + pseudo.sum(), np.sqrt(counts)
    weights = np.full(size, 1 / size) if start is None else 0.98 * start + 0.02 / size
    duals = np.full(size, 0.3 * total)  # at the maximum, pseudo / weights
    for _ in range(200):
        scaled = likelihoods * (roots / (weights @ likelihoods))
        barrier = np.maximum(pseudo, 0.1 * np.mean(weights * duals - pseudo))
        score = scaled @ roots - total + barrier / weights
        curvature = scaled @ scaled.T
        curvature.flat[:: size + 1] += duals / weights
        step = lapack.dposv(curvature, score)[1]
        duals = _advance(duals, (barrier - duals * step) / weights - duals)
        weights = _advance(weights, step)
        if score @ step < 1e-5 and (barrier == pseudo).all():
            return weights / weights.sum()
    raise ValueError('The search for the mixture did not converge. Use prior="normal".')


def _advance(values: Floats, step: Floats) -> Floats:
    """Take a step, or as much of it as keeps every value positive."""
    return values + step * (0.95 / max(0.95, -(step / values).min()))


def ladder(low: float, high: float, ratio: float, most: int) -> Floats:
    """Scales that rise by a ratio and stop at ``high``, and the share of a step that each took.

    A new scale starts as a copy of the last, with no share, so a mixture of them makes no jump.
    """
    span = np.log(high / low)
    step = max(np.log(ratio), span / (most - 1))
    steps = np.minimum(np.arange(np.ceil(span / step - LEAST_STEP) + 1), span / step)
    return np.array([low * np.exp(step * steps), np.diff(steps, prepend=-1)])


def share_of_gain(excess: float) -> float:
    """A richer prior's share: half where its gain in log-likelihood just pays its penalty."""
    return float(np.clip((1 + excess) / 2, 0, 1))


def representatives(scores: Floats, places: Floats) -> tuple[Ints, Floats]:
    """At most `MOST_FITTED` units that stand for all, and how many each stands for.

    The units are sorted by score, and by ``places``, from 0 to 1, among like scores. They are then
    cut into runs, and each run's middle one is kept. The runs are single units at both ends, where
    each matters, and lengthen toward the crowded centre.
    """
    k = len(scores)
    if k <= MOST_FITTED:
        return np.arange(k), np.ones(k)
    growth = optimize.brentq(lambda g: np.sinh(g) / g - k / MOST_FITTED, 1e-9, 50)
    shares = np.sinh(np.linspace(0, growth, MOST_FITTED // 2)) / np.sinh(growth)
    lower_half = np.round(shares * (k // 2)).astype(np.intp)
    cuts = np.union1d(lower_half, k - lower_half)
    bands = np.floor(BANDS * np.arcsinh(scores / (np.median(np.abs(scores)) or 1)))
    order = np.argsort(bands + places)
    return order[(cuts[:-1] + cuts[1:]) // 2], np.diff(cuts).astype(float)
