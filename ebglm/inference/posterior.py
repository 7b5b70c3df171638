"""Decisions from the joint posterior of the true effects."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core import ranks
from ebglm.core.posterior import UnitPosterior
from ebglm.design import Array, Seed, column, to_numbers
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform, require_meaning_for_differences
from ebglm.memory import check_memory
from ebglm.storage.answers import Answer

MAX_DRAWN = 10**9


def _list_rates(local: Floats) -> Floats:
    """For each unit, the mean of the local rates that are no higher than its own."""
    order = np.argsort(local)
    rising, rates = local[order], np.empty(len(local))
    counts = np.searchsorted(rising, rising, side="right")
    rates[order] = np.cumsum(rising)[counts - 1] / counts
    return rates


def rank_limits(
    draw: ranks.Draw,
    quantiles: Callable[[], Floats],
    k: int,
    alpha: float,
    ascending: bool,
    size: int | None,
) -> Ints:
    """The median and the limits (3 x k) of each unit's rank, by the quicker way unless told."""
    if size is None and k > ranks.MANY_UNITS:
        rising = ranks.placed_ranks(draw, quantiles(), alpha)
    else:
        size = 2000 if size is None else size
        _check_size(size, k)
        check_memory(size * k / 2, "That many draws", "Ask for fewer.")
        rising = ranks.drawn_ranks(draw, k, size, alpha)
    return rising if ascending else k + 1 - rising[[0, 2, 1]]


def _check_size(size: int, k: int) -> None:
    if not 1 <= size <= MAX_DRAWN / k:
        raise ValueError(f"For {k:,} units, size must be from 1 to {MAX_DRAWN // k:,}.")


