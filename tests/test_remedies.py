"""Doing what a refusal of ``fit_many`` advises gives the right fit, not another refusal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ebglm import EBNormalRegression, EBVarianceWLS

rng = np.random.default_rng(0)
Y = pd.DataFrame(rng.normal(size=(8, 12)), list("abcdefgh")).add_prefix("gene")
W = pd.DataFrame(rng.uniform(1, 2, Y.shape), Y.index, Y.columns)
X = pd.DataFrame({"const": 1.0, "x": rng.normal(size=8)}, Y.index)
KEEP, TREND = X["x"] < X["x"].max(), Y.mean()
BY_POSITION, DROP = r"pass \.to_numpy\(\)", {"missing": "drop"}
SET_AXIS = r"pass data\.set_axis\(endog\.index\)"


def features(endog=Y, exog="~ x", data=X, weights=W, trend=TREND, subset=KEEP, **options):
    given = {"data": data, "weights": weights, "trend": trend, "subset": subset}
    return EBVarianceWLS.fit_many(endog, exog, **given, **options).pvalues


def outcomes(endog=Y, exog=X, se=W, subset=KEEP, **options):
    return EBNormalRegression.fit_many(endog, exog, se=se, subset=subset, **options).pvalues


def unlabelled(table):
    return table.reset_index(drop=True)


def with_cell(table, value):
    table = table.copy()
    table.iloc[0, 0] = value
    return table


@pytest.mark.parametrize(
    ("fit", "wrong", "advice", "remedy"),
    [
        (features, {"endog": Y.T}, "Transpose it", {"endog": Y}),
        (features, {"data": unlabelled(X)}, SET_AXIS, {"data": unlabelled(X).set_axis(Y.index)}),
        (
            features,
            {"weights": unlabelled(W)},
            f"of weights .*{BY_POSITION}",
            {"weights": W.values},
        ),
        (features, {"weights": W.add_prefix("w")}, BY_POSITION, {"weights": W.to_numpy()}),
        (features, {"trend": unlabelled(TREND)}, BY_POSITION, {"trend": TREND.to_numpy()}),
        (features, {"subset": unlabelled(KEEP)}, BY_POSITION, {"subset": KEEP.to_numpy()}),
        (features, {"data": None}, "give both", {"data": X}),
        (features, {"exog": X}, "a design and neither", {"data": None}),
        (features, {"exog": unlabelled(X), "data": None}, BY_POSITION, {"exog": X.to_numpy()}),
        (outcomes, {"exog": unlabelled(X)}, f"of exog .*{BY_POSITION}", {"exog": X.to_numpy()}),
        (outcomes, {"se": unlabelled(W)}, f"of se .*{BY_POSITION}", {"se": W.to_numpy()}),
        (outcomes, {"se": W.add_prefix("se")}, BY_POSITION, {"se": W.to_numpy()}),
        (outcomes, {"subset": unlabelled(KEEP)}, BY_POSITION, {"subset": KEEP.to_numpy()}),
    ],
)
def test_pairing_as_advised(fit, wrong, advice, remedy):
    with pytest.raises(ValueError, match=advice):
        fit(**wrong)
    assert_allclose(fit(**wrong | remedy), fit())


@pytest.mark.parametrize(
    ("fit", "keyword", "value", "advice", "instead", "options"),
    [
        (features, "endog", np.inf, 'NaN and use missing="drop"', np.nan, DROP),
        (features, "endog", np.nan, 'or use missing="drop"', np.nan, DROP),
        (features, "weights", -1, "make them 0", 0, {}),
        (features, "weights", np.nan, "make them 0", 0, {}),
        (outcomes, "endog", np.inf, 'NaN and use missing="drop"', np.nan, DROP),
        (outcomes, "endog", np.nan, 'or use missing="drop"', np.nan, DROP),
        (outcomes, "se", 0, 'NaN and use missing="drop"', np.nan, DROP),
    ],
)
def test_mending_a_cell_as_advised(fit, keyword, value, advice, instead, options):
    table, strict = Y if keyword == "endog" else W, {"missing": "raise"}
    with pytest.raises(ValueError, match=advice):
        fit(**{keyword: with_cell(table, value)}, **strict)
    mended = fit(**{keyword: with_cell(table, instead)}, **strict | options)
    assert_allclose(mended, fit(with_cell(Y, np.nan)))
