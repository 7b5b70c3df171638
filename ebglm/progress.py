"""A progress bar for the few jobs whose time grows with the square of the data."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

_Step = TypeVar("_Step")


def progress(steps: Sequence[_Step], job: str) -> Iterable[_Step]:
    """Iterate over the steps, showing a bar on stderr once they have taken two seconds."""
    if len(steps) < 4:
        return steps
    from tqdm import tqdm

    return tqdm(steps, desc=job, delay=2, leave=False)
