"""Estimates that are means of a few rows each, so that their variances are estimates too."""

from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.flexible.base import ErrorLaw
from ebglm.core.variances.guard import Guard, guard_estimates
from ebglm.core.variances.moderation import Moderation, VarianceRule, moderate
from ebglm.core.variances.prior import Spread
from ebglm.design import Design, name_rows
from ebglm.normal.sampling import error_law
from ebglm.storage import stored


@stored("normal-variance-fit")
@dataclass(frozen=True)
class VarianceChoice:
    """What was asked, found and fitted about the units' own variances."""

    own_spread: bool | str
    guard: Guard
    rule: VarianceRule

    def describe(self) -> str:
        return (
            f"The variances are estimates, moderated on {self.rule.prior.df:.3g} prior df. "
            + self.guard.describe(self.own_spread, "unit")
        )


def read_spread(design: Design) -> tuple[Floats, Floats]:
    """The sample variance of each unit's rows, and its df. A unit with no variance has no df."""
    keyword = "se" if "se" in design.numbers else "variance"
    nobs, values = design.numbers["nobs"], design.numbers[keyword]
    for source, wrong, rule in (
        ("nobs", nobs < 1, "must count each estimate's rows, and is below 1"),
        (keyword, values < 0, "is negative"),
        (keyword, values > (1e60 if keyword == "se" else 1e120), "is too large to work with"),
    ):
        if wrong.any():
            rows = name_rows(design.index, wrong)
            raise ValueError(f"{design.sources[source]!r} {rule} in {rows}. Correct or drop them.")
    df = np.where(np.isnan(values), 0, nobs - 1)
    of_mean = np.where(df > 0, values, 0) ** (2 if keyword == "se" else 1)
    return of_mean * nobs, df


@dataclass(frozen=True)
class Replicated:
    """The units' moderated variances, and what follows from having estimated them."""

    choice: VarianceChoice
    moderation: Moderation
    nobs: Floats

    @classmethod
    def of(cls, design: Design, choice: VarianceChoice | bool | str) -> "Replicated":
        """From the keyword ``own_spread``, or from the choice that an earlier fit made."""
        variances, df = read_spread(design)
        if isinstance(choice, VarianceChoice):
            spread = Spread(variances * df, df, variances * df)
        else:
            if not df.any():
                raise ValueError(
                    f"No unit has both {design.sources['nobs']!r} above 1 and a variance, so the "
                    "sampling variance cannot be estimated."
                )
            spread = Spread.of_variances(variances, df)
            guard = guard_estimates(choice, design.endog, spread, design.exog)
            about_trend = spread.about(guard.relative_variances(design.exog))
            moderation = moderate(about_trend, "ml", share=guard.share)
            if 0 < guard.share < 1:
                unweighted = np.linalg.lstsq(design.exog, design.endog, rcond=None)[0]
                resid = design.endog - design.exog @ unweighted
                moderation = moderation.for_means(design.numbers["nobs"], resid)
            choice = VarianceChoice(choice, guard, moderation.rule)
        spread = spread.about(choice.guard.relative_variances(design.exog))
        return cls(choice, Moderation(choice.rule, spread), design.numbers["nobs"])

    def widening(self, weight: Floats, alpha: float) -> Floats:
        return self.moderation.widening(self.nobs, weight, alpha)

    @property
    def variance(self) -> Floats:
        """The sampling variances that the normal model takes as known."""
        return self.moderation.mean_variances(self.moderation.prior, self.nobs)


def errors_of(design: Design, variance: Floats, replicated: Replicated | None) -> ErrorLaw:
    """The law of the sampling errors. A mean's follows its own spread, whatever set its weight."""
    if replicated is None:
        return error_law(design, variance)
    spread, prior = replicated.moderation.spread, replicated.moderation.prior
    return ErrorLaw.of(spread.moderated(prior) / replicated.nobs, spread.df + prior.df)
