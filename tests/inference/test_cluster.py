"""CR2 and its degrees of freedom, against their definitions in n x n matrices."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from ebglm import EBNormalRegression, EBVarianceWLS, EBWarning
from ebglm.inference import cluster_covariance
from tests.frames import trial
from tests.support import peer

SIZES = {
    "single rows": [1] * 60,
    "uneven": [1, 2, 2, 3, 4, 4, 5, 6, 8, 9, 12, 30],
    "many and small": [2, 6] * 150,
}


def definition(exog, resid, codes, variance):
    """The covariance and the Wishart df, for whitened rows whose own variances were given."""
    solver = np.linalg.pinv(exog)
    annihilator = np.eye(len(exog)) - exog @ solver
    maps = []
    for rows in (codes == code for code in np.unique(codes)):
        own = np.diag(variance[rows])
        adjustment = linalg.inv(linalg.sqrtm(own @ annihilator[np.ix_(rows, rows)] @ own)) @ own
        maps.append(solver[:, rows] @ adjustment @ annihilator[rows])

    def wishart_df(contrasts):
        whitened = linalg.inv(linalg.sqrtm(contrasts @ solver @ solver.T @ contrasts.T)) @ contrasts
        forms = np.einsum("jsa,jtb->stab", *[whitened @ np.array(maps)] * 2, optimize=True)
        q = len(contrasts)
        return q * (q + 1) / np.sum(forms * (forms + forms.swapaxes(2, 3)))

    return sum(np.outer(m @ resid, m @ resid) for m in maps), wishart_df


@pytest.mark.parametrize("spread", [None, 0.3, 1.2])
@pytest.mark.parametrize("sizes", SIZES)
def test_definition(sizes, spread):
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.repeat(np.arange(len(SIZES[sizes])), SIZES[sizes]))[:400]
    codes = np.unique(codes, return_inverse=True)[1]
    exog, resid = rng.normal(size=(len(codes), 4)), rng.normal(size=len(codes))
    resid -= exog @ np.linalg.lstsq(exog, resid, rcond=None)[0]
    sd = rng.lognormal(0, spread or 0, len(codes))
    expected, wishart_df = definition(exog, resid, codes, sd**2)
    ours = cluster_covariance(exog, resid, codes, sd if spread else None)
    contrasts = rng.normal(size=(3, 4))
    for covariance in (ours, ours.without_rows()):
        assert_allclose(covariance.root @ covariance.root.T, expected, rtol=1e-6)
        assert_allclose(covariance.df(contrasts), [wishart_df(c[None]) for c in contrasts], 1e-6)
        assert_allclose(covariance.joint(contrasts)[1], wishart_df(contrasts) - 2, rtol=1e-6)


def test_many_rows_with_little_leverage():
    rng = np.random.default_rng(1)
    exog, resid, codes = rng.uniform(1, 2, (600, 1)), rng.normal(size=600), np.arange(600) // 3
    resid -= exog @ np.linalg.lstsq(exog, resid, rcond=None)[0]
    expected = definition(exog, resid, codes, np.ones(600))[0]
    assert_allclose(cluster_covariance(exog, resid, codes).root ** 2, expected, rtol=1e-12)


def test_a_joint_test_of_a_wide_design():
    rng = np.random.default_rng(2)
    exog, codes = rng.normal(size=(120, 35)), np.sort(np.r_[:80, :40])
    contrasts, resid = np.eye(35)[:8], rng.normal(size=120)
    wishart_df = definition(exog, resid, codes, np.ones(120))[1]
    covariance = cluster_covariance(exog, resid, codes)
    assert_allclose(covariance.joint(contrasts)[1], wishart_df(contrasts) - 7, rtol=1e-8)
    assert_allclose(covariance.without_rows().df(contrasts), covariance.df(contrasts))
    with pytest.raises(ValueError, match="remove_data"):
        covariance.without_rows().joint(contrasts)


def test_a_file_without_data_does_not_grow_with_the_clusters():
    lengths = []
    for rows in (300, 3000):
        data = trial(rows)
        res = EBNormalRegression.from_formula("y ~ x + arm", data, se="v").fit(cov_type="cluster")
        before = res.get_prediction(data[:3]).summary_frame(), res.test_moderators().pvalue
        res.remove_data()
        loaded = pickle.loads(content := pickle.dumps(res))
        assert_allclose(loaded.get_prediction(data[:3]).summary_frame(), before[0])
        assert_allclose(loaded.test_moderators().pvalue, before[1])
        lengths.append(len(content))
    assert lengths[1] <= lengths[0] < 12_000


def test_a_lone_cluster_is_named_with_its_term():
    data = trial().assign(
        site=lambda d: "site " + d["lab"].astype(str), odd=lambda d: d["lab"] == 7
    )
    model = EBNormalRegression.from_formula("y ~ x + odd", data, variance="v")
    with pytest.warns(EBWarning, match="cluster 'site 7', and the term 'odd'"):
        res = model.fit(cov_type="cluster", groups="site")
    assert res.pvalues.isna().tolist() == [name.startswith("odd") for name in res.params.index]
    assert "One cluster alone" in str(res.summary())
    assert np.isnan(res.test_moderators().pvalue)


def test_clusters_that_cannot_serve_are_refused():
    model = EBNormalRegression.from_formula("y ~ arm", trial(), variance="v")
    for groups, message in [
        ("arm", "One cluster alone"),
        (np.zeros(60), "two clusters"),
        ([None] + [1] * 59, "missing in row 'r0'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(cov_type="cluster", groups=groups)


@pytest.mark.parametrize("clusters", ["study", "rows"])
def test_clubsandwich(clusters):
    values, data = peer("sandwich")
    model = EBNormalRegression.from_formula("yi ~ x + arm", data, variance="vi")
    res = model.fit("reml", "cluster", groups="study" if clusters == "study" else None)
    theirs = values[clusters]
    assert_allclose(res.cov_params(), theirs["cov_params"], rtol=1e-7)
    assert_allclose(res.df, theirs["df"], rtol=1e-7)
    assert_allclose(res.t_test(values["contrasts"]).df_denom, theirs["contrast_df"], rtol=1e-7)
    for name, test in (("moderators", res.test_moderators()), ("arm", res.f_test(np.eye(4)[2:]))):
        assert_allclose([test.fvalue, test.df_denom, test.pvalue], theirs[name], rtol=1e-7)


@pytest.mark.parametrize("variance", ["vi", "same"])
@pytest.mark.parametrize("extra", ["C(study)", "first_study", "first_row"])
def test_clubsandwich_where_one_cluster_determines_a_coefficient(extra, variance):
    values, data = peer("sandwich_lone")
    first = {"first_study": data["study"] == data["study"][0], "first_row": data.index == 0}
    data = data.assign(same=0.1, **{name: 1.0 * rows for name, rows in first.items()})
    model = EBNormalRegression.from_formula(f"yi ~ x + I(x**2) + {extra}", data, variance=variance)
    with pytest.warns(EBWarning, match="One cluster alone"):
        res = model.fit(cov_type="cluster", groups="study", tau2=0)
    theirs, slopes = values[f"{extra} {variance}"], ["x", res.params.filter(like="I(").index[0]]
    for _ in ("with its rows", "without"):
        res = pickle.loads(pickle.dumps(res))
        assert_allclose(res.cov_params().loc[slopes, slopes], theirs["cov_params"], rtol=1e-7)
        assert_allclose(res.df[slopes], theirs["df"], rtol=1e-7)
        test = res.f_test(1.0 * np.equal.outer(slopes, res.params.index.tolist()))
        assert_allclose([test.fvalue, test.df_denom, test.pvalue], theirs["joint"], rtol=1e-7)
        assert res.conf_int().filter(like=extra, axis=0).isna().to_numpy().mean() == 1
        res.remove_data()


@pytest.mark.parametrize("kind", ["variance", "multilevel"])
def test_a_cluster_with_its_own_line_says_nothing_of_the_others(kind):
    data = trial().assign(odd=lambda d: 1.0 * (d["lab"] == 7))

    def fit(terms, rows):
        if kind == "variance":
            model = EBVarianceWLS.from_formula(f"y ~ {terms}", rows, groups="lab")
            return model.fit(cov_type="cluster", estimator="sample-variance", between=False)
        model = EBNormalRegression.from_formula(f"y ~ {terms} + (1 | lab)", rows, se=100)
        return model.fit(cov_type="cluster")

    with pytest.warns(EBWarning, match="cluster 7, and the term"):
        table = fit("x * odd", data).summary_frame()
    others = fit("x", data.query("odd == 0")).summary_frame()
    assert_allclose(table.loc[others.index], others, rtol=1e-6)
    assert table["pvalue"].drop(others.index).isna().all()
