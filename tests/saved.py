"""One result of each kind, and what it answers.

``python -m tests.saved`` writes them to tests/data/saved/format-N, once for each new format.
Files that are there already stand for what users have stored, and are never written again.
"""

import json
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

import ebglm
from ebglm.storage import FORMAT_VERSION, Saveable
from tests.frames import trial
from tests.support import DATA

FOLDER = DATA / "saved"
FORMULA = "y ~ bs(x, df=4) + C(arm, contr.sum) + center(year):flag + np.log(v)"
ARMS = {
    "treated": ("case_smokers", "case_nonsmokers"),
    "control": ("control_smokers", "control_nonsmokers"),
}


def without_data(res):
    res.remove_data()
    return res


def normal():
    return ebglm.EBNormalRegression.from_formula(FORMULA, trial(), variance="v")


def variance(formula=FORMULA):
    return ebglm.EBVarianceWLS.from_formula(formula, trial(), groups="lab")


def variance_with_a_trend():
    data = trial(400).assign(x=lambda d: d["lab"] / 20)
    data["y"] = data["x"] + np.exp(data["x"] / 2) * np.random.default_rng(0).normal(size=400)
    return ebglm.EBVarianceWLS.from_formula("y ~ x", data, groups="lab")


def features():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 200)) * np.where(np.arange(200) < 10, 30, 1)
    values[0, :3] = np.nan
    return ebglm.EBVarianceWLS.fit_many(values, "~ x", data=trial()[:6])


def odds_ratios():
    return ebglm.EBOddsRatioRegression.from_formula("~ 1", ebglm.datasets.load("smoking"), **ARMS)


def counts(terms):
    data = trial().assign(y=lambda d: np.round(d["y"] ** 2))
    return ebglm.EBGLM.from_formula(f"y ~ {terms}", data, family="poisson", exposure="v")


def counts_with_a_size_trend():
    trials = np.geomspace(10, 1000, 30).round()
    hits = np.random.default_rng(0).binomial(trials.astype(int), 0.1 * trials**0.15)
    return ebglm.EBGLM.from_formula("hits ~ 1", {"hits": hits}, family="binomial", trials=trials)


def multilevel(**errors):
    return ebglm.EBNormalRegression.from_formula("y ~ x + (1 | lab)", trial(), **errors)


def known_matrices():
    data = trial()
    labs = np.unique(data["lab"])
    near = pd.DataFrame(0.5 ** np.abs(labs - labs[:, None]), labs, labs)
    matrix = ebglm.sampling_covariance(data, groups="lab", variance="v", correlation=0.5)
    return multilevel(covariance=matrix, correlation={"lab": near})


def pearson():
    may = ebglm.datasets.load("may")
    return ebglm.EBPearson.from_formula("occurrences ~ 1", may, freq_weights="blocks")


