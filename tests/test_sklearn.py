"""The estimators in scikit-learn's own tools, against the models that they wrap."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ebglm
from ebglm.sklearn import EBClassifier, EBRegressor

RNG = np.random.default_rng(0)
G = np.resize(np.arange(15), 150)
X = pd.DataFrame({"x": RNG.normal(size=150), "g": G, "days": RNG.uniform(1, 9, 150)}, 150 - G)
MEAN = X["x"].to_numpy() + RNG.normal(0, 1.5, 15)[G]
Y = RNG.normal(MEAN)
LABELS = np.where(MEAN + RNG.logistic(size=150) > 0, "yes", "no")
FORMULA = "~ x + (1 | g)"


def test_the_regressor_is_the_model_and_leaves_its_data_alone():
    given = X.copy()
    fitted = clone(EBRegressor("y" + FORMULA)).fit(given, pd.Series(Y))
    res = ebglm.EBVarianceWLS.from_formula("y" + FORMULA, X.assign(y=Y)).fit()
    assert_allclose(pickle.loads(pickle.dumps(fitted)).predict(X), res.predict(X))
    pd.testing.assert_frame_equal(given, X)
    arrays = EBRegressor("~ x0 + (1 | x1)").fit(X.to_numpy(), Y)
    assert_allclose(arrays.predict(X.to_numpy()), res.predict(X))


def test_another_width_or_family_is_refused():
    with pytest.raises(ValueError, match="3 columns"):
        EBRegressor("~ x0").fit(X[["days"]].to_numpy(), Y).predict(X.to_numpy())
    with pytest.raises(ValueError, match="binomial"):
        EBClassifier("~ x", model_options={"family": "poisson"}).fit(X, LABELS)


def test_cross_validation_rewards_the_groups_that_it_has_seen():
    search = GridSearchCV(EBRegressor(""), {"formula": ["~ (1 | g)", FORMULA]}, cv=KFold(2))
    assert search.fit(X, Y).best_params_ == {"formula": FORMULA}
    assert search.best_score_ > cross_val_score(LinearRegression(), X[["x"]], Y, cv=2).mean() + 0.2
    unseen = cross_val_score(EBRegressor(FORMULA), X, Y, groups=G, cv=GroupKFold(2))
    assert -1 < unseen.mean() < search.best_score_ - 0.2


def test_the_classifier_in_a_pipeline():
    scale = make_column_transformer(
        (StandardScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    )
    line = make_pipeline(scale.set_output(transform="pandas"), EBClassifier(FORMULA))
    res = ebglm.EBGLM.from_formula("y" + FORMULA, X.assign(y=LABELS == "yes"), family="binomial")
    chance = res.fit().predict(X)
    assert_allclose(line.fit(X, LABELS).predict_proba(X)[:, 1], chance, atol=1e-5)
    assert_array_equal(line.predict(X), np.where(chance > 0.5, "yes", "no"))
    assert cross_val_score(line, X, LABELS, cv=2, scoring="roc_auc").mean() > 0.7
    with pytest.raises(ValueError, match="covariate of X contains NaN"):
        line.predict(X.assign(x=np.nan))


def test_counts_are_predicted_at_their_exposures():
    counts = np.random.default_rng(1).poisson(X["days"] * np.exp(MEAN / 2))
    options = {"family": "poisson", "exposure": "days"}
    fitted = EBRegressor("~ np.tanh(x) + (1 | g)", model_options=options).fit(X, counts)
    assert fitted.predict(X).sum() == pytest.approx(counts.sum(), rel=0.03)


def test_refusals():
    with pytest.raises(NotFittedError):
        EBRegressor(FORMULA).predict(X)
    with pytest.raises(ValueError, match="TransformedTargetRegressor"):
        EBRegressor("np.log(y)" + FORMULA).fit(X, Y)
    with pytest.raises(ValueError, match="two classes, and has 15"):
        EBClassifier(FORMULA).fit(X, G)


@pytest.mark.parametrize("left", ["", "response"])
def test_a_covariate_may_have_the_name_that_y_would_take(left):
    rng = np.random.default_rng(1)
    X, y = pd.DataFrame({"x": rng.normal(size=40)}), rng.normal(size=40)
    named = EBRegressor(f"{left} ~ response").fit(X.rename(columns={"x": "response"}), y)
    assert_allclose(named.results_.params, EBRegressor("~ x").fit(X, y).results_.params)


def test_an_exposure_must_be_one_that_new_rows_can_have():
    def fitted(exposure):
        options = {"family": "poisson", "exposure": exposure}
        return EBRegressor("~ x", model_options=options).fit(X, np.round(Y**2))

    assert_allclose(fitted(None).predict(X), fitted(1.0).predict(X))
    with pytest.raises(ValueError, match="Name a column"):
        fitted(X["days"].to_numpy())
