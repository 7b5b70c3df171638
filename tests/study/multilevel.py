"""Models with random terms: on their own assumptions, on other shapes, and on real populations."""

import warnings
import zlib

import numpy as np
import pandas as pd
from scipy import special

import ebglm
from tests.study import real
from tests.study.structures import STRUCTURES, Setting, Truth

PAGE = "multilevel.md"
TARGETS = ["coefficients", "deviations", "own slopes", "rows"]
EVERY = [*TARGETS, "variances"]
FEW = ["three levels", "two outcomes", "slopes"]  # the structures that also get other shapes

# The hyperpriors were set on this grid: numbers of groups, standard deviations and a setting.
TUNING = (
    (6, 12, 40),
    [(0.15, 0.5), (0.5, 0.15), (0.6, 0.6), (2.0, 0.7)],
    Setting(sizes=(2, 6), variances=(0.1, 1.0), prior_df=8, correlation=0.0),
)
REPORT = (
    (5, 10, 30, 100),
    [(0.25, 0.25), (0.4, 1.0), (1.2, 0.4)],
    Setting(sizes=(1, 9), variances=(0.03, 0.8), prior_df=5, correlation=0.5),
)


def chance(limits, mean, sd):
    """The percentage chance that each interval holds a normal value; a hit or a miss if sd is 0."""
    lower, upper = (np.asarray(limits)[:, -2:].T - mean) / np.maximum(sd, 1e-200)
    return 100 * (special.ndtr(upper) - special.ndtr(lower))


