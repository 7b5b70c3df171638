"""A random term's groups and columns, for the fitted rows and for new ones."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design.coding import Coding, learn
from ebglm.design.evaluation import Evaluator
from ebglm.design.factors import evaluate, evaluate_terms
from ebglm.design.known import KnownCorrelation, read_correlations
from ebglm.design.labels import Labels, combined, tidy_labels
from ebglm.design.rank import check_rank
from ebglm.design.size import Limit
from ebglm.design.structures import Autoregression, Markov, Neighbours, series_of
from ebglm.design.terms import Bar, Factor, factor_names
from ebglm.storage import stored


@stored("random-term")
@dataclass(frozen=True)
class RandomTerm:
    """Each group has q effects, with one unstructured covariance. Terms are independent.

    ``(x || g)`` is a term for each column, and ``(1 | a/b)`` is the terms ``a`` and ``a:b``.

    Attributes
    ----------
    name : the grouping as written. Several terms may share it.
    groups : each row's group. Rows to be predicted have code -1 where they name none.
    exog, exog_names : the columns (n x q) that the effects multiply.
    written : the term as it stands in the formula, for messages.
    by : the factors of the grouping.
    coding, columns : what makes the columns, and which of those that it makes are this term's.
        A level that a model gives its own groups has none of these three.
    correlation : that between the groups' effects, if they are not independent.
    """

    name: str
    groups: Labels
    exog: Floats
    exog_names: list[str]
    written: str
    by: tuple[Factor, ...] = ()
    coding: Coding | None = None
    columns: list[int] = field(default_factory=list)
    correlation: KnownCorrelation | Markov | None = None

    @property
    def clusters(self) -> Labels | None:
        """The finest groups of rows that the term leaves independent, if the formula names any."""
        if not self.correlation:
            return self.groups
        if not isinstance(self.correlation, Autoregression) or len(self.by) == 1:
            return None
        series = series_of(self.groups.levels)
        return Labels(np.append(series.codes, -1)[self.groups.codes], series.levels)

    @property
    def subjects(self) -> Labels:
        """The groups, but for ``ar1(t | g)`` its series."""
        return self.clusters or self.groups

    @property
    def subjects_name(self) -> str:
        return _name(self.by[:-1]) if self.correlation and self.clusters else self.name

    def holds_in_series(self, groups: Labels) -> bool:
        """Whether it is an ``ar1`` term, and each of some groups of its rows lies in one series."""
        is_serial = isinstance(self.correlation, Autoregression)
        return is_serial and (self.clusters is None or groups.determines(self.clusters))

    def take(self, rows: Ints | slice) -> "RandomTerm":
        """The term for some rows, without the groups that none of them is in."""
        return replace(self, groups=self.groups.take(rows), exog=self.exog[rows])

    def on(self, frame: pd.DataFrame, grouped: bool = True) -> "RandomTerm":
        """The term for new rows, with their own labels, and NaN where a covariate is missing.

        Unless they must be ``grouped``, rows may lack the grouping's columns.
        """
        assert self.coding is not None
        exog = self.coding.new_matrix(frame, max(self.columns) + 1)[0][:, self.columns]
        needed = {name for factor in self.by for name in factor_names(factor)}
        needed -= self.coding.scope.values.keys()
        if grouped or needed <= {*frame.columns, *frame.index.names}:
            groups = _groups(self.by, Evaluator(frame, self.coding.scope))
            return replace(self, groups=groups, exog=exog)
        return self.ungrouped(exog)

    def ungrouped(self, exog: Floats) -> "RandomTerm":
        """The term for rows that have its columns, and name no groups."""
        groups = Labels(np.full(len(exog), -1), pd.RangeIndex(0, name=self.name))
        return replace(self, groups=groups, exog=exog)

    @property
    def gaps(self) -> list[tuple[Hashable, Bools]]:
        return [(self.name, self.groups.codes < 0), (self.written, np.isnan(self.exog.sum(axis=1)))]


def _groups(by: tuple[Factor, ...], evaluator: Evaluator) -> Labels:
    parts = []
    for factor in by:
        value = evaluate(factor, evaluator, categorical=True)
        if value.labels is None:
            raise ValueError(f"The grouping {factor[0]!r} must be one column of labels.")
        parts.append(tidy_labels(value.labels, sort=not value.ordered))
    return combined(parts).take(slice(None))


class EvaluatedBar:
    """A random term's factors on all the rows, before it is known which of them stay."""

    def __init__(self, bar: Bar, evaluator: Evaluator) -> None:
        self.bar, self.scope = bar, evaluator.scope
        self.values = evaluate_terms(bar.effects, evaluator)
        self.groups = {by: _groups(by, evaluator) for by in bar.groupings}

    @property
    def gaps(self) -> list[tuple[Hashable, Bools]]:
        effects = [(text, value.missing) for (text, _), value in self.values.items()]
        return [*effects, *((_name(by), groups.codes < 0) for by, groups in self.groups.items())]

    def terms(
        self, rows: Ints | slice, index: pd.Index, limit: Limit, neighbours: object
    ) -> Iterator[RandomTerm]:
        """The terms that it stands for, coded on the rows that stay."""
        bar = self.bar
        try:
            coding, exog, names, _ = learn(
                bar.written, bar.effects, self.values, self.scope, rows, index, limit
            )
            check_rank(exog, names)
        except ValueError as error:
            raise ValueError(f"In the random term {bar.written!r}: {error}") from error
        every = list(range(len(names)))
        for by, labels in self.groups.items():
            groups = labels.take(rows)
            if len(groups.levels) < 2:
                raise ValueError(
                    f"In {bar.written!r}, {_name(by)!r} has one level, so the variance between its "
                    "levels cannot be estimated. Drop the term."
                )
            structure = _structure(bar, groups.levels, neighbours)
            for columns in [every] if bar.correlated else [[j] for j in every]:
                own = [names[j] for j in columns]
                made = bar.written, by, coding, columns
                yield RandomTerm(_name(by), groups, exog[:, columns], own, *made, structure)


def _structure(bar: Bar, levels: pd.Index, neighbours: object) -> Markov | None:
    if bar.structure == "car":
        (found := Neighbours.read(neighbours, _name(bar.groupings[0]))).places(levels)
        return found
    return Autoregression.of(levels, bar.written) if bar.structure else None


def with_correlations(terms: list[RandomTerm], given: object) -> tuple[RandomTerm, ...]:
    """The terms, with the known correlations that a keyword gives some of their groupings."""
    known = read_correlations(given, [term.name for term in terms if not term.correlation])
    return tuple(replace(t, correlation=t.correlation or known.get(t.name)) for t in terms)


def _name(by: tuple[Factor, ...]) -> str:
    return ":".join(text for text, _ in by)


def refuse_repeats(terms: list[RandomTerm]) -> None:
    """Refuse two terms that give one grouping the same effect twice."""
    for first, second in combinations(terms, 2):
        shared = [name for name in first.exog_names if name in second.exog_names]
        if shared and first.name == second.name:
            raise ValueError(
                f"{first.written!r} and {second.written!r} both give {first.name!r} the effect "
                f"{shared[0]!r}, so their variances cannot be told apart. Drop one; for a slope "
                f"alone write (0 + x | {first.name})."
            )
