"""The likelihood-based priors of one sample, which share a grid and are each found once."""

from functools import cached_property

from ebglm.pearson.averaging import Draws, draw_curves
from ebglm.pearson.conjugate import fit_conjugate
from ebglm.pearson.grid import Grid
from ebglm.pearson.likelihood import fit_curve
from ebglm.pearson.predictive import predictive_prior
from ebglm.pearson.prior import PearsonPrior, Quantiles, rescaled
from ebglm.pearson.sample import Sample
from ebglm.pearson.space import Space


class Search:
    """Works in the sample's standard units, and gives priors in the data's."""

    def __init__(self, sample: Sample) -> None:
        sample, self.shift, self.unit = sample.standardised()
        self.grid, self.space = Grid(sample), Space(sample)
        self._tables: dict[str, Quantiles] = {}

    @cached_property
    def _draws(self) -> Draws:
        return draw_curves(self.grid, self.space)

    @cached_property
    def _conjugate(self) -> PearsonPrior:
        return fit_conjugate(self.grid, self.space)

    @cached_property
    def conjugate(self) -> PearsonPrior:
        return rescaled(self._conjugate, self.shift, self.unit)

    @cached_property
    def most_likely(self) -> tuple[PearsonPrior, bool]:
        """The curve, and whether its search converged."""
        curve, converged = fit_curve(self.grid, self.space, self._draws, self._conjugate)
        return rescaled(curve, self.shift, self.unit), converged

    def predictive(self, purpose: str) -> Quantiles:
        """The prior that allows for the fit's error: for "intervals", or for "estimates"."""
        if purpose not in self._tables:
            average = self._draws.weights @ self._draws.masses
            z, values = predictive_prior(self.grid, average, margin=purpose == "intervals")
            self._tables[purpose] = Quantiles(z, self.shift + self.unit * values)
        return self._tables[purpose]
