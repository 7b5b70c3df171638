"""Every example in the README and the manual runs, and the reference is complete."""

import re
import runpy
import sys
from types import ModuleType

import matplotlib.pyplot as plt
import pytest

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
