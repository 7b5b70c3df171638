"""The maximum of the counts' likelihood, by moving the anchor to that of its neighbourhood."""

from functools import partial

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.multilevel.likelihood import THOROUGH_BELOW, MixedLikelihood
from ebglm.core.multilevel.system import System
from ebglm.core.propagation.likelihood import SETTLED, CountLikelihood, CountRows
from ebglm.core.theta.parameters import Chart, Matrix, Theta, as_points, dimension
from ebglm.core.theta.search import Peak, climb, climb_from, derivatives, stencil
from ebglm.progress import rounds

MOST_ANCHORS = 60
ROUGH = 0.03  # the sites' tolerance at the start
CLOSE = 1e-3  # in `CountLikelihood.moves`: the step after one so short leaves a tenth of it
MOST_VARIANCE = 100.0  # past which nearly every group has no events, or nothing but events


def row_variances(likelihood: CountLikelihood) -> Floats:
    """The variance that each term gives the average row's linear predictor, at the anchor."""
    pairs = zip(likelihood.system.terms, likelihood.anchor, strict=False)
    totals = np.array([np.sum(root**2) * term.count for term, root in pairs])
    return likelihood.rows.unit**2 * totals / likelihood.nobs


def first_anchor(rows: CountRows, system: System) -> CountLikelihood:
    """Each term starts with an sd of a half on the link's scale, and a shape as it is given."""
    sds = [np.sqrt(system.nobs / t.count / t.size) / (2 * rows.unit) for t in system.terms]
    parameters = MixedLikelihood(system, 0.0).parameters
    theta = [sd * np.eye(term.size) for sd, term in zip(sds, system.terms, strict=True)]
    theta += [np.zeros(()) for each in parameters if not isinstance(each, Matrix)]
    if (family := rows.counts.family).has_shape:
        theta.append(np.arcsinh(np.sqrt(family.excess / rows.noise)))
    return CountLikelihood(rows, system, theta, ROUGH)


def _step(here: CountLikelihood) -> tuple[Theta, float]:
    """The next anchor, and how far away it is."""
    height = partial(here.loglike, method=here.rows.method)
    theta = climb(height, Chart(here.parameters, here.anchor), 0.1)[0].centre
    return theta, float(np.abs(here.moves(as_points(theta))).max())


def highest(here: CountLikelihood) -> tuple[CountLikelihood, Peak]:
    """The likelihood about its maximum, and that maximum.

    With many rows a group the sites hardly move, and their movement is needed only at the end.
    """
    method, before = here.rows.method, np.inf
    if here.work + here.nobs < THOROUGH_BELOW:
        here = here.anchored(here.maximise(method).theta, ROUGH / 10)
    for _ in rounds(MOST_ANCHORS, "Searching over the variances"):
        theta, length = _step(here)
        if is_slow := length > 0.25 * before:
            here.measure_movement()
            bolder, bold_length = _step(here)
            trial = here.anchored(bolder)
            if is_slow := trial.evidence > here.evidence - 1e-3:
                here, length = trial, bold_length
        if not is_slow:
            here = here.anchored(theta, max(min(length, 1) / 100, SETTLED))
        before = 0.0 if is_slow else length
        if length < CLOSE or row_variances(here).max() > MOST_VARIANCE:
            break
    here.measure_movement()
    height = partial(here.loglike, method=method)
    peak = climb_from(height, here.parameters, here.anchor)
    value = here.evidence + peak.value - height(as_points(here.anchor))[0]
    return here, Peak(peak.theta, value, here.converged and peak.converged and length < CLOSE)


def drift_root(likelihood: CountLikelihood, theta: Theta) -> Floats:
    """A root (p x r) of what theta's error adds to the coefficients' observed covariance."""
    d, step, method = dimension(likelihood.parameters), 1e-3, likelihood.rows.method
    points = Chart(likelihood.parameters, theta).at(step * stencil(d))
    bends, axes = np.linalg.eigh(derivatives(likelihood.loglike(points, method), d, step)[1])
    params = likelihood.at(points, method).params
    drift = (params[1 : d + 1] - params[d + 1 : 2 * d + 1]).T / (2 * step)
    kept = bends > 1e-4  # on a boundary some moves change nothing
    return drift @ axes[:, kept] / np.sqrt(bends[kept])
