"""Results of release 0.1.0 whose meaning lies in more than their arrays, and what they answered.

These hold a formula's memory, the caller's objects, dates, links and clusters. `write` made the
files of tests/data/saved/format-1/meanings, with the ebglm of commit d42fa97 on the path.
"""

import json

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_transform
from scipy import special
from statsmodels.genmod.families import links

import ebglm
from ebglm.storage import FORMAT_VERSION
from tests.frames import trial
from tests.support import DATA

FOLDER = DATA / "saved" / "format-1" / "meanings"

# Saved formulas find these by name, so they never move.
POWER, EDGES, DOSES = 0.5, [0, 2, 3.5, 6], {"low": 1.0, "mid": 2.5, "high": 7.0}
START = pd.Timestamp("2021-01-01")
PILOT = trial(20).assign(patient=[f"patient{i}" for i in range(20)])


def halve(x):
    return x / 2


def hinge(x, at):
    return np.array([max(value - at, 0) for value in x])


@stateful_transform
def above_first(x, _state=None):
    return x - _state.setdefault("first", x.iloc[0])


class Cube(links.Link):
    def __call__(self, mean):
        return np.cbrt(mean)

    def inverse(self, linear):
        return linear**3

    def inverse_deriv(self, linear):
        return 3 * linear**2


def data():
    frame = trial()
    days = pd.date_range("2021-03-20", periods=60, freq="17h")
    return frame.assign(
        **{"dose mg": frame["x"] ** 2, "it's": frame["v"] * 3, "\u00b5g": np.sqrt(frame["x"])},
        tall=frame["x"] > 3,
        day=days,
        visit=np.resize(days[:3].tz_localize("Asia/Tokyo"), 60),
        share=special.expit(frame["y"] / 4 - 1),
    )


def normal(terms, frame=None, **options):
    frame = data() if frame is None else frame
    return ebglm.EBNormalRegression.from_formula(f"y ~ {terms}", frame, variance="v").fit(**options)


def variance(formula="y ~ x", frame=None, groups="lab", **options):
    frame = data() if frame is None else frame
    return ebglm.EBVarianceWLS.from_formula(formula, frame, groups=groups).fit(**options)


def indexed(index):
    return normal("x", data().set_axis(index))


def without_data(res):
    res.remove_data()
    return res


SUMMARIES = "I(x - x.mean()) + I(v > v.median()) + I(year / max(year)) + I(lab / len(lab))"
HOURS = pd.date_range("2021-10-30 12:00", periods=60, freq="h", name="when")

RESULTS = {
    "summaries": lambda: normal(SUMMARIES),
    "summaries-no-data": lambda: without_data(normal(SUMMARIES)),
    "summaries-nested": lambda: normal(
        "I((x - np.mean(x)) / (x - x.mean()).abs().max()) + I(v > np.nanquantile(v, 0.3))"
        " + center(year - year.min()):arm + I(lab - lab[arm == 'low'].mean())"
    ),
    "dates": lambda: normal("I((day - START).dt.days) + C(visit)"),
    "quoted": lambda: normal(
        '`dose mg` + np.log(`dose mg` / `dose mg`.max()) + center(Q("it\'s")) + scale(\u00b5g)'
    ),
    "transforms": lambda: normal(
        "poly(x, 2) + scale(v):arm + standardize(year) + cr(lab, df=3, constraints='center')"
    ),
    "splines": lambda: normal(
        "0 + cc(x, df=3) + bs(v, knots=np.quantile(v, [0.3, 0.6]), degree=2)"
        " + C(arm, levels=arm.unique()):center(np.log(year))"
    ),
    "constants": lambda: normal(
        "I(x ** POWER) + C(pd.cut(x, EDGES)) + arm.map(DOSES) + I(v - PILOT.v.mean())"
    ),
    "functions": lambda: normal(
        "halve(x) + hinge(x, 3) + special.expit(v) + above_first(year)"
        " + lab.map(lambda one: one**0.5)"
    ),
    "python-operators": lambda: normal("I(lab ^ 2) + I(flag + tall)"),
    "collective": lambda: normal("x.rank()"),
    "cell-means-no-data": lambda: without_data(normal("0 + arm + x")),
    "index-dates": lambda: indexed(HOURS),
    "index-zoned": lambda: indexed(HOURS.tz_localize("UTC").tz_convert("Europe/Rome")),
    "index-offset": lambda: indexed(HOURS.tz_localize("+05:30")),
    "index-periods": lambda: indexed(pd.period_range("2001", periods=60, freq="Q")),
    "index-durations": lambda: indexed(HOURS - HOURS[0]),
    "index-levels": lambda: indexed(
        pd.MultiIndex.from_arrays([HOURS.tz_localize("UTC"), HOURS.date, trial()["arm"]])
    ),
    "groups-zoned": lambda: variance(groups="visit"),
    "link-log": lambda: variance(link=links.Log()),
    "link-power": lambda: variance(link=links.Power(0.7)),
    "link-sqrt": lambda: variance(link=links.Sqrt()),
    "link-logit": lambda: variance("share ~ x", link=links.Logit()),
    "link-probit": lambda: variance("share ~ x", link=links.Probit()),
    "link-cloglog": lambda: variance("share ~ x", link=links.CLogLog()),
    "link-own": lambda: variance(link=Cube()),
    "cluster-rows": lambda: normal("x + arm", cov_type="cluster"),
    "cluster-groups": lambda: normal("x + arm", cov_type="cluster", groups="lab"),
    "cluster-no-data": lambda: without_data(normal("x + arm", cov_type="cluster")),
    "cluster-variance": lambda: variance("y ~ x + arm", cov_type="cluster"),
}


def answers(name, res):
    """What a result says through the public interface, as plain values."""
    joint = res.f_test(np.eye(len(res.params))[1:])
    found = {
        "coefficients": res.summary_frame(),
        "joint test": pd.DataFrame([[joint.fvalue, joint.df_denom, joint.pvalue]]),
    }
    if name != "collective":
        found["prediction"] = res.get_prediction(data().iloc[[41, 3, 17, 8]]).summary_frame()
    if "no-data" not in name:
        found["fitted"] = res.fittedvalues.to_frame()
    if name.startswith("groups"):
        found["variances"] = res.group_variances()[["observed", "estimate"]]
    return {
        part: {
            "rows": list(map(str, table.index)),
            "names": list(table.index.names),
            "values": table.to_numpy(dtype=float).tolist(),
        }
        for part, table in found.items()
    }


def write():
    """Add the files that are not there yet."""
    assert (ebglm.__version__, FORMAT_VERSION) == ("0.1.0", 1)
    FOLDER.mkdir(exist_ok=True)
    for name, make in RESULTS.items():
        if not (path := FOLDER / f"{name}.pickle").exists():
            res = make()
            path.with_suffix(".json").write_text(json.dumps(answers(name, res)) + "\n")
            res.save(path)
