"""Every entry point gives the same result from every kind of frame, and changes none of them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm import EBNormalRegression, EBOddsRatioRegression, EBPearson, EBVarianceWLS

FRAMES = {
    "arrow": pa.Table.from_pandas,
    "arrow-backed": lambda data: pa.Table.from_pandas(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "arrow from polars": lambda data: pa.table(pl.from_pandas(data)),
}
COUNTS = {"treated": ("a", "b"), "control": ("c", "d")}
MEANS = {"treated": ("y", "v", "b"), "control": ("x", "v", "d")}


def studies(seed):
    """Columns of each common type, most of them with a gap."""
    rng, rows = np.random.default_rng(seed), 48
    data = pd.DataFrame(
        {
            "y": rng.normal(size=rows),
            "x": rng.normal(size=rows),
            "v": rng.uniform(0.2, 1, rows),
            "r": rng.uniform(-0.5, 0.5, rows),
            "id": pd.array(20240101000000000 + np.arange(rows) // 6),
            "time": np.arange(rows) % 6,
            "cases": rng.integers(5, 20, (8, 6)).cumsum(axis=1).ravel(),
            "share": np.repeat(np.linspace(0.1, 0.9, 8), 6),
            "text": rng.choice(["b", "a", "c"], rows).astype(object),
            "flag": pd.array(rng.random(rows) < 0.8),
            "pair": np.resize([1.0, 2.0], rows),
            **{cell: pd.array(rng.integers(4, 30, rows)) for cell in "abcd"},
        }
    )
    for row, name in zip(rng.permutation(rows), ["y", "x", "id", "text", "flag"], strict=False):
        data.loc[row, name] = None
    return data


def select(frame, *names):
    return frame[list(names)] if isinstance(frame, pd.DataFrame) else frame.select(list(names))


def normal(frame, **options):
    return EBNormalRegression.from_formula("y ~ x + text + flag", frame, se="v", **options)


def from_columns(frame):
    res = EBNormalRegression(frame["y"], select(frame, "x", "a"), se=frame["v"]).fit()
    return np.r_[res.params, res.predict(select(frame, "a", "x"))]


def many(frame):
    errors = select(frame, "b", "a")
    return EBNormalRegression.fit_many(select(frame, "a", "b"), select(frame, "x"), se=errors).bse


def pearson(frame):
    return EBPearson.from_formula("a ~ 1", frame, "poisson", exposure="b").fit("conjugate").params


ENTRY_POINTS = {
    "normal": lambda frame: normal(frame).fit().shrunken(),
    "prediction": lambda frame: normal(frame).fit().get_prediction(frame).summary_frame(),
    "subset": lambda frame: (
        EBNormalRegression.from_formula("y ~ x", frame, se=frame["v"], subset=frame["flag"]).exog
    ),
    "clusters": lambda frame: normal(frame).fit(cov_type="cluster", groups=frame["time"]).bse,
    "columns": from_columns,
    "dict of columns": lambda frame: (
        normal({n: frame[n] for n in ["y", "x", "v", "text", "flag"]}).exog
    ),
    "many": many,
    "variance": lambda frame: EBVarianceWLS.from_formula("y ~ x", frame, groups="id").fit().params,
    "variance columns": lambda frame: EBVarianceWLS(frame["y"], groups=frame["id"]).fit().params,
    "summary": lambda frame: (
        EBVarianceWLS.from_summary("y ~ text", frame, nobs="a", variance="v").fit().params
    ),
    "moderated": lambda frame: ebglm.moderate_variances(frame["v"], frame["a"]).variances,
    "odds ratios": lambda frame: EBOddsRatioRegression.from_formula("~ x", frame, **COUNTS).exog,
    "odds ratio columns": lambda frame: (
        EBOddsRatioRegression(
            treated=(frame["a"], frame["b"]), control=(frame["c"], frame["d"])
        ).endog
    ),
    "pearson": pearson,
    "pearson columns": lambda frame: EBPearson(frame["a"], "poisson", exposure=frame["b"]).endog,
    "coefficients": lambda frame: ebglm.group_coefficients("y ~ x", frame, groups="id", term="x"),
    "growth": lambda frame: ebglm.exponential_growth(
        frame, cumulative="cases", time="time", groups="id"
    ),
    "subpopulations": lambda frame: ebglm.subpopulation_growth(
        frame, time="time", cumulative="cases", share="share", groups="id"
    ),
    "efficiency": lambda frame: ebglm.estimator_efficiency(frame["a"], 8, select(frame, "v", "r")),
    "log odds ratios": lambda frame: ebglm.log_odds_ratios(frame, **COUNTS),
    "log risk ratios": lambda frame: ebglm.log_risk_ratios(frame, **COUNTS),
    "risk differences": lambda frame: ebglm.risk_differences(frame, **COUNTS),
    "mean differences": lambda frame: ebglm.mean_differences(frame, **MEANS),
    "hedges": lambda frame: ebglm.hedges_g(frame, **MEANS),
    "fisher": lambda frame: ebglm.fisher_z(frame, correlation="r", nobs="a"),
    "groups": lambda frame: ebglm.summarize_groups(frame, response="y", groups=["id", "text"]),
    "allocation": lambda frame: ebglm.allocation_influence(
        frame, population="pair", point={"x": 0, "y": 1}
    ),
}


@pytest.mark.filterwarnings("ignore:No estimate for:ebglm.EBWarning")
@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("seed", [0, 1])
def test_every_kind_of_frame_gives_the_same(entry, seed):
    expected = ENTRY_POINTS[entry](studies(seed))
    for kind, convert in FRAMES.items():
        found = ENTRY_POINTS[entry](convert(studies(seed)))
        if isinstance(found, pd.DataFrame) and isinstance(expected, pd.DataFrame):
            assert found.index.tolist() == expected.index.tolist(), kind
            assert found.columns.tolist() == expected.columns.tolist(), kind
            assert_allclose(numbers(found), numbers(expected), rtol=1e-10, err_msg=kind)
        else:
            assert_allclose(found, expected, rtol=1e-10, err_msg=kind)


def numbers(table):
    return table.select_dtypes("number").to_numpy(float, na_value=np.nan)


@pytest.mark.filterwarnings("ignore:No estimate for:ebglm.EBWarning")
@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_the_data_are_left_alone_even_if_the_result_is_renamed(entry):
    data = studies(0).fillna({"y": 0, "x": 0, "text": "a", "flag": True}).rename_axis("row")
    before = data.copy()
    before.index, before.columns = data.index.copy(), data.columns.copy()
    for axis in getattr(ENTRY_POINTS[entry](data), "axes", []):
        axis.names = ["renamed"] * axis.nlevels
    pd.testing.assert_frame_equal(data, before)


def test_renaming_one_answer_renames_no_other():
    data = studies(0).dropna().rename_axis("row")
    res = normal(data).fit()

    def answers():
        influence, prediction = res.get_influence(), res.get_prediction(data).summary_frame()
        return [
            res.resid,
            res.predict(),
            res.predict(data),
            res.shrunken(),
            influence.dffits,
            prediction,
        ]

    for answer in answers():
        answer.index.name = "renamed"
    assert {answer.index.name for answer in [data, *answers()]} == {"row"}


@pytest.mark.parametrize("kind", ["arrow", "arrow-backed", "enum", "arrow from an enum"])
def test_ordered_levels_keep_their_order(kind):
    levels = ["low", "mid", "high"]
    data = pd.DataFrame({"f": pd.Categorical(levels * 4, levels, ordered=True), "y": range(12)})
    enum = pl.DataFrame({"f": pl.Series(levels * 4, dtype=pl.Enum(levels)), "y": range(12)})
    frame = FRAMES[kind](data) if kind in FRAMES else enum if kind == "enum" else pa.table(enum)
    model = EBNormalRegression.from_formula("y ~ C(f, contr.poly)", frame, se=1)
    assert_allclose(model.exog[:3, 1], np.array([-1, 0, 1]) / np.sqrt(2), atol=1e-12)
    assert ebglm.summarize_groups(frame, response="y", groups="f").index.tolist() == levels


def test_long_identifiers_stay_apart():
    for convert in FRAMES.values():
        res = EBVarianceWLS.from_formula("y ~ 1", convert(studies(0)), groups="id").fit()
        assert res.group_variances().index.tolist() == [20240101000000000 + i for i in range(8)]


def test_groups_are_not_split_by_spelling():
    data = pd.DataFrame({"g": ["\u00e9", "e\u0301", "a"] * 2, "y": np.arange(6.0)})
    with pytest.raises(ValueError, match="Unicode spelling"):
        ebglm.summarize_groups(data, response="y", groups="g")


def test_arrows_other_types():
    x = np.arange(9.0)
    table = pa.table(
        {
            "y": [Decimal(f"{value**2}") for value in x],
            "g": [1.0, 2, np.nan] * 3,
            "when": pd.date_range("2020", periods=9, freq="h", tz="Asia/Tokyo"),
            "unused": [{"a": [1]}] * 9,
        }
    )
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table)):
        model = EBNormalRegression.from_formula("y ~ C(g) + I(when.dt.hour)", frame, se=1)
        assert_allclose(np.c_[model.endog, model.exog[:, 2]], np.c_[x**2, x][x % 3 < 2])
