"""What the summary says about the choices that a fit made."""

from ebglm.core.constants import LACK_OF_FIT_LEVEL
from ebglm.variance.fitting import VarianceFit


def levels_note(fit: VarianceFit) -> str:
    test, asked, between = fit.lack_of_fit, fit.options.between, fit.tau2 is not None
    if isinstance(test, str):
        return f"The groups have no random levels, because {test}."
    used = "Each group has a random level" if between else "The groups have no random levels"
    found = f"F({test.df[0]:.1f}, {test.df[1]:.1f}) = {test.statistic:.3g}, p = {test.pvalue:.3g}"
    if asked == "auto" and fit.options.estimator == "iterated":
        side = "below" if test.pvalue < LACK_OF_FIT_LEVEL else "not below"
        cost = (
            " Terms that are constant within groups are then tested on the groups' df, not the "
            "rows'. If the design rules out such levels, use between=False."
        ) * between
        reason = f"lack of fit has {found}, which is {side} {LACK_OF_FIT_LEVEL}"
        if between and side != "below":
            reason = f"effects vary by group, although {reason}"
        return f"{used}, because {reason}.{cost}"
    doubt = not between and test.pvalue < 0.05
    advice = " Intervals are then too short: the default fit allows for levels." * doubt
    return f"{used}, as asked. Lack of fit has {found}.{advice}"


def weights_note(fit: VarianceFit) -> str:
    guard, own_spread = fit.guard, fit.options.own_spread
    if not fit.own_means:
        return guard.describe(own_spread)
    if guard.share == 1:
        return "Each group's mean has its moderated variance."
    return (
        "Spread goes with level, or groups are tied, so a quiet group's variance is drawn "
        "toward that of the groups near its level."
    )
