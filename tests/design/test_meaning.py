"""A term means what it would in R, or what it plainly says, or is refused."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy import stats  # noqa: F401 (the formulas use it)

import ebglm
from ebglm.design import from_arrays, from_formula
from tests.frames import trial

NAN = np.nan
DOSES = pd.DataFrame({"mg": [1.0, 4, 9], "note": "private"}, ["low", "mid", "high"])


def columns(terms, data=None):
    return from_formula(f"y ~ {terms}", trial() if data is None else data).exog[:, 1:]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("I(lab^2)", lambda d: [d.lab**2]),
        ("I(lab^2/3 - 1)", lambda d: [d.lab**2 / 3 - 1]),
        ("I(x^(2/3))", lambda d: [np.cbrt(d.x**2)]),
        ("I(-x^2)", lambda d: [-(d.x**2)]),
        ("I(year^-1)", lambda d: [1 / d.year]),
        ("x + x**2", lambda d: [d.x, d.x**2]),
        ("x + np.log(x)^2 + v:x^0.5", lambda d: [d.x, np.log(d.x) ** 2, d.v * d.x**0.5]),
        ("(x + v)^2", lambda d: [d.x, d.v, d.x * d.v]),
        ("I(flag + (x > 3))", lambda d: [1 * d.flag + 1 * (d.x > 3)]),
        ("I(flag - (x > 3))", lambda d: [1 * d.flag - 1 * (d.x > 3)]),
        ("I(-flag)", lambda d: [-1 * d.flag]),
        ("I(x > 2 & v < 0.5 | lab == 3)", lambda d: [(d.x > 2) & (d.v < 0.5) | (d.lab == 3)]),
        ("I(lab > 1 & flag)", lambda d: [(d.lab > 1) & d.flag]),
        ("I((lab & 1) == 0)", lambda d: [d.lab % 2 == 0]),
        ("I(2 < x < 4)", lambda d: [d.x.between(2, 4)]),
        ("I(arm + ')^' == 'low)^')", lambda d: [d.arm == "low"]),
        ("x %in% C(flag)", lambda d: [d.x * ~d.flag, d.x * d.flag]),
        ("x.sort_values().cumsum()", lambda d: [[d.x[d.x <= one].sum() for one in d.x]]),
        ("x.sub(3).abs()", lambda d: [abs(d.x - 3)]),
        ("x * v - x:v", lambda d: [d.x, d.v]),
    ],
)
def test_syntax(terms, expected):
    assert_allclose(columns(terms), np.column_stack(expected(trial())).astype(float))


def test_a_terms_name_shows_how_it_was_read():
    design = from_formula("y ~ x^2 + I(lab > 1 & flag)", trial())
    assert design.exog_names[1:] == ["I(x ** 2)", "I((lab > 1) & flag)"]


@pytest.mark.parametrize(
    "terms", ["x + x*x", "x + x:x", "x - v", "(x - 1)^2", "(x + 1)**2", "x / x", "2:x"]
)
def test_no_written_term_vanishes(terms):
    with pytest.raises(ValueError, match=r"inside I\("):
        columns(terms)


def test_one_or_the_other_is_not_a_power():
    with pytest.raises(ValueError, match="write '!='"):
        columns("I(flag ^ (x > 3))")


def high(x):
    return x > 3


def filled(x):
    return x.fillna(0) + 1


def imputed(x):
    return x.fillna(x.mean())


def chosen(x):
    return np.where(np.isnan(x), 9, x)


def half_filled(first, second):
    return first.fillna(0) + (second > 2)


def capped(x):
    x[x > 4] = 4
    return x


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("x.between(0, 4)", [1, NAN, 0, 1]),
        ("x.gt(1)", [0, NAN, 1, 1]),
        ("np.digitize(x, [2, 4])", [0, NAN, 2, 1]),
        ("high(x)", [0, NAN, 1, 0]),
        ("I(x ** 0 + z)", [2, NAN, 1, 1]),
        ("np.where(x > 2, 1, z)", [1, NAN, 1, 1]),
        ("I(g == 'a')", [1, 0, NAN, NAN]),
        ("g.astype(str).str.len()", [1, 2, NAN, NAN]),
        ("I((x > 2) & (z < 1))", [0, NAN, 1, 1]),
        ("I((x > 2) + z.fillna(0))", [1, NAN, 1, 1]),
        ("I(z * (x > 2).mean())", [2 / 3, 2 / 3, 0, 0]),
        ("lag(x > 2)", [NAN, 0, NAN, 1]),
        ("x.fillna(0)", [1, 0, 5, 3]),
        ("{(x > 2).fillna(True)}", [0, 1, 1, 1]),
        ("filled(x)", [2, 1, 6, 4]),
        ("imputed(x)", [1, 3, 5, 3]),
        ("x.fillna(x.groupby(z).transform('mean'))", [1, 1, 5, 3]),
        ("x.replace(np.nan, 7)", [1, 7, 5, 3]),
        ("x.isna()", [0, 1, 0, 0]),
        ("I(x.notna() & (x > 2))", [0, 0, 1, 1]),
        ("I(x.isna() | (x > 4))", [0, 1, 1, 0]),
        ("np.where(np.isnan(x), 9, x)", [1, 9, 5, 3]),
        ("np.where(z == 0, x, 0)", [0, 0, 5, 3]),
        ("np.select([x.isna(), x > 2], [7, x], 1)", [1, 7, 5, 3]),
        ("x.where(x.notna(), z)", [1, 1, 5, 3]),
        ("np.nanmax([x, z], axis=0)", [1, 1, 5, 3]),
        ("data['z']", [1, 1, 0, 0]),
        ("chosen(x)", [1, 9, 5, 3]),
        ("half_filled(z, x)", [1, NAN, 1, 1]),
        ("half_filled(x, z)", [1, 0, 5, 3]),
    ],
)
@pytest.mark.parametrize("nullable", [False, True])
def test_gaps(term, expected, nullable):
    data = pd.DataFrame(
        {"y": 1.0, "x": [1, NAN, 5, 3], "z": [1, 1, 0, 0], "g": ["a", "bb", None, " "]}
    )
    data = data.convert_dtypes() if nullable else data
    design = from_formula(f"y ~ 0 + {term}", data, spare=0)
    assert_allclose(pd.Series(design.exog[:, -1], design.index).reindex(data.index), expected)


def looped(x):
    return np.array([value > 3 for value in x])


@pytest.mark.parametrize("term", ["looped(x)", "x.map(lambda value: value > 3)"])
def test_a_function_that_cannot_be_followed_does_not_fill_gaps(term):
    data = trial()
    data.loc["r4", "x"] = NAN
    with pytest.warns(ebglm.EBWarning, match="row 'r4', where its input is missing"):
        design = from_formula(f"y ~ {term}", data)
    assert design.dropped == 1
    assert np.isnan(design.new_exog(data)[0][4]).all()


def test_a_term_cannot_change_the_data_or_the_random_stream():
    data = trial().rename(columns={"v": "a b"})
    before, stream = data.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    design = from_formula("y ~ capped(x) + I(`a b` * `a b`)", data)
    assert_allclose(design.new_exog(data)[0][:, 1], np.minimum(before["x"], 4))
    pd.testing.assert_frame_equal(data, before)
    assert (np.random.get_state()[1] == stream).all()  # noqa: NPY002


def cube(k):
    return k**3


def digits(k):
    return k.astype(str).str.len()


def test_the_users_function_gets_whole_numbers_as_they_are():
    assert_allclose(columns("digits(lab)")[:, 0], 1 + (trial()["lab"] > 9))


def test_whole_numbers_do_not_wrap_round_in_the_users_function():
    data = trial().assign(people=lambda d: d["year"] * 10**4)
    assert_allclose(columns("cube(people)", data)[:, 0], data["people"].astype(float) ** 3)


def winsorised(x):
    return np.minimum(x, np.sort(x)[-2:][0])


def all_but_one(x):
    """Only the largest value is changed, and only among others."""
    values = np.array(x)
    return np.where((values == values.max()) & (len(values) > 1), 0, values)


def weighted(x):
    return x * np.linspace(1, 2, 60)


@pytest.mark.parametrize(
    "term",
    [
        "C(pd.cut(x, 3))",
        "winsorised(x)",
        "all_but_one(x)",
        "weighted(x)",
        "lag(x)",
        "x.cumsum()",
        "x.apply('rank')",
        "x.ffill().diff()",
        "lab.isin(2 * lab)",
        "x.groupby(arm).transform('mean')",
        "stats.zscore(x)",
        "np.arange(len(x))",
        "I(x - x.sort_values().to_numpy())",
        "lab.map(lambda one: one - x.mean())",
        "pd.factorize(arm)[0]",
    ],
)
def test_terms_that_join_rows_refuse_any_new_ones(term):
    design = from_formula(f"y ~ {term}", trial())
    for new in (trial()[:1], trial()[::-1]):
        with pytest.raises(ValueError, match="depends on the other rows"):
            design.new_exog(new)


def stretched(x):
    return x / max(5, np.asarray(x).max())


def test_a_function_is_checked_on_the_new_rows_too():
    design = from_formula("y ~ stretched(x)", trial())
    assert_allclose(design.new_exog({"x": [1, 4]})[0][:, 1], [0.2, 0.8])
    with pytest.raises(ValueError, match="depends on the other rows"):
        design.new_exog({"x": [1, 40]})


@pytest.mark.parametrize(
    "term",
    [
        "I(x > np.average(x))",
        "I(x - stats.trim_mean(x, 0.1))",
        "I(x - x[flag].iloc[0])",
        "C(pd.cut(x, np.quantile(x, [0, 0.5, 1]), include_lowest=True))",
        "I((day - day.min()).dt.days)",
        "stats.norm.cdf(x - 3)",
        "looped(x)",
        "I(np.array([max(a, b) for a, b in zip(x, 4 * v)]))",
        "I(rank > 'low')",
        "I(rank.cat.codes)",
        "I(x - x.sort_values().iloc[0])",
        "I(arm.astype('category').cat.codes)",
        "I(x - data.x.mean())",
        "I(DOSES.loc[arm, 'mg'].to_numpy())",
        "C(arm, levels=arm.unique())",
    ],
)
def test_terms_that_new_rows_can_reproduce(term):
    data = trial().assign(day=pd.date_range("2020", periods=60))
    data["rank"] = pd.Categorical(data["arm"], ["low", "mid", "high"], ordered=True)
    design = from_formula(f"y ~ {term}", data)
    for rows in ([59], [5, 2, 50], [4, 7]):
        new = data.iloc[rows].astype({"rank": str})
        assert_allclose(design.new_exog(new)[0], design.exog[rows])


def test_a_file_takes_a_column_of_the_callers_table_but_never_the_whole():
    assert b"private" not in pickle.dumps(from_formula("y ~ arm.map(DOSES['mg'])", trial()))
    with pytest.raises(ValueError, match="the whole table 'DOSES'"):
        pickle.dumps(from_formula("y ~ DOSES.loc[arm, 'mg']", trial()))


def test_a_constant_is_the_one_that_the_fit_saw():
    edges = [0, 3, 6]
    design = from_formula("y ~ C(pd.cut(x, edges, labels=False))", trial())
    edges[1] = 1
    assert_allclose(design.new_exog(trial()[:3])[0], design.exog[:3])


@pytest.mark.parametrize(
    "term", ["cr(x, df=4)", "cc(x, df=4)", "bs(x, df=5, include_intercept=True)"]
)
def test_a_basis_that_holds_the_constant_gives_way_to_the_intercept(term):
    with_one, without = (
        ebglm.EBNormalRegression.from_formula(f"y ~ {start} + {term}", trial(), se="v").fit()
        for start in (1, 0)
    )
    assert len(with_one.params) == len(without.params)
    assert_allclose(with_one.predict(trial()[:9]), without.fittedvalues[:9])


@pytest.mark.parametrize(
    "contrast",
    [
        "patsy.Treatment('mid')",
        "patsy.Helmert",
        "patsy.Poly([1, 2, 5])",
        "patsy.Diff()",
        "patsy.ContrastMatrix([[1, 0], [1, 1], [0, 3]], ['[a]', '[b]'])",
        "Treatment(1)",
        "Sum(omit='low')",
    ],
)
def test_patsys_contrasts(contrast):
    theirs = patsy.dmatrix(f"C(arm, {contrast})", trial())
    design = from_formula(f"y ~ C(arm, {contrast})", trial())
    assert_allclose(design.exog, theirs, atol=1e-12)
    assert design.exog_names == theirs.design_info.column_names


@pytest.mark.parametrize("term", ["arm", "(1 | arm)"])
def test_two_spellings_of_one_letter_are_refused_until_they_are_normalised(term):
    def fit(data):
        return ebglm.EBNormalRegression.from_formula(f"y ~ {term}", data, se="v").fit()

    data = trial().assign(arm=np.resize(["caf\u00e9", "tea", "milk"], 60).astype(object))
    clean = fit(data)
    data.loc["r3", "arm"] = "cafe\u0301"
    for job in (lambda: fit(data), lambda: clean.predict(data[3:4])):
        with pytest.raises(ValueError, match=r"Unicode spelling.*normalize"):
            job()
    assert_allclose(fit(data.assign(arm=data["arm"].str.normalize("NFC"))).params, clean.params)


@pytest.mark.parametrize(
    ("labels", "term", "message"),
    [
        (["a b", "a\u00a0b", "c"], "arm", "differ only in padding, spacing"),
        (["a", "\ufeffa", "c"], "arm", "differ only in padding, spacing"),
        ([0.3, 0.1 + 0.2, 1], "C(arm)", "differ only by rounding"),
        ([2e16, 2e16 + 4, NAN], "C(arm)", "long identifiers"),
        (["2021-03-01", "2021-04-01", "2022-01-31"], "arm", "'arm' holds dates stored as text"),
        (["1/3/2021", "1/4/2021", "2021-03-01 09:30"], "arm", "'arm' holds dates stored as text"),
    ],
)
def test_labels_that_are_likely_mistakes(labels, term, message):
    with pytest.raises(ValueError, match=message):
        from_formula(f"y ~ {term}", trial().assign(arm=labels * 20))


@pytest.mark.parametrize("code", [-99, 999, -9999, -666666666, 1e20])
@pytest.mark.parametrize("term", ["x", "center(x)", "bs(x, df=4)", None])
def test_a_code_for_missing_is_named(code, term):
    data = trial()
    data.loc[["r3", "r40"], "x"] = code
    with pytest.warns(ebglm.EBWarning, match="'x' is .* in rows 'r3', 'r40'"):
        from_formula(f"y ~ {term}", data) if term else from_arrays(data["y"], data[["x"]])


def test_skewed_covariates_are_not_taken_for_codes():
    rng = np.random.default_rng(0)
    for _ in range(200):
        exog = np.c_[rng.lognormal(0, 2, 30), rng.poisson(0.3, 30), np.eye(30)[0]]
        assert from_arrays(rng.normal(size=30), exog).dropped == 0  # a warning would be an error
