"""The normal model with random terms above its rows, or with correlated sampling errors."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.multilevel.clusters import weights_in_mean
from ebglm.core.multilevel.errors import Errors, find_blocks
from ebglm.core.multilevel.likelihood import MixedLikelihood
from ebglm.core.multilevel.units import MixedUnits
from ebglm.design import Design, name_rows
from ebglm.inference import EBResultsWrapper, Summary, Transform
from ebglm.inference.multilevel.fitting import Fitting, check_offered
from ebglm.inference.multilevel.groups import ROWS
from ebglm.inference.multilevel.problem import MOST_DENSE, Problem
from ebglm.inference.multilevel.results import EBMultilevelResults
from ebglm.inference.multilevel.targets import Solved
from ebglm.inference.nested import OTHER_ROWS
from ebglm.normal.sampling import known_variance
from ebglm.storage import stored


def is_multilevel(design: Design) -> bool:
    return bool(design.random) or design.covariance is not None


def known_errors(design: Design) -> Errors:
    """The sampling errors of a design's rows, which must have a positive definite covariance."""
    variance = known_variance(design)
    if design.covariance is None:
        return Errors(variance)
    matrix = design.covariance.to_sparse()
    if (largest := np.bincount(find_blocks(matrix)).max()) > MOST_DENSE:
        raise ValueError(f"covariance links {largest:,} rows, past the limit of {MOST_DENSE:,}.")
    errors = Errors.of(matrix)
    if errors.blocks is not None and not errors.variance.all():
        wrong = np.isin(errors.blocks, errors.blocks[errors.variance == 0])
        raise ValueError(
            f"covariance is not positive definite in {name_rows(design.index, wrong)}. Check those "
            "covariances, or drop an estimate that the others determine."
        )
    return errors


class Structure:
    """A checked design. A term that gives each row an effect of its own ``absorbs`` tau2."""

    def __init__(self, design: Design) -> None:
        if "nobs" in design.numbers:
            raise ValueError(
                "With random terms or covariance=, the sampling variances must be known ones. For "
                "means of a few rows each, give those rows to EBVarianceWLS."
            )
        if not design.exog_names:
            raise ValueError(
                "A model with random terms or covariance= needs a coefficient. For a common mean "
                "write '~ 1'."
            )
        for term in design.random:
            is_single = len(term.groups.levels) == len(design.endog) and not term.correlation
            if is_single and term.exog_names == ["Intercept"]:
                raise ValueError(
                    f"In {term.written!r}, each level of {term.name!r} has one row, so the term "
                    "repeats tau2, which every row has already. Leave that level out."
                )
        self.errors = known_errors(design)
        if np.ptp(np.log10(self.errors.variance)) > 12:
            raise ValueError(
                "The sampling variances differ by a factor of over 1e12, too much for a model with "
                "random terms or covariance=. Check the smallest and the largest."
            )
        self.problem = Problem.of(
            design, unit=float(np.exp(np.log(self.errors.variance).mean() / 2))
        )
        self.absorbs = self.problem.absorbs_rows()
        self.system = self.problem.system(self.errors)

    def fitting(self, method: str, tau2: float | None) -> Fitting:
        known = None if tau2 is None else tau2 / self.problem.coordinates.unit**2
        return Fitting(self.problem, MixedLikelihood(self.system, known), method)

    def measures(self) -> dict[str, float]:
        """Cochran's Q, and the typical sampling variance in working units."""
        system, p = self.system, len(self.problem.design.exog_names)
        weights, columns = 1 / system.errors.variance, system.rows[system.depth :]
        basis = np.linalg.qr((columns[:-1] * np.sqrt(weights)).T)[0]
        resid = columns[-1] * np.sqrt(weights)
        resid -= basis @ (resid @ basis)
        trace = weights @ (1 - np.sum(basis**2, axis=1))
        return {"q": resid @ resid, "typical": (system.nobs - p) / trace}


def fit_multilevel(
    model: Any, method: str, cov_type: str, tau2: float | None, groups: Any, prior: str
) -> "EBNormalMultilevelResultsWrapper":
    check_offered("prior", prior, ("auto", "normal"))
    check_offered("method", method, ("ml", "reml"))
    check_offered("cov_type", cov_type, ("corrected", "plugin", "cluster"))
    structure: Structure = model._structure
    absorbed = tau2 is None and structure.absorbs is not None
    tau2 = 0.0 if absorbed else tau2
    if structure.system.nobs == model.exog.shape[1]:
        raise ValueError("There are as many coefficients as observations. Use fewer terms.")
    fitting = structure.fitting(method, tau2)
    errors = structure.measures() | {"absorbed": absorbed}
    fit = fitting.record(cov_type, fitting.covariance(cov_type, groups), tau2=tau2, errors=errors)
    return EBNormalMultilevelResults._of(model, fitting, fit)


