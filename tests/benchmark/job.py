"""What a benchmark module hands to the runner."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class R:
    """A peer in R: ``call`` is timed, and its value is the numeric vector to compare.

    Each of ``frames`` is a data frame of that name in R. ``setup`` runs first, untimed.
    """

    package: str
    call: str
    frames: dict
    setup: str = ""


@dataclass
class Job:
    """One feature at one size. Modules yield these from ``jobs()``, making data as they go.

    ``ours`` and each Python peer take no arguments and return numbers that agree to ``rtol`` of
    their largest size. A peer imports its package inside the call, and is skipped without it.
    """

    name: str
    size: str
    ours: Callable
    peers: dict = field(default_factory=dict)
    rtol: float = 1e-4
