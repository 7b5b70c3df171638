"""The model: observations from a known family, whose parameters follow a Pearson curve."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ebglm.core.exact.dispersion import Dispersion
from ebglm.design import Array, Column, Design, Frame, from_arrays, from_formula
from ebglm.design.observe import observe
from ebglm.exceptions import ConvergenceWarning, check_choice, read_choice, warn
from ebglm.inference.base import NOT_CONVERGED
from ebglm.pearson.families import FAMILIES, require, require_counts
from ebglm.pearson.moments import fit_moments
from ebglm.pearson.results import EBPearsonResults, PearsonFit
from ebglm.pearson.sample import Distinct, Sample
from ebglm.pearson.search import Search
from ebglm.pearson.totals import choose_dispersion, read_units, unit_labels

_FEWEST = 5
_REGRESSIONS = {"poisson": "EBGLM", "binomial": "EBGLM", "normal": "EBNormalRegression"}


def _numbers(family: str, freq_weights: Column | None, *constants: object) -> dict[str, object]:
    """The weights and the known constant by keyword, once that is checked against the family."""
    check_choice("family", family, FAMILIES)
    keywords = ("exposure", "trials", "shape", "variance", "se", "mean", "df")
    given = {name: v for name, v in zip(keywords, constants, strict=True) if v is not None}
    FAMILIES[family].check_keywords(list(given))
    return given | {"freq_weights": freq_weights}


class EBPearson:
    r"""Empirical Bayes with a prior from the Pearson family.

    Each row is one observation :math:`x_i \sim f(x \mid L_i)`. The :math:`L_i` are independent
    draws from a Pearson curve, which may be skewed, bounded, U-shaped or heavy-tailed.

    That freedom pays with a hundred or more units, and costs little with a few dozen. The model
    takes no covariates, and needs at least 5 observations.

    Parameters
    ----------
    endog : array_like
        The observations.
    $pearson_family $pearson_keywords $subset $missing

    Notes
    -----
    L must be unrelated to the known constant. If large wards have lower rates, fit size classes
    apart, or give a regression's expected counts as ``exposure``.

    Values outside the family's range are refused, as are fractional counts, trials or weights. So
    is a zero for "gamma", "chi-square" or "uniform", and a value equal to the mean for
    "normal-variance", since the likelihood then has no maximum.

    References
    ----------
    Rutherford and Krutchkoff (1967), Biometrika 54, 326-328.

    Examples
    --------
    >>> import ebglm
    >>> may = ebglm.datasets.load("may")
    >>> model = ebglm.EBPearson.from_formula("occurrences ~ 1", may, freq_weights="blocks")
    >>> model.fit(method="moments").prior
    <PearsonPrior: type I, Beta(0.676177, 1.19244) on (0.0656943, 2.1218)>
    """

    def __init__(
        self,
        endog: Array,
        family: str = "poisson",
        *,
        exposure: Column | None = None,
        trials: Column | None = None,
        shape: Column | None = None,
        variance: Column | None = None,
        se: Column | None = None,
        mean: Column | None = None,
        df: Column | None = None,
        freq_weights: Column | None = None,
        groups: Column | None = None,
        subset: Column | None = None,
        missing: str = "drop",
    ) -> None:
        numbers = _numbers(family, freq_weights, exposure, trials, shape, variance, se, mean, df)
        options = dict[str, Any](labels={"groups": groups}, subset=subset, missing=missing)
        self._adopt(from_arrays(endog, numbers=numbers, spare=0, **options), family)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Frame,
        family: str = "poisson",
        *,
        exposure: Column | None = None,
        trials: Column | None = None,
        shape: Column | None = None,
        variance: Column | None = None,
        se: Column | None = None,
        mean: Column | None = None,
        df: Column | None = None,
        freq_weights: Column | None = None,
        groups: Column | None = None,
        subset: Column | None = None,
        missing: str = "drop",
    ) -> Self:
        """Make the model from a formula such as ``"count ~ 1"`` and a frame.

        Parameters
        ----------
        formula : str
            The prior takes no covariates. ``"count ~ 1 + (1 | ward)"`` is another way to write
            ``groups="ward"``.
        $data $pearson_family $pearson_keywords $subset $missing
        """
        numbers = _numbers(family, freq_weights, exposure, trials, shape, variance, se, mean, df)
        options = dict[str, Any](labels={"groups": groups}, subset=subset, missing=missing)
        design = from_formula(formula, data, numbers=numbers, spare=0, random=True, **options)
        groupings = len(design.random) + len(design.labels)
        if groupings > 1 or any(term.correlation for term in design.random):
            raise ValueError("EBPearson takes one grouping: groups=, or one term (1 | g).")
        if design.exog_names != ["Intercept"] or any(
            term.exog_names != ["Intercept"] for term in design.random
        ):
            other = f" Or use {_REGRESSIONS[family]}." if family in _REGRESSIONS else ""
            raise ValueError(
                f"EBPearson takes no covariates: write '{design.endog_name} ~ 1', and fit each "
                f"group with subset=.{other}"
            )
        return cls._from_design(design, family)

    @classmethod
    def _from_design(
        cls, design: Design, family: str, dispersion: Dispersion | None = None
    ) -> Self:
        model = cls.__new__(cls)
        model._adopt(design, family, dispersion)
        return model

    def _adopt(self, design: Design, family: str, dispersion: Dispersion | None = None) -> None:
        self.design, self.family, self.endog = design, family, design.endog
        self.formula = design.coding.formula if design.coding else None
        self._family, self.nobs = FAMILIES[family], 0
        self._dispersion = dispersion or Dispersion()
        if not len(design.endog):  # remove_data() has dropped them
            return
        weighted = "freq_weights" in design.numbers
        if unit_labels(design) is not None and (weighted or not self._family.kernel.discrete):
            raise ValueError(
                'Groups are for family="poisson" or "binomial", without freq_weights. Otherwise '
                "give one row a unit."
            )
        self._rows = read_units(design, self._family, self._dispersion)
        weights = require_counts(design, "freq_weights") if weighted else np.ones(len(self._rows.y))
        self.freq_weights, self.nobs = weights, int(weights.sum())
        if self.nobs < _FEWEST:
            raise ValueError(
                f"{self.nobs} observations are too few for a curve with four parameters: at least "
                f"{_FEWEST} are needed."
            )
        if family == "binomial" and not dispersion and self._rows.w[weights > 0].max() < 4:
            self._require_trials("reach 4 somewhere to identify four moments")
        self._distinct = y, w, places = Distinct.of(self._rows.y, self._rows.w)
        count = np.bincount(places, weights).astype(float)
        used = count > 0
        self._sample = Sample(self._family.kernel, y[used], w[used], count[used])

    def _require_trials(self, rule: str) -> None:
        """Refuse the rows of the units that have under 4."""
        enough, groups = (self._rows.w >= 4) | (self.freq_weights == 0), unit_labels(self.design)
        rule += ", after division by the dispersion" * bool(self._dispersion.parameters)
        require(self.design, "trials", enough if groups is None else enough[groups.codes], rule)

    def __repr__(self) -> str:
        what = repr(self.formula or self.design.endog_name)
        return f"<EBPearson: {what}, {self.family}, {self.nobs:,} observations>"

    def _without_rows(self) -> Self:
        return self._from_design(self.design.without_rows(), self.family, self._dispersion)

    def _observe(self, data: Frame) -> Design:
        keywords = {key: way for key, way in self.design.keywords.items() if key != "freq_weights"}
        return observe(replace(self.design, keywords=keywords), data, labels=["groups"])

    @cached_property
    def _search(self) -> Search:
        return Search(self._sample)

    def fit(
        self,
        method: str = "ml",
        *,
        strict: bool = False,
        estimates: str = "auto",
        dispersion: bool | float | str = "auto",
    ) -> EBPearsonResults:
        """Estimate the prior.

        Parameters
        ----------
        method : {"ml", "moments", "conjugate"}
            ``"ml"`` finds the most likely curve whose support fits the parameter. ``"moments"``
            matches four unbiased moments; when no usable curve has them, it warns and records a
            simpler prior in ``fallback``. ``"conjugate"`` finds the most likely of the family's
            usual two-parameter priors, such as the gamma for counts.
        strict : bool
            With ``"moments"``, raise ValueError rather than fall back.
        estimates : {"auto", "curve"}
            With ``"ml"``, the default takes the rows' estimates, like their corrected intervals,
            from an average over the curves that the data support. The other methods ask for one
            curve, and their estimates are posterior means under it. ``"curve"`` gives those for
            every method, and stretches the interval of any count of 0, or of all successes, to
            the end of the parameter's range.
        dispersion : {"auto", True, False} or float
            For counts, the ratio of a count's variance to its family's, by which its events and its
            size are divided. With ``groups``, "auto" estimates it from each unit's rows as `EBGLM`
            does, and lets it fade with the evidence for it; True takes the whole estimate. With
            one row a unit it is 1, unless you give a number.

        Returns
        -------
        EBPearsonResults

        Notes
        -----
        For the binomial, the default needs a row with 4 trials, and "moments" needs 4 in every row.

        The conjugate priors are the gamma for "poisson", the beta, the normal, the Pareto for
        "uniform", and otherwise the inverse gamma. Default intervals are the same whatever the
        ``method``, except that each is stretched to hold its estimate.
        """
        method = read_choice("method", method, ("ml", "moments", "conjugate"))
        check_choice("estimates", estimates, ("auto", "curve"))
        if strict and method != "moments":
            raise ValueError('strict=True applies to method="moments" only.')
        found = choose_dispersion(self.design, self._family, dispersion)
        same = found == self._dispersion
        model = self if same else self._from_design(self.design, self.family, found)
        return model._fit(method, strict, estimates)

    def _fit(self, method: str, strict: bool, estimates: str) -> EBPearsonResults:
        fallback, converged = None, True
        if method == "moments":
            if self.family == "binomial":
                self._require_trials('be 4 or more for four moments (method="ml" takes fewer)')
            prior, fallback = fit_moments(self._sample, strict)
        elif method == "conjugate":
            prior = self._search.conjugate
        else:
            prior, converged = self._search.most_likely
            if not converged:
                warn(NOT_CONVERGED, ConvergenceWarning)
        fit = PearsonFit(method, prior, fallback, estimates, converged, dispersion=self._dispersion)
        return EBPearsonResults(self, fit)


EBPearsonResults._model = EBPearson
