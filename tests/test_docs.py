"""Every example in the README and the manual runs, links hold, and the reference is complete."""

import re
import runpy
import sys
from types import ModuleType

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.formula.api import glm, mixedlm
from statsmodels.genmod.families import Poisson
from statsmodels.stats.meta_analysis import combine_effects

import ebglm
from tests.support import ROOT


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if examples(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    script = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", script)
    monkeypatch.chdir(tmp_path)
    for code in examples(page):
        exec(compile(code, str(page), "exec"), vars(script))
    plt.close("all")
    assert "ebglm" in vars(script)


JOBS = ["review", "forest", "diagnostic-tests", "network", "dose-response"]


@pytest.mark.parametrize("job", [*JOBS, "league-table", "small-areas", "experiment"])
def test_a_job_takes_at_most_15_lines_and_has_a_picture(job):
    page = ROOT / "docs" / "guides" / f"{job}.md"
    assert 0 < len([line for line in "".join(examples(page)).splitlines() if line]) <= 15
    assert "](../images/" in page.read_text(encoding="utf-8")


def test_the_readmes_command_prints_the_aids_analysis(capsys):
    runpy.run_path(str(ROOT / "docs" / "aids.py"))
    assert "0.009469" in capsys.readouterr().out


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r":: ebglm\.(\w+)", page))
    assert {name for name in ebglm.__all__ if not name.endswith("Wrapper")} <= listed


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)
    titles = re.findall(r"^#+ (.+)", text, re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("tests/**/*.md")]
    broken = []
    for page in pages:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
        for path, anchor in links:
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


@pytest.mark.parametrize("row", range(3))
def test_the_calls_for_users_of_statsmodels(row):
    page = (ROOT / "docs" / "from-statsmodels.md").read_text(encoding="utf-8")
    calls = re.findall(r"^\| `(.+)` \| `(.+)` \|", page.replace("\\|", "|"), re.M)[row]
    rng, g = np.random.default_rng(0), np.arange(200) // 10
    x, (level, slope) = rng.normal(size=200), rng.normal(0, 0.4, (2, 20))[:, g]
    d = pd.DataFrame({"g": g, "x": x, "t": rng.uniform(5, 9, 200), "v": rng.uniform(1, 9, 200)})
    d["y"] = rng.poisson(d["t"] * np.exp(level + slope * x))
    peers = {"mixedlm": mixedlm, "glm": glm, "Poisson": Poisson, "combine_effects": combine_effects}
    theirs, ours = (eval(call, {**vars(ebglm), **peers, "np": np, "d": d}) for call in calls)
    expected = theirs.params[ours.params.index] if row < 2 else theirs.mean_effect_re
    assert_allclose(ours.params, expected, rtol=1e-4)
