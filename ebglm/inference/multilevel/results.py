"""The results of a regression with random terms or correlated errors, for either model."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.matrix_search import dimension
from ebglm.core.multilevel.likelihood import MixedPoints
from ebglm.core.multilevel.units import Fresh, MixedUnits, fresh_limits
from ebglm.design import Design, RandomTerm
from ebglm.exceptions import ConvergenceWarning, warn
from ebglm.inference.base import NOT_CONVERGED
from ebglm.inference.influence import Influence
from ebglm.inference.multilevel.comparison import check_random_nested, group_influence
from ebglm.inference.multilevel.fitting import Fitting, MixedFit
from ebglm.inference.multilevel.groups import ROWS, GroupResults
from ebglm.inference.multilevel.targets import known_groups
from ebglm.inference.nested import NOT_NESTED, nested_constraints
from ebglm.inference.prediction import Prediction
from ebglm.inference.results import EBResults
from ebglm.inference.summary import Summary
from ebglm.inference.transforms import Transform


class EBMultilevelResults(GroupResults, EBResults):
    """What both normal models return for a formula with random terms.

    ``fittedvalues``, ``resid`` and predictions hold the effects of every group that the fit knows.
    The coefficients and their tests are those of the regression.
    """

    predicts: ClassVar[str]  # what the ``obs`` limits of a prediction are for
    _fit: MixedFit

    def __init__(self, model: Any, fit: MixedFit) -> None:
        super().__init__(model, fit)
        self._prior_parameters = dimension([root.shape[1] for root in fit.top.roots])
        self._prior_parameters += fit.tau2 is None

    @classmethod
    def _of(cls, model: Any, fitting: Fitting, fit: MixedFit) -> Any:
        """The results as ``fit`` returns them, which keep the sums that it made."""
        results = cls(model, fit)
        results._problem, results._likelihood = fitting.problem, fitting.likelihood
        if not fit.converged:
            warn(NOT_CONVERGED, ConvergenceWarning)
        return results._wrapped()

    @property
    def _error_variance(self) -> Floats:
        """That of each fitted row's error."""
        raise NotImplementedError

    @cached_property
    def row_weights(self) -> Floats:
        """One over each row's variance about the regression."""
        top, terms = self._fit.top, enumerate(self._problem.terms)
        effects = Fresh({i: term.exog for i, term in terms}, row=True)
        between = effects.variance(top.roots, top.tau2, slice(None))[0]
        return 1 / (self._error_variance + self._fit.coordinates.unit**2 * top.scale * between)

    def _refit(self, design: Design) -> Fitting:
        """A fit to some of the rows, under the choices that this one made."""
        raise NotImplementedError

    def _new_errors(self, exog: Floats, data: Any) -> tuple[Floats | None, Floats | None]:
        """For rows to be predicted, their errors' working variances, and their ratios (`Solved`).

        ``data`` is the caller's; None for the fitted rows, and False for a bare design.
        """
        return None, None

    def shrunken(
        self,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        *,
        data: Any = None,
        covariance: Any = None,
    ) -> pd.DataFrame:
        """Each unit's shrunken estimate, with an interval for its true value.

        The units are the rows of `EBNormalRegression`, and the means of the first term's groups in
        `EBVarianceWLS`. ``fitted`` is the regression alone.

        Parameters
        ----------
        alpha, transform
            As for every model; see `ShrinkageResults.shrunken`.
        interval : {"corrected", "blup", "plugin"}
            As for `deviations`.
        data : DataFrame, optional
            Newly observed rows, to be scored with no refit. All their groups count as new ones.
        covariance : optional
            That of the new rows' errors, if the model was given one.
        """
        new = self._read(data, covariance)
        return self._shrunken(self._units(new), alpha, interval, transform, new)

    @cached_property
    def fittedvalues(self) -> Floats:
        """The regression at each row, plus the shrunken effects of its groups."""
        return self._whole.units(self._design.exog, dict(enumerate(self._problem.terms))).estimate

    def _rows_of(self, data: Any, transform: bool) -> tuple[Floats, Any, tuple[RandomTerm, ...]]:
        """The design, the labels and the random terms of rows to be predicted."""
        exog, index = self._new_rows(data, transform)
        design = self.model.design
        if data is None:
            return exog, index, design.random
        if transform:
            return exog, index, design.new_random(data) if design.random else ()
        ungrouped = (
            term.ungrouped(exog @ mixed)
            for term, mixed in zip(design.random, self._in_regression, strict=True)
        )
        return exog, index, tuple(ungrouped)

    def _informed(self, exog: Floats, random: tuple[RandomTerm, ...]) -> Any:
        """The positions of the complete rows that the fit's groups say something about."""
        known, complete = np.zeros(len(exog), dtype=bool), ~np.isnan(exog).any(axis=1)
        for new, old in zip(random, self.model.design.random, strict=True):
            if not self._has_rows and (new.groups.codes >= 0).any():
                raise ValueError(
                    f"The groups' effects went with remove_data(). Drop {new.name!r} from the rows "
                    "to predict for new groups, or keep the data."
                )
            known |= known_groups(new, old) >= 0
        return np.flatnonzero(known & complete)

    def _known_means(self, exog: Floats, random: Any, rows: Any, **options: Any) -> MixedUnits:
        some = tuple(term.take(rows) for term in random)
        return self._whole.at_rows(exog[rows], some, **options)

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The mean at new rows, on their labels; NaN where a covariate is missing.

        A row that names a group of the fit gets that group's effects. Any other is a new group's.
        """
        matrix, index, random = self._rows_of(exog, transform)
        mean = matrix @ self.params
        if (rows := self._informed(matrix, random)).size:
            mean[rows] = self._known_means(matrix, random, rows).estimate
        return mean if index is None else pd.Series(mean, index=index)

    def get_prediction(self, exog: Any = None, transform: bool = True) -> Prediction:
        """As `predict`, with intervals for the mean and for a new value.

        A new value has fresh effects of every group that the fit does not know, and of its own.
        """
        if callable(transform):
            raise ValueError("Pass a function to summary_frame(transform=...), not here.")
        matrix, index, random = self._rows_of(exog, transform)
        error, ratio = self._new_errors(matrix, exog if transform or exog is None else False)
        plain = self._prediction(matrix, index)
        bases = zip(random, self._fit.coordinates.bases, strict=True)
        fresh = Fresh({i: term.exog @ basis for i, (term, basis) in enumerate(bases)}, error, True)
        plain = replace(
            plain, _new_limits=lambda alpha: self._fresh_limits(matrix, fresh, plain, alpha)
        )
        if not (rows := self._informed(matrix, random)).size:
            return plain

        interval = "corrected" if self.cov_type == "corrected" else "blup"
        values = self._known_means(
            matrix, random, rows, ratio=None if ratio is None else ratio[rows]
        )
        means = replace(values, fresh=Fresh())
        own = None if error is None else error[rows]
        values = replace(values, fresh=replace(values.fresh, error=own, row=True))

        def merged(everywhere: Any, known: Floats | float) -> Floats:
            found = np.array(everywhere, dtype=float)
            found[..., rows] = known
            return found

        def limits(obs: bool, alpha: float) -> Any:
            known = (values if obs else means).table(alpha, interval)[-2:]
            if len(rows) == len(matrix):
                return tuple(known)
            return tuple(merged(plain.conf_int(obs, alpha).T, known))

        return Prediction(
            merged(plain.predicted_mean, means.estimate),
            merged(plain.se_mean, means.std_err(interval)),
            merged(plain.df, np.inf),
            index,
            partial(limits, True),
            partial(limits, False),
        )

    def _fresh_limits(self, exog: Floats, fresh: Fresh, plain: Prediction, alpha: float) -> Any:
        """The limits for a new value, all of whose groups are new."""
        fit, coordinates = self._fit, self._fit.coordinates
        if self.cov_type != "corrected":
            variance = fresh.variance(fit.top.roots, fit.top.tau2, slice(None))[0]
            return plain.limits_with(variance * fit.top.scale * coordinates.unit**2, alpha)
        working = fresh_limits(self._nodes, exog @ coordinates.basis, fresh, alpha)
        return tuple(exog @ coordinates.origin + coordinates.unit * working)

    def compare_lr_test(self, restricted: Any) -> tuple[float, float, int]:
        """The likelihood-ratio test of a nested fit: the statistic, its p-value and its df.

        ``restricted`` may lack fixed terms, random ones or both. REML fits must have the same
        fixed terms. The chi-square reference rejects a coefficient too often with few groups,
        which `f_test` does not, and a variance too seldom.
        """
        constraints = nested_constraints(self, restricted, allow_reml=True)
        check_random_nested(self._design, restricted._design)
        llf, dropped = self._restricted_fit(restricted)
        if dropped < 0 or (df := len(constraints) + dropped) < 1:
            raise ValueError(NOT_NESTED)
        statistic = max(2 * (self.llf - llf), 0.0)
        return statistic, self._lr_pvalue(statistic, df, constraints), df

    def _restricted_fit(self, restricted: Any) -> tuple[float, int]:
        """The smaller model's log-likelihood, and how many variance parameters it lacks."""
        raise NotImplementedError

    def _lr_pvalue(self, statistic: float, df: int, constraints: Floats) -> float:
        return float(special.chdtrc(df, statistic))

    def get_influence(self) -> Influence:
        """Refit without each group of the first random term in turn, or each row if there is none.

        A group's residual and leverage are those of its rows' weighted mean, and its ``tau2`` is
        the variance of the first effect. Time grows with the square of the number of groups.
        """
        groups = self._grouping(self._levels[0], self._design)
        return group_influence(self._whole, groups, self._refit)

    def _variance_facts(self) -> dict[str, Any]:
        facts, counts = {}, {}
        for term, count in zip(self.model.design.random, self._fit.counts, strict=True):
            counts[f"No. {term.name}"] = count
        for group in self._levels:
            matrix = self.random_covariance(group)
            for name in matrix.index:
                label = group if name == "Intercept" else f"{group}, {name}"
                facts[ROWS if group == ROWS else f"Var({label})"] = matrix.loc[name, name]
        return facts | counts

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        table = self.variance_components(alpha).set_index(["group", "term"])
        summary.add_frame("Variance components", table.assign(sd=np.sqrt(table["variance"])))
        for term, root in zip(self.model.design.random, self._roots(self._fit.top), strict=True):
            if len(term.exog_names) > 1:
                lengths = np.linalg.norm(root[0], axis=1)
                rows = root[0] / np.where(lengths > 0, lengths, np.nan)[:, None]
                names = pd.Index(term.exog_names)
                summary.add_frame(
                    f"Correlations: {term.name}", pd.DataFrame(rows @ rows.T, names, names)
                )
        if names := _on_boundary(self.model.design, self._fit.top, self._fit.tau2 is None):
            summary.add_note(
                f"A variance is 0, or a correlation is perfect, for {', '.join(names)}. That is a "
                "valid estimate, and the default intervals allow for other values."
            )
        if not self._has_rows:
            return
        for group in (group for group in self._levels if group != ROWS):
            tables = {
                term: self.deviations(group, term, alpha=alpha) for term in self._effects(group)
            }
            for term, table in tables.items():
                summary.add_frame(f"Deviations: {group}, {term}", table)

    def _fit_without_rows(self) -> MixedFit:
        return self._with_all_kept(super()._fit_without_rows())


def _on_boundary(design: Design, top: MixedPoints, has_tau2: bool) -> list[str]:
    terms = zip(design.random, top.roots, strict=True)
    names = [term.name for term, root in terms if np.linalg.matrix_rank(root[0]) < root.shape[1]]
    return list(dict.fromkeys(names)) + [ROWS] * int(has_tau2 and top.tau2[0] == 0)
