"""The results of ``EBVarianceWLS.fit_many``: moderated tests of many features."""

from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests, multitest_alias

from ebglm.arrays import Floats
from ebglm.core.donors import Correlations
from ebglm.core.features import FeatureFits
from ebglm.core.variances.testing import Moderated
from ebglm.design import Array, Design
from ebglm.exceptions import check_choice
from ebglm.inference import Summary, contrasts, make_table
from ebglm.inference.batch import BatchResults, critical_values, term_contrasts
from ebglm.inference.tables import with_limits
from ebglm.storage import stored
from ebglm.variance.moderated import ModeratedVariances


def adjust_pvalues(pvalues: Floats, method: str) -> Floats:
    """By any method of statsmodels' ``multipletests``. Gaps do not count as tests."""
    check_choice("adjust", method, multitest_alias)
    adjusted, known = np.full(len(pvalues), np.nan), ~np.isnan(pvalues)
    if known.any():
        with np.errstate(divide="ignore"):
            adjusted[known] = multipletests(pvalues[known], method=method)[1]
    return adjusted


def _reach(moderated: Moderated, alpha: float) -> Floats:
    """Critical values (m) at which no limits exclude a value that the exact test accepts."""
    return np.maximum(critical_values(alpha, moderated.df), moderated.least_critical_values(alpha))


def _tests(df: Floats, statistic: Floats, pvalues: Floats, adjust: str) -> dict[str, Floats]:
    tests = {"df": df, "statistic": statistic, "pvalue": pvalues}
    return tests | {"adjusted_pvalue": adjust_pvalues(pvalues, adjust)}


