"""Summaries stay short, and the user's text stays text."""

import csv
import html
import io

import pandas as pd
import pytest

from tests.frames import REGRESSIONS, fit, trial

LABELS = ["<b>", "50%_a&b", "$x$", "=1+1", 'a,"b"', "[\\z]^~"]


@pytest.fixture(params=REGRESSIONS)
def summary(request):
    data = trial(24).assign(lab=LABELS * 4, arm=LABELS[:2] * 12).set_axis(LABELS * 4)
    data = data.rename(columns={"y": "@y<i>", "x": "+x_1"})
    return fit(request.param, "`@y<i>` ~ `+x_1` + arm", data).summary()


def test_text(summary):
    assert all(label in str(summary) for label in LABELS)


def test_html(summary):
    for page in (summary.as_html(), summary.tables[-1]._repr_html_()):
        assert "<b>" not in page
        assert "<i>" not in page
        assert "$x$" not in page
        assert html.escape("50%_a&b") in page


def test_latex(summary):
    page = summary.as_latex()
    for escaped in (
        r"\textless{}b\textgreater{}",
        r"50\%\_a\&b",
        r"\$x\$",
        r"{[}\textbackslash{}z",
    ):
        assert escaped in page
    assert page.count("%") == page.count(r"\%")


def test_csv(summary):
    cells = {cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row}
    assert {"'=1+1", "'+x_1", "'@y<i>", 'a,"b"'} <= cells
    assert not any(cell.startswith(("=", "+", "@")) for cell in cells)


@pytest.mark.parametrize("kind", REGRESSIONS)
def test_many_rows_are_cut_to_a_screenful(kind):
    text = str(fit(kind, "y ~ x", trial(2000)).summary())
    assert len(text.splitlines()) < 70
    assert "20 of " in text


def test_the_second_form_shows_what_is_added_to_it_as_text():
    table = fit("normal", "y ~ x", trial()).summary2()
    table.add_title("<Mine>")
    table.add_df(pd.DataFrame({"dose & more": [1.25]}, ["row"]))
    table.add_dict({"Site": "100% north"})
    table.add_text("A remark.")
    table.tables[1] = table.tables[1].drop(columns="df")
    text = str(table)
    assert all(word in text for word in ("<Mine>", "1.25", "100% north", "A remark.", "Coef."))
    assert " df " not in text[text.index("Coef.") :].splitlines()[0]
    assert "&lt;Mine&gt;" in table.as_html()
    assert r"dose \& more" in table.as_latex()
