"""Rebuild the simulated data sets of the guides: python docs/make_data.py."""

from pathlib import Path

import numpy as np
import pandas as pd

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


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    frames = pupils(rng), *districts_and_households(rng), seedlings(rng)
    for name, frame in zip(("pupils", "districts", "households", "seedlings"), frames, strict=True):
        frame.to_csv(FOLDER / f"{name}.csv", index=False)
