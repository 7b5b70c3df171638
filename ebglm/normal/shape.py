"""The part of the normal model's results that concerns the shape of the prior."""

import dataclasses
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ebglm.arrays import Floats
from ebglm.core.flexible.base import NormalStage
from ebglm.core.flexible.prior import MixturePrior
from ebglm.core.posterior import UnitPosterior
from ebglm.design import Design
from ebglm.inference.posterior import Posterior
from ebglm.inference.shrinkage import ShrinkageResults
from ebglm.normal.priors import PriorChoice, choose_prior
from ebglm.normal.sampling import ESTIMATED, doubt_about_errors

TYPICAL_UNITS = 200  # over which the prior's density is averaged


class PriorShapeResults(ShrinkageResults):
    """A subclass supplies `_stage`. The prior is chosen when the units are first asked for."""

    def _stage(self, new: Design | None = None) -> NormalStage:
        raise NotImplementedError

    @cached_property
    def _choice(self) -> PriorChoice | None:
        """None if the prior was normal from the start."""
        kept = self._fit.choice
        if self._fit.prior == "normal" or isinstance(kept, PriorChoice):
            return kept
        choose = kept.choose if kept else choose_prior
        return choose(self._fit.prior, self._stage(), doubt_about_errors(self._design))

    @property
    def _stored_fit(self) -> Any:
        return dataclasses.replace(self._fit, choice=self._choice)

    @cached_property
    def _choice_with_prior(self) -> PriorChoice | None:
        """The same with the mixture fitted, share or no share: only it has a mass at zero."""
        choice = self._choice
        if choice is None or choice.prior or choice.doubted == ESTIMATED:
            return choice
        return dataclasses.replace(choice, prior=MixturePrior.fit(self._stage()))

    def _units(self, new: Design | None = None) -> UnitPosterior:
        stage = self._stage(new)
        return self._choice.units(stage) if self._choice else stage.units

    def _posterior(self, new: Design | None) -> Posterior:
        if self._choice is None:
            return super()._posterior(new)

        def with_nulls(rows: Design | None) -> UnitPosterior:
            stage, prior = (
                self._stage(rows),
                self._choice_with_prior and self._choice_with_prior.prior,
            )
            return prior.units(stage) if prior else stage.units

        design = new or self._design
        t_errors = self._stage(new).errors.df is not None
        nulls = partial(self._scored, with_nulls, new)
        return Posterior(self._scored(self._units, new), design.index.copy(), nulls, t_errors)

    def prior_shape(self) -> pd.Series:
        """What was found about the shape of the prior.

        ``pvalue`` tests the normal prior, and is NaN if no other was considered. ``share`` is the
        mixture's weight in the units' estimates, and ``zero`` the prior's mass at exactly 0. Under
        the mixture, the effects' spread is proportional to the standard error to this ``power``.
        """
        choice = self._choice or PriorChoice("normal", np.nan, False)
        zero = choice.share and choice.share * choice.prior.zero
        found = {"pvalue": choice.pvalue, "share": choice.share, "zero": zero}
        found["power"] = choice.share and choice.prior.power
        return pd.Series(found, name="prior_shape")

    def prior_density(self, values: ArrayLike) -> pd.DataFrame:
        """The density of the true effects at some values, averaged over the units.

        ``normal`` is that of the normal prior, and NaN if ``tau2`` is 0. ``prior`` is that of the
        prior in use, without its mass at zero.

        Parameters
        ----------
        values : array_like
            Where to take it.
        """
        values, stage, choice = np.ravel(values).astype(float), self._stage(), self._choice
        count, order = (
            min(TYPICAL_UNITS, len(stage.fitted)),
            np.lexsort((stage.total, stage.fitted)),
        )
        typical = order[((np.arange(count) + 0.5) / count * len(order)).astype(int)]
        fitted, variance = stage.fitted[typical], stage.errors.variance[typical]
        prior = normal = _normal_density(values, fitted, stage.tau2[typical])
        if choice and choice.share:
            flexible = choice.prior.density(values, fitted, variance).mean(axis=0)
            prior = choice.share * flexible + (1 - choice.share) * np.nan_to_num(normal)
        return pd.DataFrame({"prior": prior, "normal": normal}, pd.Index(values, name="effect"))


def _normal_density(values: Floats, means: Floats, variances: Floats) -> Floats:
    variances = np.where(variances > 0, variances, np.nan)[:, None]
    exponents = (values - means[:, None]) ** 2 / (2 * variances)
    return np.mean(np.exp(-exponents) / np.sqrt(2 * np.pi * variances), axis=0)
