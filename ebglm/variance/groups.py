"""The data by group: each group's mean row, and its rows' deviations from that mean.

A covariate that is constant within groups has no deviations, so it costs nothing by row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.variances.replicates import EPS, Replicates

SATURATED = "the formula already gives each group its own level"


@dataclass(frozen=True)
class Groups:
    """A regression's data. With p columns, of which m vary within groups:

    ``means`` (p + 1 x k) has the constant columns first, then the varying ones, then the response;
    ``columns`` gives their places in the design. ``deviations`` (m + 1 x R) has ``lengths`` entries
    for each group in turn. If m = 0 that is one entry, the root of the group's sum of squares.
    ``grain`` is the variance of rounding the response, as judged from its smallest gap.
    ``name`` is the grouping's, and ``blame`` names a group that alone determines a combination of
    the coefficients.
    """

    replicates: Replicates
    means: Floats
    columns: Ints
    deviations: Floats
    lengths: Ints
    grain: float
    name: str = "groups"
    blame: Callable[[int, Floats], str] = lambda group, coefficients: ""

    @property
    def varying(self) -> int:
        return len(self.deviations) - 1

    @property
    def mean_exog(self) -> Floats:
        """Each group's mean row of the design (k x p), with the columns in the caller's order."""
        return self.means[np.argsort(self.columns)].T

    @property
    def saturated(self) -> bool:
        """Whether the regression does no more than give each group its own mean."""
        return not self.varying and len(self.columns) == len(self.lengths)

    @property
    def has_spread(self) -> bool:
        """Whether replicates can give the variances.

        Without replicates they come from the residuals of the regression. So they do when the only
        replicates are a few copied rows among groups of one.
        """
        single = self.replicates.nobs == 1
        return bool(2 * single.sum() <= len(single) or not (single | self.replicates.tied).all())

    @cached_property
    def rank(self) -> int:
        """That of the covariates' deviations."""
        gram = self.deviations[:-1] @ self.deviations[:-1].T
        lengths = np.sqrt(gram.diagonal()) + 1e-300
        return int(
            np.sum(np.linalg.eigvalsh(gram / lengths / lengths[:, None]) > 1e-13 * len(gram))
        )

    @property
    def without_levels(self) -> str | None:
        """Why the groups cannot have random levels, if they cannot."""
        count, rank = len(self.lengths), self.rank
        if count + rank <= len(self.columns):
            return SATURATED
        if not self.has_spread or self.replicates.nobs.sum() <= count + rank:
            return "no group has replicates to spare"
        return None

    @classmethod
    def of_means(cls, replicates: Replicates, mean: Floats, exog: Floats) -> "Groups":
        """From each group's mean and its row of the design (k x p)."""
        k, p = exog.shape
        means, deviations = np.vstack([exog.T, mean]), np.sqrt(replicates.squares)[None]
        return cls(replicates, means, np.arange(p), deviations, np.ones(k, np.intp), _grain(mean))

    @classmethod
    def of_rows(cls, replicates: Replicates, endog: Floats, exog: Floats, codes: Ints) -> "Groups":
        """From the rows of the data and their groups' codes."""
        lengths = replicates.nobs.astype(np.intp)
        sample = np.empty(len(lengths), dtype=np.intp)
        sample[codes] = np.arange(len(codes))
        typical = exog.T.take(sample, axis=1)
        varies = np.array([_varies(x, row, codes) for x, row in zip(exog.T, typical, strict=True)])
        mean = endog[sample]
        mean += np.bincount(codes, endog - mean[codes]) / lengths
        if not varies.any():
            return cls.of_means(replicates, mean, typical.T)
        columns = np.argsort(varies, kind="stable")
        means = np.vstack([typical[columns], mean])
        order = None if (codes[1:] >= codes[:-1]).all() else _sort_order(codes)
        starts, fixed = np.cumsum(lengths) - lengths, len(columns) - int(varies.sum())
        deviations = np.empty((len(means) - fixed, len(codes)))
        sources = [*(exog[:, j] for j in columns[fixed:]), endog]
        for out, mean, values in zip(deviations, means[fixed:], sources, strict=True):
            np.subtract(values if order is None else values[order], mean.repeat(lengths), out=out)
            shift = np.add.reduceat(out, starts) / lengths
            out -= shift.repeat(lengths)
            mean += shift
        return cls(replicates, means, columns, deviations, lengths, _grain(endog))


def _sort_order(codes: Ints) -> Ints:
    """A stable argsort, made from a plain sort, which is several times as fast."""
    bits = len(codes).bit_length()
    return np.sort((codes.astype(np.int64) << bits) | np.arange(len(codes))) & (2**bits - 1)


def _varies(values: Floats, typical: Floats, codes: Ints) -> bool:
    """Whether a column differs from a typical row of its group by more than rounding."""
    tolerance = 8 * EPS * np.abs(typical).max()
    return any(
        np.abs(values[part] - typical[codes[part]]).max() > tolerance for part in blocks(len(codes))
    )


def _bulk(ordered: Floats) -> float:
    """The size of sorted values, leaving out a wild one at either end."""
    trimmed = ordered[1:-1] if len(ordered) > 4 else ordered
    return float(max(-trimmed[0], trimmed[-1]))


def _grain(values: Floats) -> float:
    ordered = np.sort(values)
    gaps = ordered[1:] - ordered[:-1]
    noise = 8 * EPS * np.maximum(-ordered[:-1], ordered[1:]).clip(_bulk(ordered))
    least = gaps.min(where=gaps > noise, initial=np.inf)
    return float(least) ** 2 / 12 if least < np.inf else 0.0
