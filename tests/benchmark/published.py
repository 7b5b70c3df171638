"""The jobs that performance.md shows, by table."""

from typing import NamedTuple


class Line(NamedTuple):
    """A job by its part, name and size; what the page calls it; and its peers of equal accuracy."""

    part: str
    name: str
    size: str
    label: str
    peers: tuple = ()


def lines(part, name, label, peers):
    """A line for each size, with that size's peers."""
    return [Line(part, name, size, label, tuple(names)) for size, names in peers.items()]


GLMM, PYMARE, METAFOR = ["glmm, 11 nodes"], ["PyMARE"], ["metafor"]
SCIPY = ["statsmodels and SciPy"]
COMPILED, TMB = ["glmm", "gpboost"], ["glmmTMB"]
CROSSED, NESTED = "100,000 rows, 3,000 and 300 groups", "100,000 rows, 5,000 and 200 groups"
SHAPED = "20,000 rows, 1,000 and 50 groups"


def two_levels(kind, label, size, plugin):
    """The plug-in fit stands beside the compiled peers, and the default beside glmmTMB."""
    name, label = f"EBGLM, two levels, {kind}" + ", plug-in" * plugin, label + ", plug-in" * plugin
    return Line("glm", name, size, label, tuple(COMPILED if plugin else TMB))


FAST = [
    *lines(
        "normal",
        "fit + `shrunken`, formula",
        "Meta-regression, with shrunken estimates",
        {"k = 18": METAFOR, "k = 100,000": PYMARE, "k = 1,000,000": PYMARE},
    ),
    *lines("normal", "formula, 500-level factor", "The same, 500 levels", {"k = 1,000": PYMARE}),
    *lines("normal", "fit + `get_influence`", "Influence", {"k = 200": METAFOR}),
    *lines("normal", "`fit_many`", "Many outcomes", {"k = 20, 10,000 outcomes": PYMARE}),
    *lines("mixture", "sparse effects, formula", "Mixture prior", {"k = 100,000": ["ashr"]}),
    *lines("mixture", "`fit_many`, arrays", "Moderated t tests", {"6 x 20,000": ["limma"]}),
    *lines("mixture", "`fit_many`, donors", "The same, with donors", {"24 x 5,000": ["limma"]}),
    *lines(
        "variance",
        "EBVarianceWLS, one covariate",
        "Unequal variances",
        {"100 groups of 5": ["gls"]},
    ),
    *lines("multilevel", "three levels, plug-in", "Three levels", {"200 studies of 5": ["rma.mv"]}),
    *lines("glm", "EBGLM, binary rows, formula", "Binary rows", {"2,000 groups of 100": GLMM}),
    *lines("glm", "EBGLM, counts, formula", "Counts", {"50,000 units": GLMM}),
    two_levels("crossed", "Crossed binary rows", CROSSED, plugin=False),
    two_levels("nested", "Nested binary rows", NESTED, plugin=False),
    two_levels("nested", "Nested binary rows", NESTED, plugin=True),
    two_levels("negative binomial", "Nested negative binomial", SHAPED, plugin=False),
    two_levels("negative binomial", "Nested negative binomial", SHAPED, plugin=True),
    *lines(
        "multilevel", "a level and AR(1), plug-in", "A level and AR(1)", {"2,000 groups of 10": TMB}
    ),
    *lines(
        "networks",
        "network",
        "A network, with its diagnostics",
        {
            "26 trials of 10 treatments": ["netmeta"],
            "200 trials of 10 treatments": ["pimeta"],
            "1,000 trials of 10 treatments": ["pimeta"],
        },
    ),
    *lines(
        "pearson",
        "Gamma prior, exposures by row, plug-in intervals",
        "Rates, gamma prior",
        {"1,000,000 rows": SCIPY},
    ),
    *lines(
        "effects",
        "group_coefficients, linear",
        "A slope for each group",
        {"10,000 groups of 8": ["statsmodels loop"]},
    ),
    *lines("effects", "hedges_g", "Hedges' g", {"100,000 studies": METAFOR}),
    *lines("reports", "marginal_means + pairwise", "Tukey's limits", {"20 x 3 cells": ["emmeans"]}),
]
BOUNDED = [
    *lines("glm", "EBGLM, binary rows, formula", "Binary rows", {"50 groups of 30": GLMM}),
    *lines("glm", "EBGLM, counts, formula", "Counts", {"56 units": GLMM}),
    *lines("glm", "EBGLM, a random slope", "Binary rows, random slope", {"50 groups of 30": GLMM}),
    two_levels("crossed", "Crossed binary rows", "2,000 rows, 80 and 25 groups", plugin=True),
    two_levels("crossed", "Crossed binary rows", CROSSED, plugin=True),
    *lines(
        "multilevel",
        "slopes, plug-in",
        "Random slopes",
        {"18 groups of 10": ["mixedlm-rs"], "20,000 groups of 10": ["mixedlm-rs"]},
    ),
    *lines("multilevel", "crossed, plug-in", "Crossed effects", {"lme4's InstEval": ["lmer"]}),
    *lines(
        "variance",
        "EBVarianceWLS, a factor within groups",
        "Unequal variances",
        {"1,000 rows": ["WLS"], "100,000 rows": ["WLS"]},
    ),
    *lines(
        "reduction",
        "summarize_groups, pandas",
        "`summarize_groups`",
        {"3,000,000 rows": ["pandas group-by"]},
    ),
    *lines("startup", "`import ebglm`", "Import", {"new process": ["statsmodels.base.model"]}),
]
ALONE = [
    *lines("normal", "fit + `get_influence`", "Influence", {"k = 100,000": []}),
    *lines(
        "normal", "fit + `summary`, 2,300-level factor", "Summary, 2,300 levels", {"k = 11,500": []}
    ),
    *lines("reports", "rank_intervals", "Intervals for ranks", {"1,000,000 units": []}),
    *lines("reports", "forest, drawn", "Forest plot", {"1,000,000 units": []}),
    *lines(
        "variance",
        "EBVarianceWLS, a mean for each group",
        "A mean for each group",
        {"2,000 groups of 5": []},
    ),
    *lines(
        "multilevel",
        "`car`, default, with `shrunken`",
        "A map, with every area's limits",
        {"3,000 areas": [], "80,000 areas": []},
    ),
    *lines("glm", "EBOddsRatioRegression", "Exact odds ratios", {"100,000 tables": []}),
    *lines(
        "pearson",
        "Pearson prior, exposures by row, with intervals",
        "Rates, Pearson prior",
        {"250 rows": [], "1,000,000 rows": []},
    ),
]
TABLES = {"fast": FAST, "bounded": BOUNDED, "alone": ALONE}
