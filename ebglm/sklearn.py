"""The regressions as scikit-learn estimators. They need ``pip install "ebglm[sklearn]"``."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ebglm import EBGLM, EBVarianceWLS
from ebglm.arrays import Floats
from ebglm.design import Array, Frame, as_frame, column, to_numbers

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, validation
except ImportError as error:
    raise ImportError(
        "This needs scikit-learn 1.6 or later: pip install 'ebglm[sklearn]'"
    ) from error

__all__ = ["EBClassifier", "EBRegressor"]

Options = Mapping[str, Any] | None


def _frame(X: Any) -> pd.DataFrame:
    """An array's columns are x0, x1 and so on, as elsewhere in scikit-learn."""
    return pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray | list) else as_frame(X)


class _FormulaEstimator(BaseEstimator):
    def __init__(
        self, formula: str, *, model_options: Options = None, fit_options: Options = None
    ) -> None:
        self.formula, self.model_options, self.fit_options = formula, model_options, fit_options

    @property
    def _options(self) -> dict[str, Any]:
        given = {key: spec for key, spec in (self.model_options or {}).items() if spec is not None}
        for key in given.keys() & {"exposure", "trials"}:
            if np.ndim(given[key]):
                raise ValueError(f"Name a column of X as {key}, so that new rows have their own.")
        return given

    def _fit(self, X: Frame | Array, y: ArrayLike, **defaults: Any) -> Self:
        """``y`` pairs with the rows by position, and takes the name on the formula's left."""
        left, _, right = self.formula.rpartition("~")
        name, frame = left.strip() or "response", _frame(X)
        while name in frame and name in right:  # a covariate may have the same name
            name += "_"
        if not name.isidentifier():
            raise ValueError(
                f"The response is the y of fit(X, y), so write '~{right}'. To transform it, use "
                "scikit-learn's TransformedTargetRegressor."
            )
        validation.check_consistent_length(frame, y)
        data, options = frame.assign(**{name: y}), defaults | self._options
        kind = EBGLM if "family" in options else EBVarianceWLS
        model = kind.from_formula(f"{name} ~{right}", data, **options)
        self.results_, self.n_features_in_ = model.fit(**self.fit_options or {}), frame.shape[1]
        return self

    def _means(self, X: Frame | Array) -> Floats:
        validation.check_is_fitted(self)
        frame, options = _frame(X), self._options
        if isinstance(X, np.ndarray | list) and frame.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {frame.shape[1]} columns; the fit had {self.n_features_in_}.")
        size = column(frame, options.get("exposure", options.get("trials", 1.0)), "exposure")
        return np.array(self.results_.predict(frame)) * to_numbers(size, size.name, frame.index)


class EBRegressor(RegressorMixin, _FormulaEstimator):
    """`EBVarianceWLS`, or with a family `EBGLM`, for pipelines and cross-validation.

    Parameters
    ----------
    formula : str
        Such as ``"~ x + (1 | g)"``, in the columns of X. Those of an array are x0, x1 and so on.
        It can call ``np`` and the usual transforms; put what other functions give in a column.
    model_options : dict, optional
        Keywords of ``from_formula``, such as ``{"family": "poisson", "exposure": "days"}``. Give
        columns by name, so that they are split with the rows.
    fit_options : dict, optional
        Keywords of the model's ``fit``.

    Attributes
    ----------
    results_ : results
        What that ``fit`` returned, with its summary, tests and intervals.

    Examples
    --------
    >>> import ebglm
    >>> from ebglm.sklearn import EBRegressor
    >>> firms = ebglm.datasets.load("grunfeld")
    >>> fitted = EBRegressor("~ value + (1 | firm)").fit(firms, firms["invest"])
    >>> fitted.predict(firms).shape
    (220,)
    """

    def fit(self, X: Frame | Array, y: Array) -> Self:
        """Fit the formula, and keep the results as ``results_``.

        Parameters
        ----------
        X : DataFrame or array_like
            The columns that the formula and ``model_options`` name.
        y : array_like
            The response, paired with the rows by position.
        """
        return self._fit(X, validation.column_or_1d(y))

    def predict(self, X: Frame | Array) -> Floats:
        """Each row's mean response, with its group's effects if the fit knows that group.

        Parameters
        ----------
        X : DataFrame or array_like
            New rows. With ``trials`` or ``exposure`` they need that column, and get expected
            counts.
        """
        return self._means(X)


class EBClassifier(ClassifierMixin, _FormulaEstimator):
    """The binomial `EBGLM` for two classes, for pipelines and cross-validation.

    Parameters
    ----------
    formula : str
        Such as ``"~ x + (1 | g)"``, in the columns of X. Those of an array are x0, x1 and so on. In
        a pipeline, keep their names with ``set_output(transform="pandas")``.
    model_options, fit_options : dict, optional
        Keywords of `EBGLM.from_formula` and of `EBGLM.fit`. Give columns by name.

    Attributes
    ----------
    classes_ : ndarray
        The two labels, sorted. The model is for the chance of the second.
    results_ : EBGLMResults
        The fit, with its summary, tests and intervals.

    Examples
    --------
    >>> import ebglm
    >>> from ebglm.sklearn import EBClassifier
    >>> patients = ebglm.datasets.load("patients")
    >>> fitted = EBClassifier("~ age + (1 | hospital)").fit(patients, patients["died"])
    >>> fitted.predict_proba(patients[:1]).round(1).tolist()
    [[0.7, 0.3]]
    """

    def fit(self, X: Frame | Array, y: Array) -> Self:
        """Fit the formula, and keep the results as ``results_``.

        Parameters
        ----------
        X : DataFrame or array_like
            The columns that the formula and ``model_options`` name.
        y : array_like
            Labels of two classes, paired with the rows by position.
        """
        codes, self.classes_ = pd.factorize(validation.column_or_1d(y), sort=True)
        if len(self.classes_) != 2:
            raise ValueError(f"y must have two classes, and has {len(self.classes_):,}.")
        self._fit(X, np.where(codes < 0, np.nan, codes), family="binomial")
        if self.results_.model.family.name != "binomial":
            raise ValueError("A classifier's family must be binomial. For others use EBRegressor.")
        return self

    def predict_proba(self, X: Frame | Array) -> Floats:
        """The chance of each class (n x 2). For a new group it is the average over groups.

        Parameters
        ----------
        X : DataFrame or array_like
            New rows, with the columns of the fit.
        """
        chance = self._means(X)
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Frame | Array) -> NDArray[Any]:
        """The likelier class of each row. A row with a missing covariate is refused.

        Parameters
        ----------
        X : DataFrame or array_like
            New rows, with the columns of the fit.
        """
        chances = self.predict_proba(X)
        validation.assert_all_finite(chances, input_name="A covariate of X")
        return self.classes_[chances.argmax(axis=1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
