"""A table's overall risk, as a random baseline that may go with its odds ratio.

Given its margins a table says as much as it has events. If those are rare and rise with the odds
ratio, the tables that count most are not typical, and they pull the mean their way. So each table's
overall logit gets a normal prior of its own, and its posterior mean becomes one more covariate,
made orthogonal to the others. The formula's coefficients then describe all the tables alike.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats, square_root
from ebglm.core.exact.family import CountUnits
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.exact.newton import Basis
from ebglm.core.exact.profile import FAIR, ExactFit, ExactProfile
from ebglm.core.exact.quadrature import NO_SPREAD, marginal
from ebglm.core.exact.separation import runaway_direction
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.mixture import Beliefs, Mixture
from ebglm.core.search import accepted_range
from ebglm.glm.conditional import TableProfile
from ebglm.glm.families import BinomialFamily
from ebglm.inference import Covariance
from ebglm.inference.covariance import CorrectedCovariance
from ebglm.storage import stored

WIDENED = " They also allow for odds ratios that may go with the tables' overall risks."
_LEAST_TAU2 = 0.05  # of the baselines; as it falls to 0 their scores tend to the totals' residuals


@stored("baseline-score")
@dataclass(frozen=True)
class BaselineScore:
    """What turns a table's total into its score: the baselines' prior, then a standardisation."""

    params: Floats
    tau2: float
    projection: Floats
    scale: float

    @classmethod
    def learn(cls, cells: Floats, exog: Floats) -> "BaselineScore":
        prior = ExactAnalysis(ExactProfile(_totals(cells), exog)).fit("ml")
        tau2 = max(prior.tau2.item(), _LEAST_TAU2)
        raw = cls(prior.params[0, 0], tau2, np.zeros(exog.shape[1]), 1.0)
        pull, basis = raw.of(cells, exog), Basis.of(exog)
        projection = basis.to_params @ (pull @ basis.columns)
        scale = np.sqrt(np.mean((pull - exog @ projection) ** 2))
        return replace(raw, projection=projection, scale=max(float(scale), 1e-6))

    def of(self, cells: Floats, exog: Floats) -> Floats:
        """Each table's score. On the fitted tables they have mean square 1."""
        pull = marginal(_totals(cells), (exog @ self.params)[:, None], np.array([self.tau2]))[1]
        return (pull[:, 0] - exog @ self.projection) / self.scale


def _totals(cells: Floats) -> CountUnits:
    return CountUnits.of(BinomialFamily("logit"), cells[0] + cells[2], cells.sum(axis=0))


@stored("baseline")
@dataclass(frozen=True)
class Baseline:
    """The log odds ratio rises by ``slope`` with the score, and varies about that by ``tau2``."""

    score: BaselineScore
    slope: float
    tau2: float
    pvalue: float


class BaselineAnalysis(ExactAnalysis):
    """The analysis with the score as the last covariate.

    ``loglike`` and ``interval`` are for the whole variance: the slope's square plus what is left.
    """

    def __init__(self, tables: UnitLikelihood, exog: Floats, scores: Floats) -> None:
        super().__init__(TableProfile(tables, np.column_stack([exog, scores])))

    @property
    def is_estimable(self) -> bool:
        units, exog = self.exact.units, self.exact.exog
        if self.exact.df_resid < 1 or np.mean(exog[:, -1] ** 2) < 0.5:  # or all scores are alike
            return False
        return runaway_direction(exog, units.falls_left, units.falls_right) is None

    def loglike(self, method: str, tau2: Floats) -> Floats:
        tables, exog = self.exact.units, self.exact.exog
        latest: list[Any] = [None]

        def loss(correlation: float, whole: float) -> float:
            rest = TableProfile(tables.less(correlation * whole**0.5 * exog[:, -1]), exog[:, :-1])
            fit = rest.solve(np.array([whole * (1 - correlation**2)]), FAIR, latest[0])
            latest[0] = fit.params[0]
            if method == "ml":
                return -fit.loglike.item()
            best = self.exact.at(fit.tau2)
            return -(fit.loglike + best.restricted - best.loglike).item()

        def highest(whole: float) -> float:
            if whole < NO_SPREAD:
                return -loss(0.0, 0.0)
            found = optimize.minimize_scalar(  # in an angle, a correlation of 1 is a smooth peak
                lambda angle: loss(np.sin(angle), whole),
                bounds=(-1.7, 1.7),
                options={"xatol": 1e-3},
            )
            return -found.fun

        return np.array([highest(whole) for whole in tau2])

    def interval(self, kind: str, method: str, alpha: float) -> Floats:
        top, most = whole_variance(self.fit(method)), self.exact.most_tau2
        grid = np.sqrt(np.minimum([0, 4 * top + 1, most], most))
        peak = self.loglike(method, np.array([top]))

        def height(sd: Floats) -> Floats:
            """Minus the root of the deviance, which is nearly straight on each side."""
            return -np.sqrt(2 * np.maximum(peak - self.loglike(method, sd**2), 0))

        ends = accepted_range(height, grid, top**0.5, -special.ndtri(alpha / 2), rtol=1e-5)
        return np.where(ends < grid[-1], ends**2, np.inf)


