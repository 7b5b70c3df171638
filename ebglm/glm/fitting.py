"""The steps that the models with an exact likelihood share in fitting."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.core.exact.profile import ExactFit
from ebglm.core.exact.separation import runaway_direction
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.mixture import Beliefs
from ebglm.design import Design, name_rows
from ebglm.exceptions import read_choice
from ebglm.inference import Covariance, FixedCovariance
from ebglm.inference.covariance import corrected_covariance

LARGE_SAMPLE = "Standard errors are large-sample ones: with few {} intervals are too short."
GIVE_TAU2 = "Give a value with fit(tau2=...); 0 fits a model without heterogeneity."


@dataclass(frozen=True)
class ExactRecord:
    """A fit. ``lr`` is the statistic against tau2 = 0, and None if tau2 was given."""

    method: str
    cov_type: str
    nobs: int
    params: Floats
    covariance: Covariance
    llf: float
    tau2: float
    tau2_se: float
    lr: float | None
    informative: int
    beliefs: Beliefs
    converged: bool = True


class Wording(NamedTuple):
    """What a model calls its units, and why its tau2 can be infinite."""

    units: str
    unbounded: str


def read_options(method: str, cov_type: str, *more: str) -> tuple[str, str]:
    return (
        read_choice("method", method, ("ml", "reml")),
        read_choice("cov_type", cov_type, ("corrected", "plugin", *more)),
    )


def refuse_separation(design: Design, falls: tuple[Bools, Bools], cause: str) -> None:
    """Refuse coefficients with no finite estimate. ``cause`` has a place for the rows."""
    direction = runaway_direction(design.exog, *falls)
    if direction is None:
        return
    sizes = np.abs(direction) * np.linalg.norm(design.exog, axis=0)
    names = [design.exog_names[j] for j in np.flatnonzero(sizes > 1e-6 * sizes.max())]
    change = np.abs(design.exog @ direction)
    rows = name_rows(design.index, change > 1e-6 * change.max())
    raise ValueError(f"The coefficients of {names} have no finite estimate: {cause.format(rows)}")


def estimate(analysis: ExactAnalysis, method: str, wording: Wording) -> ExactFit:
    """The regression at the estimate of tau2, if that exists."""
    profile = analysis.exact
    if analysis.known is not None:
        return analysis.fit(method)
    if profile.df_resid < 1:
        count = profile.units.informative.sum()
        raise ValueError(
            f"{count} informative {wording.units} are too few for "
            f"{count - profile.df_resid.item()} coefficients and tau2. {GIVE_TAU2}"
        )
    fitted = analysis.fit(method)
    if fitted.tau2 > 0.999 * profile.most_tau2:
        raise ValueError(f"tau2 has no finite estimate: {wording.unbounded}. {GIVE_TAU2}")
    return fitted


def height(fitted: Any, method: str) -> float:
    """The log-likelihood that a method maximises."""
    return (fitted.restricted if method == "reml" else fitted.loglike).item()


def covariance_of(
    analysis: ExactAnalysis, fitted: ExactFit, cov_type: str, wording: Wording
) -> Covariance:
    """The default one, or the inverse of the observed information, tau2's included."""
    if cov_type != "plugin" or analysis.known is not None:
        return corrected_covariance(analysis, fitted)
    drift = fitted.drift[0] * np.nan_to_num(_tau2_se(fitted))
    root = np.column_stack([fitted.root[0, 0], drift])
    return FixedCovariance(root, LARGE_SAMPLE.format(wording.units))


def describe(
    analysis: ExactAnalysis, fitted: ExactFit, method: str, cov_type: str, wording: Wording
) -> dict[str, Any]:
    """The fields of an `ExactRecord`, but for ``nobs``."""
    profile, estimated = analysis.exact, analysis.known is None
    llf, tau2, work = height(fitted, method), fitted.tau2.item(), 30 * profile.basis.columns.size
    lr = 0.0 if estimated else None
    if estimated and tau2 > 0:
        lr = 2 * max(llf - analysis.loglike(method, np.zeros(1)).item(), 0.0)
    return {
        "method": method,
        "cov_type": cov_type,
        "params": fitted.params[0, 0],
        "covariance": covariance_of(analysis, fitted, cov_type, wording),
        "llf": llf,
        "tau2": tau2,
        "tau2_se": _tau2_se(fitted) if estimated else np.nan,
        "lr": lr,
        "informative": int(profile.units.informative.sum()),
        "beliefs": Beliefs(analysis.mixture("units", work), analysis.mixture("new units", work)),
        "converged": profile.converged,
    }


def _tau2_se(fitted: ExactFit) -> float:
    return float(-fitted.bend[0]) ** -0.5 if fitted.tau2.item() > 0 > fitted.bend[0] else np.nan
