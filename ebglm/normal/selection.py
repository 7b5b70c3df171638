"""The step-function selection model, with labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.gaussian.selection import StepFit, StepLikelihood
from ebglm.design import Array
from ebglm.exceptions import check_choice
from ebglm.inference import critical_value, make_table
from ebglm.inference.summary import p_text
from ebglm.normal.small_studies import AdjustedFit


@dataclass(frozen=True, repr=False)
class SelectionModel(AdjustedFit):
    """What ``selection_model`` returns.

    Attributes
    ----------
    params, bse, tau2, llf
        By maximum likelihood, for all studies, whether or not they were reported.
    statistic, pvalue : float
        The likelihood-ratio test that every study is as likely to be reported.
    alternative : str
        The direction of the p-values on which studies were taken to be selected.
    df : float
        The degrees of freedom on which likelihood ratios are judged; infinite for Wald's limits.
    """

    llf: float
    statistic: float
    alternative: str
    _fit: StepFit
    _basis: Floats  # the coefficients are this times the fit's
    _ranges: pd.IntervalIndex

    def __repr__(self) -> str:
        weights = self.weights().to_string(float_format="{:.3g}".format)
        report = self._report(f"Selection on p-values for {self.alternative!r}")
        return f"{report}\n{weights}\nTest of no selection: {p_text(self.pvalue)}"

    def _cutoff(self, alpha: float) -> float:
        """The deviance at which Student's t would reject, in a linear model with these df."""
        nobs = len(self._fit.likelihood.endog)
        return nobs * np.log1p(critical_value(alpha, self.df) ** 2 / self.df)

    def _chance(self, deviance: Floats | float, count: int = 1) -> Floats:
        """The chance of such a deviance on ``count`` df, as the F test would have it."""
        if np.isinf(self.df):
            return special.chdtrc(count, deviance)
        ratio = np.expm1(deviance / len(self._fit.likelihood.endog)) * self.df / count
        return special.fdtrc(count, self.df, ratio)

    @property
    def pvalue(self) -> float:
        """That of ``statistic``."""
        return float(self._chance(self.statistic, len(self._ranges) - 1))

    @cached_property
    def _turned(self) -> list[StepFit]:
        return [self._fit.along(row) for row in self._basis]

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided tests of zero, which agree with the limits."""
        if np.isinf(self.df):
            return super().pvalues
        deviances = np.array([fit.deviance(0, 0) for fit in self._turned])
        return pd.Series(self._chance(deviances), self.params.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper limits of each coefficient, from the profile likelihood.

        Parameters
        ----------
        $alpha
        """
        if np.isinf(self.df):
            return super().conf_int(alpha)
        limits = np.array([fit.limits(0, self._cutoff(alpha)) for fit in self._turned])
        return pd.DataFrame(
            limits * np.linalg.norm(self._basis, axis=1)[:, None], self.params.index
        )

    def weights(self, alpha: float = 0.05) -> pd.DataFrame:
        """By range of p-values: ``nobs``, and the chance of being reported, the first's being 1.

        Parameters
        ----------
        $alpha
        """
        fit, places = self._fit, range(len(self.params) + 1, len(self._fit.x))
        estimate = np.exp(fit.x[places])
        std_err = estimate * np.sqrt(fit.covariance.diagonal()[places])
        if np.isinf(self.df):
            half = critical_value(alpha) * std_err
            lower, upper = np.maximum(estimate - half, 0), estimate + half
        else:
            lower, upper = np.exp([fit.limits(place, self._cutoff(alpha)) for place in places]).T
        values = np.hstack([[[1], [0], [1], [1]], [estimate, std_err, lower, upper]])
        table = make_table((("estimate", "std_err", "lower", "upper"), values), self._ranges)
        table.insert(0, "nobs", fit.likelihood.counts)
        return table


def read_steps(steps: Array) -> Floats:
    """The p-values at which the chance of being reported changes, without a last one of 1."""
    values = np.atleast_1d(np.asarray(steps, dtype=float))
    values = values[:-1] if values.size and values.flat[-1] == 1 else values
    if values.ndim > 1 or not values.size or not np.all(np.diff(np.r_[0, values, 1]) > 0):
        raise ValueError(f"steps must be rising p-values between 0 and 1; got {steps!r}.")
    return values


def _cells(steps: Floats, alternative: str) -> tuple[Floats, Ints]:
    """The steps as rising z scores, and the range of p-values of each cell between them."""
    check_choice("alternative", alternative, ("greater", "less", "two-sided"))
    classes = np.arange(len(steps) + 1)
    if alternative == "less":
        return special.ndtri(steps), classes
    if alternative == "greater":
        return -special.ndtri(steps)[::-1], classes[::-1]
    cuts = special.ndtri(steps / 2)
    return np.r_[cuts, -cuts[::-1]], np.r_[classes, classes[-2::-1]]


def select(
    analysis: GaussianAnalysis, terms: pd.Index, steps: Floats, alternative: str | None, wald: bool
) -> SelectionModel:
    """Fit the model, starting from the one without selection."""
    (endog,), (variance,), plain = analysis.endog, analysis.variance, analysis.fit("ml")
    (k, p), tau2, basis = analysis.exog.shape, plain.tau2.item(), plain.root[0, 0]
    if alternative is None:
        alternative = "less" if endog @ (1 / (variance + tau2)) < 0 else "greater"
    likelihood = StepLikelihood(endog, analysis.exog @ basis, variance, *_cells(steps, alternative))
    ranges = pd.IntervalIndex.from_breaks(np.r_[0, steps, 1], name="p-value")
    if not likelihood.counts.all():
        raise ValueError(
            f"No study has a p-value for {alternative!r} in {ranges[likelihood.counts.argmin()]}, "
            "so the chance of reporting one cannot be estimated. Choose other steps."
        )
    if (spare := k - p - len(steps)) < 2:
        raise ValueError(f"This selection model needs at least {k - spare + 2} studies; got {k}.")
    coefficients = np.linalg.solve(basis, plain.params[0, 0])
    start = np.r_[coefficients, np.log1p(tau2 / likelihood.unit), np.zeros(len(steps))]
    fit = StepFit.of(likelihood, start, [] if analysis.known is None else [p])
    return SelectionModel(
        params=pd.Series(basis @ fit.x[:p], terms),
        bse=pd.Series(np.sqrt(np.sum(basis @ fit.covariance[:p, :p] * basis, axis=1)), terms),
        df=np.inf if wald else spare,
        tau2=float(likelihood.unit * np.expm1(fit.x[p])),
        llf=-fit.loss,
        statistic=max(2 * (-fit.loss - plain.loglike.item()), 0),
        alternative=alternative,
        _fit=fit,
        _basis=basis,
        _ranges=ranges,
    )
