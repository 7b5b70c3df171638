"""statsmodels' residuals and deviance, shares of the variance, and new responses, for counts."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.exact.effects import PriorNodes
from ebglm.core.multilevel.terms import in_columns
from ebglm.design import RandomTerm
from ebglm.exceptions import warn
from ebglm.glm.data import CountData
from ebglm.glm.prediction import RatePredictions
from ebglm.inference.familiar import FamiliarResults
from ebglm.inference.margins import RandomSlope

# The variance of the error whose threshold gives each of the binomial's links.
LATENT = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6, "loglog": np.pi**2 / 6}


class FamiliarRates(RatePredictions, FamiliarResults):
    """A part of `RateResults`, which supplies the data."""

    @cached_property
    def _data(self) -> CountData:
        raise NotImplementedError

    @property
    def scale(self) -> float:
        """The gamma's 1 / shape. For counts, the factor on their variance; 1 without dispersion."""
        return self._counted.dispersion.scale if self._family.is_count else self._family.excess

    @property
    def _sizes(self) -> Floats:
        return self._design.numbers.get(self._family.size_name, np.ones(self.nobs))

    @property
    def _subjects(self) -> Floats:
        return self._design.numbers.get("trials", super()._subjects)

    def _typical_offset(self) -> float:
        if self._family.offset_is_size or "offset" not in self.model.design.sources:
            return 0.0
        if self._has_rows:
            return float(np.average(self._data.plain.offset, weights=self._subjects))
        warn("The offset went with remove_data(), so these means are at an offset of 0.")
        return 0.0

    def _count_variance(self, rate: Floats) -> Floats:
        """That of each row's events at a rate, under the family and any dispersion."""
        family, size = self._family, self._sizes
        growth = self._counted.dispersion.growth(family, size, rate)
        return growth * size * family.variance(rate) + family.excess * (size * rate) ** 2

    @cached_property
    def resid_pearson(self) -> Floats:
        """Each row's events less those fitted, over their standard deviation at a scale of 1."""
        variance = self._count_variance(self.fittedvalues) + 1e-300
        return self._sizes * self.resid * np.sqrt(self.scale / variance)

    @property
    def deviance(self) -> float:
        """The family's own, at ``fittedvalues``."""
        family, events, size = self._family, self._design.numbers["events"], self._sizes
        rates = events / np.where(size > 0, size, 1), self.fittedvalues
        own, fitted = (family.loglike(events, size, family.finite_link(r), 0)[0] for r in rates)
        return 2 * float(np.sum(own - fitted)) * (1 if family.is_count else self.scale)

    def _effect_loadings(self) -> list[tuple[RandomTerm, Floats]]:
        first, *others = self._data.terms
        terms = self._design.random or (replace(first, groups=self._unit_of_rows), *others)
        return list(self._loadings(terms))

    def _other_variances(self) -> Floats:
        """Under a log link, the errors' is the log-normal one, at the mean count."""
        if (error := LATENT.get(self._family.link)) is None:
            count, has_size = np.mean(self._sizes * self.predict(which="average")), self._sizes > 0
            spread = self._count_variance(count / np.where(has_size, self._sizes, 1))[has_size]
            error = np.log1p(spread.mean() / count**2)
        fixed = np.cov(self._design.exog @ self.params, aweights=self._subjects, ddof=0)
        return np.array([fixed, 0.0, error])

    def _responses(self, effects: Floats, rng: np.random.Generator) -> np.ndarray:
        """Any variance beyond the binomial's or the Poisson's comes from a beta or a gamma rate."""
        rows, family, size = self._wanted(None, True, "typical", None), self._family, self._sizes
        rate = family.mean(rows.exog @ self.params + rows.offset + effects)
        extra = np.maximum(self._count_variance(rate) - size * family.variance(rate), 0)
        if np.isinf(family.most):
            shape = 1 / np.maximum(extra / ((size * rate) ** 2 + 1e-300), 1e-14)
            mean = size * rate * rng.gamma(shape) / shape
            return rng.poisson(mean) if family.is_count else mean
        alike = extra / (size * (size - 1) * family.variance(rate) + 1e-300)
        trials = 1 / np.clip(alike, 1e-14, 0.999) - 1
        chance = rng.beta(rate * trials + 1e-100, (1 - rate) * trials + 1e-100)
        return rng.binomial(size.astype(np.int64), chance)

    def _average(self, linear: Floats) -> Floats:
        rows = self._wanted(None, True, "average", None)
        variance = np.sum((rows.random @ self._factor) ** 2, axis=1)
        return self._family.average(linear + rows.offset, variance)

    def _random_slopes(self) -> dict[int, RandomSlope]:
        """A random column moves with the fixed ones of which it is a sum, however each is coded."""
        rows = self._wanted(None, True, "average", None)
        if not (varies := np.ptp(rows.random, axis=0) > 0).any():
            return {}
        ties = np.nan_to_num(in_columns(rows.exog, rows.random)) * varies
        fitted = PriorNodes.at(self.params, self._fit.covariance.root, self._factor)
        priors = fitted if self.cov_type == "plugin" else self._priors("new units")

        def mean(factor: Floats, tie: Floats, change: Floats, linear: Floats) -> Floats:
            variance = np.sum(((rows.random + np.outer(change, tie)) @ factor) ** 2, axis=1)
            return self._family.average(linear + rows.offset, variance)

        def at_nodes(tie: Floats, change: Floats, linear: Floats) -> Floats:
            means = (mean(factor, tie, change, linear) for factor in priors.factor)
            return np.array([np.average(each, weights=self._subjects) for each in means])

        weights = priors.mixture.weights[0]
        return {
            j: RandomSlope(partial(mean, self._factor, tie), partial(at_nodes, tie), weights)
            for j, tie in enumerate(ties)
            if tie.any()
        }
