"""Progress bars on stderr, for jobs that turn out to be slow while someone is watching."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

PATIENCE = 2.0  # seconds

_Step = TypeVar("_Step")


def progress(steps: Sequence[_Step], job: str) -> Iterator[_Step]:
    """Iterate over the steps, showing a bar once they have taken two seconds."""
    return _shown_if_slow(steps, job, len(steps))


def rounds(most: int, job: str) -> Iterator[int]:
    """Count the rounds of an iteration that will probably stop early, so the bar has no end."""
    return _shown_if_slow(range(most), job, None)


def _shown_if_slow(steps: Iterable[_Step], job: str, total: int | None) -> Iterator[_Step]:
    """Making a bar takes longer than a small fit's step, so none is made until it is needed."""
    remaining, deadline = iter(steps), time.monotonic() + PATIENCE
    for done, step in enumerate(remaining, start=1):
        yield step
        if done != total and time.monotonic() > deadline and _is_watched():
            from tqdm import tqdm

            yield from tqdm(remaining, job, total or float("inf"), leave=False, initial=done)


def _is_watched() -> bool:
    """Whether stderr is a notebook or a terminal, rather than a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
