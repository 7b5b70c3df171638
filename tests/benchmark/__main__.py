"""``python -m tests.benchmark`` rebuilds the tables of performance.md.

Given some parts, or "all", it prints every job of theirs beside every installed peer instead.
"""

import argparse
import importlib
import warnings

import tests.conftest  # noqa: F401  (one thread, set before NumPy loads)

# isort: split
import pandas as pd

from tests.benchmark.published import TABLES
from tests.benchmark.timing import beside, timed
from tests.report import markdown, publish

PARTS = (
    "normal",
    "mixture",
    "variance",
    "multilevel",
    "effects",
    "glm",
    "networks",
    "pearson",
    "allocation",
    "reduction",
    "reports",
    "startup",
)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def ratio(value):
    return f"**{value:,.{int(value < 20) + int(value < 1)}f}x**"


def jobs_of(part):
    return importlib.import_module(f"tests.benchmark.{part}").jobs()


def print_part(part, only):
    for job in jobs_of(part):
        if only in f"{job.name} {job.size}":
            seconds, answer = timed(job.ours)
            cells = [job.name, job.size, duration(seconds)]
            for name in job.peers:
                try:
                    theirs = beside(job, name, answer)
                    cells.append(f"{name} {duration(theirs)}, {ratio(theirs / seconds)}")
                except ImportError:
                    cells.append(f"{name} is not installed")
            print(" | ".join(cells), flush=True)


def measure(line, job):
    """A line of a published table, beside the fastest of the peers that it names."""
    seconds, answer = timed(job.ours)
    cells = [line.label, job.size, duration(seconds), "", ""]
    if line.peers:
        theirs, name = min((beside(job, name, answer), name) for name in line.peers)
        cells[3:] = f"{name}: {duration(theirs)}", ratio(theirs / seconds)
    print(" | ".join(cells), flush=True)
    return cells


def rebuild():
    lines = {(line.part, line.name, line.size): line for table in TABLES.values() for line in table}
    found = {}
    for part in dict.fromkeys(line.part for line in lines.values()):
        for job in jobs_of(part):
            if line := lines.get((part, job.name, job.size)):
                found[line] = measure(line, job)
    for name, table in TABLES.items():
        columns = ["Job", "Size", "ebglm", "Peer", "Ratio"]
        frame = pd.DataFrame([found[line] for line in table], columns=columns)
        publish("performance.md", name, markdown(frame.loc[:, (frame != "").any()]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--only", default="", help="the parts' jobs with this in name or size")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in PARTS if options.parts == ["all"] else options.parts:
        print_part(part, options.only)
    if not options.parts:
        rebuild()


if __name__ == "__main__":
    main()