class EBNormalMultilevelResults(EBMultilevelResults):
    """What ``EBNormalRegression.fit`` returns for random terms or ``covariance=``.

    Under REML ``llf`` is that of orthonormal error contrasts, as in metafor.
    """

    _title = "Empirical Bayes Multilevel Normal Regression Results"
    predicts = "true effect"

    @property
    def tau2(self) -> float:
        """The variance of the rows' true effects about their groups'."""
        estimate = self._fit.coordinates.unit**2 * float(self._fit.top.tau2[0])
        return estimate if self._fit.tau2 is None else self._fit.tau2

    @property
    def _has_row_level(self) -> bool:
        return not self._fit.errors["absorbed"]

    @property
    def _error_variance(self) -> Floats:
        return self.model.variance

    def shares(self) -> pd.Series:
        """Each row's percentage of the weight: without moderators, in the pooled estimate.

        These are metafor's "rowsum" weights. Among correlated rows one may be negative.
        """
        weights = weights_in_mean(self._likelihood.system, self._fit.top.roots, self._fit.top.tau2)
        return pd.Series(100 * weights / weights.sum(), self._design.index.copy(), name="share")

    def _likelihood_of(self, problem: Problem) -> MixedLikelihood:
        known = None if self._fit.tau2 is None else float(self._fit.top.tau2[0])
        return MixedLikelihood(problem.system(known_errors(problem.design)), known)

    def _refit(self, design: Design) -> Fitting:
        problem = Problem.of(design, unit=self._fit.coordinates.unit)
        return Fitting(problem, self._likelihood_of(problem), self.method)

    def _units(self, new: Design | None = None) -> MixedUnits:
        return self._solved(new).rows(known_variance(new or self._design))

    def _deviation_units(self, solved: Solved, group: str, term: str) -> MixedUnits:
        if group != ROWS or term != "Intercept":
            return super()._deviation_units(solved, group, term)
        return solved.row_deviations()

    def _coefficient_units(self, solved: Solved, group: str) -> dict[str, MixedUnits | None]:
        if group == ROWS:
            raise ValueError(
                "Own coefficients are those of a random term's groups. For the rows, see "
                'shrunken() and deviations("tau2").'
            )
        return super()._coefficient_units(solved, group)

    def heterogeneity(self) -> pd.Series:
        """Cochran's ``q`` with its df and p-value, and I2 in percent: in all, and by level.

        A level's I2 is its variance in the average row, over that of all levels plus the typical
        sampling variance.
        """
        fit, by_level = self._fit, dict.fromkeys(self._levels, 0.0)
        for term, root, count in zip(
            self.model.design.random, fit.top.roots, fit.counts, strict=True
        ):
            by_level[term.name] += np.sum(root**2) * count / fit.nobs  # see `Coordinates`
        if self._has_row_level:
            by_level[ROWS] = fit.top.tau2[0]
        q, total = fit.errors["q"], sum(by_level.values()) + fit.errors["typical"]
        shares = {f"i2[{name}]": 100 * own / total for name, own in by_level.items()}
        measures = {"q": q, "q_df": self.df_resid, "q_pvalue": special.chdtrc(self.df_resid, q)}
        return pd.Series(measures | {"i2": sum(shares.values())} | shares, name="heterogeneity")

    def _restricted_fit(self, restricted: Any) -> tuple[float, int]:
        if not np.allclose(self.model.variance, restricted.model.variance, rtol=1e-12, atol=0):
            raise ValueError(OTHER_ROWS)
        if self._has_row_level and self._fit.tau2 not in (None, restricted.tau2):
            raise ValueError("This fit fixes tau2, so the restricted one must fix it there too.")
        return restricted.llf, self._prior_parameters - restricted._prior_parameters

    def _prior_facts(self) -> dict[str, Any]:
        found = self.heterogeneity()
        return self._variance_facts() | {
            "I2 (%)": found["i2"],
            f"Q ({self.df_resid} df)": found["q"],
            "Prob (Q)": found["q_pvalue"],
        }

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        if len(self._levels) > 1:
            shares = self.heterogeneity()[[f"i2[{name}]" for name in self._levels]]
            levels = pd.Index(self._levels, name="group")
            summary.add_frame("I2 by level", pd.DataFrame({"I2 (%)": shares.to_numpy()}, levels))
        super()._add_details(summary, alpha, transform)
        if not self._has_row_level:
            summary.add_note("The random terms give each row an effect of its own, so tau2 is 0.")
        if self._has_rows:
            summary.add_frame("Shrunken estimates", self.shrunken(alpha, transform=transform))


@stored("normal-multilevel-results")
class EBNormalMultilevelResultsWrapper(EBResultsWrapper, wraps=EBNormalMultilevelResults):
    """`EBNormalMultilevelResults` with labels on its arrays, as ``fit`` returns them."""
