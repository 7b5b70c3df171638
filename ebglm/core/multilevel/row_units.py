"""The posterior of the rows' own true effects."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.elimination import Loading
from ebglm.core.multilevel.likelihood import MixedPoints
from ebglm.core.multilevel.units import Batch, MixedUnits, NodeNormals


@dataclass
class RowUnits(MixedUnits):
    """The rows' true effects, which have their groups' effects and a deviation of their own.

    The targets are the system's own rows. Given the groups' effects, a rotated row is shrunk as
    a single unit is, and the rotation is then undone. Without ``whole`` the units are the rows'
    own deviations alone.
    """

    whole: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        rotation, self._endog = self.solution.system.errors.rotation, self.targets.rows[-1]
        if rotation is not None:
            self.fitted = self.offset + rotation @ (self.fitted - self.offset)

    @cached_property
    def _order(self) -> Ints:
        codes = self.solution.system.errors.blocks
        return np.arange(len(self.offset)) if codes is None else np.argsort(codes, kind="stable")

    def _normals(self, interval: str, units: Ints) -> Iterator[tuple[slice, NodeNormals]]:
        """A row's ``ratio`` applies to its own deviation too."""
        stretch = self._stretch[units] if interval == "corrected" and self.ratio is not None else 1
        for nodes, found in super()._normals(interval, units):
            yield nodes, found._replace(own=found.own * stretch**2)

    def _given(
        self, points: MixedPoints, batch: Batch, units: Ints, errors: bool = True
    ) -> NodeNormals:
        known, rows, mixing = self.solution.system.errors, units, None
        if known.rotation is not None:
            mixing = known.rotation[units]
            rows = np.unique(mixing.indices)
            mixing = mixing[:, rows]
            mixing = mixing.toarray() if 10 * mixing.nnz > len(rows) * len(units) else mixing
        tau2 = known.added(points.tau2[batch[0]], points.shapes[batch[0]], rows)
        shrink = known.variance[rows] / (known.variance[rows] + tau2)
        mean, loadings = self._project(points, batch, rows, errors)
        pull = shrink if self.whole else shrink - 1
        mean = self.whole * self._endog[rows] + pull * mean

        def unrotated(values: Floats) -> Floats:
            if mixing is None:
                return values
            return (mixing @ values.reshape(-1, len(rows)).T).T.reshape(*values.shape[:-1], -1)

        if mixing is not None:
            groups = [*(codes[units] for codes in self.targets.codes), None, None]
            loadings = list(map(Loading, (values for values, _ in loadings), groups))
        loadings = [Loading(unrotated(each * pull[:, None]), codes) for each, codes in loadings]
        return NodeNormals(unrotated(mean), loadings, tau2 * shrink, mixing)
