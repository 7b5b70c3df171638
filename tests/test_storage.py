"""Saved results open whole, in a new process and in every later release."""

import io
import json
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm import storage
from tests import first_release, saved
from tests.frames import REGRESSIONS, fit, trial
from tests.support import ROOT

FILES = sorted(saved.FOLDER.glob("*/*.pickle"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_release_give_their_answers(path):
    res = ebglm.EBNormalResults.load(path)
    ours, theirs = saved.answers(path.stem, res), json.loads(path.with_suffix(".json").read_text())
    assert ours.keys() == theirs.keys() != set()
    for part, table in theirs.items():
        assert ours[part]["rows"] == table["rows"]
        assert_allclose(ours[part]["values"], table["values"], rtol=1e-6, atol=1e-9)
    assert type(res).__name__.removesuffix("Wrapper") in repr(res)
    if hasattr(res, "summary"):
        assert "Notes" in str(res.summary())


@pytest.mark.parametrize("name", first_release.RESULTS)
def test_the_first_releases_files_keep_their_meaning(name):
    path = first_release.FOLDER / f"{name}.pickle"
    res = storage.Saveable.load(path)
    theirs = json.loads(path.with_suffix(".json").read_text())
    for loaded in (res, pickle.loads(pickle.dumps(res))):
        ours = first_release.answers(name, loaded)
        assert ours.keys() == theirs.keys()
        for part, table in theirs.items():
            assert (ours[part]["rows"], ours[part]["names"]) == (table["rows"], table["names"])
            assert_allclose(ours[part]["values"], table["values"], rtol=1e-6, atol=1e-9)


def words(content):
    return {arg for _, arg, _ in pickletools.genops(content) if isinstance(arg, str)}


def test_the_files_cover_every_record_and_name_no_class_of_ours():
    current = [path for path in FILES if path.parent.name == f"format-{storage.FORMAT_VERSION}"]
    seen = set().union(*(words(path.read_bytes()) for path in current))
    assert set(storage.CLASSES) - seen == set()
    homes = {word for word in seen if word.startswith(("ebglm", "pandas", "formulaic", "scipy"))}
    assert homes == {"ebglm.storage"}


def halve(x):
    return x / 2


def test_a_new_process_predicts_the_same(tmp_path):
    model = ebglm.EBNormalRegression.from_formula(saved.FORMULA + " + halve(lab)", trial(), se="v")
    results = [model.fit(), saved.variance().fit()]
    (tmp_path / "in").write_bytes(pickle.dumps((results, trial())))
    code = (
        "import pickle, sys; results, new = pickle.load(open(sys.argv[1], 'rb'));"
        "print([[res.predict(new).tolist(), str(res.summary())] for res in results])"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "in"], capture_output=True, text=True, cwd=ROOT
    )
    expected = [[res.predict(trial()).tolist(), str(res.summary())] for res in results]
    assert run.stdout.strip() == str(expected), run.stderr


def test_a_function_that_cannot_be_saved_is_named_and_spoils_no_file(tmp_path):
    def nested(x):
        return x

    res = ebglm.EBNormalRegression.from_formula("y ~ nested(x)", trial(), se="v").fit()
    (path := tmp_path / "old").write_text("kept")
    with pytest.raises(ValueError, match="'nested', which cannot be saved"):
        res.save(path)
    assert path.read_text() == "kept"


def test_a_function_that_is_gone_is_named_when_needed(monkeypatch):
    res = ebglm.EBNormalRegression.from_formula("y ~ halve(x)", trial(), se="v").fit()
    content = pickle.dumps(res)
    monkeypatch.delattr(sys.modules[__name__], "halve")
    loaded = pickle.loads(content)
    assert str(loaded.summary()) == str(res.summary())
    with pytest.raises(ValueError, match="'halve', which is not defined here"):
        loaded.predict(trial())


@pytest.mark.parametrize("kind", REGRESSIONS)
def test_without_data(kind):
    data = trial(4000).assign(secret="unused")
    res = fit(kind, "y ~ x + arm", data)
    other, before = res.model.fit(), res.get_prediction(data[:3]).summary_frame()
    assert b"unused" not in pickle.dumps(res)
    res.save(file := io.BytesIO(), remove_data=True)
    assert len(file.getvalue()) < 10_000
    loaded = type(res).load(io.BytesIO(file.getvalue()))
    pd.testing.assert_frame_equal(loaded.get_prediction(data[:3]).summary_frame(), before)
    assert "arm[T.mid]" in str(loaded.summary())
    assert len(other.resid) == 4000
    with pytest.raises(ValueError, match="remove_data"):
        loaded.predict()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["a", "b", None], name="text"),
        pd.Index([1, None, 3], dtype="Int64"),
        pd.Index([("a", 1), "b", 2.5], tupleize_cols=False),
        pd.CategoricalIndex(["b", "a", "b"], categories=["b", "z", "a"], ordered=True),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["one", "two"]),
        pd.to_datetime(["2020-01-01", "2020-03-05", "2021-01-01"], utc=True),
        pd.period_range("2020", periods=3, freq="M"),
        pd.interval_range(0, 3),
        pd.RangeIndex(2, 8, 2),
    ],
    ids=lambda index: str(index.dtype),
)
def test_labels_come_back(index):
    res = ebglm.EBNormalRegression(pd.Series([1.0, 2, 5], index), se=np.ones(3)).fit()
    pd.testing.assert_index_equal(pickle.loads(pickle.dumps(res)).shrunken().index, index)


def test_migrations_run_in_order_and_later_formats_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="Upgrade ebglm"):
        storage.restore(storage.FORMAT_VERSION + 1, {})
    monkeypatch.setattr(storage, "FORMAT_VERSION", 3)
    monkeypatch.setattr(storage, "MIGRATIONS", {1: lambda v: v + "b", 2: lambda v: v + "c"})
    assert [storage.restore(n, "a") for n in (1, 2, 3)] == ["abc", "ac", "a"]


def test_a_model_can_go_to_another_process():
    model = saved.normal()
    assert_allclose(pickle.loads(pickle.dumps(model)).fit().predict(trial()), model.fit().predict())
