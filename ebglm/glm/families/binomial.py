"""Successes in trials."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.exact.family import CountFamily, logistic_loglike


def _expit(eta: Floats) -> Floats:
    """Four times as fast as SciPy's."""
    return 1 / (1 + np.exp(np.minimum(-eta, 700)))


def _log_normal(eta: Floats) -> Floats:
    """The log of the normal distribution function, and its first two derivatives."""
    slope = np.sqrt(2 / np.pi) / special.erfcx(np.maximum(-eta / np.sqrt(2), -26))
    return np.array([special.log_ndtr(eta), slope, -np.clip(slope * (eta + slope), 0, 1)])


def _log_survival(eta: Floats) -> Floats:
    """The same for exp(-exp(eta))."""
    return np.array([-np.exp(np.minimum(eta, 200))] * 3)


def _log_failure(eta: Floats) -> Floats:
    """The same for 1 - exp(-exp(eta))."""
    hazard = np.exp(np.clip(eta, -200, 6))
    slope = hazard / np.expm1(hazard)
    value = np.log(-np.expm1(-hazard)) + np.minimum(eta + 200, 0)
    return np.array([value, slope, np.minimum(slope * (1 - hazard - slope), 0)])


def _mirrored(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    def at_minus(eta: Floats) -> Floats:
        terms = function(-eta)
        terms[1] *= -1
        return terms

    return at_minus


class _Link(NamedTuple):
    """The link, and the logs of the chances of success and of failure with two derivatives."""

    to_link: Callable[[Floats], Floats]
    success: Callable[[Floats], Floats]
    failure: Callable[[Floats], Floats]


_OTHER_LINKS = {
    "probit": _Link(special.ndtri, _log_normal, _mirrored(_log_normal)),
    "cloglog": _Link(lambda p: np.log(-np.log1p(-p)), _log_failure, _log_survival),
    "loglog": _Link(
        lambda p: -np.log(-np.log(p)), _mirrored(_log_survival), _mirrored(_log_failure)
    ),
}


class BinomialFamily(CountFamily):
    """With an ``excess``, the quasi-likelihood of the variance n v (1 + excess (n - 1) v).

    Here v is p (1 - p), and n is the number of trials.
    """

    name, size_name, rate_name, most = "binomial", "trials", "probability", 1.0
    links = ("logit", *_OTHER_LINKS)

    @property
    def takes_excess(self) -> bool:
        """Under the other links the quasi-likelihood is not concave."""
        return self.link == "logit"

    def loglike(self, events: Floats, size: Floats, eta: Floats, derivatives: int) -> list[Floats]:
        if self.link == "logit":
            return self._in_logits(events, size, eta, derivatives)
        link = _OTHER_LINKS[self.link]
        success, failure = link.success(eta), link.failure(eta)
        return [events * success[i] + (size - events) * failure[i] for i in range(derivatives + 1)]

    def _in_logits(self, events: Floats, size: Floats, eta: Floats, order: int) -> list[Floats]:
        if not self.excess:
            return logistic_loglike(events, size, eta, order)
        # By partial fractions it is the sum of two binomial log-likelihoods, shifted apart.
        growth = self.excess * np.maximum(size - 1, 0)
        apart = np.sqrt(growth / (growth + 4))
        shift, first = 2 * np.arctanh(apart), apart * events + (1 - apart) * size / 2
        one = logistic_loglike(events, first, eta + shift, order)
        other = logistic_loglike(0.0, size - first, eta - shift, order)
        return [a + b for a, b in zip(one, other, strict=True)]

    def edge(self, eta: Floats) -> Floats:
        if self.link == "logit":
            return super().edge(eta)
        return 1 / np.maximum(np.abs(self.skew(eta)), 1.5)

    def constant(self, events: Floats, size: Floats) -> Floats:
        if size.max() <= 1:
            return np.zeros(len(size))
        return -special.betaln(events + 1, size - events + 1) - np.log1p(size)

    def mean(self, eta: Floats) -> Floats:
        if self.link == "logit":
            return _expit(eta)
        return np.exp(_OTHER_LINKS[self.link].success(eta)[0])

    def to_link(self, rate: Floats) -> Floats:
        return (
            special.logit(rate) if self.link == "logit" else _OTHER_LINKS[self.link].to_link(rate)
        )

    def own_limits(self, events: Floats, size: Floats, alpha: float) -> tuple[Floats, Floats]:
        """Clopper and Pearson's."""
        lower = special.betaincinv(events, size - events + 1, alpha / 2)
        upper = special.betainccinv(events + 1, size - events, alpha / 2)
        return np.where(events == 0, 0, lower), np.where(events == size, 1, upper)
