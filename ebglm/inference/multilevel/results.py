"""The results of a regression with random terms or correlated errors, for either model."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.deletions import WorkingModel
from ebglm.core.multilevel.units import Fresh, MixedUnits, fresh_limits
from ebglm.design import Array, Design, Frame, RandomTerm
from ebglm.exceptions import ConvergenceWarning, warn
from ebglm.inference.base import NOT_CONVERGED
from ebglm.inference.influence import Influence
from ebglm.inference.latent import ROWS
from ebglm.inference.model import EBModel
from ebglm.inference.multilevel.fitting import Fitting, MixedFit
from ebglm.inference.multilevel.groups import GroupResults
from ebglm.inference.multilevel.influence import as_units, group_influence
from ebglm.inference.multilevel.targets import is_informed
from ebglm.inference.nested import count_parameters
from ebglm.inference.prediction import Prediction
from ebglm.inference.summary import Summary
from ebglm.inference.transforms import Transform


class EBMultilevelResults(GroupResults):
    """What both normal models return for a formula with random terms.

    ``fittedvalues``, ``resid`` and predictions hold the effects of every group that the fit knows.
    The coefficients and their tests are those of the regression.
    """

    _tau2_has_spread = True  # or else weights= and spread= are part of the errors' variances

    def __init__(self, model: EBModel, fit: MixedFit) -> None:
        super().__init__(model, fit)
        self._prior_parameters = count_parameters(self._theta_sizes) + fit.top.shapes.shape[1]

    @classmethod
    def _of(cls, model: EBModel, fitting: Fitting, fit: MixedFit) -> Any:
        """The results as ``fit`` returns them, which keep the sums that it made."""
        results = cls(model, fit)
        results._problem, results._likelihood = fitting.problem, fitting.likelihood
        if not fit.converged:
            warn(NOT_CONVERGED, ConvergenceWarning)
        return results._wrapped()

    @property
    def _error_variance(self) -> Floats:
        """That of each fitted row's error."""
        raise NotImplementedError

    @cached_property
    def row_weights(self) -> Floats:
        """One over each row's variance about the regression."""
        top = self._fit.top
        between = self._fresh(self._terms, None, self._design.spread_logs).at(top)
        return 1 / (self._error_variance + self._fit.coordinates.unit**2 * top.scale * between)

    def _fresh(
        self, random: tuple[RandomTerm, ...], error: Floats | None, logs: Floats | None
    ) -> Fresh:
        """Rows' effects, were all their groups new."""
        bases = zip(random, self._fit.coordinates.bases, strict=True)
        terms = {i: term.exog @ basis for i, (term, basis) in enumerate(bases)}
        return Fresh(terms, error, True, logs if self._tau2_has_spread else None, self._map_factor)

    def _new_logs(self, data: Frame | Array | None) -> Floats | None:
        """The `RowSpread.logs` of rows to be predicted. A bare design's rows are typical ones."""
        if data is None:
            return self._design.spread_logs
        design = self.model.design
        return design.new_spread_logs(data) if design.coding and data is not False else None

    def _linearised(self, exog: Floats) -> tuple[Floats, Floats | float]:
        """Rows of the design as the linear model has them, and what its mean then lacks."""
        return exog, 0.0

    def _fitting_of(self, design: Design) -> Fitting:
        """A fit to some of the rows, under the choices that this one made."""
        raise NotImplementedError

    def _new_errors(self, exog: Floats, data: Any) -> tuple[Floats | None, Floats | None]:
        """For rows to be predicted, their errors' working variances, and their ratios (`Solved`).

        ``data`` is the caller's; None for the fitted rows, and False for a bare design.
        """
        return None, None

    @cached_property
    def fittedvalues(self) -> Floats:
        """The regression at each row, plus the shrunken effects of its groups."""
        return np.asarray(self.predict())

    def _rows_of(self, data: Any, transform: bool) -> tuple[Floats, Any, tuple[RandomTerm, ...]]:
        """The design, the labels and the random terms of rows to be predicted."""
        exog, index = self._new_rows(data, transform)
        if data is None:
            return exog, index, self._terms
        if transform:
            return exog, index, self.model.design.new_random(data) if self._terms else ()
        pairs = zip(self._terms, self._in_regression, strict=True)
        return exog, index, tuple(term.ungrouped(exog @ mixed) for term, mixed in pairs)

    def _informed(self, exog: Floats, random: tuple[RandomTerm, ...]) -> Ints:
        """The positions of the complete rows that the fit's groups say something about."""
        known, complete = np.zeros(len(exog), dtype=bool), ~np.isnan(exog).any(axis=1)
        for new, old in zip(random, self._terms, strict=True):
            if not self._has_rows and (new.groups.codes >= 0).any():
                raise ValueError(
                    f"The groups' effects went with remove_data(). Drop {new.name!r} from the rows "
                    "to predict for new groups, or keep the data."
                )
            known |= is_informed(new, old)
        return np.flatnonzero(known & complete)

    def _known_means(
        self, exog: Floats, random: tuple[RandomTerm, ...], rows: Ints, ratio: Floats | None = None
    ) -> MixedUnits:
        some, (linear, shift) = tuple(t.take(rows) for t in random), self._linearised(exog[rows])
        units = self._whole.at_rows(linear, some, ratio=None if ratio is None else ratio[rows])
        return replace(units, offset=units.offset + shift)

    def predict(
        self, exog: Frame | Array | None = None, transform: bool = True
    ) -> Floats | pd.Series:
        """The mean at new rows, on their labels.

        A row that names a group of the fit gets that group's effects. Any other is a new group's.

        Parameters
        ----------
        $new_rows
        """
        matrix, index, random = self._rows_of(exog, transform)
        mean = self._mean(matrix)
        if (rows := self._informed(matrix, random)).size:
            mean[rows] = self._known_means(matrix, random, rows).estimate
        return mean if index is None else pd.Series(mean, index=index)

    def get_prediction(
        self, exog: Frame | Array | None = None, transform: bool = True
    ) -> Prediction:
        """As `predict`, with intervals for the mean and for a new value.

        A new value has fresh effects of every group that the fit does not know, and of its own.

        Parameters
        ----------
        $new_rows

        Returns
        -------
        Prediction
        """
        if callable(transform):
            raise ValueError("Pass a function to summary_frame(transform=...), not here.")
        matrix, index, random = self._rows_of(exog, transform)
        data = exog if transform or exog is None else False
        (error, ratio), logs = self._new_errors(matrix, data), self._new_logs(data)
        plain, fresh = self._prediction(matrix, index), self._fresh(random, error, logs)
        plain = replace(
            plain, _new_limits=lambda alpha: self._fresh_limits(matrix, fresh, plain, alpha)
        )
        if not (rows := self._informed(matrix, random)).size:
            return plain

        interval = "corrected" if self.cov_type == "corrected" else "blup"
        values = self._known_means(matrix, random, rows, ratio)
        means = replace(values, fresh=Fresh())
        own, logs = (None if each is None else each[rows] for each in (error, fresh.logs))
        values = replace(values, fresh=replace(values.fresh, error=own, row=True, logs=logs))

        def merged(everywhere: Floats | float, known: Floats | float) -> Floats:
            found = np.array(everywhere, dtype=float)
            found[..., rows] = known
            return found

        def limits(obs: bool, alpha: float) -> Any:
            known = (values if obs else means).table(alpha, interval)[-2:]
            if len(rows) == len(matrix):
                return tuple(known)
            return tuple(merged(plain.conf_int(obs, alpha).T, known))

        return Prediction(
            merged(plain.predicted_mean, means.estimate),
            merged(plain.se_mean, means.std_err(interval)),
            merged(plain.df, np.inf),
            index,
            partial(limits, True),
            partial(limits, False),
        )

    def _fresh_limits(self, exog: Floats, fresh: Fresh, plain: Prediction, alpha: float) -> Any:
        """The limits for a new value, all of whose groups are new."""
        fit, coordinates = self._fit, self._fit.coordinates
        if self.cov_type != "corrected":
            return plain.limits_with(fresh.at(fit.top) * fit.top.scale * coordinates.unit**2, alpha)
        linear, shift = self._linearised(exog)
        working = fresh_limits(self._nodes, linear @ coordinates.basis, fresh, alpha)
        return tuple(shift + linear @ coordinates.origin + coordinates.unit * working)

    @cached_property
    def _working(self) -> WorkingModel:
        own = self._whole.problem.design.random
        return as_units(self._whole, own[0].subjects if own else self._grouping(ROWS, self._design))

    def get_influence(self) -> Influence:
        groups = self._terms[0].subjects if self._terms else self._grouping(ROWS, self._design)
        return group_influence(self._working, self._design, groups, self._fitting_of)

    def _variance_facts(self) -> dict[str, object]:
        facts = {}
        for group, name, variance in self._variances().to_numpy():
            label = group if name == "Intercept" else f"{group}, {name}"
            facts[ROWS if group == ROWS else f"Var({label})"] = variance
        counts = zip(self._terms, self._fit.counts, strict=True)
        return facts | {f"No. {term.name}": count for term, count in counts}

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        self._add_variance_tables(summary, alpha)
        if len(table := self.structure_parameters(alpha)):
            summary.add_frame("Structure", table.set_index(["group", "term"]))
        if names := self._on_boundary():
            summary.add_note(
                f"A variance is 0, or a correlation is perfect, for {', '.join(names)}. That is a "
                "valid estimate, and the default intervals allow for other values."
            )
        for term in self.model.design.random if self._has_rows else ():
            for name in term.exog_names:
                table = self.deviations(term.name, name, alpha=alpha)
                summary.add_frame(f"Deviations: {term.name}, {name}", table)

    def _on_boundary(self) -> list[str]:
        """The groupings whose estimated covariance is singular."""
        top = self._fit.top
        terms = zip(self._terms, top.roots, strict=True)
        names = [t.name for t, (root,) in terms if np.linalg.matrix_rank(root) < len(root)]
        names += [ROWS] * int(self._has_row_level and top.tau2[0] == 0)
        given = None if self._known_tau2 is None else self._tau2_effect[0]
        return [name for name in dict.fromkeys(names) if name != given]

    def _fit_without_rows(self) -> MixedFit:
        return self._with_all_kept(super()._fit_without_rows())
