"""Tests of linear hypotheses, from the coefficients and their `Covariance`."""

import numpy as np
import pandas as pd
import patsy
from scipy import linalg, special
from statsmodels.stats.contrast import ContrastResults

from ebglm.arrays import Floats
from ebglm.design import Array, Design
from ebglm.inference.covariance import Covariance
from ebglm.memory import check_memory

MAX_PAIRWISE_CELLS = 10**8
PER_PAIRWISE_CELL = 8  # the numbers held at the peak


def parse_hypothesis(hypothesis: Array, names: list[str]) -> tuple[Floats, Floats]:
    """(L, h) of the hypothesis L b = h, from any of the forms that statsmodels takes."""
    if isinstance(hypothesis, pd.Series | pd.DataFrame):
        table = hypothesis.to_frame().T if hypothesis.ndim == 1 else hypothesis
        if table.columns.isin(names).all():
            hypothesis = table.reindex(columns=names, fill_value=0)
        hypothesis = np.asarray(hypothesis)
    try:
        constraint = patsy.DesignInfo(names).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(
            f"The hypothesis cannot be read: {error}\nThe coefficients are {names[:20]}."
        ) from error
    return constraint.coefs, constraint.constants.ravel()


def contrast_df(covariance: Covariance, contrasts: Floats) -> Floats:
    """Each row's df: NaN for a row with a gap, infinite for a row of zeros."""
    size = np.abs(contrasts).sum(axis=1)
    if (usable := size > 0).all() and len(size):
        return covariance.df(contrasts)
    df = np.where(size == 0, np.inf, np.nan)
    if usable.any():
        df[usable] = covariance.df(contrasts[usable])
    return df


def t_test(
    params: Floats, covariance: Covariance, contrasts: Floats, values: Floats, use_t: bool
) -> ContrastResults:
    """Test each row of L b = h by itself."""
    effect, std_err = contrasts @ params, covariance.std_err(contrasts)
    with np.errstate(all="ignore"):
        statistic = (effect - values) / std_err
    if not use_t:
        return ContrastResults(
            effect=effect, statistic=statistic, sd=std_err, df_denom=np.inf, distribution="norm"
        )
    df = contrast_df(covariance, contrasts)
    return ContrastResults(
        effect=effect, t=statistic, sd=std_err, df_denom=df if len(df) > 1 else float(df[0])
    )


def wald_test(
    params: Floats, covariance: Covariance, contrasts: Floats, values: Floats, use_f: bool
) -> ContrastResults:
    """Test the rows of L b = h jointly. A row that others imply is left out."""
    std_err = covariance.std_err(contrasts)
    if not std_err.all():
        raise ValueError("A contrast has a standard error of zero, so it cannot be tested.")
    standardised = (contrasts @ params - values) / std_err
    root = contrasts @ covariance.root / std_err[:, None]
    triangle, order = linalg.qr(root.T, mode="r", pivoting=True)
    q = int(np.sum(np.abs(triangle.diagonal()) > 1e-11))
    z = linalg.solve_triangular(triangle[:q, :q], standardised[order[:q]], trans="T")
    if not np.allclose(z @ triangle[:q, q:], standardised[order[q:]], rtol=1e-6, atol=1e-6):
        raise ValueError(
            "These hypotheses contradict one another, or are more than the covariance can test."
        )
    if not use_f:
        return ContrastResults(statistic=float(z @ z), df_denom=q, distribution="chi2")
    factor, df = covariance.reference(contrasts[order[:q]])
    result = ContrastResults(F=float(factor * z @ z / q), df_num=q, df_denom=df)
    if np.isinf(df):
        result.pvalue = special.chdtrc(q, q * result.fvalue)
    return result


def lr_pvalue(
    statistic: float, covariance: Covariance, plugin: Floats, contrasts: Floats, units: float
) -> float:
    """That of a likelihood ratio, as the Wald test that it implies in a linear model of ``units``.

    ``plugin`` is the root of the covariance that goes with the likelihood.
    """
    (factor, df), q = covariance.reference(contrasts), len(contrasts)
    wald = statistic * special.exprel(statistic / units) * covariance.share_of(plugin, contrasts)
    return float(special.fdtrc(q, min(df, 1e9), factor * wald / q))


def check_pairs(levels: int, width: int, name: str, remedy: str) -> None:
    """Refuse to compare all pairs of so many levels, with contrasts of this width."""
    if levels**2 * width > 2 * MAX_PAIRWISE_CELLS:
        raise ValueError(f"{name} has {levels:,} levels, too many to compare all pairs. {remedy}")
    check_memory(
        PER_PAIRWISE_CELL * levels**2 / 2 * width, f"Comparing all pairs of {name}", remedy
    )


def pairwise_contrasts(
    design: Design, term: str, labels: list[str] | None
) -> tuple[Floats, list[str], Floats]:
    """All differences between a factor's levels: the contrasts, their names and the coding."""
    coding = design.coding
    factors = [name for name in coding.terms if name in coding.levels] if coding else []
    if coding is None or term not in factors:
        raise ValueError(f"{term!r} is not a categorical term of the formula; those are {factors}.")
    if coding.cells:
        raise ValueError(f"With empty cells, use marginal_means({term!r}).pairwise().")
    matrix = coding.contrasts[coding.terms[term][0][0]]
    names = coding.levels[term].tolist() if labels is None else labels
    if len(names) != len(matrix):
        raise ValueError(f"factor_labels must have {len(matrix)} labels, one for each level.")
    remedy = "Pass the contrasts that you need to t_test."
    check_pairs(len(names), len(design.exog_names), repr(term), remedy)
    first, second = np.triu_indices(len(names), 1)
    contrasts = np.zeros((len(first), len(design.exog_names)))
    contrasts[:, design.terms[term]] = matrix[second] - matrix[first]
    return contrasts, [f"{names[j]}-{names[i]}" for i, j in zip(first, second, strict=True)], matrix
