import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ebglm
from tests.support import published

CASES = ebglm.datasets.load("aids_cases").join(
    ebglm.datasets.load("aids")[["ivdu", "heterosexual"]], on="country"
)
KEYS = {"time": "t_years", "cumulative": "cumulative_cases", "groups": "country"}


def growth(data=CASES, **changes):
    return ebglm.exponential_growth(data, **KEYS | changes)


def second_stage(rates, formula="estimate ~ ivdu + heterosexual"):
    return ebglm.EBNormalRegression.from_formula(formula, rates, se="raw_se").fit(cov_type="plugin")


def test_table_9_from_the_counts():
    printed, realigned = growth(), growth(cumulative="cumulative_cases_realigned")
    table = published("mariotto_table9").query("basis == 'table10_counts'")
    assert len(table) == 36
    for row in table.itertuples():
        name = {"beta": "estimate", "beta_se": "raw_se"}[row.quantity]
        assert printed.loc[row.row, name] == pytest.approx(row.recomputed, abs=1e-6)
        assert realigned.loc[row.row, name] == pytest.approx(row.printed, abs=row.tolerance)


@pytest.mark.parametrize(
    ("counts", "tau2", "params"),
    [
        ("cumulative_cases", 0.010885, [67.720, 0.6030, -0.4636]),
        ("cumulative_cases_realigned", 0.009406, [67.139, 0.6273, -0.4628]),
    ],
)
def test_aids_analysis(counts, tau2, params):
    results = second_stage(growth(cumulative=counts))
    assert results.tau2 == pytest.approx(tau2, abs=5e-7)
    assert (np.abs(100 * results.params - params) < [5e-4, 5e-5, 5e-5]).all()


def test_goodness_of_fit_and_overdispersion():
    plain, scaled = growth(overdispersion=False), growth(overdispersion=True)
    assert (plain.fit_pvalue < 0.05).sum() == 9
    assert plain.loc["France", "pearson_chi2"] == pytest.approx(79.3, abs=0.05)
    assert (plain.df_resid == 6).all()
    assert (plain.pearson_chi2 < 6).any()
    for se in ("se", "raw_se"):
        assert_allclose(scaled[se] / plain[se], np.sqrt(np.maximum(plain.pearson_chi2 / 6, 1)))
    assert_allclose(np.exp(plain.estimate * plain.doubling_time), 2)


@pytest.mark.parametrize("seed", range(8))
def test_uneven_times_match_the_poisson_likelihood(seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(-5, 0, rng.integers(3, 9)))
    counts = 1 + rng.poisson(np.diff(10 ** rng.uniform(1, 6) * np.exp(times), prepend=0))
    series = {"t": times, "n": counts.cumsum()}
    fit = ebglm.exponential_growth(series, time="t", cumulative="n", overdispersion=False)

    def means(level, rate):
        return np.diff(np.exp(level + rate * times), prepend=0)

    def loss(rate):
        return -stats.poisson.logpmf(
            counts, means(np.log(counts.sum()) - rate * times[-1], rate)
        ).sum()

    rate = optimize.minimize_scalar(loss, bounds=(0.01, 9), options={"xatol": 1e-10}).x
    level = np.log(counts.sum()) - rate * times[-1]
    slopes = np.array([means(level + 1e-20j, rate), means(level, rate + 1e-20j)]).imag * 1e20
    covariance = np.linalg.inv(slopes / means(level, rate) @ slopes.T)
    assert_allclose(fit[["estimate", "se"]].iloc[0], [rate, covariance[1, 1] ** 0.5], rtol=1e-5)


@pytest.mark.parametrize(
    "dates",
    [
        CASES.date,
        CASES.date.dt.date,
        CASES.date.dt.strftime("%Y-%m-%d"),
        CASES.date.dt.strftime("%Y-%m-%d").astype("category"),
        CASES.date.dt.tz_localize("Asia/Tokyo"),
        CASES.date.dt.to_period("Q"),
        CASES.date.astype("datetime64[s]") - datetime.datetime(1980, 1, 1),
    ],
)
def test_dates_give_rates_per_year(dates):
    years = (CASES.date - CASES.date.min()).dt.days / 365.25
    assert_allclose(growth(time=dates).estimate, growth(time=years).estimate, rtol=1e-10)


@pytest.mark.parametrize(
    ("form", "message"),
    [("%d/%m/%Y", "pd.to_datetime"), ("%Y-%m", "pd.to_datetime"), ("%Y-%d-%m", "is not a date")],
)
def test_doubtful_dates_are_refused(form, message):
    with pytest.raises(ValueError, match=f"'date' .*{message}"):
        growth(time=CASES.date.dt.strftime(form))


@pytest.mark.parametrize("unit", [1e-9, 12, 1e9])
def test_units_shifts_order_and_labels(unit):
    moved = CASES.sample(frac=1, random_state=1).set_axis([0] * len(CASES))
    moved["t_years"] = (moved.t_years + 1986) * unit
    moved["country"] = moved.country.str[::-1]
    expected = growth()
    got = growth(moved).rename(lambda name: name[::-1]).loc[expected.index]
    assert_allclose(got[["estimate", "se"]] * unit, expected[["estimate", "se"]], rtol=1e-9)
    assert_allclose(got.pearson_chi2, expected.pearson_chi2, rtol=1e-8)


