"""Coverage and size of what a systematic review reports, beside metafor's choices.

Studies' variances are lognormal about 0.04, as those of standardised differences are with 50 in an
arm.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import ebglm

PAGE = "reports.md"


def studies(rng, mean, tau, k):
    variance = 0.04 * rng.lognormal(0, 1, k)
    return rng.normal(mean, np.sqrt(tau**2 + variance)), variance


def both_fits(endog, variance):
    """The default, and metafor's."""
    model = ebglm.EBNormalRegression(endog, variance=variance)
    return model.fit(), model.fit("reml", "plugin")


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def percent(trial, replications):
    return [f"{100 * share:.1f}" for share in np.nanmean([trial() for _ in range(replications)], 0)]


def subgroups(rng, replications):
    def trial(sizes, taus):
        by = np.repeat(np.arange(len(sizes)), sizes)
        ours, theirs = both_fits(*studies(rng, 0, np.array(taus)[by], len(by)))
        found = ours.subgroups(by), ours.subgroups(by, "shared"), theirs.subgroups(by)
        return [[covers(f.summary_frame(), 0)[0], f.pvalue < 0.05] for f in found]

    rows = []
    for sizes in [(1, 6, 6), (2, 10), (3, 3, 3), (4, 12), (8, 8), (10, 30), (5, 5, 5, 5, 5)]:
        for first, rest in [(0, 0), (0.3, 0.3), (0.5, 0.15)]:
            taus = [first] + [rest] * (len(sizes) - 1)
            shares = 100 * np.mean([trial(sizes, taus) for _ in range(replications)], axis=0)
            cells = [f"{covered:.1f} ({size:.1f})" for covered, size in shares]
            rows.append([", ".join(map(str, sizes)), f"{first:g}, {rest:g}", *cells])
    return pd.DataFrame(rows, columns=["studies", "tau", "default", '`"shared"`', "metafor's"])


def cumulative(rng, replications):
    def trial(tau):
        ours, theirs = both_fits(*studies(rng, 0, tau, 10))
        measures = ours.heterogeneity()
        weights = 1 / ours.model.variance
        typical = 9 * weights.sum() / (weights.sum() ** 2 - np.sum(weights**2))
        i2 = measures["i2_lower"] <= 100 * tau**2 / (tau**2 + typical) <= measures["i2_upper"]
        steps = [0, 1, 2, 4, 9]
        return [*covers(ours.cumulative(), 0)[steps], *covers(theirs.cumulative(), 0)[steps], i2]

    rows = []
    for tau in (0, 0.15, 0.3, 0.6):
        found = percent(partial(trial, tau), replications)
        rows.append([tau, *(f"{a} ({b})" for a, b in zip(found[:5], found[5:10], strict=True))])
        rows[-1].append(found[10])
    return pd.DataFrame(rows, columns=["tau", "1 study", "2", "3", "5", "10", "I2"])


def mixed_sizes(rng, truth, stage, sizes):
    """One first stage for studies of several sizes, with raw rows behind each."""
    n = rng.choice(sizes, len(truth))
    if stage is ebglm.hedges_g:
        sds = np.sqrt(rng.chisquare(n - 1, (2, len(n))) / (n - 1))
        means = rng.normal([truth, 0 * truth], 1 / np.sqrt(n))
        arms = [{"mean": m, "sd": sd, "size": n} for m, sd in zip(means, sds, strict=True)]
    else:
        risk = rng.uniform(0.15, 0.4, len(n))
        treated = special.expit(special.logit(risk) + truth)
        if stage is ebglm.log_risk_ratios:
            treated = np.minimum(risk * np.exp(truth), 1)
        arms = [{"events": rng.binomial(n, chance), "total": n} for chance in (treated, risk)]
    return stage({"study": np.arange(len(n))}, treated=arms[0], control=arms[1])


