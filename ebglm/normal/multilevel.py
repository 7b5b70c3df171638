"""The normal model with random terms above its rows, or with correlated sampling errors."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.flexible.base import NormalStage
from ebglm.core.multilevel.clusters import left_out
from ebglm.core.multilevel.errors import Errors, find_blocks
from ebglm.core.multilevel.likelihood import MixedLikelihood
from ebglm.core.posterior import UnitPosterior
from ebglm.design import Column, Design, RandomTerm, name_rows
from ebglm.design.structures import Neighbours
from ebglm.inference import Summary, Transform
from ebglm.inference.latent import ROWS
from ebglm.inference.multilevel.fitting import Fitting, MixedFit, check_offered
from ebglm.inference.multilevel.problem import MOST_DENSE, Problem
from ebglm.inference.multilevel.serial import SerialResults
from ebglm.normal.replicated import errors_of
from ebglm.normal.results import EBNormalResultsWrapper
from ebglm.normal.sampling import borrowing_notes, known_variance
from ebglm.normal.shared import KnownErrorsResults
from ebglm.storage import stored


def is_multilevel(design: Design) -> bool:
    """Whether the model has more than independent rows with one variance between them."""
    linked = design.covariance and not design.covariance.is_diagonal
    return bool(design.random or design.spread or linked)


def known_errors(design: Design, variance: Floats) -> Errors:
    """The sampling errors of a design's rows, which must have a positive definite covariance."""
    if design.covariance is None or design.covariance.is_diagonal:
        return Errors(variance, logs=design.spread_logs)
    if design.spread:
        raise ValueError("spread= needs independent errors. Give se= in place of covariance=.")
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


def _map_of_rows(design: Design) -> RandomTerm | None:
    """A ``car`` term with an area for each row. Leroux's field has an independent part already."""
    maps = (term for term in design.random if isinstance(term.correlation, Neighbours))
    return next((term for term in maps if len(term.groups.levels) == len(design.endog)), None)


class KnownErrorsModel:
    """A checked design. A term that gives each row an effect of its own ``absorbs`` tau2."""

    def __init__(self, design: Design, variance: Floats) -> None:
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
        self.errors = known_errors(design, variance)
        if np.ptp(np.log10(self.errors.variance)) > 12:
            raise ValueError(
                "The sampling variances differ by a factor of over 1e12, too much for a model with "
                "random terms or covariance=. Check the smallest and the largest."
            )
        self.problem = Problem.of(
            design, unit=float(np.exp(np.log(self.errors.variance).mean() / 2))
        )
        self.absorbs = self.problem.absorbs_rows() or _map_of_rows(design)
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
        return {
            "q": resid @ resid,
            "typical": (system.nobs - p) / trace if system.nobs > p else np.nan,
        }


def fit_multilevel(
    model: Any, method: str, cov_type: str, tau2: float | None, groups: Column | None, prior: str
) -> "EBNormalMultilevelResultsWrapper":
    check_offered("method", method, ("ml", "reml"))
    check_offered("cov_type", cov_type, ("corrected", "plugin", "cluster"))
    known: KnownErrorsModel = model._multilevel
    absorbed = tau2 is None and known.absorbs is not None
    tau2 = 0.0 if absorbed else tau2
    if model.design.spread and (tau2 == 0 or known.absorbs):
        raise ValueError("spread= is a model of tau2, which is 0 here or is part of a random term.")
    if known.system.nobs == model.exog.shape[1] and (tau2 is None or model.design.random):
        raise ValueError(
            "There are as many coefficients as observations, so no variance can be estimated. Use "
            "fewer terms."
        )
    fitting = known.fitting(method, tau2)
    errors: dict[str, Any] = known.measures() | {"absorbed": absorbed, "serial": None}
    errors["variances"] = model._replicated and model._replicated.choice
    covariance = fitting.covariance(cov_type, groups)
    fit = fitting.record(cov_type, covariance, tau2=tau2, errors=errors, prior=prior)
    return EBNormalMultilevelResults._of(model, fitting, fit)


