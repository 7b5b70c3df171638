"""The cost of importing the package in a new process."""

import subprocess
import sys

from tests.benchmark.job import Job


def importing(module):
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True).returncode


def jobs():
    base = "statsmodels.base.model"
    yield Job("`import ebglm`", "new process", importing("ebglm"), {base: importing(base)})
