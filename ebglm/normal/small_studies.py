"""Whether small studies tell another story, and what the pooled estimate would then be."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.exceptions import ConvergenceWarning, warn
from ebglm.inference import Transform, critical_value, make_table
from ebglm.inference.marginal import TESTS
from ebglm.inference.review import SmallStudyTest as SmallStudyTest  # where 0.2.0 pickled it

MOST_TRIMS = 100


@dataclass(frozen=True, repr=False)
class AdjustedFit:
    """Coefficients that allow for studies that are missing."""

    params: pd.Series
    bse: pd.Series
    df: float
    tau2: float

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided tests of zero."""
        return 2 * special.stdtr(self.df, -np.abs(self.params / self.bse))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper limits of each coefficient.

        Parameters
        ----------
        $alpha
        """
        half = critical_value(alpha, self.df) * self.bse
        return pd.concat([self.params - half, self.params + half], axis=1)

    def summary_frame(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """``estimate``, ``std_err``, ``pvalue``, ``lower`` and ``upper``.

        Parameters
        ----------
        $alpha $transform
        """
        lower, upper = self.conf_int(alpha).to_numpy().T
        columns = {"estimate": self.params, "std_err": self.bse, "pvalue": self.pvalues}
        columns |= {"lower": lower, "upper": upper}
        return make_table(columns, self.params.index, transform, TESTS)

    def _report(self, title: str) -> str:
        table = self.summary_frame().to_string(float_format="{:.4g}".format)
        return f"{title}; tau2 {self.tau2:.4g}\n{table}"


@dataclass(frozen=True, repr=False)
class TrimAndFill(AdjustedFit):
    """What ``trim_and_fill`` returns.

    Attributes
    ----------
    params, bse, df, tau2
        Of the studies together with those filled in.
    filled : DataFrame
        The ``estimate`` and ``se`` of each study filled in, on the label of the one it mirrors.
    side : str
        "left" or "right": where they were filled in.
    """

    filled: pd.DataFrame
    side: str

    def __repr__(self) -> str:
        return self._report(f"Studies filled in on the {self.side}: {len(self.filled)}")


def _l0(deviations: Floats) -> float:
    k, ranks = len(deviations), np.argsort(np.argsort(np.abs(deviations), kind="stable")) + 1
    return (4 * ranks[deviations > 0].sum() - k * (k + 1)) / (2 * k - 1)


def _r0(deviations: Floats) -> float:
    return np.sum(deviations > -deviations.min()) - 1


# Duval and Tweedie's (2000) estimates of the number missing on the left, from rising deviations.
ESTIMATORS: dict[str, Callable[[Floats], float]] = {"l0": _l0, "r0": _r0}


def trim(
    endog: Floats, variance: Floats, method: str, known: float | None, estimator: str
) -> tuple[int, float]:
    """How many of the rising estimates have no mirror image, and the mean of the rest."""
    missing, k = 0, len(endog)
    for _ in range(MOST_TRIMS):
        kept = k - missing
        rest = GaussianAnalysis(
            endog[None, :kept], np.ones((kept, 1)), variance[None, :kept], known
        )
        centre = rest.fit(method).params.item()
        before, missing = missing, round(ESTIMATORS[estimator](endog - centre))
        missing = min(max(missing, 0), k - 2)
        if missing == before:
            return missing, centre
    warn("The number of studies to trim did not settle; this is its last.", ConvergenceWarning)
    return before, centre
