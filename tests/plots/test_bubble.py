import io

import numpy as np
import pandas as pd
import pytest

import ebglm
from ebglm import plots
from tests.plots.drawn import artist, band, frame, gear, normal, points, same, texts


def reloaded(res):
    res.save(file := io.BytesIO())
    file.seek(0)
    return type(res).load(file)


@pytest.mark.parametrize(
    "formula", ["y ~ x", "y ~ np.log(x)", "y ~ x + I(x**2)", "y ~ bs(x, df=4)"]
)
def test_the_curve_and_bands_are_the_predictions(formula):
    res, data = normal(formula), frame()
    fig = plots.bubble(res, alpha=0.2, transform=np.exp)
    x, mean = points(fig, "fitted")
    expected = res.get_prediction({"x": x}).summary_frame(0.2, np.exp)
    same(x[[0, -1]], data["x"].agg(["min", "max"]))
    same(mean, expected["mean"])
    same(band(fig, "mean-band"), expected[["mean_ci_lower", "mean_ci_upper"]])
    for side in ("lower", "upper"):
        same(points(fig, f"new-{side}")[1], expected[f"obs_ci_{side}"])
    same(points(fig, "observed"), [data["x"], np.exp(data["y"])])
    ratio = artist(fig, "observed").get_sizes() * (data["se"] ** 2 + res.tau2)
    same(ratio, ratio.mean())


def test_other_moderators_are_averaged_over():
    res = normal("y ~ x * z + kind")
    x, mean = points(plots.bubble(res, "x"), "fitted")
    same(mean[::20], [res.predict(frame().assign(x=value)).mean() for value in x[::20]])


def test_a_factor_gets_a_stretch_for_each_level():
    data = frame().astype({"kind": pd.CategoricalDtype(["c", "unused", "a", "b"])})
    res = ebglm.EBNormalRegression.from_formula("y ~ kind", data, se="se").fit()
    fig = plots.bubble(res)
    levels = np.array(texts(fig.axes[0].get_xticklabels()))
    same(points(fig, "fitted")[1][::3], res.predict({"kind": levels}))
    assert levels[points(fig, "observed")[0].round().astype(int)].tolist() == list(frame()["kind"])


def test_dropped_rows_repeated_labels_and_later_edits_do_not_move_the_points():
    data = frame().set_axis(["same"] * 12).assign(z=lambda d: d["z"].mask(np.arange(12) == 3))
    res = ebglm.EBNormalRegression.from_formula("y ~ x + z", data, se="se").fit()
    expected = data.dropna()[["x", "y"]].to_numpy(copy=True)
    data.iloc[0, 0] = 100
    same(points(plots.bubble(res, "x"), "observed").T, expected)


def test_arrays_and_saved_results_give_the_same_curve():
    data, res = frame(), normal("y ~ x + z")
    arrays = ebglm.EBNormalRegression(data["y"], data[["x", "z"]].assign(one=1), se=data["se"])
    expected = points(plots.bubble(res, "x"), "fitted")
    for other in (arrays.fit(), reloaded(res)):
        np.testing.assert_allclose(points(plots.bubble(other, "x"), "fitted"), expected, rtol=1e-6)


def test_replicated_rows_are_drawn_about_their_regression():
    res = gear("diameter ~ batch")
    fig = plots.bubble(res)
    x, mean = points(fig, "fitted")
    same(mean, res.predict(pd.DataFrame({"batch": x})))
    same(points(fig, "observed").T, ebglm.datasets.load("gear")[["batch", "diameter"]])


def test_a_curve_that_cannot_be_traced_is_refused():
    with pytest.raises(ValueError, match="no moderator"):
        plots.bubble(normal("y ~ 1"))
    for name in (None, "se"):
        with pytest.raises(ValueError, match=r"one of \['x', 'z'\]"):
            plots.bubble(normal("y ~ x + z"), name)
    for formula in ("y ~ x + I(x**2)", "y ~ x * z"):
        with pytest.raises(ValueError, match="saved results lack"):
            plots.bubble(reloaded(normal(formula)), "x")


@pytest.mark.parametrize("term", ["x", "C(x > 5)"])
def test_computed_values_may_differ_by_mere_rounding(term):
    x = np.array([26.1, 23.2, 27, 29.5, 32, 22]) - [22.9, 20, 22, 22, 22, 21]
    data = {"y": [0.2, 0.5, 0.4, 0.9, 1.1, 0.1], "x": x}
    res = ebglm.EBNormalRegression.from_formula(f"y ~ {term}", data, se=0.2).fit()
    fig = plots.bubble(res, "x")
    same(points(fig, "observed")[1], data["y"])
    same(points(fig, "fitted")[1][[0, -1]], res.predict({"x": [1.0, 10.0]}))
