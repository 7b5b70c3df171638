"""Formulas mean what they mean in formulaic, and see the caller's names."""

import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm.design import from_formula
from tests.frames import trial


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ arm * C(flag)",
        "y ~ 0 + arm:C(flag)",
        "y ~ arm:C(flag) + x",
        "y ~ flag + x * arm + np.log(v)",
        "y ~ bs(x, df=4) + C(arm, contr.sum)",
        "y ~ poly(x, 2):arm + center(year)",
        "y ~ C(arm, Treatment('mid')) + scale(x) + standardize(v)",
        "y ~ cr(x, df=3) - 1",
        "y ~ C(arm, contr.poly) + x:v + {x * year}",
        "y ~ C(arm, levels=['mid', 'low', 'high']) + arm:x",
        "y ~ I((x - x.mean()) / np.std(x)) + I(v > v.median()) + I(year / max(year))",
        "np.log(v) ~ (x + year + flag) ** 2 + Q('lab')",
    ],
)
def test_matches_formulaic_and_codes_new_rows_as_the_old(formula):
    data = trial()
    design, theirs = from_formula(formula, data), formulaic.model_matrix(formula, data)
    assert design.exog_names == list(theirs.rhs.columns)
    assert_allclose(design.exog, theirs.rhs.to_numpy(dtype=float), atol=1e-12)
    assert_allclose(design.endog, theirs.lhs.iloc[:, 0])
    assert design.k_constant == 1
    assert_allclose(design.new_exog(data.iloc[[4]])[0], design.exog[[4]], atol=1e-12)


def test_a_dot_leaves_out_the_extra_columns():
    design = from_formula(
        "y ~ .", trial()[["y", "x", "v", "lab"]], numbers={"se": "v"}, labels={"g": "lab"}
    )
    assert design.exog_names == ["Intercept", "x"]


def test_awkward_names():
    data = trial().rename(columns={"x": "dose mg", "v": "var-1", "year": "\u00b5g", "arm": "C"})
    design = from_formula(
        "y ~ `dose mg` + np.log(`dose mg`) + center(\u00b5g) + C(C)", data, numbers={"v": "var-1"}
    )
    plain = from_formula("y ~ x + np.log(x) + center(year) + C(arm)", trial())
    assert_allclose(design.exog, plain.exog)


def test_the_callers_names_are_found_again_from_another_scope():
    def build():
        C, I, scale, power = 1, 2, 3, [0.5]  # noqa: E741, F841

        def root(x):
            return x ** power[0]

        return from_formula("y ~ C(arm) + root(x) + I(x ** power[0] + v) + scale(year)", trial())

    design = build()
    assert_allclose(design.exog[:, 3], np.sqrt(trial()["x"]))
    assert_allclose(design.new_exog(trial())[0], design.exog)


def test_a_callers_vector_is_data():
    data = trial()
    extra = data.pop("x")[::-1]
    design = from_formula("y ~ extra", data)
    assert_allclose(design.exog[:, 1], extra[::-1])
    with pytest.raises(ValueError, match="no column 'extra'"):
        design.new_exog(data)


@pytest.mark.parametrize("term", ["zscore(x)", "x.rank()", "C(pd.qcut(x, 4, labels=False))"])
def test_a_term_that_depends_on_other_rows_refuses_new_ones(term):
    def zscore(x):
        return (x - x.mean()) / x.std()

    design = from_formula(f"y ~ {term}", trial())
    with pytest.raises(ValueError, match="depends on the other rows"):
        design.new_exog(trial()[:5])


def test_a_subset_of_zeros_and_ones_is_ambiguous():
    with pytest.raises(ValueError, match="astype"):
        from_formula("y ~ x", trial().reset_index(), subset=np.arange(60) % 2)


def test_pipe_sees_the_callers_functions():
    def twice(x):
        return 2 * x

    model = trial().pipe((ebglm.EBNormalRegression.from_formula, "data"), "y ~ twice(x)", se="v")
    assert_allclose(model.exog[:, 1], twice(trial()["x"]))


@pytest.mark.parametrize(
    "subset",
    [np.arange(60) >= 30, "late", [f"r{i}" for i in range(30, 60)], "reversed", slice("r30", None)],
)
def test_subset(subset):
    data = trial().assign(late=np.arange(60) >= 30)
    data.loc["r0", ["x", "v"]] = np.inf
    data.loc["r1", "arm"] = "only outside"
    subset = data["late"][::-1] if str(subset) == "reversed" else subset
    design = from_formula("y ~ x + arm", data, numbers={"v": "v"}, subset=subset)
    assert_allclose(design.exog, from_formula("y ~ x + arm", data[30:]).exog)
    assert design.index.equals(data.index[30:])
    assert design.dropped == 0


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + arm", "with a response"),
        ("y ~ 0", "no terms"),
        ("y ~ x | arm", "parts"),
        ("y ~ x + (1 | lab)", "random term"),
        ("y ~ x +* (", "cannot be read"),
        ("y + x ~ v", "response 'y \\+ x'"),
        ("arm ~ x", "'arm' must hold numbers"),
        ("poly(y, 2) ~ x", "response 'poly"),
        ("y ~ yeer", "no column 'yeer'. Did you mean 'year'"),
        ("y ~ sum", "no column 'sum'"),
        ("y ~ unknown(x)", "'unknown'"),
        ("y ~ np.log(arm)", "'arm' must hold numbers"),
        ("y ~ np.log(lab)", r"'np.log\(lab\)' is infinite in rows 'r0'"),
        ("y ~ x + I(1e9 * x + 2) + v", r"'I\(1000000000.0 \* x \+ 2\)' is determined"),
        ("y ~ I(0 * x)", "zero in every row"),
        ("y ~ x + y", "also a term"),
        ("y ~ C(x > 0)", "one level"),
        ("y ~ C(x)", r"too few.*'C\(x\)'"),
    ],
)
def test_bad_formulas_are_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        from_formula(formula, trial())


def test_rank_does_not_depend_on_units():
    design = from_formula(
        "y ~ I(1e-150 * x) + I(1e150 * v) + year + I(year**2) + I(year**3)", trial()
    )
    assert design.k_constant == 1
    assert from_formula("y ~ 0 + x + v", trial()).k_constant == 0


def test_a_formula_leaves_the_warning_filters_alone():
    """Swapping them, even for a moment, is not safe among threads."""
    filters = warnings.filters

    def watchful(x):
        assert warnings.filters is filters
        calls.append(1)
        return np.array(x)

    calls = []
    from_formula("y ~ watchful(x)", trial()).new_exog(trial())
    assert len(calls) > 2  # the fit, the new rows, and the checks of each


def test_an_identifier_is_refused_before_the_design_is_made():
    data = pd.DataFrame({"y": 0.0, "id": np.arange(400_000) // 2})
    with pytest.raises(ValueError, match=r"limit.*'C\(id\)' alone makes 199,999 columns"):
        from_formula("y ~ C(id)", data)
    with pytest.raises(ValueError, match="max_cells"):
        from_formula("y ~ x", trial(), max_cells=100)