def whole_variance(fitted: ExactFit) -> float:
    return fitted.tau2.item() + float(fitted.params[0, 0, -1]) ** 2


def slope_pvalue(fitted: ExactFit, covariance: Covariance) -> float:
    last = np.eye(fitted.params.shape[2])[-1:]
    statistic = np.abs(fitted.params[0, 0, -1]) / covariance.std_err(last)
    return float(2 * special.stdtr(covariance.df(last), -statistic)[0])


def with_possible_bias(
    fields: dict[str, Any], profile: ExactProfile, cells: Floats
) -> dict[str, Any]:
    """The fields of a conditional fit, with the square of its bias added to its covariance.

    The bias is the score's slope, times the lean of the informative tables toward high scores. The
    slope is one Newton step from 0, under a normal prior whose variance is that of a new table,
    and its square is the posterior's mean one.
    """
    exog, covariance, beliefs = profile.exog, fields["covariance"], fields["beliefs"]
    scores, nodes = BaselineScore.learn(cells, exog).of(cells, exog), beliefs.new_units
    mean, tau2 = (exog @ fields["params"])[:, None], np.array([fields["tau2"]])
    pulls, bends = marginal(profile.units, mean, tau2)[1:3, :, 0]
    roots = np.sqrt(np.maximum(-bends, 0))
    lean = np.linalg.lstsq(roots[:, None] * exog, roots * scores, rcond=None)[0]
    rest = scores - exog @ lean
    prior = nodes.weights[0] @ nodes.tau2[0]
    left = prior / (1 + prior * np.sum((roots * rest) ** 2))
    bias = (np.sqrt((left * pulls @ rest) ** 2 + left) * lean)[:, None]
    widened = np.concatenate([nodes.root, np.broadcast_to(bias, (*nodes.params.shape, 1))], -1)
    return fields | {
        "covariance": _with_error(
            replace(covariance, description=covariance.description + WIDENED), bias
        ),
        "beliefs": Beliefs(beliefs.units, replace(nodes, root=square_root(widened))),
    }


def _with_error(covariance: Covariance, root: Floats) -> Covariance:
    """With a further error, of a known covariance, in the leading coefficients."""
    more: dict[str, Any] = {"root": np.column_stack([root, covariance.root[: len(root)]])}
    if isinstance(covariance, CorrectedCovariance):
        more["slope"] = np.pad(covariance.slope, (root.shape[1], 0))
    return replace(covariance, **more)


def _sampling_root(exog: Floats) -> Floats:
    """The root of the error in the scores' own regression, which is taken as 0."""
    return Basis.of(exog).to_params


def formula_root(fitted: ExactFit, exog: Floats) -> Floats:
    """The square root (p x p) of the plug-in covariance of the formula's coefficients."""
    return _square(fitted.root[0, :, :-1], fitted.params[0, :, -1], exog)[0]


def _square(roots: Floats, slopes: Floats, exog: Floats) -> Floats:
    both = np.concatenate([roots, slopes[:, None, None] * _sampling_root(exog)], axis=2)
    return square_root(both)


def without_score(fields: dict[str, Any], fitted: ExactFit, exog: Floats) -> dict[str, Any]:
    """The fields of a record, averaged over the score. The units' beliefs keep it."""
    slope, covariance, beliefs = fields["params"][-1], fields["covariance"], fields["beliefs"]
    nodes = beliefs.new_units
    squares = nodes.params[..., -1] ** 2 + np.sum(nodes.root[..., -1, :] ** 2, axis=-1)
    root = _square(nodes.root[0, :, :-1], np.sqrt(squares[0]), exog)[None]
    new_units = Mixture(nodes.tau2 + squares, nodes.weights, nodes.params[..., :-1], root)
    left_se = np.nan_to_num(fields["tau2_se"])
    along = 2 * slope * np.linalg.norm(fitted.root[0, 0, -1])
    return fields | {
        "params": fields["params"][:-1],
        "covariance": _with_error(covariance, slope * _sampling_root(exog)),
        "tau2": whole_variance(fitted),
        "tau2_se": float(np.hypot(along, left_se * (1 + 2 * slope * fitted.drift[0, -1]))),
        "beliefs": Beliefs(beliefs.units, new_units),
    }
