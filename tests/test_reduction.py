import statistics

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import ebglm
from ebglm import summarize_groups
from tests.frames import trial


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    ) as workers:
        yield workers


@pytest.fixture(params=["pandas", "arrow", "polars", "duckdb", "dask"])
def engine(request, tmp_path):
    """Hands columns to one engine through a Parquet file, which keeps NaN apart from null."""
    path = str(tmp_path / "rows.parquet")
    readers = {
        "pandas": pd.read_parquet,
        "arrow": pq.read_table,
        "polars": pl.scan_parquet,
        "duckdb": duckdb.read_parquet,
        "dask": lambda path: dd.read_parquet(path).repartition(npartitions=3),
    }

    def read(columns):
        pq.write_table(pa.table(columns), path)
        return readers[request.param](path)

    if request.param == "dask":
        with Client(request.getfixturevalue("cluster")):
            yield read
    else:
        yield read


def simulate(rows=600, groups=40, seed=0):
    rng = np.random.default_rng(seed)
    g = rng.integers(groups, size=rows)
    dose, spread = rng.normal(size=groups), np.exp(rng.normal(0, 0.5, groups))
    y = 1 + dose[g] + spread[g] * rng.normal(size=rows)
    return {"y": y, "lab": g, "dose": dose[g], "site": np.array(["n", "s", "e"])[g % 3]}


def test_every_digit_survives_offsets_that_differ_by_group(engine):
    columns = simulate()
    columns["y"] = columns["y"] / 100 + 1e9 * (columns["lab"] % 3 - 1)
    table = summarize_groups(
        engine(columns), response="y", groups="lab", covariates=["dose", "site"]
    )
    grouped = pd.DataFrame(columns).groupby("lab")
    assert table.columns.tolist() == ["y", "dose", "site", "nobs", "variance"]
    assert table.index.name == "lab"
    assert table.index.tolist() == list(range(40))
    assert_array_equal(table["nobs"], grouped.size())
    assert_array_equal(table[["dose", "site"]], grouped[["dose", "site"]].first())
    # The standard library works in exact fractions.
    assert_allclose(table["y"], grouped["y"].agg(statistics.mean), rtol=1e-13)
    assert_allclose(table["variance"], grouped["y"].agg(statistics.variance), rtol=1e-13)


def test_gaps_ties_and_single_rows(engine):
    rows = [
        *[("tied", 0.1, 1.0, "u")] * 7,
        *[("rounded", y, 2.0, "u") for y in (0.3, 0.1 + 0.2)],
        *[("one", y, 3.0, "v") for y in (5.0, None, np.nan)],
        *[("plain", y, 4.0, "v") for y in (1.0, 2.0, 6.0)],
        *[("plain", 99.0, x, "v") for x in (None, np.nan)],
        *[("plain", 99.0, 4.0, kind) for kind in (None, " ")],
        *[(label, np.inf, x, "w") for label in (None, "", " ") for x in (1.0, 2.0)],
        ("empty", None, 5.0, "w"),
    ]
    data = engine(dict(zip(["g", "y", "x", "kind"], zip(*rows, strict=True), strict=True)))
    table = summarize_groups(data, response="y", groups="g", covariates=["x", "kind"])
    assert table.index.tolist() == ["one", "plain", "rounded", "tied"]
    assert_array_equal(table["nobs"], [1, 3, 2, 7])
    assert_array_equal(table["variance"], [np.nan, 7, 0, 0])
    assert_array_equal(table.loc[["one", "plain", "tied"], "y"], [5, 3, 0.1])


