"""How far a group's own spread may set its weight.

Weighting by own variances is unbiased only if spread and level are unrelated. With skewed errors
they are not: a sample that misses the long tail has a low mean and a low variance, so it gets the
most weight, and adding groups shrinks the interval but not the bias. Floors and ties do the same.
Everything here needs only each group's size, mean and sum of squares.
"""

from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.core import constants
from ebglm.core.variances.prior import Spread
from ebglm.core.variances.trend import Trend, find_trend
from ebglm.exceptions import check_choice
from ebglm.storage import stored


def read_switch(keyword: str, value: object) -> bool | str:
    """A keyword that is "auto", or else forces a choice."""
    check_choice(keyword, value, ("auto", True, False))
    return value if isinstance(value, str) else bool(value)


@stored("variance-guard")
@dataclass(frozen=True)
class Guard:
    """What was found against the groups' own variances, and what is done about it.

    A group's working variance is ``share`` of its moderated variance, and the rest of the pooled
    one. Both follow the ``trend``, if there is one. The default trusts own variances outright.

    Attributes
    ----------
    level_score : the normal score of spread rising with level; None if it was not tested.
    within_score : the size of that score for the effects within groups.
    effects_score : that against those effects' being the same in all groups.
    tied : the number of groups with no spread.
    """

    share: float = 1.0
    trend: Trend | None = None
    level_score: float | None = None
    within_score: float = 0.0
    effects_score: float = -np.inf
    tied: int = 0

    def relative_variances(self, exog: Floats) -> Floats | float:
        """The trend at each row of a design."""
        return 1.0 if self.trend is None else self.trend.at(exog)

    def describe(self, own_spread: bool | str, noun: str = "group") -> str:
        """What was found and done, for a summary."""
        if own_spread is True:
            return f"Each {noun}'s moderated variance sets its weight, as asked."
        if own_spread is False:
            return "The weights come from the pooled variance, as asked."
        findings = self._findings(noun)
        if self.share == 1:
            done = f"each {noun}'s moderated variance sets its weight"
        elif self.share == 0:
            done = "the weights come from the pooled variance"
        else:
            done = (
                f"each weight comes {self.share:.0%} from the {noun}'s moderated variance and "
                f"{1 - self.share:.0%} from the pooled one"
            )
        text = f"{' and '.join(findings)}, so {done}."
        if self.trend is not None:
            text += " The variances follow the covariates, and the weights with them."
        return text[0].upper() + text[1:]

    def _findings(self, noun: str) -> list[str]:
        score, findings = self.level_score or 0.0, []
        if own_share(abs(score)) < 1:
            way = "rises" if score > 0 else "falls"
            findings.append(f"spread {way} with level, as with skewed errors (z = {score:.2f})")
        if own_share(self.within_score - constants.WITHIN_SCORE_DISCOUNT) < 1:
            findings.append(f"spread goes with the {noun}s' effects (z = {self.within_score:.2f})")
        if self.tied:
            findings.append(
                f"{self.tied:,} {noun}{' has' if self.tied == 1 else 's have'} no spread"
            )
        if own_share(self.effects_score + constants.EFFECTS_SCORE_PREMIUM) < 1:
            findings.append(f"effects vary from {noun} to {noun} (z = {self.effects_score:.2f})")
        return findings or [f"spread and level look unrelated (z = {score:.2f})"]


def own_share(score: float, tied: Bools | None = None) -> float:
    """The share of own variances, given the strongest normal score against them.

    Normal errors never tie, so tied groups count as a score of their own. The bias that they bring
    is about their number over the root of k.
    """
    share = max(score / constants.TRUSTED_SCORE, 1.0) ** -constants.SHARE_POWER
    share = max(share - constants.LEAST_SHARE, 0) / (1 - constants.LEAST_SHARE)
    if tied is None or not tied.any():
        return float(share)
    # One such group is enough to keep every weight within twice the pooled one.
    return min(share, own_share(constants.TRUSTED_SCORE + 2 * tied.sum() / np.sqrt(len(tied))), 0.5)


def quietness(variances: Floats) -> Floats:
    """A bounded stand-in for each group's weight: 1 with no spread, 1/2 at the median, then 0."""
    positive = variances[variances > 0]
    return 1 / (1 + variances / np.median(positive)) if positive.size else np.ones_like(variances)


def level_score(
    means: Floats, variances: Floats, design: Floats, lone: Bools | None = None
) -> float:
    """The normal score of spread rising with level, once a design (k x p) is taken out of both.

    The design must be well conditioned. A ``lone`` group has one row, and its squared residual for
    a variance; the score then tests skewness, and allows for the residuals' being fitted.
    """
    if len(means) < design.shape[1] + 2:
        return 0.0
    inverse = np.linalg.pinv(design.T @ design, 1e-12, hermitian=True)

    def unexplained(values: Floats) -> Floats:
        return values - design @ (inverse @ (values @ design))

    resid, quiet = unexplained(means), quietness(variances)
    if np.abs(resid).max() <= 1e-11 * np.abs(means).max():
        return 0.0
    # How fast resid * quiet changes with the fitted value.
    slope = quiet if lone is None else quiet - 2 * lone * quiet * (1 - quiet)
    contrast = quiet - slope + unexplained(slope)
    if np.abs(contrast).max() < 1e-9:
        return 0.0
    terms = resid / np.abs(resid).max() * contrast
    spare = 1 - design.shape[1] / len(means)  # residuals scatter less than errors do
    return float(-terms.sum() / (np.linalg.norm(terms) or 1) * np.sqrt(spare))


def guard_estimates(
    own_spread: bool | str, estimates: Floats, spread: Spread, exog: Floats | None = None
) -> Guard:
    """The guard for k estimates, each with a sum of squares of its own, on a design (k x p)."""
    if own_spread is True:
        return Guard()
    squares, df, used, tied = spread.squares, spread.df, spread.df > 0, spread.tied
    trend, design = None, np.ones((len(estimates), 1))
    if exog is not None:
        design, triangle = np.linalg.qr(exog)
        root = np.linalg.inv(triangle)
        if own_spread and not tied.any():
            trend = find_trend(squares, df, exog, root @ (estimates @ design), root)
        squares = squares / trend.at(exog) if trend else squares
    else:
        estimates = estimates - np.median(estimates)
    score = level_score(estimates[used], squares[used] / df[used], design[used])
    share = own_share(abs(score), tied[used]) if own_spread else 0.0
    return Guard(share, trend, score, tied=int(tied.sum()))
