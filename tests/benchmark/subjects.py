"""What the check of growth runs: each public function and model, on data of any size."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Poisson, links

import ebglm
from tests import test_allocation
from tests.benchmark import effects, normal, variance
from tests.test_contract import MODELS, simulate

REFITS = ("cumulative", "discordant_units", "get_influence", "plots.influence")


@dataclass
class Subject:
    """``prepare(size)`` makes data and returns the call to measure.

    ``powers`` are those of the size with which its time and its memory need to grow. The uses
    in ``refits`` take a fit for each unit, and so one more power.
    """

    prepare: Callable
    size: int = 20_000
    powers: tuple = (1, 1)
    refits: tuple = REFITS


def identity(res):
    return (np.eye(np.shape(res.params)[-1])[1:],)


def first_two(posterior):
    return posterior.moments().index[:2]


def chain(labels):
    return pd.DataFrame({"a": labels[1:], "b": labels[:-1]})


def restricted(res):
    model = res.model
    return (type(model)._from_design(model.design).fit(tau2=0),)


# From a value, the arguments of its methods that need some.
ARGUMENTS = {
    "against": lambda means: (0,),
    "benchmark": lambda res: (np.ones(res.nobs), 1.0),
    "bubble": lambda res: ("x",),
    "by_unit": lambda res: ("z",),
    "compare_lr_test": restricted,
    "curve": lambda res: (np.linspace(0.1, 0.9, 50),),
    "difference": first_two,
    "f_test": identity,
    "limits_with": lambda prediction: (1.0,),
    "marginal_means": lambda res: ("f",),
    "mean_contrast": lambda res: ({100: 1, 101: -1},),
    "moran_test": lambda res: (chain(res.shrunken().index),),
    "posterior_probability": lambda res: (1, 3),
    "prior_density": lambda res: (np.linspace(-3, 3, 200),),
    "prior_probability": lambda res: (1, 3),
    "profile_loglike": lambda res: (np.linspace(0, 1, 20),),
    "save": lambda res: (io.BytesIO(),),
    "subgroups": lambda res: ("f",),
    "t_test": identity,
    "t_test_pairwise": lambda res: ("C(f)",),
    "wald_test": identity,
}
VARIANTS = {
    "shrunken": [{"interval": name} for name in ("plugin", "robust", "prasad-rao")],
    "group_means": [{"interval": "cox"}],
    "edgeworth": [{"skewness": 0.2, "kurtosis": 0.2}],
}


def model(kind, formula="x + C(f)", levels=lambda k: 3, shift=0, **options):
    def prepare(k):
        data = simulate(kind, k)[0]
        data["f"] = data.index % levels(k)
        data = data.assign(y=data["y"] + shift) if shift else data
        return lambda: MODELS[kind](formula, data).fit(**options)

    return prepare


def function(name, make, *leading, **options):
    return lambda size: partial(getattr(ebglm, name), *leading, make(size), **options)


def outcomes(m):
    endog, exog, v = normal.simulate(20, outcomes=(m,))
    return partial(ebglm.EBNormalRegression.fit_many, endog, exog, variance=v)


def features(m):
    values = np.random.default_rng(0).standard_t(5, (6, m))
    return partial(ebglm.EBVarianceWLS.fit_many, values, np.vander(np.arange(6) // 3, 2))


def variances(k):
    return np.random.default_rng(0).f(4, 4, k)


def summaries(k):
    table = ebglm.summarize_groups(variance.simulate(k, 5), response="y", groups="g")
    model = partial(ebglm.EBVarianceWLS.from_summary, nobs="nobs", variance="variance")
    return lambda: model("y ~ 1", table).fit()


def covariances(k):
    data = effects.studies(k).assign(study=np.arange(k) // 4)
    return partial(ebglm.sampling_covariance, data, se="s1", groups="study", correlation=0.5)


def efficiency(k):
    return partial(ebglm.estimator_efficiency, 3 + np.arange(k) % 5, 6)


def populations(rows):
    return test_allocation.simulate((rows // 2, rows // 2), p=3)


def reports(k):
    return effects.studies(k).assign(alpha=lambda d: d["r"].abs(), items=10, p=0.03)


def counts(terms, family="poisson"):
    def prepare(k):
        rng, g = np.random.default_rng(0), np.arange(4 * k) // 4
        data = pd.DataFrame({"g": g, "top": g // 10, "f": g % 3, "t": np.arange(4 * k) % 4})
        data["x"], data["z"] = rng.normal(size=4 * k), rng.normal(size=k)[g]
        eta = 0.3 * data["x"] + rng.normal(0, 0.5, k)[g] + rng.normal(0, 0.5, k)[g // 10]
        data["y"] = rng.poisson(3 * np.exp(eta + rng.normal(0, 0.3, 4 * k)))
        formula = f"y ~ x + C(f) + {terms}"
        if family is None:
            return lambda: ebglm.EBVarianceWLS.from_formula(formula, data).fit()
        return lambda: ebglm.EBGLM.from_formula(formula, data, family=family).fit()

    return prepare


def network(k, fitted=True):
    rng, pairs = np.random.default_rng(0), np.transpose(np.triu_indices(6, 1))
    data = pd.DataFrame(pairs[np.arange(k) % len(pairs)], columns=["a", "b"])
    data = data.assign(y=rng.normal(size=k), se=rng.uniform(0.3, 1, k), study=np.arange(k))
    options = {"estimate": "y", "se": "se", "treatments": ("a", "b"), "study": "study"}
    model = partial(ebglm.EBNetwork.from_contrasts, data, **options)
    return (lambda: model().fit()) if fitted else model


def doses(k):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"study": np.arange(4 * k) // 4, "dose": rng.uniform(0, 6, 4 * k), "n": 300}
    )
    data["cases"] = rng.binomial(300, 0.1 + 0.02 * data["dose"])
    options = {"study": "study", "dose": "dose", "events": "cases", "total": "n"}
    return lambda: ebglm.EBDoseResponse(data, **options, measure="odds-ratio").fit()


def scans(k):
    rng = np.random.default_rng(0)
    tp, tn = rng.binomial(60, rng.beta(12, 3, (2, k)))
    return pd.DataFrame({"tp": tp, "fp": 60 - tn, "fn": 60 - tp, "tn": tn})


GROUPS = {"groups": "group", "term": "time"}
CURVES = {"time": "time", "cumulative": "total", "groups": "group"}
FUNCTIONS = {
    **{name: (effects.studies, options) for name, options, _ in effects.SIZES},
    "mantel_haenszel": (effects.studies, effects.ARMS),
    "correlations": (effects.studies, {"correlation": "r", "nobs": "n1"}),
    "reliabilities": (reports, {"cronbach": "alpha", "items": "items", "nobs": "n1"}),
    "reported_estimates": (reports, {"estimate": "m1", "measure": "ratio", "pvalue": "p"}),
    "exponential_growth": (effects.panel, CURVES),
    "subpopulation_growth": (effects.panel, CURVES | {"share": "share"}),
    "survey_means": (effects.panel, {"outcome": "y", "groups": "group", "weights": "total"}),
    "summarize_groups": (effects.panel, {"response": "y", "groups": "group"}),
    "allocation_influence": (populations, {"population": "g", "point": [0.3, 0.5, 0.6]}),
    "moderate_variances": (variances, {"df": 4}),
    "variance_prior_efficiency": (lambda k: "ml", {"prior_df": 6, "df": 4}),
}
SUBJECTS = {
    **{kind: Subject(model(kind), 2000) for kind in MODELS},
    "normal": Subject(model("normal"), 2000, refits=()),
    "normal, one mean": Subject(model("normal", "1"), 2000, refits=("cumulative",)),
    **{
        f"{kind}, clusters": Subject(model(kind, cov_type="cluster"), 2000)
        for kind in ("normal", "variance")
    },
    "variance, log link": Subject(model("variance", shift=20, link=links.Log()), 2000),
    # A factor of a tenth as many levels as units. Its covariance is a dense square.
    **{
        f"{kind}, levels": Subject(model(kind, levels=lambda k: k // 10), size, (3, 2))
        for kind, size in (("normal", 500), ("variance", 500), ("glm", 200))
    },
    "nested": Subject(counts("(1 | top/g)"), 500),
    "glm, negative binomial": Subject(counts("(1 | g)", "negative-binomial"), 500),
    "variance, series": Subject(counts("ar1(t | g)", None), 500),
    "network": Subject(network, 2000),
    "network, unfitted": Subject(partial(network, fitted=False), 2000),
    "doses": Subject(doses, 500),
    "diagnostic_accuracy": Subject(
        function("diagnostic_accuracy", scans, **{name: name for name in ("tp", "fp", "fn", "tn")}),
        100,
    ),
    "from_summary": Subject(summaries, 2000),
    "outcomes": Subject(outcomes, 2000),
    "features": Subject(features),
    "group_coefficients": Subject(
        function("group_coefficients", effects.panel, "y ~ time", **GROUPS)
    ),
    "group_coefficients, Poisson": Subject(
        function("group_coefficients", effects.panel, "count ~ time", **GROUPS, family=Poisson())
    ),
    "sampling_covariance": Subject(covariances),
    "estimator_efficiency": Subject(efficiency, 2000),
    **{
        name: Subject(function(name, make, **options))
        for name, (make, options) in FUNCTIONS.items()
    },
}
