"""New rows of fitted groups count once each, whatever labels they happen to have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm


def halves(outcomes):
    """Two frames of one layout, each numbered from 0."""
    return [pd.DataFrame({"g": np.arange(400) % 20, "y": each}) for each in outcomes]


def test_new_rows_that_agree_with_fitted_ones_by_chance_are_counted():
    old, new = halves(np.random.default_rng(0).poisson(1 + np.arange(400) % 20 / 5, (2, 400)))
    res = ebglm.EBGLM.from_formula("y ~ (1 | g)", old, family="poisson").fit()
    means = pd.concat([old, new]).groupby("g")["y"].mean()
    for rows in new, pd.concat([old, new]):
        assert_allclose(res.shrunken(data=rows)["observed"], means)


def test_new_rows_that_mostly_agree_with_fitted_ones_need_labels_of_their_own():
    old, new = halves(np.random.default_rng(0).binomial(1, 0.15, (2, 400)))
    res = ebglm.EBGLM.from_formula("y ~ (1 | g)", old, family="binomial").fit()
    with pytest.raises(ValueError, match="labels of their own"):
        res.shrunken(data=new)
    found = res.shrunken(data=new.set_axis(new.index + len(old)))["observed"]
    assert_allclose(found, pd.concat([old, new]).groupby("g")["y"].mean())


def test_a_groups_fitted_rows_count_once_beside_new_ones_numbered_from_0():
    old, new = halves(np.random.default_rng(0).normal(np.arange(400) % 20, 3, (2, 400)))
    res = ebglm.EBVarianceWLS.from_formula("y ~ (1 | g)", old).fit()
    rows = pd.concat([old[old["g"] == 3], new[new["g"] == 3].reset_index(drop=True)])
    assert res.shrunken(data=rows)["observed"].item() == pytest.approx(rows["y"].mean())
