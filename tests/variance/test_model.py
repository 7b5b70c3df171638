"""`EBVarianceWLS` in a user's hands: invariances, summaries, storage and bad input."""

import io
import itertools
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod.families import links

import ebglm
from ebglm.variance.fitting import COV_TYPES, ESTIMATORS
from ebglm.variance.moments import METHODS
from tests.variance import truth

Model = ebglm.EBVarianceWLS
DATA = truth.simulate(12, offsets=0.5)
OPTIONS = [
    {"between": False},
    {"between": True},
    {"between": True, "method": "reml", "cov_type": "cluster"},
    {"estimator": "two-step", "method": "limma"},
    {"estimator": "student-t"},
]


def fit(formula, data=DATA, **options):
    return Model.from_formula(formula, data, groups="g").fit(**options)


def summarise(data):
    return data.groupby("g").agg(y=("y", "mean"), x=("x", "first"), n=("y", "size"), v=("y", "var"))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z"])
def test_units_shifts_order_labels_and_parametrisation_do_not_matter(formula, options):
    def answer(data, formula=formula, unit=1.0, shift=0.0):
        res = fit(formula, data, **options)
        table = res.get_prediction(data.sort_index()).summary_frame()
        limits = (table.drop(columns="mean_se") - shift).to_numpy().ravel() / unit
        variances = np.sort(res.group_variances()["upper"]) / unit**2
        llf = res.llf + len(data) * np.log(unit)
        if res.between and res.method == "reml":  # lme4's depends on the columns' own scales
            llf += np.log(np.abs(np.linalg.qr(res.model.exog / unit)[1].diagonal())).sum()
        return [*limits, *variances, res.prior_df, llf]

    expected = answer(DATA)
    moved = DATA.sample(frac=1, random_state=0).assign(
        g=lambda d: "lab " + (7 * d.g % 15).astype(str)
    )
    for other in (
        answer(moved),
        answer(DATA.assign(y=DATA.y * 1e-25, x=DATA.x * 1e12), unit=1e-25),
        answer(DATA.assign(y=DATA.y * 1e25, z=DATA.z * 1e-12), unit=1e25),
        answer(DATA.assign(y=DATA.y + 1e6, x=DATA.x + 1e5, z=DATA.z - 1e5), shift=1e6),
        answer(DATA, formula.replace("+ z", "+ I(z - 2 * x)").replace("~ x", "~ I(3 - x)")),
    ):
        assert_allclose(other, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "options", [*OPTIONS, pytest.param({"link": links.Log()}, id="link")], ids=str
)
def test_a_summary_gives_the_answer_of_the_raw_rows(options):
    data = DATA.assign(y=(DATA.y + 9).round(1))
    data.loc[data.g == 1, "y"] = 9.3
    with pytest.warns(ebglm.EBWarning, match="tied"):
        raw = fit("y ~ x", data, **options)
    with pytest.warns(ebglm.EBWarning, match="tied"):
        res = Model.from_summary("y ~ x", summarise(data), nobs="n", variance="v").fit(**options)
    assert_allclose([res.nobs, res.llf, res.tau2], [raw.nobs, raw.llf, raw.tau2])
    for table in ("summary_frame", "group_variances", "group_means"):
        pd.testing.assert_frame_equal(getattr(res, table)(), getattr(raw, table)())


def test_a_summary_with_a_mean_for_each_group():
    table = summarise(DATA)
    res = Model.from_summary(
        "y ~ 0 + C(g)", table.reset_index(), nobs="n", variance=table.v.to_numpy()
    )
    assert_allclose(res.fit().conf_int(), fit("y ~ 0 + C(g)").conf_int())


