"""The dose-response meta-analysis: one curve, through studies that each have a reference dose."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.stats.contrast import ContrastResults

from ebglm.arrays import Floats
from ebglm.design import Array, Column, Frame
from ebglm.exceptions import read_choice
from ebglm.inference import Transform, make_table
from ebglm.inference.transforms import require_meaning_for_differences
from ebglm.network.categories import read_categories
from ebglm.normal import EBNormalRegression, EBNormalResultsWrapper
from ebglm.storage import Saveable, stored


def place_knots(doses: Floats, knots: int | ArrayLike) -> Floats:
    """The knots as given, or so many of them at Harrell's quantiles."""
    if isinstance(knots, int | np.integer) and knots >= 0:
        outer = 0.1 if knots == 3 else 0.05
        knots = np.quantile(doses, np.linspace(outer, 1 - outer, int(knots)))
    places = np.sort(np.asarray(knots, dtype=float).ravel())
    if len(places) in (1, 2) or not (np.isfinite(places).all() and np.diff(places).all()):
        raise ValueError(f"knots must be 0, for a line, or 3 or more that differ; got {places}.")
    return places


def spline_contrasts(doses: Floats, reference: Floats, knots: Floats) -> pd.DataFrame:
    """Harrell's restricted cubic spline at some doses, less its value at their references."""

    def bend(x: Floats, knot: float) -> Floats:
        own, near, last = np.maximum(x - np.c_[[knot, *knots[-2:]]], 0) ** 3
        straightening = (near * (knots[-1] - knot) - last * (knots[-2] - knot)) / np.ptp(knots[-2:])
        return (own - straightening) / np.ptp(knots) ** 2

    bends = {f"bend{j + 1}": bend(doses, k) - bend(reference, k) for j, k in enumerate(knots[:-2])}
    return pd.DataFrame({"dose": doses - reference, **bends})


class EBDoseResponse:
    """Pool ratios that studies report by category of dose, each against a reference category.

    A log ratio is ``f(dose) - f(reference dose)``, where each study's ``f`` is a restricted cubic
    spline whose coefficients are normal about the mean curve's. A study's ratios share their
    reference, and get Greenland and Longnecker's covariance. Studies of two categories count too.

    Parameters
    ----------
    data : DataFrame
        A row for each category, the reference included. Rows that lack a dose, a count or an
        estimate are left out, with a warning.
    study, dose : str or array_like
        The category's study, and the dose that stands for it.
    events, total : str or array_like
        Its cases, and its subjects (cases and controls together) or its person-time.
    measure : str or array_like
        "odds-ratio", "risk-ratio" or "rate-ratio", or a column of those.
    estimate, se : str or array_like, optional
        The adjusted log ratio and its standard error. In the reference category the estimate is 0,
        and the error 0 or missing. The default is the crude ratios against each study's least dose.
    knots : int or array_like
        Their places, or their number, at Harrell's quantiles of the doses. 0 gives a line.

    Attributes
    ----------
    contrasts : DataFrame
        For the other categories: ``study``, ``dose``, ``reference``, ``estimate`` and ``se``.
    covariance : SamplingCovariance
        That of those estimates, for ``covariance=`` in a model of your own.

    References
    ----------
    Greenland and Longnecker (1992), American Journal of Epidemiology 135, 1301-1309.

    Orsini, Li, Wolk, Khudyakov and Spiegelman (2012), the same journal 175, 66-73.

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> categories = ebglm.datasets.load("coffee")
    >>> counts = {"events": "cases", "total": "years", "measure": "rate-ratio"}
    >>> res = ebglm.EBDoseResponse(categories, study="study", dose="cups", **counts).fit()
    >>> res.curve([0, 4], transform=np.exp, reference=0)["estimate"].round(1).tolist()
    [1.0, 0.8]
    """

    def __init__(
        self,
        data: Frame,
        *,
        study: Column,
        dose: Column,
        events: Column,
        total: Column,
        measure: Column,
        estimate: Column | None = None,
        se: Column | None = None,
        knots: int | ArrayLike = 3,
    ) -> None:
        if (estimate is None) != (se is None):
            raise ValueError("Give both estimate= and se=, or neither for the crude ratios.")
        numbers = {"dose": dose, "events": events, "total": total, "estimate": estimate, "se": se}
        self.contrasts, self.covariance, doses = read_categories(data, study, measure, numbers)
        self.knots = place_knots(doses, knots)

    def fit(
        self, method: str = "reml", cov_type: str = "corrected", *, common: bool = False
    ) -> "EBDoseResponseResults":
        """Estimate the mean curve, and how the studies' curves vary about it.

        Parameters
        ----------
        method : {"reml", "ml"}
            The estimator of that variation.
        cov_type : {"corrected", "plugin"}
            The default allows for having estimated it, and is cautious with few studies or more
            than three knots. "plugin" does not, as in dosresmeta's one-stage model.
        common : bool
            Whether all studies have one curve, as they must if there is only one study.

        Returns
        -------
        EBDoseResponseResults
        """
        rows = self.contrasts.reset_index(drop=True)
        doses, references = rows["dose"].to_numpy(), rows["reference"].to_numpy()
        spline = spline_contrasts(doses, references, self.knots)
        if not common and rows["study"].nunique() <= spline.shape[1]:
            raise ValueError("Too few studies to see their curves vary. Use fit(common=True).")
        terms = " + ".join(["0", *spline])
        formula = f"estimate ~ {terms}" + f" + ({terms} | study)" * (not common)
        data, errors = rows[["study", "estimate"]].join(spline), self.covariance.to_sparse()
        model = EBNormalRegression.from_formula(formula, data, covariance=errors)
        cov_type = read_choice("cov_type", cov_type, ("corrected", "plugin"))
        regression = model.fit(method, cov_type, prior="normal", tau2=0)
        return EBDoseResponseResults(regression, self.knots, doses, references)


