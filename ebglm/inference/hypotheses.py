"""The tests of a regression's coefficients and terms, and its marginal means."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import (
    ContrastResults,
    MultiCompResult,
    WaldTestResults,
    t_test_multi,
)

from ebglm.design import Array
from ebglm.inference import contrasts, grid
from ebglm.inference.batch import term_contrasts
from ebglm.inference.marginal import MarginalMeans


class HypothesisResults(LikelihoodModelResults):
    """A part of `EBResults`, which supplies the fit."""

    _fit: Any

    def t_test(self, r_matrix: Array, *, use_t: bool | None = None) -> ContrastResults:
        """Test each of some linear hypotheses, on its own degrees of freedom.

        Parameters
        ----------
        $r_matrix
        use_t : bool, optional
            False forces a normal reference. The default follows the fit's ``cov_type``.

        Returns
        -------
        ContrastResults
            statsmodels', with ``effect``, ``sd``, ``pvalue`` and ``summary_frame()``.
        """
        hypothesis = contrasts.parse_hypothesis(r_matrix, self.model.exog_names)
        use_t = self.use_t if use_t is None else use_t
        return contrasts.t_test(self.params, self._fit.covariance, *hypothesis, use_t)

    def wald_test(
        self, r_matrix: Array, use_f: bool | None = None, scalar: bool = True
    ) -> ContrastResults:
        """Test linear hypotheses jointly, by F unless the reference is normal.

        Parameters
        ----------
        $r_matrix
        use_f : bool, optional
            Whether to report F or a chi-square. The default follows the fit's ``cov_type``.
        scalar : bool
            Accepted for statsmodels' sake. The statistic is always a number.

        Returns
        -------
        ContrastResults
            statsmodels', with ``statistic`` and ``pvalue``.
        """
        hypothesis = contrasts.parse_hypothesis(r_matrix, self.model.exog_names)
        use_f = self.use_t if use_f is None else use_f
        return contrasts.wald_test(self.params, self._fit.covariance, *hypothesis, use_f)

    def f_test(self, r_matrix: Array) -> ContrastResults:
        """Test linear hypotheses jointly by F.

        Parameters
        ----------
        $r_matrix

        Returns
        -------
        ContrastResults
            statsmodels', with ``fvalue``, ``df_num``, ``df_denom`` and ``pvalue``.
        """
        return self.wald_test(r_matrix, use_f=True)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: list[tuple[str, Array]] | None = None,
        combine_terms: list[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """A joint test of each term's columns, given all other terms and any constant.

        With an interaction, the column ``at`` says where the test of a term within it holds.
        `term_tests` averages over the levels instead.

        Parameters
        ----------
        skip_single : bool
            Whether to leave out terms of one column.
        extra_constraints : list of (str, array_like), optional
            More tests to list, each with its name and its matrix.
        combine_terms : list of str, optional
            For each text, a joint test of all the terms whose names contain it.
        scalar : bool
            Accepted for statsmodels' sake. Each statistic is always a number.

        Returns
        -------
        WaldTestResults
            statsmodels', with the frame ``table``.
        """
        terms = [
            (name, term_contrasts(self.model.design, columns))
            for name, columns in self.model.design.terms.items()
            if len(columns) > skip_single
        ]
        tests = super().wald_test_terms(
            True, terms + (extra_constraints or []), combine_terms, True
        )
        if held := grid.conditions(self.model.design):
            places = [held.get(name, "") for name in tests.table.index]
            tests.dframe = tests.summary_frame().assign(at=places)
            tests.table = tests.table.assign(at=places)
        return tests

    def term_tests(self) -> pd.DataFrame:
        """An F test of each term, on average over the other factors, however they are coded.

        These are tests of type III, with covariates held as in `marginal_means`. With empty cells
        they test the part of each hypothesis that can be estimated, if any can.

        Returns
        -------
        DataFrame
            By term: ``statistic``, ``df_num``, ``df_denom`` and ``pvalue``.
        """
        hypotheses = grid.term_hypotheses(self.model.design)
        tests = [self.f_test(matrix) for matrix in hypotheses.values()]
        rows = [(test.fvalue, test.df_num, test.df_denom, float(test.pvalue)) for test in tests]
        terms = pd.Index(list(hypotheses), name="term")
        return pd.DataFrame(rows, terms, ["statistic", "df_num", "df_denom", "pvalue"])

    def marginal_means(
        self,
        factors: str | Sequence[str],
        *,
        by: str | Sequence[str] = (),
        at: Mapping[str, object] | None = None,
    ) -> MarginalMeans:
        """The regression at each level of some factors, averaged over the others.

        The levels of another factor count equally, as do the values of a number that has only two.
        Any other covariate is held at its mean; for ``log(x)`` or a spline, its columns' means.
        Each row of the data counts once in those. A binomial's offset is at its mean too.

        A mean or a difference that needs an empty cell is NaN. For ``a / b``, the levels of ``b``
        count equally within each of ``a``, and the tables leave out the rows that have no estimate.

        Parameters
        ----------
        factors : str or list of str
            Columns that the formula uses, or factors as it writes them.
        by : str or list of str, optional
            Further factors, within whose levels the means are compared.
        at : dict, optional
            A value, or a list of them, for any column, such as ``{"dose": [0, 5, 10]}``.

        Returns
        -------
        MarginalMeans
            With ``summary_frame()``, ``pairwise()`` and ``against(control)``.

        References
        ----------
        Searle, Speed and Milliken (1980), The American Statistician 34, 216-221.
        """
        outer, inner = (
            [given] if isinstance(given, str) else list(given) for given in (by, factors)
        )
        if not inner or len({*outer, *inner}) < len(outer + inner):
            raise ValueError("Name at least one factor, and none twice.")
        rows, labels = grid.grid_rows(self.model.design, outer + inner, at or {})
        fit = self.params, self._fit.covariance, self._typical_offset()
        return MarginalMeans(rows, self.model.design.coding, labels, len(outer), *fit)

    def _typical_offset(self) -> float:
        return 0.0

    def test_moderators(self) -> ContrastResults:
        """Test that the regression is constant; without moderators or a constant, that it is 0."""
        return self.wald_test(term_contrasts(self.model.design, range(len(self.params))))

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: list[str] | None = None,
    ) -> MultiCompResult:
        """All differences between a factor's levels, with p-values adjusted by ``method``.

        With an interaction, the column ``at`` says where they hold. `marginal_means` averages over
        the levels instead, and has simultaneous limits.

        Parameters
        ----------
        term_name : str
            The factor, as the formula writes it.
        method : str or list of str
            Of statsmodels' ``multipletests``. The default is Holm and Sidak's.
        alpha : float
            The level of the tests, and one minus that of each difference's own limits.
        factor_labels : list of str, optional
            Other names for the levels.

        Returns
        -------
        MultiCompResult
            statsmodels', with the frame ``result_frame``.
        """
        matrix, names, coding = contrasts.pairwise_contrasts(
            self.model.design, term_name, factor_labels
        )
        tests = self.t_test(matrix)
        tested = SimpleNamespace(t_test=lambda _: tests)  # or statsmodels would test them again
        with np.errstate(divide="ignore"):  # Sidak's rule takes the log of 1 - p
            frame = t_test_multi(tested, matrix, method=method, alpha=alpha, contrast_names=names)
        frame.iloc[:, 4:6] = tests.conf_int(alpha)  # statsmodels' are always 95%
        if where := grid.conditions(self.model.design).get(term_name):
            frame["at"] = where
        return MultiCompResult(
            result_frame=frame,
            contrasts=matrix,
            term=term_name,
            contrast_labels=names,
            term_encoding_matrix=coding,
        )
