"""A boolean in any term gets the columns that R's model.matrix gives it."""

import numpy as np
import pandas as pd
import pytest
from numpy.linalg import matrix_rank
from numpy.testing import assert_allclose

import ebglm
from ebglm.design import from_formula
from tests.support import PEERS

DATA = pd.read_csv(PEERS / "booleans.csv")
COLUMNS = pd.read_csv(PEERS / "booleans_columns.csv", index_col=["formula", "column"])
DATA = DATA.assign(y=np.sin(np.arange(len(DATA))), g=np.arange(len(DATA)) % 5)


def in_order(columns):
    return np.array(sorted(map(tuple, np.round(columns, 9))))


@pytest.mark.parametrize("right", COLUMNS.index.unique("formula"))
def test_columns_are_those_of_r(right):
    theirs = COLUMNS.xs(right).to_numpy()
    design = from_formula(f"y ~ {right}", DATA)
    ours = design.exog.T
    if matrix_rank(theirs) == len(theirs):
        assert_allclose(in_order(ours), in_order(theirs))
    else:  # R leaves a redundant column to the fit
        assert len(ours) == matrix_rank(theirs) == matrix_rank(np.vstack([ours, theirs]))
    (term,) = from_formula(f"y ~ ({right} | g)", DATA, random=True).random
    assert_allclose(term.exog, design.exog)
    for new in (DATA[:1], DATA[5:7].convert_dtypes(), DATA[9:].astype({"p": int, "q": object})):
        assert_allclose(design.new_exog(new)[0], design.exog[new.index])


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("p * x", "Intercept p x p:x"),
        ("p / x", "Intercept p p[False]:x p[True]:x"),
        ("0 + p + q", "p[False] p[True] q"),
    ],
)
def test_the_column_for_true_alone_has_the_plain_name(right, names):
    assert from_formula(f"y ~ {right}", DATA).exog_names == names.split()


@pytest.mark.parametrize("dtype", ["boolean", object])
def test_a_gap_in_a_boolean_drops_its_row(dtype):
    data = DATA.astype({"p": dtype})
    data.loc[3, "p"] = None
    assert_allclose(from_formula("y ~ p/x", data).exog, from_formula("y ~ p/x", DATA.drop(3)).exog)


def test_two_spellings_give_the_same_marginal_means():
    nested, crossed = (
        ebglm.EBNormalRegression.from_formula(f"y ~ {right}", DATA, se=1).fit().marginal_means("p")
        for right in ("p / x", "p * x")
    )
    assert_allclose(*(pd.DataFrame(means.summary_frame()) for means in (nested, crossed)))