@stored("dose-response-results")
@dataclass(frozen=True, repr=False, eq=False)
class EBDoseResponseResults(Saveable):
    """What ``EBDoseResponse.fit`` returns.

    Its methods are `curve`, `test_nonlinearity`, `save` and `load`. ``plots.dose_response`` draws
    it.

    Attributes
    ----------
    regression : EBNormalMultilevelResults
        The fit behind it, with ``summary()``, ``methods()``, ``get_influence()`` and the tests.
    knots : ndarray
        The spline's.
    doses, references : ndarray
        For each of the regression's rows, the dose and that of its study's reference category.
    """

    regression: EBNormalResultsWrapper
    knots: Floats
    doses: Floats
    references: Floats

    def curve(
        self,
        doses: Array,
        alpha: float = 0.05,
        transform: Transform = None,
        *,
        reference: float | None = None,
    ) -> pd.DataFrame:
        """The mean log ratio at some doses, against one reference dose.

        Parameters
        ----------
        doses : array_like
            Past the outer knots the curve is straight.
        alpha : float
            The chance that the interval at a dose misses.
        transform : callable, optional
            ``np.exp`` gives ratios.
        reference : float, optional
            Where the curve and its limits are 0. The default is the studies' least reference dose.

        Returns
        -------
        DataFrame
            By dose: ``estimate``, ``std_err``, ``lower`` and ``upper``, and for a new study's true
            curve ``prediction_lower`` and ``prediction_upper``.
        """
        require_meaning_for_differences(transform)
        places = np.asarray(doses, dtype=float).ravel()
        anchor = np.full(len(places), self.references.min() if reference is None else reference)
        found = self.regression.get_prediction(spline_contrasts(places, anchor, self.knots))
        limits = *found.conf_int(False, alpha).T, *found.conf_int(True, alpha).T
        columns = "estimate", "std_err", "lower", "upper", "prediction_lower", "prediction_upper"
        values = np.array([found.predicted, found.se, *limits])
        return make_table((columns, values), pd.Index(places, name="dose"), transform, ["std_err"])

    def test_nonlinearity(self) -> ContrastResults:
        """Test that the mean curve is straight. ``regression.test_moderators`` tests it is flat."""
        if not len(self.knots):
            raise ValueError("The fit is a line, so there is no bend to test. Give it knots.")
        return self.regression.wald_test(np.eye(len(self.knots) - 1)[1:])

    def __repr__(self) -> str:
        return f"<EBDoseResponseResults: knots at {self.knots}; see curve()>"
