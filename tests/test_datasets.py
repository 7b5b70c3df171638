import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.datasets import grunfeld

from ebglm import datasets
from tests.support import ROOT, published

NAMES = sorted(path.stem for path in (ROOT / "datasets").glob("*.csv"))


def test_every_file_is_listed():
    listing = datasets.available()
    assert sorted(listing.index) == NAMES
    assert listing.loc[["aids", "aids_cases", "gear"], "rows"].tolist() == [18, 144, 100]


@pytest.mark.parametrize("name", NAMES)
def test_description_covers_every_column(name):
    text, data = datasets.describe(name), datasets.load(name)
    columns = [*filter(None, data.index.names), *data.columns]
    described = [line.split(":")[0].strip() for line in text.splitlines() if line[:2] == "  "]
    assert described == columns
    assert all(f"\n{heading}: " in text for heading in ["Source", "Terms", "Doubts"])
    assert repr(text) == text
    assert data.notna().all(axis=None)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("aids", "aids_rates"),
        ("aids_cases", "aids_cases"),
        ("smoking", "smoking"),
        ("may", "may_counts"),
        ("allocation", "allocation_training"),
    ],
)
def test_values_are_the_published_ones(name, table):
    data = datasets.load(name)
    data = data.reset_index(drop=data.index.name is None)
    source = published(table).rename(columns=lambda c: c.removeprefix("pct_"))
    source = source.rename(columns={"beta": "rate", "beta_se": "se"})
    if "date" in source:
        source["date"] = pd.to_datetime(source["date"])
    pd.testing.assert_frame_equal(data, source[data.columns])


def test_gear_has_unequal_variances():
    batches = [values for _, values in datasets.load("gear").groupby("batch")["diameter"]]
    assert [len(values) for values in batches] == [10] * 10
    assert stats.bartlett(*batches).pvalue < 0.02


def test_grunfeld_is_statsmodels_copy():
    data, source = datasets.load("grunfeld"), grunfeld.load_pandas().data
    np.testing.assert_array_equal(data, source[data.columns])


def test_each_load_is_a_fresh_copy():
    first = datasets.load("aids")
    first["rate"] = 0.0
    assert datasets.load("aids").loc["Austria", "rate"] == 0.834


@pytest.mark.parametrize("function", [datasets.load, datasets.describe])
@pytest.mark.parametrize("name", ["Aids", "../datasets/aids", None])
def test_unknown_name_lists_the_choices(function, name):
    with pytest.raises(ValueError, match="one of 'aids', 'aids_cases'"):
        function(name)
