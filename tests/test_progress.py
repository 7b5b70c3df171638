"""A bar is shown only for a slow job, and only where someone can watch it."""

import sys

import pytest

import ebglm
from ebglm import progress
from tests.frames import trial


@pytest.mark.parametrize("place", ["terminal", "notebook", "log"])
def test_only_a_slow_job_that_is_watched_shows_its_progress(place, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    assert list(progress.progress(range(5), "Quick")) == list(range(5))
    monkeypatch.setattr(progress, "PATIENCE", 0)
    assert list(progress.rounds(5, "Slow")) == list(range(5))
    ebglm.group_coefficients("y ~ x", trial(600), groups="year", term="x")
    shown, watched = capsys.readouterr().err, place != "log"
    assert "Quick" not in shown
    assert (bool(shown), "Slow" in shown, "Fitting each group" in shown) == (watched,) * 3


def test_a_program_without_stderr_runs(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", None)
    assert list(progress.rounds(5, "Slow")) == list(range(5))
