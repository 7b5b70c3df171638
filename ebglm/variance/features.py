"""Many features on one design, with their variances moderated: the data, and the fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ebglm import design as designs
from ebglm.arrays import Floats
from ebglm.core.donors import DonorSums, at_consensus, under_prior
from ebglm.core.features import FeatureFits, fit_features
from ebglm.core.variances.prior import Spread
from ebglm.core.variances.testing import Moderated, share_as_levels
from ebglm.design import Array, Column, Design, Frame
from ebglm.design.checks import refuse
from ebglm.design.frames import from_foreign, is_labelled
from ebglm.design.record import to_matrix
from ebglm.design.wide import by_cell, by_row, refuse_cells
from ebglm.exceptions import check_choice, read_choice, warn
from ebglm.inference.batch import AS_GAPS, DROP
from ebglm.memory import check_memory
from ebglm.variance.feature_results import EBVarianceBatchResults
from ebglm.variance.moderated import moderate_by, read_covariate

PER_CELL, PER_FEATURE, PER_DONOR_FEATURE = 3, 30, 1500  # numbers held at the peak
_FEWER = "Fit some of the features at a time."


def fit_many(
    endog: Frame | Array,
    exog: str | Frame | Array | None = None,
    *,
    data: Frame | None = None,
    weights: Column | None = None,
    method: str = "reml",
    trend: bool | str | Array | None = "auto",
    robust: bool | str = "auto",
    subset: Column | None = None,
    missing: str = "drop",
) -> EBVarianceBatchResults:
    """Fit one design to each of many features, and moderate their variances: limma's job.

    Errors should be about normal, so take logs of intensities and normalise the samples first. Raw
    counts get a warning.

    Parameters
    ----------
    endog : array_like or DataFrame
        Samples by features. A missing cell leaves that sample out of that feature.
    exog : str, array_like or DataFrame, optional
        A formula such as ``"~ treatment + batch"``, or a design with its own constant. The default
        is an intercept alone. Frames pair by label. With a term such as ``(1 | donor)``, a donor's
        samples are correlated, by an amount that each feature has for itself.
    data : DataFrame, optional
        The samples' covariates, for a formula.
    weights : str, array_like or DataFrame, optional
        Inverse relative variances, of the samples or of the cells. Their scale changes no test, and
        a weight of 0 is a gap. As in limma, they scale a donor's effect as well as the error.
    method : {"reml", "ml", "limma"}
        How to estimate the prior. "limma" gives the numbers of ``eBayes`` in limma 3.54, after
        ``duplicateCorrelation`` if there are donors, and reads "auto" below as False.
    trend : "auto", bool or array_like
        Whether the prior follows the features' means, or a covariate for it to follow. "auto"
        follows the means as far as the data show a trend.
    robust : "auto" or bool
        Whether to allow for outlying variances, where the data show any. The prior may then have
        any shape, and the p-values are exact under it.
    subset : str or array_like, optional
        The samples to use: a mask, their labels, or the name of a boolean column of ``data``.
    missing : {"drop", "raise"}
        Whether a missing value is left out, or refused.

    Returns
    -------
    EBVarianceBatchResults

    References
    ----------
    $Smyth

    Smyth, Michaud and Scott (2005), Bioinformatics 21, 2067-2075.

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> firms = ebglm.datasets.load("grunfeld")
    >>> invest = firms.pivot(index="year", columns="firm", values="invest")
    >>> years = invest.index.to_frame()
    >>> res = ebglm.EBVarianceWLS.fit_many(np.log(invest), "~ year", data=years)
    >>> res.top_table("year", 2)["estimate"].round(3).to_dict()
    {'IBM': 0.094, 'General Motors': 0.065}
    """
    method = read_choice("method", method, ("reml", "ml", "limma"))
    check_choice("robust", robust, ("auto", True, False))
    table = from_foreign(endog)
    if np.ndim(table) != 2 or not np.size(table):
        raise ValueError(
            f"endog must be a table of samples by features; its shape is {np.shape(table)}."
        )
    n, m = np.shape(table)
    check_memory(
        m * (PER_CELL * n + PER_FEATURE), f"A table of {n:,} samples by {m:,} features", _FEWER
    )
    features = table.columns.copy() if isinstance(table, pd.DataFrame) else pd.RangeIndex(m)
    if isinstance(exog, str) != (data is not None):
        raise ValueError("A formula and data= go together: give both, or a design and neither.")
    design, samples = _read_design(endog, table, exog, data, subset, missing)
    if isinstance(weights, str) and data is not None:
        weights = designs.column(design.frame, weights, "weights")

    values = to_matrix(table, features, samples)[design.rows]
    _check_values(values, design.index, features, missing)
    all_means = None
    if weights is not None:
        weights = _read_weights(weights, samples, features)[design.rows]
        _check_weights(weights, design.index, features, missing)
        if method == "limma":  # whose means include the cells that have no weight
            all_means = pd.DataFrame(values).mean().to_numpy()
        values[~(weights > 0)] = np.nan
        weights = np.where(weights > 0, weights, 1).T
    if (weights is not None and weights.ndim == 2) or np.isnan(values.sum()):
        check_memory(
            2 * m * len(design.exog_names) ** 2, "With gaps or weights, this design", _FEWER
        )
    fits = fit_features(values.T, design.exog, weights)
    if all_means is not None:
        fits = replace(fits, means=all_means)

    if np.count_nonzero(fits.df) < 2:
        raise ValueError("Fewer than two features have more samples than coefficients.")
    _warn_of_counts(values, fits.means)
    covariate, surely = _read_trend(trend, method, fits.means, features)
    precision = _mean_precision(values, weights, fits)
    if design.random:  # at worst a donor is worth one sample
        precision = precision * len(design.random[0].groups.levels) / len(values)
    share = None if surely else share_as_levels(fits.means, _spread(fits), precision)
    if share == 0:
        covariate = None
    robust = method != "limma" if robust == "auto" else robust

    def moderate(fits: FeatureFits) -> Moderated:
        return moderate_by(method, _spread(fits), covariate, bool(robust), share)

    if design.random:
        estimator = at_consensus if method == "limma" else under_prior
        fits, moderated, found = estimator(_donor_sums(design, fits, values, weights), moderate)
    else:
        moderated, found = moderate(fits), None
    labelled = design.labelled or isinstance(table, pd.DataFrame)
    return EBVarianceBatchResults(
        design.without_rows(), features, labelled, method, fits, moderated, covariate, found
    )


def _spread(fits: FeatureFits) -> Spread:
    return Spread.of_variances(fits.squares / np.maximum(fits.df, 1), fits.df)


def _donor_sums(
    design: Design, fits: FeatureFits, values: Floats, weights: Floats | None
) -> DonorSums:
    term, *others = design.random
    if others or term.exog_names != ["Intercept"] or term.correlation:
        raise ValueError(
            "fit_many takes one random term, a level such as (1 | donor). Make the others fixed "
            "terms, or fit each feature with from_formula."
        )
    each = 2 * len(values) + (len(fits.basis) + 6) * (len(term.groups.levels) + 6 * len(fits.basis))
    shared = len(term.groups.levels) * (len(values) + 5 * len(term.groups.levels))
    cells = shared + len(fits.df) * (each + PER_DONOR_FEATURE)
    check_memory(cells, f"The term {term.written}", _FEWER)
    donors = DonorSums.of(fits, values.T, design.exog, weights, term.groups.codes)
    if not donors.informative.any():
        raise ValueError(
            f"The variance of {term.written} cannot be told from the samples': after the fixed "
            f"terms, no comparison is left between levels of {term.name!r}, or none within "
            "them. Drop the random term."
        )
    return donors


def _warn_of_counts(values: Floats, means: Floats) -> None:
    """Whole numbers whose means differ tenfold are not scores on a common scale."""
    if np.nanmax(means) > 10 * max(np.nanmin(means), 1) and not any(
        ((row % 1 > 0) | (row < 0)).any() for row in values
    ):
        warn(
            "endog looks like raw counts, and the tests assume errors that are about normal. Drop "
            "the features with few counts, and fit log counts per million: "
            "np.log2(1e6 * (counts + 0.5).div(counts.sum(axis=1) + 1, axis=0))."
        )


def _read_design(
    endog: Any, table: Any, exog: Any, data: Any, subset: Column | None, missing: str
) -> tuple[Design, pd.Index]:
    """The design of the samples that stay, and the labels of all the samples."""
    covariates = data if isinstance(exog, str) else exog
    covariates = designs.as_frame(covariates) if isinstance(covariates, dict) else covariates
    if covariates is not None and len(covariates) == np.shape(table)[1] != len(table):
        raise ValueError(
            "endog must have a row for each sample and a column for each feature. Transpose it."
        )
    given = [labelled.index for labelled in (endog, covariates) if is_labelled(labelled)]
    samples = given[0] if given else pd.RangeIndex(len(table))
    options: dict[str, Any] = {"subset": subset, "missing": missing}
    if isinstance(exog, str):
        frame = designs.as_frame(data)
        try:
            frame = by_row(data, frame, samples, "data")
        except ValueError as error:  # whose advice, to pass an array, would lose the columns' names
            raise ValueError(
                f"The {len(frame):,} rows of data cannot be paired with endog's {len(samples):,}. "
                "Each sample needs one, under its label. To pair by position, pass "
                "data.set_axis(endog.index)."
            ) from error
        return designs.from_formula(exog, frame, response=False, random=True, **options), samples
    zeros = np.zeros(len(table))
    return designs.from_arrays(
        pd.Series(zeros, samples) if given else zeros, exog, **options
    ), samples


def _read_weights(weights: Column, samples: pd.Index, features: pd.Index) -> Floats:
    """One for each sample (n), or for each cell (n x m)."""
    by_sample = by_row(weights, from_foreign(weights), samples, "weights")
    if np.ndim(by_sample) == 1:
        return designs.to_numbers(by_sample, "weights", samples)
    return by_cell(by_sample, "weights", samples, features)


def _check_values(values: Floats, samples: pd.Index, features: pd.Index, missing: str) -> None:
    if not np.abs(np.array([values.min(), values.max()])).max() < 1e60:
        fault = "endog is infinite, or too large to work with,"
        refuse_cells(np.abs(values) > 1e60, fault, samples, features, AS_GAPS, "feature")
        if missing == "raise":
            refuse_cells(np.isnan(values), "A value is missing", samples, features, DROP, "feature")


def _check_weights(weights: Floats, samples: pd.Index, features: pd.Index, missing: str) -> None:
    wrong = (weights < 0) | np.isinf(weights) | (np.isnan(weights) & (missing == "raise"))
    fault = "weights is negative, infinite or missing"
    if weights.ndim == 1:
        refuse(wrong, samples, fault, "Correct those rows, or make them 0.")
    else:
        refuse_cells(wrong, fault, samples, features, "make them 0", "feature")


def _mean_precision(values: Floats, weights: Floats | None, fits: FeatureFits) -> Floats:
    """A feature's variance over that of its plain mean. Without weights it is the count."""
    if weights is None:
        return fits.nobs
    total = np.sum(~np.isnan(values.T) / weights, axis=1)
    return fits.nobs**2 / np.where(total > 0, total, 1)


def _read_trend(
    trend: Any, method: str, means: Floats, features: pd.Index
) -> tuple[Floats | None, bool]:
    """The covariate, if any, and whether that is settled whatever the data show."""
    if np.ndim(trend):
        covariate = read_covariate(trend, features)
        refuse(
            np.isnan(covariate), features, "trend is missing", "Fill it in, or drop those features."
        )
        return covariate, True
    check_choice("trend", trend, ("auto", True, False, None))
    if not trend or (trend == "auto" and method == "limma"):
        return None, True
    return np.where(np.isnan(means), np.nanmedian(means), means), trend != "auto"
