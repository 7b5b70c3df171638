import pytest

import ebglm
from tests.support import published


@pytest.fixture
def aids():
    return ebglm.datasets.load("aids")


@pytest.fixture
def aids_model(aids):
    return ebglm.EBNormalRegression.from_formula("rate ~ ivdu + heterosexual", aids, se="se")


@pytest.fixture
def smoking_model():
    table = published("smoking").set_index("study")
    return ebglm.EBNormalRegression(table["z"], se=table["sd"])