def test_rows_with_the_same_covariates_form_the_default_groups():
    data = DATA.assign(a=np.where(DATA.g % 3, "hi", "lo"), dose=DATA.g // 3 + 1)
    res = Model.from_formula("y ~ a + np.log(dose)", data).fit()
    named = Model.from_formula("y ~ a + np.log(dose)", data, groups=["a", "dose"]).fit()
    pd.testing.assert_frame_equal(res.group_variances(), named.group_variances())
    arrays = Model(data.y.to_numpy(), res.model.exog).fit()
    assert isinstance(arrays.params, np.ndarray)
    assert_allclose(arrays.conf_int(), res.conf_int())
    assert Model.from_formula("y ~ I(dose > 2)", data).fit().group_means().index.tolist() == [0, 1]


def test_without_replicates_it_is_a_robust_regression():
    data = DATA.assign(y=2 * DATA.z + np.random.default_rng(0).normal(size=len(DATA)))
    data.loc[data.z.idxmax(), "y"] += 1000
    for rows in (data, pd.concat([data, data[:1]])):  # one copied row is no ground for refusing
        res = Model.from_formula("y ~ z", rows).fit()
        assert not res.between
        assert abs(res.params["z"] - 2) < 3 * res.bse["z"] < 0.7


def test_missing_rows_are_dropped_and_the_data_left_alone():
    data = DATA.set_index(DATA.index % 7).astype({"g": "Int64"})
    data.iloc[0, 0], data.iloc[1, 3] = np.nan, pd.NA
    before = data.copy()
    res = fit("y ~ x + z", data)
    pd.testing.assert_frame_equal(data, before)
    assert res.weights.index.equals(data.index[2:])
    assert_allclose(res.conf_int(), fit("y ~ x + z", DATA[2:]).conf_int())
    table = summarise(DATA)
    table.loc[0, "v"] = np.nan
    assert Model.from_summary("y ~ x", table, nobs="n", variance="v").fit().ngroups == 14


@pytest.mark.parametrize(
    "options", [*OPTIONS[:3], pytest.param({"link": links.Log()}, id="link")], ids=str
)
def test_saving_and_removing_the_data(options):
    res = fit("y ~ x + z", DATA.assign(y=DATA.y + 9), **options)
    res.save(file := io.BytesIO())
    loaded = type(res).load(io.BytesIO(file.getvalue()))
    assert loaded.summary().as_text() == res.summary().as_text()
    loaded.remove_data()
    new = DATA.drop(columns="g")
    assert_allclose(*(each.get_prediction(new).summary_frame() for each in (loaded, res)))
    if res.between:
        with pytest.warns(ebglm.EBWarning, match="every group counts as a new one"):
            assert_allclose(loaded.predict(DATA), res.predict(new))
    assert "Prior df" in loaded.summary().as_latex()
    for method in (loaded.group_variances, loaded.group_means, loaded.dispersion_test):
        with pytest.raises(ValueError, match="remove_data"):
            method()


def test_the_summary_names_the_model_and_escapes_labels():
    data = truth.simulate(0, sizes=(3,) * 30, offsets=3).assign(g=lambda d: "<b>" + d.g.astype(str))
    summary = fit("y ~ x", data, between=False).summary()
    text = " ".join(summary.as_text().split())
    for part in ("Prior scale", "Lack of fit", "20 of 30 rows", "no random levels", "too short"):
        assert part in text
    assert "<b>" not in summary.as_html()


def test_finite_input_gives_a_finite_answer_or_a_value_error():
    rng = np.random.default_rng(13)
    choices = list(
        itertools.product(METHODS[:2] * 3 + METHODS, ESTIMATORS[:1] * 3 + ESTIMATORS, COV_TYPES)
    )
    answers = 0
    for seed in range(150):
        sizes = rng.choice([1, 1, 2, 3, 6], rng.integers(2, 9))
        data = truth.simulate(seed, sizes, rng.choice([0.3, 4, 100]), rng.choice([0, 5]))
        data = data.round(rng.choice([0, 1, 12]))
        method, estimator, cov_type = choices[rng.integers(len(choices))]
        formula = rng.choice(["y ~ 1", "y ~ x", "y ~ x + z", "y ~ C(g)", "y ~ C(g) + z"])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*tied replicates", ebglm.EBWarning)
            try:
                res = fit(formula, data, method=method, estimator=estimator, cov_type=cov_type)
            except ebglm.EBWarning as warning:  # such coefficients have no p-values
                assert str(warning).startswith("One cluster alone")
                continue
            except ValueError as error:
                assert type(error) is ValueError  # one of ours, and not a LinAlgError
                continue
        assert np.isfinite([*res.params, *res.bse, *res.pvalues, *res.weights, res.llf]).all()
        answers += 1
    assert answers > 80


def test_memory_is_linear():
    data = truth.simulate(14, sizes=(3,) * 20_000, offsets=1)
    tracemalloc.start()
    res = fit("y ~ x + z", data)
    tables = res.group_means(interval="cox"), res.group_variances(), res.shrunken()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert all(len(table) == 20_000 for table in tables)
    assert_allclose([res.prior_df, res.prior_scale, res.tau2], [3, 1, 1], rtol=0.1)


SINGLES = DATA.drop_duplicates("g")


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", DATA.assign(y=4.2), {}, "'y' has the one value 4.2"),
        ("y ~ x + z", DATA.assign(y=0.1 + DATA.z / 3), {}, "exactly"),
        ("y ~ x", DATA.assign(y=DATA.g**2), {}, "zero in every group"),
        ("y ~ z", DATA.assign(y=DATA.g**2), {}, "zero in every group"),
        ("y ~ x", DATA.assign(y=DATA.y * 1e200), {}, "Rescale"),
        ("y ~ x", DATA, {"estimator": "sample-variance"}, "3 have no replicates"),
        ("y ~ C(g)", DATA, {"estimator": "student-t"}, "no maximum"),
        ("y ~ x", SINGLES, {"estimator": "two-step"}, "replicates"),
        ("y ~ x", SINGLES, {"method": "limma"}, "replicates"),
        ("y ~ x", SINGLES, {"between": True}, "replicates"),
        ("y ~ C(g) + z", DATA, {"between": True}, "its own level"),
        ("y ~ x", DATA, {"between": True, "estimator": "two-step"}, "iterated"),
        ("y ~ C(g)", DATA, {"cov_type": "cluster"}, "more groups than coefficients"),
        ("y ~ x", truth.simulate(0, prior_df=0.5), {"cov_type": "sandwich"}, "2 posterior df"),
        ("y ~ x", DATA, {"between": "yes"}, "between must be"),
        ("y ~ x", DATA, {"link": "log"}, "statsmodels"),
        ("y ~ x", DATA.assign(y=DATA.y - 99), {"link": links.Log()}, "range of the Log"),
    ],
)
def test_what_the_data_cannot_support_is_refused(formula, data, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, data, **options)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("v", -1.0, "'v' is negative in row 3"),
        ("v", np.inf, "'v' is infinite in row 3"),
        ("n", 0, "'n' is below 1 in row 3"),
        ("n", 1.5, "whole counts"),
    ],
)
def test_a_bad_summary_is_refused(column, value, message):
    table = summarise(DATA).astype(float)
    table.loc[3, column] = value
    with pytest.raises(ValueError, match=message):
        Model.from_summary("y ~ x", table, nobs="n", variance="v")
