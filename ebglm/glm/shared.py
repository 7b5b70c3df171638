"""What the results of `EBGLM` share, whichever solver fitted it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.exact.rates import RatePosterior
from ebglm.core.posterior import LIMITS
from ebglm.design import Design, Frame
from ebglm.exceptions import check_alpha, check_choice
from ebglm.glm.data import CountData
from ebglm.glm.familiar import FamiliarRates
from ebglm.inference import EBModel, EBResultsWrapper, Summary
from ebglm.inference.areas import AreaResults, from_limits
from ebglm.inference.nested import OTHER_ROWS
from ebglm.inference.review import ReviewResults


class RateResults(FamiliarRates, ReviewResults, AreaResults):
    """A solver supplies what comes between `_data_of` and `_units`, and see `RatePredictions`."""

    _title = "Empirical Bayes Generalized Linear Model Results"

    def __init__(self, model: EBModel, fit: Any) -> None:
        super().__init__(model, fit)
        self.rate_range = 0.0, self._family.most
        found = self._counted.dispersion
        self._prior_parameters += found.parameters * bool(np.isfinite(found.ratio))

    @cached_property
    def _data(self) -> CountData:
        return self._data_of(self._design)

    def _data_of(self, design: Design | None) -> CountData:
        """The fitted rows, or others under this fit's dispersion."""
        if design is None:
            return self._data
        return CountData(design, self._family, self._counted.dispersion)

    def _rates(self, group: str, new: Design | None) -> RatePosterior:
        """The posterior of the rates of a grouping's groups."""
        raise NotImplementedError

    def _highest(self, data: CountData) -> float:
        """The maximum of this model's likelihood for some counts, less their constant."""
        raise NotImplementedError

    @cached_property
    def _dispersion_option(self) -> bool | float | str:
        """The keyword of ``fit`` that gives this fit's dispersion."""
        raise NotImplementedError

    def _units(self, new: Design | None = None) -> RatePosterior:
        units, found = self._rates(self._effect(None)[0], new), self._counted.dispersion
        if not found.parameters:
            return units
        return units.overdispersed(partial(found.of_totals, self._data_of(new).plain))

    @property
    def _estimand(self) -> str:
        return f"{self._family.rate_name} of {self.model.design.endog_name}"

    def _unit_index(self, design: Design) -> pd.Index:
        return self._data_of(design).index

    def standardized_ratios(
        self,
        alpha: float = 0.05,
        interval: str = "corrected",
        *,
        data: Frame | None = None,
        group: str | None = None,
    ) -> pd.DataFrame:
        """Each unit's events against those that the average unit would have in its rows.

        To call a unit unusual use `league_table`, whose limits also allow for not knowing the
        typical unit.

        Parameters
        ----------
        $alpha $prior_interval $scored $group

        Returns
        -------
        DataFrame
            By unit: the ``observed`` and ``expected`` counts, their raw ``ratio``, and the shrunken
            ratio as ``estimate``, with its ``std_err``, ``lower`` and ``upper``. These take the
            expected count as a fixed standard.
        """
        new, group = self._read(data), self._effect(group)[0]
        units = self._rates(group, self._with_fitted_rows(new))
        check_alpha(alpha)
        check_choice("interval", interval, units.intervals)
        observed, fitted, _, *shrunken = units.table(alpha, interval)
        expected = np.nan_to_num(units.size) * fitted
        values = np.array([units.events, expected, observed / fitted, *(shrunken / fitted)])
        labels = self._group_labels(group, new or self._design)
        names = "observed", "expected", "ratio", *LIMITS
        return self._unit_table(names, values[:, : len(labels)], new, None, labels)

    @property
    def _unit_sizes(self) -> Floats:
        return self._data.totals[1]

    @property
    def _offset(self) -> Floats:
        return self._data.plain.offset

    def _predict_areas(self, areas: pd.DataFrame, alpha: float) -> Floats:
        """As in `shrunken`, a rate is per unit, and averaged over finer and crossed terms."""
        named, family = areas.rename_axis(self._data.index.names), self._family
        rows = self._wanted(named, True, "own", 0.0 if family.offset_is_size else None)
        places = self._data.index.get_indexer(areas.index)
        if (rows.units[(places >= 0) & (self._unit_sizes[places] > 0)] < 0).any():
            raise ValueError("areas= needs a formula that names a column, as '(1 | area)' does.")
        units = self._unit_of_rows
        holds = [units.determines(t.groups) or t.holds_in_series(units) for t in self._data.terms]
        pairs = list(zip(rows.terms, holds, strict=True))
        averaged = replace(rows, terms=tuple(t if own else t.ungrouped(t.exog) for t, own in pairs))
        inner = replace(rows, terms=tuple(replace(t, exog=t.exog * own) for t, own in pairs))
        others = np.sum(((rows.random - inner.random) @ self._factor) ** 2, axis=1, keepdims=True)
        new = self._predicted(inner, "own")

        def limits_at(level: float) -> Floats:
            rates = new.conf_int(True, level)
            return np.where(others > 0, family.average(family.finite_link(rates), others), rates)

        return from_limits(self._point(averaged, "own"), limits_at, alpha)

    def _dispersion_of(self, rows: Ints | slice) -> float | bool:
        """The keyword of ``fit`` that gives some of the rows their average dispersion."""
        if not (found := self._counted.dispersion).parameters:
            return False
        sizes = self._sizes[rows]
        growth = found.growth(self._family, sizes, self.fittedvalues[rows])
        return 1 + float(np.average(growth - 1, weights=sizes + 1e-300))

    def _fit_of(self, design: Design) -> EBResultsWrapper:
        options = {"tau2": self._known_tau2, "dispersion": self._dispersion_option}
        return self.model._of(design, self.model.family).fit(self.method, self.cov_type, **options)

    def _restricted_llf(self, restricted: EBResultsWrapper) -> float:
        """The smaller model is fitted again, under this one's dispersion."""
        ours, theirs = self._data, self._data_of(restricted._design)
        if restricted.model.family != self.model.family:
            raise ValueError("The two fits must have the same family and link.")
        # Random terms have been compared already, and with no variance groups do not matter.
        has_terms = ours.design.random and theirs.design.random
        is_grouped = restricted._known_tau2 != 0 and not has_terms
        for name in ("size", "offset", "codes")[: 2 + is_grouped]:
            if not np.array_equal(getattr(ours.plain, name), getattr(theirs.plain, name)):
                raise ValueError(OTHER_ROWS)
        return restricted._highest(theirs) + theirs.constant

    def _more_measures(self) -> dict[str, float]:
        found = self._counted.dispersion
        seen = {"dispersion": found.ratio, "dispersion_pvalue": found.pvalue}
        return {} if np.isnan(found.ratio) else seen

    def _method_sentences(self) -> Iterator[str]:
        family, found = self._family, self._counted.dispersion
        noun = "counts" if family.is_count else "responses"
        yield f"The {noun} were {family.name}, with a {family.link} link."
        if found.parameters:
            growth = f"{found.scale:.3g} + {found.excess:.3g} v"
            yield f"To allow for overdispersion, a count's variance v was taken as v ({growth})."
        yield self._on_effects()

    def _note_dispersion(self, summary: Summary) -> None:
        found = self._counted.dispersion
        if found.parameters and np.isnan(found.ratio):
            summary.add_note(f"The counts were given {found.scale:.3g} times their usual variance.")
        elif found.parameters:
            summary.add_note(
                f"Within units the counts have {found.ratio:.3g} times the {self._family.name} "
                f"variance (p = {found.pvalue:.2g}). The fit takes a variance v to be v "
                f"({found.scale:.3g} + {found.excess:.3g} v), so its likelihood is a "
                "quasi-likelihood. dispersion=False trusts the family."
            )
