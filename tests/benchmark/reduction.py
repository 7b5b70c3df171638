"""The peers are each engine's own one-pass aggregation, which checks nothing."""

from functools import partial

import pandas as pd

import ebglm
from tests.benchmark.job import Job


def ours(data):
    return ebglm.summarize_groups(data, response="y", groups="lab")["variance"].to_numpy()


def with_pandas(data):
    return data.groupby("lab")["y"].agg(["size", "mean", "var"])["var"].to_numpy()


def with_polars(data):
    import polars as pl

    sums = data.group_by("lab").agg(pl.len(), mean=pl.mean("y"), var=pl.var("y"))
    return sums.sort("lab").collect()["var"].to_numpy()


def jobs():
    import polars as pl

    from tests.test_reduction import simulate

    for rows in (1_000, 100_000, 3_000_000):
        columns = simulate(rows, rows // 50)
        for engine, data, peer in [
            ("pandas", pd.DataFrame(columns), with_pandas),
            ("Polars", pl.LazyFrame(columns), with_polars),
        ]:
            peers = {f"{engine} group-by": partial(peer, data)}
            yield Job(f"summarize_groups, {engine}", f"{rows:,} rows", partial(ours, data), peers)
