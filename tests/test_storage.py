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
from scipy import stats
from statsmodels.genmod.families import links

import ebglm
from ebglm import storage
from ebglm.storage import migration
from tests import first_release, saved
from tests.frames import REGRESSIONS, fit, trial
from tests.support import ROOT

FILES = sorted(saved.FOLDER.glob("*/*.pickle"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_release_give_their_answers(path):
    res = storage.Saveable.load(path)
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


def round_trip(res):
    return pickle.loads(pickle.dumps(res))


def test_files_cover_every_record_and_name_no_class_of_ours_or_of_pandas():
    seen = set().union(*(words(pickle.dumps(res)) for res in saved.one_of_each()))
    assert set(storage.CLASSES) - seen == set()
    libraries = ("ebglm", "pandas", "formulaic", "scipy.stats", "statsmodels", "pytz")
    assert {word for word in seen if word.startswith(libraries)} == {"ebglm.storage", "pandas"}
    assert not [word for word in seen if word.startswith("_") and word.endswith(")")]


@pytest.mark.parametrize("name", first_release.RESULTS)
def test_results_answer_the_same_after_a_round_trip(name):
    res = first_release.RESULTS[name]()
    assert first_release.answers(name, round_trip(res)) == first_release.answers(name, res)


def test_a_formulas_memory_is_kept_under_the_users_own_words():
    res = first_release.normal("I(`dose mg` - `dose mg`.mean()) + center(v) + halve(x ** POWER)")
    old = storage.Saveable.load(first_release.FOLDER / "quoted.pickle")
    scope, migrated = (storage.flatten(r)["design"]["coding"]["scope"] for r in (res, old))
    assert scope["values"] == {"`dose mg`.mean()": np.mean(trial()["x"] ** 2), "POWER": 0.5}
    assert (list(scope["transforms"]), list(scope["functions"])) == (["center(v)"], ["halve"])
    assert set(migrated["values"]) == {"np", "`dose mg`.max()"}


def test_an_old_file_loses_the_table_that_it_should_not_have_held():
    path = first_release.FOLDER / "constants.pickle"
    assert b"patient" in path.read_bytes()
    assert b"patient" not in pickle.dumps(storage.Saveable.load(path))


@pytest.mark.parametrize("name", ["summaries-no-data", "cell-means-no-data"])
def test_an_old_file_without_data_tests_its_moderators(name):
    old = ebglm.EBNormalResults.load(first_release.FOLDER / f"{name}.pickle")
    assert_allclose(old.test_moderators().df_num, len(old.params) - 1)
    contrasts = (
        np.eye(5)[1:] if name.startswith("summaries") else "arm[low] = arm[mid] = arm[high], x"
    )
    assert_allclose(old.test_moderators().fvalue, old.f_test(contrasts).fvalue)


def test_load_refuses_another_models_file(tmp_path):
    folder = saved.FOLDER / "format-1"
    classes = {
        "normal": ebglm.EBNormalResults,
        "normal-many": ebglm.EBNormalBatchResults,
        "variance": ebglm.EBVarianceWLSResults,
        "moderated": ebglm.ModeratedVariances,
        "odds-ratios": ebglm.EBOddsRatioResults,
        "pearson": ebglm.EBPearsonResults,
    }
    for name, owner in classes.items():
        res = owner.load(folder / f"{name}.pickle")
        assert type(type(res).load(folder / f"{name}.pickle")) is type(res)
        for other in set(classes.values()) - {owner}:
            with pytest.raises(ValueError, match=f"Open it with ebglm.{owner.__name__}.load"):
                other.load(folder / f"{name}.pickle")
    (path := tmp_path / "list").write_bytes(pickle.dumps([1]))
    with pytest.raises(ValueError, match="holds list, not EBNormalResults"):
        ebglm.EBNormalResults.load(path)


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
    new = data[:3].drop(columns="lab")
    other, before = res.model.fit(), res.get_prediction(new).summary_frame()
    assert b"unused" not in pickle.dumps(res)
    res.save(file := io.BytesIO(), remove_data=True)
    assert len(file.getvalue()) < 10_000
    loaded = type(res).load(io.BytesIO(file.getvalue()))
    pd.testing.assert_frame_equal(loaded.get_prediction(new).summary_frame(), before)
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
        pd.CategoricalIndex(["b", "a", "b"], categories=["b", "a"], ordered=True),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["one", "two"]),
        pd.to_datetime(["2020-01-01", "2020-03-05", "2021-01-01"], utc=True),
        pd.date_range("2020-10-24", periods=3, tz="Europe/Rome", name="day")[[0, 2, 1]],
        pd.to_datetime(["2020-01-01 03:00-04:00", None, "2021-01-01 03:00-04:00"]),
        pd.Index([pd.Timestamp("2020"), "never", pd.Period("2021Q1")]),
        pd.Index([2**62 + 1, None, 2**62 + 2], dtype="Int64"),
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
    monkeypatch.setattr(migration, "MIGRATIONS", {1: lambda v: v + "b", 2: lambda v: v + "c"})
    assert [storage.restore(n, "a") for n in (1, 2, 3)] == ["abc", "ac", "a"]


@pytest.mark.parametrize(
    "link",
    [
        links.Power(-0.3),
        links.InverseSquared(),
        links.NegativeBinomial(2.0),
        links.CDFLink(stats.laplace),
        links.Cauchy(),
        links.LogLog(),
    ],
    ids=lambda link: type(link).__name__,
)
def test_links_come_back(link):
    again = storage.restore(storage.FORMAT_VERSION, flat := storage.flatten(link))
    assert b"statsmodels" not in pickle.dumps(flat)
    assert (type(again), again(0.3)) == (type(link), link(0.3))


def test_a_model_can_go_to_another_process():
    model = saved.normal()
    assert_allclose(pickle.loads(pickle.dumps(model)).fit().predict(trial()), model.fit().predict())


def test_levels_under_a_link_score_new_rows_as_release_0_2_did():
    """The file is of ``score ~ intake`` with schools as groups, a log link and no data."""
    res = storage.Saveable.load(saved.FOLDER / "format-2/meanings/link-no-data.pickle")
    pupils = ebglm.datasets.load("pupils")
    found = res.shrunken(data=pupils).loc["School A", ["estimate", "lower", "upper"]]
    assert_allclose(found, [39.8, 38.5, 41.1], atol=0.05)
    assert res.deviations(data=pupils).loc["School A", "estimate"] == pytest.approx(-2.4, abs=0.05)


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("scaled-effects", [5.346593, 4.221159, 6.553366]),
        ("scaled-effects-levels", [5.346542, 4.221280, 6.553221]),
    ],
)
def test_a_file_that_did_not_store_its_mixture_keeps_the_one_it_had(name, first):
    res = storage.Saveable.load(saved.FOLDER / f"format-3/meanings/{name}.pickle")
    for each in res, pickle.loads(pickle.dumps(res)):
        assert each.prior_shape()["power"] == 0.86
        assert_allclose(each.shrunken().loc[0, ["estimate", "lower", "upper"]], first, atol=2e-6)
