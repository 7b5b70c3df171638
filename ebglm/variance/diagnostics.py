"""Checks of the prior: whether the variances differ at all, and whether it describes them."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core.variances.prior import Prior
from ebglm.storage import stored

REFERENCES = ("gamma", "normal", "lognormal", "simulated")
DRAWS = 9999


@stored("significance")
@dataclass(frozen=True)
class Significance:
    """The outcome of a test.

    Attributes
    ----------
    statistic, pvalue : float
    df : tuple of float
        The numerator and denominator df of an F ratio; empty for any other statistic.
    """

    statistic: float
    pvalue: float
    df: tuple[float, ...] = ()

    def __repr__(self) -> str:
        df = f", df=({self.df[0]:.1f}, {self.df[1]:.1f})" if self.df else ""
        return f"Significance(statistic={self.statistic:.4g}, pvalue={self.pvalue:.3g}{df})"


def dispersion_moments(df: Floats) -> tuple[float, float]:
    """The dispersion index's mean and variance when all variances are equal."""
    total = df.sum()
    share, square = df / total, df * (df + 2)
    p2, p3, m = share @ share, share**2 @ share, square.sum()
    # E[(sum of squared shares)^2] less its squared mean, arranged so that nothing cancels.
    n2 = total * (total + 2)
    n4 = n2 * (total + 4) * (total + 6)
    squares = 8 * (square @ (df + 3) - m**2 * (total + 3) / n2) / n4
    cross = 4 * (share @ square - m * p2) / (n2 * (total + 4))
    variance = total**2 / 4 * (squares - 4 * cross + 8 * (p3 - p2**2) / (total + 2))
    return float(total * (1 - p2) / (total + 2)), float(variance)


def dispersion_test(squares: Floats, df: Floats, reference: str, seed: int) -> Significance:
    """Test that groups with positive df have equal variances."""
    if len(df) < 2:
        raise ValueError("The dispersion test needs at least two groups with replicates.")

    def index(squares: Floats) -> Floats:
        shares = squares / squares.sum(axis=-1, keepdims=True)
        return df.sum() / 2 * np.sum((shares - df / df.sum()) ** 2, axis=-1)

    statistic, (mean, variance) = float(index(squares)), dispersion_moments(df)
    if reference == "gamma":
        pvalue = special.gammaincc(mean**2 / variance, statistic * mean / variance)
    elif reference == "normal":
        pvalue = special.ndtr((mean - statistic) / variance**0.5)
    elif reference == "lognormal":
        spread = np.log1p(variance / mean**2)
        pvalue = special.ndtr((np.log(mean / max(statistic, 1e-300)) - spread / 2) / spread**0.5)
    else:
        rng = np.random.default_rng(seed)
        sizes = ((part.stop - part.start, len(df)) for part in blocks(DRAWS, len(df)))
        larger = sum(np.sum(index(rng.chisquare(df, size)) >= statistic) for size in sizes)
        pvalue = (larger + 1) / (DRAWS + 1)
    return Significance(statistic, float(pvalue))


def normal_scores(squares: Floats, df: Floats, prior: Prior) -> Floats:
    """Each sum of squares on the scale where the prior makes it standard normal."""
    variances = squares / (df * prior.scale)
    if prior.omega:
        below, above = special.fdtr(df, prior.df, variances), special.fdtrc(df, prior.df, variances)
    else:
        below, above = special.chdtr(df, df * variances), special.chdtrc(df, df * variances)
    return np.sign(above - below) * special.ndtri(np.maximum(np.minimum(below, above), 1e-300))


def expected_scores(count: int) -> Floats:
    """Blom's approximation to the expected order statistics of a normal sample."""
    return special.ndtri((np.arange(1, count + 1) - 0.375) / (count + 0.25))
