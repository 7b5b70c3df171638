"""The sampling families of `EBGLM`. A new one is a file here and an entry in `FAMILIES`."""

from typing import Any

from ebglm.core.exact.family import CountFamily
from ebglm.exceptions import read_choice
from ebglm.glm.families.binomial import BinomialFamily
from ebglm.glm.families.poisson import PoissonFamily
from ebglm.glm.families.shaped import GammaFamily, NegativeBinomialFamily

__all__ = ["FAMILIES", "BinomialFamily", "read_family"]

FAMILIES: dict[str, type[CountFamily]] = {
    kind.name: kind for kind in (BinomialFamily, PoissonFamily, NegativeBinomialFamily, GammaFamily)
}


def read_family(family: Any) -> CountFamily:
    """From a name, or from one of statsmodels' families or an instance of it."""
    name = family if isinstance(family, str) else getattr(family, "__name__", type(family).__name__)
    name = "negative-binomial" if name == "NegativeBinomial" else name
    kind = FAMILIES[read_choice("family", name, FAMILIES)]
    if isinstance(family, str | type):
        return kind(kind.links[0])
    link = type(family.link).__name__
    if link.lower() not in kind.links:
        raise ValueError(
            f"The {kind.name} family takes the links {list(kind.links)}; got {link}. Under the "
            f"others a normal effect can put a {kind.rate_name} out of range, or give a unit's "
            "likelihood two peaks."
        )
    return kind(link.lower())
