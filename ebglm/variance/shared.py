"""What the results of `EBVarianceWLS` share, with random levels or without."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.errors import Errors
from ebglm.core.variances.replicates import Replicates
from ebglm.design import Design
from ebglm.inference import EBModel, EBResultsWrapper, Prediction, Summary
from ebglm.inference.areas import AreaResults
from ebglm.inference.familiar import FamiliarResults
from ebglm.inference.methods import ESTIMATORS, on_estimated_variances
from ebglm.inference.review import ReviewResults
from ebglm.variance.diagnostics import Significance
from ebglm.variance.fitting import Options
from ebglm.variance.moderation import PriorResults
from ebglm.variance.own_means import OwnMeanResults


class VarianceResults(PriorResults, OwnMeanResults, FamiliarResults, ReviewResults, AreaResults):
    """A fitted `EBVarianceWLS`. Its units are the groups' true means.

    Attributes
    ----------
    estimator : str
        As given to ``fit``.
    ngroups : int
        The number of groups that have a residual variance each.
    between : bool
        Whether the model has random levels or terms.
    own_share : float
        The part of each group's working variance that is its own moderated one, from 0 to 1.
    """

    predicts = "row"
    weights: Any

    def __init__(self, model: EBModel, fit: Any, options: Options) -> None:
        self._options, self._link, self.estimator = options, options.link, options.estimator
        super().__init__(model, fit)

    @property
    def scale(self) -> float:
        """A typical residual variance: ``prior_scale``."""
        return self.prior_scale

    def _row_errors(self) -> Errors:
        return Errors(1 / (self.weights * self._design.numbers.get("nobs", 1)))

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood that ``fittedvalues`` lose to the data, times ``scale``."""
        numbers = self._design.numbers
        within = numbers.get("variance", 0) * (numbers.get("nobs", 1) - 1) * self.weights
        return super().deviance + self.scale * float(within.sum())

    @property
    def _subjects(self) -> Floats:
        return self._design.numbers.get("nobs", super()._subjects)

    def _other_variances(self) -> Floats:
        nobs, fixed = self._subjects, self._mean(self._design.exog)
        squares = (fixed - np.average(fixed, weights=nobs)) ** 2
        return np.average([squares, self._own_variance(), 1 / self.weights], axis=1, weights=nobs)

    def _average(self, linear: Floats) -> Floats:
        return linear if self._link is None else self._link.inverse(linear)

    @property
    def _sample_size(self) -> int:
        return self.nobs

    @property
    def _known_tau2(self) -> float | None:
        return self._options.tau2

    @property
    def _group_index(self) -> pd.Index:
        return self._design.labels["groups"].levels

    def _unit_index(self, design: Design) -> pd.Index:
        return design.random[0].groups.levels if design.random else design.labels["groups"].levels

    @property
    def _replicates(self) -> Replicates:
        return self.model._data.replicates

    @property
    def _group_nobs(self) -> Ints:
        return self._replicates.nobs.astype(int)

    @property
    def _ties(self) -> int:
        return int(self._spread.tied.sum())

    @property
    def _unit_sizes(self) -> Floats:
        return np.bincount(self._unit_of_rows.codes, self._design.numbers.get("nobs")).astype(float)

    def _fit_of(self, design: Design) -> EBResultsWrapper:
        """Levels that were fitted stay, so rows that cannot estimate them are refused."""
        fit = self.model._from_design(design).fit(**vars(self._options))
        if self.between and not fit.between:
            raise ValueError("The groups' levels cannot be estimated beside these coefficients.")
        return fit

    def _lack_of_fit(self) -> Significance | str:
        """The test, or the reason why there is none."""
        raise NotImplementedError

    def lack_of_fit(self) -> Significance:
        """Test whether the groups' means stray from the regression by more than their errors.

        Returns
        -------
        object
            With the F ``statistic``, its two ``df`` and the ``pvalue``.
        """
        if isinstance(test := self._lack_of_fit(), str):
            raise ValueError(f"There is no test of lack of fit, because {test}.")
        return test

    def _check_same_groups(self, other: EBResultsWrapper) -> None:
        if not np.array_equal(self.model._data.codes, other.model._data.codes):
            raise ValueError("The two fits must have the same groups. Name them with groups=.")

    def _mean(self, exog: Floats) -> Floats:
        return self._average(exog @ self.params)

    def _mean_error(self, exog: Floats) -> Floats:
        slope = 1 if self._link is None else np.abs(self._link.inverse_deriv(exog @ self.params))
        return self._fit.covariance.std_err(exog) * slope

    def _prediction(self, exog: Floats, index: pd.Index | None) -> Prediction:
        linear, link = super()._prediction(exog, index), self._link
        if link is None:
            return linear

        def limits(alpha: float) -> tuple[Floats, Floats]:
            ends = link.inverse(linear.conf_int(alpha=alpha))
            return ends.min(axis=1), ends.max(axis=1)

        mean, std_err = self._mean(exog), self._mean_error(exog)
        return replace(linear, predicted_mean=mean, se_mean=std_err, _mean_limits=limits)

    def _note_prior(self, summary: Summary) -> None:
        if self._options.prior_df is not None:
            summary.add_note("The prior's df were given.")
        elif np.isinf(self.prior_df):
            summary.add_note("The variances differ no more than chance explains, so are pooled.")

    def _method_sentences(self) -> Iterator[str]:
        given, estimator = self._options.prior_df is not None, ESTIMATORS.get(self.method)
        if self.estimator == "sample-variance":
            yield "Each group was weighted by its own sample variance."
        elif np.isinf(self.prior_df):
            found = "they differed no more than chance explains"
            yield f"The groups' residual variances were pooled, as {'asked' if given else found}."
        else:
            yield on_estimated_variances("group", self.own_share)
            yield (
                f"That prior has {self.prior_df:.3g} degrees of freedom{', as given,' * given} and "
                f"was fitted by {estimator or f'the method {self.method!r}'}."
            )
        if self._link is not None:
            yield f"The mean has the link {type(self._link).__name__}."
        if self.between:
            yield self._on_effects()

    def _link_facts(self) -> dict[str, str]:
        return {} if self._link is None else {"Link": type(self._link).__name__}