class EBNormalMultilevelResults(SerialResults, KnownErrorsResults):
    """What ``EBNormalRegression.fit`` returns for random terms or ``covariance=``.

    The units of `shrunken` are the rows, and ``tau2`` is their own variance. The groups are in
    `deviations` and `shrunken_coefficients`, and their variances in `variance_components`. Under
    REML ``llf`` is that of orthonormal error contrasts, as in metafor.

    Attributes
    ----------
    $regression_attributes

    $regression_methods
    For this model
        `heterogeneity`, `structure_parameters`, `prior_shape`, `prior_density`
    """

    _title = "Empirical Bayes Multilevel Normal Regression Results"

    def __init__(self, model: Any, fit: MixedFit) -> None:
        self._variance_choice = fit.errors.get("variances")
        super().__init__(model._under(self._variance_choice), fit)
        self._kept_processes = fit.errors.get("serial", [])
        stated, choice = self.model.design.covariance, self._variance_choice
        self._trusts_model = self.cov_type == "plugin" or bool(stated and not stated.is_diagonal)
        self._trusts_model |= bool(choice and choice.own_spread is True)

    @property
    def _known_tau2(self) -> float | None:
        return self._fit.tau2 if self._has_row_level else None

    @property
    def tau2(self) -> float:
        """The variance of the rows' true effects about their groups'."""
        return super().tau2 if self._has_row_level else 0.0

    @property
    def _has_row_level(self) -> bool:
        return not self._fit.errors["absorbed"]

    @property
    def _error_variance(self) -> Floats:
        return self.model.variance

    def _about_groups(self, design: Design | None = None) -> Floats:
        return self._errors_in(design or self._design)[0] + self.tau2

    def _likelihood_of(self, problem: Problem) -> MixedLikelihood:
        known = None if self._fit.tau2 is None else float(self._fit.top.tau2[0])
        errors = known_errors(problem.design, self._errors_in(problem.design)[0])
        return MixedLikelihood(problem.system(errors), known)

    def _fitting_of(self, design: Design) -> Fitting:
        problem = Problem.of(design, unit=self._fit.coordinates.unit)
        return Fitting(problem, self._likelihood_of(problem), self.method)

    @cached_property
    def _own_stage(self) -> NormalStage:
        return self._stage_of(None)

    def _stage(self, new: Design | None = None) -> NormalStage:
        return self._own_stage if new is None else self._stage_of(new)

    def _stage_of(self, new: Design | None) -> NormalStage:
        """Each row against what the others say of it, were their errors independent of its own."""
        design, solved, top = new or self._design, self._solved(new), self._fit.top
        (variance, replicated), unit = self._errors_in(design), self._fit.coordinates.unit
        units = solved.rows(variance)
        if replicated:
            units.ratio = replicated.widening(np.ones(1), 0.05)
        system = solved.solution.system
        if system.errors.rotation is not None:
            system = solved.problem.system(Errors(variance))
        resid, spread, error = left_out(system, top)
        errors, centre = errors_of(design, variance, replicated), design.endog - unit * resid
        count, square = len(self.params), unit**2
        return NormalStage(units, errors, centre, square * spread, count, lambda: square * error)

    def _units(self, new: Design | None = None) -> UnitPosterior:
        if self._fit.prior == "normal" and not self._variance_choice:  # which needs no stage
            return self._solved(new).rows(known_variance(new or self._design))
        return super()._units(new)

    def heterogeneity(self) -> pd.Series:
        """Cochran's ``q`` with its df and p-value, and I2 in percent: in all, and by level.

        A level's I2 is its variance in the average row, over that of all levels plus the typical
        sampling variance.
        """
        fit, by_level = self._fit, dict.fromkeys(self._effect_names, 0.0)
        for term, root, count in zip(
            self.model.design.random, fit.top.roots, fit.counts, strict=True
        ):
            variance = np.sum(root**2) * count / fit.nobs  # see `Coordinates`
            by_level[term.name] += variance * self._over_map.get(term.name, 1)
        if self._has_row_level:
            by_level[ROWS] = fit.top.tau2[0]
        q, total = fit.errors["q"], sum(by_level.values()) + fit.errors["typical"]
        shares = {f"i2[{name}]": 100 * own / total for name, own in by_level.items()}
        measures = {"q": q, "q_df": self.df_resid, "q_pvalue": special.chdtrc(self.df_resid, q)}
        return pd.Series(measures | {"i2": sum(shares.values())} | shares, name="heterogeneity")

    def _i2_and_q(self) -> tuple[float, float]:
        return tuple(self.heterogeneity()[["i2", "q"]])

    def _fit_without_rows(self) -> MixedFit:
        errors = self._fit.errors | {"serial": self._processes}
        return replace(super()._fit_without_rows(), choice=self._choice_with_prior, errors=errors)

    def _prior_facts(self) -> dict[str, object]:
        found = self.heterogeneity()
        return self._variance_facts() | {
            "I2 (%)": found["i2"],
            f"Q ({self.df_resid} df)": found["q"],
            "Prob (Q)": found["q_pvalue"],
        }

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        if len(levels := pd.Index(list(self._effect_names), name="group")) > 1:
            shares = self.heterogeneity()[[f"i2[{name}]" for name in levels]]
            summary.add_frame("I2 by level", pd.DataFrame({"I2 (%)": shares.to_numpy()}, levels))
        super()._add_details(summary, alpha, transform)
        for choice in self._choice, self._variance_choice:
            if choice:
                summary.add_note(choice.describe())
        for note in borrowing_notes(self.model.design):
            summary.add_note(note)
        if not self._has_row_level:
            summary.add_note("The random terms give each row an effect of its own, so tau2 is 0.")
        if self._has_rows:
            summary.add_frame("Shrunken estimates", self.shrunken(alpha, transform=transform))


@stored("normal-multilevel-results")
class EBNormalMultilevelResultsWrapper(EBNormalResultsWrapper, wraps=EBNormalMultilevelResults):
    """`EBNormalMultilevelResults` with labels on its arrays, as ``fit`` returns them."""
