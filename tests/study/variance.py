"""Coverage of the variance model's intervals, and the size of its tests.

Every replication draws new variances, covariates and errors, and is fitted through the public
interface. With normal errors, the estimate that knows the variances is independent of the
residuals, and shifts every estimate and its limits alike. Its error is integrated out exactly,
which removes most of the simulation noise.
"""

import itertools
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import special

import ebglm
from ebglm.variance.mean_intervals import cumulant_interval
from tests.support import published

PAGE = "variance.md"
SIZES = {"2": [2], "3": [3], "5": [5], "10": [10], "1, 2, 4, 8": [1, 2, 4, 8]}
PRIORS = {
    "2 df": lambda rng, k: 2 / rng.chisquare(2, k),
    "4 df": lambda rng, k: 4 / rng.chisquare(4, k),
    "10 df": lambda rng, k: 10 / rng.chisquare(10, k),
    "equal": lambda rng, k: np.ones(k),
    "log-normal": lambda rng, k: np.exp(rng.normal(size=k)),
    "two-point": lambda rng, k: np.where(rng.random(k) < 0.25, 9.0, 1.0),
}
OFFSETS = [0, 0.25, 0.5, 1.5]


class Sample:
    """Groups whose true coefficients are all zero. x is constant in a group, and z is not."""

    def __init__(self, rng, k, sizes, prior, offset=0.0):
        self.rng, self.nobs = rng, np.resize(SIZES[sizes], k)
        self.g = g = np.arange(k).repeat(self.nobs)
        x, self.offset = rng.normal(size=k), offset
        self.variances = PRIORS[prior](rng, k)
        self.levels = offset * rng.normal(size=k)
        self.y = self.levels[g] + np.sqrt(self.variances[g]) * rng.normal(size=len(g))
        self.columns = {"1": np.ones(len(g)), "x": x[g], "z": rng.normal(size=len(g))}

    def model(self, terms):
        """The regression on some of 1, x, z and g, the groups' indicators."""
        indicators = np.eye(len(self.nobs))[self.g] if "g" in terms else None
        exog = np.column_stack([self.columns.get(term, indicators) for term in terms])
        shared = self.offset**2 / (self.variances + self.nobs * self.offset**2)
        totals = np.add.reduceat(exog, np.cumsum(self.nobs) - self.nobs) * shared[:, None]
        weighted = (exog - totals[self.g]) / self.variances[self.g, None]
        self.exog, self.covariance = exog, np.linalg.inv(exog.T @ weighted)
        self.best = self.covariance @ weighted.T @ self.y
        return ebglm.EBVarianceWLS(self.y, exog, groups=self.g)

    def score(self, limits, contrasts):
        """For each row of contrasts: coverage, then length and squared error in standard units."""
        sd = np.sqrt(np.einsum("np,pq,nq->n", contrasts, self.covariance, contrasts))
        low, high = (np.asarray(limits).T - contrasts @ self.best) / sd
        return np.array(
            [special.ndtr(high) - special.ndtr(low), high - low, 1 + (high + low) ** 2 / 4]
        )

    def slope(self, limits, j=-1):
        return self.score(limits[[j]], np.eye(len(limits))[[j]])[:, 0]

    def accepts(self, res, contrasts):
        """How often an F test accepts, over fresh draws of the known-variance estimate's error."""
        test, root = res.f_test(contrasts), np.linalg.cholesky(self.covariance)
        errors = np.vstack([self.best, self.rng.normal(size=(100, len(root))) @ root.T])
        effects = (res.params - self.best + errors) @ contrasts.T
        wald = np.sum(effects.T * np.linalg.solve(res.cov_params(contrasts), effects.T), axis=0)
        return rate(
            special.fdtrc(test.df_num, test.df_denom, wald[1:] * test.fvalue / wald[0]) > 0.05
        )

    def ols(self):
        """The limits of ordinary least squares."""
        inverse = np.linalg.inv(self.exog.T @ self.exog)
        params, df = inverse @ self.exog.T @ self.y, len(self.y) - len(inverse)
        errors = np.sqrt(inverse.diagonal() * np.sum((self.y - self.exog @ params) ** 2) / df)
        return params[:, None] + np.outer(errors, [-1, 1]) * special.stdtrit(df, 0.975)


def limits(table):
    return table.to_numpy()[:, -2:]


def rate(hits):
    """A plain proportion, in the form of a score."""
    return np.mean(hits), 1.0, 1.0


def means_cell(sample):
    res, k = sample.model("g").fit(), len(sample.nobs)
    identity, single = np.eye(k), sample.nobs == 1
    for interval in ("corrected", "plugin", "cox"):
        scores = sample.score(limits(res.group_means(interval=interval)), identity)
        yield "group mean", interval, scores[:, ~single].mean(axis=1)
        if single.any():
            yield "mean of a group of one", interval, scores[:, single].mean(axis=1)
    pairs = (identity - np.roll(identity, 1, axis=1))[:8]
    contrasts = np.vstack([pairs, np.full(k, 1 / k)])
    scores = sample.score(limits(res.mean_contrast(contrasts)), contrasts)
    yield "difference of two means", "corrected", scores[:, :-1].mean(axis=1)
    yield "average of all means", "corrected", scores[:, -1]
    yield (
        "all means equal (F test)",
        "corrected",
        sample.accepts(res, identity[1:] - identity[0]),
    )


