"""What every regression with a prior variance tau2 offers, written once on its `Analysis`."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.mixture import Beliefs, Mixture
from ebglm.core.posterior import UnitPosterior
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference.covariance import critical_value
from ebglm.inference.influence import Influence, influence
from ebglm.inference.league import LeagueResults
from ebglm.inference.nested import NOT_NESTED, OTHER_ROWS, nested_constraints
from ebglm.inference.own_coefficients import LIMITS, coefficient_table, less_regression
from ebglm.inference.results import EBResults
from ebglm.inference.shrinkage import ShrinkageResults
from ebglm.inference.summary import Summary
from ebglm.inference.transforms import Transform, require_meaning_for_differences


def read_tau2(tau2: Any, most: float = 1e300) -> float | None:
    """The keyword that fixes the prior variance."""
    if tau2 is not None and not (isinstance(tau2, int | float | np.number) and 0 <= tau2 <= most):
        raise ValueError(f"tau2 must lie between 0 and {most:g}; got {tau2!r}.")
    return None if tau2 is None else float(tau2)


class RandomEffectResults(LeagueResults, ShrinkageResults, EBResults):
    """A regression whose units have normal deviations from it, of variance ``tau2``."""

    # A subclass supplies these three, as cached properties.
    _analysis: Any  # an `Analysis`
    _working: Any  # a `WorkingModel`
    _deletions: Any  # `Deletions`
    _new_value: ClassVar[str] = "true effect"  # what a prediction's outer limits are for

    @property
    def tau2(self) -> float:
        """The variance of the true effects about the regression."""
        return self._fit.tau2 or 0.0

    @property
    def _tau2_method(self) -> str:
        return self.method

    @property
    def _row_weights(self) -> Floats:
        """The reciprocal variance of each row about the regression."""
        return 1 / (self.model.variance + self.tau2)

    @property
    def row_weights(self) -> Floats:
        """The weight of each row in the regression: one over its variance about it."""
        return self._row_weights

    @property
    def predicts(self) -> str:
        """What the ``obs`` limits of a prediction are for: a new "true effect", or a new "row"."""
        return self._new_value

    @property
    def max_tau2(self) -> float:
        """The largest tau2 that the model can be given."""
        return self._analysis.profile.most_tau2

    def shares(self) -> pd.Series:
        """Each unit's percentage of the total weight: without moderators, of the pooled estimate.

        The ``weight`` of `shrunken` is another thing: a unit's share in its own estimate.
        """
        weights, units = 1 / self._working.total, self._unit_index(self._design)
        return pd.Series(100 * weights / weights.sum(), units.copy(), name="share")

    def _beliefs(self) -> Beliefs:
        """The posterior of the prior, as it was stored or from the data."""
        work = self.model.exog.size
        mixtures = (self._analysis.mixture(target, work) for target in ("units", "new units"))
        return self._fit.beliefs or Beliefs(*mixtures)

    def _beliefs_for_scoring(self) -> Mixture:
        if (mixture := self._beliefs().units) is None:
            raise ValueError(
                "Release 0.1.0 saved these results without what scoring new units needs. Fit again."
            )
        return mixture

    def _new_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        if self.cov_type == "corrected":
            return self._beliefs().new_units.new_unit_limits(exog, alpha)
        return self._prediction(exog, None).limits_with(self.tau2, alpha)

    def deviations(
        self,
        group: str | None = None,
        term: str = "Intercept",
        *,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        data: Any = None,
    ) -> pd.DataFrame:
        """Each unit's shrunken departure from the regression: what a league table should rank.

        Parameters
        ----------
        group, term : str, optional
            The random effect, as `variance_components` names it.
        alpha, data
            As for `shrunken`.
        interval : {"corrected", "plugin"}
            Whether to allow for having estimated tau2 and the regression.
        transform : callable, optional
            ``np.exp`` gives ratios to the regression.

        Returns
        -------
        DataFrame
            By unit: ``estimate``, ``std_err``, ``lower`` and ``upper``.
        """
        check_choice("group", group, (None, self._group_name))
        check_choice("term", term, ("Intercept",))
        check_choice("interval", interval, ("corrected", "plugin"))
        check_alpha(alpha)
        require_meaning_for_differences(transform)
        new = self._read(data)
        units = self._effects(new)
        if interval == "plugin":
            _, fitted, _, estimate, std_err, lower, upper = units.table(alpha, interval)
            values = [estimate - fitted, std_err, lower - fitted, upper - fitted]
        else:
            estimate = np.ravel(units.estimates(interval)[1] - units.fitted)
            mean, variance, lower, upper = units.deviation_limits(alpha)
            limits = np.minimum(lower, estimate), np.maximum(upper, estimate)
            values = [estimate, np.sqrt(variance + (mean - estimate) ** 2), *limits]
        return self._unit_table(LIMITS, np.array(values), new, transform)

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

        Its intercept is that of the line through its shrunken estimate, and the other coefficients
        are repeated. The options are those of `deviations`.
        """
        check_choice("group", group, (None, self._group_name))
        check_choice("interval", interval, ("corrected", "plugin"))
        check_alpha(alpha)
        new = self._read(data)
        design = new or self._design
        exog, units, z = self._unit_exog(design), self._effects(new), critical_value(alpha)
        root = self._fit.covariance.root * critical_value(alpha, self.df.min(initial=np.inf)) / z
        less = partial(
            less_regression,
            units.table(alpha, interval),
            variance=units.variance,
            exog=exog,
            params=self.params,
            root=root * (interval == "corrected"),
            z=z,
        )
        half = critical_value(alpha, self.df) * self.bse
        common = np.array([self.params, self.bse, self.params - half, self.params + half])
        columns = {name: common[:, j, None] for j, name in enumerate(design.exog_names)}
        constant = self.model.design.constant
        for j in np.flatnonzero(constant):
            taken = exog - (np.arange(len(constant)) == j) / constant[j]
            own = constant[j] * less(taken)
            columns[design.exog_names[j]] = np.array([own[0], abs(own[1]), *np.sort(own[2:], 0)])
        if not constant.any():
            columns["Intercept"] = less(exog)
        return coefficient_table(columns, self._unit_index(design), transform)

    def _unit_exog(self, design: Any) -> Floats:
        """The units' rows of the regression."""
        return design.exog

    def _joint(self, group: str | None, term: str) -> UnitPosterior | None:
        return None if self.model.design.random else self._effects()

    def _effects(self, new: Any = None) -> UnitPosterior:
        """The units' posterior on the scale of the regression."""
        return self._units(new)

    @property
    def _group_name(self) -> str:
        return "tau2"

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each random variance, with its ``group``, ``term`` and limits."""
        row = self._group_name, "Intercept", self.tau2, *self.tau2_conf_int(alpha)
        return pd.DataFrame([row], columns=["group", "term", "variance", "lower", "upper"])

    def tau2_conf_int(self, alpha: float = 0.05, method: str | None = None) -> tuple[float, float]:
        """An interval for tau2.

        "q-profile", the default for normal units, is exact under the model and need not contain
        the estimate. "profile" inverts the likelihood-ratio test, and with sparse counts may reach
        infinity.
        """
        check_alpha(alpha)
        if not self.df_resid:
            return np.nan, np.nan
        method = method or self._analysis.intervals[0]
        check_choice("method", method, self._analysis.intervals)
        lower, upper = self._analysis.interval(method, self._tau2_method, alpha)
        return float(lower), float(upper)

    def profile_loglike(self, tau2: Any) -> Floats:
        """The log-likelihood at given values of tau2; the restricted one for a REML fit."""
        values, most = np.asarray(tau2, dtype=float), self._analysis.profile.most_tau2
        if not np.all((values >= 0) & (values <= most)):
            raise ValueError(f"tau2 must be finite and not negative: between 0 and {most:g}.")
        curve = self._analysis.loglike(self._tau2_method, np.append(self.tau2, values))
        return (curve[1:] - curve[0] + self.llf).reshape(values.shape)

    def compare_lr_test(self, restricted: Any) -> tuple[float, float, int]:
        """The likelihood-ratio test of a nested ML fit: the statistic, its p-value and its df.

        The chi-square reference rejects too often with few units; `f_test` does not.
        """
        constraints = nested_constraints(self, restricted)
        if restricted._design.random or not (df := len(constraints)):
            raise ValueError(NOT_NESTED)
        if not self._has_the_errors_of(restricted):
            raise ValueError(OTHER_ROWS)
        statistic = max(2 * (self.llf - self._restricted_llf(restricted)), 0.0)
        return statistic, self._lr_pvalue(statistic, constraints), df

    def _has_the_errors_of(self, other: Any) -> bool:
        return np.allclose(self.model.variance, other.model.variance, rtol=1e-12, atol=0)

    def _restricted_llf(self, restricted: Any) -> float:
        """The log-likelihood of the smaller regression, under this fit's other choices."""
        if self._analysis.known != restricted._analysis.known:
            raise ValueError("Both fits must estimate tau2, or both fix it at one value.")
        return restricted.llf

    def _lr_pvalue(self, statistic: float, constraints: Floats) -> float:
        return float(special.chdtrc(len(constraints), statistic))

    def get_influence(self) -> Influence:
        """Refit without each unit in turn. Outside the normal model, that takes a fit a unit."""
        index, names = self._unit_index(self._design), self.model.exog_names
        return influence(self._working, self._deletions, self._bse_at, index, names)

    def _bse_at(self, tau2: Floats) -> Floats:
        """The plug-in standard errors (n x p) from all the units, at other values of tau2."""
        return np.linalg.norm(self._analysis.profile.at(tau2[None]).root[0], axis=2)

    def _add_units(self, summary: Summary, alpha: float, transform: Transform, remark: str) -> None:
        """Add the table of the units, with a note on their intervals."""
        estimated = self._analysis.known is None
        summary.add_frame("Shrunken estimates", self.shrunken(alpha, transform=transform))
        summary.add_note(
            f"The units' {100 * (1 - alpha):g}% intervals allow for having estimated "
            f"{'tau2 and ' * estimated}the coefficients.{remark}"
        )
