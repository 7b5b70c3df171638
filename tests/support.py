"""Where the tests find their independent truth."""

import json
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
PEERS = DATA / "peers"
REFERENCE = ROOT.parent / "shared" / "reference"


def published(name):
    """A table from one of the two sources, with printed and recomputed values."""
    return pd.read_csv(DATA / "published" / f"{name}.csv")


def hard_cases(model):
    """The hard cases of one model, as pytest parameters."""
    cases = json.loads((DATA / "hard_cases.json").read_text())
    return [pytest.param(case, id=case["name"]) for case in cases if case["model"] == model]


def peer(name, folder=PEERS):
    """A peer's stored values, and the data behind them."""
    values = json.loads((folder / f"{name}.json").read_text())
    return values, pd.read_csv(folder / values["data"])


def reference(name):
    """As `peer`, for data that may not be shipped; skips where their folder is absent."""
    if not REFERENCE.is_dir():
        pytest.skip("these data are GPL-derived and not shipped: ../shared/reference")
    return peer(name, REFERENCE)
