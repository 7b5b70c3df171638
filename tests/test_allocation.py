import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ebglm
from tests.support import published

SIGMA = [[3.13, 0.56], [0.56, 1.16]]
PRINTED_MOMENTS = {
    1: ([0.71, 0.14], [[5.10, 0.77], [0.77, 1.05]]),
    2: ([1.91, -0.29], [[1.15, 0.35], [0.35, 1.27]]),
}
CASES = {13: ([0.65, 0.93], SIGMA), 14: ([3.76, 1.93], None)}
NUMBERS = ["influence", "approximation", "probability", "deleted_probability", "change"]


def influence(data, point=(0.5, 0.2), **options):
    return ebglm.allocation_influence(data, population="g", point=point, **options)


def simulate(sizes=(9, 14), p=2, seed=0):
    rng = np.random.default_rng(seed)
    parts = [j + rng.normal(size=(n, p)) @ rng.normal(size=(p, p)) for j, n in enumerate(sizes)]
    data = pd.DataFrame(np.vstack(parts), columns=[f"x{i}" for i in range(p)])
    return data.assign(g=np.repeat(["a", "b"], sizes))


def by_refitting(data, point, covariance=None, first=0.5):
    """P, each P_i and each influence, from SciPy's densities and one refit a row."""

    def log_density(rows):
        n, p = rows.shape
        if covariance is not None:
            return stats.multivariate_normal.logpdf(point, rows.mean(0), covariance * (n + 1) / n)
        shape = np.cov(rows.T) * (n**2 - 1) / (n * (n - p))
        return stats.multivariate_t.logpdf(point, rows.mean(0), shape, df=n - p)

    values, in_first = data.drop(columns="g").to_numpy(), (data.g == "a").to_numpy()
    kept = np.arange(len(data)) != np.arange(-1, len(data))[:, None]
    odds = special.logit(first) + np.array(
        [log_density(values[k & in_first]) - log_density(values[k & ~in_first]) for k in kept]
    )
    sides = special.expit([odds, -odds])
    return sides[0, 0], sides[0, 1:], special.rel_entr(sides[:, 1:], sides[:, :1]).sum(axis=0)


def with_moments(n, mean, scatter):
    noise = np.random.default_rng(0).normal(size=(n, 2))
    return mean + np.linalg.qr(noise - noise.mean(0))[0] @ np.linalg.cholesky(scatter).T


def printed_samples(population, row):
    """Samples with exactly the printed moments, starting with one printed point."""
    mean, covariance = map(np.array, PRINTED_MOMENTS[population])
    other_mean, other_covariance = map(np.array, PRINTED_MOMENTS[3 - population])
    e = row - mean
    rest = with_moments(9, mean - e / 9, 9 * covariance - np.outer(e, e) * 10 / 9)
    values = np.vstack([row, rest, with_moments(10, other_mean, 9 * other_covariance)])
    return pd.DataFrame(values).assign(g=np.repeat([population, 3 - population], 10))


@pytest.mark.parametrize("number", CASES)
def test_published_tables(number):
    table, (point, covariance) = published(f"mariotto_table{number}"), CASES[number]
    columns = {"abs_change": "change", "influence": "influence", "approx": "approximation"}
    cells = table[~table.quantity.str.contains("univariate|p1")]
    assert len(cells) == 30
    for cell in cells.itertuples():
        data = printed_samples(int(cell.population), np.array([cell.x1, cell.x2]))
        row = influence(data, point, covariance=covariance).iloc[0]
        name, factor = cell.quantity.split("_x")
        assert_allclose(abs(row[columns[name]]) * int(factor), cell.recomputed, atol=1e-6)
    assert_allclose(row["probability"], table.recomputed.iloc[-1], atol=1e-6)


@pytest.mark.parametrize("number", CASES)
def test_bundled_data_give_the_printed_ranking(number):
    (x1, x2), covariance = CASES[number]
    data = ebglm.datasets.load("allocation").set_index(["population", "obs"])
    rows = ebglm.allocation_influence(
        data,
        population="population",
        point={"x2": x2, "x1": x1},
        covariance=covariance and pd.DataFrame(covariance, ["x1", "x2"], ["x1", "x2"]),
    )
    printed = published(f"mariotto_table{number}")[["population", "obs"]].dropna().astype(int)
    expected = list(dict.fromkeys(map(tuple, printed.to_numpy())))
    assert rows.nlargest(10, "influence").index.tolist() == expected


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(("p", "sizes"), [(1, (3, 8)), (2, (30, 4)), (5, (7, 25))])
def test_updates_equal_refits(p, sizes, known):
    data, point = simulate(sizes, p).sample(frac=1, random_state=0), np.linspace(0.2, 0.7, p)
    covariance = np.eye(p) + 0.5 if known else None
    rows = influence(data, point, covariance=covariance, prior={"b": 0.8, "a": 0.2})
    probability, deleted, divergence = by_refitting(data, point, covariance, 0.2)
    assert rows.index.equals(data.index)
    assert rows.population.tolist() == data.g.tolist()
    assert_allclose(rows.probability, probability, rtol=1e-9)
    assert_allclose(rows.deleted_probability, deleted, rtol=1e-7)
    assert_allclose(rows.change, deleted - probability, atol=1e-9)
    assert_allclose(rows.influence, divergence, rtol=1e-6, atol=1e-15)
    assert rows.deleted_allocation.tolist() == np.where(deleted > 0.5, "a", "b").tolist()


def test_pooled_covariance_is_held_fixed():
    data = simulate()
    pooled = (data[["x0", "x1"]] - data.groupby("g").transform("mean")).cov() * 22 / 21
    pd.testing.assert_frame_equal(
        influence(data, covariance="pooled"), influence(data, covariance=pooled), rtol=1e-9
    )


