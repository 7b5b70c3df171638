"""The results of `EBGLM` when a unit has random slopes."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.deletions import WorkingModel
from ebglm.core.exact.slope_rates import SlopeRates
from ebglm.core.exact.slopes import RULES
from ebglm.core.matrix_search import dimension
from ebglm.design import Design
from ebglm.exceptions import check_alpha, check_choice
from ebglm.glm.data import CountData
from ebglm.glm.rate_fitting import GLMFit, Slopes, slope_likelihood, slope_peak
from ebglm.glm.rate_results import EBGLMResults, EBGLMResultsWrapper
from ebglm.inference import Summary, Transform, critical_value
from ebglm.inference.own_coefficients import LIMITS, coefficient_table
from ebglm.inference.transforms import require_meaning_for_differences
from ebglm.storage import stored


class EBGLMSlopeResults(EBGLMResults):
    """`EBGLMResults` for several effects a unit. ``tau2`` is the first one's variance."""

    def __init__(self, model: Any, fit: GLMFit) -> None:
        super().__init__(model, fit)
        self._variances = dimension([len(term.exog_names) for term in model.design.random])
        self._prior_parameters += self._variances - 1

    @property
    def _slopes(self) -> Slopes:
        assert self._fit.slopes is not None
        return self._fit.slopes

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each effect's variance. The limits are from its posterior's mean and sd.

        Those are taken on a scale that is the sd where that is small, and its log where it is not.
        """
        check_alpha(alpha)
        priors, noise = self._priors("new units"), np.linalg.norm(self._slopes.noise, axis=1)
        values = np.arcsinh(np.linalg.norm(priors.factor, axis=2) / noise)
        mean, variance = priors.mixture.moments(values[None], np.zeros(1))
        ends = mean + critical_value(alpha) * np.sqrt(variance) * np.array([[-1], [1]])
        lower, upper = (noise * np.sinh(np.maximum(ends, 0))) ** 2
        estimate = np.diag(self.random_covariance())
        labels = {"group": self._group_name, "term": self.model.effect_names}
        limits = {"lower": np.minimum(lower, estimate), "upper": np.maximum(upper, estimate)}
        return pd.DataFrame({**labels, "variance": estimate, **limits})

    def tau2_conf_int(self, alpha: float = 0.05, method: str | None = None) -> tuple[float, float]:
        """The limits of the first row of `variance_components`."""
        check_choice("method", method, (None,))
        lower, upper = self.variance_components(alpha).loc[0, ["lower", "upper"]]
        return float(lower), float(upper)

    def profile_loglike(self, tau2: Any) -> Floats:
        """Refused, since there are several variances."""
        raise ValueError("With random slopes there is no one tau2. See variance_components().")

    def deviations(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        data: Any = None,
    ) -> pd.DataFrame:
        """Each unit's effect on one ``term``, by default the first. See `EBGLMResults`."""
        names = self.model.effect_names
        check_choice("group", group, (None, self._group_name))
        check_choice("term", term := term or names[0], names)
        require_meaning_for_differences(transform)
        new, random = self._read(data), np.eye(len(names))[[names.index(term)]]
        values = self._combinations(np.zeros((1, len(self.params))), random, alpha, interval, new)
        return self._unit_table(LIMITS, values, new, transform)

    def _combinations(
        self, exog: Floats, random: Floats, alpha: float, interval: str, new: Design | None
    ) -> Floats:
        """The columns `LIMITS` for r sums of coefficients (r x p) and effects, in each unit."""
        check_choice("interval", interval, ("corrected", "plugin"))
        check_alpha(alpha)
        fitted, effects = (self._posteriors(kind, new).effects for kind in ("plugin", interval))
        k = len(fitted.mean)
        rows = np.arange(k).repeat(len(exog)), np.tile(exog, (k, 1)), np.tile(random, (k, 1))
        estimate = (exog @ self.params + fitted.mean[:, 0] @ random.T).ravel()
        mean, variance, lower, upper = effects.table(*rows, alpha)
        std_err = np.sqrt(variance + (mean - estimate) ** 2)
        return np.array(
            [estimate, std_err, np.minimum(lower, estimate), np.maximum(upper, estimate)]
        )

    def shrunken_coefficients(
        self,
        group: str | None = None,
        *,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        data: Any = None,
    ) -> pd.DataFrame:
        """Each unit's own coefficients, indexed by (label, term): lme4's ``coef``, with limits.

        Those with no random effect are repeated. The options are those of `deviations`.
        """
        check_choice("group", group, (None, self._group_name))
        new, names, fixed = self._read(data), self.model.effect_names, self.model.exog_names
        exog = 1.0 * np.equal.outer(names, fixed)
        values = self._combinations(exog, np.eye(len(names)), alpha, interval, new)
        common = np.array([self.params, self.bse, *self.conf_int(alpha).T])
        columns = {name: common[:, j, None] for j, name in enumerate(fixed)}
        columns |= {name: values[:, j :: len(names)] for j, name in enumerate(names)}
        return coefficient_table(columns, self._data_of(new).index, transform)

    def _nodes(self, interval: str) -> int:
        return self._slopes.nodes if interval == "plugin" else RULES[len(self._slopes.factor)][0]

    def _spread(self, data: CountData) -> Floats:
        """The variance of each unit's effects at the mean of its rows."""
        middle = data.counts.means(data.random, data.counts.size)
        return np.sum((middle @ self._slopes.factor) ** 2, axis=1)

    def _units(self, new: Design | None = None) -> SlopeRates:
        data = self._data_of(new)
        fitted = data.unit_average(self.params, self._slopes.factor)
        under = cache(lambda interval: self._posteriors(interval, new))
        return SlopeRates(self._family, data.totals, fitted, self._spread(data), under)

    def _highest(self, data: CountData) -> float:
        return slope_peak(slope_likelihood(data), "ml").value

    def _fit_to(self, data: CountData) -> tuple[float, Floats, Floats]:
        """The first variance, the coefficients and their plug-in root, climbing from this fit."""
        likelihood, ends = slope_likelihood(data), np.cumsum(data.sizes)
        whole = np.linalg.solve(likelihood.noise, self._slopes.factor)
        start = [
            whole[end - size : end, end - size : end]
            for size, end in zip(data.sizes, ends, strict=True)
        ]
        peak = slope_peak(likelihood, self.method, start)
        factor = likelihood.factor_at(peak)
        top, to_params = likelihood.solve(factor), likelihood.basis.to_params
        root = to_params @ np.linalg.cholesky(top.inverse[0])
        return float(np.sum(factor[0, 0] ** 2)), to_params @ top.params[0], root

    @cached_property
    def _working(self) -> WorkingModel:
        """Leverages and residuals are those of each unit's overall level."""
        units, exog = self._data.units(self.params)
        total = np.where(units.informative, units.variance + self._spread(self._data), 1e100)
        resid, root = units.centre - exog @ self.params, self._fit_to(self._data)[2]
        return WorkingModel(exog, resid, total, self.tau2, self.params, root)

    def _bse_at(self, tau2: Floats) -> Floats:
        return np.tile(np.linalg.norm(self._working.root, axis=1), (len(tau2), 1))

    def _tail(self, lr: float) -> float:
        """A bound, whatever the boundary's shape."""
        lower = special.chdtrc(self._variances - 1, lr) if self._variances > 1 else 0
        return (lower + special.chdtrc(self._variances, lr)) / 2

    def _prior_facts(self) -> dict[str, Any]:
        facts = super()._prior_facts()
        facts["LR (no effects)"] = facts.pop("LR (tau2 = 0)")
        return {name: value for name, value in facts.items() if name != "tau"}

    def _add_variances(self, summary: Summary, alpha: float) -> None:
        table = self.variance_components(alpha).set_index(["group", "term"])
        covariance, names = self.random_covariance().to_numpy(), self.model.effect_names
        sd = np.sqrt(covariance.diagonal()) + 1e-300
        for column, name in enumerate(names[:-1]):
            table[f"corr. with {name}"] = covariance[column] / sd[column] / sd
        summary.add_frame("Variances of the effects", table)


@stored("glm-slope-results")
class EBGLMSlopeResultsWrapper(EBGLMResultsWrapper, wraps=EBGLMSlopeResults):
    """`EBGLMSlopeResults` with labels on its arrays."""
