"""Text that many public docstrings share, and the function that puts it in.

A docstring's line ``$alpha $transform`` stands for those two passages below. They are this module's
own docstring, so that ``python -OO`` drops them with all the others.

[alpha]
alpha : float
    One minus the level of the limits: 0.05 gives 95%.
[transform]
transform : callable, optional
    A function such as ``np.exp`` that takes estimates and limits to another scale. Standard errors
    and weights stay as they are.
[ratios]
transform : callable, optional
    For estimates and limits. ``np.exp`` gives ratios and ``np.expm1`` relative changes; for a
    difference, only those and a change of units have a meaning.
[seed]
seed : int, Generator or None
    The seed of the random draws, for NumPy's ``default_rng``.
[formula]
formula : str
    With R's operators and formulaic's functions, such as ``C(x)``, ``I(x**2)``, ``np.log(x)``,
    ``center``, ``poly``, ``bs`` and ``cr``, or your own. Put a name with spaces in backticks. A
    formula is Python code, so never build one from untrusted text.
[random_terms]
    Random terms are written as in lme4: ``(1 | g)``, ``(x | g)``, ``(x || g)``, ``(0 + f | g)`` and
    ``(1 | a/b)``, nested or crossed. ``ar1(t | g)`` is an effect with the correlation
    ``rho ** gap`` within each group, and ``ar1(t)`` one that all rows share. ``car(area)`` is
    Leroux's field on the map in ``neighbours``.
[data]
data : DataFrame
    A pandas, Polars or Arrow frame, or a dict of columns. A keyword that names a column also takes
    an array, matched by position; a Series, matched by label; or one number for all rows.
[subset]
subset : str or array_like, optional
    The rows to use: a mask, a list of index labels, or the name of a boolean column of the data.
[missing]
missing : {"drop", "raise"}
    Whether a row with a missing value or a blank label is left out, or is refused with the name of
    its column.
[max_cells]
max_cells : float
    The largest design to build, counted as columns x (rows + 30 x columns).
[exog]
exog : array_like, optional
    The design, with its own constant column. The default is an intercept alone.
[related_groups]
correlation : dict, optional
    For a random term's grouping, a DataFrame of the known correlations between its groups, with
    their labels on both axes. A group in it that has no rows is predicted from its relatives.
[neighbours]
neighbours : DataFrame or dict
    The map of ``car(area)``: a row for each pair of areas that touch, given once or twice, or for
    each area a list of its neighbours. In a frame, pair an island with itself.
[sampling_errors]
variance, se : str, float or array_like
    The sampling variances or the standard errors: exactly one of them.
nobs : str, int or array_like, optional
    If each estimate is a mean, the number of rows behind it. The variances are then estimates too,
    and are moderated. They may be zero or missing, as that of one row is.
df : str, float or array_like, optional
    The degrees of freedom of standard errors that are moderated already, as limma's are. A table
    from `group_coefficients` or ``top_table`` brings its own; ``np.inf`` takes them as known.
covariance : SamplingCovariance, DataFrame, array_like or list, optional
    In place of those four, the known covariances of the errors: what `sampling_covariance` returns,
    a dense or sparse matrix, or a list of blocks. Frames are placed by their labels, and the others
    follow the rows.
[precisions]
weights : str or array_like, optional
    Known relative precisions, as in ``WLS`` and ``lmer``: a row's error has its group's variance
    over its weight.
[count_family]
family : str or statsmodels family
    "binomial", "poisson", "negative-binomial" or "gamma". The last two have a log link and need
    groups, and their shape is estimated: a ``NegativeBinomial``'s ``alpha`` is ignored.
    statsmodels' ``Binomial`` may have the link ``Logit``, ``Probit``, ``CLogLog`` or ``LogLog``,
    and its ``Gamma`` must have ``Log``.
[count_sizes]
trials, exposure : str, float or array_like, optional
    Each row's number of trials, for the binomial; or its time at risk, population or expected
    count, for the others. The default is 1.
offset : str, float or array_like, optional
    A known part of the linear predictor. Under a log link it is the log of an exposure.
[which_rate]
which : {"own", "average", "typical", "linear"}
    "average" is the mean over units with these covariates. "typical" is for the unit in the middle,
    whose effects are 0, and "linear" is that on the link's scale. "own" is for the fitted group
    that a row names, and "average" for any other row.
offset : float or array_like, optional
    Added to the linear predictor. By default it is the fit's own: at the fitted rows, or from its
    column in a frame. For a design matrix the default is 0, as in statsmodels.
exposure : float or array_like, optional
    Under a log link, gives the expected events in this exposure, and not a rate.
[pearson_family]
family : str
    The sampling model, and so the meaning of each unit's parameter L:

    - "poisson": a count with mean ``exposure * L``.
    - "binomial": successes in ``trials``, each with probability L.
    - "gamma": a gamma variable with known ``shape`` and scale L. For waiting times the shape is the
      number of events, and L is the mean wait.
    - "uniform": uniform between 0 and L.
    - "normal": normal with mean L and known ``variance`` or ``se``.
    - "normal-variance": normal with known ``mean`` and variance L.
    - "chi-square": L times a chi-square on ``df``, as is a sample variance times its df.
[pearson_keywords]
exposure, trials, shape, variance, se, mean, df : str, float or array_like, optional
    The family's known constant: one number, or one for each row. The exposure defaults to 1.
freq_weights : str or array_like, optional
    How many units each row stands for. A row of weight 0 is shrunken but not fitted.
groups : str or array_like, optional
    For counts, the unit of each row, if a unit has several. Its rows share one L, and `fit` allows
    for any overdispersion among them, which totals cannot show.
[shrunken_table]
DataFrame
    By unit: its own estimate as ``observed``, the prior's mean as ``fitted``, the ``weight`` on the
    first (not for a Pearson prior), the shrunken ``estimate``, its root mean squared error as
    ``std_err``, and the limits ``lower`` and ``upper``. For counts, ``fitted`` is the regression's
    rate, without any trend in the units' sizes. With counts or random terms, ``std_err`` is at most
    twice what the limits imply.
[variance_table]
DataFrame
    By group: ``nobs``, ``df``, ``observed`` (NaN without df), ``estimate``, ``lower`` and
    ``upper``. In a regression with no random levels ``observed`` is about the regression, and
    otherwise it is within the group.
[interval]
interval : str
    What the limits allow for. They cover on average over true values drawn from the prior, so an
    extreme unit is covered less often. For one chosen unit whatever its value, use `unshrunken`.

    - "corrected", the default: the error in the coefficients and in the prior.
    - "plugin": neither. It covers too seldom, and has no width at ``tau2 = 0``.
    - "blup", in the normal models: the coefficients, as in metafor's ``blup``.
    - "prasad-rao" and "cox", in those with one variance: both, to second order, as in sae's
      ``mseFH`` and in Mariotto's thesis. The second is undefined at ``tau2 = 0``.
    - "robust", likewise: any shape of prior, as in ebci. It has its own weights, and holds on
      average over all units but not for the top ones.
[effect_interval]
interval : {"corrected", "plugin", "blup"}
    Allow for having estimated the variances and the coefficients; or for neither, as lme4's
    conditional variances do. Normal models with random terms can allow for the coefficients alone,
    as metafor does.
[prior_interval]
interval : {"corrected", "plugin"}
    Whether to allow for having estimated the prior, or to take it as known.
[scored]
data : DataFrame, optional
    Newly observed units, to be scored under the fitted prior with no refit. They need the columns
    that the model was given. A group that the fit knows is updated: its fitted rows count too,
    unless the data were removed, and count once if they are given again.
[scored_covariance]
covariance : SamplingCovariance, DataFrame or array_like, optional
    That of the errors in ``data``, if the model was given one.
[group]
group : str, optional
    A grouping, as `variance_components` names it. The default is the first.
[effect]
group, term : str, optional
    The random effect, as `variance_components` names it. The default is the first, and "tau2" is
    the rows' own level.
[new_rows]
exog : DataFrame or array_like, optional
    The new rows; by default, the fitted ones. A missing covariate gives NaN, and a level of a fixed
    factor that the fit has not seen is refused.
transform : bool
    As in statsmodels, False says that ``exog`` is already a design matrix.
[r_matrix]
r_matrix : str, array_like or tuple
    The hypotheses: text such as ``"a = b, c = 0"``, a matrix R for ``R @ params = 0``, or (R, q).
[hypothesis]
hypothesis : str or array_like, optional
    A term, a coefficient, text such as ``"a = b"``, or weights on the coefficients. The default is
    that the features do not vary with the design. A term means the same with or without an
    intercept: in ``~ 0 + arm`` it is that the arms do not differ.
[adjust]
adjust : str
    A method of statsmodels' ``multipletests``. The default is Benjamini and Hochberg's.
[fname]
fname : str, path or file
    A path, or an open binary file.
[remove_data]
remove_data : bool
    Whether to leave the rows out of the file. As in statsmodels, these results then lose them too.
[saving]
Notes
-----
The file opens in every later release. It holds the model's own columns and row labels, and nothing
else of your frame. Your own formula functions are saved by name, so they must be importable, and a
lambda is refused. A save that fails changes neither the results nor the file at that path.
[prior_method]
method : {"ml", "reml", "moments", "log-moments", "cube-root", "hui-berger", "limma"}
    How to estimate the variances' prior: by its likelihood, plain or adjusted for having estimated
    the scale; by moments of the variances (never under 4 df), of their logs or of their cube roots;
    by the likelihood with the prior's mean held at the pooled variance; or by limma's log moments.
[own_spread]
own_spread : {"auto", True, False}
    Whether a group's own spread sets its variance. With skewed errors a group that missed the tail
    has both a low mean and a low variance, so "auto" blends it with the pooled variance as far as
    spread goes with the estimates, or groups are tied. True takes the model as it is, and False
    pools the variances.
[overdispersion]
overdispersion : {"auto", True, False}
    For counts. "auto" moderates their scale as a free one if together they vary more than their
    family allows (by 5%, with p < 0.15). True multiplies each variance by its own Pearson
    chi-square over its df. Neither lowers a variance.
[series]
data : DataFrame
    One row for each group and time.
time : str or array_like
    Numbers; or dates (also as text like ``2024-03-31``), periods or durations, which give rates per
    year of 365.25 days. They may be uneven and in any order.
cumulative : str or array_like
    The number of cases up to that time. A group's first count holds all its earlier cases.
groups : str, list of str or array_like, optional
    The series of each row. Without it the data are one series.
[studies]
data : DataFrame
    One row a study, as a pandas, Polars or Arrow frame, or a dict of columns. A keyword that names
    a column also takes its values, or one number for all rows.
[study_gaps]
missing : {"drop", "raise"}
    Whether a study with a missing value is left without an estimate, or refused.
[count_arms]
treated, control : dict or tuple
    Each arm's counts: ``{"events": ..., "total": ...}``, ``{"events": ..., "non-events": ...}``, or
    a tuple of the events and the **non-events**. A tuple whose second column is named as a total is
    refused.
[mean_arms]
treated, control : dict or tuple
    Each arm's columns: ``{"mean": ..., "sd": ..., "size": ...}``, or a tuple in that order. A size
    may be fractional, as when two comparisons share a control arm. A dict may also have the
    quantiles that `single_means` takes, under the same names.
[symmetric]
symmetric : bool
    Take quantiles as those of normal data, as metafor's ``conv.fivenum(test = FALSE)`` does. By
    default a skewness that shows across the studies is allowed for, so pass one outcome at a time.
[effect_sizes]
Returns
-------
DataFrame
    On the data's index: ``estimate`` and ``raw_se``, the textbook values; ``se``, for the fit;
    ``reason``, which is empty unless there is no estimate; with sizes, ``effective_size``; then the
    data's columns.

Notes
-----
Give the whole table and ``se="se"`` to `EBNormalRegression.from_formula`. A textbook error goes
with its own estimate, which biases the weights, and the fit corrects that by whichever of these
columns the table has. Keep them and ``raw_se`` in any file that you write.

- ``level_factor``: the factor of the textbook variance that is a function of the estimate; and
  ``level_share``, the power of it that ``se`` has.
- ``margin_factor``: the factor that two arms' pooled risk or rate sets.
- ``spread`` and ``spread_df``: the sample's sd behind ``se``, and its df; and ``spread_share``, the
  treated arm's share of the two sds.
[ax]
ax : Axes, optional
    Where to draw. The default is a new figure.
[label]
label : str, optional
    What the estimates are, such as "Risk ratio", for their axis.
[axis_transform]
transform : callable, optional
    A function of the estimates and limits. With ``np.exp`` their axis is logarithmic.
[regression_attributes]
params, bse, df, tvalues, pvalues : Series
    The coefficients and their tests, each on its own degrees of freedom.
tau2 : float
    The variance of the units' true effects about the regression. 0 is a valid estimate.
fittedvalues, resid, resid_pearson, row_weights : Series or ndarray
    By row.
llf, aic, bic, deviance, scale, nobs, df_model, df_resid, converged
    Of the fit as a whole.
fe_params, random_effects, cov_re
    As in statsmodels' ``MixedLMResults``.
model, method, cov_type
    What was fitted, and how.
[variance_attributes]
prior_df, prior_scale : float
    The variances' prior: ``prior_scale`` is their common value, and counts for ``prior_df`` degrees
    of freedom in each group. Infinite df pool them.
own_share : float
    The part of each variance that ``own_spread`` left to the group itself.
weights, ngroups, between, estimator
    The weights of the rows' errors, the number of groups, whether they have random levels, and
    the estimator.
[regression_methods]
Notes
-----
The methods, by job. Each has its own help, as in ``help(res.shrunken)``. One that has no meaning
for this model raises a ValueError that says what to use instead.

Reporting
    `summary`, `summary2`, `summary_frame`, `methods`
Coefficients
    `conf_int`, `cov_params`, `t_test`, `f_test`, `wald_test`, `wald_test_terms`, `term_tests`,
    `test_moderators`, `t_test_pairwise`, `marginal_means`, `get_margeff`, `compare_lr_test`
Units
    `shrunken`, `unshrunken`, `deviations`, `shrunken_coefficients`, `league_table`, `posterior`
Spread between units
    `tau2_conf_int`, `variance_components`, `random_covariance`, `profile_loglike`, `icc`, `r2`
New rows
    `predict`, `get_prediction`, `simulate`
Reviews
    `forest_table`, `shares`, `subgroups`, `cumulative`, `small_study_test`
Small areas
    `area_estimates`, `benchmark`
Checks
    `get_influence`, `moran_test`
Files
    `save`, `load`, `remove_data`
[variance_methods]
The groups' variances
    `group_variances`, `prior_conf_int`, `prior_bse`, `hierarchical_variances`, `dispersion_test`,
    `probability_scores`
The groups' own means
    `group_means`, `mean_contrast`, `lack_of_fit`
[Mariotto]
Mariotto (1988), Empirical Bayes Inference and the Linear Model, PhD thesis, Imperial College
London.
[Smyth]
Smyth (2004), Statistical Applications in Genetics and Molecular Biology 3(1), article 3.

Phipson, Lee, Majewski, Alexander and Smyth (2016), Annals of Applied Statistics 10, 946-963.
[Stephens]
Stephens (2017), Biostatistics 18, 275-294.
[Stijnen]
Stijnen, Hamza and Ozdemir (2010), Statistics in Medicine 29, 3046-3067.
[Viechtbauer]
Viechtbauer (2010), Journal of Statistical Software 36(3), 1-48.
"""

import re
import textwrap
from typing import TypeVar

Public = TypeVar("Public")

_PARTS = re.split(r"^\[(\w+)\]\n", __doc__ or "", flags=re.MULTILINE)
PASSAGES = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))
_PLACEHOLDERS = re.compile(r"^( *)(\$.*)\n", flags=re.MULTILINE)


def _passages(line: re.Match[str]) -> str:
    indent, names = line.groups()
    return textwrap.indent("".join(PASSAGES[name[1:]] for name in names.split()), indent)


def fill(public: Public) -> Public:
    """Put the passages in a function's docstring, or in those of a class and its public methods."""
    bases = public.__mro__ if isinstance(public, type) else ()
    ours = [vars(base) for base in bases if base.__module__.startswith("ebglm.")]
    methods = [each for members in ours for name, each in members.items() if name[0] != "_"]
    for each in (public, *methods):
        if "$" in (text := each.__doc__ or ""):
            function = getattr(each, "__func__", each)  # within a class method or a static one
            function.__doc__ = _PLACEHOLDERS.sub(_passages, text)
    return public