def variances_cell(sample):
    squares = np.bincount(
        sample.g, (sample.y - (np.bincount(sample.g, sample.y) / sample.nobs)[sample.g]) ** 2
    )
    res = ebglm.moderate_variances(squares / np.maximum(sample.nobs - 1, 1), sample.nobs - 1)
    for interval in ("corrected", "plugin"):
        low, high = limits(res.group_variances(interval=interval)).T
        hits = (low <= sample.variances) & (sample.variances <= high)
        yield "group variance", interval, (hits.mean(), np.log(high / low).mean() + 1e-9, 1)


def slopes_cell(sample):
    res = sample.model("1x").fit(between=False)
    yield "slope between groups", "corrected", sample.slope(res.conf_int())
    res = sample.model("1xz").fit(between=False)
    yield "slope between, beside one within", "corrected", sample.slope(res.conf_int(), 1)
    yield "slope within groups", "corrected", sample.slope(res.conf_int())
    yield "both slopes zero (F test)", "corrected", sample.accepts(res, np.eye(3)[1:])
    res = sample.model("gz").fit()
    yield "slope within, with group intercepts", "corrected", sample.slope(res.conf_int())


def estimators_cell(sample):
    model = sample.model("1x")
    choices = {
        "default": {},
        "between=False": {"between": False},
        "own_spread=True": {"between": False, "own_spread": True},
        **{
            f'{key}="{value}"': {key: value, "between": False}
            for key, value in [
                ("method", "reml"),
                ("method", "limma"),
                ("cov_type", "plugin"),
                ("cov_type", "cluster"),
                ("estimator", "two-step"),
                ("estimator", "student-t"),
                ("estimator", "sample-variance"),
            ]
        },
    }
    for name, options in choices.items():
        yield "slope", name, sample.slope(model.fit(**options).conf_int())
    yield "slope", "OLS", sample.slope(sample.ols())


def offsets_cell(sample):
    model = sample.model("1x")
    auto = model.fit()
    plain = model.fit(between=False)
    yield "slope between groups", "default", sample.slope(auto.conf_int())
    yield "slope between groups", "between=False", sample.slope(plain.conf_int())


def levels_cell(sample):
    res = sample.model("1xz").fit()
    yield "slope between, beside one within", "default", sample.slope(res.conf_int(), 1)
    yield "slope within groups", "default", sample.slope(res.conf_int())
    yield "both slopes zero (F test)", "default", sample.accepts(res, np.eye(3)[1:])
    low, high = limits(res.shrunken()).T
    yield "shrunken level", "default", rate((low <= sample.levels) & (sample.levels <= high))


def rounded_cell(step):
    def cell(sample):
        shift = step * (sample.columns["z"][0] * 1e3 % 1)
        sample.y = np.round((sample.y + shift) / step) * step - shift
        try:
            res = sample.model("1x").fit()
        except ValueError:  # every group is tied
            return
        low, high = res.conf_int()[1]
        yield "slope", f"{step:g}", rate(low < 0 < high)
        low, high = limits(res.group_means()).T
        yield "group mean", f"{step:g}", rate((low < 0) & (high > 0))

    return cell


def noisiest_cell(sample):
    scores = sample.score(limits(sample.model("g").fit().group_means()), np.eye(len(sample.nobs)))
    yield "mean of the truly noisiest group", "default", scores[:, sample.variances.argmax()]


def simulate(cell, replications, k, sizes=SIZES, priors=PRIORS, offsets=(0,)):
    """One row for each cell of a grid, target and method."""
    rows = []
    for number, key in enumerate(itertools.product(k, sizes, priors, offsets)):
        rng, scores = np.random.default_rng([number, *cell.__name__.encode()]), defaultdict(list)
        for _ in range(max(2, round(replications * (1 if key[0] < 50 else 0.4)))):
            for target, method, score in cell(Sample(rng, *key)):
                scores[target, method].append(score)
        for names, values in scores.items():
            error = np.std(values, axis=0, ddof=1)[0] / len(values) ** 0.5
            length = np.exp(
                np.log(values, where=[False, True, False], out=np.zeros((len(values), 3))).mean(
                    axis=0
                )[1]
            )
            coverage, _, mse = np.mean(values, axis=0)
            rows.append((*key, *names, 100 * coverage, 100 * error, length, mse))
    names = [
        "k",
        "rows",
        "prior",
        "offset",
        "target",
        "method",
        "coverage",
        "error",
        "length",
        "mse",
    ]
    return pd.DataFrame(rows, columns=names)


