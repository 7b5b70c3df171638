"""Simulated studies for each first stage, shared by the tests and the coverage study.

Each function draws data with the given true effects, and returns the first stage's frame.
"""

import numpy as np
from scipy import special

import ebglm

LAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "lognormal": lambda rng, shape: (
        (rng.lognormal(size=shape) - np.exp(0.5)) / np.sqrt(np.e**2 - np.e)
    ),
}


REPORTS = {
    "moments": ["mean", "sd"],
    "quartiles": ["q1", "median", "q3"],
    "range": ["minimum", "median", "maximum"],
    "five numbers": ["minimum", "q1", "median", "q3", "maximum"],
}
LEVELS = {"minimum": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "maximum": 1}


def errors_in_a_fit(table):
    """The standard errors that a regression on the table uses, with NaN for rows it leaves out."""
    model = ebglm.EBNormalRegression.from_formula("estimate ~ 1", table, se="se")
    errors = np.full(len(table), np.nan)
    errors[table["estimate"].notna()] = np.sqrt(model.variance)
    return errors


def _studies(truth):
    return {"study": np.arange(len(truth))}


def summary(rows, report="moments"):
    """What studies report of their rows (studies x subjects)."""
    parts = REPORTS[report]
    if report == "moments":
        values = rows.mean(axis=1), rows.std(axis=1, ddof=1)
    else:
        values = np.quantile(rows, [LEVELS[part] for part in parts], axis=1)
    return dict(zip(parts, values, strict=True), size=rows.shape[1])


def _arms(treated, control, report="moments"):
    arms = {"treated": summary(treated, report), "control": summary(control, report)}
    return {"data": _studies(treated), **arms}


def _correlation(x, y):
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    return (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))


def standardised(rng, truth, size, report="moments"):
    noise = rng.normal(size=(2, len(truth), size))
    return ebglm.hedges_g(**_arms(truth[:, None] + noise[0], noise[1], report))


def differences(rng, truth, sizes, law, scales=0.0, stretch=False, report="moments"):
    """``scales`` is the spread of the studies' log sd. With ``stretch`` the effect scales it."""
    sd, truth = rng.lognormal(0, scales, (len(truth), 1)), truth[:, None]
    treated, control = (sd * LAWS[law](rng, (len(truth), size)) for size in sizes)
    return ebglm.mean_differences(**_arms(truth + treated * (1 + stretch * truth), control, report))


def response_ratios(rng, truth, sizes, law, variation):
    """The studies' coefficients of variation vary about ``variation``."""
    spread = variation * rng.lognormal(0, 0.25, (len(truth), 1))
    treated, control = (1 + spread * LAWS[law](rng, (len(truth), size)) for size in sizes)
    return ebglm.log_response_ratios(**_arms(np.exp(truth)[:, None] * treated, control))


def means(rng, truth, size, law, measure="mean", report="moments", **options):
    sd = rng.lognormal(0, 0.25, (len(truth), 1))
    noise, truth = LAWS[law](rng, (len(truth), size)), truth[:, None]
    rows = np.exp(truth) * (1 + 0.6 * sd * noise) if measure == "log" else truth + sd * noise
    return ebglm.single_means(_studies(truth), **summary(rows, report), measure=measure, **options)


def changes(rng, truth, size, correlation, measure):
    first, noise = rng.normal(size=(2, len(truth), size))
    last, truth = correlation * first + np.sqrt(1 - correlation**2) * noise, truth[:, None]
    if measure == "log-ratio":
        first, last = 3 + first, np.exp(truth) * (3 + last)
    else:
        last += truth * (np.sqrt(2 - 2 * correlation) if measure == "change-standardized" else 1)
    before, after = ((rows.mean(axis=1), rows.std(axis=1, ddof=1)) for rows in (first, last))
    pairs = {"correlation": _correlation(first, last), "size": size}
    return ebglm.paired_changes(
        _studies(truth), before=before, after=after, **pairs, measure=measure
    )


def reported(rng, truth, size):
    """Means of normal samples, each with its t interval."""
    sd = rng.lognormal(0, 0.25, (len(truth), 1))
    sample = summary(truth[:, None] + sd * rng.normal(size=(len(truth), size)))
    mean, reach = sample["mean"], special.stdtrit(size - 1, 0.975) * sample["sd"] / np.sqrt(size)
    limits = {"lower": mean - reach, "upper": mean + reach, "df": size - 1}
    return ebglm.reported_estimates(_studies(truth), estimate=mean, **limits, measure="difference")


