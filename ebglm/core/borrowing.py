"""Sampling variances that draw on the other rows of a fit, so that they can serve as weights.

A textbook variance is made from the same data as its estimate. Units that err in one direction then
get more weight, and the regression has a bias that adding units does not reduce.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebglm.arrays import Floats
from ebglm.core import constants
from ebglm.core.variances.guard import level_score
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.moderation import rough_tau2
from ebglm.core.variances.prior import Spread


class Makeup(NamedTuple):
    """Estimates, their own standard errors, and what those are made of; NaN where they are not.

    ``level_factor`` is the factor of the textbook variance that is a function of the estimate, and
    ``level_share`` the power of it that ``se`` has. ``margin_factor`` is the factor that is set by
    two arms' pooled risk or rate. ``spread`` is the factor of ``se`` that is a sample's sd, on
    ``spread_df``; of two arms' sds, the first has ``spread_share`` of their sum. ``exog`` is the
    regression's design.
    """

    exog: Floats
    estimate: Floats
    se: Floats
    level_factor: Floats
    level_share: Floats
    margin_factor: Floats
    spread: Floats
    spread_df: Floats
    spread_share: Floats

    def having(self, values: Floats) -> "Makeup":
        return Makeup(*(column[~np.isnan(values)] for column in self))


def borrowed_factors(rows: Makeup, fitted: Makeup) -> Floats:
    """What multiplies each row's variance, given the rows of the fit.

    What the regression explains, of the estimates and of their variances' factors, is no bias.
    """
    factors, trend = np.ones(len(rows.se)), _trend(fitted.exog, fitted.estimate)

    def residual(some: Makeup) -> Makeup:
        explained = trend(some.exog)  # a factor is often curved in it, as p(1 - p) is
        exog = np.column_stack([some.exog, explained**2])
        return some._replace(exog=exog, estimate=some.estimate - explained)

    rows, fitted = residual(rows), residual(fitted)
    estimated, others = ~np.isnan(rows.spread), fitted.having(fitted.spread)
    if estimated.any() and len(others.se) > 1:
        factors[estimated] = _moderated(rows.having(rows.spread), others)
    if len((others := fitted.having(fitted.level_factor)).se):
        held = rows.level_factor ** np.nan_to_num(rows.level_share, nan=1.0)
        level = _trend(others.exog, np.log(others.level_factor))
        typical = np.median(others.level_factor / np.exp(level(others.exog)))
        common, own = typical * np.exp(level(rows.exog)) / held, rows.level_factor / held
        departure = (rows.estimate - np.median(others.estimate)) / rows.se
        moved = toward_own(common, own, departure / np.sqrt(factors * common), len(others.se))
        factors *= np.nan_to_num(moved, nan=1.0)
    if len((others := fitted.having(fitted.margin_factor)).se) > 2:
        factors *= np.nan_to_num(_against_trend(rows, others), nan=1.0)
    return factors


def _trend(exog: Floats, values: Floats) -> Callable[[Floats], Floats]:
    """How far some values' least-squares line lies above their mean, within its fitted range."""
    centre, size = exog.mean(axis=0), np.abs(exog).max(axis=0) + 1e-300
    columns = np.column_stack([(exog - centre) / size, np.ones(len(exog))])
    slopes = np.linalg.lstsq(columns, values, rcond=1e-10)[0][:-1] / size
    fitted = (exog - centre) @ slopes
    return lambda rows: np.clip((rows - centre) @ slopes, fitted.min(), fitted.max())


def _against_trend(rows: Makeup, fitted: Makeup) -> Floats:
    """The factors that take out the trend of the margins' factors on the estimates.

    Where the control risk is steady and the effect is not, a study has more events if its effect
    is higher. The bias that this brings matters only with many small studies, so the trend is cut
    for few or large ones, as it is by the noise in its slope.
    """
    variance = fitted.se**2
    centre = np.median(fitted.estimate)
    tau2 = rough_tau2(fitted.estimate - centre, variance)

    def distance(some: Makeup) -> Floats:
        reach = constants.CHANCE_DEPARTURE * np.sqrt(tau2 + np.median(variance))
        return np.clip(some.estimate - centre, -reach, reach)

    pulls = variance / (tau2 + variance) ** 2  # of a study's log variance on its weight
    x = distance(fitted) - np.average(distance(fitted), weights=pulls)
    y = np.log(fitted.margin_factor)
    terms = pulls * x * (y - np.average(y, weights=pulls))
    total, count = terms.sum(), len(terms)
    if not total:
        return np.ones(len(rows.se))
    slope = total / (pulls @ x**2) * total**2 / (total**2 + terms @ terms)
    small = (1 - rows.level_share) * count / (count + constants.MANY_STUDIES)
    return np.exp(-slope * small * distance(rows))


def toward_own(common: Floats, own: Floats, departure: Floats, count: int) -> Floats:
    """Move each variance from its value at the common effect toward that at the unit's own.

    A unit whose ``departure`` from the rest is many standard errors needs its own. But a log
    variance that changes by c / sqrt(count) for each moves the mean of the units by up to c of its
    standard errors, so the move is held to that rate.
    """
    excess = np.maximum(np.abs(departure) - constants.CHANCE_DEPARTURE, 0)
    reach = np.exp(np.minimum(constants.ALLOWED_BIAS / np.sqrt(count) * excess, 100))
    return np.minimum(np.maximum(own, common / reach), common * reach)


def _moderated(rows: Makeup, fitted: Makeup) -> Floats:
    """The factors that moderate the spreads, and draw them to the pooled one if they bias the mean.

    That takes a mean that moves, and spreads that go with the estimates. The bias grows as
    sqrt(k / df) standard errors, so the pooled spread counts for more as units are added, and a
    large unit keeps its own.
    """
    unit = fitted.spread.max()
    observed, wanted = (
        Spread.of_variances((each.spread / unit) ** 2, each.spread_df) for each in (fitted, rows)
    )
    prior = Likelihood(*observed.informative()).maximise().prior
    spreads, size_factor = observed.moderated(prior), (fitted.se / fitted.spread) ** 2
    distance = (fitted.estimate - np.median(fitted.estimate)) / unit
    trend = _trend(fitted.exog, np.log(spreads))
    relative = spreads / np.exp(trend(fitted.exog))
    own, pooled = spreads * size_factor, relative.mean() * spreads / relative * size_factor

    moves = np.interp(_shift(distance, own, pooled), constants.POOLING_SHIFTS, (0, 1))
    damped, intercept = np.arcsinh(distance / np.sqrt(own)), np.ones((len(own), 1))
    signs = relative, np.nan_to_num(fitted.spread_share, nan=0.5)
    score = max(abs(level_score(damped, sign, intercept)) for sign in signs)
    evidence = np.interp(score, constants.POOLING_SCORES, (0, 1))
    pooled_df = constants.POOLED_ROWS * len(own) * (moves * evidence) ** 2
    share = pooled_df / (rows.spread_df + pooled_df)
    common = relative.mean() * np.exp(trend(rows.exog))
    blend = wanted.moderated(prior) ** (1 - share) * common**share
    return blend / (rows.spread / unit) ** 2


def _shift(estimate: Floats, own: Floats, pooled: Floats) -> float:
    """How far the random-effects means under two sets of variances differ, in standard errors."""
    tau2 = rough_tau2(estimate - np.average(estimate, weights=1 / pooled), pooled)
    first, second = (np.average(estimate, weights=1 / (tau2 + each)) for each in (own, pooled))
    return abs(first - second) * float(np.sqrt(np.sum(1 / (tau2 + pooled))))
