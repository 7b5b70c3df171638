"""What the likelihood of theta, and the nodes over it, imply for coefficients and variances."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats
from ebglm.core import rules
from ebglm.core.theta.parameters import Chart, Loglike, Parameter, Theta
from ebglm.core.theta.search import climb

FITTED_POINTS = 400  # on which the law of a variance is tabulated
PROFILE_STEP = 5e-3  # the gain of a last step so short is foreseen, to about its cube
UNBOUNDED = 1e8  # a variance so many times its typical error and its estimate has no upper limit


def coefficient_errors(
    weights: Floats, moves: Floats, roots: Floats, scale_df: float = np.inf
) -> tuple[Floats, Floats, list[Floats]]:
    """A root of the estimate's covariance; a basis; and matrices B for 1 / df = sum (c'Bc)^2.

    At each node the coefficients lie ``moves`` (T x p) from the estimate, and have the covariance
    root ``roots`` (T x p x p), times a scale that is known on ``scale_df``. The covariance is the
    inverse of the posterior mean precision, which the basis whitens, plus the mean square of the
    moves. A contrast's df match the variation of its precision. In a balanced design with large
    variances the two give the classical t test exactly.
    """
    p, inverse = moves.shape[1], np.linalg.inv(roots)
    precision = inverse.swapaxes(1, 2) @ inverse
    basis = np.linalg.inv(np.linalg.cholesky(np.tensordot(weights, precision, 1))).T
    whitened = np.linalg.solve(basis, moves.T)
    root = basis @ np.linalg.cholesky(np.eye(p) + (whitened * weights) @ whitened.T)
    changes = (basis.T @ precision @ basis - np.eye(p)).reshape(len(weights), -1)
    changes *= np.sqrt(weights * (0.5 + 1 / scale_df))[:, None]
    _, sizes, axes = np.linalg.svd(changes, full_matrices=False)
    parts = (sizes[:, None] * axes)[sizes > 0.01 * sizes[0]].reshape(-1, p, p)
    return root, basis, [*parts, np.eye(p) / np.sqrt(scale_df)]


def posterior_root(weights: Floats, moves: Floats, roots: Floats, scale_df: float) -> Floats:
    """From the same, a root of the coefficients' posterior mean square about the estimate."""
    errors = np.concatenate([roots * np.sqrt(1 + 2 / max(scale_df - 2, 1e-9)), moves[..., None]], 2)
    mean_square = np.tensordot(weights, errors @ errors.swapaxes(1, 2), 1)
    return np.linalg.cholesky(mean_square).astype(float)


def quantiles(values: Floats, weights: Floats, alpha: float) -> Floats:
    """The central limits of weighted nodes."""
    order = np.argsort(values)
    below = np.cumsum(weights[order]) - weights[order] / 2
    return np.interp([alpha / 2, 1 - alpha / 2], below, values[order])


def posterior_limits(
    estimate: float,
    values: Floats,
    weights: Floats,
    noise: float,
    q: int,
    alpha: float,
    scatter: float = 1.0,
) -> Floats:
    """Limits for a variance, from its values at nodes that are weighted for "new units".

    It is one of a matrix's ``q``, and ``noise`` is its typical error. In a balanced design, the
    posterior of variance + noise is an inverse chi-square that is cut off at the noise. That law is
    matched to the nodes. The upper limit is its quantile. The lower is its quantile before the cut,
    which is the exact limit in such a design, and is 0 if the data allow no variance. The law is
    widened if heavy tails make the squared effects ``scatter`` more than normal ones, and the
    limits are stretched if need be to hold the ``estimate``.
    """
    weights = weights * (values / values.max() + 1e-12) ** ((1 - q) / 2)  # the prior of a lone one
    logs, weights = np.log1p(values / noise), weights / weights.sum()
    mean, sd = (each.item() for each in rules.mean_and_sd(logs[None], weights[None]))
    grid = np.linspace(max(mean - 8 * sd, 0), mean + 14 * sd, FITTED_POINTS + 1)
    shape, rate, masses = _inverse_gamma(logs - mean, weights, (grid[1:] + grid[:-1]) / 2 - mean)
    lower, upper = 0.0, np.interp(1 - alpha / 2, np.append(0, masses.cumsum()), grid)
    if min(shape, rate) > 0:
        lower = mean + np.log(rate / special.gammainccinv(shape, alpha / 2))
    lower, upper = mean + np.sqrt(scatter) * (np.array([lower, upper]) - mean)
    lower, upper = noise * np.expm1([max(lower, 0), upper])
    return np.array([min(lower, estimate), max(upper, estimate)])


