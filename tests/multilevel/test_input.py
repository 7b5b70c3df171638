"""Data as users hold them give the clean result, and a model that cannot be fitted is named."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse

import ebglm
from tests.multilevel.frames import cohort, frame, numbers, review, within

MODELS = {"three_levels": (review, "study", "yi"), "slopes": (cohort, "subject", "y")}
FORMS = {
    "shuffled": lambda data, _: data.sample(frac=1, random_state=0),
    "labels in the index": lambda data, group: data.set_index(group),
    "text labels": lambda data, group: data.assign(**{group: data[group].map("s{:02}".format)}),
    "unused levels": lambda data, group: data.astype({group: pd.CategoricalDtype(range(99))}),
    "nullable": lambda data, _: data.convert_dtypes(),
    "a missing label": lambda data, group: pd.concat([data, data[:2].assign(**{group: np.nan})]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MODELS)
def test_the_form_of_the_data_changes_nothing(name, form):
    model, group, _ = MODELS[name]
    data = FORMS[form](frame(name), group)
    before = data.copy()
    assert_allclose(numbers(model(data=data).fit()), numbers(model().fit()), rtol=1e-4, atol=1e-6)
    assert_frame_equal(data, before)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_other_units(unit):
    data = frame("three_levels")
    other = data.assign(yi=unit * (data["yi"] + 1e4), vi=unit**2 * data["vi"], x=data["x"] / unit)
    assert_allclose(review(data=other).fit().deviations() / unit, review().fit().deviations(), 1e-4)
    data = frame("slopes")
    other = data.assign(y=unit * data["y"], day=1.7e9 + 86_400 * data["day"])
    slopes = cohort(data=other).fit().deviations(term="day") * 86_400 / unit
    assert_allclose(slopes, cohort().fit().deviations(term="day"), rtol=1e-3, atol=1e-4)


MATRICES = {
    "frame": lambda matrix, _: matrix.to_frame(),
    "frame in another order": lambda matrix, _: matrix.to_frame().iloc[::-1, ::-1],
    "array": lambda matrix, _: matrix.to_frame().to_numpy(),
    "sparse": lambda matrix, _: sparse.csc_matrix(matrix.to_sparse()),
    "blocks": lambda _, data: [within(rows).to_frame() for _, rows in data.groupby("study")],
}


@pytest.mark.parametrize("form", MATRICES)
def test_the_form_of_the_covariance_changes_nothing(form):
    data = frame("three_levels")
    given = MATRICES[form](within(data), data)
    expected = numbers(review(covariance=within(data)).fit())
    assert_allclose(numbers(review(covariance=given).fit()), expected, rtol=1e-6)


def test_a_covariance_follows_its_rows():
    data = frame("three_levels")
    matrix, kept = within(data), data.index % 7 > 0
    expected = numbers(review(data=data[kept], covariance=within(data[kept])).fit())
    for model in (
        review(data=data[kept].sample(frac=1, random_state=0), covariance=matrix),
        review(data=data, covariance=matrix, subset=kept),
        review(data=data.assign(x=data["x"].where(kept)), covariance=matrix),
        review(covariance=within(data.assign(vi=data["vi"].where(kept)))),
    ):
        assert_allclose(numbers(model.fit()), expected, rtol=1e-4)


def test_a_shared_control_arm_gives_the_covariance_of_simulated_differences():
    sizes = np.array([10, 20, 40])  # the control arm, and two others
    means = np.random.default_rng(0).normal(0, sizes**-0.5, (200_000, 3))
    data = {"study": ["a", "a"], "v": 1 / sizes[1:] + 1 / sizes[0], "shared": [0.1, 0.1]}
    ours = ebglm.sampling_covariance(data, groups="study", variance="v", control_variance="shared")
    assert_allclose(ours.to_frame(), np.cov((means[:, 1:] - means[:, :1]).T), rtol=0.015)


def test_a_first_stage_may_have_levels_above_it():
    arms = ("case_smokers", "case_nonsmokers"), ("control_smokers", "control_nonsmokers")
    odds = ebglm.log_odds_ratios(ebglm.datasets.load("smoking"), treated=arms[0], control=arms[1])
    odds["study"] = np.arange(len(odds)) // 3
    res = ebglm.EBNormalRegression.from_formula("estimate ~ 1 + (1 | study)", odds, se="se").fit()
    assert "draw on each other" in str(res.summary())
    one_level = ebglm.EBNormalRegression.from_formula("estimate ~ 1", odds, se="se")
    plain = {"yi": odds["estimate"].to_numpy(), "vi": one_level.variance}
    same = review("yi ~ 1 + (1 | study)", plain | {"study": odds["study"].to_numpy()}).fit()
    assert_allclose(numbers(res), numbers(same))


def test_repeated_labels_are_pointed_to_a_random_term():
    data = frame("three_levels").set_index("study")
    assert "add (1 | study) to the formula" in " ".join(
        str(review("yi ~ x", data).fit().summary()).split()
    )
    with pytest.raises(ValueError, match=r"'\(1 \| study\)'.*only EBNormalRegression"):
        ebglm.group_coefficients("yi ~ x + (1 | study)", data, groups="species", term="x")


@pytest.mark.parametrize(
    ("model", "formula", "words"),
    [
        (review, "yi ~ x + (1 | one)", r"'\(1 \| one\)'.* one level"),
        (review, "yi ~ x + (1 | row)", r"'\(1 \| row\)'.* repeats tau2"),
        (review, "yi ~ x + (1 | study/row)", r"'\(1 \| study/row\)'.* repeats tau2"),
        (review, "yi ~ C(study) + (1 | study)", r"'\(1 \| study\)' cannot be estimated"),
        (review, "yi ~ x + (1 | study) + (1 | twin)", r"'\(1 \| twin\)' cannot be estimated"),
        (review, "yi ~ odd + (odd | study)", r"'\(odd \| study\)' cannot be estimated"),
        (review, "yi ~ 0 + (1 | study)", "needs a coefficient"),
        (review, "yi ~ x + (C(species) + x + vi | study)", "more than 55 variances"),
        (cohort, "yi ~ x + (1 | one)", r"'\(1 \| one\)'.* one level"),
        (cohort, "yi ~ x + (1 | row)", r"'\(1 \| row\)' gives each row"),
    ],
)
def test_a_structure_that_cannot_be_estimated_is_named(model, formula, words):
    data = frame("three_levels").assign(one=1, twin=lambda d: -d["study"])
    with pytest.raises(ValueError, match=words):
        model(formula, data.assign(odd=data["study"] % 2))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda v: v.to_numpy()[1:, 1:], "covariance is 60 x 60 and the data have 61 rows"),
        (lambda v: v.iloc[1:, 1:], "index of covariance does not match"),
        (np.tril, "covariance is not symmetric in rows 0, 1"),
        (lambda v: 2 * v - np.diag(np.diag(v)), "covariance is not positive definite in rows 0, 1"),
        (lambda v: v.where(v != 0), "covariance has entries that are missing"),
        (np.diag, "covariance must be a square matrix"),
        (lambda _: "vi", "use variance="),
    ],
)
def test_a_wrong_covariance_is_named(spoil, words):
    with pytest.raises(ValueError, match=words):
        review(covariance=spoil(within(frame("three_levels")).to_frame()))


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.eye(9), "must be a DataFrame"),
        (pd.DataFrame(np.eye(9)), "'species' lacks group 9"),
        (pd.DataFrame(2 * np.eye(10)), "1 on its diagonal"),
        (pd.DataFrame(np.ones((10, 10))), "'species' is not positive definite"),
    ],
)
def test_a_wrong_correlation_is_named(matrix, words):
    with pytest.raises(ValueError, match=words):
        review("yi ~ x + (1 | species)", correlation={"species": matrix})


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (review, {"method": "dl"}),
        (review, {"cov_type": "knapp-hartung"}),
        (cohort, {"estimator": "two-step"}),
        (cohort, {"between": False}),
    ],
)
def test_an_option_for_one_level_is_refused(model, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}=.* is not for a model with"):
        model().fit(**options)


def test_what_assumes_independent_rows_is_refused():
    res, data = review().fit(), frame("three_levels")
    for name in ("trim_and_fill", "selection_model"):
        with pytest.raises(ValueError, match="independent estimates"):
            getattr(res, name)()
    with pytest.raises(ValueError, match="has several effects"):
        cohort().fit(tau2=1)
    with pytest.raises(ValueError, match="same covariance="):
        review("yi ~ x").fit().compare_lr_test(review("yi ~ 1", covariance=within(data)).fit())
    with pytest.raises(ValueError, match="needs independent clusters"):
        review("yi ~ x + (1 | study) + (1 | species)").fit(cov_type="cluster")


def test_correlated_errors_keep_the_normal_prior():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"study": np.arange(200) // 4, "y": rng.standard_t(2, 200)})
    blocks = [0.1 * np.eye(4) + 0.1] * 50
    model = ebglm.EBNormalRegression.from_formula("y ~ 1 + (1 | study)", data, covariance=blocks)
    assert_allclose(model.fit().shrunken(), model.fit(prior="normal").shrunken())
    with pytest.raises(ValueError, match="needs independent errors"):
        model.fit(prior="mixture")
