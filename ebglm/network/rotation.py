"""Each study's comparisons as independent rows, whose variances are v + tau2.

An arm's true level has variance tau2 / 2, so any contrast of squared length 2 has tau2. The axes of
the covariance of a study's centred arms are such contrasts, and their errors are independent too.
No arm is a baseline.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.errors import by_size
from ebglm.design import Labels
from ebglm.design.checks import refuse
from ebglm.network.comparisons import Comparisons

ROUNDING = 0.2  # standard errors by which a contrast may depart from its study's others


@dataclass(frozen=True)
class RotatedStudies:
    """All g studies of m ``arms`` (g x m), as m - 1 ``contrasts`` each (g x m-1 x m)."""

    arms: Ints
    contrasts: Floats
    estimate: Floats
    variance: Floats

    def exog(self, treatments: int) -> Floats:
        """The rows' coefficients for every treatment."""
        rows = np.zeros((*self.estimate.shape, treatments))
        np.put_along_axis(rows, self.arms[:, None], self.contrasts, axis=2)
        return rows.reshape(-1, treatments)

    def within_designs(self, tau2: float) -> tuple[float, float, float]:
        """Q when each set of arms has effects of its own, its df, and its mean's rise with tau2."""
        design = np.unique(self.arms, axis=0, return_inverse=True)[1].ravel()
        weight, exog = 1 / (self.variance + tau2), self.contrasts[..., 1:]

        def by_design(weights: Floats, columns: Floats) -> Floats:
            sums = np.zeros((design.max() + 1, exog.shape[2], columns.shape[2]))
            np.add.at(sums, design, exog.swapaxes(1, 2) @ (weights[..., None] * columns))
            return sums

        inverse = np.linalg.inv(by_design(weight, exog))
        effects = inverse @ by_design(weight, self.estimate[..., None])
        resid = self.estimate - (exog @ effects[design])[..., 0]
        df = (len(design) - len(inverse)) * exog.shape[2]
        rise = weight.sum() - np.sum(inverse * by_design(weight**2, exog))
        return np.sum(weight * resid**2), df, rise


def rotate(pairs: Comparisons) -> Iterator[RotatedStudies]:
    """The studies of one size at a time."""
    for rows in by_size(pairs.study.codes):
        size = int(np.ceil(np.sqrt(2 * rows.shape[1])))
        first, second = np.triu_indices(size, 1)
        study = Labels(pairs.study.codes[rows[:, 0]], pairs.study.levels)
        differences, variances = np.zeros((2, len(rows), size, size))
        differences[:, first, second] = pairs.estimate[rows]
        variances[:, first, second] = variances[:, second, first] = pairs.variance[rows]

        level = (differences.sum(axis=2) - differences.sum(axis=1)) / size
        gap = np.abs(level[:, first] - level[:, second] - pairs.estimate[rows])
        wrong = (gap > ROUNDING * np.sqrt(pairs.variance[rows])).any(axis=1)
        remedy = "Check that each is the first treatment less the second, on one scale."
        refuse(wrong, study, "The contrasts do not add up", remedy)

        centring = np.eye(size) - 1 / size
        variance, axes = np.linalg.eigh(-centring @ variances @ centring)
        wrong = variance[:, 1] <= 1e-12 * variance[:, -1]  # the least, 0, is the arms' mean's
        refuse(wrong, study, "No arms could give the standard errors", "Correct them.")
        contrasts = np.sqrt(2) * axes[..., 1:].swapaxes(1, 2)
        arms = np.column_stack([pairs.first[rows[:, 0]], pairs.second[rows[:, : size - 1]]])
        estimate = (contrasts @ level[..., None])[..., 0]
        yield RotatedStudies(arms, contrasts, estimate, variance[:, 1:])
