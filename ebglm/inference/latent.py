"""The results of a regression with random effects, whichever solver fitted it."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.deletions import WorkingModel
from ebglm.core.moran import moran
from ebglm.core.posterior import LIMITS, UnitPosterior
from ebglm.design import Array, Column, Design, Frame, Labels, RandomTerm, Seed
from ebglm.design.known import SamplingCovariance
from ebglm.design.later import unit_column
from ebglm.design.structures import Neighbours
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import nested
from ebglm.inference.contrasts import lr_pvalue
from ebglm.inference.influence import Influence
from ebglm.inference.league import league_ranks
from ebglm.inference.methods import ESTIMATORS, on_coefficients, on_structure, with_references
from ebglm.inference.posterior import Posterior
from ebglm.inference.refusals import refuse_method
from ebglm.inference.results import EBResults
from ebglm.inference.shrinkage import ShrinkageResults
from ebglm.inference.summary import Summary
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform, require_meaning_for_differences
from ebglm.inference.wrapper import EBResultsWrapper

ROWS = "tau2"  # the name of the rows' own level


def read_tau2(tau2: object, most: float = 1e300) -> float | None:
    """The keyword that fixes the prior variance."""
    if tau2 is None:
        return None
    if not (isinstance(tau2, int | float | np.number) and 0 <= tau2 <= most):
        raise ValueError(f"tau2 must lie between 0 and {most:g}; got {tau2!r}.")
    return float(tau2)


class LatentResults(ShrinkageResults, EBResults):
    """What every regression offers on its random effects and their variances.

    Attributes
    ----------
    predicts : str
        What the ``obs`` limits of a prediction are for: a new "true effect", or a new "row".
    max_tau2 : float
        The largest tau2 that the model can be given.
    rate_range : tuple or None
        The range of the units' true values, if they are rates and not on the coefficients' scale.
    """

    predicts: ClassVar[str] = "true effect"
    max_tau2: ClassVar[float] = 1e300
    rate_range: tuple[float, float] | None = None
    between = True  # whether the units have random levels

    if not TYPE_CHECKING:  # which would then accept any name
        __getattr__ = refuse_method

    # What a solver supplies. ``new`` is None for the fitted rows.

    @property
    def _effect_names(self) -> dict[str, list[str]]:
        """By grouping, the names of its random effects."""
        return {ROWS: ["Intercept"]}

    @property
    def _terms(self) -> tuple[RandomTerm, ...]:
        return self.model.design.random

    @property
    def _theta_sizes(self) -> list[int]:
        """The size of each covariance matrix that was estimated."""
        raise NotImplementedError

    @property
    def _known_tau2(self) -> float | None:
        """tau2, if it was given."""
        raise NotImplementedError

    @cached_property
    def _over_map(self) -> dict[str, float]:
        """For each field on a map, the spread of its effects over the term's own variance."""
        return {}

    def _group_labels(self, group: str, design: Design) -> pd.Index:
        return self._unit_index(design)

    def _deviations(self, group: str, term: str, new: Design | None) -> UnitPosterior:
        raise NotImplementedError

    def _own_coefficients(self, group: str, new: Design | None) -> Mapping[str, UnitPosterior]:
        """By name, the coefficients that differ between a grouping's groups."""
        raise NotImplementedError

    def _random_covariance(self, group: str) -> Floats:
        return np.full((1, 1), self._fit.tau2 or 0.0)

    def _variance_limits(self, group: str, term: str, alpha: float, method: str | None) -> Floats:
        """``method`` is "q-profile" or "profile", or None for the one that the fit calls for."""
        raise NotImplementedError

    def _profile_loglike(self, tau2: Floats) -> Floats:
        """Up to a constant."""
        raise NotImplementedError

    def _restricted_llf(self, restricted: EBResultsWrapper) -> float:
        """A smaller model's log-likelihood under this fit's choices."""
        raise NotImplementedError

    @cached_property
    def _working(self) -> WorkingModel:
        raise NotImplementedError

    @property
    def _plugin_root(self) -> Floats:
        """That of the coefficients' covariance, were the variances known."""
        return self._working.root

    def _unit_weights(self) -> Floats:
        """Each unit's weight in the regression."""
        return 1 / self._working.total

    @property
    def _unit_sizes(self) -> Floats | None:
        """Each unit's trials, exposure or rows; None if the units are given as estimates."""
        return None

    def _method_sentences(self) -> Iterator[str]:
        """What `methods` says of the model's errors and of how its variances were estimated."""
        raise NotImplementedError

    def get_influence(self) -> Influence:
        """Refit without each unit in turn, or each group of the first random term.

        A group's residual and leverage are those of its rows' weighted mean, and its ``tau2`` is
        the variance of the first effect. Outside the normal model with one level, time grows with
        the square of their number.

        Returns
        -------
        Influence
            With ``summary_frame()``. ``plots.influence`` draws it.
        """
        raise NotImplementedError

    # What is written on that.

    @property
    def _unit_of_rows(self) -> Labels:
        design = self._design
        if self._unit_index(design) is design.index:
            return Labels(np.arange(len(design.index)), design.index)
        return design.random[0].groups if design.random else design.labels["groups"]

    def _effect(self, group: str | None, term: str | None = None) -> tuple[str, str]:
        """A random effect by its names, or the first."""
        names = self._effect_names
        check_choice("group", group, (None, *names))
        group = group or next(iter(names))
        check_choice("term", term, (None, *names[group]))
        return group, term or names[group][0]

    @property
    def _tau2_effect(self) -> tuple[str, str]:
        return self._effect(ROWS if ROWS in self._effect_names else None)

    @property
    def tau2(self) -> float:
        """The variance of the units' true effects about their regression.

        With random terms it is the rows' own in `EBNormalRegression`, and otherwise the first
        effect's. `variance_components` has them all.
        """
        known = self._known_tau2
        return (
            float(self._random_covariance(self._tau2_effect[0])[0, 0]) if known is None else known
        )

    def shares(self) -> pd.Series:
        """Each unit's percentage of the total weight: without moderators, of the pooled estimate.

        With random terms these are metafor's "rowsum" weights, and among correlated rows one may be
        negative. The ``weight`` of `shrunken` is another thing: a unit's share in its own estimate.
        """
        weights, units = self._unit_weights(), self._unit_index(self._design)
        return pd.Series(100 * weights / weights.sum(), units.copy(), name="share")

    def _scored_deviations(self, group: str, term: str, new: Design | None) -> UnitPosterior:
        count = len(self._group_labels(group, new or self._design))
        return self._scored(partial(self._deviations, group, term), new, count)

    def deviations(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        data: Frame | None = None,
        covariance: SamplingCovariance | Array | None = None,
    ) -> pd.DataFrame:
        """Each group's shrunken departure from the level above it: lme4's ``ranef``, with limits.

        This is what a league table should rank. With random terms they rest on the normal prior,
        whatever the prior of `shrunken`.

        Parameters
        ----------
        $effect $alpha $effect_interval $ratios $scored $scored_covariance

        Returns
        -------
        DataFrame
            By group: ``estimate``, ``std_err``, ``lower`` and ``upper``.
        """
        require_meaning_for_differences(transform)
        (group, term), new = self._effect(group, term), self._read(data, covariance)
        values = _limits(self._scored_deviations(group, term, new), alpha, interval)
        labels = self._group_labels(group, new or self._design)
        return self._unit_table(LIMITS, values, new, transform, labels)

    def methods(self) -> str:
        """A paragraph for a paper that says what this fit did, and then its references."""
        from ebglm import __version__

        model = self.model.formula or f"{len(self.params)} coefficients"
        opening = (
            f"We fitted an empirical Bayes regression ({model}) to {self.nobs:,} observations, "
            f"with the Python package ebglm {__version__}."
        )
        closing = (
            "Each unit's estimate was shrunk toward the regression, and its default interval "
            "integrates over the coefficients and any estimated variance of the effects."
        )
        limits = on_coefficients(self.cov_type, self._fit.covariance)
        sentences = [opening, *on_structure(self.model.design), *self._method_sentences(), limits]
        return with_references(sentences + [closing] * self.between)

    def _on_effects(self) -> str:
        """The sentence on the random effects' law and its estimator."""
        text = "The random effects were taken as normal"
        estimator = ESTIMATORS.get(self.method, ESTIMATORS["reml"])
        if self._known_tau2 is None:
            return f"{text}, and their variances estimated by {estimator}."
        others = f" Other variances were estimated by {estimator}." * bool(self._theta_sizes)
        return f"{text}, with tau2 fixed at {self._known_tau2:g}.{others}"

    def league_table(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        alpha: float = 0.05,
        transform: Transform = None,
        ascending: bool = False,
        seed: Seed = 0,
    ) -> pd.DataFrame:
        """The groups in order of their `deviations`, with limits for their true ranks.

        Parameters
        ----------
        $effect $alpha $ratios
        ascending : bool
            Whether rank 1 is the lowest deviation, and not the highest.
        $seed

        Returns
        -------
        DataFrame
            The columns of `deviations`, then ``rank``, ``rank_lower`` and ``rank_upper``.

        References
        ----------
        Goldstein and Spiegelhalter (1996), Journal of the Royal Statistical Society A 159, 385-409.
        """
        require_meaning_for_differences(transform)
        group, term = self._effect(group, term)
        units, labels = self._deviations(group, term, None), self._group_labels(group, self._design)
        values = _limits(units, alpha, "corrected")
        ranks, order = league_ranks(values, units, alpha, ascending, np.random.default_rng(seed))
        table = self._unit_table(LIMITS, values.copy(), None, transform, labels)
        return pd.concat([table, ranks.set_axis(table.index)], axis=1).iloc[order]

    def shrunken_coefficients(
        self,
        group: str | None = None,
        *,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        data: Frame | None = None,
        covariance: SamplingCovariance | Array | None = None,
    ) -> pd.DataFrame:
        """Each group's own coefficients, indexed by (label, term): lme4's ``coef``, with limits.

        They hold the effects of the group and of every level that it is nested in. A coefficient
        that does not vary is repeated.

        Parameters
        ----------
        $group $alpha $effect_interval $transform $scored $scored_covariance

        Returns
        -------
        DataFrame
            ``estimate``, ``std_err``, ``lower`` and ``upper``.
        """
        group, new = self._effect(group)[0], self._read(data, covariance)
        labels = self._group_labels(group, new or self._design)
        common = np.array([self.params, self.bse, *self.conf_int(alpha).T])
        columns = {name: common[:, j, None] for j, name in enumerate(self.model.exog_names)}
        for name, units in self._own_coefficients(group, self._with_fitted_rows(new)).items():
            columns[name] = _limits(units, alpha, interval)[:, : len(labels)]
        return _coefficient_table(columns, labels, transform)

    def posterior(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        deviations: bool = False,
        data: Frame | None = None,
        covariance: SamplingCovariance | Array | None = None,
    ) -> Posterior:
        """The joint posterior of true values, for probabilities, error rates, draws and ranks.

        Parameters
        ----------
        group, term : str, optional
            By default the values are those of `shrunken`. Given either, they are the groups' own
            coefficients of that term, as in `shrunken_coefficients`.
        deviations : bool
            Whether they are those of `deviations`. ``probability_above(0)`` is then each group's
            chance of being above a typical one.
        $scored $scored_covariance

        Returns
        -------
        Posterior
            It leaves out any row of ``data`` that has a gap.
        """
        new = self._read(data, covariance)
        if group is None and term is None and not deviations:
            return self._posterior(new)
        group, first = self._effect(group, term if deviations else None)
        labels = self._group_labels(group, new or self._design).copy()
        if deviations:
            return Posterior(self._scored_deviations(group, first, new), labels)

        def own(rows: Design | None) -> UnitPosterior:
            found = self._own_coefficients(group, rows)
            check_choice("term", term, (None, *found))
            return found[term or next(iter(found))]

        return Posterior(self._scored(own, new, len(labels)), labels)

    def random_covariance(self, group: str | None = None) -> pd.DataFrame:
        """The estimated covariance matrix of a grouping's effects: lme4's ``VarCorr``.

        Parameters
        ----------
        $group
        """
        group = self._effect(group)[0]
        names = pd.Index(self._effect_names[group], name="term")
        return pd.DataFrame(self._random_covariance(group), names, names.copy())

    def _wants_profile(self, method: str | None) -> bool:
        """With several variances. Without the data there is only their posterior."""
        return method == "profile" or (not method and self.cov_type == "plugin" and self._has_rows)

    def _variances(self) -> pd.DataFrame:
        rows = [
            (group, term, variance)
            for group, terms in self._effect_names.items()
            for term, variance in zip(terms, self._random_covariance(group).diagonal(), strict=True)
        ]
        return pd.DataFrame(rows, columns=["group", "term", "variance"])

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each random variance, with its ``group``, ``term`` and limits.

        The limits are those that `tau2_conf_int` describes. `random_covariance` has the
        covariances.

        Parameters
        ----------
        $alpha
        """
        check_alpha(alpha)
        table = self._variances()
        effects = zip(table["group"], table["term"], strict=True)
        lower, upper = np.transpose([self._variance_limits(*each, alpha, None) for each in effects])
        return table.assign(lower=lower, upper=upper)

    def tau2_conf_int(self, alpha: float = 0.05, method: str | None = None) -> tuple[float, float]:
        """An interval for tau2.

        Parameters
        ----------
        $alpha
        method : {"q-profile", "profile"}, optional
            The first is exact for normal units with one variance, where it is the default and need
            not contain the estimate. With several variances it is matched to their posterior, and
            is the default unless ``cov_type`` is "plugin". "profile" inverts the likelihood-ratio
            test, as metafor's ``rma.mv`` and lme4 do; it is the one for counts with one variance,
            and with sparse counts may reach infinity.

        References
        ----------
        Viechtbauer (2007), Statistics in Medicine 26, 37-52.
        """
        check_alpha(alpha)
        check_choice("method", method, (None, "q-profile", "profile"))
        lower, upper = self._variance_limits(*self._tau2_effect, alpha, method)
        return float(lower), float(upper)

    def profile_loglike(self, tau2: Array) -> Floats:
        """The highest log-likelihood at given values of tau2; the restricted one for a REML fit.

        Parameters
        ----------
        tau2 : float or array_like
            The values, each 0 or more.
        """
        values, most = np.asarray(tau2, dtype=float), self.max_tau2
        if not np.all((values >= 0) & (values <= most)):
            raise ValueError(f"tau2 must be finite and not negative: between 0 and {most:g}.")
        curve = self._profile_loglike(np.append(self.tau2, values))
        return (curve[1:] - curve[0] + self.llf).reshape(values.shape)

    def compare_lr_test(self, restricted: EBResultsWrapper) -> tuple[float, float, int]:
        """The likelihood-ratio test of a nested fit: the statistic, its p-value and its df.

        Under ``cov_type="plugin"`` the p-value is the chi-square's. Otherwise it allows for a
        variance of 0 being a boundary or, if only coefficients are tested, for all that their
        standard errors do. In a balanced linear model with one variance it is then the F test's.

        Parameters
        ----------
        restricted : results
            A fit of the same rows that lacks fixed terms, random ones or both, or that fixes tau2.
            REML fits must have the same fixed terms.
        """
        constraints = nested.nested_constraints(self, restricted)
        nested.check_random_nested(self._terms, restricted.model.design.random)
        if self._known_tau2 not in (None, restricted._known_tau2):
            raise ValueError("This fit fixes tau2, so the restricted one must fix it there too.")
        llf, sizes = self._restricted_llf(restricted), restricted._theta_sizes
        if self.predicts == "row" and not self._terms:  # its refit has no levels, as this has none
            sizes = sizes[: len(self._theta_sizes)]
        on_boundary = sum(sizes) < sum(self._theta_sizes) and not restricted._known_tau2
        dropped = nested.count_parameters(self._theta_sizes) - nested.count_parameters(sizes)
        dropped += nested.count_shapes(self._terms) - nested.count_shapes(
            restricted.model.design.random
        )
        dropped += nested.dropped_spread(self._design, restricted._design)
        if dropped < 0 or (df := len(constraints) + dropped) < 1:
            raise ValueError(nested.NOT_NESTED)
        statistic = max(2 * (self.llf - llf), 0.0)
        if dropped or self.cov_type == "plugin":
            halves = on_boundary and self.cov_type != "plugin"
            return statistic, nested.chi_square_tail(statistic, df, halves), df
        covariance, plugin = self._fit.covariance, self._plugin_root
        is_robust = self.cov_type == "cluster"  # whose df say nothing of the likelihood
        units = np.inf if is_robust else covariance.units_behind(constraints, plugin)
        return statistic, lr_pvalue(statistic, covariance, plugin, constraints, units), df

    def moran_test(self, neighbours: Frame, area: Column | None = None) -> pd.Series:
        """Test whether neighbouring units have like residuals, as a term ``car(area)`` would allow.

        The residuals are standardised, and are about the regression alone. With random terms the
        units are the first one's groups. So likeness that another term or ``covariance=`` already
        explains counts too.

        Parameters
        ----------
        $neighbours
        area : str, array_like or Series, optional
            Each unit's area, if that is not its label.

        Returns
        -------
        Series
            Moran's ``i`` with equal weights for all pairs, what is ``expected`` of it without
            correlation, its score ``z``, and the one-sided ``pvalue``.

        References
        ----------
        Cliff and Ord (1981), Spatial Processes; as in spdep's ``lm.morantest``.

        Examples
        --------
        >>> import ebglm
        >>> sids, pairs = ebglm.datasets.load("sids"), ebglm.datasets.load("sids_neighbours")
        >>> model = ebglm.EBGLM.from_formula(
        ...     "deaths ~ 1", sids, family="poisson", exposure="births"
        ... )
        >>> bool(model.fit().moran_test(pairs)["pvalue"] < 0.05)
        True
        """
        units = self._terms[0].subjects.levels if self._terms else self._unit_index(self._design)
        if area is not None:
            units = pd.Index(unit_column(self._design, units, area, "area"))
        adjacent = Neighbours.read(neighbours, str(units.name or "area")).touching(units)
        statistic, mean, variance = moran(self._working, adjacent)
        z = (statistic - mean) / np.sqrt(variance)
        return pd.Series({"i": statistic, "expected": mean, "z": z, "pvalue": special.ndtr(-z)})

    def _add_variance_tables(self, summary: Summary, alpha: float) -> None:
        """For several variances. Profile limits take many fits, so are left to be asked for."""
        table = self._variances() if self.cov_type == "plugin" else self.variance_components(alpha)
        table = table.set_index(["group", "term"])
        summary.add_frame("Variance components", table.assign(sd=np.sqrt(table["variance"])))
        for group, terms in self._effect_names.items():
            if len(terms) > 1:
                matrix = self.random_covariance(group).rename_axis(index=None, columns=None)
                sd = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), np.nan))
                summary.add_frame(f"Correlations: {group}", matrix / np.outer(sd, sd))


def _limits(units: UnitPosterior, alpha: float, interval: str) -> Floats:
    check_alpha(alpha)
    check_choice("interval", interval, units.intervals)
    return units.limits(alpha, interval)


def _coefficient_table(
    columns: Mapping[str, Floats], groups: pd.Index, transform: Transform
) -> pd.DataFrame:
    """The `LIMITS` of each term (4 x k, or 4 x 1 if all groups share them), by group and term."""
    if len(columns) > 1:
        require_meaning_for_differences(transform)
    values = np.stack([np.broadcast_to(own, (4, len(groups))) for own in columns.values()], axis=2)
    labels = groups if isinstance(groups, pd.MultiIndex) else pd.MultiIndex.from_arrays([groups])
    index = pd.MultiIndex(
        [*labels.levels, list(columns)],
        [
            *(np.repeat(codes, len(columns)) for codes in labels.codes),
            np.tile(np.arange(len(columns)), len(groups)),
        ],
        names=[*labels.names, "term"],
        verify_integrity=False,
    )
    return make_table((LIMITS, values.reshape(4, -1)), index, transform, ["std_err"])
