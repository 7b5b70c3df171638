"""``weights=`` and ``spread=``: identities, dense algebra and a known truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from ebglm import EBNormalRegression, EBVarianceWLS, datasets
from tests.laws import dense
from tests.support import peer

DATA = peer("structures")[1]


def cohort(seed=0, count=150):
    """Groups whose variances scatter about a trend: 1.5 along ``z``, and -1 along ``u``."""
    rng, g = np.random.default_rng(seed), np.arange(count).repeat(6)
    rows = pd.DataFrame({"g": g, "z": rng.normal(size=count)[g], "u": rng.random(len(g))})
    rows["w"], own = rng.uniform(1, 9, len(g)), 8 / rng.chisquare(8, count)
    variance = 3 * own[g] * np.exp(1.5 * rows["z"] - rows["u"]) / rows["w"]
    return rows.assign(y=rng.normal(rng.normal(size=count)[g], np.sqrt(variance)))


def test_weights_alone_are_wls():
    theirs = smf.wls("y ~ x", DATA, weights=DATA["w"]).fit()
    exog = DATA[["x"]].assign(const=1.0)[["const", "x"]]
    for model in (
        EBVarianceWLS.from_formula("y ~ x", DATA, weights="w"),
        EBVarianceWLS(DATA["y"], exog, weights=DATA["w"], groups=DATA["g"]),
    ):
        res = model.fit("reml", cov_type="plugin", between=False, prior_df=np.inf)
        assert_allclose([res.params, res.bse], [theirs.params, theirs.bse], rtol=1e-8)
        assert res.prior_scale == pytest.approx(theirs.scale)
        assert_allclose(res.weights, DATA["w"] / theirs.scale)


def test_equal_weights_change_only_the_unit_of_the_variances():
    plain, weighted = (
        EBVarianceWLS.from_formula("y ~ x + (x | g)", DATA, weights=weights).fit()
        for weights in (None, 1e6)
    )
    assert weighted.prior_scale == pytest.approx(1e6 * plain.prior_scale)
    for table in (
        lambda res: res.summary_frame(),
        lambda res: res.shrunken(),
        lambda res: res.get_prediction(DATA[:9].assign(g=[1] * 5 + [99] * 4)).summary_frame(),
    ):
        assert_allclose(table(weighted), table(plain), rtol=1e-5)


def test_moderated_variances_follow_the_covariates_and_the_weights():
    rows, later = cohort(), cohort(seed=1)
    res = EBVarianceWLS.from_formula("y ~ 1 + (1 | g)", rows, weights="w", spread="~ z + u").fit()
    table = res.structure_parameters()
    assert (table["lower"] < [1.5, -1]).all() and (table["upper"] > [1.5, -1]).all()
    assert (table["upper"] - table["lower"] < [0.4, 1]).all()
    assert 4 < res.prior_df < 20
    assert res.prior_scale == pytest.approx(3 * np.exp(1.5 * rows["z"].mean() - 0.5), rel=0.2)
    limits = res.get_prediction(later.drop(columns="g")).conf_int(obs=True)
    covered = later["y"].between(*np.transpose(limits))
    assert_allclose(covered.groupby(later["z"] - np.log(later["w"]) > -1).mean(), 0.95, atol=0.04)
    assert_allclose(res.shrunken(data=rows[:60]), res.shrunken()[:10], rtol=0.05, atol=0.02)


def test_a_new_studys_limits_have_its_own_tau2():
    model = EBNormalRegression.from_formula("y ~ x + (1 | g)", DATA, variance="v", spread="~ z")
    res, new = model.fit(cov_type="plugin"), pd.DataFrame({"x": 0, "z": [0, 1], "g": [1, 99]})
    slope, level = res.structure_parameters()["estimate"][0], res.random_covariance().iloc[0, 0]
    own, wanted = (
        res.tau2 * np.exp(slope * (each["z"] - DATA["z"].mean())) for each in (DATA, new)
    )
    covariance = level * dense.same(DATA["g"]) + np.diag(own + DATA["v"])
    given = DATA["y"].to_numpy(), model.exog, covariance
    assert res.llf == pytest.approx(dense.loglike(*given))
    cross = level * dense.same(new["g"], DATA["g"])
    mean, sd = dense.blup(*given, np.array([[1, 0], [1, 0]]), cross, level + wanted.to_numpy())
    limits = res.get_prediction(new).conf_int(obs=True)
    assert_allclose(np.transpose(limits), stats.norm.interval(0.95, mean, sd), rtol=1e-6)

    plain = EBNormalRegression.from_formula("y ~ x + (1 | g)", DATA, variance="v").fit()
    statistic = 2 * (res.llf - plain.llf)
    assert_allclose(res.compare_lr_test(plain), [statistic, stats.chi2.sf(statistic, 1), 1])


def test_the_unit_and_the_origin_of_a_covariate_do_not_matter_and_its_gaps_drop_rows():
    moved = pd.concat([DATA.eval("z = 1000 * z + 5"), DATA[:1].assign(z=np.nan)])
    first, second = (
        EBNormalRegression.from_formula("y ~ x", rows, variance="v", spread="~ z").fit()
        for rows in (DATA, moved)
    )
    assert_allclose(first.shrunken(), second.shrunken(), rtol=1e-5)
    tables = (res.structure_parameters().iloc[0, 2:].astype(float) for res in (first, second))
    assert_allclose(next(tables), 1000 * next(tables), rtol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weights": "x"}, "'x' is not positive"),
        ({"spread": "y ~ z"}, "spread= takes covariates"),
        ({"spread": "~ 1"}, "spread= takes covariates"),
        ({"spread": "~ z + I(2 * z)"}, r"I\(2 \* z\)"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(ValueError, match=message):
        EBVarianceWLS.from_formula("y ~ x + (1 | g)", DATA, **keywords)


def test_the_plugin_errors_of_a_weighted_fit_are_those_of_wls_under_either_likelihood():
    res = EBVarianceWLS.from_formula("y ~ x", DATA, weights="w")
    res = res.fit(cov_type="plugin", between=False, prior_df=np.inf)
    assert_allclose(res.bse, smf.wls("y ~ x", DATA, weights=DATA["w"]).fit().bse, rtol=1e-8)
    assert "inversely proportional to w" in res.methods()


def test_a_subgroup_has_its_own_tau2_though_the_spread_follows_it():
    rng, kind = np.random.default_rng(0), np.repeat(["a", "b"], 20)
    data = pd.DataFrame({"kind": kind, "y": rng.normal(0, np.where(kind == "a", 0.4, 1))})
    plain, spread = (
        EBNormalRegression.from_formula("y ~ 1", data, se=0.2, spread=each).fit().subgroups("kind")
        for each in (None, "~ kind")
    )
    assert_allclose(spread.summary_frame(), plain.summary_frame())


def test_a_groups_own_mean_is_weighted():
    rows = cohort(count=20)
    table = EBVarianceWLS.from_formula("y ~ (1 | g)", rows, weights="w").fit().shrunken()
    means = rows.eval("y * w").groupby(rows["g"]).sum() / rows.groupby("g")["w"].sum()
    assert_allclose(table["observed"], means)
    assert_allclose(table.eval("fitted + weight * (observed - fitted)"), table["estimate"], 1e-6)


def test_a_known_tau2_leaves_the_spread_to_be_fitted():
    aids = datasets.load("aids")
    model = EBNormalRegression.from_formula("rate ~ 1", aids, se="se", spread="~ ivdu")
    free = model.fit()
    assert_allclose(model.fit(tau2=free.tau2).params, free.params, rtol=1e-4)


def test_own_means_are_weighted_and_cover():
    rng, k = np.random.default_rng(0), 1500
    g, truth, w = np.repeat(np.arange(k), 4), rng.normal(size=k), rng.lognormal(0, 1.5, 4 * k)
    data = pd.DataFrame({"g": g, "w": w, "y": rng.normal(truth[g], w**-0.5)})
    res = EBVarianceWLS.from_formula("y ~ 1", data, groups="g", weights="w").fit()
    means = res.group_means()
    assert means.loc[0, "estimate"] == pytest.approx(np.average(data["y"][:4], weights=w[:4]))
    held = (means["lower"] < truth) & (truth < means["upper"])
    is_light = np.bincount(g, w) < np.median(np.bincount(g, w))
    assert_allclose(held.groupby(is_light).mean(), 0.95, atol=0.02)


def test_a_wild_row_leaves_the_slopes_of_spread_finite_limits():
    rng, g = np.random.default_rng(27), np.arange(8).repeat(6)
    data = pd.DataFrame({"g": g, "t": np.tile(np.arange(6), 8), "f": rng.choice(list("abc"), 48)})
    data["x"], data["y"] = rng.normal(size=(2, 48))
    data.loc[2, "y"] = 300
    res = EBVarianceWLS.from_formula("y ~ x + f + (x | g)", data, spread="~ t + f").fit()
    table = res.structure_parameters()
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
