"""Average marginal effects, with errors by the delta method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ebglm import docstrings
from ebglm.arrays import Floats
from ebglm.core.theta.summaries import quantiles
from ebglm.inference.contrasts import contrast_df
from ebglm.inference.covariance import critical_value
from ebglm.inference.results import Fit

Mean = Callable[[Floats], Floats]  # at each fitted row, given its linear predictor
STEP = 1e-3  # of the linear predictor's typical size, or a column's, for derivatives


class RandomSlope(NamedTuple):
    """The mean when a change in a column also changes the variance of the rows' effects.

    ``mean`` takes that change and the linear predictor. ``at_nodes`` takes the same, and gives the
    mean over the rows under each prior (T) of a posterior with these ``weights``.
    """

    mean: Callable[[Floats, Floats], Floats]
    at_nodes: Callable[[Floats, Floats], Floats]
    weights: Floats


@docstrings.fill
@dataclass(frozen=True, repr=False)
class Margins:
    """What ``get_margeff`` returns, with statsmodels' names. There is no entry for the constant.

    Attributes
    ----------
    margeff, margeff_se, df, tvalues, pvalues : ndarray
        Each column's average effect, and its test of zero.
    names : Index
        Those of the columns.
    """

    margeff: Floats
    margeff_se: Floats
    df: Floats
    names: pd.Index

    @classmethod
    def of(
        cls,
        mean: Mean,
        exog: Floats,
        counts: Floats,
        names: pd.Index,
        fit: Fit,
        dummy: bool,
        random: Mapping[int, RandomSlope],
    ) -> "Margins":
        """The effects on a mean, averaged over some rows.

        Parameters
        ----------
        mean : callable
            Each row's mean, given its linear predictor.
        exog, counts, names
            The rows' design, how many subjects each stands for, and the names of the columns.
        fit : object
            With the coefficients and their covariance.
        dummy : bool
            Whether a column of 0 and 1 gets the change from one to the other.
        random : mapping
            By their places, the columns that have random slopes.
        """
        params, linear, shares = fit.params, exog @ fit.params, counts / counts.sum()
        step = STEP * min(np.abs(linear).mean(), 1) or STEP

        def slope(at: Floats, mean: Mean = mean) -> Floats:
            """Each row's part of the average slope."""
            return shares * (mean(at + step) - mean(at - step)) / (2 * step)

        def between(j: int, low: Floats, high: Floats) -> tuple[float, Floats, float]:
            """From two changes in a column: its effect, the gradient, and the variances' error."""
            effect, gradient, at_nodes = 0.0, np.zeros(len(params)), np.zeros(1)
            for change, sign in (low, -1), (high, 1):
                own = partial(random[j].mean, change) if j in random else mean
                moved, factor = linear + params[j] * change, sign / (high - low)[0]
                effect += factor * shares @ own(moved)
                gradient += (rises := factor * slope(moved, own)) @ exog
                gradient[j] += rises @ change
                if j in random:
                    at_nodes = at_nodes + factor * random[j].at_nodes(change, moved)
            # By quantiles, since a remote chance of a vast variance leaves no moments.
            weights = random[j].weights if j in random else np.ones(1)
            return effect, gradient, np.ptp(quantiles(at_nodes, weights, 2 * special.ndtr(-1))) / 2

        rise, bend = slope(linear).sum(), (slope(linear + step) - slope(linear - step)) / 2 / step
        effects, added = rise * params, np.zeros(len(params))
        gradients = rise * np.eye(len(params)) + np.outer(params, bend @ exog)
        varies = np.ptp(exog, axis=0) > 0
        dummies = np.flatnonzero(dummy & np.isin(exog, (0, 1)).all(axis=0)).tolist()
        for j in {*dummies, *random}.intersection(np.flatnonzero(varies)):
            half = np.full(len(exog), STEP * exog[:, j].std())
            changes = (-exog[:, j], 1 - exog[:, j]) if j in dummies else (-half, half)
            effects[j], gradients[j], added[j] = between(j, *changes)
        rows, covariance = gradients[varies], fit.covariance
        std_err = np.hypot(covariance.std_err(rows), added[varies])
        return cls(effects[varies], std_err, contrast_df(covariance, rows), names[varies])

    @property
    def tvalues(self) -> Floats:
        return self.margeff / self.margeff_se

    @property
    def pvalues(self) -> Floats:
        return 2 * special.stdtr(self.df, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Lower and upper limits of each effect.

        Parameters
        ----------
        $alpha
        """
        half = critical_value(alpha, self.df) * self.margeff_se
        return np.column_stack([self.margeff - half, self.margeff + half])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects, their tests and their limits, under statsmodels' headings.

        Parameters
        ----------
        $alpha
        """
        values = self.margeff, self.margeff_se, self.tvalues, self.pvalues, *self.conf_int(alpha).T
        headings = "dy/dx", "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."
        return pd.DataFrame(np.transpose(values), self.names, headings)

    summary = summary_frame

    def __repr__(self) -> str:
        return self.summary_frame().to_string()
