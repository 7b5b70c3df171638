"""One regression a group, linear or generalised, solved for all groups at once.

Gram-Schmidt runs down the columns with every inner product taken by group, so groups may have any
sizes and ranks. Only the last column's coefficient is wanted, and it needs no back substitution.
"""

from dataclasses import dataclass, replace

import numpy as np
from statsmodels.genmod.families import Family

from ebglm.arrays import Bools, Floats, Ints
from ebglm.memory import check_memory
from ebglm.progress import progress, rounds

# In a group, a column is redundant when the earlier ones leave less than this share of its length.
_ALIASED = 1e-10
_STEPS = 500
_PACK_FROM = 12  # columns
_PER_CELL, _PER_ROW = 10, 30  # the numbers held at the peak
_EPS = float(np.finfo(float).eps)


@dataclass(frozen=True)
class GroupedRows:
    """The rows of k groups: design columns (p x n), response, positive weights and offset."""

    codes: Ints
    groups: int
    columns: Floats
    endog: Floats
    weights: Floats
    offset: Floats

    def sum(self, values: Floats | Bools) -> Floats:
        """A total for each group."""
        return np.bincount(self.codes, values, self.groups).astype(float, copy=False)

    def take(self, chosen: Bools) -> "GroupedRows":
        """Some rows, under the same group numbers."""
        vectors = (values[chosen] for values in (self.endog, self.weights, self.offset))
        return GroupedRows(self.codes[chosen], self.groups, self.columns[:, chosen], *vectors)

    def packed(self) -> "GroupedRows":
        """The same regressions in fewer columns, if each group has zeros in most of them.

        A group's columns that are not zero move to the front, in order. The last stays last.
        """
        if len(self.columns) < _PACK_FROM:
            return self
        taken, places = np.zeros(self.groups, dtype=np.intp), []
        for column in self.columns[:-1]:
            rows = np.flatnonzero(column)
            places.append(taken[self.codes[rows]].astype(np.min_scalar_type(len(self.columns))))
            taken[self.codes[rows]] += 1
        packed = np.zeros((taken.max() + 1, len(self.codes)))
        for column, place in zip(self.columns, places, strict=False):
            rows = np.flatnonzero(column)
            packed[place, rows] = column[rows]
        packed[-1] = self.columns[-1]
        return replace(self, columns=packed)


@dataclass(frozen=True)
class Fits:
    """By group: the last column's coefficient (NaN if it has none) and its variance at scale 1.

    ``squares`` is the residual sum of squares or Pearson's chi-square, on ``df``.
    """

    estimate: Floats
    variance: Floats
    squares: Floats
    df: Floats
    separated: Bools
    stalled: Bools


def _within_memory(rows: GroupedRows) -> GroupedRows:
    job = f"A fit of {len(rows.columns):,} columns to {len(rows.codes):,} rows in groups"
    peak = _PER_CELL * rows.columns.size + _PER_ROW * len(rows.codes)
    check_memory(peak, job, "Fit some of the groups at a time.")
    return rows


