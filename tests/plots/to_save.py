"""Results for tests/saved.py."""

from tests.frames import fit, trial
from tests.plots.drawn import scans

RESULTS = {
    "diagnostic-accuracy": scans,
    "nested-factors": lambda: fit("normal", "y ~ C(lab // 5) / C(lab)", trial()),
}
