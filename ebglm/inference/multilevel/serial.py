"""The results' allowance for errors that are correlated along a random slope's covariate."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.units import MixedUnits
from ebglm.core.serial import Autoregressive, Process, Runs, pieces, shrunken_ratios
from ebglm.design import Array, Design, Frame, Labels
from ebglm.design.structures import Autoregression, series_of, times_of
from ebglm.inference import Prediction, Summary, Transform
from ebglm.inference.multilevel.results import EBMultilevelResults

NOTED_RATIO = 2.0  # of a typical own slope's variance


class Series(NamedTuple):
    """An ``ar1`` term's series, with their effects left in, cut into short `pieces`."""

    cells: pd.Index
    pieces: Ints
    runs: Runs
    process: Process
    model: Autoregressive
    step: float

    def ratios(self, new: Labels) -> Floats:
        """For rows in some cells, the factor on a forecast's variance; 1 at fitted times."""
        logs, fitted = np.zeros(len(new.levels) + 1), series_of(self.cells)
        if not len(new.levels):
            return np.ones(len(new.codes))
        series, times, known = (
            series_of(new.levels).among(fitted.levels),
            times_of(new.levels),
            times_of(self.cells),
        )
        by_series = pd.Series(known).groupby(fitted.codes)
        for way, ends in (1, by_series.idxmax()), (-1, by_series.idxmin()):
            ends = ends.to_numpy()[series]
            steps = way * (times - known[ends]) / self.step
            if (beyond := np.flatnonzero((steps > 0) & (series >= 0))).size:
                # Within the first step the factor is that of a whole one, taken by degrees.
                pieces, steps = self.pieces[ends[beyond]], steps[beyond]
                ahead = known[ends[beyond]] + way * self.step * np.maximum(steps, 1)
                found = self.process.autoregressive_ratios(self.runs, pieces, ahead, self.model)
                logs[beyond] = np.log(found) * np.minimum(steps, 1)
        return np.exp(logs)[new.codes]


