"""The refusal, before it starts, of a job that cannot fit in memory."""

import math
import os
import sys

# What Python, the libraries and their threads take before any job.
RESERVED = 2**30


def room() -> float:
    """The bytes that a job may use: the machine's memory, or less if the process has a cap."""
    if sys.platform == "win32":  # it has no such cap, and pages to disk
        return math.inf
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    total = machine if cap == resource.RLIM_INFINITY else min(cap, machine)
    return max(total - RESERVED, total / 4)


def check_memory(numbers: float, job: str, remedy: str) -> None:
    """Refuse a job that holds so many 64-bit numbers at its peak, if they would not fit."""
    if 8 * numbers > room():
        raise ValueError(
            f"{job} needs about {8e-9 * numbers:,.1f} GB, past the limit of the "
            f"{1e-9 * room():,.1f} GB that this process can use. {remedy}"
        )
