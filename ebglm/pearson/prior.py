"""One Pearson curve, with the methods of a frozen SciPy distribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from ebglm.arrays import Floats
from ebglm.core.roots import solve
from ebglm.design import Seed
from ebglm.pearson.curves import TYPE_V_TOLERANCE, Curves, Range, scores, snap, type_iv
from ebglm.storage import stored

REAL_LINE = (-np.inf, np.inf)


class _TypeIV(stats.rv_continuous):
    """Density proportional to ``(1 + x^2)^(-1 - power / 2) exp(drift arctan x)``; one curve."""

    def _both(self, x: Floats, power: Floats, drift: Floats, upper: bool) -> tuple[Floats, Floats]:
        row = np.reshape(x, (1, -1))
        power, drift = np.ravel(power)[:1, None], np.ravel(drift)[:1, None]
        mass, density = type_iv(row, power, drift, np.array(upper), cells=1024)
        return mass.reshape(np.shape(x)), density.reshape(np.shape(x))

    def _pdf(self, x: Floats, power: Floats, drift: Floats) -> Floats:
        return self._both(x, power, drift, True)[1] / (1 + x**2)

    def _cdf(self, x: Floats, power: Floats, drift: Floats) -> Floats:
        return self._both(x, power, drift, False)[0]

    def _sf(self, x: Floats, power: Floats, drift: Floats) -> Floats:
        return self._both(x, power, drift, True)[0]

    def _invert(self, level: Floats, power: Floats, drift: Floats, upper: bool) -> Floats:
        """The root in arcsinh(x), which reaches any tail."""
        sign = 1 if upper else -1

        def excess(u: Floats) -> tuple[Floats, Floats]:
            mass, density = self._both(np.sinh(u), power, drift, upper)
            ratio = np.log(np.maximum(mass, 1e-300) / level)
            # Far from the root, where the tail is too rough to be followed, the bracket is halved.
            slope = -density / (np.cosh(u) * np.maximum(mass, 1e-300)) * (np.abs(ratio) < 5)
            return sign * ratio, slope

        return np.sinh(solve(excess, np.zeros(np.shape(level)), -128.0, 128.0))

    def _ppf(self, level: Floats, power: Floats, drift: Floats) -> Floats:
        return self._invert(level, power, drift, False)

    def _isf(self, level: Floats, power: Floats, drift: Floats) -> Floats:
        return self._invert(level, power, drift, True)

    def _stats(self, power: Floats, drift: Floats) -> tuple[Floats, ...]:
        mean = drift / power
        variance = (1 + mean**2) / (power - 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            skew = np.where(power > 2, 4 * mean / (np.sqrt(variance) * (power - 2)), np.nan)
            excess = np.where(power > 3, (6 + 1.5 * (power - 2) * skew**2) / (power - 3), np.nan)
        return mean, variance, skew, excess


class _Beta(type(stats.beta)):  # type: ignore[misc]
    """SciPy's beta, with quantiles that fail silently far out, where its own give warnings."""

    def _ppf(self, level: Floats, a: Floats, b: Floats) -> Floats:
        return special.betaincinv(a, b, level)

    def _isf(self, level: Floats, a: Floats, b: Floats) -> Floats:
        return special.betainccinv(a, b, level)


class _BetaPrime(type(stats.betaprime)):  # type: ignore[misc]
    """SciPy's beta prime, kept precise in the upper tail and for large shapes."""

    def _ppf(self, level: Floats, a: Floats, b: Floats) -> Floats:
        level, a, b = np.broadcast_arrays(level, a, b)
        share = special.betaincinv(a, b, level)
        rest, high = 1 - share, share > 0.5
        rest[high] = special.betainccinv(b[high], a[high], level[high])
        return share / rest

    def _isf(self, level: Floats, a: Floats, b: Floats) -> Floats:
        return 1 / self._ppf(level, b, a)

    def _stats(self, a: Floats, b: Floats) -> tuple[Floats, ...]:
        return stats.f.stats(2 * a, 2 * b, scale=a / b, moments="mvsk")