def measure(model, truth, res, interval):
    """The coverage of each coefficient, each random effect, the own slopes and the rows."""
    found = chance(res.conf_int(), *truth.of(truth.coefficients))
    found = {("coefficients", j): value for j, value in enumerate(found)}
    for j, (key, effects) in enumerate(truth.deviations.items()):
        if key[0] != "tau2":
            table = res.deviations(*key, interval=interval)
            found["deviations", j] = chance(table, *truth.of(effects)).mean()
    if ("g", "x") in truth.deviations:
        table = res.shrunken_coefficients(interval=interval).xs("x", level="term")
        own = truth.coefficients[1] + truth.deviations["g", "x"]
        found["own slopes", 0] = chance(table, *truth.of(own)).mean()
    some = slice(None, None, 1 + len(truth.rows) // 40)
    if isinstance(model, ebglm.EBNormalRegression):
        table = res.shrunken(interval=interval)[some]
    else:
        table = res.get_prediction(model.design.frame[some]).conf_int()
    return found | {("rows", 0): chance(table, *truth.of(truth.rows[some])).mean()}


def plugin_fit(model):
    """As rma.mv or lmer."""
    equal = {"prior_df": np.inf} if isinstance(model, ebglm.EBVarianceWLS) else {}
    return model.fit("reml", cov_type="plugin", **equal)


def cell(structure, k, sds, setting, replications, plugin=False):
    """For each target, the mean and the lowest coverage of its parts, and the latter's error."""
    rng = np.random.default_rng(zlib.crc32(repr((structure, k, sds, setting)).encode()))
    runs = []
    for _ in range(max(2, round(replications))):
        sample = STRUCTURES[structure](rng, k, sds, setting)
        model, truth = sample.model, Truth(sample, setting.shape == "normal")
        if plugin:
            runs.append(measure(model, truth, plugin_fit(model), "blup"))
            continue
        res = model.fit()
        first = real.covers(res.variance_components()[:1], sds[0] ** 2).item()
        runs.append(measure(model, truth, res, "corrected") | {("variances", 0): first})
    runs = pd.DataFrame(runs)
    runs.columns = pd.MultiIndex.from_tuples(runs.columns)
    means, errors = (each.groupby(level=0) for each in (runs.mean(), runs.sem()))
    return pd.concat({"mean": means.mean(), "lowest": means.min(), "error": errors.max()})


def grid(counts, spreads, setting, replications, plugin=False, structures=STRUCTURES):
    """A row for each cell. ``replications`` are those with 10 groups; more groups need fewer."""
    cells = {
        (name, k, str(sds)): cell(name, k, sds, setting, replications * (10 / k) ** 0.8, plugin)
        for name in structures
        for k in counts
        for sds in spreads
    }
    return pd.DataFrame(cells).T.rename_axis(["structure", "groups", "sds"])


def real_review(rng, units, k):
    """Real rows as the true effects of real units, observed with normal errors of known size."""
    means = np.array([unit[:, 0].mean() for unit in units])
    drawn, sizes = rng.integers(len(units), size=k), rng.integers(1, 10, k)
    sizes[0] = 9
    rows = np.concatenate(
        [rng.choice(units[j][:, 0], n) for j, n in zip(drawn, sizes, strict=True)]
    )
    spread = np.mean([unit[:, 0].var() for unit in units]) + means.var()
    v = spread * rng.uniform(0.1, 1, len(rows))
    data = {"g": np.arange(k).repeat(sizes), "v": v, "y": rng.normal(rows, np.sqrt(v))}

    def score(res, interval):
        return {
            "coefficients": real.covers(res.conf_int(), means.mean()),
            "deviations": real.covers(
                res.deviations(interval=interval), means[drawn] - means.mean()
            ),
            "rows": real.covers(res.shrunken(interval=interval), rows),
        }

    return ebglm.EBNormalRegression.from_formula("y ~ 1 + (1 | g)", data, variance="v"), score


def real_slopes(rng, units, k):
    """A few rows of each unit. Its true line is that of least squares on all its rows."""
    lines = np.array([[unit[:, 0].mean(), np.mean(unit[:, 0] * unit[:, 1])] for unit in units])
    drawn, sizes = rng.integers(len(units), size=k), rng.integers(4, 13, k)
    y, x = np.vstack([rng.choice(units[j], n) for j, n in zip(drawn, sizes, strict=True)]).T
    data, params = {"g": np.arange(k).repeat(sizes), "x": x, "y": y}, lines.mean(axis=0)

    def score(res, interval):
        deviations = pd.concat(
            [res.deviations("g", t, interval=interval) for t in res.params.index]
        )
        slopes = res.shrunken_coefficients(interval=interval).xs("x", level="term")
        return {
            "coefficients": real.covers(res.conf_int(), params),
            "deviations": real.covers(deviations, (lines[drawn] - params).T.ravel()),
            "own slopes": real.covers(slopes, lines[drawn, 1]),
        }

    return ebglm.EBVarianceWLS.from_formula("y ~ x + (x | g)", data), score


def real_cells(population, structure, counts, replications):
    """For each number of groups and each fit, the coverage in one population."""
    has_slopes = structure == "slopes"
    units = real.units_of(population, has_slopes)
    if has_slopes:  # each unit's covariate is standardised, so that all their slopes count alike
        units = [unit / [1, unit[:, 1].std()] for unit in units if np.ptp(unit[:, 1]) > 0]
    runs = []
    for k in counts:
        rng = np.random.default_rng([k, zlib.crc32(population.name.encode())])
        for _ in range(max(2, round(replications * (10 / k) ** 0.5))):
            model, score = (real_slopes if has_slopes else real_review)(rng, units, k)
            fits = {"default": score(model.fit(), "corrected")}
            fits["plug-in"] = score(plugin_fit(model), "blup")
            for fit, hits in fits.items():
                runs.append({"groups": k, "fit": fit} | {n: v.mean() for n, v in hits.items()})
    return pd.DataFrame(runs).groupby(["fit", "groups"]).mean()


def on_populations(half, replications, counts=(10, 40)):
    every = real.populations().query("event == '' and half == @half")
    cells = {}
    with warnings.catch_warnings(action="ignore", category=ebglm.EBWarning):
        for population in every.itertuples():
            for structure in ["three levels"] + ["slopes"] * bool(population.covariate):
                found = real_cells(population, structure, counts, replications)
                cells[structure, population.name] = found
    return pd.concat(cells, names=["structure", "population"])


def tabulate(cells, by, targets):
    """Each target's mean coverage, and in brackets that of its worst part in any cell."""
    mean, lowest = cells["mean"].groupby(by, sort=False), cells["lowest"].groupby(by, sort=False)
    text = mean.mean().map("{:.1f}".format) + lowest.min().map(" ({:.1f})".format)
    return text.where(mean.count() > 0, "").reindex(columns=targets).reset_index()


def run(effort):
    _, spreads, setting = REPORT
    default = grid(*REPORT, 300 * effort)
    fits = {"default": default, "plug-in": grid(*REPORT, 60 * effort, plugin=True)}
    others = {
        shape: grid((10, 30), spreads[2:], setting._replace(shape=shape), 300 * effort, False, FEW)
        for shape in ("skewed", "heavy-tailed")
    }
    populations = on_populations("report", 100 * effort)
    populations = pd.concat({"mean": populations, "lowest": populations}, axis=1)
    errors = default["error"][TARGETS].groupby("groups").agg("median").round(1).reset_index()
    tables = {
        "groups": tabulate(pd.concat(fits, names=["fit"]), ["fit", "groups"], TARGETS),
        "structures": tabulate(default.drop(5, level="groups"), "structure", EVERY),
        "errors": errors,
        "shapes": tabulate(pd.concat(others, names=["shape"]), ["shape", "structure"], EVERY),
        "populations": tabulate(populations, ["structure", "fit", "groups"], TARGETS),
    }
    return {(PAGE, name): table for name, table in tables.items()}