@stored("variance-batch-results")
@dataclass(frozen=True, repr=False, eq=False)
class EBVarianceBatchResults(BatchResults):
    """What ``fit_many`` returns: a row for each feature, labelled if the data were.

    What a feature's gaps leave without an estimate is NaN.

    Attributes
    ----------
    params, bse, df, tvalues, pvalues : DataFrame
        Features by coefficients.
    nobs, df_resid, means, correlations : Series
        By feature.
    prior_df, prior_scale, moderation
        The variances' prior, and the variances themselves.

    Notes
    -----
    Tests
        `top_table`, `t_test`, `f_test`, `adjusted_pvalues`, `conf_int`
    Reporting
        `summary`, and ``plots.volcano`` and ``plots.mean_variance``
    Files
        `save`, `load`
    """

    design: Design
    features: pd.Index
    labelled: bool
    method: str
    fits: FeatureFits
    moderated: Moderated
    covariate: Floats | None
    donors: Correlations | None = None

    prior_df = property(lambda self: float(self.moderated.prior.df), doc="That of the bulk.")
    prior_scale = property(lambda self: float(self.moderated.prior.scale), doc="A typical one.")
    nobs = property(lambda self: self._label(self.fits.nobs.astype(int)), doc="Samples used (m).")
    df_resid = property(lambda self: self._label(self.fits.df), doc="Residual df (m).")
    means = property(lambda self: self._label(self.fits.means), doc="The features' means (m).")

    _params = property(lambda self: self._coefficients[0])
    _bse = property(lambda self: np.sqrt(self._coefficients[1] * self._stacked("variances")))
    _df = property(lambda self: np.broadcast_to(self._stacked("df"), self._params.shape))
    _labels = property(
        lambda self: (self.features, self.design.exog_names) if self.labelled else None
    )

    def __repr__(self) -> str:
        terms = self.design.exog_names
        return f"<EBVarianceBatchResults: {len(self.features):,} features, terms {terms}>"

    @cached_property
    def _coefficients(self) -> tuple[Floats, Floats]:
        return self.fits.contrasts(np.eye(len(self.design.exog_names)))

    @property
    def correlations(self) -> Floats | pd.Series:
        """Each feature's correlation between two samples of a donor (m); 0 without such a term."""
        return self._label(self.donors.means if self.donors else 0 * self.fits.df)

    def _moderated_for(self, matrix: Floats) -> Moderated:
        return self.donors.allowed_for(self.moderated, matrix) if self.donors else self.moderated

    @cached_property
    def _by_coefficient(self) -> list[Moderated]:
        """Without donors, one serves them all."""
        rows = np.eye(len(self.design.exog_names))[: None if self.donors else 1]
        return [self._moderated_for(row[None]) for row in rows]

    def _stacked(self, name: str) -> Floats:
        return np.column_stack([getattr(each, name) for each in self._by_coefficient])

    @cached_property
    def _pvalues(self) -> Floats:
        estimates, variances = self._coefficients
        pairs = zip((estimates**2 / variances).T, cycle(self._by_coefficient))
        return np.column_stack([moderated.pvalues(squares) for squares, moderated in pairs])

    @property
    def pvalues(self) -> Floats | pd.DataFrame:
        """Two-sided p-values of the moderated t tests (m x p), not adjusted."""
        return self._label(self._pvalues)

    def adjusted_pvalues(self, adjust: str = "fdr_bh") -> Floats | pd.DataFrame:
        """``pvalues``, adjusted within each coefficient for the number of features.

        Parameters
        ----------
        $adjust
        """
        return self._label(np.column_stack([adjust_pvalues(p, adjust) for p in self._pvalues.T]))

    @cached_property
    def moderation(self) -> ModeratedVariances:
        """The features' variances and their prior, as `moderate_variances` returns them."""
        labels = self.features.copy() if self.labelled else None
        return ModeratedVariances._of(self.method, self.moderated, labels, None)

    def _critical_values(self, alpha: float) -> Floats:
        return np.column_stack([_reach(each, alpha) for each in self._by_coefficient])

    def _hypothesis(self, hypothesis: Array | None) -> tuple[Floats, Floats]:
        design = self.design
        if hypothesis is None:
            matrix = term_contrasts(design, range(len(design.exog_names)))
        elif isinstance(hypothesis, str) and hypothesis in design.terms:
            matrix = term_contrasts(design, design.terms[hypothesis])
        else:
            matrix, values = contrasts.parse_hypothesis(hypothesis, design.exog_names)
            if not matrix.any(axis=1).all():
                raise ValueError("A contrast is zero in every coefficient, so it cannot be tested.")
            return matrix, values
        return matrix, np.zeros(len(matrix))

    def t_test(
        self, hypothesis: Array | None = None, alpha: float = 0.05, adjust: str = "fdr_bh"
    ) -> pd.DataFrame:
        """The moderated t test of one contrast, in every feature.

        To shrink the estimates too, give the table to `EBNormalRegression.from_formula`, with
        ``se="std_err"``.

        Parameters
        ----------
        $hypothesis $alpha $adjust

        Returns
        -------
        DataFrame
            By feature: ``estimate``, ``std_err``, ``df``, ``statistic``, ``pvalue``,
            ``adjusted_pvalue``, ``lower``, ``upper``, the unmoderated ``raw_se``, and ``mean``.
        """
        matrix, values = self._hypothesis(hypothesis)
        if len(matrix) != 1:
            raise ValueError(
                f"This hypothesis has {len(matrix)} contrasts. Name one, or use f_test."
            )
        fits, moderated = self.fits, self._moderated_for(matrix)
        estimate, variance = (found[:, 0] for found in fits.contrasts(matrix))
        std_err, gap = np.sqrt(variance * moderated.variances), estimate - values
        half = std_err * _reach(moderated, alpha)
        tests = _tests(moderated.df, gap / std_err, moderated.pvalues(gap**2 / variance), adjust)
        columns = with_limits(estimate, half, std_err=std_err, **tests)
        raw_se = np.sqrt(variance * fits.squares / np.where(fits.df > 0, fits.df, np.nan))
        return make_table(columns | {"raw_se": raw_se, "mean": fits.means}, self.features)

    def f_test(self, hypothesis: Array | None = None, adjust: str = "fdr_bh") -> pd.DataFrame:
        """The moderated F test of several contrasts together, in every feature.

        Parameters
        ----------
        $hypothesis $adjust

        Returns
        -------
        DataFrame
            By feature: ``df_num``, ``df``, ``statistic``, ``pvalue``, ``adjusted_pvalue`` and
            ``mean``.
        """
        matrix, values = self._hypothesis(hypothesis)
        (squares, count), moderated = self.fits.joint(matrix, values), self._moderated_for(matrix)
        statistic = squares / (count * moderated.variances)
        tests = _tests(moderated.df, statistic, moderated.pvalues(squares, count), adjust)
        columns = {"df_num": np.full(len(squares), count), **tests, "mean": self.fits.means}
        return make_table(columns, self.features)

    def top_table(
        self,
        hypothesis: Array | None = None,
        number: int | None = 10,
        *,
        rate: float = 1.0,
        adjust: str = "fdr_bh",
    ) -> pd.DataFrame:
        """The features with the smallest p-values, by `t_test` or, for several contrasts, `f_test`.

        Parameters
        ----------
        $hypothesis
        number : int or None
            The most features to list; None for all.
        rate : float
            The largest adjusted p-value to list.
        $adjust
        """
        single = len(self._hypothesis(hypothesis)[0]) == 1
        table = (self.t_test if single else self.f_test)(hypothesis, adjust=adjust)
        order = np.lexsort([-np.abs(table["statistic"].to_numpy()), table["pvalue"].to_numpy()])
        return table.iloc[order[table["adjusted_pvalue"].to_numpy()[order] <= rate][:number]]

    def summary(self, rate: float = 0.05) -> Summary:
        """The prior, what was done about trend and outliers, and each coefficient's discoveries.

        Parameters
        ----------
        rate : float
            The false discovery rate, by Benjamini and Hochberg's rule.
        """
        fits = self.fits
        facts = {
            "No. Features": len(self.features),
            "No. Samples": int(fits.nobs.max()),
            "Df Residuals": int(fits.df.max()),
        }
        prior = {"Method": self.method, "Prior df": self.prior_df, "Prior scale": self.prior_scale}
        summary = Summary("Moderated Tests of Many Features", facts, prior)
        found = np.asarray(self.adjusted_pvalues()) <= rate
        counts = {"down": found & (self._params < 0), "up": found & (self._params > 0)}
        table = pd.DataFrame(
            {way: hits.sum(axis=0) for way, hits in counts.items()}, self.design.exog_names
        )
        summary.add_frame(
            f"Discoveries at a false discovery rate of {100 * rate:g}%", table, most=60
        )
        self._add_notes(summary)
        return summary

    def _add_notes(self, summary: Summary) -> None:
        spread = self.moderated.spread
        if np.ndim(spread.trend):
            fold = np.max(spread.trend) / np.min(spread.trend)
            summary.add_note(f"The prior's scale follows a trend, over a {fold:.3g}-fold range.")
        if self.moderated.robust:
            summary.add_note("The tests allow for outlying variances. The prior is the bulk's.")
        if self.donors:
            low, middle, high = np.quantile(self.donors.means, [0.05, 0.5, 0.95])
            summary.add_note(
                f"Samples with the same {self.design.random[0].name} have a median correlation of "
                f"{middle:.3g}; nine features in ten have {low:.3g} to {high:.3g}."
            )
        counts = {
            "Features with no residual spread": spread.tied.sum(),
            "Features with gaps": np.sum(self.fits.nobs < self.fits.nobs.max()),
            "Samples left out for missing values": self.design.dropped,
        }
        for what, count in counts.items():
            if count:
                summary.add_note(f"{what}: {count:,}.")