_BETA = _Beta(a=0.0, b=1.0, name="beta")
_STANDARD = {
    "normal": stats.norm,
    "I": _BETA,
    "II": _BETA,
    "III": stats.gamma,
    "IV": _TypeIV(name="pearson4"),
    "V": stats.invgamma,
    "VI": _BetaPrime(a=0.0, name="betaprime"),
    "VII": stats.t,
}


@stored("quantiles")
class Quantiles(NamedTuple):
    """A distribution as a table of normal scores and quantiles, linear between its rows."""

    scores: Floats
    values: Floats

    def _to_record(self) -> dict[str, Floats]:
        return self._asdict()

    def probability(self, low: float, high: float) -> float:
        """The probability between two values."""
        z = np.interp([low, high], self.values, self.scores, -np.inf, np.inf)
        return float(cell_masses(z)[0])


def cell_masses(z: Floats) -> Floats:
    """The normal probability between neighbours on the last axis, precise in both tails."""
    above = z > 0
    return np.diff(np.where(above, -1, 1) * special.ndtr(-np.abs(z))) + np.diff(above)


@stored("pearson-prior")
@dataclass(frozen=True, repr=False)
class PearsonPrior:
    """A Pearson curve: the distribution of ``loc + scale * X``, with SciPy's methods.

    Attributes
    ----------
    type : str
        ``"I"`` and ``"II"``: X is beta. ``"III"``: gamma. ``"IV"``: the density of X is
        proportional to ``(1 + x**2) ** (-1 - a / 2) * exp(b * arctan(x))``. ``"V"``: inverse
        gamma. ``"VI"``: beta prime. ``"VII"``: Student's t. ``"normal"``. ``"point"``: all the
        mass is at ``loc``.
    shapes : tuple of float
        The shape parameters of X, in SciPy's order.
    loc, scale : float
        A negative scale reflects the curve.
    limits : tuple of float
        The range to which the curve is truncated.

    Examples
    --------
    >>> from ebglm import PearsonPrior
    >>> PearsonPrior.from_moments(mean=2, variance=1, skewness=1, kurtosis=4.5)
    <PearsonPrior: type III, 0 + 0.5 Gamma(4)>
    """

    type: str
    shapes: tuple[float, ...]
    loc: float
    scale: float
    limits: Range = REAL_LINE

    @classmethod
    def from_moments(
        cls, mean: float, variance: float, skewness: float, kurtosis: float
    ) -> "PearsonPrior":
        """The curve with four given moments.

        Parameters
        ----------
        mean, variance, skewness, kurtosis : float
            The kurtosis is not the excess: a normal curve's is 3.
        """
        moments = [mean, variance, skewness, kurtosis]
        if not (np.isfinite(moments).all() and variance > 0 and kurtosis > skewness**2 + 1):
            raise ValueError(
                "A curve needs finite moments, a positive variance and a kurtosis above "
                f"1 + skewness^2; got {variance=:.4g}, {skewness=:.4g} and {kurtosis=:.4g}."
            )
        tail = (2 * kurtosis - 3 * skewness**2 - 6) / (4 * kurtosis - 3 * skewness**2)
        return from_curve(mean, np.sqrt(variance), skewness * (1 - tail) / 2, tail, REAL_LINE)

    def __str__(self) -> str:
        if self.type == "point":
            return f"a point mass at {self.loc:.6g}"
        shapes = ", ".join(f"{shape:.6g}" for shape in self.shapes)
        if self.type == "normal":
            text = f"Normal(mean {self.loc:.6g}, sd {self.scale:.6g})"
        elif self.type in ("I", "II"):
            text = f"type {self.type}, Beta({shapes}) on ({self.loc:.6g}, "
            text += f"{self.loc + self.scale:.6g})"
        else:
            names = {"III": "Gamma", "V": "InverseGamma", "VI": "BetaPrime", "VII": "t"}
            text = f"type {self.type}, {self.loc:.6g} {'+-'[self.scale < 0]} {abs(self.scale):.6g} "
            text += f"{names.get(self.type, 'PearsonIV')}({shapes})"
        if self.limits != REAL_LINE:
            text += f", truncated to ({self.limits[0]:g}, {self.limits[1]:g})"
        return text

    def __repr__(self) -> str:
        return f"<PearsonPrior: {self}>"

    def _whole_tail(self, x: ArrayLike, upper: bool) -> Floats:
        """The probability above x, or up to x, before any truncation."""
        x = np.asarray(x, dtype=float)
        if self.type == "point":
            return np.heaviside(self.loc - x, 0) if upper else np.heaviside(x - self.loc, 1)
        standard = _STANDARD[self.type]
        tail = standard.sf if upper == (self.scale > 0) else standard.cdf
        return tail((x - self.loc) / self.scale, *self.shapes)

    @cached_property
    def _cut(self) -> tuple[float, float]:
        """The mass that truncation removes below and above."""
        if self.limits == REAL_LINE:
            return 0.0, 0.0
        low, high = self.limits
        return float(self._whole_tail(low, False)), float(self._whole_tail(high, True))

    @property
    def mass_removed(self) -> float:
        """The probability that truncation took from the curve."""
        return sum(self._cut)

    def _tail(self, x: ArrayLike, upper: bool) -> Floats:
        return np.clip((self._whole_tail(x, upper) - self._cut[upper]) / (1 - sum(self._cut)), 0, 1)

    def _quantile(self, q: ArrayLike, upper: bool) -> Floats:
        q = np.asarray(q, dtype=float)
        q = np.where((q >= 0) & (q <= 1), q, np.nan)
        if self.type == "point":
            return self.loc + 0 * q
        standard = _STANDARD[self.type]
        invert = standard.isf if upper == (self.scale > 0) else standard.ppf
        level = np.minimum(self._cut[upper] + q * (1 - sum(self._cut)), 1)
        with np.errstate(all="ignore"):
            return np.clip(self.loc + self.scale * invert(level, *self.shapes), *self.limits)

    def pdf(self, x: ArrayLike) -> Floats:
        """The density; that of a point mass is infinite at the point.

        Parameters
        ----------
        x : array_like
            Values of the parameter.
        """
        x = np.asarray(x, dtype=float)
        if self.type == "point":
            return np.where(x == self.loc, np.inf, 0.0)[()]
        density = _STANDARD[self.type].pdf((x - self.loc) / self.scale, *self.shapes)
        outside = (x < self.limits[0]) | (x > self.limits[1])
        return np.where(outside, 0, density) / (abs(self.scale) * (1 - self.mass_removed))

    def cdf(self, x: ArrayLike) -> Floats:
        """The probability of at most x.

        Parameters
        ----------
        x : array_like
            Values of the parameter.
        """
        return self._tail(x, False)

    def sf(self, x: ArrayLike) -> Floats:
        """The probability of more than x.

        Parameters
        ----------
        x : array_like
            Values of the parameter.
        """
        return self._tail(x, True)

    def ppf(self, q: ArrayLike) -> Floats:
        """The inverse of `cdf`.

        Parameters
        ----------
        q : array_like
            Probabilities of the lower tail.
        """
        return self._quantile(q, False)

    def isf(self, q: ArrayLike) -> Floats:
        """The inverse of `sf`.

        Parameters
        ----------
        q : array_like
            Probabilities of the upper tail.
        """
        return self._quantile(q, True)

    def support(self) -> tuple[float, float]:
        """The least and greatest values."""
        return float(self.ppf(0)), float(self.isf(0))

    def interval(self, confidence: float) -> tuple[float, float]:
        """The range that holds a given probability, with equal tails.

        Parameters
        ----------
        confidence : float
            That probability, such as 0.95.
        """
        return float(self.ppf((1 - confidence) / 2)), float(self.isf((1 - confidence) / 2))

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Seed = None) -> Floats:
        """Random draws.

        Parameters
        ----------
        size : int or tuple of int, optional
            Their shape. The default is one number.
        random_state : int or Generator, optional
            Their seed.
        """
        return self.ppf(np.random.default_rng(random_state).random(size))

    @cached_property
    def _table(self) -> Quantiles:
        z = scores(4096)
        outward = special.ndtr(-z[z >= 0])
        # The beta quantile is NaN at a few levels far out; their neighbours stand in.
        lower = np.fmin.accumulate(self.ppf(outward))
        upper = np.fmax.accumulate(np.append(lower[0], self.isf(outward[1:])))
        values = np.append(lower[:0:-1], upper)
        found = np.abs(values) < 1e100
        return Quantiles(z[found], values[found])

    @cached_property
    def _moments(self) -> tuple[float, ...]:
        if self.type == "point":
            return self.loc, 0.0, np.nan, np.nan
        if not self.mass_removed:
            moments = _STANDARD[self.type].stats(*self.shapes, moments="mvsk")
            mean, variance, skew, excess = map(float, moments)
            skew = skew if self.scale > 0 else -skew
            return self.loc + self.scale * mean, self.scale**2 * variance, skew, excess
        z, values = self._table
        weights = stats.norm.pdf(z) * np.gradient(z)  # the trapezoid rule, on a smooth integrand
        mean = np.average(values, weights=weights)
        m2, m3, m4 = (np.average((values - mean) ** k, weights=weights) for k in (2, 3, 4))
        return float(mean), float(m2), float(m3 / m2**1.5), float(m4 / m2**2 - 3)

    def stats(self, moments: str = "mv") -> Any:
        """Some of the first four moments, as in SciPy.

        Parameters
        ----------
        moments : str
            Letters for the mean (m), variance (v), skewness (s) and excess kurtosis (k).
        """
        chosen = [m for letter, m in zip("mvsk", self._moments, strict=True) if letter in moments]
        return chosen[0] if len(chosen) == 1 else tuple(chosen)

    def mean(self) -> float:
        """The mean."""
        return self._moments[0]

    def var(self) -> float:
        """The variance."""
        return self._moments[1]

    def std(self) -> float:
        """The standard deviation."""
        return self.var() ** 0.5

    def median(self) -> float:
        """The median."""
        return float(self.ppf(0.5))


