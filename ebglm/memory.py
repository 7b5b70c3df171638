"""The refusal, before it starts, of a job that cannot fit in memory."""

import math
import os
import sys
from pathlib import Path

SMALL = 2**22  # numbers; such a job is never refused
MARGIN = 2**28  # bytes, for small temporaries and the libraries' buffers


def room() -> float:
    """The bytes that a job may be estimated to need.

    An estimate is the peak over all of a model's methods, and a plain fit may need only half of it.
    So without a cap on the process, a job is refused only at twice the machine's memory.
    """
    if sys.platform == "win32":  # it pages to disk, and has no call for the machine's memory
        return math.inf
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    machine, cap = page * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap == resource.RLIM_INFINITY or sys.platform != "linux":  # only Linux enforces the cap
        return 2 * machine
    used = page * int(Path("/proc/self/statm").read_text().split()[0])
    return max(0, min(cap - used - MARGIN, 2 * machine))


def check_memory(numbers: float, job: str, remedy: str) -> None:
    """Refuse a job that holds so many 64-bit numbers at its peak, if they would not fit."""
    if numbers > SMALL and 8 * numbers > (limit := room()):
        raise ValueError(
            f"{job} needs up to {8e-9 * numbers:,.1f} GB, past the limit of {1e-9 * limit:,.1f} GB "
            f"that this process's memory sets. {remedy}"
        )
