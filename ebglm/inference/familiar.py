"""What users of statsmodels' mixed and generalised models expect to find, with its meaning."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.multilevel.errors import Errors
from ebglm.core.theta.parameters import of_eigenvalues
from ebglm.design import RandomTerm, Seed
from ebglm.design.known import KnownCorrelation
from ebglm.inference.latent import ROWS, LatentResults
from ebglm.inference.margins import Margins, RandomSlope
from ebglm.inference.multilevel.problem import effects_of
from ebglm.memory import check_memory


class FamiliarResults(LatentResults):
    """A normal model supplies `_row_errors`. A model of counts overrides what rests on that."""

    row_weights: Any

    @property
    def fe_params(self) -> Floats:
        """The same as ``params``."""
        return self.params

    @property
    def cov_re(self) -> pd.DataFrame:
        """The first grouping's `random_covariance`."""
        return self.random_covariance()

    @property
    def random_effects(self) -> dict[Hashable, pd.Series]:
        """By group of the first grouping, its effects: the estimates of `deviations`."""
        terms = next(iter(self._effect_names.values()))
        effects = pd.DataFrame({term: self.deviations(term=term)["estimate"] for term in terms})
        if not effects.index.is_unique:
            raise ValueError("The units' labels repeat, so cannot be keys. Use deviations().")
        return dict(effects.iterrows())

    # The rows about their fitted values.

    def _row_errors(self) -> Errors:
        raise ValueError("This model conditions on each table's margins. Fit its arms by EBGLM.")

    def _loadings(self, terms: tuple[RandomTerm, ...]) -> Iterator[tuple[RandomTerm, Floats]]:
        """Each term, and its rows' multipliers (n x q) of standard normal effects."""
        for term in terms:
            matrix = self.random_covariance(term.name).loc[term.exog_names, term.exog_names]
            root = of_eigenvalues(lambda values: np.sqrt(values.clip(0)), matrix.to_numpy())
            yield term, term.exog @ root

    def _effect_loadings(self) -> list[tuple[RandomTerm, Floats]]:
        return list(self._loadings(self._terms))

    def _effect_variances(self) -> Iterator[tuple[str, Floats]]:
        """Each term's grouping, and the variance that the term gives each row."""
        for term, rows in self._effect_loadings():
            yield term.name, np.sum(rows**2, axis=1) * self._over_map.get(term.name, 1)

    def _own_variance(self) -> Floats:
        """That of each row's own true effect, about the effects of its groups."""
        shared = sum(variance for _, variance in self._effect_variances())
        return np.maximum(1 / self.row_weights - self._row_errors().diagonal - shared, 0)

    def _residual_variance(self) -> Floats:
        return self._row_errors().diagonal + self._own_variance()

    @cached_property
    def resid_pearson(self) -> Floats:
        """``resid`` over its sd given the effects in ``fittedvalues``, at a ``scale`` of 1."""
        return self.resid * np.sqrt(self.scale / self._residual_variance())

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood that ``fittedvalues`` lose to the data, times ``scale``."""
        return float(self.resid_pearson @ self.resid_pearson)

    # Shares of the variance.

    @property
    def _subjects(self) -> Floats:
        """How many each row counts for in averages: more than 1 if it is a sum of like rows."""
        return np.ones(len(self._design.endog))

    def _variance_parts(self) -> tuple[float, pd.Series, float]:
        """The variances of the regression, of each level's effects, and of the errors."""
        fixed, own, error = self._other_variances()
        levels = pd.Series(0.0, list(self._effect_names))
        for name, variance in self._effect_variances():
            levels[name] += np.average(variance, weights=self._subjects)
        if ROWS in levels:
            return fixed, levels + own * (levels.index == ROWS), error
        return fixed, levels, own + error

    def _other_variances(self) -> Floats:
        """Those of the regression, of the rows' own effects and of their errors."""
        fixed, errors = self._mean(self._design.exog), self._row_errors().diagonal
        return np.array([fixed.var(), self._own_variance().mean(), errors.mean()])

    def icc(self) -> pd.Series:
        """Each grouping's intraclass correlation: its share of the variance about the regression.

        Variances are averaged over the fitted rows, and for counts are on the link's scale.
        """
        _, levels, error = self._variance_parts()
        return (levels / (levels.sum() + error)).rename("icc").rename_axis("group")

    def r2(self) -> pd.Series:
        """The share of the variance that the regression explains, alone and with the effects.

        Returns
        -------
        Series
            ``marginal`` and ``conditional``. The variances are those of `icc`.

        References
        ----------
        Nakagawa, Johnson and Schielzeth (2017), J. R. Soc. Interface 14, 20170213.
        """
        fixed, levels, error = self._variance_parts()
        explained = pd.Series({"marginal": fixed, "conditional": fixed + levels.sum()}, name="r2")
        return explained / (fixed + levels.sum() + error)

    # New responses.

    def _responses(self, effects: Floats, rng: np.random.Generator) -> np.ndarray:
        """Draws (size x n) at the fitted rows, given the sums of their groups' effects."""
        errors, (own, noise) = self._row_errors(), rng.standard_normal((2, *effects.shape))
        noise *= np.sqrt(errors.variance)
        noise = noise if errors.rotation is None else (errors.rotation @ noise.T).T
        return self._mean(self._design.exog) + effects + own * self._own_variance() ** 0.5 + noise

    def _group_normals(self, term: RandomTerm, size: int, rng: np.random.Generator) -> Floats:
        """Standard normals (size x groups), with the term's correlation between its groups."""
        if term.correlation is None:
            return rng.standard_normal((size, len(term.groups.levels)))
        before = self._terms[: [each is term for each in self._terms].index(True)]
        start = sum(len(each.correlation.shapes) for each in before if each.correlation)
        shapes = self._fit.top.shapes[0, start : start + len(term.correlation.shapes)]
        if (field := effects_of(term).field) is not None:
            normals = rng.standard_normal((size, len(field.blocks)))
            drawn = field.at(shapes)[0].draws(0, normals)[:, field.sites]
            # A strong field on a map has next to no level of its own: that is the intercept's.
            return drawn - (term.name in self._over_map) * drawn.mean(axis=1, keepdims=True)
        matrix = cast(KnownCorrelation, term.correlation).at(shapes).between(term.groups.levels)
        return rng.standard_normal((size, len(matrix))) @ np.linalg.cholesky(matrix).T

    def simulate(self, size: int = 1, seed: Seed = None) -> pd.DataFrame:
        """New responses at the fitted rows, with new normal effects for every group, as in lme4.

        The coefficients and variances are taken at their estimates. A field on a map is centred.

        Parameters
        ----------
        size : int
            How many sets of responses to draw.
        $seed

        Returns
        -------
        DataFrame
            A row for each fitted one, and a column for each set. For counts these are the events.
        """
        index, rng = self._design.index, np.random.default_rng(seed)
        if not (isinstance(size, int | np.integer) and size > 0):
            raise ValueError(f"size must be a positive whole number; got {size!r}.")
        check_memory(6 * size * len(index), f"Drawing {size:,} sets of responses", "Draw fewer.")
        effects = np.zeros((size, len(index)))
        for term, rows in self._effect_loadings():
            for column in rows.T:
                effects += self._group_normals(term, size, rng)[:, term.groups.codes] * column
        return pd.DataFrame(self._responses(effects, rng).T, index.copy())

    # Marginal effects.

    def _average(self, linear: Floats) -> Floats:
        """The mean over the effects at the fitted rows, were this their linear predictor."""
        return linear

    def _random_slopes(self) -> dict[int, RandomSlope]:
        """By place, the columns whose random slopes affect that mean."""
        return {}

    def get_margeff(self, *, dummy: bool = False) -> Margins:
        """Each column's average marginal effect on the mean: statsmodels' "overall" and "dydx".

        The mean is over the random effects too, and a row counts for its trials, or for the rows of
        which it is a summary. The errors come from the coefficients', and for counts with a random
        slope on the column, from the variances' too. Each column moves by itself, so for
        interactions and curves use `marginal_means` or `predict`.

        Parameters
        ----------
        dummy : bool
            Whether a column of 0 and 1 gets the change from one to the other, and not a slope.

        Returns
        -------
        object
            With statsmodels' ``margeff``, ``margeff_se``, ``pvalues``, ``conf_int()`` and
            ``summary_frame()``.
        """
        rows = self._design.exog, self._subjects, pd.Index(self.model.exog_names)
        return Margins.of(self._average, *rows, self._fit, dummy, self._random_slopes())
