"""Features measured on repeated samples: a random level for each donor, in every feature.

Two samples of a donor have the correlation rho, at which a donor's variance is
``odds`` = rho / (1 - rho) times a sample's. One eigendecomposition turns the least-squares fit into
the generalised one at any rho. The features' correlations then get a prior, as their variances do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.core.constants import VARIANCE_MIXTURE_UNITS
from ebglm.core.features import FeatureFits
from ebglm.core.flexible.weights import fit_weights
from ebglm.core.variances.testing import Moderated
from ebglm.progress import progress
from ebglm.storage import stored

LEAST_WITHIN = 1e-10  # of the sum of squares; with less, a feature is constant within donors
# limma's consensus: the share trimmed from each end, and how far a correlation keeps from its ends.
TRIM, MARGIN = 0.15, 0.01

Moderate = Callable[[FeatureFits], Moderated]
DonorFit = tuple[FeatureFits, Moderated, "Correlations"]


@stored("donor-correlations")
@dataclass(frozen=True)
class Correlations:
    """Each feature's correlation (m), and what its error does to the coefficients' covariance.

    ``covariance`` (m x p x p) is the posterior mean of that, over the feature's variance, and
    ``slope`` is its change along one posterior standard deviation. They are None if rho is known.
    """

    means: Floats
    covariance: Floats | None = None
    slope: Floats | None = None

    def allowed_for(self, moderated: Moderated, contrasts: Floats) -> Moderated:
        """The variances and df for some contrasts: those of the t law with the same two moments."""
        if self.covariance is None or self.slope is None:
            return moderated
        mean, slope = (contrasts @ each @ contrasts.T for each in (self.covariance, self.slope))
        unit = np.sqrt(np.einsum("mqq->mq", mean)) + 1e-100
        units, rank = unit[:, None] * unit[..., None], np.linalg.matrix_rank(contrasts)
        change = np.linalg.solve(mean / units + 1e-9 * np.eye(len(contrasts)), slope / units)
        variation = np.einsum("mqr,mrq->m", change, change).clip(max=1e12) / rank
        omega = variation / (2 + 4 * variation)  # 1 / df of an inverse chi-square that varies so
        df = np.round(1 / (1 / moderated.df + omega), 2)
        variances = moderated.variances * (1 - 2 * omega)
        return replace(moderated, variances=variances, df=df, mixture=None)


@dataclass(frozen=True)
class DonorSums:
    """Least-squares ``fits`` of m features, and B uncorrelated sums of their donors' residuals.

    Attributes
    ----------
    sizes : each sum's variance (m x B), if the samples are independent and have variance 1.
    sums : their values (m x B).
    pull : how the working coefficients move with the donors' levels along each sum (m x p x B).
    largest : the most samples that a donor has.
    """

    fits: FeatureFits
    sizes: Floats
    sums: Floats
    pull: Floats
    largest: int

    @classmethod
    def of(
        cls, fits: FeatureFits, endog: Floats, exog: Floats, weights: Floats | None, donors: Ints
    ) -> "DonorSums":
        """As in limma, weights scale a sample's whole error, its donor's level included."""
        (m, n), p, count = endog.shape, exog.shape[1], donors.max() + 1
        member, design = np.eye(count)[donors], exog @ fits.basis
        roots = np.broadcast_to(1.0 if weights is None else np.sqrt(weights), (m, n))
        sums = np.nan_to_num(roots * (endog - fits.working @ design.T)) @ member

        def decomposed(roots: Floats, inverse: Floats) -> tuple[Floats, Floats, Floats]:
            totals = (design.T * roots[:, None]) @ member
            pull = inverse @ totals
            own = ((roots > 0) @ member)[:, None] * np.eye(count)
            sizes, axes = np.linalg.eigh(own - totals.swapaxes(1, 2) @ pull)
            return np.where(sizes > 1e-9, sizes, 0), axes, pull @ axes

        sizes, axes, pull = decomposed(roots[:1], np.eye(p)[None])
        sizes, turned, pull = sizes.repeat(m, 0), sums @ axes[0], pull.repeat(m, 0)
        inverse = fits.covariance()
        for part in progress(list(blocks(len(fits.own), n * (p + count))), "Fitting the donors"):
            some = fits.own[part]
            present = ~np.isnan(endog[some])
            sizes[some], axes, pull[some] = decomposed(roots[some] * present, inverse[some])
            turned[some] = np.einsum("mb,mbc->mc", sums[some], axes)
        return cls(fits, sizes, turned * (sizes > 0), pull, np.bincount(donors).max())

    def levels(self, odds: Floats) -> Floats:
        """The variance that the residuals leave to the donors' levels along each sum (m x B)."""
        return odds[..., None] / (1 + odds[..., None] * self.sizes)

    def at(self, odds: Floats) -> tuple[Floats, Floats]:
        """At one value or m, the sum of squares for the whole variance, and the log determinant."""
        explained = np.einsum("mb,mb,mb->m", self.sums, self.sums, self.levels(odds))
        squares = np.maximum(self.fits.squares - explained, 1e-14 * self.fits.squares) * (1 + odds)
        spread = np.log1p(odds[..., None] * self.sizes).sum(axis=1)
        return squares, spread - self.fits.df * np.log1p(odds)

    def within_shares(self) -> Floats:
        """Each sum of squares' share that lies within donors, or 1 if it has no such part."""
        between = np.sum(self.sums**2 / np.where(self.sizes > 0, self.sizes, 1), axis=1)
        has_part = (np.count_nonzero(self.sizes, axis=1) < self.fits.df) & (self.fits.squares > 0)
        return np.where(has_part, 1 - between / (self.fits.squares + 1e-300), 1)

    def averaged(self, odds: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Sums over K nodes, with weights (K x m), of the levels' variances and the covariance."""
        levels = np.zeros(self.sizes.shape)
        for node, weight in zip(odds, weights, strict=True):
            levels += weight[:, None] * self.levels(node)
        within = weights.sum(axis=0)[:, None, None] * self.fits.covariance()
        return levels, within + (self.pull * levels[:, None]) @ self.pull.swapaxes(1, 2)

    def generalised(self, levels: Floats, covariance: Floats, squares: Floats) -> FeatureFits:
        working = self.fits.working - np.einsum("mpb,mb->mp", self.pull, levels * self.sums)
        return replace(self.fits.with_covariance(covariance), working=working, squares=squares)

    @property
    def informative(self) -> Bools:
        """The features whose residuals can tell a donor's variance from a sample's."""
        total, squares = self.sizes.sum(axis=1), np.sum(self.sizes**2, axis=1)
        return (squares * self.fits.df > total**2 * (1 + 1e-9)) & (self.fits.squares > 0)


def _loglike(squares: Floats, determinant: Floats, df: Floats) -> Floats:
    return -(df * np.log(squares + 1e-300) + determinant) / 2


def at_consensus(donors: DonorSums, moderate: Moderate) -> DonorFit:
    """The fit at one correlation: the trimmed mean of the features' REML ones, on Fisher's scale.

    This is the estimator of Smyth, Michaud and Scott (2005), Bioinformatics 21, 2067-2075.
    """
    fits, ends = donors.fits, np.arctanh([MARGIN - 1 / (donors.largest - 1), 1 - MARGIN])

    def likeliest(trials: Floats) -> Floats:
        """Of some values of atanh(rho) for each feature (T x m)."""
        heights = [_loglike(*donors.at(np.expm1(2 * z) / 2), fits.df) for z in trials]
        return np.take_along_axis(trials, np.argmax(heights, axis=0)[None], axis=0)[0]

    grid, step = np.linspace(ends[0], ends[1], 20, retstep=True)
    best = likeliest(np.outer(grid, np.ones(len(fits.df))))
    for halving in range(1, 12):
        best = likeliest(np.clip(best + np.c_[[-1, 0, 1]] * step / 2**halving, *ends))
    used = donors.informative & (fits.nobs > len(fits.basis) + 2)
    rho = np.full(len(best), np.tanh(stats.trim_mean(best[used], TRIM)) if used.any() else 0.0)
    odds = rho / (1 - rho)
    levels, covariance = donors.averaged(odds[None], np.ones((1, len(rho))))
    fits = donors.generalised(levels, covariance * (1 - rho[0]), donors.at(odds)[0])
    return fits, moderate(fits), Correlations(rho)


def under_prior(donors: DonorSums, moderate: Moderate) -> DonorFit:
    """Each feature's fit, averaged over the posterior of its correlation on K nodes."""
    fits, count, shares = donors.fits, donors.sizes.shape[1], donors.within_shares()
    is_constant = shares < LEAST_WITHIN  # its samples are copies, and only its donors count
    df = np.where(is_constant, np.count_nonzero(donors.sizes, axis=1), fits.df)
    fits = replace(fits, df=df, squares=fits.squares * (1 - is_constant * shares))
    donors, most_odds = replace(donors, fits=fits), 100 / shares[~is_constant].min(initial=0.01)
    # The log of the ratio of mean squares moves by at most its standard error from node to node.
    step = min(np.sqrt(2 / count), 0.3)
    logs = np.arange(0, np.log1p(donors.largest * most_odds), step)
    odds = np.expm1(logs) / donors.largest
    rho, widths = odds / (1 + odds), np.gradient(odds / (1 + odds))
    squares, determinants = np.array([donors.at(node) for node in odds]).swapaxes(0, 1)
    squares[:, fits.squares == 0] = 1

    def posterior(loglike: Floats) -> Floats:
        """Under the likeliest prior on the nodes, which is drawn toward a uniform one."""
        likelihoods = special.softmax(loglike * donors.informative, axis=0)
        likelihoods[:, is_constant] = (odds == odds[-1])[:, None]
        pseudo = VARIANCE_MIXTURE_UNITS * widths / widths.sum()
        joint = fit_weights(likelihoods, np.ones(len(fits.df)), pseudo)[:, None] * likelihoods
        return joint / joint.sum(axis=0)

    # The variances' prior comes from a first posterior, and then bears on the correlations.
    weights = posterior(_loglike(squares, determinants, fits.df))
    typical = 1 / np.sum(weights / squares, axis=0)
    fits = replace(fits, squares=np.where(fits.squares > 0, typical, 0))
    moderated = moderate(fits)
    own_share = np.minimum(fits.df / moderated.df, 1)
    relative = 1 + own_share * (squares / typical - 1)  # the moderated variance at each node
    weights = posterior(_loglike(relative, determinants, np.maximum(moderated.df, fits.df)))

    # The covariance's slope is taken along the donors' variance, in its standard deviations.
    between, within = relative * rho[:, None], relative * (1 - rho[:, None])
    scores = between - np.sum(weights * between, axis=0)
    scores /= np.sqrt(np.sum(weights * scores**2, axis=0)) + 1e-100
    covariance, slope = (donors.averaged(odds, weights * within * by)[1] for by in (1, scores))
    fits = donors.generalised(donors.averaged(odds, weights)[0], covariance, fits.squares)
    covariance, slope = (fits.basis @ each @ fits.basis.T for each in (covariance, slope))
    return fits, moderated, Correlations(rho @ weights, covariance, slope)