class Posterior(Answer):
    """The posterior behind the default intervals, with the prior's parameters integrated out.

    ``results.posterior()`` makes it. Every answer is on the units' labels.

    Notes
    -----
    Each unit
        `moments`, `probability_above`
    Which effects are real
        `discoveries`, `false_sign_rate`, `false_discovery_rate`
    Units together
        `difference`, `rank_intervals`, `draws`

    References
    ----------
    $Stephens

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> res.posterior().probability_above(0.8)[["Belgium", "Italy"]].round(2).tolist()
    [0.0, 1.0]
    """

    def __init__(
        self,
        units: UnitPosterior,
        index: pd.Index,
        with_nulls: Callable[[], UnitPosterior] | None = None,
        t_errors: bool = False,
    ) -> None:
        # with_nulls gives the units under a prior with a mass at zero. It also allows for t errors,
        # whose far tails decide the surest signs.
        self._units, self._index, self._t_errors = units, index, t_errors
        self._with_nulls = with_nulls or (lambda: units)

    def __repr__(self) -> str:
        return f"<Posterior of {len(self._index):,} true effects>"

    def _threshold(self, threshold: Any) -> Any:
        if not np.ndim(threshold):
            return threshold
        values = column(pd.DataFrame(index=self._index), threshold, "threshold")
        return to_numbers(values, "threshold", self._index)

    def _sign_errors(self, threshold: Array) -> Floats:
        threshold = self._threshold(threshold)
        if not self._units.signed and not np.any(threshold):
            raise ValueError(
                "Every true rate is above 0, so their signs are not in doubt. Give false_sign_rate "
                "a threshold; or, for units that are above or below a typical one, ask EBGLM's "
                "results for posterior(deviations=True)."
            )
        units = self._with_nulls() if self._t_errors and not np.any(threshold) else self._units
        return np.minimum(units.sign_errors(threshold), 1)

    def _null_probability(self) -> Floats:
        found = self._with_nulls().null_probability()
        if found is None:
            raise ValueError(
                "This prior has no mass at exactly zero, so it has no false discoveries. Use "
                'false_sign_rate(), or fit EBNormalRegression with prior="mixture".'
            )
        return found

    def _rates(self, local: Floats, cumulative: bool, name: str) -> pd.Series:
        return pd.Series(_list_rates(local) if cumulative else local, self._index, name=name)

    def moments(self) -> pd.DataFrame:
        """The posterior ``mean`` and ``sd`` of each true effect."""
        mean, variance = self._units.moments()
        return make_table({"mean": mean, "sd": np.sqrt(variance)}, self._index)

    def probability_above(self, threshold: Array = 0.0) -> pd.Series:
        """The chance that each true effect exceeds a threshold.

        Parameters
        ----------
        threshold : float, array_like or Series
            One number, or one for each unit.
        """
        above = np.minimum(self._units.tails(self._threshold(threshold))[1], 1)
        return pd.Series(above, index=self._index, name="probability")

    def false_sign_rate(self, threshold: Array = 0.0, *, cumulative: bool = False) -> pd.Series:
        """The chance that each true effect is not on its likelier side of a threshold.

        An effect of exactly zero has the wrong sign either way. The mean over any list of units is
        that list's rate. The normal prior knows no exact zeros, so if you expect some among a few
        hundred units, fit with ``prior="mixture"``.

        Parameters
        ----------
        threshold : float, array_like or Series
            One number, or one for each unit. A rate is always above 0, so for rates give another
            threshold, or use ``posterior(deviations=True)``.
        cumulative : bool
            Give the rate of the list of all that are at least as sure as each unit: Stephens'
            s-value.
        """
        return self._rates(self._sign_errors(threshold).min(axis=0), cumulative, "false_sign_rate")

    def false_discovery_rate(self, *, cumulative: bool = False) -> pd.Series:
        """The chance that each true effect is exactly zero, under the mixture prior.

        No data can tell zero from nearly zero, so as many effects are taken to be zero as the data
        allow. `false_sign_rate` depends on that less.

        Parameters
        ----------
        cumulative : bool
            Give the rate of the list of all that are at least as sure as each unit: Storey's
            q-value.
        """
        return self._rates(self._null_probability(), cumulative, "false_discovery_rate")

    def discoveries(self, rate: float = 0.05, error: str = "sign") -> pd.DataFrame:
        """The longest list of units in which the expected share of errors is at most ``rate``.

        Parameters
        ----------
        rate : float
            Between 0 and 1.
        error : {"sign", "null"}
            What counts as an error: a wrong sign or an effect of zero, or only the latter.

        Returns
        -------
        DataFrame
            The surest first: the likelier ``sign``, the unit's own chance of error as
            ``local_rate``, and the ``rate`` of the list down to it.
        """
        check_choice("error", error, ("sign", "null"))
        if not 0 < rate < 1:
            raise ValueError(f"rate must lie between 0 and 1, as 0.05 does for 5%; got {rate!r}.")
        if_positive, if_negative = self._sign_errors(0.0)
        local = (
            np.minimum(if_positive, if_negative) if error == "sign" else self._null_probability()
        )
        rates = _list_rates(local)
        listed = np.flatnonzero(rates <= rate)
        listed = listed[np.argsort(local[listed], kind="stable")]
        signs = np.where(if_positive <= if_negative, 1, -1)
        columns = {"sign": signs[listed], "local_rate": local[listed], "rate": rates[listed]}
        return pd.DataFrame(columns, self._index[listed])

    def _draw(self, size: int, seed: Seed) -> Iterator[tuple[Ints | slice, Floats]]:
        _check_size(size, len(self._index))
        return self._units.draws(size, np.random.default_rng(seed))

    def draws(self, size: int = 1000, seed: Seed = 0) -> pd.DataFrame:
        """Joint draws of the true effects: a row for each unit, a column for each draw.

        Parameters
        ----------
        size : int
            The number of draws.
        $seed
        """
        parts = self._draw(size, seed)
        check_memory(size * len(self._index), "That many draws", "Ask for fewer.")
        draws = np.empty((size, len(self._index)))
        for part, values in parts:
            draws[part] = values
        return pd.DataFrame(draws.T, index=self._index, copy=False)

    def rank_intervals(
        self,
        alpha: float = 0.05,
        *,
        ascending: bool = False,
        size: int | None = None,
        seed: Seed = 0,
    ) -> pd.DataFrame:
        """Each unit's median ``rank`` and its interval, from joint draws.

        Parameters
        ----------
        $alpha
        ascending : bool
            Whether rank 1 is the smallest true effect, and not the largest.
        size : int, optional
            The number of draws. The default is 2,000; or, past 5,000 units, none: the ranks are
            then where each unit's own limits fall among the others.
        $seed
        """
        check_alpha(alpha)
        draw, k = partial(self._draw, seed=seed), len(self._index)
        quantiles = partial(ranks.effect_quantiles, self._units, alpha)
        found = rank_limits(draw, quantiles, k, alpha, ascending, size)
        return pd.DataFrame(found.T, self._index, ["rank", "lower", "upper"])

    def difference(
        self, first: Hashable, second: Hashable, alpha: float = 0.05, transform: Transform = None
    ) -> pd.Series:
        """One unit's true effect less another's, allowing for the regression that they share.

        Parameters
        ----------
        first, second : label
            The two units.
        $alpha $ratios

        Returns
        -------
        Series
            The posterior mean as ``estimate``, its sd as ``std_err``, the limits, and the
            ``probability`` that the first is the larger.
        """
        check_alpha(alpha)
        require_meaning_for_differences(transform)
        pair = [self._position(first), self._position(second)]
        if pair[0] == pair[1]:
            raise ValueError(f"Both labels are {first!r}; name two different units.")
        found = np.array(self._units.difference(np.array(pair), alpha))[:, None]
        names = "estimate", "std_err", "lower", "upper", "probability"
        table = make_table((names, found), None, transform, ["std_err", "probability"])
        return table.iloc[0].rename(f"{first} - {second}")

    def _position(self, label: Hashable) -> int:
        found = np.flatnonzero(self._index.isin([label]))
        if len(found) != 1:
            raise ValueError(f"{label!r} must label exactly one unit; it labels {len(found)}.")
        return int(found[0])
