"""No answer depends on the order of rows, terms or levels, on a coding, or on units and origins."""

import numpy as np
import pandas as pd
import pytest

from tests.laws.models import (
    MODELS,
    answers,
    assert_same,
    binomial,
    coefficients,
    fitted,
    fitted_answers,
    frame,
    model,
    normal,
    poisson,
)

every_model = pytest.mark.parametrize("kind", MODELS)


def free_of_coding(res):
    means = res.marginal_means("f").summary_frame().rename(index=str).sort_index()
    tests = res.term_tests().rename(index={"C(f, Sum)": "f"}).sort_index()
    return {"coefficients": means, "tests": tests}


@every_model
def test_the_order_of_rows_fixed_terms_groups_and_levels_and_a_factors_coding(kind):
    data = frame(0).sample(frac=1, random_state=0).astype({"f": pd.CategoricalDtype(list("cab"))})
    data[["g", "site", "rater"]] *= -1
    res = model(kind, data, "C(f, Sum) + x").fit()
    found = {
        name: table[::-1] if table.index.name in ("g", "site", "rater") else table
        for name, table in answers(res).items()
    }
    expected = fitted_answers(kind) | free_of_coding(fitted(kind, 0))
    assert_same(found | free_of_coding(res), expected)


@every_model
def test_units_and_origins(kind):
    """Days become seconds since 1970, in the random slopes too, and the response is rescaled."""
    data, day = frame(0), 86_400
    data = data.assign(x=1.8e9 + day * data["x"], time=365 * data["time"])
    found = answers(model(kind, data.assign(y=1e3 * (data["y"] + 50), se=1e3 * data["se"])).fit())
    expected = dict(fitted_answers(kind))

    unit = 1e3 if kind.startswith(("normal", "variance")) else 1
    if unit > 1:
        found["shrunken"] = found["shrunken"] / unit - [50, 0, 50, 50]
    elif kind.startswith("poisson"):
        found["shrunken"] *= 365
    found["coefficients"].loc[:, :"upper"] /= unit
    found["coefficients"].loc["x", :"upper"] *= day
    effects = expected["variances"].index
    for i, (_, term) in enumerate(effects):
        found[f"deviations {i}"] *= (day if term == "x" else 1) / unit
        found["variances"].iloc[i] *= ((day if term == "x" else 1) / unit) ** 2

    for tables in (found, expected):  # an intercept is the value at the origin
        tables["coefficients"] = tables["coefficients"].drop("Intercept")
        if "slopes" in kind:
            tables["variances"] = tables["variances"].drop(effects[0])
            del tables["deviations 0"]
    assert_same(found, expected)


@pytest.mark.parametrize("kind", [kind for kind in MODELS if len(MODELS[kind][1]) > 1])
def test_the_order_of_random_terms(kind):
    make, random, options = MODELS[kind]
    turned = make(" + ".join(["x + f", *random[::-1]]), frame(0), **options).fit()
    found, expected = answers(turned), answers(fitted(kind, 0))
    if make is not normal:  # the others' units are the first term's groups
        del found["shrunken"], expected["shrunken"]
    if make is binomial:
        found["ratios"] = turned.standardized_ratios(group="g")
        expected["ratios"] = fitted(kind, 0).standardized_ratios()
    assert_same(found, expected)


def test_the_order_of_rows_with_random_slopes():
    fits = (poisson("x + (x | g)", frame(0).sample(frac=1, random_state=s)).fit() for s in (0, 3))
    assert_same(*map(answers, fits))


@pytest.mark.parametrize("bar", ["|", "||"])
@pytest.mark.parametrize("kind", ["normal", "variance slopes", "poisson"])
def test_the_order_of_random_slopes(kind, bar):
    data = frame(5, k=6)
    data["u"] = np.random.default_rng(5).normal(size=len(data))
    fits = (MODELS[kind][0](f"x + u + ({s} {bar} g)", data).fit() for s in ("x + u", "u + x"))
    assert_same(*({"coefficients": coefficients(res)} for res in fits), tolerance=1e-3)


def test_the_order_of_rows_in_a_mixture_that_is_fitted_to_a_sample():
    rng, k = np.random.default_rng(3), 6000
    x, is_real = rng.normal(size=k), rng.random(k) < 0.2
    data = pd.DataFrame({"x": x, "y": rng.normal(is_real * rng.normal(x, 3)), "se": 1.0})
    fits = (normal("x", rows).fit() for rows in (data, data.sample(frac=1, random_state=0)))
    assert_same(*({"shrunken": res.shrunken().sort_index()} for res in fits))
