"""A save happens whole or not at all, and whatever is saved can be loaded."""

import datetime
import decimal
import io
import os
import stat
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import ebglm
from ebglm.storage import Saveable
from tests import saved

KINDS = ["normal", "normal-many", "features", "moderated", "odds-ratios", "glm", "pearson"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and modes")


def results(name="normal"):
    return Saveable.load(saved.FOLDER / "format-2" / f"{name}.pickle")


@pytest.mark.parametrize("name", KINDS)
def test_a_full_disk_changes_neither_the_file_nor_the_results(name, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    res, path = results(name), tmp_path / "fit"
    before = saved.answers(name, res)
    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        res.save(path, **({"remove_data": True} if hasattr(res, "remove_data") else {}))
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])
    np.testing.assert_equal(saved.answers(name, res), before)


@pytest.mark.parametrize("name", ["normal", "pearson"])
def test_a_save_that_succeeds_removes_the_data_from_both(name, tmp_path):
    (res := results(name)).save(tmp_path / "fit", remove_data=True)
    for stripped in (res, Saveable.load(tmp_path / "fit")):
        with pytest.raises(ValueError, match="remove_data"):
            stripped.shrunken()


@posix
def test_links_and_permissions_stay(tmp_path):
    target, link, new, usual = (tmp_path / name for name in ("target", "link", "new", "usual"))
    target.touch(0o600)
    usual.touch()
    link.symlink_to("target")
    results().save(link)
    results().save(str(new))
    assert link.is_symlink()
    assert target.read_bytes() == new.read_bytes() != b""
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert new.stat().st_mode == usual.stat().st_mode