class SerialResults(EBMultilevelResults):
    """A part of the normal models' results: longer limits for own slopes and for predictions."""

    _trusts_model: bool
    _kept_processes: list[Process | None] | None  # once the rows have gone
    _borrowed_df = np.inf  # those of the prior on a group's variance

    def _about_groups(self, design: Design | None = None) -> Any:
        """Rows' variances about their groups' effects; a design's may lack a group's factor."""
        raise NotImplementedError

    @cached_property
    def _series(self) -> dict[int, "Series"]:
        """By place, each ``ar1`` term that has enough times to be checked against a process."""
        found, shapes = {}, self._likelihood.system.by_term(self._fit.top.shapes[0])
        for i, term in enumerate(() if self._trusts_model else self._terms):
            if not isinstance(structure := term.correlation, Autoregression):
                continue
            cells, codes = term.groups.levels, term.groups.codes
            times = times_of(cells)
            short = pieces(series_of(cells).codes, times)
            resid = self.resid + self._deviations(term.name, "Intercept", None).estimate[codes]
            runs = Runs.of(short[codes], short.max() + 1, times[codes], resid)
            reach = -structure.step / np.log(max(structure.across_step(shapes[i])[0], 1e-300))
            variances = self._random_covariance(term.name)[0, 0], np.mean(self._about_groups())
            if process := Process.fit(runs):
                model = Autoregressive(np.array([reach, 0]), *variances)
                found[i] = Series(cells, short, runs, process, model, structure.step)
        return found

    @cached_property
    def _slopes(self) -> list[tuple[int, int]]:
        """The term and the column of each random slope, unless the model is taken as it is."""
        if self._trusts_model or any(
            isinstance(t.correlation, Autoregression) for t in self._terms
        ):
            return []
        columns = ((i, j) for i, term in enumerate(self._terms) for j in range(term.exog.shape[1]))
        return [(i, j) for i, j in columns if self._terms[i].exog_names[j] != "Intercept"]

    def _runs_of(self, design: Design, resid: Floats) -> list[Runs]:
        slopes = ((design.random[i].groups, design.random[i].exog[:, j]) for i, j in self._slopes)
        resid = resid / np.sqrt(self._about_groups(design))
        return [Runs.of(g.codes, len(g.levels), times, resid) for g, times in slopes]

    @cached_property
    def _runs(self) -> list[Runs]:
        return self._runs_of(self._design, self.resid) if self._slopes else []

    @cached_property
    def _processes(self) -> list[Process | None]:
        if self._kept_processes is not None:
            return self._kept_processes
        return [Process.fit(runs, self._borrowed_df) for runs in self._runs]

    def _along(self, new: Design | None = None) -> Iterator[tuple[int, int, Process, Runs]]:
        """Each slope that has a process, with the runs of the fitted rows or of new ones."""
        if not any(self._processes):
            return
        if new is None:
            runs = self._runs
        else:
            fitted = self._solved(new).at_rows(new.exog, new.random).estimate
            runs = self._runs_of(new, new.endog - fitted)
        for slope, process, own in zip(self._slopes, self._processes, runs, strict=True):
            if process:
                yield *slope, process, own

    def _lengthened(
        self, group: str, units: Mapping[str, MixedUnits], new: Design | None
    ) -> dict[str, MixedUnits]:
        found = dict(units)
        for i, j, process, runs in self._along(new):
            name = self._terms[i].exog_names[j]
            if self._terms[i].name == group and name in found:
                ratios = shrunken_ratios(process.slope_ratios(runs), found[name].own_share)
                found[name] = found[name].lengthened(np.sqrt(ratios))
        return found

    def _own_coefficients(self, group: str, new: Design | None) -> Mapping[str, MixedUnits]:
        return self._lengthened(group, super()._own_coefficients(group, new), new)

    def _deviations(self, group: str, term: str, new: Design | None) -> MixedUnits:
        return self._lengthened(group, {term: super()._deviations(group, term, new)}, new)[term]

    def get_prediction(
        self, exog: Frame | Array | None = None, transform: bool = True
    ) -> Prediction:
        """As `predict`, with intervals for the mean and for a new value.

        A new value has fresh effects of every group that the fit does not know, and of its own. In
        a known group the limits allow for errors that are correlated along a random slope, and
        for series that are smoother than an ``ar1`` term can be.

        Parameters
        ----------
        $new_rows

        Returns
        -------
        Prediction
        """
        found = super().get_prediction(exog, transform)
        if not (self._has_rows and (any(self._processes) or self._series)):
            return found
        random, mean = self._rows_of(exog, transform)[2], found.predicted_mean
        ratios = np.ones(len(mean))
        for i, j, process, runs in self._along():
            groups = random[i].groups.among(self._terms[i].groups.levels)
            rows = np.flatnonzero((groups >= 0) & ~np.isnan(mean))
            own = process.forecast_ratios(runs, groups[rows], random[i].exog[rows, j])
            ratios[rows] = np.maximum(ratios[rows], own)
        for i, series in self._series.items():
            ratios = np.maximum(ratios, series.ratios(random[i].groups))

        def limits(obs: bool, alpha: float) -> tuple[Floats, Floats]:
            lower, upper = mean + np.sqrt(ratios) * (found.conf_int(obs, alpha).T - mean)
            return lower, upper

        return replace(
            found,
            se_mean=found.se_mean * np.sqrt(ratios),
            _new_limits=lambda alpha: limits(True, alpha),
            _mean_limits=lambda alpha: limits(False, alpha),
        )

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        for i, j, process, runs in self._along() if self._has_rows else ():
            if np.median(process.slope_ratios(runs)) > NOTED_RATIO:
                group, name = self._terms[i].name, self._terms[i].exog_names[j]
                summary.add_note(
                    f"Within each {group}, rows that are near in {name} have like errors, so the "
                    "limits of own slopes and predictions are longer. The term "
                    f"ar1({name} | {group}) would carry the errors forward in forecasts."
                )
        super()._add_details(summary, alpha, transform)
