"""What `EBGLM` refuses: keywords, formulas, counts, and random terms that have no estimate."""

import dataclasses
import re
from numbers import Real
from typing import Any

import numpy as np

from ebglm.core.exact.family import CountFamily
from ebglm.core.exact.newton import Basis
from ebglm.design import Design
from ebglm.design.checks import check_counts, refuse
from ebglm.glm.data import CountData, size_and_offset
from ebglm.inference.nested import count_parameters

MAX_COUNT = 1e11  # past this a log-likelihood has too few digits left
MAX_EFFECTS = 3
_MAX_OFFSET = 100


def read_numbers(family: CountFamily, trials: Any, exposure: Any, offset: Any) -> dict[str, Any]:
    numbers = {"trials": trials, "exposure": exposure, "offset": offset}
    for keyword in ("trials", "exposure"):
        if numbers[keyword] is not None and keyword != family.size_name:
            raise ValueError(f"The {family.name} family takes {family.size_name}=, not {keyword}=.")
    return numbers


def read_dispersion(dispersion: object) -> float | None:
    """The ratio, if one is given."""
    if isinstance(dispersion, bool) or (isinstance(dispersion, str) and dispersion == "auto"):
        return None
    if not isinstance(dispersion, Real) or not 1 <= float(dispersion) < np.inf:
        raise ValueError(
            f'dispersion must be "auto", True, False or a ratio of at least 1; got {dispersion!r}.'
        )
    return float(dispersion)


def refuse_r_idioms(formula: object, family: CountFamily) -> None:
    if re.search(r"(?<![\w.])offset\(", str(formula)):
        raise ValueError(
            "The formula calls R's offset(). Give it as offset=, or for counts give the size "
            "itself as exposure=."
        )
    if re.match(r"[^(`~]*/.*~", str(formula)):
        raise ValueError(
            "The response is a ratio, and EBGLM needs the counts. Make the events the response, "
            f"and give the denominator as {family.size_name}=."
        )


def with_rates(design: Design, family: CountFamily) -> Design:
    """Check the counts, and keep them as "events", with each row's own rate as the response."""
    name, index, numbers = design.endog_name, design.index, dict(design.numbers)
    size_name, bounded = design.sources.get(family.size_name), np.isfinite(family.most)
    remedy = f"Give the events themselves, and their {family.size_name} as {family.size_name}=."
    if family.is_count:
        events = check_counts(design.endog, name, index, remedy)
    else:
        events, remedy = design.endog, f"The {family.name} family is for positive amounts."
        refuse(events <= 0, index, f"{name!r} is 0 or negative", remedy)
    numbers["events"], limited = events, {name: events} if family.is_count else {}
    if size_name and bounded:
        size = check_counts(numbers[family.size_name], size_name, index)
        numbers[family.size_name] = limited[size_name] = size
    elif size_name:
        fault = f"{size_name!r} is negative"
        refuse(numbers[family.size_name] < 0, index, fault, "Correct those rows, or make them NaN.")
    for column, values in limited.items():
        fault = f"{column!r} is past the limit of {MAX_COUNT:g}"
        refuse(values > MAX_COUNT, index, fault, "Use EBNormalRegression for such counts.")
    if "offset" in numbers:
        fault = f"The offset {design.sources['offset']!r} is beyond {_MAX_OFFSET} in size"
        remedy = f"It is added on the link's scale; give a size itself as {family.size_name}=."
        refuse(np.abs(numbers["offset"]) > _MAX_OFFSET, index, fault, remedy)

    design = dataclasses.replace(design, numbers=numbers)
    size = size_and_offset(design, family)[0]
    if bounded and size_name:
        refuse(events > size, index, f"{name!r} is above {size_name!r}", "Correct those rows.")
    elif bounded:
        refuse(events > size, index, f"{name!r} is above 1", "Give each row's trials as trials=.")
    fault = f"{name!r} is positive but {size_name!r} is 0"
    refuse(
        (events > 0) & (size == 0), index, fault, "Events need some exposure; correct those rows."
    )
    return dataclasses.replace(design, endog=events / np.where(size > 0, size, 1))


def is_exact(design: Design, family: CountFamily) -> bool:
    """Whether the units are independent, with few effects each, so that quadrature serves."""
    terms = design.random
    if family.has_shape or len({term.name for term in terms}) > 1:
        return False
    few = sum(len(term.exog_names) for term in terms) <= MAX_EFFECTS
    return few and not any(term.correlation for term in terms)


def check_shape(data: CountData, dispersion: object) -> None:
    """Refuse what would describe a second time how the rows vary."""
    name = data.family.name
    if data.groups is None:
        instead = 'family="poisson"' if data.family.is_count else "statsmodels' GLM"
        raise ValueError(
            f"The {name} family needs groups, as in 'y ~ x + (1 | site)': with a row a unit, its "
            f"shape and tau2 are the same spread. For such rows use {instead}."
        )
    if dispersion is not False and dispersion != "auto":
        raise ValueError(f"The {name} family estimates its own shape. Leave out dispersion=.")


def check_slopes(data: CountData, informative: int) -> None:
    """Refuse a covariance that no amount of such data could determine."""
    written, q = " + ".join(dict.fromkeys(t.written for t in data.design.random)), sum(data.sizes)
    if informative <= q:
        raise ValueError(f"{informative} units are too few for the {q} effects of {written!r}.")
    # A unit shows the covariance S only as Z S Z', for its own columns Z.
    counts = data.counts
    random = Basis.of(data.random).columns if len(data.sizes) == 1 else data.random
    random = random / np.linalg.norm(random, axis=0) * (counts.size > 0)[:, None]
    own = np.array([[counts.total(a * b) for a in random.T] for b in random.T])
    seen = np.einsum("ack,bdk->abcd", own, own).reshape(q * q, q * q)
    blocks = np.repeat(np.arange(len(data.sizes)), data.sizes)
    moves = np.zeros((count_parameters(data.sizes), q, q))
    for move, (a, b) in zip(moves, np.argwhere(np.tril(blocks[:, None] == blocks)), strict=True):
        move[a, b] = move[b, a] = 1
    flat = moves.reshape(len(moves), -1)
    values = np.linalg.eigvalsh(flat @ seen @ flat.T)
    if values[0] < 1e-13 * values[-1] or data.totals[1].max() <= 1 / data.family.most:
        raise ValueError(
            f"The data cannot determine the covariance of {written!r}: its columns must vary "
            "within the units. Drop the slope, or keep it fixed."
        )