def test_a_subset_and_the_check_for_gaps_run_in_the_engine(engine):
    columns = {
        "g": ["a", "a", "a", "b", " ", "b", "b"],
        "y": [1.0, 3.0, 9.0, 5.0, 2.0, np.nan, None],
        "whole": [True, True, None, True, False, False, False],
        "blank": [True] * 5 + [False] * 2,
    }
    data, options = engine(columns), {"response": "y", "groups": "g", "missing": "raise"}
    assert summarize_groups(data, subset="whole", **options)["y"].to_dict() == {"a": 2, "b": 5}
    for subset, message in [
        (None, "'y' is missing in 2 of the rows"),
        ("blank", "'g' is missing in 1 of the rows"),
        ("y", "True and False"),
    ]:
        with pytest.raises(ValueError, match=message):
            summarize_groups(data, subset=subset, **options)


def test_a_lazy_frame_has_no_positions_to_mask():
    with pytest.raises(ValueError, match="subset must name a column"):
        summarize_groups(pl.LazyFrame(simulate()), response="y", groups="lab", subset=[True] * 600)


def test_the_summary_and_the_raw_rows_agree_on_ties():
    steps = np.random.default_rng(0).integers(0, 7, (300, 4))
    steps[:200] *= 10**14
    data = {"g": np.arange(300).repeat(4), "y": 1.5 + np.finfo(float).eps * 2 * steps.ravel()}
    tied = summarize_groups(data, response="y", groups="g")["variance"] == 0
    assert 0 < tied.sum() < 300
    with pytest.warns(ebglm.EBWarning, match=f"^{tied.sum()} groups have tied"):
        ebglm.EBVarianceWLS.from_formula("y ~ 1", data, groups="g").fit()


def test_several_keys_awkward_names_and_small_integers(engine):
    data = engine(
        {
            "my y": np.int8([100, 120, -120, 120, 1]),
            "c1": [2.0, 2.0, 1.0, 1.0, np.nan],
            "center": [True, True, False, False, True],
            "unused": [None, 1, 1, 1, 1],
        }
    )
    table = summarize_groups(data, response="my y", groups=["c1", "center"], covariates="c1")
    assert table.index.names == ["c1", "center"]
    assert table.index.tolist() == [(1, False), (2, True)]
    assert_array_equal(table, [[0, 1, 2, 28800], [110, 2, 2, 200]])


