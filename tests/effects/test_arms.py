"""The ways to give a study's arms, and the mistakes that they catch."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.stats import meta_analysis

import ebglm

TRIALS = pd.DataFrame({"a": [40, 55, 31, 72, 60], "n1": [60, 80, 50, 100, 90]})
TRIALS = TRIALS.assign(c=[25, 37, 22, 48, 41], n0=TRIALS.n1)
TRIALS = TRIALS.assign(b=TRIALS.n1 - TRIALS.a, d=TRIALS.n0 - TRIALS.c)
CELLS = {"treated": ("a", "b"), "control": ("c", "d")}
TOTALS = {"treated": {"events": "a", "total": "n1"}, "control": {"total": "n0", "events": "c"}}


def exact(data, **arms):
    return ebglm.EBOddsRatioRegression.from_formula("~ 1", data, **arms).fit().shrunken()


READERS = [ebglm.log_odds_ratios, ebglm.log_risk_ratios, ebglm.risk_differences, exact]


@pytest.mark.parametrize("read", READERS)
def test_every_form_of_an_arm_gives_the_same(read):
    expected = read(TRIALS, **CELLS)
    assert_frame_equal(read(TRIALS, **TOTALS), expected)
    mixed = {"treated": {"non-events": "b", "events": "a"}, "control": TOTALS["control"]}
    assert_frame_equal(read(TRIALS, **mixed), expected)


def test_the_exact_model_takes_totals_as_arrays_and_saves_them():
    arms = {arm: {k: TRIALS[v] for k, v in parts.items()} for arm, parts in TOTALS.items()}
    ebglm.EBOddsRatioRegression(**arms).fit().save(file := io.BytesIO())
    loaded = ebglm.EBOddsRatioResults.load(io.BytesIO(file.getvalue()))
    assert_frame_equal(loaded.shrunken(), exact(TRIALS, **CELLS))


@pytest.mark.parametrize("read", READERS)
def test_a_column_named_total_is_no_count_of_non_events(read):
    data = TRIALS.rename(columns={"n0": "Total_c"})
    with pytest.raises(ValueError, match=r"'Total_c' looks like the total of the control arm"):
        read(data, treated=("a", "b"), control=("c", "Total_c"))


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("name", "extra"), [("n1i", 3), ("N.e", 3), ("treated_n", 3), ("enrolled", 0)]
)
def test_other_signs_of_totals_give_a_warning(read, name, extra):
    data = TRIALS.assign(**{name: TRIALS.n1 + extra, "others": TRIALS.n0})
    with pytest.warns(ebglm.EBWarning, match=f"'{name}'.* may hold totals"):
        read(data, treated=("a", name), control=("c", "others"))


@pytest.mark.parametrize("names", [("total_dead", "total_alive"), ("n_ill", "n_well"), ("x", "y")])
def test_true_non_events_pass_whatever_their_names(names):
    data = TRIALS.rename(columns=dict(zip("ba", names, strict=True)))
    found = ebglm.log_odds_ratios(data, treated=names, control=("d", "c"))
    assert_allclose(found.estimate, -ebglm.log_odds_ratios(TRIALS, **CELLS).estimate)


def test_a_dict_is_taken_at_its_word():
    data = TRIALS.assign(total=TRIALS.n1)
    found = ebglm.risk_differences(
        data, treated={"events": "a", "non-events": "total"}, control=("c", "d")
    )
    assert found.estimate[0] == pytest.approx(40 / 100 - 25 / 60)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("treated", "message"),
    [
        ({"events": "n1", "total": "a"}, "'n1' exceeds 'a' in rows 0, 1"),
        ({"events": "a", "size": "n1"}, 'treated must be {"events": ..., "total": ...} or'),
        ({"events": "a", "total": None}, "treated must be"),
        ({"events": "a", "total": "n1", "non-events": "b"}, "treated must be"),
    ],
)
def test_bad_arms(read, treated, message):
    with pytest.raises(ValueError, match=message):
        read(TRIALS, treated=treated, control=("c", "d"))


@pytest.mark.parametrize(
    ("function", "options", "statistic"),
    [
        (ebglm.log_odds_ratios, {"method": "if-empty"}, "odds-ratio"),
        (ebglm.log_risk_ratios, {}, "risk-ratio"),
        (ebglm.risk_differences, {}, "diff"),
    ],
)
def test_tables_with_a_split_control_arm(function, options, statistic):
    data = TRIALS.assign(c=TRIALS.c / 3, n0=TRIALS.n0 / 3)
    found = function(data, **TOTALS, **options)
    counts = data[["a", "n1", "c", "n0"]].to_numpy().T
    estimate, variance = meta_analysis.effectsize_2proportions(*counts, statistic)
    assert_allclose(found[["estimate", "raw_se"]].T, [estimate, np.sqrt(variance)])
    with pytest.raises(ValueError, match=r"'c' is fractional.*log_odds_ratios"):
        exact(data, **TOTALS)


def test_means_with_a_split_control_arm():
    data = {"m1": [5.1, 5.6], "s1": [2.0, 2.2], "n1": [30, 31], "m0": 4, "s0": 2, "n0": 29 / 2}
    arms = {"treated": ("m1", "s1", "n1"), "control": ("m0", "s0", "n0")}
    # metafor 4.8: escalc("SMD", ...) and escalc("MD", ...)
    g, difference = ebglm.hedges_g(data, **arms), ebglm.mean_differences(data, **arms)
    assert_allclose(
        [g.estimate, g.raw_se**2], [[0.54022701, 0.73470897], [0.10557801, 0.10715542]], rtol=1e-6
    )
    assert_allclose(difference.raw_se**2, [0.40919540, 0.43199110], rtol=1e-6)


def test_means_in_another_order_are_refused_unless_named():
    data = {"n": [30, 31], "m": [5.1, 5.6], "s": [2.03, 2.21]}
    named = {"size": "n", "mean": "m", "sd": "s"}
    with pytest.raises(ValueError, match=r"'s' is fractional.*mean, sd and size"):
        ebglm.hedges_g(data, treated=("n", "m", "s"), control=named)
    effective = {"mean": 5, "sd": 2, "size": 17.37}
    assert_allclose(
        ebglm.mean_differences(data, treated=named, control=effective).estimate, [0.1, 0.6]
    )
