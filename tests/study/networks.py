"""Coverage of networks and dose-response curves: ``python -m tests.study.networks``.

It rewrites networks.md. netmeta's figures come from ``fit("dl", "plugin")``, which
tests/network/test_network.py holds to its output.
"""

import itertools
import warnings
from pathlib import Path

import tests.conftest  # noqa: F401  (one thread, set before NumPy loads)

# isort: split
import numpy as np
import pandas as pd
from scipy import special

import ebglm
from tests.report import markdown

RUNS, DOSE_RUNS = 400, 200
SIZES = ((8, 4), (8, 6), (16, 6), (40, 10))  # trials and treatments


def trial_arms(rng, trials, treatments):
    """A connected network with a favoured control, in which a fifth of the trials have 3 arms."""
    favour = np.r_[treatments / 2, np.ones(treatments - 1)]
    arms = [[rng.integers(new), new] for new in range(1, treatments)]
    for size in 2 + (rng.random(trials - len(arms)) < 0.2 * trials / (trials - len(arms))):
        arms.append(rng.choice(treatments, size, replace=False, p=favour / favour.sum()))
    return np.repeat(np.arange(trials), list(map(len, arms))), np.concatenate(arms)


def draw_network(rng, trials, treatments, tau, outcome="means"):
    """The arms, the keywords for them, and the true effects."""
    trial, treatment = trial_arms(rng, trials, treatments)
    effects = np.linspace(0, 1, treatments)
    size = np.exp(rng.uniform(np.log(25), np.log(300), trials)).round()[trial]
    level = rng.normal(rng.normal(-1, 0.5, trials)[trial] + effects[treatment], tau / np.sqrt(2))
    if outcome == "means":
        sd = 2 * np.sqrt(rng.chisquare(size - 1) / (size - 1))
        columns = {"mean": rng.normal(level, 2 / np.sqrt(size)), "sd": sd, "size": size}
    else:
        columns = {"events": rng.binomial(size.astype(int), special.expit(level)), "total": size}
    columns |= {"study": trial, "treatment": treatment}
    return pd.DataFrame(columns), {name: name for name in columns}, effects


def inside(table, truth, prefix=""):
    return np.mean((table[f"{prefix}lower"] <= truth) & (truth <= table[f"{prefix}upper"]))


def network_run(rng, trials, treatments, tau, outcome):
    data, keywords, effects = draw_network(rng, trials, treatments, tau, outcome)
    model = ebglm.EBNetwork.from_arms(data, **keywords)
    res = model.fit()
    ours, theirs = res.pairwise(), model.fit("dl", "plugin").pairwise()
    truth = np.subtract(*(effects[ours.index.get_level_values(side)] for side in (0, 1)))
    splits = res.node_splits()["pvalue"]
    return {
        "default": inside(ours, truth),
        "netmeta": inside(theirs, truth),
        "new study": inside(ours, rng.normal(truth, tau), "prediction_"),
        "node splits rejected": (splits < 0.05).mean(),
    }


def dose_run(rng, studies, spread):
    """The truth is a spline with knots at 1, 3 and 6, written out as truncated powers."""
    study = np.repeat(np.arange(studies), rng.integers(3, 6, studies))
    step = np.arange(len(study)) - np.searchsorted(study, study)
    dose = rng.choice([0, 0.5, 1], studies)[study] + step * rng.uniform(1.2, 2, studies)[study]

    def curve(x, slope=-0.1, bend=0.1):
        return slope * x + bend * (np.maximum(x[:, None] - [1, 3, 6], 0) ** 3 @ [3, -5, 2]) / 75

    slope, bend = rng.normal([-0.1, 0.1], spread, (studies, 2))[study].T
    years = rng.uniform(1e4, 1e5, studies)[study] / (1 + step / 3)
    cases = rng.poisson(0.004 * years * np.exp(curve(dose, slope, bend)))
    columns = {"study": study, "dose": dose, "events": cases, "total": years}
    keywords = {name: name for name in columns}
    model = ebglm.EBDoseResponse(columns, **keywords, measure="rate-ratio", knots=[1, 3, 6])
    places = np.array([1.0, 3, 6])
    fits = {"default": model.fit(), "plugin": model.fit("reml", "plugin")}
    return {k: inside(res.curve(places, reference=0), curve(places)) for k, res in fits.items()}


def table(run, runs, cells):
    rows = []
    for seed, cell in enumerate(itertools.product(*cells.values())):
        rng, values = np.random.default_rng(seed), [v for each in cell for v in np.atleast_1d(each)]
        found = pd.DataFrame([run(rng, *values) for _ in range(runs)])
        rows.append(dict(zip(cells, cell, strict=True)) | dict(found.mean().map("{:.1%}".format)))
    return markdown(pd.DataFrame(rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ebglm.EBWarning)
    cells = {"trials, treatments": SIZES, "tau": (0, 0.2, 0.5), "outcome": ("means", "events")}
    networks = table(network_run, RUNS, cells)
    doses = table(dose_run, DOSE_RUNS, {"studies": (5, 15), "sd of coefficients": (0, 0.05)})
    Path(__file__).with_suffix(".md").write_text(
        "# Networks and doses\n\nFrom `python -m tests.study.networks`.\n\n"
        f"The share of all pairs that 95% intervals cover, in {RUNS} networks a cell. Arms have 25 "
        "to 300 subjects. Means have an sd of 2, and events give log odds ratios. The last column "
        f"is the size of a 5% test.\n\n{networks}\n\n"
        f"The share of three doses at which the 95% band covers the mean curve, in {DOSE_RUNS} "
        f"reviews a cell.\n\n{doses}\n"
    )