RESULTS = {
    "normal": lambda: normal().fit(),
    "normal-cluster": lambda: normal().fit("dl", "cluster", groups="lab"),
    "normal-no-data": lambda: without_data(normal().fit("reml", "knapp-hartung")),
    "normal-many": lambda: ebglm.EBNormalRegression.fit_many(trial()[["y", "x"]], se=trial()["v"]),
    "variance": lambda: variance().fit(between=False),
    "variance-levels": lambda: variance().fit(between=True),
    "variance-one-way": lambda: variance("y ~ 0 + C(lab)").fit(),
    "variance-link": lambda: variance("y ~ x").fit(link=links.Log()),
    "variance-trend": lambda: variance_with_a_trend().fit(),
    "variance-no-data": lambda: without_data(variance().fit()),
    "normal-replicated": lambda: ebglm.EBNormalRegression.from_formula(
        "y ~ x", trial(), variance="v", nobs=5
    ).fit(),
    "normal-mixture": lambda: normal().fit(prior="mixture"),
    "normal-mixture-no-data": lambda: without_data(normal().fit(prior="mixture")),
    "features": lambda: features(),
    "moderated-robustly": lambda: features().moderation,
    "moderated": lambda: ebglm.moderate_variances(trial()["v"] ** 3, 5),
    "odds-ratios": lambda: odds_ratios().fit(),
    "odds-ratios-no-data": lambda: without_data(odds_ratios().fit()),
    "odds-ratios-baseline": lambda: odds_ratios().fit(baseline=True),
    "glm": lambda: counts("x").fit(),
    "glm-no-data": lambda: without_data(counts("x").fit()),
    "glm-sizes": lambda: counts_with_a_size_trend().fit(),
    "glm-rows": lambda: counts("x + (1 | lab)").fit(),
    "glm-slopes": lambda: counts("x + (flag | lab)").fit(dispersion=False),
    "multilevel": lambda: multilevel(variance="v").fit(),
    "multilevel-no-data": lambda: without_data(multilevel(se="v").fit("reml", "cluster")),
    "multilevel-matrices": lambda: known_matrices().fit(),
    "multilevel-variance": lambda: variance("y ~ x + (flag | lab)").fit(),
    "multilevel-serial-no-data": lambda: without_data(variance("y ~ x + (x | lab)").fit()),
    "pearson": lambda: pearson().fit(),
    "pearson-no-data": lambda: without_data(pearson().fit()),
    "normal-log-response": lambda: ebglm.EBNormalRegression.from_formula(
        "np.log(x) ~ year", trial(), se=0.1
    ).fit(tau2=0.2),
}
# A folder of tests adds results of its own as RESULTS in a module to_save.py.
for module in sorted(Path(__file__).parent.glob("*/to_save.py")):
    RESULTS |= import_module(f"tests.{module.parent.name}.to_save").RESULTS


def wide_without_rows():
    model = ebglm.EBNormalRegression.from_formula("y ~ C(year % 15) * flag + x", trial(800), se="v")
    return without_data(model.fit(cov_type="cluster"))


def random_terms():
    return ebglm.design.from_formula("y ~ x + (x | lab)", trial(), random=True)


@cache
def one_of_each():
    """Results that between them hold every kind of record."""
    from tests import first_release

    makers = [*RESULTS.values(), *first_release.RESULTS.values(), wide_without_rows, random_terms]
    old = [Saveable.load(path) for path in first_release.FOLDER.glob("*.pickle")]
    return [make() for make in makers] + old


def answers(name, res):
    """Numbers from each part of a result, by the public interface."""
    found = {}
    if isinstance(res, ebglm.DiagnosticAccuracy):
        return _plain({"accuracy": res.summary_frame()})
    if hasattr(res, "get_prediction"):
        found["coefficients"] = res.summary_frame()
        lost_its_groups = name.startswith(("multilevel", "variance")) and "no-data" in name
        new = trial()[:3].drop(columns="lab" if lost_its_groups else [])
        found["prediction"] = res.get_prediction(new).summary_frame()
    if name == "pearson-no-data":
        found["scored"] = res.shrunken(data=ebglm.datasets.load("may"))
    if "no-data" not in name:
        if hasattr(res, "pairwise"):
            found["pairs"] = res.pairwise().reset_index(drop=True)
        elif hasattr(res, "curve"):
            found["curve"] = res.curve([0, 2, 4])
        elif hasattr(res, "top_table"):
            found["tests"] = res.t_test()
        elif hasattr(res, "group_variances") and name != "series":
            found["variances"] = res.group_variances()
        else:
            found["shrunken"] = res.shrunken()
    return _plain(found)


def _plain(found):
    """The tables as JSON gives them back, with lists for the labels of several levels."""
    tables = {
        part: {"rows": table.index.tolist(), "values": table.to_numpy(dtype=float).tolist()}
        for part, table in found.items()
    }
    return json.loads(json.dumps(tables))


if __name__ == "__main__":
    folder = FOLDER / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in RESULTS.items():
        if not (path := folder / f"{name}.pickle").exists():
            res = make()
            res.save(path)
            path.with_suffix(".json").write_text(json.dumps(answers(name, res)) + "\n")
