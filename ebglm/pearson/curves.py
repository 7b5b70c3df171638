"""The Pearson system, for many curves at once.

A curve with mean 0 and variance 1 solves ``(q f)' = -(1 + tail) y f`` with the quadratic
``q = 1 + tilt y + tail y^2``, whose roots are the ends of its support. ``tilt`` has the sign of the
skewness. ``tail`` runs from -1 (two points) through 0 (normal and gamma) to infinity (t on 2 df).
Unlike the skewness and kurtosis, both are finite whenever the variance is.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats

Range = tuple[float, float]

TYPE_V_TOLERANCE = 1e-9  # on 1 - 4 tail / tilt^2
_GAUSS = np.polynomial.legendre.leggauss(4)


def scores(cells: int) -> Floats:
    """Edges of cells from -15 to 15 that are nearly even between -3 and 3."""
    even = np.linspace(-1, 1, cells + 1)
    return 6 * even + 9 * even**7


class Forms(NamedTuple):
    """Curves as ``origin + width * X``; a negative width reflects.

    X is Beta(p, q) where ``bounded``, type IV with power p and drift q where ``unbounded``, and
    BetaPrime(p, q) elsewhere.
    """

    p: Floats
    q: Floats
    origin: Floats
    width: Floats
    bounded: Bools
    unbounded: Bools


def snap(end: Floats, mean: Floats, limits: Range) -> Floats:
    """Put an end of the support on a limit of the parameter if only rounding parts them."""
    for limit in filter(np.isfinite, limits):
        end = np.where(np.abs(end - limit) <= 1e-10 * np.abs(mean - limit), limit, end)
    return end


class Curves(NamedTuple):
    """Pearson curves, one for each entry of the arrays. ``tail`` is never exactly 0."""

    mean: Floats
    sd: Floats
    tilt: Floats
    tail: Floats

    def forms(self, limits: Range) -> Forms:
        """The standard form of each curve. Type V appears as a nearly equal type VI."""
        mean, sd, tilt, tail = self
        step, tilt = np.where(tilt < 0, -sd, sd), np.abs(tilt)
        discriminant, near_v = tilt**2 - 4 * tail, TYPE_V_TOLERANCE * tilt**2
        bounded, unbounded = tail < 0, discriminant < -near_v
        root = np.sqrt(np.maximum(np.abs(discriminant), near_v))
        near, power = 2 / (tilt + root), np.abs(1 + 1 / tail)
        p = power * near * np.abs(tail) / root
        q = np.where(bounded, power / (near * root), power + 1)
        origin = snap(mean - step * near, mean, limits)
        far = snap(mean - step / (tail * near), mean, limits)
        width = np.where(bounded, far - origin, step * root / tail)
        return Forms(
            np.where(unbounded, power, p),
            np.where(unbounded, power * tilt / root, q),
            np.where(unbounded, mean - step * tilt / (2 * tail), origin),
            np.where(unbounded, width / 2, width),
            bounded,
            unbounded,
        )

    def tails(self, points: Floats, limits: Range) -> tuple[Floats, Floats]:
        """Two arrays of curves by points, both precise far from the mean.

        The first is the probability beyond the point, on the side away from the mean (above, for
        the mean itself). The second is the integral of ``|L - mean|`` over the same tail.
        """
        forms = self.forms(limits)
        x = (points - forms.origin[:, None]) / forms.width[:, None]
        upper = (points >= self.mean[:, None]) == (forms.width[:, None] > 0)
        mass, moment = np.empty_like(x), np.empty_like(x)
        for rows in (forms.bounded, forms.unbounded, ~forms.bounded & ~forms.unbounded):
            if not rows.any():
                continue
            p, q = forms.p[rows, None], forms.q[rows, None]
            if rows is forms.unbounded:
                mass[rows], density = type_iv(x[rows], p, q, upper[rows], cells=32)
                moment[rows] = density / p
            elif rows is forms.bounded:
                far = (forms.origin + forms.width)[rows, None]
                rest = np.clip((far - points) / forms.width[rows, None], 0, 1)
                mass[rows], density = _beta(np.clip(x[rows], 0, 1), rest, p, q, upper[rows])
                moment[rows] = density / (p + q)
            else:
                rest = 1 / (1 + np.maximum(x[rows], 0))
                share = np.maximum(x[rows], 0) * rest
                mass[rows], density = _beta(share, rest, p, q, upper[rows])
                moment[rows] = density / (rest * (q - 1))
        return mass, moment * np.abs(forms.width[:, None])


def _beta(x: Floats, rest: Floats, p: Floats, q: Floats, upper: Bools) -> tuple[Floats, Floats]:
    """A beta tail, and ``x * rest`` times the density; ``rest`` is ``1 - x`` without rounding."""
    mass = special.betainc(np.where(upper, q, p), np.where(upper, p, q), np.where(upper, rest, x))
    with np.errstate(divide="ignore"):
        return mass, np.exp(p * np.log(x) + q * np.log(rest) - special.betaln(p, q))


def type_iv(
    x: Floats, power: Floats, drift: Floats, upper: Bools, cells: int
) -> tuple[Floats, Floats]:
    """A tail of type IV at each x, and ``1 + x^2`` times the density. Rows are curves.

    The density is proportional to ``(1 + x^2)^(-1 - power / 2) exp(drift arctan x)``, with
    ``drift >= 0``. That of the angle ``arccot x`` is log-concave on (0, pi), and is integrated by
    Gauss rules on cells about its mode: to 1e-5 with 32 cells and to 1e-10 with 1024.
    """
    mode = np.arctan2(power, drift)

    def height(angle: Floats) -> Floats:
        sine = np.maximum(np.sin(angle) / np.sin(mode), 1e-300)
        return np.exp(power * np.log(sine) - drift * (angle - mode))

    def area(start: Floats, stop: Floats) -> Floats:
        half = (stop - start) / 2
        return half * sum(w * height(start + half * (1 + u)) for u, w in zip(*_GAUSS, strict=True))

    spread, steps = np.sin(mode) / np.sqrt(power), 1.5 * scores(cells)
    steps[[0, -1]] = -np.inf, np.inf
    steps[-2] *= 1.5
    edges = np.clip(mode + spread * steps, 0, np.pi)
    areas = area(edges[:, :-1], edges[:, 1:])
    before, after = np.zeros_like(edges), np.zeros_like(edges)
    before[:, 1:], after[:, :-1] = areas.cumsum(axis=1), areas[:, ::-1].cumsum(axis=1)[:, ::-1]
    angle = np.arctan2(1, x)
    cell = np.searchsorted(steps, (angle - mode) / spread) - upper
    rows, total = np.arange(len(x))[:, None], after[:, :1]
    whole = np.where(upper, before[rows, cell], after[rows, cell])
    return (whole + np.abs(area(edges[rows, cell], angle))) / total, height(angle) / total
