"""Formulas mean what they mean in formulaic, and see the caller's names."""

import pickle
import warnings
from types import SimpleNamespace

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


@pytest.mark.parametrize(
    ("term", "baseline"),
    [
        ("C(arm, contr.treatment(base=2))", "low"),  # R counts from 1
        ("C(arm, contr.treatment(base='mid'))", "mid"),
        ("C(arm, Treatment(2))", "mid"),  # patsy counts from 0
        ("C(arm, Treatment)", "high"),
        ("factor(arm)", "high"),
        ("factor(arm, levels=['mid', 'low', 'high'])", "mid"),
    ],
)
def test_the_baseline(term, baseline):
    at_baseline = ~from_formula(f"y ~ {term}", trial()).exog[:, 1:].any(axis=1)
    assert (at_baseline == (trial()["arm"] == baseline)).all()


def test_classes_of_counts_are_levels():
    data = trial().assign(kids=["0", "1", "2", "3+"] * 15)
    assert from_formula("y ~ kids", data).exog_names[1:] == ["kids[T.1]", "kids[T.2]", "kids[T.3+]"]
    with pytest.raises(ValueError, match="numbers stored as text"):
        from_formula("y ~ kids", trial().assign(kids=[*map(str, range(29)), "29+"] * 2))


def test_events_and_others_side_by_side_are_events_out_of_trials():
    data = trial().assign(n=lambda d: d["lab"] + 8, k=np.arange(60) % 7)
    paired = ebglm.EBGLM.from_formula("cbind(k, n - k) ~ x", data, family="binomial").fit()
    plain = ebglm.EBGLM.from_formula("k ~ x", data, family="binomial", trials="n").fit()
    assert_allclose(paired.params, plain.params)
    assert_allclose(paired.shrunken(data=data[:3]), plain.shrunken(data=data[:3]))


def test_a_sum_of_any_length_is_read_and_a_runaway_product_is_not():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(1100, 1001))).add_prefix("q")
    names = data.columns[1:].tolist()
    assert from_formula("q0 ~ " + " + ".join(names), data).exog_names[1:] == names
    with pytest.raises(ValueError, match="too many terms"):
        from_formula("q0 ~ " + " * ".join(names[:22]), data)
    with pytest.raises(ValueError, match="too few for 4,096"):
        from_formula(f"q0 ~ ({' + '.join(names[:12])})^12", data)


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, df=5, degree=2, lower_bound=2, extrapolation='clip')",
        "bs(x, knots=[2, 3], upper_bound=4, extrapolation='extend')",
        "cr(x, df=3, constraints='center')",
        "cc(x, df=3, constraints='center')",
        "cs(x, knots=[2, 3], constraints=[1, 0, 0, 0])",
        "poly(x, 4)",
        "poly(x, 2, raw=True)",
    ],
)
def test_a_saved_basis_is_formulaics_and_holds_only_our_own_names(term):
    design = pickle.loads(pickle.dumps(from_formula(f"y ~ {term}", trial())))
    theirs = formulaic.model_matrix(term, trial())
    assert_allclose(design.new_exog(trial()[7:9])[0], theirs[7:9], atol=1e-12)
    (state,) = design.coding.scope.transforms.values()
    assert state.keys() <= {"knots", "constraints", "centres", "squares"}


def test_a_file_needs_nothing_of_patsys():
    from patsy import Helmert, bs  # noqa: F401 (the formula uses them)

    design = from_formula("y ~ bs(x, df=4) + C(arm, Helmert)", trial())
    content = pickle.dumps(design)
    assert b"patsy" not in content
    assert_allclose(pickle.loads(content).new_exog(trial()[:2])[0], design.exog[:2])


@pytest.mark.parametrize("term", ["scale(day)", "center(day)", "poly(day, 2)", "bs(day, df=3)"])
def test_a_transform_refuses_dates_as_a_bare_term_does(term):
    data = trial().assign(day=lambda rows: pd.date_range("2020", periods=len(rows)))
    with pytest.raises(ValueError, match="dates or times"):
        from_formula(f"y ~ {term}", data)


@pytest.mark.parametrize("term", ["poly(np.log(dose), 2)", "bs(np.log(dose), df=3)"])
def test_an_infinite_value_spoils_only_its_own_row(term):
    data = trial().assign(dose=lambda rows: np.arange(len(rows)) % 6)
    found = from_formula(f"y ~ {term}", data, subset=data["dose"] > 0)
    assert_allclose(found.exog, from_formula(f"y ~ {term}", data[data["dose"] > 0]).exog)
    with pytest.raises(ValueError, match="infinite"):
        from_formula(f"y ~ {term}", data)


@pytest.mark.parametrize("term", ["I(held.x)", "I(named['x'])", "label.map(table)"])
def test_a_series_is_paired_by_its_labels_however_it_is_reached(term):
    data = trial().reset_index(drop=True).assign(label=lambda rows: "row " + rows.index.astype(str))
    held, named = SimpleNamespace(x=data["x"]), {"x": data["x"]}  # noqa: F841
    table = data.set_index("label")["x"]  # noqa: F841
    shuffled = data.sample(frac=1, random_state=0)
    assert_allclose(from_formula(f"y ~ {term}", shuffled).exog[:, 1], shuffled["x"])


@pytest.mark.parametrize("term", ["log(v, 2)", "log(v, base=2)"])
def test_log_takes_a_base_as_in_r(term):
    data = trial()
    res = ebglm.EBNormalRegression.from_formula(f"y ~ {term}", data, se="v").fit()
    assert_allclose(res.model.exog[:, 1], np.log2(data["v"]))
    assert_allclose(pickle.loads(pickle.dumps(res)).predict(data[:3]), res.fittedvalues[:3])
