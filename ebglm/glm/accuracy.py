"""Reviews of a diagnostic test: `EBGLM` with a sensitivity and a specificity for each study."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm import design as designs
from ebglm.arrays import Floats
from ebglm.design import Array, Column, Design, Frame
from ebglm.design.checks import check_counts
from ebglm.design.later import row_column
from ebglm.exceptions import check_alpha, check_choice
from ebglm.glm.model import EBGLM
from ebglm.inference import EBResultsWrapper, forest
from ebglm.inference.studies import ESTIMATE, Review, unit_table
from ebglm.storage import Saveable, stored

CELLS = {"sensitivity": ("tp", "fn"), "specificity": ("tn", "fp")}  # the right and the wrong
RATIOS = ["positive likelihood ratio", "negative likelihood ratio", "diagnostic odds ratio"]
DIRECTIONS = 120  # in which the edge of a region is found


def diagnostic_accuracy(
    data: Frame,
    *,
    tp: Column,
    fp: Column,
    fn: Column,
    tn: Column,
    cov_type: str = "corrected",
    subset: Column | None = None,
    missing: str = "drop",
) -> "DiagnosticAccuracy":
    """Pool a test's sensitivity and specificity, by the bivariate binomial model.

    Each study's two logits are normal about their means, with any covariance. The counts are
    binomial, so an empty cell needs no correction.

    Parameters
    ----------
    data : DataFrame
        One row a study, named by the index.
    tp, fp, fn, tn : str or array_like
        The true positives, false positives, false negatives and true negatives.
    cov_type : {"corrected", "plugin", "cluster"}
        The default allows for having estimated the covariance between studies. "plugin" gives the
        limits of lme4's ``glmer``, and "cluster" is CR2.
    $subset $missing

    Returns
    -------
    DiagnosticAccuracy

    References
    ----------
    Chu and Cole (2006), Journal of Clinical Epidemiology 59, 1331-1332.

    Harbord, Deeks, Egger, Whiting and Sterne (2007), Biostatistics 8, 239-251.

    Examples
    --------
    >>> import ebglm
    >>> scans = ebglm.datasets.load("scans").head(6)
    >>> test = ebglm.diagnostic_accuracy(scans, tp="tp", fp="fp", fn="fn", tn="tn")
    >>> test.summary_frame()["estimate"].iloc[:2].round(2).to_dict()
    {'sensitivity': 0.82, 'specificity': 0.92}
    """
    cells = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
    studies = designs.from_formula(
        "~ 1", data, numbers=cells, subset=subset, missing=missing, response=False
    )
    for cell, values in studies.numbers.items():
        check_counts(values, studies.sources[cell], studies.index)
    counts = pd.DataFrame(studies.numbers).rename_axis("study")
    rows = {
        outcome: pd.DataFrame({"right": counts[right], "n": counts[right] + counts[wrong]})
        for outcome, (right, wrong) in CELLS.items()
    }
    long = pd.concat(rows, names=["outcome"]).reset_index().set_axis(2 * studies.index.tolist())
    formula = "right ~ 0 + outcome + (0 + outcome | study)"
    model = EBGLM.from_formula(formula, long, family="binomial", trials="n")
    return DiagnosticAccuracy(model.fit(cov_type=cov_type), studies)


@stored("diagnostic-accuracy")
@dataclass(frozen=True, repr=False)
class DiagnosticAccuracy(Saveable):
    """What `diagnostic_accuracy` returns. ``plots.forest`` and ``plots.summary_roc`` draw it.

    Its methods are `summary_frame`, `region`, `curve` and `forest_table`.

    Attributes
    ----------
    fit : EBGLMResults
        Its coefficients are the logits of sensitivity and specificity, and its ``study`` is a
        position among the rows. ``fit.random_covariance()`` is that between the studies.
    """

    fit: EBResultsWrapper
    studies: Design

    def __repr__(self) -> str:
        table = self.summary_frame().to_string(float_format="{:.3g}".format)
        return f"DiagnosticAccuracy: {len(self.studies.index):,} studies\n{table}"

    def _limits(self, rows: Floats, alpha: float, new: bool = False) -> Floats:
        """For combinations of the logits or of a new study's, the limits less the estimate."""
        found = self.fit.get_prediction(rows, transform=False, which="linear")
        return found.conf_int(new, alpha) - found.predicted_mean[:, None]

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The median study's sensitivity and specificity, and the ratios that follow from them.

        The limits of a likelihood ratio are by the delta method, on its log.

        Parameters
        ----------
        $alpha
        """
        logits = self.fit.params.to_numpy()
        (sens, spec), (missed, alarms) = special.expit([logits, -logits])
        values = [*logits, np.log(sens / alarms), np.log(missed / spec), logits.sum()]
        slopes = np.array([[1, 0], [0, 1], [missed, spec], [-sens, -alarms], [1, 1]])
        table = np.c_[values, np.c_[values] + self._limits(slopes, alpha)]
        table = np.vstack([special.expit(table[:2]), np.exp(table[2:])])
        return pd.DataFrame(table, pd.Index([*CELLS, *RATIOS], name="measure"), ESTIMATE)

    def region(self, alpha: float = 0.05, *, prediction: bool = False) -> pd.DataFrame:
        """The edge of a joint region for the summary point, or for a new study's true values.

        It holds the points that are within the fit's limits for every combination of the logits, at
        the level that Scheffe's method gives for two. Under "plugin" that is the usual ellipse.

        Parameters
        ----------
        $alpha
        prediction : bool
            Whether it is for a new study.
        """
        check_alpha(alpha)
        level = 2 * special.ndtr(-np.sqrt(special.chdtri(2, alpha)))
        between = self.fit.random_covariance().to_numpy()
        root = np.linalg.cholesky(self.fit.cov_params().to_numpy() + prediction * between)
        angles = np.linspace(0, 2 * np.pi, DIRECTIONS + 1)
        circle = np.c_[np.cos(angles), np.sin(angles)]
        reach = self._limits(circle @ np.linalg.inv(root), level, prediction)[:, 1]
        radii = 1 / np.max(circle @ circle.T / reach, axis=1, keepdims=True)
        logits = self.fit.params.to_numpy() + radii * circle @ root.T
        return pd.DataFrame(special.expit(logits), columns=list(CELLS))

    def curve(self, specificity: Array) -> Floats:
        """The sensitivities on Rutter and Gatsonis's summary ROC curve.

        In logits it is the line through the summary point whose slope is the ratio of the two
        standard deviations. It is NaN if the studies' true specificities do not differ.

        Parameters
        ----------
        specificity : array_like
            Where to take it, between 0 and 1.
        """
        (sens, spec), sd = self.fit.params, np.sqrt(np.diag(self.fit.random_covariance()))
        slope = sd[0] / sd[1] if sd[1] else np.nan
        return special.expit(sens - slope * (special.logit(np.asarray(specificity, float)) - spec))

    def forest_table(self, **options: Any) -> pd.DataFrame:
        """The rows of a forest plot. A study's own limits are Clopper and Pearson's.

        Parameters
        ----------
        **options
            ``term="sensitivity"`` or ``"specificity"``, and those of `EBGLMResults.forest_table`.
        """
        return forest.lay_out(self, **options).table

    def _review(self, alpha: float, interval: str, term: str) -> Review:
        check_choice("term", term, CELLS)
        place, fit = list(CELLS).index(term), self.fit
        right, wrong = (self.studies.numbers[cell] for cell in CELLS[term])
        size = np.where(right + wrong > 0, right + wrong, np.nan)
        own = np.c_[right / size, *fit.model.family.own_limits(right, size, alpha)]
        own[np.isnan(size)] = np.nan
        shrunken = fit.shrunken_coefficients(alpha=alpha, interval=interval)[ESTIMATE][place::2]
        limits = (self._limits(np.eye(2), alpha, new)[place] for new in (False, True))
        whole, new = (special.expit(fit.params.iloc[place] + np.r_[0, ends]) for ends in limits)
        return Review(
            term.capitalize(),
            unit_table(self.studies.index, own, None, whole[0], special.expit(shrunken)),
            {"Summary": whole, "Prediction interval": new},
            {"tau2": fit.random_covariance().iloc[place, place]},
            lambda values: row_column(self.studies, values, "values"),
            columns={cell.upper(): self.studies.numbers[cell] for cell in CELLS[term]},
        )
