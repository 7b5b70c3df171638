"""A model's covariance, checked against the scatter of the units' own scores."""

import numpy as np

from ebglm.arrays import Floats

RAISED = " They are raised where the residuals scatter more widely than the model allows."


def raise_to_sandwich(root: Floats, scores: Floats) -> Floats:
    """The root of a covariance that is at least the model's and the sandwich's in every direction.

    ``root`` (p x p) is the model's, and ``scores`` (p x k) has each unit's effect on the estimate.
    The sandwich alone is noisy with few units, and the model alone is wrong if it is misspecified.
    """
    relative = np.linalg.solve(root, np.linalg.solve(root, scores @ scores.T).T)
    ratios, directions = np.linalg.eigh(relative)
    return root @ (directions * np.sqrt(np.maximum(ratios, 1))) @ directions.T
