"""The variance model's default, beside the thesis's weights, where the model's assumptions fail."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

import ebglm

PAGE = "variance.md"
LIMIT = {"k": 30, "n": 4, "prior_df": np.inf}
SLOPES = {"within": True, "levels": 1}
CASES = {
    "the thesis's model": {"k": 20, "n": 5},
    "the thesis's model, x within": {"k": 20, "n": 5, "within": True},
    **{f"skewness {s:g}, 100 groups of 3": {"k": 100, "n": 3, "skewness": s} for s in (0.5, 1, 2)},
    **{f"skewness {s:g}, 20 groups of 5": {"k": 20, "n": 5, "skewness": s} for s in (0.5, 1, 2)},
    "skewness 1, 100 single rows": {"k": 100, "n": 1, "skewness": 1},
    "variance times exp(x^2 / 2), groups of 3": {"k": 20, "n": 3, "tilt": 0.5},
    "variance times exp(x^2 / 2), groups of 10": {"k": 20, "n": 10, "tilt": 0.5},
    "variance times exp(1.5 x)": {"k": 20, "n": 3, "trend": 1.5},
    "detection limit": {**LIMIT, "floor": 0, "levels": 0.5},
    "detection limit, x within": {**LIMIT, "floor": -0.5, "levels": 1.5, "within": True},
    "slopes vary, sd 0.3": {"k": 20, "n": 8, "slopes": 0.3, **SLOPES},
    "slopes vary, sd 1": {"k": 18, "n": 10, "slopes": 1, **SLOPES},
    "slopes vary, sd 1, 8 groups of 5": {"k": 8, "n": 5, "slopes": 1, **SLOPES},
    "slopes vary, sd 1, 30 pairs": {"k": 30, "n": 2, "slopes": 1, **SLOPES},
}


def sample(
    rng, k, n, prior_df=4, skewness=0, tilt=0, trend=0, levels=0, slopes=0, within=False, floor=None
):
    """Rows of y, x and g, and the true intercept and slope. Sizes ``n`` are taken in turn."""
    g = np.arange(k).repeat(np.resize(n, k))
    x = rng.normal(size=k)
    variances = np.ones(k) if np.isinf(prior_df) else prior_df / rng.chisquare(prior_df, k)
    sd = np.sqrt(variances * np.exp(tilt * x**2 + trend * x))
    if skewness:
        shape = 4 / skewness**2
        errors = (rng.gamma(shape, size=len(g)) - shape) / np.sqrt(shape)
    else:
        errors = rng.normal(size=len(g))
    x = rng.normal(size=len(g)) if within else x[g]
    y = sd[g] * errors + rng.normal(0, levels, k)[g] + rng.normal(0, slopes, k)[g] * x
    truth = np.zeros(2)
    if floor is not None:  # the truth is the least-squares line of the censored response
        y, spread = np.maximum(y + x / 2 - floor, 0), np.sqrt(1.25 + levels**2)
        above = stats.norm.sf(floor / spread)
        truth[:] = spread * stats.norm.pdf(floor / spread) - floor * above, above / 2
    return pd.DataFrame({"y": y, "x": x, "g": g}), truth


def simulate(design, replications, seed=0):
    """For both weightings, each coefficient's coverage, and the slope's MSE over that of OLS."""
    rng, scores, plain = np.random.default_rng([2027, seed]), [], []
    for _ in range(replications):
        rows, truth = sample(rng, **design)
        y, x, g = rows.to_numpy().T
        model = ebglm.EBVarianceWLS(y, np.column_stack([np.ones(len(x)), x]), groups=g)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*tied replicates", ebglm.EBWarning)
            fits = model.fit(), model.fit(own_spread=True)
        for res in fits:
            lower, upper = res.conf_int().T
            hits = (lower < truth) & (truth < upper)
            scores.append([*100 * hits, (res.params[1] - truth[1]) ** 2])
        plain.append((np.polyfit(x, y, 1)[0] - truth[1]) ** 2)
    means = np.reshape(scores, (-1, 2, 3)).mean(axis=0) / [1, 1, np.mean(plain)]
    return pd.DataFrame(means, ["default", "thesis"], ["intercept", "slope", "MSE"])


def run(effort):
    rows = []
    for name, design in CASES.items():
        table = simulate(design, max(2, round(2000 * effort)))
        forms = {
            "intercept": "{:.1f} ({:.1f})",
            "slope": "{:.1f} ({:.1f})",
            "MSE": "{:.2f} ({:.2f})",
        }
        rows.append({"case": name} | {key: form.format(*table[key]) for key, form in forms.items()})
    return {(PAGE, "departures"): pd.DataFrame(rows)}
