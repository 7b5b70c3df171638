"""The network meta-analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from ebglm.design import Column, Design, Frame, from_arrays
from ebglm.exceptions import read_choice
from ebglm.network.comparisons import EVENTS, MEANS, Comparisons, read_arms, read_contrasts
from ebglm.network.results import EBNetworkResults
from ebglm.network.rotation import rotate
from ebglm.normal import EBNormalRegression
from ebglm.storage import stored


@stored("network")
@dataclass(repr=False, eq=False)
class EBNetwork:
    """Compare several treatments, by studies that each tried some of them.

    A study's true difference between treatments a and b is normal about ``d[a] - d[b]``, with one
    variance ``tau2`` for all pairs. Two differences that share an arm have a correlation of 1/2, so
    no result depends on a baseline. Build it with `from_arms` or `from_contrasts`.

    There are no moderators or components, and no exact model for rare events.

    References
    ----------
    Rücker (2012), Research Synthesis Methods 3, 312-324.

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> counts = {"events": "relieved", "total": "patients"}
    >>> arms = ebglm.datasets.load("painkillers")
    >>> res = ebglm.EBNetwork.from_arms(arms, study="trial", treatment="treatment", **counts).fit()
    >>> res.pairwise(transform=np.exp, reference="placebo")["estimate"].round(1).tolist()
    [1.6, 1.7, 2.8, 1.9, 1.8]
    """

    comparisons: Comparisons
    dropped: int
    estimand: str

    def __post_init__(self) -> None:
        self._rotated = list(rotate(self.comparisons))
        self._refuse_parts()

    @classmethod
    def from_contrasts(
        cls, data: Frame, *, estimate: Column, se: Column, treatments: Sequence[Any], study: Column
    ) -> Self:
        """From a row for each pair of a study's arms. Rows with gaps are left out.

        Parameters
        ----------
        data : DataFrame
            A study of three or more arms lists every pair, as for netmeta.
        estimate, se : str or array_like
            The first treatment less the second, and the standard error of that.
        treatments : pair of str
            The columns that name the first treatment and the second.
        study : str, list of str or array_like
            What marks a study's rows.

        Examples
        --------
        >>> import ebglm
        >>> trials = {"trial": [1, 2, 3], "a": list("BCC"), "b": list("AAB"), "y": [1, 3, 2]}
        >>> network = ebglm.EBNetwork.from_contrasts(
        ...     trials, estimate="y", se=0.3, treatments=("a", "b"), study="trial"
        ... )
        >>> network.fit().pairwise(reference="A")["estimate"].round(2).tolist()
        [1.0, 3.0]
        """
        if not isinstance(treatments, list | tuple) or len(treatments) != 2:
            raise ValueError("treatments must be two columns: the first treatment and the second.")
        return cls(*read_contrasts(data, study, treatments, estimate, se), "difference")

    @classmethod
    def from_arms(
        cls,
        data: Frame,
        *,
        study: Column,
        treatment: Column,
        events: Column | None = None,
        total: Column | None = None,
        mean: Column | None = None,
        sd: Column | None = None,
        size: Column | None = None,
        measure: str | None = None,
    ) -> Self:
        """From a row for each arm. Rows with gaps, and studies left with one arm, are left out.

        Parameters
        ----------
        data : DataFrame
            No study may have a treatment twice.
        study, treatment : str, list of str or array_like
            The arm's study and treatment.
        events, total : str or array_like, optional
            The numbers of events and of subjects. Where a study has an empty cell, 1/2 is added to
            all of its cells. One with no events has no ratio, and is left out.
        mean, sd, size : str or array_like, optional
            Instead, the outcome's mean and standard deviation, and the number of subjects. For a
            level with its standard error, give those with ``size=1``.
        measure : str, optional
            For events, "odds-ratio" (the default) or "risk-ratio", which are fitted as logs. For
            means, "difference" (the default) or "standardized", which is Cohen's d with the
            standard deviation pooled over all of a study's arms.
        """
        given = {"events": events, "total": total, "mean": mean, "sd": sd, "size": size}
        numbers = {keyword: spec for keyword, spec in given.items() if spec is not None}
        if list(numbers) not in (["events", "total"], ["mean", "sd", "size"]):
            raise ValueError("Give either events= and total=, or mean=, sd= and size=.")
        measures = EVENTS if "events" in numbers else MEANS
        measure = read_choice("measure", measure or next(iter(measures)), measures)
        return cls(*read_arms(data, study, treatment, numbers, measure), measures[measure])

    @property
    def treatments(self) -> pd.Index:
        """Their names, sorted or in a categorical's order."""
        return self.comparisons.treatments.copy()

    def study_counts(self) -> pd.DataFrame:
        """How many studies compare each pair of treatments, and on the diagonal try each one."""
        counts = np.zeros((len(self.treatments),) * 2, dtype=np.intp)
        for studies in self._rotated:
            np.add.at(counts, (studies.arms[:, :, None], studies.arms[:, None]), 1)
        return pd.DataFrame(counts, self.treatments, self.treatments)

    def _refuse_parts(self) -> None:
        counts, names = self.study_counts().to_numpy(), self.treatments
        count, part = csgraph.connected_components(counts, directed=False)
        if count > 1:
            parts = "; ".join(str(names[part == each].tolist()) for each in range(count))
            raise ValueError(
                f"The network is disconnected, so no study links these {count} parts: {parts}. Fit "
                "each part by itself."
            )

    @cached_property
    def design(self) -> Design:
        """Independent contrasts within studies. A coefficient is a treatment less the first."""
        baseline, *others = self.treatments
        names, blocks = [f"{other} - {baseline}" for other in others], self._rotated
        endog, variance = np.hstack([[b.estimate.ravel(), b.variance.ravel()] for b in blocks])
        exog = np.vstack([block.exog(len(names) + 1)[:, 1:] for block in blocks])
        # These columns are of our making, so they skip the checks that a user's get.
        design = from_arrays(endog, numbers={"variance": variance}, spare=0)
        design = replace(design, exog=exog, exog_names=names, terms={}, k_constant=0, labelled=True)
        return replace(design, dropped=self.dropped)

    def fit(
        self, method: str = "reml", cov_type: str = "corrected", *, tau2: float | None = None
    ) -> EBNetworkResults:
        """Estimate tau2 and the differences between the treatments.

        Parameters
        ----------
        method : {"reml", "ml", "dl", "pm"}
            The estimator of tau2. netmeta's default is "dl".
        cov_type : {"corrected", "plugin"}
            The default allows for having estimated tau2. "plugin" does not, as in netmeta.
        tau2 : float, optional
            Take it as known. With 0 this is the common-effect model.

        Returns
        -------
        EBNetworkResults
        """
        cov_type = read_choice("cov_type", cov_type, ("corrected", "plugin"))
        model = EBNormalRegression._from_design(self.design)
        return EBNetworkResults(self, model.fit(method, cov_type, prior="normal", tau2=tau2))

    def __repr__(self) -> str:
        studies = len(self.comparisons.study.levels)
        return f"<EBNetwork: {len(self.treatments):,} treatments, {studies:,} studies>"
