"""The constants that were set by simulation, each with the study that set it.

``python -m tests.study NAME`` runs a study. The study "real" sets constants on the populations
that it marks as tuning ones, and reports on the others.
"""

# Study "normal": the coefficients' hyperprior is Jeffreys' by the share JEFFREYS_DF / (k - p).
JEFFREYS_DF = 2
# Study "glm": in the exact model, the hyperpriors for old and new units taper past these tau2.
UNITS_TAPER, NEW_UNITS_TAPER = 9.0, 100.0
# With random slopes all of them do, past this mean variance of the effects.
SLOPES_TAPER = 25.0
# Study "glm": half the dispersion within units is allowed for at this p-value, none at twice it.
# A first stage allows for none up to the second factor on the variance, and for all at its square.
DISPERSION_LEVEL, LEAST_DISPERSION = 0.15, 1.05
# From simulated survival data: units' estimates stop following their sizes once a rate falls as the
# size to this power. The fit that follows them then has this share in the units' limits.
STOPPING_ELASTICITY, DOUBTED_SHARE = 0.25, 0.25

# From placebos in real panels: a contrast's 1 / df is at least the sandwich's, times the share of
# its variance that is in excess to this power. The sandwich's df count as at least the second.
EXCESS_POWER, LEAST_SANDWICH_DF = 1 / 3, 2.0

# Study "review": a subgroup with fewer studies than this takes the tau2 of all the subgroups.
FEWEST_FOR_TAU2 = 3

# Study "variance": under between="auto", the coefficients' limits give these prior odds to the
# groups' having no levels at all. Own slopes and forecasts give the same to independent errors.
ODDS_OF_NO_LEVELS = 2.0

# Studies "real" and "variance": own variances count in full up to this normal score against them.
# One wild group gives a score of 1, and must keep its low weight, so the bound exceeds 1.
TRUSTED_SCORE = 1.1
# Past it their share is (TRUSTED_SCORE / score) to this power. The bias of a fit goes with share
# times score, in standard errors, so it vanishes as the groups grow in number.
SHARE_POWER = 5.0
# This much is then taken off, since a share so small would change no weight visibly.
LEAST_SHARE = 0.02
# Spread that goes with the effects within groups is the rarer fault, and its score is cut by this.
WITHIN_SCORE_DISCOUNT = 0.86
# Effects that vary pass into the own variances, so this is added to their score.
EFFECTS_SCORE_PREMIUM = 0.6

# Study "variance": a term of the variances' trend is kept by the share 1 - this / score^2.
# A trend of counts' rates with their units' sizes starts from the same score.
TREND_PENALTY = 3.0
# Study "real": if spread goes with level, a group's own mean borrows the variance of the groups
# that lie within NEIGHBOURHOOD of their own standard errors of it. It borrows in full once the two
# correlate by CLOSE_RELATION, and half as much if it has DOUBTED_DF of its own.
NEIGHBOURHOOD, CLOSE_RELATION, DOUBTED_DF = 2.0, 0.6, 6.0

# Study "effects": for a first stage, the prior is worth at most this share of the other groups' df,
# and a variance on d df is widened by d / (d - FIRST_STAGE_DF_LOSS).
FIRST_STAGE_PRIOR_SHARE, FIRST_STAGE_DF_LOSS = 1 / 3, 1.75
# Study "effects", for the standard errors of effect sizes. A departure from the median of so many
# standard errors may be all chance. Past it a unit returns toward its own variance, at a rate that
# biases the mean by at most ALLOWED_BIAS of its standard errors.
CHANCE_DEPARTURE, ALLOWED_BIAS = 2.0, 0.5
# Pooling of spreads starts, and is at its full, at these normal scores of spread against level and
# these moves of the mean, in its standard errors. It is then worth POOLED_ROWS for each unit.
POOLING_SCORES, POOLING_SHIFTS, POOLED_ROWS = (1.5, 2.5), (0.25, 0.5), 8
# Past this share of studies with an empty cell, coverage begins to fall.
SPARSE_SHARE = 0.2
# At this many expected events, the log of a count has half the bias of the large-sample formula.
FEW_EVENTS = 0.75
# A contrast's variance is half way from its value at no effect to the study's own where that value,
# as a log ratio or a standardised difference, is this.
LARGE_STUDY = 0.01
# With this many studies, half of the trend of their events along their effects is taken out.
MANY_STUDIES = 30
# The shape of skewed quantiles is kept by the share 1 - this / score^2.
SKEW_PENALTY = 4.0

# Study "pearson": the prior for n units' intervals is blurred by (BLUR + EXTRA / sqrt(n)) posterior
# standard deviations, and rows raise it under themselves only against so many pseudo-units.
PEARSON_BLUR, PEARSON_BLUR_EXTRA, PEARSON_PSEUDO_UNITS = 0.55, 2.0, 10
# Study "real": the units that the prior's broad part is worth for estimates; for intervals, 1.
PEARSON_BROAD_UNITS = 0.2

# Study "mixture" reports on other priors than those that set these. The pseudo-units behind each
# of the mixture's sets of weights: at zero, on the centred components, and on those beside them.
MIXTURE_ESTIMATE_UNITS = 9.0, 1.0, 0.3
MIXTURE_INTERVAL_UNITS = 1.0, 6.0, 4.0
MIXTURE_SIGN_UNITS = 25.0, 0.3, 0.05
# The gain in log-likelihood at which the estimates come half from the asymmetric fit.
ASYMMETRY_PENALTY = 3.0
# For error rates, components within this many standard errors of the centre are left out, and so
# many clear effects are discounted.
LEAST_VISIBLE_EFFECT, DISCOUNTED_EFFECTS = 0.9, 1.5
# The gain at which the effects are scaled by half the likeliest power of their standard errors.
SCALED_EFFECTS_GAIN = 2.0
# Studies "mixture" and "real": prior="auto" needs so many residual df, and so many a coefficient.
LEAST_MIXTURE_DF, MIXTURE_DF_PER_COEFFICIENT = 50, 10
# It tests the normal at this level up to so many units, and at a lower one beyond.
NORMALITY_LEVEL, NORMALITY_UNITS = 0.2, 300
# Among k units the mixture has half the share at a gain of this over k. A lesser share is dropped.
MIXTURE_PENALTY_UNITS, LEAST_MIXTURE_SHARE = 450.0, 0.05
# Study "real": its share falls to 0 between these correlations of spread with level.
SKEWED_ERROR_RELATION = 0.05, 0.15
# A first stage's errors alone, from 4 rows or 3 events an arm, give it up to this gain a unit.
APPROXIMATE_ERROR_GAIN = 0.04

# Study "features": a column of the variances' trend must gain this in twice the log-likelihood.
CURVE_PENALTY = 4.0
# Half of a trend along the means is kept if their quartiles are this many standard errors apart.
LEVELS_RANGE = 5.0
# A mixture half replaces the variances' conjugate prior if it gains this in log-likelihood, and
# this for each kernel in use. It is drawn toward that prior by so many pseudo-groups.
VARIANCE_MIXTURE_GAIN, KERNEL_GAIN, VARIANCE_MIXTURE_UNITS = 0.5, 0.5, 5.0
# Under it, a sample variance counts in a test as at least this share of the median one.
LEAST_TESTED_VARIANCE = 0.02
