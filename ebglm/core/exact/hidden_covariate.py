"""Units that shrink toward a regression with one more covariate than the one that is shown.

That covariate is a table's baseline risk, or a unit's size.
"""

import numpy as np

from ebglm.core.exact.quadrature import NO_SPREAD
from ebglm.core.exact.units import ExactUnits, Split
from ebglm.core.mixture import Mixture


class HiddenCovariateUnits(ExactUnits):
    """The last covariate is standardised, and its part counts as spread about the others."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fitted = self.exog[:, :-1] @ self.params[:-1]
        self.tau2 += float(self.params[-1]) ** 2

    def with_beliefs(self, beliefs: Mixture) -> ExactUnits:
        """Other beliefs lack the last covariate's slope."""
        return self

    def _split(self, part: slice) -> Split:
        """The regression that is shown is correlated with the one that the units shrink toward."""
        priors, nodes, exog = self._priors, self._mixture, self.exog[part]
        whole, shown = exog @ nodes.root[0], exog[:, :-1] @ nodes.root[0, :, :-1]
        error, own, shared = (
            np.sum(a * b, axis=2).T for a, b in ((whole, whole), (shown, shown), (whole, shown))
        )
        # Take each unit's own evidence out of it, as was done for the other.
        lean, others = shared / (error + 1e-300), priors.error[part]
        mean = exog[:, :-1] @ nodes.params[0, :, :-1].T
        mean += lean * (priors.mean[part] - exog @ nodes.params[0].T)
        passed = lean * others / np.maximum(priors.tau2 + others, NO_SPREAD)
        left = own + lean**2 * (others - error) - passed * lean * others
        return Split(priors.mean[part] - mean, 1 - passed, np.maximum(left, 0))
