"""From format 2's records of fits to those of format 3; see `format_2` for the convention."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

Fields = dict[str, Any]


def _points(fields: Fields) -> Fields:
    return {**fields, "shapes": np.empty((len(fields["tau2"]), 0))}


def _guard(fields: Fields) -> Fields:
    """The score against constant effects was kept as a p-value, and only if that was small."""
    fields.pop("blocked", None)
    pvalue = fields.pop("effects_pvalue", None)
    return {**fields, "effects_score": -np.inf if pvalue is None else -float(special.ndtri(pvalue))}


def _variance_fit(fields: Fields) -> Fields:
    """Without its data, a fit kept the posterior of its random levels in the caller's units."""
    if not (levels := fields.get("levels")):
        return fields
    beliefs, unit = levels["beliefs"], float(np.sqrt(fields["prior"]["scale"]))
    origin, basis = levels["params"], beliefs["root"][0, 0] / unit

    def points(tau2: Any, weights: Any, params: Any, root: Any) -> Fields:
        targets = "units", "new units"
        return {
            "@": "mixed-points",
            "roots": [np.sqrt(tau2)[:, None, None] / unit],
            "tau2": np.zeros(len(tau2)),
            "shapes": np.empty((len(tau2), 0)),
            "scale": np.ones(len(tau2)),
            "params": np.linalg.solve(unit * basis, (params - origin).T).T,
            "root": np.linalg.solve(unit * basis, root),
            "weights": dict.fromkeys(targets, weights),
            "inflation": dict.fromkeys(targets, 1.0),
        }

    shared = "nobs", "params", "covariance", "llf", "converged"
    errors = {name: fields[name] for name in ("options", "ngroups", "guard")}
    mixed = {
        "@": "mixed-fit",
        **{name: fields["options"][name] for name in ("method", "cov_type")},
        **{name: fields[name] for name in shared},
        "coordinates": {
            "@": "mixed-coordinates",
            # Under a link, the levels' coefficients were a step from the fit's.
            "origin": origin + (0 if fields["options"].get("link") is None else fields["params"]),
            "basis": basis,
            "unit": unit,
            "bases": [np.eye(1)],
        },
        "top": points(np.array([levels["tau2"]]), np.ones(1), origin[None], beliefs["root"][0, :1]),
        "nodes": points(*(beliefs[name][0] for name in ("tau2", "weights", "params", "root"))),
        "counts": [fields["ngroups"]],
        "scale_df": np.inf,
        "tau2": 0.0,
        "errors": {"@": "moderated-errors", **errors, "rule": levels["rule"]},
        "noise": [np.full((1, 1), fields["ngroups"] / fields["nobs"])],
        "in_regression": [np.full((len(origin), 1), np.nan)],
    }
    return {**fields, "levels": mixed}


UPGRADES: dict[str, Callable[[Fields], Fields]] = {
    "normal-fit": lambda fields: {**fields, "stepped_share": True},
    "moderated-tests": lambda fields: {**fields, "t_limits": True},
    "mixed-points": _points,
    "variance-guard": _guard,
    "variance-fit": _variance_fit,
}
