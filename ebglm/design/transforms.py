"""The functions that formulas know: formulaic's, with those replaced that mishandle real data."""

import inspect
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import formulaic.transforms
import numpy as np
import patsy
from formulaic.transforms.contrasts import SumContrasts
from numpy.typing import ArrayLike

from ebglm.design import bases
from ebglm.design.contrasts import Treatment


@dataclass(frozen=True)
class Declared:
    """The options of ``C(...)``. We code the factor ourselves once the rows that stay are clear."""

    contrasts: object = None
    levels: Iterable[Hashable] | None = None
    spans_intercept: bool = True


def identity(data: object) -> object:
    return data


def log(x: ArrayLike, base: ArrayLike | None = None) -> ArrayLike:
    """R's. NumPy's would take the base for a place to write in."""
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _sum_contrasts(omit: Hashable = None) -> SumContrasts | patsy.Sum:
    """formulaic's lacks patsy's choice of the level to leave out."""
    return SumContrasts() if omit is None else patsy.Sum(omit)


# These learn a state from the column at the fit.
_LEARNERS = ("center", "scale", "standardize", "poly", "bs", "cr", "cc")
STATEFUL = [getattr(bases, name) for name in _LEARNERS]

TRANSFORMS: dict[str, object] = {
    **formulaic.transforms.TRANSFORMS,
    "C": Declared,
    "factor": Declared,
    "I": identity,
    "cbind": lambda *columns: np.column_stack(np.broadcast_arrays(*columns)),
    "Treatment": Treatment,
    "Sum": _sum_contrasts,
    **{name: getattr(bases, name) for name in _LEARNERS},
    "cs": bases.cr,
    "log": log,
    "sqrt": np.sqrt,
    "exp10": lambda x: 10.0**x,  # formulaic's is x ** 10
}
del TRANSFORMS["hashed"]  # it codes its own levels, which we do for every factor


def columns_asked(
    transform: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> int:
    """About how many columns a stateful transform would make, at the least."""
    options = inspect.signature(transform).bind_partial(None, *args, **kwargs).arguments
    return max(options.get("df") or 1, options.get("degree") or 1, np.size(options.get("knots", 1)))
