"""What a systematic review reports by refitting: subgroups, accumulation and small studies."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ebglm.arrays import Floats, Ints
from ebglm.design import Column, Design, to_numbers
from ebglm.design.checks import refuse
from ebglm.design.later import row_column
from ebglm.exceptions import check_choice
from ebglm.inference import pooling
from ebglm.inference.latent import LatentResults
from ebglm.inference.summary import p_text
from ebglm.inference.transforms import Transform
from ebglm.inference.wrapper import EBResultsWrapper

SIZE = "effective_size"  # the first stages' column


@dataclass(frozen=True, repr=False)
class SmallStudyTest:
    """What ``small_study_test`` returns.

    Attributes
    ----------
    slope, statistic, df, pvalue : float
        The slope of the estimates on imprecision, and its two-sided test.
    fit : results
        The regression. Its intercept is the estimate for a study of infinite size.
    """

    fit: EBResultsWrapper

    def _last(self, name: str) -> float:
        return float(np.asarray(getattr(self.fit, name))[-1])

    slope = property(lambda self: self._last("params"), doc="Of the estimates on imprecision.")
    statistic = property(lambda self: self._last("tvalues"), doc="The slope over its error.")
    df = property(lambda self: self._last("df"), doc="Infinite for a normal reference.")
    pvalue = property(lambda self: self._last("pvalues"), doc="Two-sided.")

    def __repr__(self) -> str:
        test = "z" if np.isinf(self.df) else f"t({self.df:.1f})"
        return (
            f"Regression on {self.fit.model.exog_names[-1]}: slope {self.slope:.3g}, "
            f"{test} = {self.statistic:.2f}, {p_text(self.pvalue)}"
        )


class ReviewResults(LatentResults):
    """A subclass supplies `_fit_of`."""

    def _fit_of(self, design: Design) -> EBResultsWrapper:
        """What ``fit`` returns for other rows or columns, under this fit's options."""
        raise NotImplementedError

    def _i2_and_q(self) -> tuple[float, float]:
        return np.nan, np.nan

    def _measure(self, rows: Ints, place: int) -> dict[str, float]:
        some = self._design.take(rows)
        if some.spread:  # tau2 is then that of these rows' own typical covariates
            spread = some.spread.centred()
            some = replace(
                some, spread=spread if spread.names or "weights" in some.numbers else None
            )
        fit = self._fit_of(pooling.with_columns(some, some.exog, some.exog_names))._results
        i2, q = fit._i2_and_q()
        return pooling.measures_of(fit, place) | {"nobs": len(rows), "i2": i2, "q": q}

    def _refuse_clusters(self, method: str) -> None:
        if self.cov_type == "cluster":
            raise ValueError(
                f"{method}() refits the model, and this fit has clusters. Use the default "
                "cov_type, or add the subgroups or the imprecision to the formula."
            )

    def _pooler(self, method: str, term: str | None) -> pooling.Pooler:
        self._refuse_clusters(method)
        names = self.model.exog_names
        check_choice("term", term, (None, *names))
        if term is None and (self.df_model or not self.k_constant):
            raise ValueError(
                f"{method}() needs a model with a constant alone, such as 'estimate ~ 1', or the "
                "coefficient to pool as term=. See also marginal_means()."
            )
        place = names.index(term) if term else 0
        borrows = bool(self._theta_sizes) and self.cov_type == "corrected"
        return pooling.Pooler(self._design, place, self._fit_of, self._measure, borrows)

    def subgroups(
        self, by: Column, tau2: str = "separate", *, term: str | None = None
    ) -> pooling.Subgroups:
        """A pooled estimate for each subgroup of the studies, and the test of their differences.

        Parameters
        ----------
        by : str, list of str, array_like or Series
            Each row's subgroup.
        tau2 : {"separate", "shared"}
            Whether each subgroup has its own. Under the default ``cov_type``, a subgroup of one or
            two studies takes the shared variances in either case. So does one that cannot estimate
            a random term, and so do all if a study or a correlation links different subgroups.
        term : str, optional
            The coefficient to pool, if the model has more than a constant. It is on the link's
            scale, if there is a link.

        Returns
        -------
        Subgroups
            With ``summary_frame()`` and ``pvalue``. ``plots.forest`` takes it as ``subgroups=``.
        """
        check_choice("tau2", tau2, ("separate", "shared"))
        pooler, groups = self._pooler("subgroups", term), self._design.grouping(by, "by")
        count, rows = len(groups.levels), len(groups.codes)
        if count < 2 or (self._theta_sizes and count == rows):
            raise ValueError(
                f"by puts {rows:,} rows in {count:,} subgroups. It needs two or more, and some "
                "with more than one study."
            )
        return pooling.subgroups(pooler, groups, tau2 == "shared")

    def cumulative(
        self,
        order: Column | None = None,
        alpha: float = 0.05,
        transform: Transform = None,
        *,
        term: str | None = None,
    ) -> pd.DataFrame:
        """The pooled estimate as each study is added. Time grows with the square of their number.

        With random terms or correlated errors a study is a group of the top level, and with crossed
        terms one of the first. All its rows are added when the first of them is due.

        Parameters
        ----------
        order : str, array_like or Series, optional
            Numbers, dates or categories to sort the studies by. Ties stay in the data's order.
        alpha : float
            One minus the level of the limits, which do not allow for looking after every study.
        $transform
        term : str, optional
            The coefficient to pool, if the model has more than a constant.

        Returns
        -------
        DataFrame
            By the study last added, the columns of `Subgroups.summary_frame`. Under the default
            ``cov_type`` the first two rows take the variances from all the studies, as does any row
            that cannot estimate a random term. One with no finite estimate has NaN.
        """
        pooler, places = self._pooler("cumulative", term), np.arange(len(self._design.index))
        if order is not None:
            places = _sorting(row_column(self._design, order, "order"))
        return pooling.pooled_table(pooling.cumulative(pooler, places), alpha, transform)

    def small_study_test(self, size: Column | None = "auto") -> SmallStudyTest:
        """Egger's test of a lopsided funnel: a measure of imprecision is added to the regression.

        Parameters
        ----------
        size : str, array_like, Series or None
            Each study's size, to regress on one over its root; or None, to regress on the standard
            error. That is often made from the same data as the estimate, and the test then rejects
            too often. "auto" takes the ``effective_size`` of a first stage, if the data have it.
            For counts and raw rows it takes each unit's trials, exposure, subjects or rows.

        Returns
        -------
        SmallStudyTest
            With ``slope``, ``statistic``, ``df`` and ``pvalue``.

        References
        ----------
        Egger, Davey Smith, Schneider and Minder (1997), British Medical Journal 315, 629-634.

        Pustejovsky and Rodgers (2019), Research Synthesis Methods 10, 57-71.
        """
        self._refuse_clusters("small_study_test")
        design, (imprecision, name) = self._design, self._imprecision(size)
        exog, names = np.column_stack([design.exog, imprecision]), [*design.exog_names, name]
        wider = None
        with suppress(ValueError):
            wider = pooling.with_columns(design, exog, names)
        if self.df_resid < 2 or wider is None:
            raise ValueError(
                f"The test needs two studies more than coefficients, and {name} must differ "
                "between them in ways that the formula does not explain."
            )
        return SmallStudyTest(self._fit_of(wider))

    def _imprecision(self, size: Column | None) -> tuple[Floats, str]:
        """That of each row, and its name."""
        design, own = self._design, self._unit_sizes
        if isinstance(size, str) and size == "auto":
            if own is not None:  # a unit of size 0 has no weight, whatever it is given
                return np.where(own > 0, own, 1)[self._unit_of_rows.codes] ** -0.5, "1 / sqrt(size)"
            size = SIZE if design.frame is not None and SIZE in design.frame else None
            if SIZE in design.numbers:  # which a saved fit keeps
                size = pd.Series(design.numbers[SIZE], design.index, name=SIZE)
        if size is None and own is not None:
            raise ValueError(
                "Here a standard error comes from the same data as its estimate, and would tilt "
                "the funnel by itself. Leave out size=None, to regress on the units' sizes."
            )
        if size is None:
            return np.sqrt(self.model.variance), "the standard error"
        sizes = row_column(design, size, "size")
        values = to_numbers(sizes, sizes.name, design.index)
        wrong = ~((values > 0) & (values < np.inf))
        refuse(wrong, design.index, f"{sizes.name!r} is missing or not positive", "Correct it.")
        return values**-0.5, f"1 / sqrt({sizes.name})"


def _sorting(keys: pd.Series) -> Ints:
    refuse(keys.isna().to_numpy(), keys.index, f"{keys.name!r} is missing", "Fill it or drop them.")
    dated = infer_dtype(keys).startswith(("date", "time", "period"))
    if not (dated or isinstance(keys.dtype, pd.CategoricalDtype)):
        keys = pd.Series(to_numbers(keys, keys.name, keys.index))
    return keys.argsort(kind="stable").to_numpy(np.intp)
