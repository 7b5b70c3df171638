"""Roots of many functions of one variable at once."""

from collections.abc import Callable

import numpy as np

from ebglm.arrays import Floats


def solve(
    falling: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    low: Floats,
    high: Floats,
    tolerance: float = 1e-7,
) -> Floats:
    """Where each function, given with its slope, falls through zero; else the end it points to.

    Newton's method inside a shrinking bracket. It stops after a step below ``tolerance``, which
    leaves an error of about its square.
    """
    x, floor = start, low
    for _ in range(200):
        value, slope = falling(x)
        rising = value > 0
        low, high = np.where(rising, x, low), np.where(rising, high, x)
        new = x - value / np.minimum(slope, -1e-100)
        step = np.abs(new - x)
        if not (inside := (low <= new) & (new <= high)).all():
            # The lower end, often the answer, is tried once. After that the bracket is halved.
            floor = np.where(x == floor, np.nan, floor)
            new = np.where(inside, new, np.where(low == floor, low, (low + high) / 2))
            step = np.where(inside, step, np.abs(new - x) * (tolerance / 1e-13))
        x = new
        if step.max(initial=0) <= tolerance:
            break
    return x
