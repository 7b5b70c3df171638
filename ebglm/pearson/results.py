"""A fitted Pearson prior, and what it says of each row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design import Design
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import Summary, Transform, make_table
from ebglm.inference.summary import Summary2
from ebglm.pearson.curves import Range
from ebglm.pearson.frequencies import expected_frequencies
from ebglm.pearson.moments import FALLBACKS
from ebglm.pearson.posterior import Posterior, posterior
from ebglm.pearson.prior import PearsonPrior, Quantiles, point_mass
from ebglm.storage import Saveable, stored

_MOST_COUNTS, _BINS, _MOST_BINS = 40, 20, 1000
_NEAR, _FAR = 0.1, 0.3  # in lengths of an interval


@stored("pearson-fit")
@dataclass(frozen=True)
class PearsonFit:
    """What a fit found. Everything by row is derived from this and the data.

    ``estimates`` is the keyword of ``fit``. A file without it was saved with ``"curve"``.
    """

    method: str
    prior: PearsonPrior
    fallback: str | None
    estimates: str = "curve"


def _check_limits(lower: Any, upper: Any) -> Range:
    if np.ndim(lower) or np.ndim(upper) or isinstance(lower, str) or isinstance(upper, str):
        raise ValueError("lower and upper must each be one number.")
    limits = -np.inf if lower is None else float(lower), np.inf if upper is None else float(upper)
    if not limits[0] <= limits[1]:
        raise ValueError(f"lower must be at most upper; got {lower!r} and {upper!r}.")
    return limits


def _reach_limit(end: Floats, length: Floats, limit: float) -> Floats:
    """Move intervals' ends onto a limit of the parameter if they are near it, by degrees.

    Equal tails always leave the limit out, though units may sit on it. An end far from it stays.
    """
    if np.isinf(limit):
        return end
    gap = np.abs(end - limit) / np.maximum(length, 1e-300)
    return np.where(gap < _FAR, limit + (end - limit) * np.interp(gap, (_NEAR, _FAR), (0, 1)), end)


@stored("pearson-results")
class EBPearsonResults(Saveable):
    """The results of :meth:`EBPearson.fit`.

    Attributes
    ----------
    prior : PearsonPrior
        The fitted curve, with SciPy's ``pdf``, ``cdf``, ``ppf``, ``mean``, ``var`` and more.
    method : str
        How it was fitted.
    fallback : str or None
        Why a fit by moments does not have the four moments: ``"no-spread"``,
        ``"impossible-moments"``, ``"truncated"``, ``"outside-range"`` or
        ``"impossible-observation"``.
    nobs : int
        The number of observations, counting frequency weights.
    model : EBPearson
        The model that was fitted.
    """

    _model: ClassVar[Any]  # EBPearson, which sets it

    def __init__(self, model: Any, fit: PearsonFit) -> None:
        self.model, self._fit, self.nobs = model, fit, model.nobs
        self.prior, self.method, self.fallback = fit.prior, fit.method, fit.fallback

    def _to_record(self) -> dict[str, Any]:
        return {"design": self.model.design, "family": self.model.family, "fit": self._fit}

    @classmethod
    def _from_record(cls, design: Design, family: str, fit: PearsonFit) -> "EBPearsonResults":
        return cls(cls._model._from_design(design, family), fit)

    def __repr__(self) -> str:
        return (
            f"<EBPearsonResults: {self.model.family}, {self.nobs:,} observations, "
            f"prior by {self.method}: {self.prior}>"
        )

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _table(self, interval: str) -> Quantiles:
        check_choice("interval", interval, ("corrected", "plugin"))
        return self.prior._table if interval == "plugin" else self.model._search.for_intervals

    def _posterior(self, prior: Quantiles, **wanted: Any) -> Posterior:
        """The posterior of each row of the data."""
        model = self.model
        found = posterior(model._family.kernel, model._y, model._w, prior, **wanted)
        return Posterior(*(part.take(model._places, axis=-1) for part in found))

    @cached_property
    def _plugin(self) -> Posterior:
        return self._posterior(self.prior._table)

    @property
    def params(self) -> pd.Series:
        """The prior's mean, variance, skewness and kurtosis (3 for a normal curve).

        A moment that the curve lacks is NaN or infinite.
        """
        moments = np.add(self.prior.stats("mvsk"), [0, 0, 0, 3])
        return pd.Series(moments, index=["mean", "variance", "skewness", "kurtosis"])

    @property
    def conjugate_prior(self) -> PearsonPrior:
        """The family's usual two-parameter prior, fitted by maximum likelihood."""
        return self.model._search.conjugate

    @cached_property
    def llf(self) -> float:
        """The log-likelihood of the data under the fitted prior."""
        rows, kernel = self.model._rows, self.model._family.kernel
        # Errors add up over the rows, so their leading term is removed by extrapolation.
        coarse = self._plugin.log_marginal
        fine = self._posterior(self.prior._table, fineness=2).log_marginal
        by_row = fine + (fine - coarse) / 3 + kernel.peak(rows.y, rows.w) + rows.log_jacobian
        return float(by_row @ self.model.freq_weights)

    @property
    def _parameters(self) -> int:
        if self.method != "ml" and self.prior.type == "point":
            return 1 if self.method == "moments" else 2
        return 4 if self.method != "conjugate" and self.fallback in (None, "truncated") else 2

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting the parameters that the method estimated."""
        return -2 * self.llf + 2 * self._parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        return -2 * self.llf + float(np.log(self.nobs)) * self._parameters

    def shrunken(
        self, alpha: float = 0.05, interval: str = "corrected", *, transform: Transform = None
    ) -> pd.DataFrame:
        """Each row's parameter, estimated with the help of the others.

        Parameters
        ----------
        alpha : float
            One less the coverage of the intervals.
        interval : {"corrected", "plugin"}
            ``"corrected"`` allows for the error of the fit and for a prior that is no Pearson
            curve, whatever ``method`` was. ``"plugin"`` treats the fitted prior as known.
        transform : callable, optional
            A monotone function, such as ``np.sqrt``, for every column but ``std_err``.

        Returns
        -------
        DataFrame
            On the data's index: ``observed`` (the row's own unbiased estimate), ``fitted`` (the
            prior mean), ``estimate`` (a posterior mean; see ``estimates`` in
            :meth:`EBPearson.fit`), ``std_err`` (its root mean squared error), ``lower`` and
            ``upper``.
        """
        check_alpha(alpha)
        rows, kernel = self.model._rows, self.model._family.kernel
        found = self._posterior(self._table(interval), levels=(alpha / 2, 1 - alpha / 2))
        estimate, (lower, upper) = found.mean, found.quantiles
        if interval == "corrected":
            estimate = self._corrected_estimates(found)
            lower, upper = self._corrected_limits(found, estimate)
        columns = {
            "observed": next(kernel.powers(rows.y, rows.w)),
            "fitted": np.full(len(estimate), self.prior.mean()),
            "estimate": estimate,
            "std_err": np.sqrt(found.variance + (found.mean - estimate) ** 2),
            "lower": lower,
            "upper": upper,
        }
        return make_table(columns, self.model.design.index, transform, ["std_err"])

    @property
    def _estimates_from_curve(self) -> bool:
        return self._fit.estimates == "curve" or self.method != "ml"

    @cached_property
    def _averaged(self) -> Posterior:
        return self._posterior(self.model._search.for_estimates)

    def _corrected_estimates(self, found: Posterior) -> Floats:
        """Posterior means, held near ``found``: a curve can end short of a clear outlier."""
        mean = (self._plugin if self._estimates_from_curve else self._averaged).mean
        reach = 2 * np.sqrt(found.variance)
        return np.clip(mean, found.mean - reach, found.mean + reach)

    def _corrected_limits(self, found: Posterior, estimate: Floats) -> tuple[Floats, Floats]:
        """The quantiles, stretched to hold the estimate, and toward a limit that a row lies on."""
        y, (least, most) = self.model._rows.y, self.model._family.kernel.limits
        lower = np.minimum(found.quantiles[0], estimate)
        upper = np.maximum(found.quantiles[1], estimate)
        low: Floats | float = least
        high: Floats | float = most
        if self._fit.estimates != "curve":
            low = _reach_limit(lower, upper - lower, least)
            high = _reach_limit(upper, upper - lower, most)
        return np.where(y == least, low, lower), np.where(y == most, high, upper)

    def posterior_probability(
        self, lower: float | None = None, upper: float | None = None, interval: str = "corrected"
    ) -> pd.Series:
        """The probability that each row's parameter lies from ``lower`` to ``upper``.

        A limit left out is infinite. ``interval`` is as in :meth:`shrunken`.
        """
        found = self._posterior(self._table(interval), between=_check_limits(lower, upper))
        return pd.Series(found.probability, index=self.model.design.index, name="probability")

    def prior_probability(
        self, lower: float | None = None, upper: float | None = None, interval: str = "corrected"
    ) -> float:
        """The probability that a new unit's parameter lies from ``lower`` to ``upper``.

        A limit left out is infinite. ``interval`` is as in :meth:`shrunken`.
        """
        low, high = _check_limits(lower, upper)
        if interval == "plugin":
            if self.prior.type == "point":
                return float(low <= self.prior.loc <= high)
            return float(self.prior.cdf(high) - self.prior.cdf(low))
        return self._table(interval).probability(low, high)

    def _bins(self, bins: Any) -> tuple[Floats, pd.Index]:
        """The edges of the frequency table, and its index."""
        model = self.model
        shown, discrete = model._rows.shown[model.freq_weights > 0], model._family.kernel.discrete
        name = "squared deviation" if model.family == "normal-variance" else model.design.endog_name
        low, high = shown.min(), shown.max()
        if bins is None and discrete and high - low < _MOST_COUNTS:
            most = model._rows.w.max() if model.family == "binomial" else np.inf
            counts = np.arange(max(low - 1, 0), min(high + 1, most) + 1).astype(np.int64)
            return np.append(counts[0] - 1.0, counts), pd.Index(counts, name=name)
        bins = _BINS if bins is None else bins
        if isinstance(bins, int | np.integer) and 1 <= bins <= _MOST_BINS:
            if discrete:
                bins = np.arange(low - 1, high + (step := np.ceil((high - low + 1) / bins)), step)
            else:
                margin = (high - low or abs(high) or 1) / 1000
                bins = np.linspace(low - margin, high + margin, bins + 1)
        edges = np.asarray(bins)
        if not (edges.ndim == 1 and edges.dtype.kind in "fiu" and 2 <= len(edges) <= _MOST_BINS + 1
                and (edges[1:] > edges[:-1]).all()):  # fmt: skip
            raise ValueError(f"bins must be a number up to {_MOST_BINS}, or their rising edges.")
        return edges.astype(float), pd.IntervalIndex.from_breaks(edges, name=name)

    def fitted_frequencies(self, bins: Any = None) -> pd.DataFrame:
        """How often each value occurs, beside what this prior and two simpler ones expect.

        Parameters
        ----------
        bins : int or array_like, optional
            The number of bins, or their edges; a bin includes its upper edge. By default counts
            with a range under 40 get a row each, and other data get 20 bins.

        Returns
        -------
        DataFrame
            Indexed by count or by interval. ``observed``; ``pearson``, under the fitted prior;
            ``conjugate``, under ``conjugate_prior`` (for counts, the negative binomial);
            ``constant``, when all rows share one parameter (for counts, the Poisson). The family
            ``"normal-variance"`` tabulates squared deviations from the mean.
        """
        model, rows = self.model, self.model._rows
        edges, index = self._bins(bins)
        priors = [self.prior, self.conjugate_prior, point_mass(model._sample.pooled)]
        expected = expected_frequencies(
            model._family.kernel, rows.w, rows.stretch, model.freq_weights,
            [prior._table for prior in priors], edges,
        )  # fmt: skip
        places = np.searchsorted(edges, rows.shown)
        observed = np.bincount(places, model.freq_weights, len(edges) + 1)[1:-1]
        columns = dict(zip(["pearson", "conjugate", "constant"], expected, strict=True))
        return pd.DataFrame({"observed": observed.astype(np.int64), **columns}, index=index)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The prior, the fitted frequencies and the shrunken estimates, as text, HTML or LaTeX."""
        model, moments = self.model, self.params
        left = {
            "Dep. Variable": model.design.endog_name,
            "Family": model.family,
            "Method": self.method,
            "No. Observations": self.nobs,
            "Log-Likelihood": self.llf,
            "AIC": self.aic,
        }
        right = {"Prior type": self.prior.type, "Prior for the": model._family.parameter}
        right |= {f"Prior {name}": value for name, value in moments.items()}
        summary = Summary("Empirical Bayes with a Pearson Prior", left, right)
        frequencies = self.fitted_frequencies().round(2)
        if isinstance(frequencies.index, pd.IntervalIndex):
            first, digits = (1, 15) if model._family.kernel.discrete else (0, 5)
            frequencies = frequencies.rename(
                index=lambda b: f"{b.left + first:.{digits}g} to {b.right:.{digits}g}"
            )
        summary.add_frame("Fitted frequencies", frequencies)
        table = self.shrunken(alpha).drop(columns="fitted")
        summary.add_frame(f"Shrunken estimates with {100 * (1 - alpha):g}% intervals", table)
        summary.add_note(f"The prior is {self.prior}.")
        if self.fallback:
            summary.add_note(FALLBACKS[self.fallback])
        summary.add_note(
            f"The conjugate prior is {model._family.kernel.conjugate_name}. Intervals allow for "
            "having estimated the prior"
            + ("." if self._estimates_from_curve else ", and so do the estimates.")
        )
        if model.design.dropped:
            summary.add_note(f"Rows dropped for missing values: {model.design.dropped:,}.")
        return summary

    def summary2(self, alpha: float = 0.05) -> Summary2:
        """The summary in statsmodels' second form, whose ``tables`` are DataFrames."""
        return Summary2(self.summary(alpha))
