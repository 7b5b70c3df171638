"""Why a regression lacks a method that others have, and what to use in its place."""

REASONS = {
    ("trim_and_fill", "selection_model"): (
        "it models the reporting of independent estimates with standard errors, which is "
        "EBNormalRegression without random terms. Use small_study_test()"
    ),
    ("discordant_units", "edgeworth"): (
        "it rests on independent normal residuals with one prior variance. Use get_influence() "
        "for outliers, and plots.normal_scores() for the prior's shape"
    ),
    ("prior_shape", "prior_density"): (
        "only EBNormalRegression fits another prior than the normal. Use plots.normal_scores()"
    ),
    ("heterogeneity",): (
        "Q and I2 need known sampling variances. Use variance_components() and lack_of_fit()"
    ),
    (
        "group_variances",
        "group_means",
        "mean_contrast",
        "lack_of_fit",
        "dispersion_test",
        "hierarchical_variances",
        "probability_scores",
        "prior_conf_int",
    ): (
        "it needs raw rows whose variances are estimated, as in EBVarianceWLS. Use unshrunken() "
        "for the units' own estimates and errors, and heterogeneity() for their spread"
    ),
    ("standardized_ratios",): (
        "observed and expected counts are EBGLM's. Use deviations() to compare the units"
    ),
    ("structure_parameters",): "it has no correlation between groups. Use variance_components()",
}


class NotForThisModel(ValueError, AttributeError):
    """A refusal. As with scikit-learn's ``NotFittedError``, the second base serves ``hasattr``."""


def refuse_method(results: object, name: str) -> object:
    """The ``__getattr__`` of every regression's results."""
    for names, reason in REASONS.items():
        if name in names:
            raise NotForThisModel(f"{name}() is not for this model: {reason}.")
    return object.__getattribute__(results, name)
