"""Under a cap of 4 GB, every job either ends or is refused: ``python -m tests.benchmark.capped``.

Each shape of data shrinks from far past the limit until it is accepted, so that the job which runs
is within a tenth of the largest allowed. Name some jobs to run only those. It needs Linux.
"""

import io
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import statsmodels.api as sm

import ebglm

CAP = 4_096_000_000
COUNTS = {"treated": ("a", "b"), "control": ("b", "a")}


def table(rows, levels):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(0, 1, rows),
            "x": rng.normal(0, 1, rows),
            "se": rng.lognormal(0, 1, rows),
            "f": rng.permutation(rows) % levels,
            "g": np.arange(rows) // 5,
            "a": rng.integers(3, 30, rows, dtype=np.int8),
            "b": rng.integers(3, 30, rows, dtype=np.int8),
        }
    )


def use(res, data):
    """The methods that take the most memory."""
    str(res.summary())
    res.test_moderators()
    res.get_prediction(data[:1000]).summary_frame()
    res.save(io.BytesIO())
    res.remove_data()


def normal(data, terms="x + C(f)", **options):
    use(ebglm.EBNormalRegression.from_formula(f"y ~ {terms}", data, se="se").fit(**options), data)


def arrays(data):
    exog = np.random.default_rng(0).standard_normal((len(data), data["f"].max() + 1), np.float32)
    use(ebglm.EBNormalRegression(data["y"], exog, se=data["se"]).fit(), exog)


def variance(data):
    res = ebglm.EBVarianceWLS.from_formula("y ~ x + C(f)", data, groups="g").fit()
    res.shrunken()
    use(res, data)


def counts(data, random):
    data = data.assign(top=data["g"] // 8)
    use(ebglm.EBGLM.from_formula(f"a ~ x + C(f) + {random}", data, family="poisson").fit(), data)


def groups(data):
    labels, family = data["g"] // 200, sm.families.Poisson()
    ebglm.group_coefficients("a ~ x + C(f)", data, groups=labels, term="x", family=family)


def many(data):
    endog = np.random.default_rng(0).standard_normal((20, len(data)), np.float32)
    ebglm.EBNormalRegression.fit_many(endog, se=0.5).shrunken()


def odds(data):
    use(ebglm.EBOddsRatioRegression.from_formula("~ C(f)", data, **COUNTS).fit(), data)


def tall(levels):
    return lambda size: table(int(2e8 / (levels + 10) * size), levels)


def wide(rows_a_level):
    return lambda size: table(int(3500 * size * rows_a_level), int(3500 * size))


JOBS = {
    "normal, tall": (normal, tall(2)),
    "normal, 100 levels": (normal, tall(100)),
    "normal, wide": (normal, wide(1.1)),
    "normal, spline": (lambda data: normal(data, "cr(x, df=50)"), tall(50)),
    "arrays": (arrays, tall(100)),
    "clusters, tall": (lambda data: normal(data, cov_type="cluster", groups="g"), tall(10)),
    "single-row clusters": (lambda data: normal(data, cov_type="cluster"), tall(25)),
    "variance, tall": (variance, tall(2)),
    "variance, 100 levels": (variance, tall(100)),
    "variance, wide": (variance, wide(8)),
    "three levels, wide": (lambda data: normal(data, "x + C(f) + (1 | g)"), wide(8)),
    "counts, wide": (lambda data: counts(data, "(1 | g)"), wide(8)),
    "nested counts, wide": (lambda data: counts(data, "(1 | top/g)"), wide(8)),
    "count slopes, wide": (lambda data: counts(data, "(x | g)"), wide(8)),
    "groups": (groups, tall(20)),
    "many outcomes": (many, tall(100)),
    "odds ratios": (odds, lambda size: table(int(250_000 * size), 20)),
}


def run(name):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    job, make = JOBS[name]
    for size in 0.9 ** np.arange(40):
        data, start = make(size), time.process_time()
        try:
            job(data)
        except ValueError as error:
            if "past the limit" not in str(error):
                raise
            del data
            continue
        seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF)
        print(
            f"{name}: {len(data):,} rows, {data['f'].max() + 1:,} levels, {seconds:.0f} s, "
            f"{peak.ru_maxrss / 1e6:.1f} GB"
        )
        return
    raise SystemExit(f"{name}: no size was accepted")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        run(sys.argv[1])
    else:
        commands = [[sys.executable, "-m", __spec__.name, name] for name in sys.argv[1:] or JOBS]
        sys.exit(sum(subprocess.run(command).returncode != 0 for command in commands))