def proportions(rng, truth, size, measure):
    risk = {"logit": special.expit, "log": np.exp, "proportion": np.array}[measure](truth)
    total = np.round(size * rng.lognormal(0, 0.4, len(truth))).astype(int)
    events = rng.binomial(total, np.clip(risk, 0, 1))
    return ebglm.single_proportions(_studies(truth), events=events, total=total, measure=measure)


def rates(rng, truth, exposure, measure):
    time = exposure * rng.lognormal(0, 0.4, len(truth))
    events = rng.poisson(time * (np.exp(truth) if measure == "log" else truth.clip(0)))
    return ebglm.single_rates(_studies(truth), events=events, exposure=time, measure=measure)


def rate_contrasts(rng, truth, exposures, measure):
    """Control rates vary about 1, whatever the effect."""
    control = rng.lognormal(0, 0.4, len(truth))
    treated = control * np.exp(truth) if measure == "log-ratio" else (control + truth).clip(0)
    time = np.outer(exposures, rng.lognormal(0, 0.4, len(truth)))
    arms = list(zip(rng.poisson(time * [treated, control]), time, strict=True))
    return ebglm.rate_contrasts(_studies(truth), treated=arms[0], control=arms[1], measure=measure)


def growth(rng, truth, cases, points=4, span=1.0):
    time = np.linspace(-span, 0, points)
    counts = rng.poisson(np.diff(cases * np.exp(truth[:, None] * time), prepend=0)).cumsum(axis=1)
    group = np.arange(len(truth)).repeat(points)
    data = {"group": group, "time": np.tile(time, len(truth)), "cases": counts.ravel()}
    return ebglm.exponential_growth(data, time="time", cumulative="cases", groups="group")


def tables(rng, truth, function, sizes, risk, **options):
    """Control risks vary about ``risk``, whatever the effect, and sizes about ``sizes``."""
    k = len(truth)
    control = special.expit(special.logit(risk) + rng.normal(0, 0.4, k))
    treated = {
        ebglm.log_odds_ratios: special.expit(special.logit(control) + truth),
        ebglm.log_risk_ratios: control * np.exp(truth),
        ebglm.risk_differences: control + truth,
        "probit": special.ndtr(special.ndtri(control) + truth),
    }[options.get("measure", function)]
    totals = np.round(np.outer(sizes, rng.lognormal(0, 0.4, k))).astype(int)
    events = rng.binomial(totals, np.clip([treated, control], 0, 1))
    arms = [{"events": e, "total": n} for e, n in zip(events, totals, strict=True)]
    return function(_studies(truth), treated=arms[0], control=arms[1], **options)


def correlations(rng, truth, size, measure="z"):
    z = truth if measure == "z" else np.arctanh(truth.clip(-0.99, 0.99))
    x, noise = rng.normal(size=(2, len(truth), size))
    r = _correlation(x, x * np.sinh(z)[:, None] + noise)
    return ebglm.correlations({"r": r}, correlation="r", nobs=size, measure=measure)


def regressions(rng, truth, size, measure):
    """The t statistic of the last of three independent predictors; the others explain 30%."""
    x, noise = rng.normal(size=(len(truth), size, 3)), rng.normal(size=(len(truth), size))
    slope = truth if measure == "semipartial" else np.tanh(truth) * np.sqrt(0.7)
    slope = slope.clip(-0.8, 0.8)[:, None]
    y = np.sqrt(0.3) * x[..., 0] + slope * x[..., 2] + np.sqrt(0.7 - slope**2) * noise
    columns = np.dstack([x, y])
    root = np.linalg.qr(columns - columns.mean(axis=1, keepdims=True), mode="r")
    t = root[:, 2, 3] * np.sign(root[:, 2, 2]) / np.abs(root[:, 3, 3]) * np.sqrt(size - 4)
    r2 = 1 - root[:, 3, 3] ** 2 / (root[:, :, 3] ** 2).sum(axis=1)
    options = {"measure": measure, "r2": r2 if measure == "semipartial" else None}
    return ebglm.correlations({"t": t}, tvalue="t", nobs=size, controls=2, **options)


def reliabilities(rng, truth, size, items, measure):
    """Items are one shared normal score plus their own normal errors."""
    error = {"bonett": np.exp(-truth), "hakstian-whalen": (1 - truth) ** 3, "alpha": 1 - truth}
    loading = np.sqrt((1 / error[measure].clip(1e-3, 1) - 1) / items)[:, None, None]
    scores = loading * rng.normal(size=(len(truth), size, 1))
    scores = scores + rng.normal(size=(len(truth), size, items))
    ratio = scores.var(axis=1).sum(axis=1) / scores.sum(axis=2).var(axis=1)
    options = {"cronbach": "a", "items": items, "nobs": size, "measure": measure}
    return ebglm.reliabilities({"a": items / (items - 1) * (1 - ratio)}, **options)
