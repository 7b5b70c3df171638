"""A fitted Pearson prior, and what it says of each row."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.exact.dispersion import Dispersion
from ebglm.design import Array, Design
from ebglm.exceptions import check_choice
from ebglm.inference import Summary, Transform
from ebglm.inference.shrinkage import ShrinkageResults
from ebglm.pearson.curves import Range
from ebglm.pearson.families import Observations
from ebglm.pearson.frequencies import expected_frequencies
from ebglm.pearson.moments import FALLBACKS
from ebglm.pearson.predictive import for_new_rows
from ebglm.pearson.prior import PearsonPrior, Quantiles, point_mass
from ebglm.pearson.sample import Distinct
from ebglm.pearson.totals import read_units, unit_labels
from ebglm.pearson.units import PearsonUnits
from ebglm.storage import Saveable, stored

if TYPE_CHECKING:
    from ebglm.pearson.model import EBPearson

_MOST_COUNTS, _BINS, _MOST_BINS = 40, 20, 1000


@stored("pearson-kept")
@dataclass(frozen=True)
class Kept:
    """What the rows were needed for, once they are removed. ``predictive`` is by purpose."""

    nobs: int
    llf: float
    conjugate: PearsonPrior
    predictive: dict[str, Quantiles]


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
    converged: bool = True
    kept: Kept | None = None
    dispersion: Dispersion | None = None


def _check_limits(lower: Any, upper: Any) -> Range:
    if np.ndim(lower) or np.ndim(upper) or isinstance(lower, str) or isinstance(upper, str):
        raise ValueError("lower and upper must each be one number.")
    limits = -np.inf if lower is None else float(lower), np.inf if upper is None else float(upper)
    if not limits[0] <= limits[1]:
        raise ValueError(f"lower must be at most upper; got {lower!r} and {upper!r}.")
    return limits


@stored("pearson-results")
class EBPearsonResults(ShrinkageResults, Saveable):
    """What ``EBPearson.fit`` returns: the fitted prior, and each unit's posterior.

    The data say little about the prior's shape unless the units are many or precise. The default
    estimates do not rest on it, but do not read its type as a finding.

    Attributes
    ----------
    prior, conjugate_prior : PearsonPrior
        The fitted curve, and the family's usual one, with SciPy's ``pdf``, ``cdf``, ``ppf`` and
        more.
    params : Series
        The prior's four moments.
    fallback : str or None
        Why a fit by moments does not have the four moments, and what it has instead.

        - "no-spread": the estimated variance is not positive. A point mass.
        - "impossible-moments": no law has them. A gamma, beta or normal with the first two.
        - "truncated": up to 5% of the curve was out of range, and is cut off.
        - "outside-range": more was. A gamma or beta with the first two.
        - "impossible-observation": a uniform one lay past the curve's end. A gamma.
    llf, aic, bic, nobs, converged
        Of the fit as a whole. ``nobs`` counts frequency weights.
    model, method
        What was fitted, and how.

    Notes
    -----
    Reporting
        `summary`, `summary2`, `forest_table`
    Units
        `shrunken`, `unshrunken`, `posterior`, `posterior_probability`
    The prior
        `prior_probability`, `fitted_frequencies`
    Files
        `save`, `load`, `remove_data`
    """

    _model: ClassVar[type["EBPearson"]]  # set by its module, which imports this one

    def __init__(self, model: "EBPearson", fit: PearsonFit) -> None:
        super().__init__(model, fit)
        self.prior, self.fallback = fit.prior, fit.fallback
        self.nobs = fit.kept.nobs if fit.kept else model.nobs

    def _to_record(self) -> dict[str, object]:
        return {"design": self.model.design, "family": self.model.family, "fit": self._fit}

    @classmethod
    def _from_record(cls, design: Design, family: str, fit: PearsonFit) -> "EBPearsonResults":
        return cls(cls._model._from_design(design, family, fit.dispersion), fit)

    def __repr__(self) -> str:
        return (
            f"<EBPearsonResults: {self.model.family}, {self.nobs:,} observations, "
            f"prior by {self.method}: {self.prior}>"
        )

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @property
    def _with_rows(self) -> "EBPearson":
        """The model, for whatever needs its rows."""
        self.model.design.with_rows()
        return self.model

    @property
    def _estimates_from_curve(self) -> bool:
        return self._fit.estimates == "curve" or self.method != "ml"

    @property
    def _estimand(self) -> str:
        return f"{self.model._family.parameter.capitalize()} ({self.model.design.endog_name})"

    def _unit_index(self, design: Design) -> pd.Index:
        groups = unit_labels(design)
        return design.index if groups is None else groups.levels

    def _predictive(self, purpose: str) -> Quantiles:
        """The prior that allows for the fit's error, for the fitted rows."""
        return self._with_rows._search.predictive(purpose)

    def _for_new_rows(self, purpose: str) -> Quantiles:
        if self._fit.kept:
            return self._fit.kept.predictive[purpose]
        return for_new_rows(self._predictive(purpose), self.model._sample)

    def _units(self, new: Design | None = None) -> PearsonUnits:
        family = self.model._family
        if new is None:
            rows, predictive = self._with_rows._distinct, self._predictive
        else:
            observed = read_units(new, family, self.model._dispersion)
            rows, predictive = Distinct.of(observed.y, observed.w), cache(self._for_new_rows)
        options = self._estimates_from_curve, self._fit.estimates == "curve"
        conjugate = self.method == "conjugate"
        return PearsonUnits(family.kernel, rows, self.prior, predictive, *options, conjugate)

    def _fit_without_rows(self) -> PearsonFit:
        tables = {purpose: self._for_new_rows(purpose) for purpose in ("intervals", "estimates")}
        return replace(self._fit, kept=Kept(self.nobs, self.llf, self.conjugate_prior, tables))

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
        return self._fit.kept.conjugate if self._fit.kept else self.model._search.conjugate

    @cached_property
    def llf(self) -> float:
        """The log-likelihood of the data under the fitted prior."""
        if self._fit.kept:
            return self._fit.kept.llf
        rows, kernel, units = self.model._rows, self.model._family.kernel, self._units()
        # Errors add up over the rows, so their leading term is removed by extrapolation.
        coarse, fine = (units.under(self.prior._table, fineness=n).log_marginal for n in (1, 2))
        by_row = fine + (fine - coarse) / 3 + kernel.peak(rows.y, rows.w) + rows.log_jacobian
        return float(by_row @ self.model.freq_weights)

    @property
    def _parameters(self) -> int:
        found = self.model._dispersion
        return self._prior_parameters + found.parameters * bool(np.isfinite(found.ratio))

    @property
    def _prior_parameters(self) -> int:
        if self.method != "ml" and self.prior.type == "point":
            return 1 if self.method == "moments" else 2
        return 4 if self.method != "conjugate" and self.fallback in (None, "truncated") else 2

    @property
    def _sample_size(self) -> int:
        return self.nobs

    def posterior_probability(
        self, lower: float | None = None, upper: float | None = None, interval: str = "corrected"
    ) -> pd.Series:
        """The probability that each row's parameter lies in a range.

        Parameters
        ----------
        lower, upper : float, optional
            Its ends. One that is left out is infinite.
        $prior_interval
        """
        units = self._units()
        check_choice("interval", interval, units.intervals)
        found = units.under(units.prior_for(interval), between=_check_limits(lower, upper))
        return pd.Series(
            found.probability, self._unit_index(self._design).copy(), name="probability"
        )

    def prior_probability(
        self, lower: float | None = None, upper: float | None = None, interval: str = "corrected"
    ) -> float:
        """The probability that a new unit's parameter lies in a range.

        Parameters
        ----------
        lower, upper : float, optional
            Its ends. One that is left out is infinite.
        $prior_interval
        """
        low, high = _check_limits(lower, upper)
        if interval == "plugin":
            if self.prior.type == "point":
                return float(low <= self.prior.loc <= high)
            return float(self.prior.cdf(high) - self.prior.cdf(low))
        check_choice("interval", interval, PearsonUnits.intervals)
        table = self._predictive if self._has_rows else self._for_new_rows
        return table("intervals").probability(low, high)

    def _bins(self, rows: Observations, bins: Array | None) -> tuple[Floats, pd.Index]:
        """The edges of the frequency table, and its index."""
        model = self.model
        shown, discrete = rows.shown[model.freq_weights > 0], model._family.kernel.discrete
        name = "squared deviation" if model.family == "normal-variance" else model.design.endog_name
        name += " / dispersion" * bool(model._dispersion.parameters)
        low, high = shown.min(), shown.max()
        if bins is None and discrete and high - low < _MOST_COUNTS:
            most = rows.w.max() if model.family == "binomial" else np.inf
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
        if not (
            edges.ndim == 1
            and edges.dtype.kind in "fiu"
            and 2 <= len(edges) <= _MOST_BINS + 1
            and (edges[1:] > edges[:-1]).all()
        ):
            raise ValueError(f"bins must be a number up to {_MOST_BINS}, or their rising edges.")
        return edges.astype(float), pd.IntervalIndex.from_breaks(edges, name=name)

    def fitted_frequencies(self, bins: Array | None = None) -> pd.DataFrame:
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
        model = self._with_rows
        rows = read_units(model.design, model._family, model._dispersion, pooled=True)
        edges, index = self._bins(rows, bins)
        priors = [self.prior, self.conjugate_prior, point_mass(model._sample.pooled)]
        expected = expected_frequencies(
            model._family.kernel,
            rows.w,
            rows.stretch,
            model.freq_weights,
            [prior._table for prior in priors],
            edges,
        )
        places = np.searchsorted(edges, rows.shown)
        observed = np.bincount(places, model.freq_weights, len(edges) + 1)[1:-1]
        columns = dict(zip(["pearson", "conjugate", "constant"], expected, strict=True))
        return pd.DataFrame({"observed": observed.astype(np.int64), **columns}, index=index)

    def summary(self, alpha: float = 0.05, transform: Transform = None) -> Summary:
        """The prior, the fitted frequencies and the shrunken estimates, as text, HTML or LaTeX.

        Parameters
        ----------
        $alpha $transform
        """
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
        if self._has_rows:
            summary.add_frame("Fitted frequencies", self._shown_frequencies())
            table = self.shrunken(alpha, transform=transform).drop(columns="fitted")
            summary.add_frame(f"Shrunken estimates with {100 * (1 - alpha):g}% intervals", table)
        summary.add_note(f"The prior is {self.prior}.")
        if self.fallback:
            summary.add_note(FALLBACKS[self.fallback])
        if (found := model._dispersion).parameters:
            summary.add_note(
                f"A count's variance v is taken as v ({found.scale:.3g} + {found.excess:.3g} v), "
                "so the likelihood is a quasi-likelihood. dispersion=False trusts the family."
            )
        summary.add_note(
            f"The conjugate prior is {model._family.kernel.conjugate_name}. Intervals allow for "
            "having estimated the prior"
            + ("." if self._estimates_from_curve else ", and so do the estimates.")
        )
        self._add_common_notes(summary, transform)
        return summary

    def _shown_frequencies(self) -> pd.DataFrame:
        frequencies = self.fitted_frequencies().round(2)
        if not isinstance(frequencies.index, pd.IntervalIndex):
            return frequencies
        first, digits = (1, 15) if self.model._family.kernel.discrete else (0, 5)
        return frequencies.rename(
            index=lambda b: f"{b.left + first:.{digits}g} to {b.right:.{digits}g}"
        )
