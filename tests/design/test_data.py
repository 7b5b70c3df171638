"""Data as users hold them give the clean result, or an error that names the column."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from ebglm.design import from_arrays, from_formula
from tests.frames import trial

FORMULA = "y ~ center(x) + I(year**2) + arm + flag"


def build(data, formula=FORMULA, v="v", lab="lab", **options):
    return from_formula(formula, data, numbers={"v": v}, labels={"lab": lab}, **options)


def assert_same(ours, theirs):
    assert ours.exog_names == theirs.exog_names
    assert_allclose(ours.exog, theirs.exog, atol=1e-12)
    assert_allclose(ours.endog, theirs.endog)
    assert_allclose(ours.numbers["v"], theirs.numbers["v"])
    assert_allclose(ours.labels["lab"].codes, theirs.labels["lab"].codes)


def gappy():
    data = trial().astype({"flag": object, "year": float, "lab": float})
    for row, name in enumerate(["y", "arm", "v", "lab", "flag", "year"]):
        data.loc[f"r{row}", name] = None
    return data


FORMS = {
    "nullable": lambda data: data.convert_dtypes(),
    "arrow dtypes": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: data.astype(object),
    "category": lambda data: data.astype({"arm": "category", "lab": "category"}),
    "unused level": lambda data: data.astype(
        {"arm": pd.CategoricalDtype(["a", "high", "low", "mid"])}
    ),
    "small integers": lambda data: data.astype({"year": "Int16"}),
    "decimals": lambda data: data.assign(x=data["x"].map(Decimal)),
    "repeated labels": lambda data: data.set_axis([0, 1] * 30),
    "dict": lambda data: data.to_dict("list"),
    "polars": lambda data: pl.from_pandas(data),
    "polars categories": lambda data: pl.from_pandas(data).cast({"arm": pl.Categorical}),
    "arrow": lambda data: pa.Table.from_pandas(data),
    "blank rows": lambda data: pd.read_csv(io.StringIO(data.to_csv(index=False) + ",,,,,,\n" * 3)),
    "blank labels": lambda data: data.fillna({"arm": " "}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("data", [trial(), gappy()], ids=["whole", "gaps"])
def test_every_form_gives_the_same_design(data, form):
    design = build(data)
    assert_same(build(FORMS[form](data)), design)
    assert_allclose(
        design.new_exog(FORMS[form](data))[0][:60], design.new_exog(data)[0], atol=1e-12
    )


def test_one_mask_drops_rows_from_every_array():
    data = gappy()
    before = data.copy()
    design = build(data, "y ~ x + year + arm + flag")
    assert_same(design, build(trial()[6:], "y ~ x + year + arm + flag"))
    assert (design.index.tolist(), design.dropped) == (data.index[6:].tolist(), 6)
    pd.testing.assert_frame_equal(data, before)
    with pytest.raises(ValueError, match="'v' is missing in row 'r2'"):
        build(data, missing="raise")


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "scale(x)",
        "bs(x, df=4)",
        "cr(x, df=3) - 1",
        "poly(x, 2)",
        "I(x > 3)",
        "C(x > 3)",
    ],
)
def test_a_transform_loses_only_the_missing_row(term):
    data = trial()
    data.loc["r7", "x"] = np.nan
    assert_same(build(data, f"y ~ {term}"), build(data.drop("r7"), f"y ~ {term}"))
    assert build(data, "y ~ I(x.fillna(0) > 3)").dropped == 0


def test_integers_do_not_wrap_round():
    data = trial().assign(big=lambda d: d["year"] * 10**7, small=lambda d: d["lab"].astype("int8"))
    design = build(data, "y ~ I(big**2) + I(small + 120)")
    assert_allclose(design.exog[:, 1:], np.c_[data["big"].astype(float) ** 2, data["lab"] + 120])


def test_series_are_paired_by_label():
    data = trial()
    assert_same(build(data, v=data["v"][::-1], lab=data["lab"][::-1]), build(data))
    with pytest.raises(ValueError, match="index of v does not match"):
        build(data, v=data["v"].reset_index(drop=True))
    design = from_arrays(data["y"], data[["x"]][::-1], numbers={"v": data["v"][::-1]})
    assert_allclose(np.c_[design.exog, design.numbers["v"]], data[["x", "v"]])


def test_an_enum_keeps_its_order():
    data = pl.from_pandas(trial()).cast({"arm": pl.Enum(["low", "mid", "high"])})
    assert build(data, "y ~ arm").exog_names[1:] == ["arm[T.mid]", "arm[T.high]"]


def test_several_columns_or_an_index_level_make_groups():
    data = trial().set_index("lab", append=True)
    groups = build(data, lab=["lab", "flag"]).labels["lab"]
    assert groups.levels[groups.codes].tolist() == list(
        zip(trial()["lab"], data["flag"], strict=True)
    )


def test_the_design_does_not_follow_later_changes_to_the_data():
    y, x, v = (trial()[name].to_numpy(copy=True) for name in "yxv")
    design = from_arrays(y, x, numbers={"v": v})
    y[:], x[:], v[:] = 0, 0, 0
    assert_allclose(np.c_[design.endog, design.exog, design.numbers["v"]], trial()[["y", "x", "v"]])


def test_arrays_drop_gaps_and_masked_values():
    y = np.ma.masked_greater([1.0, 2, 3, 99, 5, 6], 10)
    design = from_arrays(y, [[1, 0], [1, 1], [1, None], [1, 3], [1, 4], [1, 9]], numbers={"v": 2})
    assert (design.index.tolist(), design.exog_names) == ([0, 1, 4, 5], ["const", "x1"])


def reread(**options):
    return pd.read_csv(io.StringIO(trial().to_csv(index=False, **options)), sep=options["sep"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (reread(sep=";", decimal=","), "'v' must hold numbers.*decimal="),
        (
            pd.read_csv(io.StringIO(trial().to_csv(sep=";"))),
            "no column 'v'. Its columns are ';x;year",
        ),
        (trial().rename(columns={"x": " x"}), "no column 'x'. Did you mean ' x'"),
        (trial().astype({"year": str}), "'year'"),
        (trial().astype({"v": str}), "'v' must hold numbers.*to_numeric"),
        (
            trial().assign(flag=["1", "0", "n/a"] * 20),
            r"'flag' holds numbers stored as text.*C\(flag\)",
        ),
        (
            trial().assign(y=[1, 2, "<0.5"] * 20),
            "'y' must hold numbers but has text such as '<0.5' in rows 'r2'",
        ),
        (trial().assign(arm=["a", "a ", "b"] * 20), "'arm' has labels that differ only in padding"),
        (trial().assign(flag=pd.date_range("2020", periods=60)), "'flag' holds dates"),
        (trial().assign(flag=["$1.50", "$2"] * 30), "'flag' holds numbers stored as text"),
        (trial().assign(v=np.inf), "'v' is infinite"),
        (trial().assign(y=np.nan), "No observations.*'y'"),
        (pd.concat([trial(), trial()[["x"]]], axis=1), "several columns named 'x'"),
        (trial()[:0], "no rows"),
        (pl.from_pandas(trial()).lazy(), "Collect"),
    ],
)
def test_ambiguous_data_are_refused_by_name(data, message):
    with pytest.raises(ValueError, match=message):
        build(data)


def test_new_data():
    design = build(trial())
    new = (
        trial()
        .iloc[:3]
        .set_axis(["a", "a", "b"])
        .assign(x=[np.nan, 2, 3], arm=["low", None, "low"])
    )
    matrix, index = design.new_exog(new)
    assert index.equals(new.index)
    assert np.isnan(matrix).all(axis=1).tolist() == [True, True, False]
    for one in (new.iloc[2], new.iloc[2].to_dict()):
        assert_allclose(design.new_exog(one)[0], matrix[2:])
    for change, message in [
        ({"arm": "top"}, "'arm' has the unseen level 'top'"),
        ({"arm": 1}, "'arm' has the unseen level 1"),
        ({"flag": "yes"}, "'flag' must hold numbers"),
        ({"x": np.inf}, "infinite"),
    ]:
        with pytest.raises(ValueError, match=message):
            design.new_exog(new.assign(**change))


def test_one_number_serves_every_row_but_makes_no_groups():
    assert_allclose(build(trial(), v=0.5).numbers["v"], np.full(60, 0.5))
    with pytest.raises(ValueError, match="no column 3"):
        build(trial(), lab=3)
