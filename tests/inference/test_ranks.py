"""Limits for ranks, of true effects and of deviations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.test_contract import MODELS, STUDIES, every_regression, simulate


def covered(lower, upper, truth):
    rank = np.argsort(np.argsort(-truth)) + 1
    return np.mean((lower <= rank) & (rank <= upper))


@pytest.mark.parametrize(("tau", "least_se"), [(0.5, 0.2), (0.5, 0.001), (30, 0.2)])
def test_many_units_need_few_draws(tau, least_se):
    rng = np.random.default_rng(0)
    truth, se = rng.normal(0, tau, 5001), rng.uniform(least_se, 1.2, 5001)
    posterior = ebglm.EBNormalRegression(rng.normal(truth, se), se=se).fit().posterior()
    placed, drawn = posterior.rank_intervals(), posterior.rank_intervals(size=400)
    assert 0.94 < covered(placed["lower"], placed["upper"], truth) < 0.97
    lengths = [(table["upper"] - table["lower"]).mean() for table in (placed, drawn)]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.05)
    assert_allclose(posterior.rank_intervals(ascending=True)["lower"], 5002 - placed["upper"])


@every_regression
def test_the_ranks_of_deviations_are_covered(kind):
    shares = []
    for seed in (4, 5):
        data, _, own = simulate(kind, 300, seed)
        table = MODELS[kind]("x", data).fit().league_table("tau2" if kind in STUDIES else None)
        assert table["estimate"].is_monotonic_decreasing
        assert table["rank"].tolist() == list(range(1, 301))
        table = table.sort_index()
        shares.append(covered(table["rank_lower"], table["rank_upper"], own))
    assert 0.915 < np.mean(shares) < 0.985


def test_an_error_that_all_units_share_changes_no_rank():
    res = ebglm.EBNormalRegression(np.arange(8.0), se=0.01).fit()
    table = res.league_table(ascending=True, transform=np.exp)
    assert (table["upper"].iloc[0] > table["lower"].iloc[1]).all()
    assert table["rank_lower"].tolist() == table["rank_upper"].tolist() == list(range(1, 9))
