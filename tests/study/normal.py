"""Coverage of the normal model's intervals and the size of its tests.

A cell is (k, p), tau2 over the median variance, and the sd of log variance. Every replication
draws new variances, covariates and effects, and is fitted through the public interface.
"""

import itertools
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy import special

import ebglm

SIZES = [(5, 1), (5, 2), (10, 1), (10, 2), (18, 3), (50, 3), (200, 3)]
RATIOS = [0, 0.1, 0.3, 1, 3, 10]
SPREADS = [0, 1, 2]
ALPHAS = [0.05, 0.10, 0.01]
PRIORS = {  # each has mean 0 and variance 1
    "normal": lambda rng, n: rng.normal(size=n),
    "t, 3 df": lambda rng, n: rng.standard_t(3, n) / np.sqrt(3),
    "exponential": lambda rng, n: rng.exponential(size=n) - 1,
    "nine in ten zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.1) * np.sqrt(10),
}
# The fit and the interval of each alternative, as the packages that offer it would run it.
UNITS = {"plugin": "ml", "cox": "ml", "blup": "reml", "prasad-rao": "reml", "robust": "ml"}
PAGE = "normal.md"


def draw(rng, k, p, ratio, spread, prior, dominant):
    variance = np.exp(spread * rng.normal(size=k))
    variance /= np.median(variance)
    if dominant:
        variance[0] = dominant
    exog = np.column_stack([np.ones(k + 1), rng.normal(size=(k + 1, p - 1))])
    truth = np.sqrt(ratio) * PRIORS[prior](rng, k)
    endog = truth + np.sqrt(variance) * rng.normal(size=k)
    return endog, exog[:k], variance, truth, exog[k:]


