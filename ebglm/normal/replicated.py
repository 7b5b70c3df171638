"""Estimates that are means of a few rows each, so that their variances are estimates too."""

from dataclasses import dataclass, replace

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.flexible.base import ErrorLaw
from ebglm.core.sandwich import RAISED, raise_to_sandwich
from ebglm.core.variances.guard import Guard, guard_estimates
from ebglm.core.variances.moderation import Moderation, VarianceRule, moderate
from ebglm.core.variances.prior import Spread
from ebglm.design import Design, name_rows
from ebglm.inference.covariance import CorrectedCovariance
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

    @property
    def errors(self) -> ErrorLaw:
        """Each mean's error given its own spread, whatever share of that sets its weight."""
        spread, prior = self.moderation.spread, self.moderation.prior
        return ErrorLaw.of(spread.moderated(prior) / self.nobs, spread.df + prior.df)

    def covariance(
        self, model: CorrectedCovariance, exog: Floats, resid: Floats, total: Floats, root: Floats
    ) -> CorrectedCovariance:
        """The model's covariance, raised to the sandwich if the guard gave up any assumption.

        ``total`` is each unit's variance with tau2, and ``root`` that of the plug-in covariance.
        """
        if not self.choice.guard.acts:
            return model
        whitened = exog @ root / np.sqrt(total)[:, None]
        room = np.maximum(1 - np.sum(whitened**2, axis=1), 1e-12)
        scores = whitened.T * (resid / np.sqrt(total * room))
        own, shift = model.root[:, :-1], model.root[:, -1:]
        raised = own @ raise_to_sandwich(np.eye(len(own)), np.linalg.solve(own, root) @ scores)
        return replace(
            model, root=np.hstack([raised, shift]), description=model.description + RAISED
        )
