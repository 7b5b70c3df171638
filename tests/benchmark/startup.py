"""The cost of importing the package in a new process, from compiled files as when installed."""

import compileall
import subprocess
import sys

from tests.benchmark.job import Job
from tests.support import ROOT


def importing(module):
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True).returncode


def jobs():
    compileall.compile_dir(ROOT / "ebglm", quiet=1)
    base = "statsmodels.base.model"
    yield Job("`import ebglm`", "new process", importing("ebglm"), {base: importing(base)})
