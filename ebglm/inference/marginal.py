"""Means at the levels of some factors, and their differences with simultaneous limits."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.simultaneous import Largest
from ebglm.design.coding import Coding
from ebglm.exceptions import check_alpha
from ebglm.inference import contrasts
from ebglm.inference.covariance import Covariance, critical_value
from ebglm.inference.summary import cell
from ebglm.inference.tables import make_table, with_limits
from ebglm.inference.transforms import Transform, require_meaning_for_differences

LawOf = Callable[[Floats, Ints], Largest]  # from a family's means, and the pairs that are tested

TESTS = ("std_err", "df", "statistic", "pvalue")


@dataclass(frozen=True, repr=False)
class MarginalMeans:
    """What ``marginal_means`` returns. With a link, means and differences are on its scale.

    `summary_frame` has the means, `pairwise` compares all pairs, and `against` compares each with a
    control. ``plots.comparisons`` draws either. None depends on the order or the coding of levels.
    """

    _rows: Floats  # in the formula's full columns
    _coding: Coding
    _labels: pd.MultiIndex  # the factors of ``by``, then those that are compared
    _by: int
    _params: Floats
    _covariance: Covariance
    _offset: float

    @property
    def exog(self) -> Floats:
        """The row of the design behind each mean, for ``t_test`` and ``f_test``."""
        rows = self._coding.reduced(self._rows)
        return rows[~np.isnan(rows[:, 0])] if self._is_nested else rows

    @property
    def _is_nested(self) -> bool:
        return bool(self._coding.cells and self._coding.cells.nests)

    def _table(self, columns: Any, labels: pd.Index, transform: Transform) -> pd.DataFrame:
        table = make_table(columns, _simplest(labels), transform, TESTS)
        if self._is_nested and (table := table.dropna(subset="estimate")).empty:
            raise ValueError("Each of these needs an empty cell. Check at= and by=.")
        return table

    def __repr__(self) -> str:
        return self.summary_frame().to_string(max_rows=60)

    def summary_frame(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """Each mean's ``estimate``, ``std_err``, ``df``, and its own ``lower`` and ``upper``.

        Parameters
        ----------
        $alpha $transform
        """
        estimate, std_err, df = self._estimates(self._rows)
        half = critical_value(alpha, df) * std_err
        columns = with_limits(estimate + self._offset, half, std_err=std_err, df=df)
        return self._table(columns, self._labels, transform)

    def pairwise(
        self, alpha: float = 0.05, transform: Transform = None, *, simultaneous: bool = True
    ) -> pd.DataFrame:
        """The difference between each pair of means, by Tukey's method.

        Parameters
        ----------
        alpha : float
            The chance that any interval misses. Each level of ``by`` is a family of its own.
        $ratios
        simultaneous : bool
            If False, limits and p-values are for each difference by itself.

        Returns
        -------
        DataFrame
            ``estimate``, ``std_err``, ``df``, ``statistic``, ``pvalue``, ``lower`` and ``upper``.
        """
        count = len(self._levels)
        contrasts.check_pairs(count, self._rows.size // count, "marginal_means", "Use against().")

        def tukey(_: Floats, tested: Ints) -> Largest:
            return Largest.of_pairs(len(np.unique(tested)))

        pairs = np.transpose(np.triu_indices(count, 1))
        return self._compare(pairs, tukey if simultaneous else None, alpha, transform)

    def against(
        self,
        control: Hashable,
        alpha: float = 0.05,
        transform: Transform = None,
        *,
        simultaneous: bool = True,
    ) -> pd.DataFrame:
        """Each mean less that of a control, by Dunnett's method, in the columns of `pairwise`.

        Parameters
        ----------
        control : label
            The level to compare the others with.
        alpha : float
            The chance that any interval misses. Each level of ``by`` is a family of its own.
        $ratios
        simultaneous : bool
            If False, limits and p-values are for each difference by itself.
        """
        levels = self._levels
        if control not in levels:
            raise ValueError(f"control must be one of the levels {levels[:10]}; got {control!r}.")

        others = np.delete(np.arange(len(levels)), place := levels.index(control))

        def dunnett(means: Floats, tested: Ints) -> Largest:
            root = self._coding.reduced(means[tested[:, 0]] - means[place]) @ self._covariance.root
            root /= np.linalg.norm(root, axis=1, keepdims=True)
            return Largest.against_control(root @ root.T)

        pairs = np.c_[others, np.full_like(others, place)]
        return self._compare(pairs, dunnett if simultaneous else None, alpha, transform)

    @property
    def _levels(self) -> list[Hashable]:
        """The labels of the means that are compared within one family."""
        return _simplest(self._labels.droplevel(list(range(self._by))).unique()).tolist()

    def _estimates(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        rows = self._coding.reduced(rows)
        df = contrasts.contrast_df(self._covariance, rows)
        return rows @ self._params, self._covariance.std_err(rows), df

    def _compare(
        self, pairs: Ints, law_of: LawOf | None, alpha: float, transform: Transform
    ) -> pd.DataFrame:
        """In each family, the first mean of each of some pairs (n x 2) less the second."""
        check_alpha(alpha)
        require_meaning_for_differences(transform)
        levels = [cell(level) for level in self._levels]
        if len(levels) < 2:
            raise ValueError("There is only one mean, so nothing to compare.")
        families = self._rows.reshape(-1, len(levels), self._rows.shape[1])
        tables = [self._family(means, pairs, law_of, alpha) for means in families]
        names = [f"{levels[i]} - {levels[j]}" for i, j in pairs.tolist()]
        index = self._labels[:: len(levels)].to_frame(index=False).iloc[:, : self._by]
        index = index.merge(pd.DataFrame({"difference": names}), how="cross")
        columns = ("estimate", *TESTS, "lower", "upper"), np.hstack(tables)
        return self._table(columns, pd.MultiIndex.from_frame(index), transform)

    def _family(self, means: Floats, pairs: Ints, law_of: LawOf | None, alpha: float) -> Floats:
        parts = blocks(len(pairs), means.shape[1], cells=2**19)
        estimate, std_err, df = np.hstack(
            [self._estimates(means[pairs[part, 0]] - means[pairs[part, 1]]) for part in parts]
        )
        if not std_err.all():
            raise ValueError("The formula makes two of these means equal, so they have no test.")
        statistic, known = estimate / std_err, ~np.isnan(estimate)
        pvalue, critical = 2 * special.stdtr(df, -np.abs(statistic)), critical_value(alpha, df)
        if law_of and known.any():
            law = law_of(means, pairs[known])
            pvalue[known] = law.pvalue(statistic[known], df[known])
            critical[known] = law.critical_value(alpha, df[known])
        limits = estimate - critical * std_err, estimate + critical * std_err
        return np.array([estimate, std_err, df, statistic, pvalue, *limits])


def _simplest(labels: pd.Index) -> pd.Index:
    return labels.get_level_values(0) if labels.nlevels == 1 else labels
