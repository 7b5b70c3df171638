import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from ebglm import PearsonPrior
from ebglm.pearson.curves import Curves
from ebglm.pearson.prior import REAL_LINE, from_curve, point_mass


def type_v_kurtosis(skew):
    """The kurtosis of the inverse gamma with this skewness."""
    shape = optimize.brentq(lambda a: stats.invgamma.stats(a, moments="s") - abs(skew), 4.1, 1e4)
    return 3 + float(stats.invgamma.stats(shape, moments="k"))


def integrated_moments(prior):
    """Four moments from the quantile function alone, which copes with infinite densities."""
    z = np.linspace(-11, 11, 881)
    values = np.where(z < 0, prior.ppf(special.ndtr(z)), prior.isf(special.ndtr(-z)))
    mean = np.average(values, weights=stats.norm.pdf(z))
    m2, m3, m4 = (np.average((values - mean) ** k, weights=stats.norm.pdf(z)) for k in (2, 3, 4))
    return mean, m2, m3 / m2**1.5, m4 / m2**2


TYPES = [
    ("normal", 0, 3),
    ("I", 0.5, 2.07),
    ("I", -1.2, 3.5),
    ("II", 0, 1.8),
    ("II", 0, 1.4),
    ("III", 1, 4.5),
    ("III", -2, 9),
    ("IV", 0.5, 4.5),
    ("IV", -1, 6),
    ("V", 1, type_v_kurtosis(1)),
    ("V", -1.5, type_v_kurtosis(1.5)),
    ("VI", 1, 4.7),
    ("VI", -2, 10),
    ("VII", 0, 4),
]


@pytest.mark.parametrize(("kind", "skew", "kurtosis"), TYPES)
def test_each_type_has_its_four_moments(kind, skew, kurtosis):
    prior = PearsonPrior.from_moments(3, 4, skew, kurtosis)
    assert prior.type == kind
    assert_allclose(integrated_moments(prior), [3, 4, skew, kurtosis], atol=1e-6)
    assert_allclose(prior.stats("mvsk"), [3, 4, skew, kurtosis - 3], atol=1e-9)


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-8, 1e-11])
@pytest.mark.parametrize(
    ("skew", "kurtosis"), [(0, 3), (1, 4.5), (-0.8, type_v_kurtosis(0.8)), (0, 2.2), (0, 4)]
)
def test_moments_next_to_each_boundary(skew, kurtosis, gap):
    for ds, dk in [(0, gap), (0, -gap), (gap, 0)]:
        wanted = [0, 1, skew + ds, kurtosis + dk]
        prior = PearsonPrior.from_moments(*wanted)
        assert_allclose(integrated_moments(prior), wanted, atol=1e-5)
        assert_allclose(np.add(prior.stats("mvsk"), [0, 0, 0, 3]), wanted, atol=1e-5)


def test_random_moments():
    rng = np.random.default_rng(0)
    for _ in range(30):
        skew = rng.uniform(-2, 2)
        wanted = [rng.normal(), rng.lognormal(), skew, skew**2 + 1 + rng.uniform(0.3, 6)]
        assert_allclose(integrated_moments(PearsonPrior.from_moments(*wanted)), wanted, atol=1e-5)


@pytest.mark.parametrize(("kind", "skew", "kurtosis"), TYPES)
def test_density_distribution_and_quantiles_agree(kind, skew, kurtosis):
    prior = PearsonPrior.from_moments(3, 4, skew, kurtosis)
    levels = np.array([0.05, 0.3, 0.9])
    x = prior.ppf(levels)
    assert_allclose([prior.cdf(x), 1 - prior.sf(x)], [levels, levels], atol=1e-9)
    assert_allclose(prior.isf(1 - levels), x, atol=1e-8)
    assert integrate.fixed_quad(prior.pdf, x[1], prior.median(), n=30)[0] == pytest.approx(0.2)
    assert_allclose(prior.interval(0.4), prior.ppf([0.3, 0.7]))


def test_batch_of_curves_matches_each_alone():
    rng = np.random.default_rng(1)
    curves = Curves(*rng.uniform([-1, 0.5, -2, -0.9], [1, 2, 2, 0.6], (24, 4)).T)
    points = np.array([-2.5, -0.4, 1.7])
    mass, moment = curves.tails(points, REAL_LINE)
    priors = [from_curve(*curve, REAL_LINE) for curve in zip(*curves, strict=True)]
    assert {prior.type for prior in priors} == {"I", "IV", "VI"}
    nodes, weights = special.roots_legendre(200)
    share = ((nodes + 1) / 2) ** 4  # crowds the nodes where the quantile function is steep
    for prior, masses, moments in zip(priors, mass, moment, strict=True):
        above = points >= prior.mean()
        assert_allclose(masses, np.where(above, prior.sf(points), prior.cdf(points)), atol=1e-5)
        values = (prior.isf if above[0] else prior.ppf)(masses[0] * share)
        expected = masses[0] * np.abs(values - prior.mean()) @ (2 * weights * share**0.75)
        assert moments[0] == pytest.approx(expected, abs=1e-4)


def test_truncated_curve_is_scipys_truncated_normal():
    prior, truth = (
        PearsonPrior("normal", (), 1.0, 2.0, (0.0, 4.0)),
        stats.truncnorm(-0.5, 1.5, 1, 2),
    )
    x = np.array([-1, 0.5, 3, 5])
    assert_allclose([prior.pdf(x), prior.cdf(x)], [truth.pdf(x), truth.cdf(x)], atol=1e-12)
    assert_allclose(prior.ppf([0, 0.2, 1]), truth.ppf([0, 0.2, 1]), atol=1e-12)
    assert_allclose(prior.stats("mvsk"), truth.stats("mvsk"), atol=1e-6)
    assert prior.mass_removed == pytest.approx(special.ndtr(-0.5) + special.ndtr(-1.5))


def test_point_mass():
    prior = point_mass(2.0)
    assert (prior.mean(), prior.var(), prior.support()) == (2, 0, (2, 2))
    assert prior.cdf([1.9, 2, 2.1]).tolist() == [0, 1, 1]
    assert prior.pdf([1.9, 2]).tolist() == [0, np.inf]


def test_draws_follow_the_curve():
    draws = PearsonPrior.from_moments(0, 1, -1, 4.5).rvs(20_000, random_state=0)
    assert_allclose([draws.mean(), draws.var(), stats.skew(draws)], [0, 1, -1], atol=0.06)


@pytest.mark.parametrize("moments", [(0, 0, 0, 3), (0, 1, 1, 2), (np.nan, 1, 0, 3)])
def test_impossible_moments_are_refused(moments):
    with pytest.raises(ValueError, match="kurtosis above"):
        PearsonPrior.from_moments(*moments)


def test_tabulating_a_curve_neither_warns_nor_touches_the_warning_filters(monkeypatch):
    prior = PearsonPrior("I", (1.04664, 0.106764), 0.0, 1.0)  # SciPy's beta.ppf warns on this one
    with monkeypatch.context() as patch:
        patch.delattr("warnings.catch_warnings")
        scores, values = prior._table
    middle = np.abs(scores + 4) < 3
    assert_allclose(stats.beta.cdf(values[middle], *prior.shapes), stats.norm.cdf(scores[middle]))
