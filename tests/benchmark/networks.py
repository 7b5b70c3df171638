"""A network with its diagnostics: all pairs, P-scores, the split of Q and node splits."""

import itertools

import numpy as np
import pandas as pd

import ebglm
from tests.benchmark.job import Job, R
from tests.study.networks import draw_network

NETMETA = """
net <- netmeta(y, se, first, second, study, data = pairs)
netrank(net); netsplit(net)
c(net$tau2, decomp.design(net)$Q.decomp$Q)
"""


def contrasts(trials):
    arms = draw_network(np.random.default_rng(trials), trials, 10, 0.3)[0]
    arms["se"] = arms["sd"] / np.sqrt(arms["size"])
    rows = [
        (f"{study:04}", f"T{a.treatment}", f"T{b.treatment}", a.mean - b.mean, np.hypot(a.se, b.se))
        for study, own in arms.sort_values("treatment").groupby("study")
        for a, b in itertools.combinations(own.itertuples(), 2)
    ]
    return pd.DataFrame(rows, columns=["study", "first", "second", "y", "se"])


def job(trials):
    pairs = contrasts(trials)

    def ours():
        columns = {"estimate": "y", "se": "se", "treatments": ("first", "second"), "study": "study"}
        res = ebglm.EBNetwork.from_contrasts(pairs, **columns).fit("dl")
        res.pairwise(), res.ranks(), res.node_splits()
        return np.r_[res.tau2, res.inconsistency()["q"][:3]]

    def pimeta():
        import pimeta

        net = pimeta.netmeta(*(pairs[c].tolist() for c in ("y", "se", "first", "second", "study")))
        pimeta.netrank(net), pimeta.netsplit(net)
        # Its decomp_design raises on these data, so it is spared that.
        return net.tau2, net.Q, net.Q_heterogeneity, net.Q_inconsistency

    peers = {"pimeta": pimeta}
    if trials < 200:
        peers["netmeta"] = R("netmeta", NETMETA, {"pairs": pairs})
    return Job("network", f"{trials:,} trials of 10 treatments", ours, peers)


def jobs():
    return map(job, (26, 200, 1000))
