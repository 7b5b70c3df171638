import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from ebglm import EBPearson, EBWarning, PearsonPrior
from tests.pearson.simulate import FAMILIES, constants, sampling


def expected_table(prior, counts=40, size=1e12):
    """Poisson counts in their exact proportions under a prior."""
    x = np.arange(counts)
    nodes, weights = special.roots_hermitenorm(30)
    pmf = sampling("poisson", prior.ppf(special.ndtr(np.clip(nodes, -8, 8)))).pmf(x[:, None])
    return EBPearson(x, freq_weights=np.round(size * pmf @ weights / weights.sum()))


@pytest.mark.parametrize("family", FAMILIES)
def test_moment_functions_are_unbiased(family):
    known = {k: v[0] for k, v in constants(family, 1, np.random.default_rng(0)).items()}
    law, (nodes, weights) = sampling(family, 0.6, **known), special.roots_hermitenorm(24)
    if family in ("poisson", "binomial"):
        x = np.arange(known.get("trials", 60) + 1)
        weights = law.pmf(x)
    else:
        x = np.where(nodes < 0, law.ppf(special.ndtr(nodes)), law.isf(special.ndtr(-nodes)))
    model = EBPearson(x, family, **known)
    powers = model._family.kernel.powers(model._rows.y, model._rows.w)
    means = [np.average(power, weights=weights) for power in powers]
    assert_allclose(means, 0.6 ** np.arange(1, 5), rtol=2e-3 if family == "uniform" else 1e-6)


def test_recovers_the_curve_from_exact_frequencies():
    fit = expected_table(PearsonPrior.from_moments(4, 1, 0.6, 3)).fit("moments", strict=True)
    assert_allclose(fit.params, [4, 1, 0.6, 3], rtol=1e-4)


def falls_back(model, name, message):
    with pytest.raises(ValueError, match=f"{message}.*strict=False"):
        model.fit("moments", strict=True)
    with pytest.warns(EBWarning, match=message) as caught:
        fit = model.fit("moments")
    assert caught[0].filename == __file__
    assert fit.fallback == name
    assert message in " ".join(fit.summary().notes)
    table = fit.shrunken()
    assert (table["lower"] < table["upper"]).all()
    return fit


def test_no_spread_gives_a_point_mass():
    fit = falls_back(EBPearson([2, 3, 2, 3, 2, 3]), "no-spread", "no more than sampling")
    assert fit.prior.support() == (2.5, 2.5)
    assert (fit.shrunken(interval="plugin")[["estimate", "lower", "upper"]] == 2.5).all(axis=None)


@pytest.mark.parametrize(
    ("family", "known", "kind", "variance"),
    [
        ("poisson", {}, "III", 16 - 5),
        ("binomial", {"trials": 10}, "I", 72 / 180 - 0.25),
        ("normal", {"variance": 2}, "normal", 16 - 2),
    ],
)
def test_impossible_moments_match_two(family, known, kind, variance):
    model = EBPearson([1, 9] * 4, family, **known)
    fit = falls_back(model, "impossible-moments", "No distribution has")
    assert fit.prior.type == kind
    assert_allclose(fit.prior.stats(), [5 / known.get("trials", 1), variance])


def test_curve_a_little_out_of_range_is_truncated():
    x = PearsonPrior.from_moments(30, 144, 0.2, 3.6).ppf((np.arange(400) + 0.5) / 400)
    fit = falls_back(EBPearson(np.abs(x).round()), "truncated", "leaves the parameter's range")
    assert 0 < fit.prior.mass_removed < 0.05
    assert fit.prior.support()[0] == pytest.approx(0, abs=1e-9)


def test_curve_far_out_of_range_gives_way():
    model = EBPearson([0, 1000, 2500], freq_weights=[60, 37, 3])
    assert falls_back(model, "outside-range", "Over 5%").prior.type == "III"


def test_observation_past_the_curve_gives_way():
    u = (np.arange(2000) + 0.5) / 2000
    x = np.append(np.outer(np.linspace(1, 2, 21), u), 2.5)
    fit = falls_back(EBPearson(x, "uniform"), "impossible-observation", "observation is impossible")
    assert fit.prior.type == "III"
    assert (fit.shrunken()["lower"] >= x).all()


def test_too_wide_for_any_proportion():
    with pytest.raises(ValueError, match=r"No curve on \(0, 1\)"):
        EBPearson([0, 5] * 4, "binomial", trials=5).fit("moments")


def test_warns_without_an_eighth_moment():
    x = np.random.default_rng(0).standard_t(4, 2000)
    with pytest.warns(EBWarning, match="no eighth moment"):
        assert EBPearson(x, "normal", se=0.1).fit("moments").fallback is None


def test_moments_survive_a_large_shift():
    x = np.random.default_rng(0).gamma(9, size=2000)
    near, far = (EBPearson(x + s, "normal", se=0.5).fit("moments").params for s in (0, 1e8))
    assert_allclose(far - [1e8, 0, 0, 0], near, rtol=1e-6)
