"""A model's data, as each linear fit takes them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.multilevel.terms import totals
from ebglm.core.variances.guard import Guard
from ebglm.core.variances.replicates import Replicates
from ebglm.design import Design
from ebglm.design.rank import check_rank
from ebglm.inference.cluster import name_lone_cluster
from ebglm.variance.fitting import Options, Regression
from ebglm.variance.groups import Groups


def group_name(design: Design) -> str:
    return design.sources.get("groups", "groups")


@dataclass(frozen=True)
class GroupedData:
    """A design with a row for each observation or, if it has ``nobs``, for each group.

    ``trend_on`` are the groups along whose design a guard's trend runs, if not these data's own.
    """

    design: Design
    trend_on: Groups | None = None

    endog = property(lambda self: self.design.endog)
    exog = property(lambda self: self.design.exog)
    codes = property(lambda self: self.design.labels["groups"].codes)

    @cached_property
    def replicates(self) -> Replicates:
        if "nobs" not in self.design.numbers:
            return Replicates.of(self.endog, self.codes)
        nobs = self.design.numbers["nobs"]
        return Replicates(nobs, self.endog, self.design.numbers["variance"] * (nobs - 1))

    def groups(self, link: Any = None, params: Any = None) -> Groups:
        """The data by group. With a link, those of the linear model for a step from ``params``."""
        endog, exog = self.endog, self.exog
        if link is not None:
            linear = exog @ params
            endog, exog = endog - link.inverse(linear), exog * link.inverse_deriv(linear)[:, None]
        if "nobs" in self.design.numbers:
            groups = Groups.of_means(self.replicates, endog, exog)
        else:
            groups = Groups.of_rows(self.replicates, endog, exog, self.codes)
        blame = partial(name_lone_cluster, self.design, self.design.labels["groups"].levels)
        grain = groups.grain if link is None else self.plain.grain
        return replace(groups, blame=blame, grain=grain, name=group_name(self.design))

    @cached_property
    def plain(self) -> Groups:
        """The data by group, without any link."""
        return self.groups()

    @cached_property
    def mean_exog(self) -> Floats:
        """Each group's mean row of the design, along which a guard's trend runs."""
        counts = np.bincount(self.codes)
        return totals(self.codes, len(counts), self.exog) / counts[:, None]

    def regression(
        self,
        options: Options,
        guard: Guard | None,
        params: Any = None,
        weights: Floats | None = None,
    ) -> Regression:
        """The linear model, or with a link the one for a step from ``params``."""
        if options.link is None:
            return Regression(self.plain, options, guard, plain=self.trend_on)
        groups = self.groups(options.link, params)
        return Regression(groups, options, guard, weights, self.trend_on or self.plain)

    def without(self, group: int) -> "GroupedData":
        """The other groups' data; refused if they do not determine the coefficients."""
        design = self.design.take(np.flatnonzero(self.codes != group))
        check_rank(design.exog, design.exog_names)
        return GroupedData(design)
