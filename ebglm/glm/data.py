"""The counts in a design, grouped into units and in the form that the engines take."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.exact.dispersion import Dispersion
from ebglm.core.exact.family import CountFamily, CountUnits, RateLikelihood
from ebglm.core.exact.intercepts import InterceptProfile, intercept_units
from ebglm.core.exact.panels import GroupedCounts
from ebglm.core.exact.profile import ExactProfile
from ebglm.design import Design, Labels, RandomTerm, name_rows
from ebglm.exceptions import warn
from ebglm.glm.fitting import refuse_separation
from ebglm.inference.latent import ROWS

WILD_RATIO = 100


def size_and_offset(design: Design, family: CountFamily) -> tuple[Floats, Floats]:
    """An offset to a Poisson rate is the log of an exposure, and is kept as one."""
    size = design.numbers.get(family.size_name, np.ones(len(design.endog)))
    offset = design.numbers.get("offset", np.zeros(len(size)))
    return (size * np.exp(offset), 0 * offset) if family.offset_is_size else (size, offset)


def group_name(design: Design) -> str:
    return design.random[0].name if design.random else design.sources.get("groups", ROWS)


def terms_of(design: Design) -> tuple[RandomTerm, ...]:
    """The formula's random terms, or else a level for each of the groups, if there are any."""
    name, count = group_name(design), len(design.endog)
    groups = design.labels.get("groups") or Labels(np.full(count, -1), pd.RangeIndex(0))
    level = RandomTerm(name, groups, np.ones((count, 1)), ["Intercept"], f"(1 | {name})")
    return design.random or (level,)


class CountData:
    """A design's rows under a family, with any ``dispersion`` allowed for in ``counts``.

    The units are the first term's groups, or else the rows.
    """

    def __init__(
        self, design: Design, family: CountFamily, dispersion: Dispersion | None = None
    ) -> None:
        self.design, self.family, self.dispersion = design, family, dispersion or Dispersion()
        self.terms = terms = terms_of(design)
        self.groups = terms[0].groups if design.random else design.labels.get("groups")
        self.sizes = [len(term.exog_names) for term in terms]
        self.random = np.column_stack([term.exog for term in terms])

    @property
    def index(self) -> pd.Index:
        return self.design.index if self.groups is None else self.groups.levels

    @property
    def group_name(self) -> str:
        return group_name(self.design)

    @cached_property
    def plain(self) -> GroupedCounts:
        """The counts as they were given."""
        codes = np.arange(len(self.index)) if self.groups is None else self.groups.codes
        events, rest = self.design.numbers["events"], size_and_offset(self.design, self.family)
        return GroupedCounts(self.family, events, *rest, codes, len(self.index))

    @cached_property
    def counts(self) -> GroupedCounts:
        return self.dispersion.applied(self.plain)

    def by(self, groups: Labels) -> GroupedCounts:
        """The `plain` counts, with other groups as their units."""
        return replace(self.plain, codes=groups.codes, k=len(groups.levels))

    def ends(self, groups: Labels | None = None) -> tuple[bool, bool]:
        """Whether some group has no events, and whether some has nothing but events."""
        counts = self.plain if groups is None else self.by(groups)
        rises, falls = self.family.falls(counts.total(counts.events), counts.total(counts.size))
        return bool(np.any(falls & ~rises)), bool(np.any(rises & ~falls))

    @property
    def totals(self) -> tuple[Floats, Floats]:
        """Each unit's events and size."""
        return self.plain.total(self.plain.events), self.plain.total(self.plain.size)

    @property
    def constant(self) -> float:
        """What the engines leave out of the log-likelihood."""
        return self.dispersion.constant(self.plain)

    @cached_property
    def _one_row_each(self) -> tuple[CountUnits, Floats] | None:
        """The units' totals and design, if those are all that matters."""
        counts, exog = self.counts, self.design.exog
        if self.groups is None:
            return CountUnits.of(counts.family, counts.events, counts.size, counts.offset), exog
        first = counts.first_rows
        columns = (*exog.T, counts.offset)
        if counts.family.excess or any((x != x[first][counts.codes]).any() for x in columns):
            return None
        totals = counts.total(counts.events), counts.total(counts.size)
        return CountUnits.of(counts.family, *totals, counts.offset[first]), exog[first]

    def profile(self) -> ExactProfile:
        """For an intercept alone."""
        if self._one_row_each:
            return ExactProfile(*self._one_row_each)
        return InterceptProfile(self.counts, self.design.exog)

    def units(self, params: Floats) -> tuple[RateLikelihood, Floats]:
        """The likelihood of each unit's intercept, and the design of those."""
        return self._one_row_each or intercept_units(self.counts, self.design.exog, params)

    def unit_average(self, params: Floats, factor: Floats) -> Floats:
        """Each unit's rate under the regression, averaged over its effects and its rows."""
        eta = self.design.exog @ params + self.counts.offset
        rates = self.family.average(eta, np.sum((self.random @ factor) ** 2, axis=1))
        if self.groups is None:
            return rates
        return self.plain.means(rates[:, None], self.plain.size)[:, 0]

    def check_estimable(self) -> None:
        """Refuse coefficients with no finite estimate."""
        falls = self.family.falls(self.plain.events, self.plain.size)
        name, size_name = self.design.endog_name, self.family.size_name
        if not falls[0].any() or not falls[1].any():
            what = f"equals the {size_name}" if falls[0].any() else "is 0"
            raise ValueError(
                f"{name!r} {what} in every row, so {self.design.exog_names[0]!r} has no finite "
                "estimate, and nothing shows how the units differ."
            )
        what = "no events or nothing but events" if np.isfinite(self.family.most) else "no events"
        cause = f"they pick out {{}}, with {what} (separation). Merge levels or drop the term."
        refuse_separation(self.design, falls, cause)

    def warn_of_wild_counts(self) -> None:
        """One mistyped count, or a code such as 99999, would decide the variance between units."""
        if not self.family.is_count:
            return
        events, size = self.plain.events, self.plain.size
        high = np.quantile((events + 1)[size > 0] / size[size > 0], 0.9, method="lower")
        if (wild := events > WILD_RATIO * (1 + high * size)).any() and np.isinf(self.family.most):
            warn(
                f"{self.design.endog_name!r} is over {WILD_RATIO} times what nine rows in ten "
                f"would give, in {name_rows(self.design.index, wild)}. Such counts decide the fit: "
                "check them, and their exposures."
            )

    def shares_in(self, fitted: "CountData") -> Floats:
        """The share of each unit's size that a fit had. A row needs the same label and numbers."""
        if self.groups is None:
            return 1.0 * self._keys.isin(fitted._keys)
        places = Labels(np.arange(len(self.index)), self.index).among(fitted.index)
        known = np.append(fitted.totals[1], 0)[places]
        return np.minimum(known / np.maximum(self.totals[1], 1e-300), 1)

    @property
    def _keys(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.index.to_flat_index(), *self.totals])

    def allowing(self, dispersion: Dispersion) -> "CountData":
        """The same rows with a dispersion."""
        data = CountData(self.design, self.family, dispersion)
        data.plain = self.plain
        return data

    def without(self, unit: int) -> "CountData":
        rows = np.flatnonzero(self.plain.codes != unit)
        return CountData(self.design.take(rows), self.family, self.dispersion)
