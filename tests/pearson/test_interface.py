import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import ebglm
from ebglm import EBPearson, EBPearsonResults

X = [0, 1, 1, 2, 4, 9]


@pytest.fixture(scope="module")
def data():
    labels = pd.Index(["<b>", "50%_a&b", "$x$", "=1+1", "e", "e", "g", "h"], name="ward")
    columns = {"n falls": [0, 3, None, 12, 7, 1, 30, 4], "beds": [2, 3, 1, 4, 5, 2, 6, 2.5]}
    return pd.DataFrame(columns, index=labels)


@pytest.fixture(scope="module")
def fit(data):
    return EBPearson.from_formula("`n falls` ~ 1", data, exposure="beds").fit()


def test_tables_keep_the_labels_of_complete_rows(data, fit):
    table, kept = fit.shrunken(), data.dropna()
    assert list(table) == ["observed", "fitted", "estimate", "std_err", "lower", "upper"]
    assert table.index.equals(kept.index) and fit.posterior_probability(1).index.equals(kept.index)
    assert table["observed"].tolist() == (kept["n falls"] / kept["beds"]).tolist()
    with pytest.raises(ValueError, match=r"n falls.*missing in row '\$x\$'"):
        EBPearson.from_formula("`n falls` ~ 1", data, missing="raise")


def test_every_way_in_gives_the_same_fit(data, fit):
    kept = data.dropna()
    models = [
        EBPearson(data["n falls"], exposure=data["beds"]),
        EBPearson(kept["n falls"].to_numpy("int8"), exposure=kept["beds"].tolist()),
        EBPearson.from_formula("`n falls` ~ 1", data.convert_dtypes(), exposure="beds"),
        EBPearson.from_formula(
            "`n falls` ~ 1", pl.DataFrame(kept.to_dict("list")), exposure="beds"
        ),
    ]
    assert all(model.fit("conjugate").prior == fit.conjugate_prior for model in models)


def test_one_number_serves_as_a_column():
    model = EBPearson.from_formula("x ~ 1", {"x": [*X, 99]}, "binomial", trials=10, subset=range(6))
    same = EBPearson(X, "binomial", trials=[10] * 6)
    assert model.fit("conjugate").prior == same.fit("conjugate").prior


def test_summary_keeps_labels_as_text(fit):
    summary = fit.summary()
    assert str(fit.prior) in repr(fit) and "7 observations" in repr(fit.model)
    assert "Rows left out for missing values: 1" in summary.as_text()
    assert "&lt;b&gt;" in fit._repr_html_() and "<b>" not in summary.as_html()
    assert r"50\%\_a\&b" in summary.as_latex() and "\n'=1+1" in summary.as_csv()
    assert_frame_equal(fit.summary2().tables[2], fit.shrunken().drop(columns="fitted"))


def test_save_and_load(fit):
    fit.save(file := io.BytesIO())
    assert b"ebglm.pearson" not in file.getvalue()
    loaded = EBPearsonResults.load(io.BytesIO(file.getvalue()))
    assert loaded.prior == fit.prior
    assert loaded.summary().as_text() == fit.summary().as_text()


def test_changing_a_table_leaves_the_results(fit):
    table = fit.shrunken(interval="plugin")
    before = table.copy()
    table.iloc[:, :] = 0
    assert_frame_equal(fit.shrunken(interval="plugin"), before)


def test_criteria_count_the_parameters(fit):
    conjugate = fit.model.fit("conjugate")
    assert (fit.aic, conjugate.bic) == (8 - 2 * fit.llf, 2 * np.log(7) - 2 * conjugate.llf)


def test_chosen_bins(fit):
    table = fit.fitted_frequencies([-1, 0, 5, np.inf])
    assert table["observed"].tolist() == [1, 3, 3]
    assert table.sum().tolist() == pytest.approx([7] * 4)


