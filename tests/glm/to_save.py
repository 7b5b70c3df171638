"""Results of counts with several levels, for tests/saved.py."""

import ebglm


def model(terms, family):
    from tests.saved import trial

    data = trial().assign(y=lambda rows: (3 * rows["y"]).abs().round())
    return ebglm.EBGLM.from_formula(f"y ~ x + {terms}", data, family=family, exposure="v")


RESULTS = {
    "glm-crossed": lambda: model("(1 | lab) + (1 | flag)", "poisson").fit(),
    "glm-shape": lambda: model("(1 | lab)", "negative-binomial").fit(),
}
