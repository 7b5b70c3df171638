"""Roots of many functions of one variable at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ebglm.arrays import Floats


def solve(
    falling: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    low: Floats | float,
    high: Floats | float,
    tolerance: float = 1e-7,
) -> Floats:
    """Where each function, given with its slope, falls through zero; else the end it points to.

    Newton's method inside a shrinking bracket. It stops after a step below ``tolerance``, which
    leaves an error of about its square.
    """
    x, floor = start, low
    last: Any = 0.0
    for iteration in range(200):
        value, slope = falling(x)
        rising = value > 0
        low, high = np.where(rising, x, low), np.where(rising, high, x)
        new = x - value / np.minimum(slope, -1e-100)
        step, trusted = np.abs(new - x), (low <= new) & (new <= high)
        if iteration > 1:  # on a staircase Newton's method can jump to and fro for ever
            trusted &= ((new - x) * np.sign(last) >= -np.abs(last) / 2) | (step < 1e-3)
        if not trusted.all():
            # The lower end, often the answer, is tried once. After that the bracket is halved.
            to_floor = ~trusted & (low == floor) & (x != floor)
            floor = np.where(to_floor, np.nan, floor)
            new = np.where(trusted, new, np.where(to_floor, low, (low + high) / 2))
            step = np.where(trusted, step, np.abs(new - x) * (tolerance / 1e-13))
        x, last = new, new - x
        if step.max(initial=0) <= tolerance:
            break
    return x
