"""The normal observation that stands for each count, which is called its site.

Given all the other groups' sites, a finest group's rows have a posterior under their exact
likelihood. Their own sites give it the same mean and variance. By Stein's identity each is the
regression, under that posterior, of the row's score on its linear predictor. Laplace's method takes
the tangent at the mode instead, which is far off when groups have few rows.
"""

from typing import NamedTuple

import numpy as np

from ebglm.arrays import Floats, Ints, stable_order
from ebglm.core.exact.panels import GroupedCounts
from ebglm.core.exact.quadrature import hermite

# Gauss-Hermite rules of so many nodes serve up to these values of `_rule`'s reach.
RULES = {1: 1e-3, 2: 0.2, 3: 0.35, 5: 0.8, 7: 1.4, 11: 2.2, 17: 3.5, 31: 8, 61: np.inf}
BATCH_ROWS = 2**11


class Sites(NamedTuple):
    """For each row, a ``response`` on the link's scale less the offset, and its ``precision``."""

    response: Floats
    precision: Floats

    @classmethod
    def of(cls, x: Floats, score: Floats, precision: Floats) -> "Sites":
        """Those that have a score at x. A flat likelihood is given a little curvature."""
        precision = np.maximum(precision, 1e-6 * np.abs(score) + 1e-12)
        return cls(x + score / precision, precision)

    @classmethod
    def rough(cls, counts: GroupedCounts) -> "Sites":
        """From each count alone."""
        eta = counts.family.rough(counts.events, counts.size)[0]
        _, score, bend = counts.family.loglike(counts.events, counts.size, eta, 2)
        return cls.of(eta - counts.offset, score, -bend)

    def score(self, x: Floats) -> Floats:
        return self.precision * (self.response - x)

    def within(self, x: Floats, reach: float) -> "Sites":
        """With the same scores at x, and no response farther from it than the ``reach``."""
        score = self.score(x)
        return Sites.of(x, score, np.maximum(self.precision, np.abs(score) / reach))

    def toward(self, others: "Sites", share: float) -> "Sites":
        """Part of the way, in natural parameters."""
        ours, theirs = (1 - share) * self.precision, share * others.precision
        total = ours + theirs
        return Sites((ours * self.response + theirs * others.response) / total, total)


class Batch(NamedTuple):
    """The ``rows`` of some whole groups in turn, where each group ``starts``, and their codes."""

    rows: Ints
    starts: Ints
    codes: Ints


def batches(codes: Ints) -> list[Batch]:
    """Groups of like size go together, since they need like rules."""
    order = stable_order(np.argsort(stable_order(np.bincount(codes)))[codes])
    is_first = np.diff(codes[order], prepend=-1) != 0
    starts = np.flatnonzero(is_first)
    cuts = starts[np.flatnonzero(np.diff(starts // BATCH_ROWS)) + 1]
    parts = zip(np.split(order, cuts), np.split(is_first, cuts), strict=True)
    return [Batch(rows, np.flatnonzero(first), first.cumsum() - 1) for rows, first in parts]


def _rule(sd: Floats, share: Floats, least: int) -> tuple[Floats, Floats]:
    """Standard normal nodes and their log weights, for some posterior standard deviations.

    One is the more lopsided, the greater the ``share`` of its precision that the counts give.
    """
    reach = np.max(sd * (1 + 2 * share))
    z, log_weights = hermite(next(n for n, most in RULES.items() if n >= least and reach <= most))
    return z, log_weights - (z**2 + np.log(2 * np.pi)) / 2


def _chances(logs: Floats) -> tuple[Floats, Floats]:
    """From log weights along the first axis, their shares and the log of their total."""
    top = logs.max(axis=0)
    weights = np.exp(logs - top)
    total = weights.sum(axis=0)
    return weights / total, top + np.log(total)


def _dot(weights: Floats, values: Floats) -> Floats:
    return np.einsum("uzn,uzn->n", weights, values)


class Posteriors(NamedTuple):
    """The normal posterior of each row's linear predictor, under some ``sites``.

    Its error has ``loadings`` (w x n) on standard normals that the rows of a finest group share,
    and a ``rest`` of its variance, such as that of crossed effects.
    """

    sites: Sites
    mean: Floats
    loadings: Floats
    rest: Floats

    def _spreads(self, batch: Batch) -> tuple[Floats, Floats]:
        """Each row's loading on its group's weighted mean, and the sd that that leaves."""
        loadings, precision = self.loadings.take(batch.rows, 1), self.sites.precision[batch.rows]
        way = np.add.reduceat(loadings * precision, batch.starts, axis=1)
        way /= np.linalg.norm(way, axis=0) + 1e-300
        shared = np.einsum("wn,wn->n", loadings, way.take(batch.codes, 1))
        own = np.einsum("wn,wn->n", loadings, loadings) - shared**2 + self.rest[batch.rows]
        least = 1e-8 / (1 + precision)  # with no variance a site is the tangent
        return np.copysign(np.sqrt(shared**2 + least), shared), np.sqrt(np.abs(own))

    def _match(self, counts: GroupedCounts, batch: Batch) -> tuple[Floats, float]:
        """The nodes' axes are a row's own part, and then its group's. The rows come last."""
        (rows, starts, codes), (shared, own) = batch, self._spreads(batch)
        mean, precision = self.mean[rows], self.sites.precision[rows]
        z, log_z = _rule(np.abs(shared), np.add.reduceat(precision * shared**2, starts)[codes], 5)
        u, log_u = _rule(own, precision * own**2, 1)
        x = np.outer(z, shared) + np.outer(u, own)[:, None]
        eta = x + (mean + counts.offset[rows])
        logs, scores = counts.family.loglike(counts.events[rows], counts.size[rows], eta, 1)
        # The normal posterior has the sites in it, which are divided out.
        logs += x * (x * (precision / 2) - precision * (self.sites.response[rows] - mean))
        weights, logs = _chances(logs + log_u[:, None, None]) if len(u) > 1 else (1.0, logs[0])
        chances, log_ratio = _chances(np.add.reduceat(logs, starts, axis=1) + log_z[:, None])
        weights = weights * chances.take(codes, 1)[None]
        centre = _dot(weights, x)
        x -= centre
        tilted = weights * x
        least = 1e-8 * shared**2  # far from the fit, one node may have all the weight
        slope = (_dot(tilted, scores) - least * precision) / (_dot(tilted, x) + least)
        return np.array([mean + centre, _dot(weights, scores), -slope]), log_ratio.sum()

    def match(self, counts: GroupedCounts, groups: list[Batch]) -> tuple[Sites, float]:
        """The sites that the counts call for, and the log of their likelihood over the old sites'.

        That leaves out the family's constant.
        """
        found, precision = np.empty((3, len(self.mean))), self.sites.precision
        squares = precision * (self.sites.response - self.mean) ** 2
        log_ratio = np.sum(squares + np.log(2 * np.pi / precision)) / 2
        for batch in groups:
            found[:, batch.rows], own = self._match(counts, batch)
            log_ratio += own
        return Sites.of(*found), log_ratio

    def distance(self, sites: Sites) -> float:
        """The relative change from the old sites to these, in the typical row."""
        old, precision = self.sites, sites.precision
        size = old.precision + precision + min(precision.mean(), 1)
        scores = sites.score(self.mean) - old.score(self.mean)
        return float(np.sqrt(np.mean(scores**2 / size + ((precision - old.precision) / size) ** 2)))
