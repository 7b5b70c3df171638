"""The shared root finder."""

import numpy as np
from numpy.testing import assert_allclose

from ebglm.core.roots import solve


def test_staircases_on_which_newton_alone_cycles():
    rng = np.random.default_rng(0)
    steps, heights = rng.uniform(-30, 30, (2, 2000, 4))
    level = rng.uniform(-0.9, 0.9, 2000) * np.abs(heights).sum(axis=1)

    def falling(x):
        shape = np.tanh(x[:, None] - steps)
        return level - np.sum(np.abs(heights) * shape, 1), np.sum(
            np.abs(heights) * (shape**2 - 1), 1
        )

    for start in (-40.0, 0.0, 40.0):
        assert_allclose(falling(solve(falling, np.full(2000, start), -40, 40))[0], 0, atol=1e-9)


def test_a_root_outside_the_bracket_gives_the_nearer_end():
    found = solve(lambda x: (np.array([-5, 0.25, 5]) - x, -np.ones(3)), np.full(3, 0.5), 0, 1)
    assert found[0] == 0
    assert_allclose(found, [0, 0.25, 1])