def _sweep(rows: GroupedRows, vectors: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Make each of p + 1 vectors orthogonal to those before it, in place and by group.

    Returns the reciprocal squared lengths of the first p (0 where redundant), and the coefficient
    of the last vector on the last but one.
    """
    inverse = np.zeros((len(vectors) - 1, rows.groups))
    removed = np.zeros((len(vectors), rows.groups))
    for j in progress(range(len(inverse)), "Fitting each group"):
        vector = vectors[j]
        length = rows.sum(vector * vector)
        independent = length > np.maximum(tolerance**2 * removed[j], 1e-300)
        np.divide(1, length, out=inverse[j], where=independent)
        for later in range(j + 1, len(vectors)):
            coefficient = rows.sum(vector * vectors[later]) * inverse[j]
            vectors[later] -= coefficient[rows.codes] * vector
            removed[later] += coefficient**2 * length
    return inverse, coefficient


def fit_linear(rows: GroupedRows) -> tuple[Fits, Floats]:
    """Weighted least squares in each group, and the rows' weighted residuals."""
    rows = _within_memory(rows.packed())
    vectors = np.vstack([rows.columns, rows.endog - rows.offset]) * np.sqrt(rows.weights)
    size = rows.sum(vectors[-1] ** 2)
    inverse, estimate = _sweep(rows, vectors, _ALIASED)
    df = np.bincount(rows.codes, minlength=rows.groups) - (inverse > 0).sum(axis=0)
    squares = rows.sum(vectors[-1] ** 2)
    squares[(squares < 1e-29 * size) | (df == 0)] = 0  # an exact fit leaves rounding error
    never = np.zeros(rows.groups, dtype=bool)
    estimate = np.where(inverse[-1] > 0, estimate, np.nan)
    return Fits(estimate, inverse[-1], squares, df, never, never), vectors[-1]


class LinkedFamily:
    """A statsmodels family, whose mean lies between ``low`` and ``high``."""

    def __init__(self, family: Family, low: float, high: float) -> None:
        self.link, self.variance, self._residuals = family.link, family.variance, family.resid_dev
        self.low, self.high = low, high
        # The means that an infinite predictor gives: 0 for a log link, 0 and 1 for a logit.
        with np.errstate(all="ignore"):
            ends: Floats = family.link.inverse(np.array([-1e300, 1e300]))
        self.saturates = bool(abs(ends[0]) < _EPS and ends[1] >= 1)
        self.floor: float = 0 if self.saturates else -np.inf
        self.ceiling: float = ends[1] if self.saturates else np.inf
        self.logarithmic = self.saturates and self.ceiling == np.inf

    def mean(self, eta: Floats) -> Floats:
        mean = self.link.inverse(eta)
        return np.clip(mean, _EPS, self.ceiling - _EPS) if self.saturates else mean

    def start(self, rows: GroupedRows) -> Floats:
        """Means near the responses and inside their range."""
        if self.high == 1:
            return (rows.weights * rows.endog + 0.5) / (rows.weights + 1)
        endog = np.maximum(rows.endog, self.floor)
        average = (rows.sum(endog * rows.weights) / rows.sum(rows.weights))[rows.codes]
        return (endog + np.where(average == 0, 1, average)) / 2

    def deviance(self, rows: GroupedRows, mean: Floats) -> Floats:
        """By group; NaN where a mean is out of range."""
        squares = self._residuals(rows.endog, mean, rows.weights) ** 2
        return rows.sum(np.where((self.low < mean) & (mean < self.high), squares, np.nan))

    def separated(self, rows: GroupedRows, move: Floats) -> Bools:
        """The rows that a step proves separated: it takes them to a bound and moves no others."""
        outward = np.where(move < 0, rows.endog <= self.floor, rows.endog >= self.ceiling)
        size = np.abs(move)
        away = rows.sum(size * outward)
        proof = (rows.sum(size) < (1 + 1e-7) * away) & (away > 1e-2)
        return proof[rows.codes] & (size > 1e-3 * (away / rows.sum(outward))[rows.codes])


def fit_generalized(rows: GroupedRows, family: LinkedFamily) -> Fits:
    """Maximum likelihood in each group, by reweighted least squares.

    Rows that an infinite predictor fits exactly, without harm to the others, are separated. They
    carry no information and are set aside; the coefficient survives if the rest determine it.
    """
    rows = _within_memory(rows.packed())
    with np.errstate(all="ignore"):
        fits, apart = _iterate(rows, family)
        while apart.any():
            again = rows.sum(apart) > 0
            rows = rows.take(again[rows.codes] & ~apart)
            refits, apart = _iterate(rows, family)
            for name, values in vars(refits).items():
                getattr(fits, name)[again] = values[again]
            fits.separated[again] = True
    return fits


def _iterate(rows: GroupedRows, family: LinkedFamily) -> tuple[Fits, Bools]:
    """Fisher scoring. A group leaves once it has converged or shown which rows are separated."""
    k = rows.groups
    # Redundant columns are found once, before the weights grow uneven.
    basis = np.vstack([rows.columns, rows.endog])
    spanned = _sweep(rows, basis, _ALIASED)[0] > 0
    rows = replace(rows, columns=basis[:-1] * spanned[:, rows.codes])
    df = np.bincount(rows.codes, minlength=k) - spanned.sum(axis=0)
    estimate, variance, squares = np.full((3, k), np.nan)
    apart, positions = np.zeros(len(rows.codes), dtype=bool), np.arange(len(rows.codes))
    active, stalled = spanned[-1].copy(), np.zeros(k, dtype=bool)
    mean = family.start(rows)
    eta, last = family.link(mean), np.zeros_like(mean)
    deviance = np.full(k, np.inf)  # until a whole step has put the predictor in the model
    for _ in rounds(_STEPS, "Reweighting each group"):
        if not active.any():
            break
        if not (keep := active[rows.codes]).all():
            rows, positions = rows.take(keep), positions[keep]
            eta, mean, last = eta[keep], mean[keep], last[keep]
        slope = family.link.deriv(mean)
        root = np.sqrt(rows.weights / family.variance(mean)) / np.abs(slope)
        residual = (rows.endog - mean) * slope
        vectors = np.vstack([rows.columns, eta - rows.offset + residual]) * root
        inverse, coefficient = _sweep(rows, vectors, 0.0)
        move = residual - vectors[-1] / root
        size = rows.sum(move**2)
        if (done := active & (size <= 1e-18 * rows.sum(eta**2 + family.saturates))).any():
            estimate[done], variance[done] = coefficient[done], inverse[-1][done]
            squares[done] = rows.sum(vectors[-1] ** 2)[done]
        stalled |= active & ~np.isfinite(size)
        active &= ~(done | stalled)
        if family.saturates:
            found = family.separated(rows, move) & (active & np.isfinite(deviance))[rows.codes]
            apart[positions[found]], active[rows.codes[found]] = True, False
        # With a link that is not canonical, whole steps can swing about the maximum for ever.
        swings = np.abs(rows.sum(move * last) / size + 1) < 0.5
        length, last = np.where(swings & np.isfinite(deviance), 0.5, 1), move
        for _ in range(30):
            trial = eta + length[rows.codes] * move
            mean = family.mean(trial)
            after = family.deviance(rows, mean)
            if not (worse := active & ~(after <= deviance * (1 + 1e-6) + 1e-6)).any():
                break
            length[worse] /= 2
        stalled |= worse
        active &= ~worse
        eta, deviance = trial, np.where(np.isfinite(deviance) | (length == 1), after, np.inf)
    return Fits(estimate, variance, squares, df, np.zeros(k, dtype=bool), stalled | active), apart