def make_prior(kind: str, shapes: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> PearsonPrior:
    """A prior whose fields are plain floats."""
    numbers = (np.asarray(value, dtype=float).item() for value in (loc, scale))
    return PearsonPrior(kind, tuple(np.ravel(shapes).astype(float).tolist()), *numbers)


def point_mass(value: float) -> PearsonPrior:
    """The prior under which every unit has the same value."""
    return make_prior("point", (), value, 0)


def rescaled(prior: PearsonPrior, shift: float, unit: float) -> PearsonPrior:
    """The distribution of ``shift + unit * L``, for an untruncated prior."""
    return make_prior(prior.type, prior.shapes, shift + unit * prior.loc, unit * prior.scale)


def from_curve(mean: float, sd: float, tilt: float, tail: float, limits: Range) -> PearsonPrior:
    """Name the type of a curve. Within rounding of a boundary it takes the boundary's type."""
    step, symmetric = np.copysign(sd, tilt), abs(tilt) < 1e-7
    if abs(tail) < 1e-9 and abs(tilt) < 1e-6:
        return make_prior("normal", (), mean, sd)
    if abs(tail) < 1e-9:
        end = snap(np.array(mean - sd / tilt), np.array(mean), limits)
        return make_prior("III", tilt**-2, end, sd * tilt)
    if abs(tilt**2 - 4 * tail) <= TYPE_V_TOLERANCE * tilt**2:
        reach = step / np.sqrt(tail)
        end = np.clip(mean - reach, *limits)
        return make_prior("V", 2 + 1 / tail, end, reach * (1 + 1 / tail))
    if symmetric and tail > 0:
        return make_prior("VII", 2 + 1 / tail, mean, sd / np.sqrt(1 + 2 * tail))
    curve = Curves(*np.array([[mean], [sd], [tilt], [tail]]))
    p, q, origin, width, bounded, unbounded = (part[0] for part in curve.forms(limits))
    if not bounded:
        return make_prior("IV" if unbounded else "VI", (p, q), origin, width)
    if width < 0:
        p, q, origin, width = q, p, origin + width, -width
    return make_prior("II" if symmetric else "I", (p, q), origin, width)
