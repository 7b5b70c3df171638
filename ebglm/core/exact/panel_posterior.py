"""The posterior of a panel's effects at quadrature nodes, and the derivatives that follow from it.

Louis' identity gives the marginal likelihood's derivatives as moments of the joint one's. With
large counts its two terms would cancel, so each unit's nodes are made to move with its posterior
mean: the joint score is then nearly the same at every node, whatever the counts or the prior.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.exact.panels import Panel
from ebglm.core.exact.quadrature import Rule


class Conditional(NamedTuple):
    """Given the prior, the mean (k x T x r) and covariance of r quantities in each unit.

    ``slope`` (k x T x r x p) is the change in the mean with the coefficients.
    """

    mean: Floats
    covariance: Floats
    slope: Floats


def _t(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)


def _summed(left: Floats, right: Floats) -> Floats:
    """The sum over units of left @ right' (T x a x b), from k x T x a x n and k x T x b x n."""
    if left.shape[2] * right.shape[2] <= 400:
        return (left @ _t(right)).sum(axis=0)
    left, right = (np.moveaxis(x, 0, 2).reshape(*x.shape[1:3], -1) for x in (left, right))
    return left @ _t(right)


class PanelPosterior:
    """k units under T priors, with p coefficients, q effects, m rows and N nodes.

    Parameters
    ----------
    columns : the p columns of the regression and then the q of the effects (k x 1 x p+q x m).
    eta, loadings : the regression (k x T x m), and its change with u (k x T x q x m).
    u, log_weights : the rule (k x T x q x N and k x T x N).
    """

    def __init__(
        self,
        panel: Panel,
        columns: Floats,
        eta: Floats,
        loadings: Floats,
        u: Floats,
        log_weights: Floats,
    ) -> None:
        self.panel, self.u, self.q = panel, u, u.shape[2]
        self._powers = np.concatenate([np.ones_like(u[:, :, :1]), u], axis=2)  # 1 and u
        terms = np.concatenate([eta[:, :, None], loadings], axis=2)
        by_node, by_row = self._powers, terms
        is_wide = eta.shape[-1] >= u.shape[-1]  # NumPy is quick only along a long last axis
        self.eta = _t(by_node) @ by_row if is_wide else _t(_t(by_row) @ by_node)
        value, slope, self._bend = panel.loglike(self.eta, 2)
        chances, self.loglike = Rule(u, log_weights).posterior(value @ np.ones(eta.shape[-1]))
        self.chances = np.ascontiguousarray(chances[:, :, None])
        self.weights = -(self.chances @ self._bend)  # each row's mean information

        # How far the nodes move back as each coefficient rises (k x T x p+q x q), and what is left
        # of each column once they have.
        weighted = _t(loadings * self.weights)
        precision = np.eye(self.q) + loadings @ weighted
        self.recoil = (
            columns @ weighted @ (1 / precision if self.q == 1 else np.linalg.inv(precision))
        )
        self.rest = columns - self.recoil @ loadings
        scores = self.rest @ _t(slope) + self.recoil @ u
        self.score = self._mean(scores)  # k x T x p+q x 1
        self._scatter = scores - self.score

    def _mean(self, values: Floats) -> Floats:
        return values @ _t(self.chances)

    def _curvature(self, part: slice) -> list[tuple[Floats, Floats]]:
        """Factors whose products sum to the second derivatives in some of the columns."""
        rest, recoil, scatter = (x[:, :, part] for x in (self.rest, self.recoil, self._scatter))
        return [(-rest * self.weights, rest), (-recoil, recoil), (scatter * self.chances, scatter)]

    def in_coefficients(self) -> tuple[Floats, Floats]:
        """The gradient (T x p) and the second derivatives, summed over the units."""
        part = slice(-self.q)
        hessian = np.sum([_summed(*pair) for pair in self._curvature(part)], axis=0)
        return self.score[:, :, part, 0].sum(axis=0), hessian

    def information_rows(self) -> tuple[Floats, Floats]:
        """Under the first prior, rows (k x r x p) whose products are each unit's information."""
        left, right = (
            np.concatenate(x, axis=3) for x in zip(*self._curvature(slice(-self.q)), strict=True)
        )
        return -_t(left[:, 0]), _t(right[:, 0])

    @cached_property
    def in_means(self) -> tuple[Floats, Floats]:
        """Each unit's two derivatives in the mean of its effects (k x T x q and k x T x q x q)."""
        part = slice(-self.q, None)
        second = np.sum([left @ _t(right) for left, right in self._curvature(part)], axis=0)
        return self.score[:, :, part, 0], second

    def in_covariance(self) -> Floats:
        """The gradient in the effects' covariance (T x q x q), by the heat equation."""
        pull, second = self.in_means
        return (pull[..., None] * pull[..., None, :] + second).sum(axis=0) / 2

    def in_factor(self) -> tuple[Floats, Floats]:
        """Second derivatives in the factor's entries: with the coefficients, and with each other.

        They are T x q^2 x p and T x q^2 x q^2. Entry (a, b) is a coefficient too, whose column is
        that of effect a times u[b].
        """
        (k, count, q, nodes), u = self.u.shape, self.u
        fixed, random = slice(-q), slice(-q, None)
        rest, recoil, pull = self.rest[:, :, random], self.recoil[:, :, random], self.in_means[0]
        own_scores = (self._scatter + self.score)[:, :, random]
        scores = own_scores[:, :, :, None] * u[:, :, None] - recoil[..., None]
        gradient = self._mean(scores.reshape(k, count, q * q, nodes))
        scatter = scores.reshape(k, count, q * q, nodes) - gradient
        gradient = gradient.reshape(k, count, q, q)

        # The moments of 1, u and u u', with each row's information and without.
        squares = (u[:, :, :, None] * self._powers[:, :, None]).reshape(k, count, -1, nodes)
        by_row = -((squares * self.chances) @ self._bend).reshape(k, count, q, q + 1, -1)
        plain = self._mean(squares).reshape(k, count, q, q + 1)

        tilted = (rest[:, :, :, None] * by_row[:, :, None, :, 0]).reshape(k, count, q * q, -1)
        moved = np.einsum("ktac,ktb->ktabc", recoil, plain[..., 0])
        moved += np.einsum("kta,bc->ktabc", pull, np.eye(q))
        cross = (
            _summed(scatter * self.chances, self._scatter[:, :, fixed])
            - _summed(tilted, self.rest[:, :, fixed])
            - _summed(moved.reshape(k, count, q * q, q), self.recoil[:, :, fixed])
        )
        twist = np.einsum("ktcb,ktad->tabcd", recoil, gradient + recoil / 2)
        direct = (
            np.einsum("ktam,ktcm,ktbdm->tabcd", rest, rest, by_row[:, :, :, 1:])
            + np.einsum("ktac,ktbd->tabcd", recoil @ _t(recoil), plain[..., 1:])
            + twist
            + twist.transpose(0, 3, 4, 1, 2)
        )
        return cross, _summed(scatter * self.chances, scatter) - direct.reshape(count, q * q, -1)

    def _conditional(self, values: Floats, direct_slope: Floats) -> Conditional:
        """For quantities (k x T x r x N) that change so with the coefficients as the nodes move."""
        mean = self._mean(values)
        weighted = (values - mean) * self.chances
        slope = direct_slope + weighted @ _t(self._scatter[:, :, : -self.q])
        return Conditional(mean[..., 0], weighted @ _t(values - mean), slope)

    def effects(self, factor: Floats) -> Conditional:
        """The posterior of the effects, given their covariance's factor (T x q x q)."""
        return self._conditional(factor @ self.u, -factor @ _t(self.recoil[:, :, : -self.q]))

    def rates(self) -> tuple[Conditional, Floats]:
        """The posterior of the link of each unit's overall rate, and the rate's mean (k x T)."""
        panel = self.panel
        linked = panel.linked_rate(self.eta)[:, :, None]
        leverage = panel.shares[:, None, None] * panel.family.mean_slope(self.chances @ self.eta)
        leverage /= leverage.sum(axis=-1, keepdims=True) + 1e-300
        found = self._conditional(linked, leverage @ _t(self.rest[:, :, : -self.q]))
        return found, self._mean(panel.family.mean(linked))[..., 0, 0]
