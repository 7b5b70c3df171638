"""The CPU time of a call, in Python or in R.

It is the median of as many calls as fit in half a second, after one call to warm up. A call of over
three seconds is timed once.
"""

import functools
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmark.job import R

R_SCRIPT = """
suppressMessages(library({package}))
for (name in sub(".csv", "", dir(pattern = "csv"), fixed = TRUE))
    assign(name, read.csv(paste0(name, ".csv")))
{setup}
.call <- function() {{ {call} }}
.time <- function(n) sum(system.time(for (.i in 1:n) .value <<- .call())[1:2]) / n
.seconds <- .time(1)
if (.seconds < 3) .seconds <- median(replicate(3, .time(ceiling(0.2 / max(.seconds, 0.002)))))
writeLines(sprintf("%.17g", c(.seconds, .value)), "out.txt")
"""


def cpu():
    """CPU seconds so far, finished child processes included."""
    return time.process_time() + sum(os.times()[2:4])


def timed(call):
    times = []
    while not times or (times[0] < 3 and (len(times) < 4 or sum(times[1:]) < 0.5)):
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


def beside(job, name, answer):
    """The time of one of a job's peers, which must give our answer."""
    peer = job.peers[name]
    seconds, value = timed_in_r(peer) if isinstance(peer, R) else timed(peer)
    a, b = (np.ravel(np.asarray(x, dtype=float)) for x in (answer, value))
    size = np.max(np.abs(a), where=np.isfinite(a), initial=0)
    if a.shape != b.shape or not np.allclose(a, b, 0, job.rtol * size, equal_nan=True):
        raise SystemExit(f"{name} gave another answer for {job.name}, {job.size}.")
    return seconds
