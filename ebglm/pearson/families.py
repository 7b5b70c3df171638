"""The seven sampling families: each checks its columns and reduces them to a kernel's rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.design import Design, name_rows
from ebglm.design.checks import check_counts
from ebglm.pearson.kernels import Binomial, Gamma, Kernel, Normal, Poisson, Uniform

SMALLEST, LARGEST = 1e-60, 1e60  # fourth powers must neither overflow nor vanish


def _named(design: Design, keyword: str | None) -> tuple[Floats, str]:
    if keyword is None:
        return design.endog, design.endog_name
    return design.numbers[keyword], design.sources[keyword]


def require(design: Design, keyword: str | None, good: Bools, rule: str) -> None:
    """Refuse the rows where a column, or the response for None, breaks a rule."""
    if not good.all():
        values, name = _named(design, keyword)
        raise ValueError(
            f"{name!r} must {rule}, but is {values[~good][0]:g} in "
            f"{name_rows(design.index, ~good)}. Correct or drop those rows."
        )


def require_counts(design: Design, keyword: str | None, least: int = 0) -> Floats:
    """A column, or the response for None, as whole numbers."""
    whole = check_counts(*_named(design, keyword), design.index, least=least)
    require(design, keyword, whole <= 2**53, "be at most 2**53")
    return whole


def _require_positive(design: Design, keyword: str | None) -> Floats:
    values = _named(design, keyword)[0]
    require(design, keyword, values > 0, "be positive")
    rule = f"be in units that put it between {SMALLEST:g} and {LARGEST:g}"
    require(design, keyword, (values >= SMALLEST) & (values <= LARGEST), rule)
    return values


@dataclass(frozen=True)
class Observations:
    """Every row of a design for its kernel.

    ``shown`` is what frequency tables count; it is ``y * stretch`` unless the kernel is discrete.
    ``log_jacobian`` turns the kernel's log density into the response's.
    """

    y: Floats
    w: Floats
    shown: Floats
    stretch: Floats | float = 1.0
    log_jacobian: Floats | float = 0.0


@dataclass(frozen=True)
class Family:
    """A sampling model. ``keywords`` are the names under which it takes its known constant."""

    name: str
    kernel: Kernel
    reduce: Callable[[Design, str | None], Observations]
    keywords: tuple[str, ...]
    parameter: str
    needs_constant: bool = True

    def check_keywords(self, given: list[str]) -> None:
        """Refuse another family's constant, and the lack of this one's."""
        for keyword in given:
            if keyword not in self.keywords:
                owner = next(name for name, f in FAMILIES.items() if keyword in f.keywords)
                raise ValueError(f"{keyword}= belongs to family={owner!r}, not {self.name!r}.")
        if len(given) > 1 or (not given and self.needs_constant):
            wanted = " and ".join(f"{keyword}=" for keyword in self.keywords)
            one = "exactly one of " * (len(self.keywords) > 1)
            raise ValueError(f"family={self.name!r} needs {one}{wanted}.")

    def read(self, design: Design) -> Observations:
        """Check the response and the constant against the family's range, and reduce them."""
        keyword = next((name for name in self.keywords if name in design.numbers), None)
        rule = f"be in units that keep it below {LARGEST:g}"
        require(design, None, np.abs(design.endog) <= LARGEST, rule)
        return self.reduce(design, keyword)


def _poisson(design: Design, keyword: str | None) -> Observations:
    counts = require_counts(design, None)
    exposure = _require_positive(design, keyword) if keyword else np.ones(len(counts))
    return Observations(counts / exposure, exposure, counts)


def _binomial(design: Design, keyword: str | None) -> Observations:
    counts, trials = require_counts(design, None), require_counts(design, keyword, least=1)
    require(design, None, counts <= trials, f"be at most {design.sources['trials']!r}")
    return Observations(counts / trials, trials, counts)


def _normal(design: Design, keyword: str | None) -> Observations:
    precision = _require_positive(design, keyword) ** (-2 if keyword == "se" else -1)
    return Observations(design.endog, precision, design.endog)


def _normal_variance(design: Design, keyword: str | None) -> Observations:
    square = np.minimum(np.abs(design.endog - design.numbers["mean"]), LARGEST) ** 2
    require(
        design, None, square > 0, "differ from the mean (a tie would make the likelihood unbounded)"
    )
    rule = f"be in units that put its squared deviation between {SMALLEST:g} and {LARGEST:g}"
    require(design, None, (square >= SMALLEST) & (square <= LARGEST), rule)
    return Observations(square, np.full(len(square), 0.5), square, log_jacobian=np.log(square) / 2)


def _uniform(design: Design, keyword: str | None) -> Observations:
    x = _require_positive(design, None)
    return Observations(x, np.ones(len(x)), x)


def _gamma(design: Design, keyword: str | None) -> Observations:
    x, known = _require_positive(design, None), _require_positive(design, keyword)
    shape = known / 2 if keyword == "df" else known
    return Observations(x / known, shape, x, known, -np.log(known))


FAMILIES = {
    family.name: family
    for family in (
        Family("poisson", Poisson(), _poisson, ("exposure",), "rate", needs_constant=False),
        Family("binomial", Binomial(), _binomial, ("trials",), "probability"),
        Family("gamma", Gamma(), _gamma, ("shape",), "scale"),
        Family("uniform", Uniform(), _uniform, (), "upper end", needs_constant=False),
        Family("normal", Normal(), _normal, ("variance", "se"), "mean"),
        Family("normal-variance", Gamma(), _normal_variance, ("mean",), "variance"),
        Family("chi-square", Gamma(), _gamma, ("df",), "variance"),
    )
}
