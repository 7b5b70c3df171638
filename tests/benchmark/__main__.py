"""The benchmark: ``python -m tests.benchmark [part ...]`` rebuilds docs/performance.md's tables.

Each job runs beside every installed peer on one thread. A time is the median CPU time of as many
calls as fit in a second, after one call to warm up; a call of over five seconds is timed once.
"""

import argparse
import functools
import importlib
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import tests.conftest  # noqa: F401  (one thread, set before NumPy loads)

# isort: split
import numpy as np
import pandas as pd

from tests.benchmark.job import R
from tests.report import markdown, publish

PARTS = (
    "normal",
    "mixture",
    "variance",
    "multilevel",
    "effects",
    "glm",
    "pearson",
    "allocation",
    "reduction",
    "reports",
    "startup",
)

R_SCRIPT = """
suppressMessages(library({package}))
for (name in sub(".csv", "", dir(pattern = "csv"), fixed = TRUE))
    assign(name, read.csv(paste0(name, ".csv")))
{setup}
.call <- function() {{ {call} }}
.time <- function(n) sum(system.time(for (.i in 1:n) .value <<- .call())[1:2]) / n
.seconds <- .time(1)
if (.seconds < 2) .seconds <- median(replicate(3, .time(ceiling(0.3 / max(.seconds, 0.002)))))
writeLines(sprintf("%.17g", c(.seconds, .value)), "out.txt")
"""


def cpu():
    """CPU seconds so far, finished child processes included."""
    return time.process_time() + sum(os.times()[2:4])


def timed(call):
    times = []
    while not times or (times[0] < 5 and (len(times) < 4 or sum(times[1:]) < 1)):
        start = cpu()
        value = call()
        times.append(cpu() - start)
    return statistics.median(times[1:] or times), value


@functools.cache
def rscript_with(package):
    """The first Rscript on the PATH that has a package."""
    for folder in os.get_exec_path():
        program = shutil.which("Rscript", path=folder)
        command = [program, "-e", f"library({package})"]
        if program and not subprocess.run(command, capture_output=True, check=False).returncode:
            return program
    raise ImportError(package)


def timed_in_r(peer):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = rscript_with(peer.package)
        for label, frame in peer.frames.items():
            frame.to_csv(folder / f"{label}.csv", index=False)
        (folder / "job.R").write_text(R_SCRIPT.format(**vars(peer)))
        subprocess.run([program, "job.R"], cwd=folder, check=True, capture_output=True)
        seconds, *value = np.genfromtxt(folder / "out.txt", ndmin=1)
    return seconds, value


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def measure(job):
    seconds, ours = timed(job.ours)
    tracemalloc.start()
    job.ours()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    beside = []
    for name, peer in job.peers.items():
        try:
            theirs, value = timed_in_r(peer) if isinstance(peer, R) else timed(peer)
        except ImportError:
            beside.append(f"{name}: not installed")
            continue
        a, b = (np.ravel(np.asarray(x, dtype=float)) for x in (ours, value))
        size = np.max(np.abs(a), where=np.isfinite(a), initial=0)
        same = a.shape == b.shape and np.allclose(a, b, 0, job.rtol * size, equal_nan=True)
        ratio = theirs / seconds
        verdict = (
            f"**{ratio:,.{int(ratio < 100) + int(ratio < 2)}f}x**" if same else "ANSWERS DIFFER"
        )
        beside.append(f"{name} {duration(theirs)}, {verdict}")
    return [job.name, job.size, duration(seconds), f"{peak:,.{int(peak < 10)}f}", "; ".join(beside)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--only", default="", help="jobs with this in their name; writes nothing")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        module, rows = importlib.import_module(f"tests.benchmark.{part}"), []
        for job in module.jobs():
            if options.only in f"{job.name} {job.size}":
                rows.append(measure(job))
                print(" | ".join(rows[-1]), flush=True)
        if any("DIFFER" in row[-1] for row in rows):
            raise SystemExit(f"A peer gave another answer in {part}.")
        if not options.only:
            table = pd.DataFrame(rows, columns=["Job", "Size", "ebglm", "Peak MB", "Peers"])
            publish(getattr(module, "PAGE", "performance.md"), part, markdown(table))


if __name__ == "__main__":
    main()