def test_dictionary_encoded_columns(engine):
    columns = simulate(60, 6)
    columns["lab"] = columns["lab"].astype(str)
    options = {"response": "y", "groups": "lab", "covariates": "site"}
    expected = summarize_groups(columns, **options)
    for name in ("lab", "site"):
        columns[name] = pa.array(columns[name]).dictionary_encode()
    table = summarize_groups(engine(columns), **options).loc[expected.index]
    assert table["site"].tolist() == expected["site"].tolist()
    assert_allclose(table["variance"], expected["variance"], rtol=1e-13)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1, 1, 2, 3]}, "'x' varies in group 'b'"),
        ({"x": ["u", "v", "u", "v"]}, "'x' varies in groups 'a', 'b'"),
        ({"y": [1, 2, -np.inf, np.inf]}, "'y' is infinite.* in group 'b'"),
        ({"y": ["1", "2", "3", "4"]}, "'y' must hold numbers"),
        ({"y": [np.nan] * 4}, "No row has a value"),
        ({"g": ["a", "a ", "b", "b"]}, "'g' has labels that differ only in padding"),
    ],
)
def test_bad_data_are_refused_by_name(engine, change, message):
    data = engine({"g": ["a", "a", "b", "b"], "y": [1.0, 2, 3, 4], "x": [1, 1, 2, 2]} | change)
    with pytest.raises(ValueError, match=message):
        summarize_groups(data, response="y", groups="g", covariates="x")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": "labs"}, "no column 'labs'. Did you mean 'lab'"),
        ({"groups": np.zeros(600)}, "groups must be a column's name"),
        ({"groups": []}, "groups at least one"),
        ({"covariates": ["y"]}, "response must name one column"),
        ({"covariates": "variance"}, "column 'variance' of its own"),
        ({"data": "rows.parquet"}, "Open a file"),
        ({"data": {"lab": [1, 1], "y": [1.0, "n/a"]}}, "'y' must hold numbers"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        summarize_groups(**{"data": simulate(), "response": "y", "groups": "lab"} | change)


def test_pandas_dtypes_and_index_levels():
    data = pd.DataFrame(simulate())
    options = {"response": "y", "groups": "lab", "covariates": ["dose"]}
    expected = summarize_groups(data.iloc[1:], **options)
    data.loc[0, "y"] = np.nan
    arrow = data.convert_dtypes(dtype_backend="pyarrow")
    for variant in (data.set_index("lab"), data.convert_dtypes(), arrow, data.astype(object)):
        before = variant.copy()
        table = summarize_groups(variant, **options)
        assert_allclose(table.to_numpy(float), expected, rtol=1e-13)
        pd.testing.assert_frame_equal(variant, before)


def test_a_factor_keeps_its_order_of_levels():
    order, data = ["s", "n", "e"], pd.DataFrame(simulate())
    for frame in (
        data.assign(site=pd.Categorical(data["site"], order)),
        dd.from_pandas(data.assign(site=pd.Categorical(data["site"], order)), npartitions=2),
        pl.from_pandas(data).lazy().cast({"site": pl.Enum(order)}),
        duckdb.from_df(data).select("y, lab, site::ENUM('s', 'n', 'e') AS site"),
    ):
        table = summarize_groups(frame, response="y", groups="lab", covariates="site")
        assert table["site"].cat.categories.tolist() == order


def test_dask_categories_that_differ_by_partition(cluster):
    data = pd.DataFrame({"g": list("ddbbccdaab"), "x": [10, 10, 2, 2, 3, None, 10, 4, 4, 2]})
    data = data.assign(y=np.arange(10.0)).convert_dtypes()
    lazy = dd.from_pandas(data, npartitions=4).astype({"g": "category", "x": "category"})
    with Client(cluster):
        table = summarize_groups(lazy, response="y", groups="g", covariates="x")
    assert table["x"].to_dict() == {"a": 4, "b": 2, "c": 3, "d": 10}
    assert table["x"].cat.categories.tolist() == [2, 3, 4, 10]
    assert_array_equal(table["nobs"], [2, 3, 1, 3])


def test_labels_of_mixed_type():
    table = summarize_groups({"g": ["a", 1, "a"], "y": [1, 2, 5]}, response="y", groups="g")
    assert table["y"].to_dict() == {1: 2, "a": 3}


def test_the_summary_gives_the_fit_of_the_rows():
    data = trial().assign(dose=lambda d: d["lab"] % 3).drop(["r1", "r2", "r3"])
    table = ebglm.summarize_groups(data, response="y", groups="lab", covariates=["dose"])
    ours = ebglm.EBVarianceWLS.from_summary("y ~ dose", table, nobs="nobs", variance="variance")
    raw = ebglm.EBVarianceWLS.from_formula("y ~ dose", data, groups="lab")
    np.testing.assert_allclose(ours.fit().conf_int(), raw.fit().conf_int(), rtol=1e-8)


def count_rows(kind, rows=3000):
    """Rows of 40 labs, with a covariate that varies within them, and what each fit needs."""
    rng, columns = np.random.default_rng(1), simulate(rows)
    columns["arm"], level = rng.integers(3, size=rows), rng.normal(0, 0.5, 40)[columns["lab"]]
    rate = 0.1 * np.exp(level + 0.2 * columns["dose"] + 0.1 * columns["arm"]).clip(max=9)
    if kind == "yes/no":
        return columns | {"y": rng.random(rows) < rate}, {"family": "binomial"}
    if kind == "trials":
        n = rng.integers(0, 12, rows)
        return columns | {"n": n, "y": rng.binomial(n, rate)}, {"family": "binomial", "trials": "n"}
    n = rng.lognormal(1, 1, rows)
    return columns | {"n": n, "y": rng.poisson(n * rate)}, {"family": "poisson", "exposure": "n"}


def assert_same_fit(first, second):
    assert_allclose(first.conf_int(), second.conf_int(), atol=1e-4)
    assert_allclose(first.params, second.params, rtol=1e-5)
    assert_allclose(first.shrunken(), second.shrunken(), rtol=1e-3)


@pytest.mark.parametrize("covariates", [["dose"], ["dose", "arm"]])
@pytest.mark.parametrize("kind", ["yes/no", "trials", "exposure"])
def test_the_fit_to_added_counts_is_the_fit_to_their_rows(kind, covariates):
    columns, options = count_rows(kind)
    table = summarize_groups(columns, response="y", groups="lab", covariates=covariates, **options)
    formula = f"y ~ {' + '.join(covariates)} + (1 | lab)"
    from_rows = ebglm.EBGLM.from_formula(formula, columns, **options)
    options |= {"trials": "nobs"} if kind == "yes/no" else {}
    from_table = ebglm.EBGLM.from_formula(formula, table, **options)
    assert len(table) == (120 if "arm" in covariates else 40)
    assert_same_fit(from_table.fit(dispersion=False), from_rows.fit(dispersion=False))
    if kind == "yes/no" and "arm" not in covariates:
        assert_same_fit(from_table.fit(), from_rows.fit())


def test_every_engine_adds_up_counts(engine):
    columns, options = count_rows("trials", 300)
    columns["n"] = [int(n) if i % 50 else None for i, n in enumerate(columns["n"])]
    keys = {"response": "y", "groups": "lab", "covariates": ["site", "arm"]}
    table = summarize_groups(engine(columns), **keys, **options).reset_index()
    grouped = pd.DataFrame(columns).dropna().groupby(["lab", "site", "arm"])
    expected = grouped.agg(y=("y", "sum"), n=("n", "sum"), nobs=("y", "size")).reset_index()
    assert table.columns.tolist() == ["lab", "y", "site", "arm", "n", "nobs"]
    assert_array_equal(table[expected.columns], expected)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": [1, -1, 0]}, {"family": "poisson"}, "'y' is negative.* in group 'a'"),
        ({"y": [0.5, 0.5, 0]}, {"family": "poisson"}, "'y' is fractional in group 'a'"),
        ({"y": [2, 0, 0]}, {"family": "binomial"}, "'y' is above 1 in group 'a'"),
        ({"n": [0, 9, 9]}, {"family": "binomial", "trials": "n"}, "'y' is above 'n'"),
        ({"n": [0, 9, 9]}, {"family": "poisson", "exposure": "n"}, "positive but 'n' is 0"),
        ({"n": [1, 1, np.inf]}, {"family": "poisson", "exposure": "n"}, "infinite in group 'b'"),
        ({}, {"family": "poisson", "trials": "n"}, 'trials= needs family="binomial"'),
        ({}, {"family": "binomial", "trials": "y"}, "no other role"),
    ],
)
def test_a_sum_does_not_hide_a_bad_count(change, options, message):
    columns = {"g": list("aab"), "y": [1, 0, 0], "n": [3, 3, 3]} | change
    with pytest.raises(ValueError, match=message):
        summarize_groups(columns, response="y", groups="g", **options)


@pytest.mark.parametrize("kind", ["trials", "exposure"])
def test_a_sum_does_not_hide_events_that_come_in_threes(kind):
    columns, options = count_rows(kind)
    threes = columns | {"y": 3 * columns["y"], "n": 3 * columns["n"]}
    keys = {"response": "y", "groups": "lab", "covariates": "dose", **options}
    with pytest.raises(ValueError, match=r"has (2\.[7-9]|3\.[0-3]).* times.*fit\(dispersion="):
        summarize_groups(threes, **keys)
    tables = summarize_groups(threes, dispersion=False, **keys), summarize_groups(columns, **keys)
    tripled, plain = (ebglm.EBGLM.from_formula("y ~ dose", table, **options) for table in tables)
    assert_same_fit(tripled.fit(dispersion=3), plain.fit())
