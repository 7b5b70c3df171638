"""The sampling covariances of estimates that share their subjects or a control arm."""

import numpy as np
import pandas as pd
from scipy import sparse

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design import Column, Frame, as_frame, grouping
from ebglm.design.checks import numbers, refuse
from ebglm.design.known import SamplingCovariance
from ebglm.inference.multilevel.problem import MOST_DENSE
from ebglm.memory import check_memory


def sampling_covariance(
    data: Frame,
    *,
    groups: Column,
    variance: Column | None = None,
    se: Column | None = None,
    correlation: Column | None = None,
    control_variance: Column | None = None,
    time: Column | None = None,
) -> SamplingCovariance:
    """Build ``covariance=`` for estimates whose errors are correlated within studies.

    Parameters
    ----------
    data : DataFrame
        A row for each estimate. The result is matched to a model's rows by this frame's index, so
        make it after any ``reset_index``.
    groups : str, list of str or array_like
        The study, or whatever marks the estimates that share subjects.
    variance, se : str or array_like
        Exactly one: each estimate's own sampling variance or standard error.
    correlation : float, str or array_like, optional
        The correlation of any two estimates of a study: one assumed for all, or each study's own.
    control_variance : str or array_like, optional
        Instead, for comparisons with one control arm, that arm's part of each variance:
        ``sd**2 / n`` for a mean difference, ``1 / events + 1 / nonevents`` for a log odds ratio.
        The control must play the same part in every study; if not, use `EBNetwork`.
    time : str or array_like, optional
        When each estimate was made. The correlation is then that of estimates one unit of time
        apart, and decays as ``correlation ** gap``, as with ``phi`` in metafor's ``vcalc``.

    Returns
    -------
    SamplingCovariance
        A row with a gap has a missing variance, so that a model leaves it out.

    References
    ----------
    Gleser and Olkin (2009), in The Handbook of Research Synthesis and Meta-Analysis, 2nd edition,
    357-376.

    Examples
    --------
    >>> import ebglm
    >>> tests = ebglm.datasets.load("tutoring")
    >>> errors = ebglm.sampling_covariance(tests, groups="trial", se="se", correlation=0.5)
    >>> model = ebglm.EBNormalRegression.from_formula(
    ...     "effect ~ 1 + (1 | trial)", tests, covariance=errors
    ... )
    >>> model.fit().params.round(2).tolist()
    [0.2]
    """
    if (variance is None) == (se is None):
        raise ValueError("Give exactly one of variance= and se=.")
    if (correlation is None) == (control_variance is None):
        raise ValueError("Give exactly one of correlation= and control_variance=.")
    if time is not None and correlation is None:
        raise ValueError("time= needs correlation=, that of estimates one unit of time apart.")
    frame = as_frame(data)
    index, labels = frame.index.copy(), grouping(frame, groups, "groups")
    own, name = numbers(frame, variance, "variance") if se is None else numbers(frame, se, "se")
    refuse(own <= 0, index, f"{name!r} is not positive", "Correct or drop those rows.")
    own = np.where(labels.codes < 0, np.nan, own if se is None else own**2)
    codes = np.maximum(labels.codes, 0)
    sizes = np.bincount(codes, ~np.isnan(own))
    if sizes.max() > MOST_DENSE:
        raise ValueError(f"A group has {sizes.max():,.0f} rows, past the limit of {MOST_DENSE:,}.")
    check_memory(
        float(8 * sizes @ sizes), "A covariance within such large groups", "Check groups=."
    )
    paired = ~np.isnan(own) & (sizes[codes] > 1)

    if correlation is None:
        shared, name = numbers(frame, control_variance, "control_variance")
        wrong = (shared < 0) | (shared >= own)
        refuse(paired & wrong, index, f"{name!r} is not a part of the variance", "Correct it.")
        left = right = np.sqrt(np.where(paired, shared, 0))
    else:
        shared, name = numbers(frame, correlation, "correlation")
        refuse(
            paired & (np.abs(shared) >= 1),
            index,
            f"{name!r} is not between -1 and 1",
            "Assume less.",
        )
        first = np.full(len(sizes), np.nan)
        first[codes[paired & ~np.isnan(shared)]] = shared[paired & ~np.isnan(shared)]
        differs = paired & (np.abs(shared - first[codes]) > 1e-12)
        refuse(differs, index, f"{name!r} varies within a group", "Give the matrix itself.")
        left, right, shared = np.sqrt(own), np.sqrt(own) * first[codes], first[codes]
    refuse(paired & np.isnan(shared), index, f"{name!r} is missing", "Fill in an assumed value.")

    places = np.flatnonzero(paired), codes[paired]
    first_factor, second_factor = (
        sparse.csr_array((values[paired], places), (len(own), len(sizes)))
        for values in (left, right)
    )
    products = sparse.triu(first_factor @ second_factor.T, 1)
    if time is not None:
        refuse(paired & (shared < 0), index, f"{name!r} is negative", "It cannot decay with time.")
        when = _times(frame, time, codes, paired)
        gaps = np.abs(when[products.row] - when[products.col])
        scale = np.sqrt(own[products.row] * own[products.col])
        products.data = scale * shared[products.row] ** gaps
    return SamplingCovariance.of(products + products.T + sparse.diags_array(own), index)


def _times(frame: pd.DataFrame, time: Column, codes: Ints, paired: Bools) -> Floats:
    """The rows' times. Two estimates of a group at one time would be perfectly correlated."""
    when, name = numbers(frame, time, "time")
    refuse(paired & np.isnan(when), frame.index, f"{name!r} is missing", "Fill it in.")
    repeated = pd.MultiIndex.from_arrays([codes[paired], when[paired]]).duplicated(keep=False)
    remedy = "Add the outcome to groups=, or give the matrix itself."
    refuse(repeated, frame.index[paired], f"{name!r} repeats within a group", remedy)
    return when