def _inverse_gamma(x: Floats, weights: Floats, grid: Floats) -> tuple[float, float, Floats]:
    """The likeliest density exp(-shape x - rate exp(-x)) on a grid, for weighted points about 0."""
    sd = np.sqrt(weights @ x**2)

    def statistics(values: Floats) -> Floats:  # which are about 1 in size, and unrelated
        return -np.array([values / sd, (np.expm1(-values) + values) / sd**2])

    wanted, on_grid, natural = statistics(x) @ weights, statistics(grid), np.array([0.0, 1.0])
    for _ in range(50):
        masses = rules.masses(natural @ on_grid, np.ones(1))
        centred = on_grid - (on_grid @ masses)[:, None]
        step = np.linalg.lstsq((centred * masses) @ centred.T, wanted - on_grid @ masses, None)[0]
        change = np.sqrt(masses @ (step @ centred) ** 2)
        natural = natural + step / (1 + change)
        if change < 1e-8:
            break
    rate = natural[1] / sd**2
    return float(natural[0] / sd + rate), float(rate), masses


class Profile:
    """The highest log-likelihood at each value of one variance.

    The variance is that along a ``direction`` (q) of the matrix at a ``place`` in theta.
    """

    def __init__(
        self,
        loglike: Loglike,
        parameters: Sequence[Parameter],
        top: Theta,
        place: int,
        direction: Floats,
    ) -> None:
        self._loglike, self._parameters, self._place = loglike, parameters, place
        self._length = float(np.linalg.norm(direction))
        self._direction = direction / self._length
        row = self._direction @ top[place]
        self.estimate = self._length**2 * float(row @ row)
        # The search moves a root whose row stays at about this length, and is then rescaled.
        self._free_length = max(float(np.linalg.norm(row)), 1.0)
        row = row + 1e-9 * self._direction
        start = self._with_row(top, self._free_length * row / np.linalg.norm(row))
        self._path = {self.estimate: Chart(parameters, start)}

    def _with_row(self, theta: Theta, row: Floats) -> Theta:
        root, place = theta[self._place], self._place
        change = self._direction[:, None] * (row - self._direction @ root)[..., None, :]
        return [*theta[:place], root + change, *theta[place + 1 :]]

    def at(self, variance: float) -> float:
        def height(theta: Theta) -> Floats:
            row = self._direction @ theta[self._place]
            length = np.linalg.norm(row, axis=1) + 1e-300
            held = row * (np.sqrt(variance) / self._length / length)[:, None]
            straying = np.log(length / self._free_length) ** 2
            return self._loglike(self._with_row(theta, held)) - straying

        # Each climb starts from the last maximum on the way out from the estimate.
        low, high = sorted([self.estimate, variance])
        passed = (each for each in self._path if low <= each <= high)
        start = self._path[min(passed, key=lambda each: abs(each - variance))]
        self._path[variance], highest, *_ = climb(height, start, PROFILE_STEP)
        return highest

    def curve(self, variances: Floats) -> Floats:
        heights = np.empty(len(variances))
        for i in np.argsort(np.abs(variances - self.estimate)):
            heights[i] = self.at(variances[i])
        return heights

    def limits(self, alpha: float, most: float = np.inf) -> Floats:
        """The least and the greatest variance that a likelihood-ratio test accepts.

        If it accepts ``most``, the second is infinite.
        """
        peak, z, sd = self.at(self.estimate), -special.ndtri(alpha / 2), self.estimate**0.5

        def excess(sd: float) -> float:  # the root of the deviance is nearly straight on each side
            return np.sqrt(2 * max(peak - self.at(sd**2), 0)) - z

        def crossing(inside: float, outside: float) -> float:
            return (
                optimize.brentq(excess, inside, outside, xtol=1e-7 * self._length, rtol=1e-6) ** 2
            )

        lower = crossing(sd, 0) if excess(0) > 0 else 0.0
        inside, outside = sd, 2 * np.hypot(sd, self._length)
        most = min(most, UNBOUNDED * outside**2)
        while excess(outside) < 0:
            if outside**2 > most:
                return np.array([lower, np.inf])
            inside, outside = outside, 4 * outside
        return np.array([lower, crossing(inside, outside)])