def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "fit").touch(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(PermissionError):
        results().save(path)
    assert path.read_bytes() == b""


@posix
def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        results("moderated").save(pipe)
        assert Saveable.load(reader).prior_df == results("moderated").prior_df
    assert pipe.is_fifo()


class Ward:
    """pickle writes it, and then cannot make one."""

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return Ward, ()


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    y = pd.Series([1.0, 2, 5], [Ward(number) for number in range(3)])
    with pytest.raises(ValueError, match=r"Nothing was saved.*Ward.*as text"):
        ebglm.EBNormalRegression(y, se=1).fit().save(tmp_path / "fit")
    assert not list(tmp_path.iterdir())
    ebglm.EBNormalRegression(y.rename(str), se=1).fit().save(tmp_path / "fit")
    assert Saveable.load(tmp_path / "fit").nobs == 3


def test_a_file_cut_anywhere_is_called_damaged():
    results().save(file := io.BytesIO())
    content = file.getvalue()
    for length in (*range(0, len(content), 97), 1, 2, len(content) - 1):
        with pytest.raises(ValueError, match="damaged"):
            Saveable.load(io.BytesIO(content[:length]))


def each(make):
    return lambda n: pd.Index([make(int(i)) for i in n], dtype=object, tupleize_cols=False)


def as_type(dtype, make=int):
    return lambda n: each(make)(n).astype(dtype)


def arrow(kind, make=int):
    return lambda n: pd.Index(pd.arrays.ArrowExtensionArray(pa.array(map(make, n.tolist()), kind)))


def moments(n):
    return pd.to_datetime(1_600_000_000 * 10**9 + n * (10**14 + 1))


def day(i):
    return datetime.date(2020, 1, 1) + datetime.timedelta(i)


# Each makes distinct labels from distinct whole numbers below 100.
INDEXES = {
    **{kind: as_type(kind) for kind in ("int8", "uint64", "float32", "complex128")},
    **{kind: as_type(kind) for kind in ("Int16", "UInt64", "Float32")},
    **{kind: as_type(kind, str) for kind in ("str", "string", "string[pyarrow]", "object")},
    "large integers": as_type("Int64", lambda i: 2**62 + i),
    "huge integers": each(lambda i: 10**30 + i),
    "bytes": each(lambda i: bytes([i])),
    "categories": lambda n: pd.CategoricalIndex(n.astype(str), n.astype(str), ordered=True),
    "categories of intervals": lambda n: pd.CategoricalIndex(
        pd.IntervalIndex.from_arrays(n, n + 1)
    ),
    "categories of dates": lambda n: pd.CategoricalIndex(moments(n).tz_localize("UTC")),
    "intervals": lambda n: pd.IntervalIndex.from_arrays(n, n + 0.5, "both"),
    "intervals of dates": lambda n: pd.IntervalIndex.from_arrays(moments(n), moments(n + 1)),
    "periods": lambda n: pd.PeriodIndex.from_ordinals(n, freq="Q-MAR"),
    "moments": moments,
    "seconds": lambda n: moments(n).as_unit("s"),
    "named zone": lambda n: moments(n).tz_localize("UTC").tz_convert("Europe/Rome"),
    "fixed zone": lambda n: moments(n).tz_localize("-03:30"),
    "durations": lambda n: pd.to_timedelta(n, unit="h"),
    "days": each(day),
    "times": each(lambda i: datetime.time(microsecond=i)),
    "datetimes": each(lambda i: datetime.datetime(1500 + i, 1, 1)),
    "multi": lambda n: pd.MultiIndex.from_arrays([n.astype(str), moments(n % 2)], names=["a", 1]),
    "mixed": each(lambda i: [i, str(i), i + 0.5][i % 3]),
    "tuples": each(lambda i: ("a", i, pd.Period(day(i), "D"))),
    "sets": each(lambda i: frozenset([i, "a"])),
    "decimals": each(lambda i: decimal.Decimal(i) / 100),
    "uuids": each(lambda i: uuid.UUID(int=i)),
    "arrow integers": arrow(pa.int64(), lambda i: 2**62 + i),
    "arrow floats": arrow(pa.float32(), float),
    "arrow text": arrow(pa.string(), str),
    "arrow large text": arrow(pa.large_string(), str),
    "arrow bytes": arrow(pa.binary(1), lambda i: bytes([i])),
    "arrow dictionary": arrow(pa.dictionary(pa.int8(), pa.string()), str),
    "arrow decimals": arrow(pa.decimal128(5, 2), lambda i: decimal.Decimal(i) / 100),
    "arrow days": arrow(pa.date32(), day),
    "arrow times": arrow(pa.time64("us")),
    "arrow moments": arrow(pa.timestamp("ns", "Europe/Rome")),
    "arrow durations": arrow(pa.duration("ns")),
    "multi of arrow": lambda n: pd.MultiIndex.from_arrays([INDEXES["arrow decimals"](n), n]),
    "string[python]": as_type("string[python]", str),
}


def spelled(label):
    """A label's repr. A set's members are sorted, since their order goes by each run's hashes."""
    return sorted(map(repr, label)) if isinstance(label, frozenset) else repr(label)


def assert_comes_back(res, table):
    res.save(file := io.BytesIO())
    ours, theirs = table(Saveable.load(io.BytesIO(file.getvalue()))), table(res)
    assert_frame_equal(ours, theirs, check_index_type=True)
    assert list(map(spelled, ours.index)) == list(map(spelled, theirs.index))


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(INDEXES)))
def test_every_kind_of_label_comes_back(seed, kind):
    rng = np.random.default_rng(seed)
    labels, y = INDEXES[kind](rng.permutation(100)[:6]), rng.normal(size=12)
    repeated = labels[rng.permutation(12) % 6]
    with_gap = repeated.where(np.arange(12) != 3) if labels.nlevels == 1 else repeated[::-1]
    for index in (labels, with_gap):
        res = ebglm.EBNormalRegression(pd.Series(y[: len(index)], index), se=0.5).fit()
        assert_comes_back(res, lambda res: res.shrunken(interval="plugin"))
    data = pd.DataFrame({"y": y, "g": repeated.to_flat_index()})
    res = ebglm.EBNormalRegression.from_formula("y ~ (1 | g)", data, se=0.5).fit(cov_type="plugin")
    assert_comes_back(res, lambda res: res.deviations(interval="plugin"))
    assert_comes_back(res, lambda res: res.predict(data).to_frame())


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-10-24", periods=4, tz="dateutil/Europe/Rome"),
        pd.Index([1, ("a", 2), pd.Timestamp("2020"), decimal.Decimal("1.5")]),
        arrow(pa.list_(pa.int64()), lambda i: [i, 1])(np.arange(4)),
        arrow(pa.struct({"id": pa.int64()}), lambda i: {"id": i})(np.arange(4)),
    ],
    ids=["dateutil zone", "no common order", "arrow lists", "arrow structs"],
)
def test_rarer_row_labels_come_back(index):
    ebglm.EBNormalRegression(pd.Series([1.0, 2, 5, 3], index), se=1).fit().save(
        file := io.BytesIO()
    )
    labels = Saveable.load(io.BytesIO(file.getvalue())).shrunken().index
    assert [(x, str(x)) for x in labels] == [(x, str(x)) for x in index]


def test_units_with_a_partial_share_of_the_mixture_keep_the_estimates_that_format_2_gave():
    res = Saveable.load(saved.FOLDER / "format-2" / "meanings" / "mixture-share.pickle")
    assert res.prior_shape()["share"] == 0.148
    expected = [[-1.51037774, -3.63669621], [-0.0472219, -1.7158674], [0.03281358, -2.05692136]]
    np.testing.assert_allclose(res.shrunken()[["estimate", "lower"]][:3], expected, atol=1e-7)