def replicate(rng, record, cell, alternatives):
    """One data set. ``record`` takes the target, the method, alpha, the hit and the length."""
    k, p, ratio, _, prior, _ = cell
    endog, exog, variance, truth, new = draw(rng, *cell)
    model = ebglm.EBNormalRegression(endog, exog, variance=variance)
    default = model.fit()
    order = np.argsort(variance)
    thirds = {"precise units": order[: -(-k // 3)], "noisy units": order[k // -3 :]}

    # With normal effects the error of the known-tau2 estimate is independent of the residuals,
    # and shifts the coefficients and their limits alike. Scoring each fit under 200 fresh values
    # of that error removes most of the noise.
    shifts = np.zeros((200, p))
    if prior == "normal":
        inverse = np.linalg.inv(exog.T @ (weighted := exog / (variance + ratio)[:, None]))
        shifts = rng.normal(size=(200, p)) @ np.linalg.cholesky(inverse).T
        shifts -= inverse @ weighted.T @ endog
    new_truths = np.sqrt(ratio) * PRIORS[prior](rng, 200) - shifts @ new[0]

    def units(name, res, alpha):
        table = res.shrunken(alpha, "corrected" if name == "default" else name).to_numpy()
        hit, length = (table[:, 5] <= truth) & (truth <= table[:, 6]), table[:, 6] - table[:, 5]
        record("units", name, alpha, hit.mean(), length.mean())
        record("relative units", name, alpha, hit.mean(), np.mean(length / np.sqrt(variance)))
        for target, rows in thirds.items():
            record(target, name, alpha, hit[rows].mean(), 0)

    def regression(name, res, alpha):
        lower, upper = res.conf_int(alpha).T
        hit = np.mean((lower + shifts <= 0) & (upper + shifts >= 0), axis=0)
        record("coefficients", name, alpha, hit.mean(), np.mean(upper - lower))
        record("intercept", name, alpha, hit[0], 0)
        record("slope", name, alpha, hit[-1], 0)
        ((lower, upper),) = res.get_prediction(new).conf_int(obs=True, alpha=alpha)
        hit = np.mean((lower <= new_truths) & (new_truths <= upper))
        record("new unit", name, alpha, hit, upper - lower)

    def joint(name, res):
        for rows in range(2, p + 1):  # all coefficients, and all but the intercept
            test, moved = res.f_test(np.eye(p)[-rows:]), (res.params + shifts)[:, -rows:]
            precision = np.linalg.inv(res.cov_params()[-rows:, -rows:])
            critical = rows * special.fdtri(rows, min(test.df_denom, 1e7), 0.95)
            accepted = np.mean(np.sum((moved @ precision) * moved, axis=1) < critical)
            record(f"joint {rows}", name, 0.05, accepted, 0)

    for alpha in ALPHAS if alternatives else ALPHAS[:1]:
        units("default", default, alpha)
        regression("default", default, alpha)
    joint("default", default)
    hartung = model.fit("reml", "knapp-hartung")
    regression("knapp-hartung", hartung, 0.05)
    units("prasad-rao", hartung, 0.05)
    if not alternatives:
        return
    joint("knapp-hartung", hartung)
    for name, method in UNITS.items():
        if name != "prasad-rao" and (name != "cox" or default.tau2 > 0):
            units(name, default if method == "ml" else hartung, 0.05)
    others = {"plugin": ("reml", "plugin"), "cluster": ("reml", "cluster")}
    for name, options in (others | {f"default, {m}": (m,) for m in ("reml", "dl", "pm")}).items():
        regression(name, res := model.fit(*options), 0.05)
        if name != "cluster":
            joint(name, res)


def simulate(job):
    """Each method's mean hit, its standard error and the mean length, in one cell."""
    seed, cell, replications, with_alternatives = job
    rng, seen = np.random.default_rng([2027, seed]), defaultdict(list)

    def record(target, method, alpha, hit, length):
        seen[target, method, alpha].append((hit, length))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ebglm.EBWarning)
        for i in range(replications):
            replicate(rng, record, cell, i < with_alternatives)
    rows = []
    for key, values in seen.items():
        hit, length = np.array(values, dtype=float).T
        rows.append((*cell, *key, hit.mean(), hit.std() / np.sqrt(len(hit)), length.mean()))
    return rows


def measure(effort):
    cells = [
        (*size, *rest, "normal", 0) for size in SIZES for rest in itertools.product(RATIOS, SPREADS)
    ]
    main = len(cells)
    others = list(PRIORS)[1:]
    cells += [
        (k, 3, ratio, 1, prior, 0) for k in (18, 200) for ratio in (0.3, 3) for prior in others
    ]
    cells += [(k, p, ratio, 1, "normal", 1e-4) for k, p in SIZES[:5:2] for ratio in (0.1, 1)]
    count = max(20, int(1500 * effort))
    jobs = [(i, cell, count, count // (5 if i < main else 2)) for i, cell in enumerate(cells)]
    with ProcessPoolExecutor() as pool:
        rows = [row for rows in pool.map(simulate, jobs) for row in rows]
    names = "k p ratio spread prior dominant target method alpha hit error length"
    return pd.DataFrame(rows, columns=names.split())


def lowest(rows):
    """The lowest coverage over some cells, with its simulation error."""
    if rows.empty:
        return ""
    worst = rows.loc[rows["hit"].idxmin()]
    return f"{100 * worst['hit']:.1f} ({100 * worst['error']:.1f})"


def largest_size(rows):
    return "" if rows.empty else lowest(rows.assign(hit=rows["hit"] - 1)).removeprefix("-")


def by_size(rows, labels, cell):
    """A table with a line for each of ``labels``' groups of rows and a column for each k."""
    sizes = sorted({k for k, _ in SIZES})
    lines = [[label, *(cell(part[part["k"] == k]) for k in sizes)] for label, part in labels(rows)]
    return pd.DataFrame(lines, columns=["", *(f"k = {k}" for k in sizes)])


def tabulate(results):
    scored = {
        "units": ["precise units", "noisy units"],
        "coefficients": ["intercept", "slope"],
        "new unit": ["new unit"],
    }
    main = results[(results["prior"] == "normal") & (results["dominant"] == 0)]
    usual = main[main["alpha"] == 0.05]
    keys = ["k", "p", "ratio", "spread"]

    def methods(rows):
        return [
            (f"**{m}**" if m == "default" else m, part)
            for m, part in rows.groupby("method", sort=False)
        ]

    def lengths(target, base):
        """Mean length over that of ``base``: pooled over the cells / the mean of their ratios."""
        theirs = usual[(usual["target"] == target) & (usual["method"] == base)].set_index(keys)

        def cell(rows):
            ours = rows.set_index(keys)["length"]
            other = theirs["length"].loc[ours.index]
            return f"{ours.sum() / other.sum():.3f} / {(ours / other).mean():.3f}"

        return by_size(usual[usual["target"] == target], methods, cell)

    tables = {}
    for (target, parts), base in zip(
        scored.items(), ("prasad-rao", *["knapp-hartung"] * 2), strict=True
    ):
        name = target.replace(" ", "-")
        tables[name] = by_size(usual[usual["target"].isin(parts)], methods, lowest)
        tables[f"{name}-length"] = lengths(target, base)
    tables["units-relative-length"] = lengths("relative units", "prasad-rao")
    tables["joint"] = by_size(usual[usual["target"].str.startswith("joint")], methods, largest_size)
    default = main[main["method"] == "default"]
    tables["levels"] = by_size(
        default,
        lambda rows: [
            (
                f"{target}, {100 * (1 - alpha):.0f}%",
                rows[rows["target"].isin(parts) & (rows["alpha"] == alpha)],
            )
            for alpha in ALPHAS[1:]
            for target, parts in scored.items()
        ],
        lowest,
    )
    stressed = results.drop(main.index).query("alpha == 0.05")
    lines = []
    for (prior, dominant, k), rows in stressed.groupby(["prior", "dominant", "k"], sort=False):
        picks = [
            ("default", "units"),
            ("robust", "units"),
            ("default", "coefficients"),
            ("knapp-hartung", "coefficients"),
            ("default", "new unit"),
        ]
        cells = [
            lowest(rows[(rows["method"] == m) & rows["target"].isin(scored[t])]) for m, t in picks
        ]
        lines.append(["one dominant unit" if dominant else prior, k, *cells])
    tables["stress"] = pd.DataFrame(lines, columns=["", "k", *(f"{t}, {m}" for m, t in picks)])
    return {(PAGE, name): table for name, table in tables.items()}


def run(effort):
    return tabulate(measure(effort))
