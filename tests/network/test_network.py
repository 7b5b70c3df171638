"""Networks against netmeta, dense algebra and the model of one comparison; and their input."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import linalg, stats

import ebglm
from tests.network.to_save import network
from tests.support import PEERS

NETMETA = pd.read_csv(PEERS / "network_netmeta.csv").groupby(["sm", "method"])
MEANS, PAIRS = (pd.read_csv(PEERS / f"network_{name}.csv") for name in ("means", "pairs"))
EVENTS = ebglm.datasets.load("painkillers")


def from_means(data=MEANS, **options):
    columns = {name: name for name in ("treatment", "mean", "sd", "size")}
    return ebglm.EBNetwork.from_arms(data, study="trial", **columns, **options)


def from_pairs(data=PAIRS):
    return ebglm.EBNetwork.from_contrasts(
        data, estimate="TE", se="seTE", treatments=("treat1", "treat2"), study="studlab"
    )


MODELS = {
    "OR": network,
    "RR": lambda: network(measure="risk-ratio"),
    "MD": from_pairs,
    "SMD": lambda: from_means(measure="standardized"),
}


@pytest.mark.parametrize(("measure", "method"), NETMETA.groups)
def test_matches_netmeta(measure, method):
    res = MODELS[measure]().fit(method, "plugin")
    pairs, splits = (t.set_axis(t.index.map(":".join)) for t in (res.pairwise(), res.node_splits()))
    q = res.inconsistency().set_axis(list("1234"))
    ours = {**splits, **q[["q", "df"]], **pairs[["estimate", "std_err"]], **res.ranks()}
    ours["tau2"] = pd.Series({"tau2": res.tau2})
    for part, theirs in NETMETA.get_group((measure, method)).groupby("part"):
        assert set(ours[part].index) == set(theirs["label"])
        assert_allclose(ours[part][theirs["label"]], theirs["value"], 1e-5, 1e-6, err_msg=part)


def test_known_tau2_is_generalised_least_squares_on_the_arms():
    exog = pd.get_dummies(MEANS[["treatment", "trial"]].astype(str), dtype=float).iloc[:, 1:]
    weight = 1 / (MEANS["sd"] ** 2 / MEANS["size"] + 0.7 / 2)
    covariance = linalg.inv((exog.T * weight) @ exog)
    found = from_means().fit(tau2=0.7).pairwise(reference="A")
    assert_allclose(found["estimate"], (covariance @ (exog.T * weight) @ MEANS["mean"])[:4])
    assert_allclose(found["std_err"] ** 2, covariance.diagonal()[:4])
    half = stats.norm.ppf(0.975) * np.sqrt(covariance.diagonal()[:4] + 0.7)
    assert_allclose(found["prediction_upper"] - found["estimate"], half)


def test_two_treatments_are_an_ordinary_review():
    rows = PAIRS.query("treat1 == 'A' and treat2 == 'B' or treat1 == 'B' and treat2 == 'A'")
    effects = rows["TE"].where(rows["treat1"] == "A", -rows["TE"])
    review = ebglm.EBNormalRegression(effects, se=rows["seTE"]).fit("reml")
    res, expected = from_pairs(rows).fit(), review.summary_frame()
    assert_allclose(res.pairwise()[expected.columns], expected)
    assert_allclose(res.pairwise().iloc[0, -2:], review.get_prediction().conf_int(obs=True)[0])
    assert res.node_splits().empty
    assert res.inconsistency()["pvalue"].isna().tolist() == [False, False, True, True]


def test_no_result_depends_on_the_baseline_arm_or_the_spelling():
    order = pd.CategoricalDtype(list("DAECB"))
    turned = PAIRS.assign(treat1=PAIRS["treat2"], treat2=PAIRS["treat1"], TE=-PAIRS["TE"])
    expected = from_pairs().fit()
    for model in (
        from_pairs(turned[::-1].set_axis([0] * len(PAIRS))),
        from_means(MEANS.sample(frac=1, random_state=0).astype({"treatment": order})),
    ):
        res = model.fit()
        found = res.pairwise(reference="C").droplevel(1).loc[list("ABDE")]
        assert_allclose(found, expected.pairwise(reference="C"), rtol=1e-6, atol=1e-12)
        assert_allclose(res.inconsistency(), expected.inconsistency())
    assert model.treatments.tolist() == list("DAECB")


def test_ranks_agree_with_draws_from_the_estimates_law():
    res = network().fit("reml", "plugin")
    law = stats.multivariate_normal(res.regression.params, res.regression.cov_params(), seed=1)
    effects = np.column_stack([np.zeros(20_000), law.rvs(20_000)])
    for ascending, sign in ((True, 1), (False, -1)):
        drawn = stats.rankdata(sign * effects, axis=1)
        ranks = res.ranks(0.3, ascending=ascending)
        assert ranks["rank"].tolist() == [1, 2, 3, 4, 5, 6]
        ranks = ranks.loc[res.model.treatments]
        assert_allclose(ranks["probability_best"], (drawn == 1).mean(axis=0), atol=0.015)
        assert_allclose(ranks["p_score"], (6 - drawn.mean(axis=0)) / 5, atol=0.01)
        assert_allclose(ranks[["rank_lower", "rank_upper"]].T, np.quantile(drawn, [0.15, 0.85], 0))


def test_default_ranks_allow_for_a_tau2_that_is_barely_known():
    few = pd.DataFrame({"studlab": [1, 2], "treat1": "A", "treat2": "B", "TE": 1, "seTE": 0.3})
    plugin, default = (from_pairs(few).fit("reml", c).ranks() for c in ("plugin", "corrected"))
    assert plugin.loc["A", "rank_upper"] == 1
    assert default.loc["A", "rank_upper"] == 2


def test_the_league_the_counts_and_the_reports():
    res = network().fit()
    row = res.pairwise(0.1, np.exp, reference="drug B").loc["placebo", "drug B"]
    cell = f"{row['estimate']:.3f} [{row['lower']:.3f}, {row['upper']:.3f}]"
    assert res.league_matrix(0.1, np.exp, digits=3).loc["placebo", "drug B"] == cell
    tried = pd.crosstab(EVENTS["trial"], EVENTS["treatment"])
    assert_allclose(res.model.study_counts(), tried.T @ tried)
    assert "drug A, placebo" in str(res.summary())
    res.save(file := io.BytesIO())
    loaded = ebglm.EBNetworkResults.load(io.BytesIO(file.getvalue()))
    for part in ("pairwise", "ranks", "inconsistency", "node_splits"):
        assert_frame_equal(getattr(loaded, part)(), getattr(res, part)())


def test_gaps_lone_arms_and_studies_without_events_are_left_out():
    more = {"trial": list("xxyzz"), "treatment": ["placebo", "new", "new", "new", "drug A"]}
    more |= {"relieved": [0, 0, 3, None, 4], "patients": 20}
    with pytest.warns(ebglm.EBWarning, match=r"Left out the treatments \['new'\]"):
        model = network(pd.concat([pd.DataFrame(more), EVENTS]))
    assert model.dropped == 5
    assert_frame_equal(model.fit().pairwise(), network().fit().pairwise())


def test_an_empty_cell_adds_a_half_to_all_its_studys_arms():
    empty = EVENTS.assign(relieved=EVENTS["relieved"].mask(EVENTS.index == len(EVENTS) - 1, 0))
    last = empty["trial"] == "Trial 23"
    added = empty.assign(relieved=empty["relieved"] + last / 2, patients=empty["patients"] + last)
    assert_frame_equal(network(empty).fit().pairwise(), network(added).fit().pairwise())
    with pytest.warns(ebglm.EBWarning, match="sparse"):
        network(EVENTS.assign(relieved=EVENTS["relieved"] * (EVENTS["treatment"] != "drug A")))


def changed(data, row, **values):
    return data.assign(**{k: data[k].mask(data.index == row, v) for k, v in values.items()})


TRIPLE = pd.DataFrame(
    {"studlab": "Lee", "treat1": list("AAB"), "treat2": list("BCC"), "TE": [1, 3, 2], "seTE": 0.5}
)
APART = pd.DataFrame([["Kim", "X", "Y", 1, 1]], columns=TRIPLE.columns)


@pytest.mark.parametrize(
    ("make", "data", "message"),
    [
        (network, changed(EVENTS, 2, treatment="drug A"), "given twice in .* 'Trial 02'"),
        (network, changed(EVENTS, 2, relieved=-1), "'relieved' is negative in .* 'Trial 02'"),
        (network, changed(EVENTS, 2, relieved=999), "exceeds 'patients' in .* 'Trial 02'"),
        (network, EVENTS.eval("relieved = relieved / patients"), "a proportion in .* 'Trial 01'"),
        (network, EVENTS.assign(trial=EVENTS.index), "No study has two arms"),
        (from_means, changed(MEANS, 0, sd=0), "'sd' is not positive in .* 1"),
        (from_pairs, changed(TRIPLE, 2, TE=-2), "do not add up in .* 'Lee'"),
        (from_pairs, changed(TRIPLE, 2, seTE=1.1), "standard errors in .* 'Lee'"),
        (from_pairs, changed(TRIPLE, 2, treat2="A"), "given twice in .* 'Lee'"),
        (from_pairs, changed(TRIPLE, 2, treat2="B"), "with itself in .* 'Lee'"),
        (from_pairs, TRIPLE[:2], "missing in .* 'Lee'"),
        (from_pairs, changed(TRIPLE, 2, treat2=None), "missing in .* 'Lee'"),
        (from_pairs, changed(TRIPLE, 2, treat2="C "), "differ only in padding"),
        (from_pairs, pd.concat([TRIPLE, APART]), r"\['A', 'B', 'C'\]; \['X', 'Y'\]"),
    ],
)
def test_bad_input_is_refused_by_study(make, data, message):
    with pytest.raises(ValueError, match=message):
        make(data)


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="either events= and total="):
        network(total=None)
    with pytest.raises(ValueError, match="measure must be one of 'difference'"):
        from_means(measure="odds-ratio")
    with pytest.raises(ValueError, match="reference must be one of 'A', 'B', 'C'"):
        from_pairs(TRIPLE).fit(tau2=0).pairwise(reference="D")
    with pytest.raises(ValueError, match=r"fit\(tau2=0\)"):
        from_pairs(TRIPLE).fit()
