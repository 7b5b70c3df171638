"""Each cell of the table of features in docs/model.md, by running it."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebglm
from tests.support import ROOT

ARMS = {"treated": {"events": "k", "total": "n"}, "control": {"events": "c", "total": "n"}}
BINOMIAL = {"family": "binomial", "trials": "n"}
MODELS = {
    "EBNormalRegression": ("y ~ 1", {"se": "se"}),
    "EBVarianceWLS": ("y ~ 1", {"groups": "g"}),
    "EBGLM": ("k ~ 1", BINOMIAL),
    "EBOddsRatioRegression": ("~ 1", ARMS),
    "EBPearson": ("k ~ 1", BINOMIAL),
}
KEYWORDS = {"spread=": {"spread": "~ x"}, "weights=": {"weights": "n"}}
NEIGHBOURS = {"neighbours": {area: [area + 1] for area in range(7)}}
SLOPES = "x + (x | g)"


def cells():
    page = (ROOT / "docs" / "model.md").read_text(encoding="utf-8")
    lines = re.findall(r"^\|.*", page.split("## Features")[1].split("\n## ")[0], re.M)
    header, _, *rows = (re.split(r"(?<!\\)\|", line)[1:-1] for line in lines)
    for features, *claims in rows:
        for feature in re.findall(r"`(.+?)`", features.replace("\\|", "|")):
            for name, claim in zip(header[1:], claims, strict=True):
                yield feature, name.strip(" `"), claim.strip()


@cache
def rows():
    rng, row = np.random.default_rng(0), np.arange(48)
    g, x, se = row // 6, rng.normal(size=48), rng.uniform(0.3, 0.7, 48)
    truth = rng.normal(0, 0.6, 8)[g] + rng.normal(0, 0.3, 4)[row % 4]
    truth += x * rng.normal(0, 0.3, 8)[g]
    return pd.DataFrame({"g": g, "h": row % 4, "t": row % 6, "arm": g % 2, "x": x}).assign(
        se=se, y=rng.normal(truth, se), n=30, k=rng.binomial(30, expit(truth)), c=15
    )


def model(name, terms="", **options):
    formula, keywords = MODELS[name]
    formula += terms and f" + {terms}"
    return getattr(ebglm, name).from_formula(formula, rows(), **keywords, **options)


@cache
def fitted(name, terms):
    return model(name, terms).fit()


def works(feature, name, terms=""):
    try:
        if feature in KEYWORDS:
            model(name, terms, **KEYWORDS[feature]).fit()
        elif feature.startswith(("(", "ar1(", "car(")):
            model(name, feature, **NEIGHBOURS if feature.startswith("car(") else {}).fit()
        else:
            owner = model(name, terms) if feature.startswith("fit(") else fitted(name, terms)
            eval(f"owner.{feature}", {"owner": owner})
    except (ValueError, TypeError, AttributeError):
        return False
    return True


@pytest.mark.filterwarnings("ignore::ebglm.EBWarning")
@pytest.mark.parametrize(("feature", "name", "claim"), list(cells()))
def test_a_cell(feature, name, claim):
    assert claim in ("yes", "simple", "")
    assert works(feature, name) == bool(claim)
    is_term = "g" in re.findall(r"\w+", feature)
    if claim and not is_term and name not in ("EBOddsRatioRegression", "EBPearson"):
        assert works(feature, name, SLOPES) == (claim == "yes")
