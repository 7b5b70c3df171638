"""Shrink the growth rates of AIDS in 18 countries toward a regression."""

import ebglm

aids = ebglm.datasets.load("aids")
res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu + heterosexual", aids, se="se").fit()
print(res.summary())
