"""Rows whose own variances differ: by known ``weights=``, or along ``spread=``'s covariates."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.design.checks import refuse
from ebglm.design.coding import Coding, learn
from ebglm.design.evaluation import Evaluator
from ebglm.design.factors import evaluate_terms
from ebglm.design.parser import parse
from ebglm.design.rank import check_rank
from ebglm.design.size import Limit
from ebglm.storage import stored


@stored("row-spread")
@dataclass(frozen=True)
class RowSpread:
    """The log of a row's own variance is linear in ``exog`` (n x r), less the log of its weight.

    Attributes
    ----------
    exog : the covariates, centred and with unit covariance on the fitted rows.
    names, coding : those of the covariates as they were written.
    basis : takes those, after an intercept, to ``exog`` (1 + r x r).
    weight : the geometric mean of the fitted rows' weights.
    """

    exog: Floats
    names: list[str] = field(default_factory=list)
    coding: Coding | None = None
    basis: Floats = field(default_factory=lambda: np.empty((1, 0)))
    weight: float = 1.0

    def take(self, rows: Ints | slice) -> "RowSpread":
        return replace(self, exog=self.exog[rows])

    def centred(self) -> "RowSpread":
        """For some of the fitted rows alone, with only the covariates that vary among them."""
        centred = self.exog - self.exog.mean(axis=0)
        columns, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        exog = columns[:, sizes > 1e-8] * np.sqrt(len(columns))
        count = exog.shape[1]
        return RowSpread(exog, self.names[:count], None, np.eye(count + 1)[:, 1:], self.weight)

    def on(self, frame: pd.DataFrame) -> "RowSpread":
        """For new rows, with NaN where a covariate is missing."""
        if self.coding is None:
            return replace(self, exog=np.empty((len(frame), 0)))
        return replace(self, exog=self.coding.new_matrix(frame, len(self.basis))[0] @ self.basis)

    def logs(self, weights: Floats | None) -> Floats:
        """For each row the known part of that log, and then its covariates (n x 1 + r)."""
        known = np.zeros(len(self.exog)) if weights is None else np.log(self.weight / weights)
        return np.column_stack([known, self.exog])


def check_weights(weights: Floats, name: str, index: pd.Index) -> None:
    refuse(weights <= 0, index, f"{name!r} is not positive", "Correct those rows or drop them.")


class EvaluatedSpread:
    """The factors of ``spread=`` on all the rows, before it is known which of them stay."""

    def __init__(self, formula: str, evaluator: Evaluator) -> None:
        parsed = parse(formula, ()) if isinstance(formula, str) else None
        if not parsed or parsed.response or parsed.bars or not any(parsed.terms):
            raise ValueError("spread= takes covariates, as in '~ x', with no response or bar.")
        self.formula, self.scope = formula, evaluator.scope
        self.terms = ((), *filter(None, parsed.terms))  # the intercept is the variance itself
        self.values = evaluate_terms(self.terms, evaluator)
        self.gaps = [(text, value.missing) for (text, _), value in self.values.items()]

    def coded(self, rows: Ints | slice, index: pd.Index, limit: Limit) -> RowSpread:
        coding, exog, names, _ = learn(
            self.formula, self.terms, self.values, self.scope, rows, index, limit
        )
        check_rank(exog, names)
        basis = np.linalg.inv(np.linalg.qr(exog, mode="r"))[:, 1:] * np.sqrt(len(exog))
        return RowSpread(exog @ basis, names[1:], coding, basis)
