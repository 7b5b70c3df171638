"""Rebuild the simulated data sets of the guides: python docs/make_data.py."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

FOLDER = Path(__file__).parent.with_name("datasets")


def pupils(rng):
    school = np.repeat(np.arange(24), rng.integers(8, 90, 24))
    intake = rng.normal(rng.normal(50, 5, 24)[school], 8)
    added, spread = rng.normal(0, 2.2, 24), rng.lognormal(1.8, 0.12, 24)
    score = rng.normal(15 + 0.7 * intake + added[school], spread[school])
    names = [f"School {chr(65 + code)}" for code in school]
    return (
        pd.DataFrame({"school": names, "intake": intake, "score": score}).round().convert_dtypes()
    )


def districts_and_households(rng):
    names = [f"D{code:02}" for code in range(1, 41)]
    benefits, homes = rng.uniform(5, 25, 40).round(1), rng.integers(2000, 30_000, 40)
    income = (50 - 0.8 * benefits + rng.normal(0, 2.5, 40)).round(1)
    districts = {"district": names, "homes": homes, "benefits": benefits, "true_income": income}
    sizes = rng.permutation(np.resize([0, 1, 3, 5, 8, 12, 16, 20, 25, 30], 40))
    area = np.repeat(np.arange(40), sizes)
    households = {
        "district": np.array(names)[area],
        "income": (income[area] * rng.gamma(12, 1 / 12, len(area))).round(1),
        "weight": (homes[area] / sizes[area] * rng.lognormal(-0.1, 0.45, len(area))).astype(int),
    }
    return pd.DataFrame(districts), pd.DataFrame(households)


def seedlings(rng):
    feed, soil = np.divmod(np.repeat(np.arange(8), rng.integers(5, 10, 8)), 2)
    means = np.array([[20, 22], [21, 23], [26, 23.5], [28, 25]])[feed, soil]
    return pd.DataFrame(
        {
            "feed": np.array(["none", "compost", "nitrate", "mixed"])[feed],
            "soil": np.array(["sand", "loam"])[soil],
            "height": rng.normal(means, np.array([1.3, 1.6, 2.4, 3.2])[feed]).round(1),
        }
    )


def patients(rng):
    hospital = np.repeat(np.arange(20), rng.integers(25, 260, 20))
    sicker, own = rng.normal(0, 1, 20)[hospital], rng.normal(0, 0.5, 20)[hospital]
    age = rng.normal(68 + 4 * sicker, 9).round().astype(int)
    emergency = rng.random(len(age)) < special.expit(0.7 * sicker - 1)
    died = rng.random(len(age)) < special.expit(0.06 * (age - 68) + emergency + own - 2.6)
    names = [f"Hospital {chr(65 + code)}" for code in hospital]
    # Hospitals that are alike tend to share a region. A stream of its own leaves the rest as it is.
    likeness = np.bincount(hospital, own) / np.bincount(hospital)
    likeness += np.random.default_rng(0).normal(0, 0.3, 20)
    regions = np.array(["West", "North", "Centre", "East", "South"])[
        likeness.argsort().argsort() // 4
    ]
    rows = {"hospital": names, "age": age, "emergency": 1 * emergency, "died": 1 * died}
    return pd.DataFrame(rows | {"region": regions[hospital]})


def trial_names(count):
    return np.array([f"Trial {code:02}" for code in range(1, count + 1)])


def tutoring(rng):
    trial = np.repeat(np.arange(12), rng.integers(1, 6, 12))
    se = (rng.uniform(0.08, 0.25, 12)[trial] * rng.uniform(0.9, 1.1, len(trial))).round(3)
    truth = rng.normal(rng.normal(0.3, 0.35, 12)[trial], 0.1)
    error = np.sqrt(0.5) * (rng.normal(size=12)[trial] + rng.normal(size=len(trial)))
    test = 1 + np.arange(len(trial)) - np.searchsorted(trial, trial)
    effect = (truth + se * error).round(3)
    return pd.DataFrame({"trial": trial_names(12)[trial], "test": test, "effect": effect, "se": se})


def pressure(rng):
    truth = rng.multivariate_normal([-9, -4.5], [[9, 4.2], [4.2, 3]], 14)
    se = np.outer(rng.uniform(0.8, 2.2, 14), [1, 0.65]).round(2)
    change = (truth + se * rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 14)).round(1)
    rows = {"trial": trial_names(14).repeat(2), "outcome": ["systolic", "diastolic"] * 14}
    return pd.DataFrame(rows | {"change": change.ravel(), "se": se.ravel()}).drop([7, 15, 25])


def recovery(rng):
    patient = np.repeat(np.arange(16), rng.integers(4, 10, 16))
    week = np.arange(len(patient)) - np.searchsorted(patient, patient)
    start, gain = rng.normal([60, 5], [9, 2], (16, 2))[patient].T
    angle = rng.normal(start + gain * week, rng.permutation(np.geomspace(1.5, 10, 16))[patient])
    names = [f"P{code + 1:02}" for code in patient]
    return pd.DataFrame({"patient": names, "week": week, "angle": angle.round().astype(int)})


def painkillers(rng):
    effects = {"placebo": 0, "A": 0.45, "B": 0.8, "C": 1.0, "D": 0.3, "E": 0.7}
    designs = ["placebo A"] * 5 + ["placebo B"] * 4 + ["placebo C", "placebo D", "A B", "B C"] * 2
    designs += ["placebo A B"] * 2 + ["A C", "C E", "B E", "placebo A C D"]
    arms = [design.split() for design in designs]
    trial, drug = np.repeat(np.arange(len(arms)), list(map(len, arms))), np.concatenate(arms)
    total = rng.integers(40, 260, len(arms))[trial] + rng.integers(-6, 7, len(trial))
    level = rng.normal(-1, 0.4, len(arms))[trial] + [effects[name] for name in drug]
    relieved = rng.binomial(total, special.expit(rng.normal(level, 0.25 / np.sqrt(2))))
    drug = [name if name == "placebo" else f"drug {name}" for name in drug]
    rows = {"trial": trial_names(len(arms))[trial], "treatment": drug}
    return pd.DataFrame(rows | {"relieved": relieved, "patients": total})


def coffee(rng):
    study = np.repeat(np.arange(14), rng.integers(3, 6, 14))
    first = np.searchsorted(study, study)
    step = np.arange(len(study)) - first
    cups = (rng.choice([0, 0, 0.5, 1], 14)[study] + step * rng.uniform(1.2, 2, 14)[study]).round(1)
    years = (
        rng.uniform(2e4, 1e5, 14)[study] * rng.uniform(0.6, 1, len(study)) / (1 + step / 3)
    ).round(-1)
    dip, rise = rng.normal([-0.4, 0.02], [0.1, 0.012], (14, 2))[study].T
    cases = rng.poisson(0.005 * years * np.exp(dip * (1 - np.exp(-cups / 2)) + rise * cups))
    log_ratio = np.log(cases / years) - np.log(cases / years)[first]
    se = 1.1 * np.sqrt(1 / cases + 1 / cases[first]) * (step > 0)
    rows = {"study": [f"Cohort {code + 1:02}" for code in study], "cups": cups, "cases": cases}
    return pd.DataFrame(
        rows | {"years": years.astype(int), "log_ratio": log_ratio, "se": se}
    ).round(3)


def scans(rng):
    logits = rng.multivariate_normal([1.6, 2.2], [[0.6, -0.3], [-0.3, 0.7]], 16)
    ill, well = rng.integers([15, 30], [90, 250], (16, 2)).T
    tp, tn = rng.binomial([ill, well], special.expit(logits.T))
    names = [f"Study {code:02}" for code in range(1, 17)]
    return pd.DataFrame({"study": names, "tp": tp, "fp": well - tn, "fn": ill - tp, "tn": tn})


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    frames = pupils(rng), *districts_and_households(rng), seedlings(rng), patients(rng)
    names = "pupils", "districts", "households", "seedlings", "patients"
    for name, frame in zip(names, frames, strict=True):
        frame.to_csv(FOLDER / f"{name}.csv", index=False)
    for make in (tutoring, pressure, recovery, painkillers, coffee, scans):
        make(np.random.default_rng(1)).to_csv(FOLDER / f"{make.__name__}.csv", index=False)
