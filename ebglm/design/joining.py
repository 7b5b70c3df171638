"""Newly observed rows, followed by the fitted rows that say something about their groups."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import sparse

from ebglm.arrays import Bools, Ints
from ebglm.design.known import SamplingCovariance
from ebglm.design.labels import Labels
from ebglm.design.record import Design


def with_fitted_rows(new: Design, fitted: Design) -> Design:
    """The new rows and groups come first. If no fitted row informs those groups, it is ``new``."""
    ours, theirs = _groupings(new), _groupings(fitted)
    if not ours or not len(fitted.endog):
        return new
    places = [old.among(own.levels) for own, old in zip(ours, theirs, strict=True)]
    wanted = np.any(np.array(places) >= 0, axis=0)
    wanted |= any(term.correlation for term in fitted.random)  # even of groups that it lacks
    if not wanted.any():
        return new
    wanted |= len({term.name for term in fitted.random}) > 1  # groupings inform each other
    wanted &= ~_given_again(
        _rows(fitted, places), _rows(new, [own.codes for own in ours]), len(ours)
    )
    return _appended(new, fitted.take(np.flatnonzero(wanted))) if wanted.any() else new


def _given_again(fitted: pd.MultiIndex, new: pd.MultiIndex, groupings: int) -> Bools:
    """The fitted rows that are among the new ones, by their labels and values, and so count once.

    Two frames may both be numbered from 0. Their labels then name different rows, which agree only
    by chance, and none is left out.
    """
    agreeing, values = [], list(range(1 + groupings, new.nlevels))
    for rows, others in (fitted, new), (new, fitted):
        shared = rows.droplevel(values).isin(others.droplevel(values))
        agreeing.append(rows[shared].isin(others).mean() if shared.any() else 0.0)
    if 0.5 <= max(agreeing) < 1:
        raise ValueError(
            f"Of the new rows that have a fitted row's label and groups, {agreeing[1]:.0%} have "
            "its values too, so it is not clear whether they are the same rows. Give new rows "
            "labels of their own, as in data.set_axis(data.index + len(fitted)). If they are "
            "corrections, fit again."
        )
    return fitted.isin(new) & (max(agreeing) == 1)


def _groupings(design: Design) -> list[Labels]:
    named = [design.labels["groups"]] if "groups" in design.keywords and design.labels else []
    return named + [term.groups for term in design.random]


def _rows(design: Design, groups: list[Ints]) -> pd.MultiIndex:
    values = [design.endog, *design.exog.T, *design.numbers.values()]
    # Single precision, since a term may be evaluated by other steps for new rows.
    rounded = [np.clip(each, -1e38, 1e38).astype(np.float32) for each in values]
    return pd.MultiIndex.from_arrays([design.index.to_flat_index(), *groups, *rounded])


def _joined(new: Labels, old: Labels) -> Labels:
    places = Labels(np.arange(len(old.levels)), old.levels).among(new.levels)
    others = places < 0
    places[others] = len(new.levels) + np.arange(others.sum())
    levels = new.levels.append(old.levels[others]) if others.any() else new.levels
    return Labels(np.append(new.codes, places[old.codes]), levels)


def _appended(new: Design, old: Design) -> Design:
    index, covariance = pd.RangeIndex(len(new.endog) + len(old.endog)), None
    if new.covariance and old.covariance:
        blocks = [new.covariance.to_sparse(), old.covariance.to_sparse()]
        covariance = SamplingCovariance.of(sparse.block_diag(blocks), index)
    random = [
        dataclasses.replace(a, groups=_joined(a.groups, b.groups), exog=np.vstack([a.exog, b.exog]))
        for a, b in zip(new.random, old.random, strict=True)
    ]
    if new.spread and old.spread:
        exog = np.vstack([new.spread.exog, old.spread.exog])
        new = dataclasses.replace(new, spread=dataclasses.replace(new.spread, exog=exog))
    return dataclasses.replace(
        new,
        endog=np.append(new.endog, old.endog),
        exog=np.vstack([new.exog, old.exog]),
        index=index,
        numbers={name: np.append(own, old.numbers[name]) for name, own in new.numbers.items()},
        labels={name: _joined(own, old.labels[name]) for name, own in new.labels.items()},
        frame=None,
        random=tuple(random),
        covariance=covariance,
    )
