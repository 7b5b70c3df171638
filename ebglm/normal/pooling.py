"""The name under which release 0.2.0 pickled its subgroups."""

from ebglm.inference.pooling import Subgroups as Subgroups
