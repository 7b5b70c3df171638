"""The maximum of the counts' likelihood, by moving the anchor to that of its neighbourhood."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.multilevel.likelihood import SERIES_SHAPES, STARTING_SHAPES, MixedLikelihood
from ebglm.core.multilevel.markov import Timeline
from ebglm.core.multilevel.system import System
from ebglm.core.propagation.likelihood import MOST_VARIANCE, SETTLED, CountLikelihood, CountRows
from ebglm.core.theta.parameters import Chart, Matrix, Theta, as_points, dimension
from ebglm.core.theta.search import DIFFERENCE, LONGEST_STEP, Peak, climb_from, derivatives, stencil
from ebglm.progress import rounds

MOST_ANCHORS = 60
ROUGH = 0.03  # the sites' tolerance at the start
CLOSE = 3e-4  # a step this short, in `Anchor.moves`, needs no new anchor
FLAT = 1e-5  # nor does one that gains so little
TRUSTED = 0.05  # a longer step must raise the likelihood


def first_anchor(rows: CountRows, system: System) -> CountLikelihood:
    """Each term starts with an sd of a half on the link's scale, and a shape as it is given."""
    sds = [np.sqrt(system.nobs / t.count / t.size) / (2 * rows.unit) for t in system.terms]
    parameters = MixedLikelihood(system, 0.0).parameters
    theta = [sd * np.eye(term.size) for sd, term in zip(sds, system.terms, strict=True)]
    theta += [np.zeros(()) for each in parameters if not isinstance(each, Matrix)]
    if (family := rows.counts.family).has_shape:
        theta.append(np.arcsinh(np.sqrt(family.excess / rows.noise)))
    first = CountLikelihood(rows, system, theta, ROUGH)
    if not any(term.field for term in system.terms):
        return first
    # A field's likelihood can be flat in its shape at 0, so the best of a few is taken.
    in_time = any(isinstance(term.field, Timeline) for term in system.terms)
    shapes = SERIES_SHAPES if in_time else STARTING_SHAPES
    starts = [np.repeat(value, len(shapes), axis=0) for value in as_points(theta)]
    starts[len(sds) : len(parameters)] = [shapes] * (len(parameters) - len(sds))
    best = np.argmax(first.nearby(starts, rows.method))
    return first.anchored([values[best] for values in starts], ROUGH)


def _newton(here: CountLikelihood, theta: Theta) -> tuple[Chart, Theta, Floats, Floats]:
    """A chart at theta, a stencil of points on it, and the slope and the information there."""
    chart, d = Chart(here.parameters, theta), dimension(here.parameters)
    points = chart.at(DIFFERENCE * stencil(d))
    return chart, points, *derivatives(here.nearby(points, here.rows.method), d, DIFFERENCE)


class _Step(NamedTuple):
    """A new anchor, how far it moved, the gain that was expected, and the next trust region."""

    to: CountLikelihood
    length: float
    gain: float
    radius: float


def _step(here: CountLikelihood, radius: float) -> _Step:
    """One step of Newton's method. Where the surface curves upward it is a full one."""
    chart, _, slope, information = _newton(here, here.theta)
    bends, axes = np.linalg.eigh(information)
    along = slope @ axes
    step = np.where(bends < -0.01, np.copysign(radius, along), along / (np.abs(bends) + 1e-3))
    while True:
        step = np.clip(step, -radius, radius)
        theta, size = chart.moved(axes @ step).centre, np.abs(step).max()
        length = float(np.abs(here.anchor.moves(as_points(theta))).max())
        trial = here.anchored(theta, max(min(length, 1) / 100, SETTLED))
        if length < TRUSTED or trial.evidence > here.evidence:
            return _Step(trial, length, step @ (along - bends * step / 2), 2 * size)
        radius = size / 4


def _approach(here: CountLikelihood, is_hasty: bool) -> tuple[CountLikelihood, bool]:
    """An anchor near the maximum, and whether the steps converged.

    With many rows a group the sites hardly move, and their movement is needed only at the end. A
    hasty approach then counts on the last climb to gain as much as a step would.
    """
    before, radius, is_slow = np.inf, LONGEST_STEP, False
    for _ in rounds(MOST_ANCHORS, "Searching over the variances"):
        if is_slow:
            here.measure_movement()
        was_vast = here.row_variances().max() > MOST_VARIANCE
        here, length, gain, radius = _step(here, min(radius, LONGEST_STEP))
        if TRUSTED > length > 0.7 * before:  # the steps swing, within the quadrature's error
            radius /= 4
        power = 2 if is_hasty and not is_slow else 1
        left = length * (length / before) ** power if length < before < np.inf else length
        is_slow, before = is_slow or length > before / 4, length
        if left < CLOSE or gain < FLAT or (was_vast and here.row_variances().max() > MOST_VARIANCE):
            break
    here.measure_movement()
    return here, here.converged and (left < CLOSE or gain < 100 * FLAT)


def highest(here: CountLikelihood) -> tuple[CountLikelihood, Peak]:
    """The likelihood about its maximum, and that maximum. A long last climb means more steps."""
    for is_hasty in True, False, False:
        here, converged = _approach(here, is_hasty)
        height = partial(here.nearby, method=here.rows.method)
        start = height(as_points(here.theta))[0]
        peak = climb_from(height, here.parameters, here.theta, 10 * CLOSE)
        length = np.abs(here.anchor.moves(as_points(peak.theta))).max()
        if length < 10 * CLOSE or here.row_variances().max() > MOST_VARIANCE:
            break
    if length > TRUSTED:
        peak = Peak(here.theta, start, True)
    return here, Peak(peak.theta, here.evidence + peak.value - start, converged)


def drift_root(likelihood: CountLikelihood, theta: Theta) -> Floats:
    """A root (p x r) of what theta's error adds to the coefficients' observed covariance."""
    _, points, slope, information = _newton(likelihood, theta)
    (bends, axes), d = np.linalg.eigh(information), len(slope)
    params = likelihood.at(points, likelihood.rows.method).params
    drift = (params[1 : d + 1] - params[d + 1 : 2 * d + 1]).T / (2 * DIFFERENCE)
    kept = bends > 1e-4  # on a boundary some moves change nothing
    return drift @ axes[:, kept] / np.sqrt(bends[kept])
