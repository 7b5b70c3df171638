"""The kinds of parameter that theta is made of, and coordinates in which each can be moved.

Theta is a list with an array for each parameter. Where it stands for T points at once, each array
has a leading axis of T. In its units, a group's own effects have an error of about 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from ebglm.arrays import Floats

Theta = list[Floats]
Loglike = Callable[[Theta], Floats]  # at T points; it needs no derivatives
Move = Callable[[Floats], Floats]  # from steps (T x dimension) to a parameter's values

LOGARITHMIC = 3.0  # a standard deviation past this is stepped in its log


class Parameter(ABC):
    """One part of theta."""

    @property
    @abstractmethod
    def dimension(self) -> int:
        """How many free numbers it has."""

    @abstractmethod
    def scan(self, cube: Floats, size: float) -> tuple[Floats, Floats]:
        """Values for points of the unit cube, and coordinates in which their distances matter."""

    @abstractmethod
    def for_search(self, centre: Floats) -> Move:
        """Steps from a value, in which the likelihood bends alike everywhere."""

    @abstractmethod
    def for_integral(self, centre: Floats) -> Move:
        """Steps from a value, in which the posterior is nearly normal."""

    def log_volume(self, steps: Floats) -> Floats:
        """The log Jacobian of those steps, against the measure that the hyperprior refers to."""
        return np.zeros(len(steps))


@dataclass(frozen=True)
class Matrix(Parameter):
    """A covariance matrix, held as any root of it (size x size). It may be singular."""

    size: int

    @property
    def dimension(self) -> int:
        return self.size * (self.size + 1) // 2

    def _symmetric(self, steps: Floats) -> Floats:
        return (steps @ _unit_matrices(self.size)).reshape(-1, self.size, self.size)

    def scan(self, cube: Floats, size: float) -> tuple[Floats, Floats]:
        """Roots of all sizes, ranks and directions."""
        q = self.size
        sd = np.sinh(4 * np.maximum(cube[:, :q] - 0.1, 0) ** 1.5)
        tilts = np.tile(np.eye(q), (len(cube), 1, 1))
        tilts[(slice(None), *np.tril_indices(q, -1))] = np.tan(np.pi * (cube[:, q:] - 0.5))
        root = tilts / np.linalg.norm(tilts, axis=1, keepdims=True) * sd[:, None]
        logs = of_eigenvalues(np.log1p, root @ root.swapaxes(1, 2))
        return size * root, logs.reshape(len(cube), -1)

    def for_search(self, centre: Floats) -> Move:
        """The root is sinh of a symmetric matrix, once its long axes are scaled down.

        A singular covariance is then an ordinary point.
        """
        axes, sd = principal_axes(centre)
        frame = axes * np.maximum(sd / LOGARITHMIC, 1)
        start = np.diag(np.arcsinh(np.minimum(sd, LOGARITHMIC)))
        return lambda steps: frame @ of_eigenvalues(np.sinh, start + self._symmetric(steps))

    def for_integral(self, centre: Floats) -> Move:
        """The matrix is P exp(A) P', for a symmetric A and the centre's symmetric root P."""
        frame = of_eigenvalues(np.sqrt, centre @ centre.T)
        return lambda steps: frame @ of_eigenvalues(np.exp, self._symmetric(steps / 2))

    def log_volume(self, steps: Floats) -> Floats:
        """Against the measure that no change of basis alters."""
        if self.size == 1:
            return super().log_volume(steps)
        values = np.linalg.eigvalsh(self._symmetric(steps))
        low, high = np.triu_indices(self.size, 1)
        half = np.maximum((values[:, high] - values[:, low]) / 2, 1e-9)
        return np.log(np.sinh(half) / half).sum(axis=1)


@dataclass(frozen=True)
class Real(Parameter):
    """Any real number, such as the atanh of a correlation. Its hyperprior is normal about 0.

    ``shown`` is the rising function of it that tables show.
    """

    sd: float = 1.0
    shown: Callable[[Floats], Floats] = np.positive

    @property
    def dimension(self) -> int:
        return 1

    def scan(self, cube: Floats, size: float) -> tuple[Floats, Floats]:
        return self.sd * special.ndtri(cube[:, 0]), 2 * cube

    def for_search(self, centre: Floats) -> Move:
        return lambda steps: centre + steps[:, 0]

    for_integral = for_search


def dimension(parameters: Sequence[Parameter]) -> int:
    return sum(parameter.dimension for parameter in parameters)


def split(parameters: Sequence[Parameter], points: Floats) -> Iterator[Floats]:
    """Each parameter's columns of some points (T x d)."""
    start = 0
    for parameter in parameters:
        yield points[:, start : (start := start + parameter.dimension)]


def as_points(theta: Theta) -> Theta:
    """One point, as T = 1 of them."""
    return [np.asarray(value)[None] for value in theta]


class Chart:
    """Coordinates for all of theta, in which 0 is the ``centre``."""

    def __init__(self, parameters: Sequence[Parameter], centre: Theta, search: bool = True) -> None:
        self.parameters, self.centre, self._search = parameters, centre, search
        self._moves = [
            parameter.for_search(value) if search else parameter.for_integral(value)
            for parameter, value in zip(parameters, centre, strict=True)
        ]

    def at(self, steps: Floats) -> Theta:
        parts = zip(self._moves, split(self.parameters, steps), strict=True)
        return [move(own) for move, own in parts]

    def moved(self, step: Floats) -> "Chart":
        return Chart(self.parameters, [value[0] for value in self.at(step[None])], self._search)

    def log_volume(self, steps: Floats) -> Floats:
        parts = zip(self.parameters, split(self.parameters, steps), strict=True)
        return np.sum([parameter.log_volume(own) for parameter, own in parts], axis=0)


@cache
def _unit_matrices(q: int) -> Floats:
    """An orthonormal basis of the symmetric matrices, a row for each."""
    rows, columns = np.tril_indices(q)
    basis = np.zeros((len(rows), q, q))
    entries = np.where(rows == columns, 1, np.sqrt(0.5))
    basis[np.arange(len(rows)), rows, columns] = entries
    basis[np.arange(len(rows)), columns, rows] = entries
    return basis.reshape(len(rows), -1)


def of_eigenvalues(function: Callable[[Floats], Floats], matrices: Floats) -> Floats:
    """A function of symmetric matrices, which acts on their eigenvalues."""
    if matrices.shape[-1] == 1:
        return function(matrices)
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def principal_axes(root: Floats) -> tuple[Floats, Floats]:
    """The directions (q x q) and the standard deviations (q) of a covariance, from any root."""
    if len(root) == 1:
        return np.ones((1, 1)), np.abs(root[0])
    return np.linalg.svd(root)[:2]
