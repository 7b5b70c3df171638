"""What a fitted network reports."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.ranks import drawn_ranks
from ebglm.design import Seed
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import Prediction, Summary, Transform, make_table
from ebglm.inference.marginal import TESTS
from ebglm.inference.transforms import require_meaning_for_differences
from ebglm.normal import EBNormalResultsWrapper
from ebglm.storage import Saveable, stored

if TYPE_CHECKING:
    from ebglm.network.model import EBNetwork

RANK_DRAWS = 4000


@stored("network-results")
@dataclass(frozen=True, repr=False, eq=False)
class EBNetworkResults(Saveable):
    """What ``EBNetwork.fit`` returns: every treatment against every other.

    Attributes
    ----------
    model : EBNetwork
    regression : EBNormalResults
        The fit behind it, for ``t_test`` and the like. Its coefficients are each treatment less the
        first, and its rows are independent contrasts within the studies.

    Notes
    -----
    Comparisons
        `pairwise`, `league_matrix`, `ranks`, `summary`, and ``plots.network_forest``
    Heterogeneity
        `tau2`, `heterogeneity`
    Consistency
        `inconsistency`, `node_splits`
    Files
        `save`, `load`
    """

    model: "EBNetwork"
    regression: EBNormalResultsWrapper

    @property
    def tau2(self) -> float:
        """The variance between studies of the true difference between two treatments."""
        return self.regression.tau2

    def heterogeneity(self) -> pd.Series:
        """``tau2`` and ``i2`` with their limits, and Cochran's ``q``, as for one comparison."""
        return self.regression.heterogeneity().drop("r2")

    def _exog(self, first: Ints, second: Ints) -> Floats:
        levels = np.eye(len(self.model.treatments))[:, 1:]
        return levels[first] - levels[second]

    def _differences(self, first: Ints, second: Ints) -> Prediction:
        return self.regression._prediction(self._exog(first, second), None)

    def _labels(self, first: Ints, second: Ints) -> pd.MultiIndex:
        names = self.model.treatments.to_flat_index()
        return pd.MultiIndex([names, names], [first, second], names=["first", "second"])

    def pairwise(
        self, alpha: float = 0.05, transform: Transform = None, *, reference: Hashable = None
    ) -> pd.DataFrame:
        """The first treatment less the second, for every pair, from the whole network.

        Parameters
        ----------
        alpha : float
            The chance that an interval misses. Each is for one difference by itself.
        $ratios
        reference : optional
            A treatment, to give just each other one less that.

        Returns
        -------
        DataFrame
            By (first, second): ``estimate``, ``std_err``, ``df``, ``statistic``, ``pvalue``,
            ``lower`` and ``upper``. The prediction interval for a new study's true difference is
            from ``prediction_lower`` to ``prediction_upper``.
        """
        require_meaning_for_differences(transform)
        names = self.model.treatments.tolist()
        first, second = np.triu_indices(len(names), 1)
        if reference is not None:
            check_choice("reference", reference, names)
            first = np.delete(np.arange(len(names)), names.index(reference))
            second = np.full_like(first, names.index(reference))
        found = self._differences(first, second)
        statistic = found.predicted / found.se
        tests = found.se, found.df, statistic, 2 * special.stdtr(found.df, -np.abs(statistic))
        limits = *found.conf_int(False, alpha).T, *found.conf_int(True, alpha).T
        columns = "estimate", *TESTS, "lower", "upper", "prediction_lower", "prediction_upper"
        values = np.array([found.predicted, *tests, *limits])
        return make_table((columns, values), self._labels(first, second), transform, TESTS)

    def league_matrix(
        self, alpha: float = 0.05, transform: Transform = None, *, digits: int = 2
    ) -> pd.DataFrame:
        """`pairwise` as a square of text: the row's treatment less the column's, with limits.

        Parameters
        ----------
        $alpha $ratios
        digits : int
            The decimals to print.
        """
        require_meaning_for_differences(transform)
        names = self.model.treatments
        found = self._differences(*np.indices((len(names),) * 2).reshape(2, -1))
        lower, upper = found.conf_int(False, alpha).T
        table = make_table({"": found.predicted, "lower": lower, "upper": upper}, None, transform)
        form = "{:z.{d}f} [{:z.{d}f}, {:z.{d}f}]"
        cells = np.array([form.format(*row, d=digits) for row in table.to_numpy()])
        cells[:: len(names) + 1] = ""
        return pd.DataFrame(cells.reshape(len(names), -1), names, names.copy())

    def ranks(
        self, alpha: float = 0.05, *, ascending: bool = False, seed: Seed = 0
    ) -> pd.DataFrame:
        """The treatments from the best down, with the uncertainty of their ranks.

        Parameters
        ----------
        alpha : float
            The chance that a rank lies outside its limits.
        ascending : bool
            Whether the least effect is the best, as for deaths. By default the largest is.
        seed : optional
            For the 4,000 joint draws of the effects, which give the limits.

        Returns
        -------
        DataFrame
            By treatment: ``rank``, ``rank_lower``, ``rank_upper``, the ``probability_best``, and
            the ``p_score`` that sets the order: the mean certainty of beating another treatment.

        References
        ----------
        Rücker and Schwarzer (2015), BMC Medical Research Methodology 15, 58.
        """
        check_alpha(alpha)
        names, sign = self.model.treatments, 1 if ascending else -1
        count, (first, second) = len(names), np.triu_indices(len(names), 1)
        found = self._differences(first, second)
        beaten = special.stdtr(found.df, sign * found.predicted / found.se)
        p_score = np.bincount(np.r_[first, second], np.r_[1 - beaten, beaten]) / (count - 1)
        order = np.argsort(-p_score, kind="stable")
        rank = np.argsort(order) + 1

        draws = sign * self._draws(np.random.default_rng(seed))
        best = np.bincount(draws.argmin(axis=1), minlength=count) / RANK_DRAWS
        blocks = iter([(slice(None), draws)])
        _, lower, upper = drawn_ranks(lambda _: blocks, count, RANK_DRAWS, alpha)
        limits = {"rank_lower": np.minimum(lower, rank), "rank_upper": np.maximum(upper, rank)}
        columns = {"rank": rank, **limits, "probability_best": best, "p_score": p_score}
        return pd.DataFrame(columns, names).iloc[order]

    def _draws(self, rng: np.random.Generator) -> Floats:
        """Joint draws of each treatment less the first."""
        fit = self.regression
        analysis = fit._analysis if fit.cov_type == "corrected" else fit.model._analyse(self.tau2)
        params = analysis.mixture("coefficients").draw(RANK_DRAWS, rng)[1]
        return np.column_stack([np.zeros(RANK_DRAWS), params])

    def inconsistency(self) -> pd.DataFrame:
        """Cochran's Q, split within and between designs. A design is a study's set of treatments.

        Returns
        -------
        DataFrame
            ``q``, ``df`` and ``pvalue`` for "total", "within designs" and "between designs".
            Heterogeneity alone raises the last of those, so the test of consistency to report is
            the row "between designs, random effects". It takes tau2 from within the designs.

        References
        ----------
        Krahn, Binder and König (2013), BMC Medical Research Methodology 13, 35.
        """

        def split(tau2: float) -> Floats:
            total = self.regression._analysis.sums.at(np.full((1, 1), tau2)).rss.item()
            within = np.sum([each.within_designs(tau2) for each in self.model._rotated], axis=0)
            return np.r_[total, total - within[0], within]

        total, between, within, within_df, rise = split(0.0)
        random = split((within - within_df) / rise if within > within_df > 0 else 0.0)[1]
        between_df = self.regression.df_resid - within_df
        df = np.array([self.regression.df_resid, within_df, between_df, between_df], dtype=np.intp)
        q = np.where(df > 0, np.maximum([total, within, between, random], 0), 0)
        rows = ["total", "within designs", "between designs", "between designs, random effects"]
        pvalue = np.where(df > 0, special.chdtrc(df, q), np.nan)
        return pd.DataFrame({"q": q, "df": df, "pvalue": pvalue}, rows)

    def node_splits(self, transform: Transform = None) -> pd.DataFrame:
        """Direct evidence against indirect, for each pair that has both, at the network's tau2.

        Parameters
        ----------
        transform : callable, optional
            ``np.exp`` gives ratios.

        Returns
        -------
        DataFrame
            By (first, second): the ``studies`` that compare them, their ``direct_share`` of the
            network's estimate, the ``direct`` and ``indirect`` estimates with their errors, and
            their ``difference`` with its ``std_err`` and ``pvalue``. ``transform`` applies to the
            three estimates.

        References
        ----------
        König, Krahn and Binder (2013), Statistics in Medicine 32, 5414-5429: back-calculation.
        """
        require_meaning_for_differences(transform)
        pairs, count = self.model.comparisons, len(self.model.treatments)
        edges, edge = np.unique(pairs.first * count + pairs.second, return_inverse=True)
        weight = 1 / (pairs.variance + self.tau2)
        variance = 1 / np.bincount(edge, weight)
        direct = np.bincount(edge, weight * pairs.estimate) * variance

        exog, fitted = self._exog(*np.divmod(edges, count)), self.regression._fitted
        share = np.sum((exog @ fitted.root[0, 0]) ** 2, axis=1) / variance
        rest = np.where(both := share < 1 - 1e-8, 1 - share, np.nan)
        difference, std_err = (direct - exog @ fitted.params[0, 0]) / rest, np.sqrt(variance / rest)
        columns = {
            "direct_share": share,
            "direct": direct,
            "direct_std_err": np.sqrt(variance),
            "indirect": direct - difference,
            "indirect_std_err": np.sqrt(variance * share / rest),
            "difference": difference,
            "std_err": std_err,
            "pvalue": 2 * special.ndtr(-np.abs(difference) / std_err),
        }
        plain = columns.keys() - {"direct", "indirect", "difference"}
        table = make_table(columns, self._labels(*np.divmod(edges, count)), transform, plain)
        table.insert(0, "studies", np.bincount(edge))
        return table[both]

    def summary(self, alpha: float = 0.05, transform: Transform = None) -> Summary:
        """The network, its heterogeneity, all pairs and the split of Q. Print it.

        Parameters
        ----------
        $alpha $ratios
        """
        fit, model = self.regression, self.model
        facts = {
            "Measure": model.estimand,
            "Method": fit.method.upper(),
            "Covariance Type": fit.cov_type,
            "No. Studies": len(model.comparisons.study.levels),
            "No. Treatments": len(model.treatments),
        }
        summary = Summary("Empirical Bayes Network Results", facts, fit._prior_facts())
        pairs = self.pairwise(alpha, transform).drop(columns=["df", "statistic"])
        summary.add_frame("The first treatment less the second", pairs, most=60)
        summary.add_frame("Heterogeneity and inconsistency", self.inconsistency())
        summary.add_note(fit._fit.covariance.description)
        fit._add_common_notes(summary, transform)
        return summary

    def __repr__(self) -> str:
        return f"<EBNetworkResults: tau2 {self.tau2:.4g}; see summary()>"