def egger(rng, replications):
    def known(k, mean, tau):
        return [fit.small_study_test().pvalue < 0.05 for fit in both_fits(*studies(rng, 0, tau, k))]

    def staged(stage, sizes, k, mean, tau):
        first = mixed_sizes(rng, rng.normal(mean, tau, k), stage, sizes)
        ours = ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se="se").fit()
        theirs = ebglm.EBNormalRegression(first["estimate"], se=first["raw_se"])
        return [
            fit.small_study_test().pvalue < 0.05 for fit in (ours, theirs.fit("reml", "plugin"))
        ]

    wide, narrow = np.arange(25, 250), np.arange(40, 61)
    cases = {
        "known variances": (known, 0),
        "Hedges' g, 8 to 60": (partial(staged, ebglm.hedges_g, np.arange(8, 61)), 0.8),
        "Hedges' g, 40 to 60": (partial(staged, ebglm.hedges_g, narrow), 0.8),
        "odds ratio, 25 to 250": (partial(staged, ebglm.log_odds_ratios, wide), -0.7),
        "odds ratio, 40 to 60": (partial(staged, ebglm.log_odds_ratios, narrow), -0.7),
        "risk ratio, 25 to 250": (partial(staged, ebglm.log_risk_ratios, wide), -0.5),
    }
    rows = []
    for name, (trial, mean) in cases.items():
        settings = [(k, tau) for tau in (0, 0.35) for k in (10, 30, 100)]
        found = [percent(partial(trial, k, mean, tau), replications) for k, tau in settings]
        rows.append([name, *(f"{ours} ({theirs})" for ours, theirs in found)])
    return pd.DataFrame(rows, columns=["estimates", *(f"k {k}, tau {t}" for k, t in settings)])


def trimmed(rng, replications):
    def trial(k, tau, hidden):
        endog, variance = studies(rng, 0, tau, k + hidden)
        kept = np.argsort(endog)[hidden:]
        fits = both_fits(endog[kept], variance[kept])
        found = [fit.trim_and_fill("left" if hidden else None) for fit in fits]
        return [covers(fit.summary_frame(), 0)[0] for fit in (*found, fits[0])]

    rows = []
    for k in (8, 20, 60):
        for hidden in (0, k // 8, k // 4):
            found = [percent(partial(trial, k, tau, hidden), replications) for tau in (0, 0.3)]
            rows.append([k, hidden, *("{} ({}; {})".format(*cell) for cell in found)])
    return pd.DataFrame(rows, columns=["studies", "hidden", "tau 0", "tau 0.3"])


def selected(rng, replications):
    def trial(k, mean, tau, chance):
        endog, variance = studies(rng, mean, tau, 30 * k)
        reported = (endog > 1.96 * np.sqrt(variance)) | (rng.random(30 * k) < chance)
        try:
            fits = both_fits(endog[reported][:k], variance[reported][:k])
            found = [fit.selection_model() for fit in fits]
        except ValueError:  # no study, or every one, is significant
            return [np.nan] * 4 + [1]
        hits = [covers(fit.summary_frame(), mean)[0] for fit in found]
        return [*hits, covers(found[0].weights(), chance)[1], found[0].pvalue < 0.05, 0]

    rows = []
    for k in (10, 25, 80):
        for setting in [
            (0.3, 0, 1),
            (0.1, 0.3, 1),
            (0.3, 0.3, 1),
            (0.1, 0.1, 0.2),
            (0.3, 0.3, 0.2),
        ]:
            rows.append([k, *setting, *percent(partial(trial, k, *setting), replications)])
    results = ["mean covered", "by metafor's", "weight covered", "test rejects", "refused"]
    return pd.DataFrame(rows, columns=["studies", "mean", "tau", "weight", *results])


TABLES = {subgroups: 1000, cumulative: 1500, egger: 1000, trimmed: 1000, selected: 500}


def run(effort):
    with warnings.catch_warnings(action="ignore", category=ebglm.EBWarning):
        return {
            (PAGE, table.__name__): table(np.random.default_rng(17), max(2, round(count * effort)))
            for table, count in TABLES.items()
        }
