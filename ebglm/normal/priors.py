"""The choice between the normal prior and a more flexible one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ebglm.core import constants
from ebglm.core.flexible import normality
from ebglm.core.flexible.base import FlexiblePrior, NormalStage
from ebglm.core.flexible.prior import MixturePrior
from ebglm.core.posterior import UnitPosterior
from ebglm.exceptions import read_choice
from ebglm.normal.sampling import APPROXIMATE, ESTIMATED
from ebglm.storage import stored

PRIORS: dict[str, type[FlexiblePrior]] = {"mixture": MixturePrior}
FEWEST_DF = 20
REASONS = {
    None: "a mixture fits little better",
    "skewed": "the standard errors go with the estimates, as they do when the errors are skewed",
    ESTIMATED: "the standard errors are estimates whose df were not given",
    APPROXIMATE: "a first stage's errors may depart as far from the normal. If its samples are "
    "large, say so with df=np.inf",
}


def read_prior(
    prior: str, df_resid: int, coefficients: int, tau2_given: bool, correlated: bool
) -> str:
    """The keyword's choice. "auto" is the normal where no other prior could be told from it."""
    prior = read_choice("prior", prior, ("auto", "normal", *PRIORS))
    if tau2_given and prior in PRIORS:
        raise ValueError(f'tau2= fixes a normal prior, so it cannot go with prior="{prior}".')
    if correlated and prior in PRIORS:
        raise ValueError(
            f'prior="{prior}" needs independent errors, and covariance= correlates them. Use the '
            "default."
        )
    if prior in PRIORS and df_resid < FEWEST_DF:
        raise ValueError(
            f'prior="{prior}" needs at least {FEWEST_DF} more units than coefficients, and has '
            f'{df_resid}. Use the default, or shrunken(interval="robust").'
        )
    enough = max(constants.LEAST_MIXTURE_DF, constants.MIXTURE_DF_PER_COEFFICIENT * coefficients)
    return (
        "normal" if prior == "auto" and (tau2_given or correlated or df_resid < enough) else prior
    )


@stored("prior-choice")
@dataclass(frozen=True)
class PriorChoice:
    """What was found about the prior's shape, and what is done about it.

    Attributes
    ----------
    pvalue, rejected : the test of the normal prior.
    share : the weight of the flexible ``prior``, which is None until it is needed.
    doubted : why the errors' shape could not be told from the prior's, if it could not.
    """

    asked: str
    pvalue: float
    rejected: bool
    share: float = 0.0
    prior: Any = None
    doubted: str | None = None

    def units(self, stage: NormalStage) -> UnitPosterior:
        if self.share == 1:
            return self.prior.units(stage)
        return self.prior.units(stage, self.share) if self.share else stage.units

    def describe(self) -> str:
        found = "reject" if self.rejected else "do not reject"
        size = f"= {self.pvalue:.2g}" if self.pvalue > 1e-10 else "< 1e-10"
        text = f"The residuals {found} a normal prior (p {size})"
        if not self.share:
            though = f" all the same, because {REASONS[self.doubted]}" * self.rejected
            return f"{text}. The units' estimates use it{though}."
        if self.asked == "auto":
            text += f", so the units' estimates come {self.share:.0%} from a mixture prior"
        else:
            text += f". As asked, the units' estimates come from the {self.asked} prior"
        text += f", under which {self.prior.zero:.0%} of the effects are zero or close to it"
        if self.prior.power:
            text += ", and their spread grows as the standard error to the power "
            text += f"{self.prior.power:.2f}"
        return f"{text}. tau2 and the coefficients are the normal fit's."


def choose_prior(asked: str, stage: NormalStage, doubt: str | None) -> PriorChoice:
    """Test the normal prior, and fit another if that is asked for or called for."""
    k, pvalue = len(stage.total), normality.normality_pvalue(stage)
    rejected = pvalue < normality.rejection_level(k)
    if asked != "auto":
        return PriorChoice(asked, pvalue, rejected, 1.0, PRIORS[asked].fit(stage))
    if doubt == ESTIMATED:
        return PriorChoice(asked, pvalue, rejected, doubted=doubt)
    if not rejected:
        return PriorChoice(asked, pvalue, rejected)
    if normality.trust_in_errors(stage) < constants.LEAST_MIXTURE_SHARE:
        return PriorChoice(asked, pvalue, rejected, doubted="skewed")
    mixture = MixturePrior.fit(stage)
    share = faded(earned_share(mixture, stage, doubt), pvalue, k)
    return PriorChoice(asked, pvalue, rejected, share, mixture, doubt)


def earned_share(mixture: MixturePrior, stage: NormalStage, doubt: str | None) -> float:
    """By the mixture's gain in likelihood, as far as the errors cannot account for it."""
    k = len(stage.total)
    gain = mixture.gain - (doubt == APPROXIMATE) * constants.APPROXIMATE_ERROR_GAIN * k
    return normality.trust_in_errors(stage) * normality.evidence_share(gain, k)


def faded(share: float, pvalue: float, k: int) -> float:
    """The share, made to start from 0 at each test in `choose_prior`, so that none makes a jump."""
    share *= min(2 * (1 - pvalue / normality.rejection_level(k)), 1)
    return float(np.interp(share, (constants.LEAST_MIXTURE_SHARE, 0.9995), (0, 1)))