def tabulate(cells, by, baseline=None, least=94):
    """Coverage over the cells of each class, and length and MSE against a baseline method."""
    margin = 2 * cells["error"]
    cells = cells.assign(
        low=cells["coverage"] + margin < least, high=cells["coverage"] - margin > 96.5
    )
    table = cells.groupby(by, sort=False).agg(
        low=("low", "sum"),
        high=("high", "sum"),
        cells=("coverage", "size"),
        mean=("coverage", "mean"),
        lowest=("coverage", "min"),
        highest=("coverage", "max"),
        error=("error", "mean"),
    )
    text = table[["mean", "lowest", "highest", "error"]].map("{:.1f}".format)
    text = table[["cells"]].join([text, table[["low", "high"]]])
    if baseline:
        keys = ["k", "rows", "prior", "offset", "target"]
        both = cells.merge(cells[cells["method"] == baseline], on=keys, suffixes=("", "0"))
        for name in ("length", "mse"):
            logs = np.log(both[name] / both[f"{name}0"]).groupby([both[key] for key in by]).mean()
            text[name] = np.exp(logs).map("{:.2f}".format)
    return text.reset_index().rename(columns={"mse": "MSE"})


def published_coverage(table, replications):
    """Table 4 (a mean) or 6 (a difference of two) of the thesis, simulated again."""
    cells = published(f"mariotto_table{table}")
    rng, figures = np.random.default_rng(table), []
    for cell in cells.itertuples():
        hits = []
        for _ in range(replications):
            variances = cell.nu / rng.chisquare(cell.nu, cell.k)
            sample = variances * rng.chisquare(cell.f, cell.k) / cell.f
            nu, tau = (0 if cell.interval == "behrens_fisher" else cell.nu), 1.0
            if cell.interval == "eb_ml":
                res = ebglm.moderate_variances(sample, cell.f)
                nu, tau = min(res.prior_df, 1e12), res.prior_scale
            moderated, df = (cell.f * sample + nu * tau) / (cell.f + nu), cell.f + nu
            if table == 4:
                ratio = special.stdtrit(df, 0.975) * np.sqrt(moderated / variances)
            else:
                half = cumulant_interval(1.0, moderated[:2], np.full(2, float(df)), 0.05)[3]
                ratio = half / np.sqrt(variances[:2].sum())
            hits.append(np.mean(2 * special.ndtr(ratio) - 1))
        figures.append((np.mean(hits), np.std(hits, ddof=1) / replications**0.5))
    return cells.join(pd.DataFrame(figures, columns=["ours", "error"]))


def published_table(replications):
    cells = pd.concat({t: published_coverage(t, replications) for t in (4, 6)}, names=["table"])
    cells["gap"] = (cells["ours"] - cells["recomputed"]).abs() / np.hypot(
        cells["error"], cells["recomputed_se"]
    )
    cells[["printed", "recomputed", "ours"]] *= 100
    columns = {name: (name, "mean") for name in ("printed", "recomputed", "ours")}
    table = cells.groupby(["table", "k", "interval"]).agg(**columns, gap=("gap", "max"))
    return (
        table.map("{:.1f}".format).rename(columns={"gap": "largest gap, in errors"}).reset_index()
    )


def run(effort):
    def part(cell, replications, *grid, **options):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*tied replicates", ebglm.EBWarning)
            return simulate(cell, replications * effort, *grid, **options)

    k, two, four = [4, 8, 20, 100], ["4 df", "equal"], ["2", "3", "10", "1, 2, 4, 8"]
    plain = pd.concat(
        [part(means_cell, 150, k), part(slopes_cell, 120, k), part(variances_cell, 60, k)]
    )
    plain = plain.assign(k=np.where(plain["k"] == 4, "4", "8 to 100"))
    default = plain[plain["method"] == "corrected"]
    others = plain[plain["target"].isin(["group mean", "group variance"])]
    offsets = part(offsets_cell, 400, [8, 20, 60], four, two, OFFSETS)
    slopes = offsets[offsets["target"] == "slope between groups"]
    levels = part(levels_cell, 120, [8, 20], ["3", "1, 2, 4, 8"], two, [0, 0.5, 1.5])
    estimators = part(estimators_cell, 200, [8, 20], ["3", "5", "10"], two)
    rounded = pd.concat(
        [part(rounded_cell(step), 500, [8, 20], ["2", "5"], ["4 df"]) for step in (0.5, 1, 2)]
    )
    short = part(noisiest_cell, 500, [20], four[:3], ["4 df"])
    tables = {
        "plain": tabulate(default, ["k", "target"]),
        "alternatives": tabulate(others, ["target", "method"]),
        "offsets": tabulate(slopes, ["method", "offset"], least=93.5).sort_values(
            "method", ascending=False, kind="stable"
        ),
        "price": tabulate(slopes[slopes["offset"] == 0], ["method", "k"], "between=False")
        .query("method == 'default'")
        .drop(columns="method"),
        "levels": tabulate(levels, ["target"]),
        "estimators": tabulate(estimators, ["prior", "method"], "OLS"),
        "rounded": tabulate(rounded, ["method", "target"]).rename(columns={"method": "step"}),
        "short": tabulate(short, ["target", "method", "k", "rows"]).drop(
            columns=["cells", "lowest", "highest", "low", "high"]
        ),
        "published": published_table(max(2, round(500 * effort))),
    }
    return {(PAGE, name): table for name, table in tables.items()}
