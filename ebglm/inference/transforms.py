"""The user's transform of the response's scale: what it does to limits, and to differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special
from typing_extensions import TypeAliasType

from ebglm.arrays import Floats

Transform = TypeAliasType("Transform", Callable[[Floats], Any] | None)

_RISING = (np.exp, np.expm1, np.tanh, special.expit, special.ndtr)
# Where in an interval the transform is tried. The points beside the ends show its slope there.
_SHARES = np.r_[0, 1e-6, np.arange(1, 8) / 8, 1 - 1e-6, 1]
_GOLDEN = (np.sqrt(5) - 1) / 2


def transform_limits(
    transform: Callable[[Floats], Any], lower: Floats, upper: Floats, points: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """The least and the greatest value of the transform in each interval.

    Those are at the ends unless it turns round, as the square of a sine does at 0. The limits
    always enclose the transforms of those ``points`` that the interval did.
    """
    first, last = (np.asarray(transform(end.copy()), dtype=float) for end in (lower, upper))
    least, most = np.minimum(first, last), np.maximum(first, last)
    if any(transform is rising for rising in _RISING):
        return least, most

    # Every call has a value for each row, since the transform may hold a parameter for each.
    def at(share: Floats | float) -> Floats:
        return np.asarray(transform(lower + share * (upper - lower)), dtype=float)

    with np.errstate(all="ignore"):
        inside = [at(share) for share in _SHARES[1:-1]]
        most = _greatest(at, inside, most)
        least = -_greatest(lambda share: -at(share), [-values for values in inside], -least)
        for point in points:
            value = np.where((lower <= point) & (point <= upper), transform(point.copy()), np.nan)
            least, most = np.where(value < least, value, least), np.where(value > most, value, most)
    return least, most


def _greatest(at: Callable[[Floats], Floats], inside: list[Floats], at_ends: Floats) -> Floats:
    """The maximum over shares from 0 to 1, refined by golden sections where it is not at an end."""
    best, place = at_ends.copy(), np.zeros(len(at_ends), dtype=np.intp)
    for i, values in enumerate(inside, start=1):
        higher = values > best
        best[higher], place[higher] = values[higher], i
    if not place.any():
        return best
    low, high = _SHARES[np.maximum(place - 1, 0)], _SHARES[place + 1]
    for _ in range(35):
        left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
        at_left, at_right = at(left), at(right)
        best = np.where(place > 0, np.fmax(best, np.fmax(at_left, at_right)), best)
        low, high = np.where(at_left < at_right, [left, high], [low, right])
    return best


def applies_to_differences(transform: Callable[[Floats], Any]) -> bool:
    """Whether the transform of a difference compares the two levels, wherever they lie.

    So it does for a change of units, a x; for a ratio, a exp(b x); and for a relative change,
    a (exp(b x) - 1). Just these have steps in a constant ratio, and are 0 at 0 or far to one side.
    """
    grid: Floats = np.linspace(-2.8, 2.8, 9)
    try:
        with np.errstate(all="ignore"):
            values: Floats = np.array(transform(grid), dtype=np.float64)
            steps = np.diff(values)
            ratios = steps[1:] / steps[:-1]
            is_geometric = np.allclose(ratios, ratios[0], rtol=1e-7, atol=0)
            is_ratio = np.allclose(values[1:] / values[:-1], ratios[0], rtol=1e-7, atol=0)
    except (ArithmeticError, ValueError):  # it is undefined there, or has a parameter for each row
        return False
    return bool(is_geometric and (is_ratio or abs(values[4]) < 1e-12 * abs(steps[4])))


def require_meaning_for_differences(transform: Transform) -> None:
    """Refuse a transform that means nothing for a difference of two effects."""
    if transform is not None and not applies_to_differences(transform):
        raise ValueError(
            "For a difference, only a transform like exp, or a change of units, has a meaning. "
            "Transform draws() and take their difference."
        )