@pytest.mark.parametrize(
    ("x", "family", "known", "message"),
    [
        ([*X, -1], "poisson", {}, "'y' is negative in row 6"),
        ([*X, 1.5], "poisson", {}, "'y' is fractional in row 6"),
        ([*X, np.inf], "poisson", {}, "infinite in row 6"),
        ([*X, "a"], "poisson", {}, "must hold numbers"),
        (X, "poisson", {"exposure": [1, 1, 0, 1, 1, 1]}, "'exposure' must be positive.*row 2"),
        (X, "poisson", {"trials": 9}, "trials= belongs to family='binomial'"),
        (X, "poisson", {"freq_weights": 0.5}, "'freq_weights' is fractional"),
        (X, "poisson", {"freq_weights": 0}, "0 observations are too few"),
        (X[:4], "poisson", {}, "4 observations are too few"),
        (X, "binomial", {}, "needs trials="),
        (X, "binomial", {"trials": 8}, "at most 'trials', but is 9 in row 5"),
        ([0, 1, 2, 3, 1], "binomial", {"trials": 3}, "'trials' must reach 4"),
        (X, "gamma", {"shape": 2}, "must be positive, but is 0 in row 0"),
        (X, "uniform", {}, "must be positive"),
        (X, "chi-square", {"df": 2}, "must be positive"),
        (X, "normal", {}, "exactly one of variance= and se="),
        (X, "normal", {"se": 1, "variance": 1}, "exactly one"),
        (X, "normal", {"se": -1}, "'se' must be positive"),
        (X, "normal", {"variance": 1e-200}, "be in units"),
        (X, "normal-variance", {"mean": 1}, "differ from the mean.*rows 1, 2"),
        (X, "Poisson", {}, "family must be one of 'poisson'"),
    ],
)
def test_bad_data_are_refused_by_name(x, family, known, message):
    with pytest.raises(ValueError, match=message):
        EBPearson(x, family, **known)


def test_moments_need_four_trials_in_every_row():
    model = EBPearson(X, "binomial", trials=[3, 9, 9, 9, 9, 9])
    with pytest.raises(ValueError, match=r"'trials' must be 4 or more.*row 0"):
        model.fit("moments")
    assert 0 < model.fit().prior.mean() < 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.model.fit("mle"), "method must be one of"),
        (lambda fit: fit.model.fit(estimates="mode"), "estimates must be one of"),
        (lambda fit: fit.model.fit(strict=True), "moments"),
        (lambda fit: fit.shrunken(alpha=95), "alpha must lie"),
        (lambda fit: fit.shrunken(interval="cox"), "interval must be one of"),
        (lambda fit: fit.prior_probability(0, 1, "cox"), "interval must be one of"),
        (lambda fit: fit.posterior_probability(2, 1), "at most upper"),
        (lambda fit: fit.posterior_probability(np.nan), "at most upper"),
        (lambda fit: fit.posterior_probability([1, 2]), "one number"),
        (lambda fit: fit.fitted_frequencies([2, 1]), "rising edges"),
        (lambda fit: fit.fitted_frequencies(0), "bins must be"),
        (lambda fit: EBPearson.from_formula("x ~ z", {"x": X, "z": X}), "no covariates"),
    ],
)
def test_bad_options_are_refused(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


@pytest.mark.parametrize(
    ("family", "known", "regression"),
    [
        ("poisson", {"exposure": 2}, "EBGLM"),
        ("binomial", {"trials": 12}, "EBGLM"),
        ("normal", {"se": 1}, "EBNormalRegression"),
        ("gamma", {"shape": 2}, None),
    ],
)
def test_the_remedies_for_covariates_work(family, known, regression):
    data = pd.DataFrame({"x": np.add(X * 2, 1), "z": [0] * 6 + [1] * 6})
    ending = f"Or use {regression}" if regression else "with subset="
    with pytest.raises(ValueError, match=rf"{ending}\.$"):
        EBPearson.from_formula("x ~ z", data, family, **known)
    group = EBPearson.from_formula("x ~ 1", data, family, **known, subset=data["z"] == 0)
    assert group.fit("conjugate").nobs == 6
    if regression:
        known = known | {"family": family} if regression == "EBGLM" else known
        fit = getattr(ebglm, regression).from_formula("x ~ z", data, **known).fit()
        assert len(fit.shrunken()) == 12


def test_the_method_may_be_in_capitals(fit):
    assert_frame_equal(fit.model.fit("ML").shrunken(), fit.shrunken())
