"""Every field that metafor and sae computed."""

import numpy as np
import pytest

import ebglm
from tests.support import peer, reference

META = [
    "correlations_controls",
    "even_mean",
    "even_size",
    "grades_grade",
    "stays_mean",
    "trials_latitude_year",
    "trials_mean",
    "weeks_weeks",
]


def assert_fields(ours, theirs, path=""):
    assert ours.keys() == theirs.keys(), path
    for name, expected in theirs.items():
        if isinstance(expected, dict):
            assert_fields(ours[name], expected, f"{path}{name}.")
        else:
            expected = np.array(expected, dtype=float)
            np.testing.assert_allclose(ours[name], expected, 1e-7, 1e-10, err_msg=path + name)


def basics(res):
    names = ["tau2", "params", "bse", "pvalues", "llf", "aic", "bic"]
    return {name: getattr(res, name) for name in names}


def blup_fields(res):
    table = res.shrunken(interval="blup")[["estimate", "std_err", "lower", "upper"]]
    return dict(zip(["mean", "se", "lower", "upper"], table.to_numpy().T, strict=True))


@pytest.mark.parametrize("method", ["ML", "REML", "DL", "PM"])
@pytest.mark.parametrize("name", META)
def test_metafor(name, method):
    values, data = peer(f"meta_{name}")
    model = ebglm.EBNormalRegression.from_formula(values["formula"], data, variance="vi")
    res, hartung = (model.fit(method.lower(), cov) for cov in ("plugin", "knapp-hartung"))
    assert model.exog_names == values["param_names"]
    measures, influence = res.heterogeneity(), res.get_influence()
    plain, adjusted = (r.get_prediction().summary_frame() for r in (res, hartung))
    ours = basics(res) | {
        "tau2_se": measures["tau2_se"],
        "cov_params": res.cov_params(),
        "knapp_hartung": {
            "df": hartung.df.iloc[0],
            "bse": hartung.bse,
            "pvalues": hartung.pvalues,
            "ci_lower": hartung.conf_int()[0],
            "ci_upper": hartung.conf_int()[1],
            "blup": blup_fields(hartung),
            "F": hartung.test_moderators().fvalue,
            "F_pvalue": hartung.test_moderators().pvalue,
            "predict": {f"pi_{end}": adjusted[f"obs_ci_{end}"] for end in ("lower", "upper")},
        },
        **{key: measures[key.lower()] for key in ["Q", "Q_df", "Q_pvalue", "I2", "H2", "R2"]},
        "QM": res.test_moderators().statistic,
        "QM_pvalue": res.test_moderators().pvalue,
        "tau2_ci_qprofile": res.tau2_conf_int(),
        "blup": blup_fields(res),
        "predict": dict(
            zip(
                ["mean", "se", "ci_lower", "ci_upper", "pi_lower", "pi_upper"],
                plain.values.T,
                strict=True,
            )
        ),
        "leave_one_out": {
            "tau2": influence.tau2_not_obsi,
            "Q": influence.q_not_obsi,
            "params": influence.params_not_obsi,
            "bse": influence.bse_not_obsi,
        },
        "influence": {
            "rstandard": influence.resid_studentized_internal,
            "rstudent": influence.resid_studentized_external,
            "dffits": influence.dffits,
            "cooks_d": influence.cooks_distance * influence.dfbetas.shape[1],
            "cov_ratio": influence.cov_ratio,
            "hat": influence.hat_matrix_diag,
            "weight_percent": influence.weight_percent,
            "dfbetas": influence.dfbetas,
        },
    }
    if method in ("ML", "REML"):
        ours["tau2_ci_profile"] = res.tau2_conf_int(method="profile")
    assert_fields(ours, values[method])
    np.testing.assert_allclose(res.shrunken()["estimate"], values[method]["blup"]["mean"], 1e-7)


@pytest.mark.parametrize(("block", "method"), [("ML", "ml"), ("REML", "reml"), ("FH", "pm")])
@pytest.mark.parametrize("source", ["published formulas", "sae itself"])
def test_fay_herriot(block, method, source):
    shipped = source == "published formulas"
    values, data = peer("fay_herriot_grades") if shipped else reference("fay_herriot_milk")
    model = ebglm.EBNormalRegression.from_formula(values["formula"], data, variance="vi")
    res = model.fit(method, "plugin")
    table = res.shrunken(interval="prasad-rao")
    ours = basics(res) | {"eblup": table["estimate"], "mse": table["std_err"] ** 2}
    if method == "reml":  # sae reports the full likelihood here
        full = model.fit().profile_loglike(res.tau2)
        ours |= {"llf": full, "aic": 10 - 2 * full, "bic": 5 * np.log(len(data)) - 2 * full}
    assert_fields(ours, values[block])
