"""Our plug-in fits beside stored ones of rma.mv and lmer. Each yields (what, ours, theirs)."""

import numpy as np
import pandas as pd

import ebglm


def review_model(values, data):
    errors = {"variance": "vi"}
    if "rho" in values:
        matrix = ebglm.sampling_covariance(
            data, groups="study", correlation=values["rho"], **errors
        )
        errors = {"covariance": matrix}
    if "near" in values:
        places = np.arange(1, 10)
        near = np.exp(-np.abs(places - places[:, None]) / values["near"])
        errors["correlation"] = {"species": pd.DataFrame(near, places, places)}
    return ebglm.EBNormalRegression.from_formula(values["formula"], data, **errors)


def _common(res, theirs):
    yield "params", res.params, theirs["params"]
    yield "bse", res.bse, theirs["bse"]
    yield "llf", res.llf, theirs["llf"]


def beside_metafor(model, method, theirs):
    res = model.fit(method, "plugin")
    yield from _common(res, theirs)
    yield "q", res.heterogeneity()["q"], theirs["q"]
    components = res.variance_components()
    yield "variances", components["variance"], theirs["variances"]
    if "covariance" in theirs:
        yield "covariance", res.random_covariance(), theirs["covariance"]
    levels = components.groupby("group", sort=False)["term"]
    for (group, terms), effects in zip(levels, theirs.get("effects", ()), strict=False):
        tables = {term: res.deviations(group, term, interval="blup") for term in terms}
        table = pd.concat(tables)
        if len(terms) > 1:  # metafor has only the outcomes that each study reports
            table.index = [
                f"{term.partition('[')[2][:-1]} | {label}" for term, label in table.index
            ]
            table = table.loc[[label.strip() for label in effects["labels"]]]
        yield from ((name, table[name], effects[name]) for name in ("estimate", "std_err"))


def beside_lmer(model, method, theirs):
    res = model.fit(method, cov_type="plugin", prior_df=np.inf)
    yield from _common(res, theirs)
    yield "scale", res.prior_scale, theirs["scale"]
    names = {frozenset(term.name.split(":")): term.name for term in model.design.random}
    for effects in theirs["effects"]:
        parts, term = effects["group"].split(":"), effects["term"]
        group = names[frozenset(parts)]
        yield "variance", res.random_covariance(group).loc[term, term], effects["variance"]
        table = res.deviations(group, term, interval="plugin")
        labels = table.index.to_frame()[parts].astype(str).agg(":".join, axis=1)
        table = table.set_axis(labels).loc[effects["labels"]]
        yield from ((name, table[name], effects[name]) for name in ("estimate", "std_err"))
