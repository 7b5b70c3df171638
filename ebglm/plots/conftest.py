"""For pytest alone: each example in a docstring opens a figure."""

from matplotlib import pyplot


def pytest_runtest_teardown() -> None:
    pyplot.close("all")