def test_a_gap_joins_two_cells():
    gappy = CASES.astype({"cumulative_cases": "Int64"})
    gappy.loc[[0, 3], "cumulative_cases"] = pd.NA
    gappy.loc[20, "t_years"] = np.nan
    assert_allclose(growth(gappy).estimate, growth(CASES.drop([0, 3, 20])).estimate)


def test_polars_input():
    assert_allclose(growth(pl.from_pandas(CASES), time="date").se, growth(time="date").se)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("cumulative_cases", -1, "is negative"),
        ("cumulative_cases", 180.5, "is fractional"),
        ("cumulative_cases", 100, "falls"),
        ("t_years", 0.25, "repeats"),
    ],
)
def test_bad_rows_name_their_group(name, value, message):
    data = CASES.astype({"cumulative_cases": float})
    data.loc[10, name] = value
    with pytest.raises(ValueError, match=f"'{name}' {message} in group 'Belgium'"):
        growth(data)


def test_groups_without_a_rate_keep_their_rows():
    series = {
        "early": [5, 5, 5],
        "empty": [np.nan],
        "fine": [2, 6],
        "late": [0, 0, 9],
        "none": [0, 0],
        "short": [4],
    }
    rows = [(name, t, n) for name, counts in series.items() for t, n in enumerate(counts)]
    with pytest.warns(ebglm.EBWarning, match="No estimate for groups 'early', 'empty', 'late'"):
        rates = growth(pd.DataFrame(rows, columns=["country", "t_years", "cumulative_cases"]))
    assert rates.reason.str.partition(":")[0].tolist() == [
        "no root",
        "too few rows",
        "",
        "no root",
        "no cases",
        "too few rows",
    ]
    assert rates.drop("fine")[["estimate", "se"]].isna().all(axis=None)
    assert rates.loc["fine", "estimate"] == pytest.approx(np.log(3))


def test_extreme_series_have_finite_answers():
    rng = np.random.default_rng(3)
    counts = np.round(10 ** rng.uniform(0, 12, (500, 4))).cumsum(axis=1)
    times = (10 ** rng.uniform(-3, 3, (500, 4))).cumsum(axis=1)
    data = {
        "t_years": times.ravel(),
        "cumulative_cases": counts.ravel(),
        "country": np.arange(2000) // 4,
    }
    rates = growth(data)
    assert np.isfinite(rates[["estimate", "se"]]).all(axis=None)
    assert (rates[["estimate", "se"]] > 0).all(axis=None)


def two_rates(data=CASES, **changes):
    return ebglm.subpopulation_growth(data, **KEYS | {"share": CASES.ivdu / 100} | changes)


def test_two_subpopulations_in_the_aids_data():
    rates = two_rates(overdispersion=False)
    assert_allclose(rates[["estimate", "se"]][:2], [[0.713, 0.011], [1.282, 0.056]], atol=5e-4)
    assert rates.estimate["difference"] == pytest.approx(rates.estimate[:2].diff().iloc[1])
    assert (round(rates.pearson_chi2.iloc[0]), rates.df_resid.iloc[0]) == (676, 124)
    assert_allclose(two_rates(overdispersion=True).se / rates.se, 2.34, atol=0.005)
    default = two_rates()
    assert_allclose(default.se / rates.se, 2.34, atol=0.02)
    assert_allclose(default.raw_se, rates.se)


def test_two_rates_follow_units_and_the_choice_of_subpopulation():
    swapped = two_rates(share=1 - CASES.ivdu / 100, time=CASES.t_years * 365 + 7)
    columns = ["estimate", "se"]
    assert_allclose(365 * swapped[columns][1::-1], two_rates()[columns][:2], rtol=1e-6)


def test_no_random_start_beats_the_two_rates():
    counts = CASES.pivot(index="country", columns="t_years", values="cumulative_cases")
    share = CASES.groupby("country").ivdu.first().to_numpy()[:, None] / 100
    lag, cells = counts.columns.to_numpy() - 1.75, np.diff(counts, prepend=0)

    def loss(rates):
        curve = (1 - share) * np.exp(rates[0] * lag) + share * np.exp(rates[1] * lag)
        return -np.sum(cells * np.log(np.diff(curve, prepend=0)))

    ours = loss(two_rates().estimate.to_numpy())
    for start in np.random.default_rng(0).uniform(0.05, 5, (6, 2)):
        assert optimize.minimize(loss, start, bounds=[(0.01, 20)] * 2).fun > ours - 1e-6


def test_one_series_seldom_determines_two_rates():
    # Eleven likelihoods peak at equal rates and Finland's at a rate of 0; Sweden's share is 0.
    with pytest.warns(ebglm.EBWarning, match="do not determine"):
        rates = {
            name: two_rates(one, share=one.ivdu / 100) for name, one in CASES.groupby("country")
        }
    undetermined = {name for name, table in rates.items() if table.estimate.isna().all()}
    assert len(undetermined) == 13
    assert {"Finland", "Sweden"} < undetermined


@pytest.mark.parametrize(
    ("share", "message"),
    [
        ("ivdu", "outside 0 to 1 in groups 'Austria'"),
        (CASES.t_years / 2, "varies in groups 'Austria'"),
        (CASES.ivdu.where(CASES.country != "Italy") / 100, "missing in group 'Italy'"),
    ],
)
def test_bad_shares(share, message):
    with pytest.raises(ValueError, match=message):
        two_rates(share=share)
