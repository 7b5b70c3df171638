"""Random terms in formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ebglm.design import from_formula
from ebglm.design.observe import observe
from tests.frames import trial


def build(formula, data=None, **options):
    return from_formula(formula, trial() if data is None else data, random=True, **options)


@pytest.mark.parametrize(
    ("right", "fixed", "random"),
    [
        ("(1 | lab)", "Intercept", ["lab: Intercept"]),
        ("(1|lab) + x - 1", "x", ["lab: Intercept"]),
        ("0 + x + (x | lab) + v", "x v", ["lab: Intercept x"]),
        ("x + (x || lab)", "Intercept x", ["lab: Intercept", "lab: x"]),
        ("(0 + flag:x | lab)", "Intercept", ["lab: flag[False]:x flag[True]:x"]),
        ("(0 + arm | lab)", "Intercept", ["lab: arm[high] arm[low] arm[mid]"]),
        ("(0 + arm || lab)", "Intercept", ["lab: arm[high]", "lab: arm[low]", "lab: arm[mid]"]),
        ("(1 | arm/lab)", "Intercept", ["arm: Intercept", "arm:lab: Intercept"]),
        ("(1 | arm:lab) + (1 | `year`)", "Intercept", ["arm:lab: Intercept", "year: Intercept"]),
        (
            "(1 | flag/arm/lab)",
            "Intercept",
            ["flag: Intercept", "flag:arm: Intercept", "flag:arm:lab: Intercept"],
        ),
        (
            "I((x > 2) | flag) + (I((x > 2) | flag) | C(lab // 2))",
            "Intercept I((x > 2) | flag)",
            ["C(lab // 2): Intercept I((x > 2) | flag)"],
        ),
        (". - arm - flag + (1 | lab)", "Intercept x year v", ["lab: Intercept"]),
    ],
)
def test_the_terms_that_a_formula_stands_for(right, fixed, random):
    design = build(f"y ~ {right}")
    assert " ".join(design.exog_names) == fixed
    assert [f"{term.name}: {' '.join(term.exog_names)}" for term in design.random] == random
    assert design.coding.formula == f"y ~ {right}"


def test_groups_and_columns_follow_the_rows_that_stay():
    data = trial().astype({"lab": float})
    data.loc["r0", "lab"] = data.loc["r5", "v"] = np.nan
    design = build("y ~ x + (v | arm:lab)", data, subset=data["lab"] != 3)
    kept, (term,) = data[data["lab"] != 3].dropna(), design.random
    assert design.dropped == 2
    assert_allclose(term.exog, np.column_stack([np.ones(len(kept)), kept["v"]]))
    pairs = list(zip(kept["arm"], kept["lab"], strict=True))
    assert term.groups.levels[term.groups.codes].tolist() == pairs
    assert len(term.groups.levels) == len(set(pairs))


def test_new_rows_are_coded_as_the_fitted_ones_even_without_the_data():
    data = trial()
    design = build("y ~ x + (center(v) + arm || lab)")
    bare = pickle.loads(pickle.dumps(design.without_rows()))
    assert not any(len(term.exog) + len(term.groups.levels) for term in bare.random)
    for read in (observe(bare, data[8:12]).random, bare.new_random(data[8:12])):
        for new, old in zip(read, design.random, strict=True):
            assert_allclose(new.exog, old.exog[8:12])
            assert_array_equal(new.groups.among(old.groups.levels), 2)
    assert observe(bare, data.assign(lab=data["lab"].where(data["lab"] > 0))).dropped == 4
    with pytest.raises(ValueError, match="no column 'lab'"):
        observe(bare, data.drop(columns="lab"))


def test_rows_to_be_predicted_may_have_known_new_or_no_groups():
    design = build("y ~ (1 | arm/lab)")

    def found(new):
        pairs = zip(design.new_random(new), design.random, strict=True)
        return [new.groups.among(old.groups.levels).tolist() for new, old in pairs]

    new = pd.DataFrame({"arm": ["high", "high", "none", None], "lab": [1.0, 99, 1, 1]})
    assert found(new) == [[0, 0, -1, -1], [1, -1, -1, -1]]
    assert found({"arm": "low"}) == found(pd.Series({"arm": "low"})) == [[1], [-1]]
    for lookalike in ({"arm": "low ", "lab": 1}, {"arm": "low", "lab": "1"}):
        with pytest.raises(ValueError, match="differ only in padding, spacing or type"):
            found(lookalike)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(1 | C(lab > 99))", "'C.lab > 99.' has one level"),
        ("(1 | lab) + (x | lab)", "both give 'lab' the effect 'Intercept'"),
        ("x * (1 | lab)", "by itself"),
        ("x - (1 | lab)", "by itself"),
        ("(x + (1 | lab))", "inside other brackets"),
        ("(1 | )", r"\(1 \| \)' cannot be read"),
        ("(0 | lab)", "cannot be read"),
        ("(x | 1)", "needs a column of labels"),
        ("(1 | labs)", "no column 'labs'"),
        ("(y | lab)", "also a term"),
        ("(x + I(2 * x) | lab)", r"In the random term .* is determined"),
    ],
)
def test_bad_terms_are_refused_by_name(right, message):
    with pytest.raises(ValueError, match=message):
        build(f"y ~ {right}")


def test_a_model_without_random_terms_names_the_one_that_it_was_given():
    with pytest.raises(ValueError, match=r"'\(x \| lab\)' is a random term"):
        from_formula("y ~ x + (x | lab)", trial())