@pytest.mark.parametrize("covariance", [None, np.eye(3)])
def test_approximation_is_the_limit_and_memory_is_linear(covariance):
    data = simulate((100_000, 150_000), 3)
    tracemalloc.start()
    rows = influence(data, [0.3, 0.5, 0.6], covariance=covariance)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.median(np.abs(rows.approximation / rows.influence - 1)) < 2e-4
    assert peak < 400 * len(data)


def test_a_gross_outlier_is_found_not_refused():
    data = simulate()
    clean = influence(data.drop(3)).probability.iloc[0]
    data.loc[3, ["x0", "x1"]] = 999_999_999.0
    rows = influence(data)
    assert rows.influence.idxmax() == 3
    assert_allclose(rows.deleted_probability[3], clean, rtol=1e-12)


@pytest.mark.parametrize(("distance", "winner"), [(30.0, "b"), (1e6, "a")])
def test_a_certain_allocation_stays_finite(distance, winner):
    """The nearer mean wins at first; far out, the smaller sample's wider predictive does."""
    rows = influence(simulate(), [distance, distance], covariance=np.eye(2))
    assert np.isfinite(rows[NUMBERS]).all(axis=None)
    assert (rows.influence >= 0).all()
    assert (rows.deleted_allocation == winner).all()


@pytest.mark.parametrize("covariance", [None, "pooled"])
def test_affine_maps_and_relabelling_change_nothing(covariance):
    data, mix = simulate(), np.array([[1e-60, 2e60], [3e-60, -1e60]])
    base = influence(data, covariance=covariance)
    mapped = pd.DataFrame(data[["x0", "x1"]].to_numpy() @ mix).assign(g=data.g)
    other = influence(mapped, [0.5, 0.2] @ mix, covariance=covariance)
    assert_allclose(other[NUMBERS], base[NUMBERS], rtol=1e-8)
    shifted = data.assign(x0=data.x0 + 1e9, g=pd.Categorical(data.g, ["c", "b", "a"]))
    other = influence(shifted, [0.5 + 1e9, 0.2], covariance=covariance)
    assert_allclose(other.influence, base.influence, atol=1e-7)
    assert_allclose(other.probability, 1 - base.probability, atol=1e-6)


def test_gaps_repeated_labels_and_other_frames():
    data = simulate().set_axis([7] * 23)
    expected = influence(data)
    extra = pd.DataFrame({"x0": [np.nan, 1], "x1": [1.0, 1], "g": ["c", None]})
    messy = pd.concat([extra, data]).convert_dtypes()
    before = messy.copy()
    assert_allclose(influence(messy)[NUMBERS], expected[NUMBERS])
    assert influence(messy).index.equals(data.index)
    pd.testing.assert_frame_equal(messy, before)
    with pytest.raises(ValueError, match="'g' is missing in row 1"):
        influence(messy, missing="raise")
    point = pl.DataFrame({"x1": [0.2], "x0": [0.5]})
    assert_allclose(influence(pl.from_pandas(data), point)[NUMBERS], expected[NUMBERS])


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"g": "a"}, {}, r"'g' must label exactly two.*\['a'\]"),
        ({"g": np.arange(23) % 3}, {}, "'g' must label exactly two"),
        ({"g": np.arange(23) < 3}, {}, "at least 4 .* population True has 3"),
        ({"g": np.arange(23) < 1}, {"covariance": SIGMA}, "at least 2"),
        ({"x0": 0.1}, {}, "population 'a' is singular: 'x0'"),
        ({"x1": lambda d: 3 * d.x0 + 1e9}, {}, "singular: 'x1'"),
        ({"x0": lambda d: d.x1 + 1e9}, {}, "singular: 'x1'"),
        ({"x1": lambda d: d.x0 / 3}, {"covariance": "pooled"}, "pooled populations is singular"),
        ({"x1": np.arange(23) % 12 == 2}, {}, "'a' without row 2 is singular: 'x1'"),
        ({"x1": "tall"}, {}, "'x1' must hold numbers"),
        ({"x1": np.inf}, {}, "'x1' is infinite"),
        ({"id": 1}, {}, "3 columns besides the population"),
        ({}, {"point": {"x0": 1, "x9": 2}}, "no column 'x9'"),
        ({}, {"point": {"x0": 1, "g": 2}}, "'g' labels the populations"),
        ({}, {"point": [1, np.nan]}, "finite"),
        ({}, {"point": pd.DataFrame({"x0": [1, 2]})}, "one point"),
        ({}, {"covariance": [[1, 1], [1, 1]]}, "singular.*'x1'"),
        ({}, {"covariance": [[-1, 0], [0, 1]]}, "positive definite.*'x0'"),
        ({}, {"covariance": [[1, 0], [0.5, 1]]}, "symmetric"),
        ({}, {"covariance": np.eye(3)}, "2 x 2"),
        ({}, {"covariance": pd.DataFrame(SIGMA, ["u", "v"], ["u", "v"])}, "a row and a column"),
        ({}, {"covariance": "equal"}, "'pooled'"),
        ({}, {"prior": [0.5, 0.5]}, r"map each of \['a', 'b'\]"),
        ({}, {"prior": {"a": 0.5, "b": 0.6}}, "add to 1"),
        ({}, {"prior": {"a": 0, "b": 1}}, "positive"),
    ],
)
def test_bad_input_is_refused_by_name(columns, options, message):
    with pytest.raises(ValueError, match=message):
        influence(simulate().assign(**columns), **options)
