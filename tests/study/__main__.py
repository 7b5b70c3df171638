"""The coverage study: ``python -m tests.study [part ...]`` rebuilds the tables in this folder.

Each part is a module of this package whose ``run(effort)`` is seeded and returns a dict from
``(page, block name)`` to a frame of formatted cells.
"""

import argparse
import importlib

import tests.conftest  # noqa: F401  (one thread, set before NumPy loads)
from tests.report import folded, markdown, publish

PARTS = (
    "normal",
    "mixture",
    "features",
    "variance",
    "departures",
    "multilevel",
    "effects",
    "glm",
    "levels",
    "pearson",
    "real",
    "covariates",
    "panels",
    "volume",
    "fields",
    "review",
    "areas",
    "experiment",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
parser.add_argument(
    "--effort", type=float, default=1.0, help="scales the replications; only 1 writes the pages"
)
options = parser.parse_args()
for part in options.parts:
    tables = importlib.import_module(f"tests.study.{part}").run(options.effort)
    for (page, name), table in tables.items():
        print(f"\n{name}\n{markdown(table)}")
        if options.effort == 1:
            publish(page, name, folded(markdown(table)))
